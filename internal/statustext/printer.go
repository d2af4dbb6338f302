package statustext

import (
	"cmp"
	"fmt"
	"io"
	"strconv"
	"strings"
	"text/tabwriter"
	"unicode"
)

// printer lays out titled tables. All text passes through printable before it is written.
type printer struct {
	text strings.Builder
}

// section prints nothing if there are no rows. The header may be nil.
func (p *printer) section(title string, header []string, rows [][]string) {
	if len(rows) == 0 {
		return
	}
	if p.text.Len() > 0 {
		p.text.WriteByte('\n')
	}
	p.text.WriteString(printable(title) + "\n")
	p.table(header, rows)
}

func (p *printer) table(header []string, rows [][]string) {
	if header != nil {
		rows = append([][]string{header}, rows...)
	}
	table := tabwriter.NewWriter(&p.text, 0, 0, 2, ' ', 0)
	for _, row := range rows {
		cells := make([]string, len(row))
		for i, cell := range row {
			cells[i] = cmp.Or(printable(cell), "-")
		}
		fmt.Fprintf(table, "  %s\n", strings.Join(cells, "\t"))
	}
	table.Flush() // a strings.Builder cannot fail
}

func (p *printer) writeTo(w io.Writer) error {
	_, err := io.WriteString(w, p.text.String())
	return err
}

// printable spells out whatever a terminal would act on and not show: escape
// sequences, line breaks, changes of direction. Invalid UTF-8 becomes U+FFFD.
func printable(s string) string {
	var out strings.Builder
	for _, r := range s {
		if unicode.IsPrint(r) {
			out.WriteRune(r)
		} else {
			out.WriteString(strings.Trim(strconv.QuoteRune(r), "'"))
		}
	}
	return out.String()
}
