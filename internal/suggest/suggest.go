// Package suggest finds what a mistyped name was meant to be.
package suggest

// Nearest returns the name that is closest to word, or "" if none is within a few typos of it.
func Nearest(word string, names []string) string {
	best, least := "", 2+len(word)/4
	for _, name := range names {
		// Too long a word is no typo, and would be slow to compare.
		if len(word) <= 2*len(name)+2 {
			if d := Distance(word, name); d < least {
				best, least = name, d
			}
		}
	}
	return best
}

// Distance counts the bytes to insert, delete, replace or swap with their
// neighbour to turn a into b.
func Distance(a, b string) int {
	older, previous, row := make([]int, len(b)+1), make([]int, len(b)+1), make([]int, len(b)+1)
	for j := range row {
		row[j] = j
	}
	for i := range len(a) {
		older, previous, row = previous, row, older
		row[0] = i + 1
		for j := range len(b) {
			replace := previous[j]
			if a[i] != b[j] {
				replace++
			}
			row[j+1] = min(replace, previous[j+1]+1, row[j]+1)
			if i > 0 && j > 0 && a[i] == b[j-1] && a[i-1] == b[j] {
				row[j+1] = min(row[j+1], older[j-1]+1)
			}
		}
	}
	return row[len(b)]
}
