// Package userlist checks passwords against the users of an HAProxy userlist.
package userlist

// maxPasswordLength bounds the work that a stranger can ask for: SHA-crypt's
// cost grows with the square of the length.
const maxPasswordLength = 512

// User is one "user" line of a userlist.
type User struct {
	Name, Password string
	// Hashed is true for "password" and false for "insecure-password".
	Hashed bool
}

// Supported reports whether any password can match the user's. It is false for
// an empty password and for a hash that is damaged or of an unknown kind.
func Supported(user User) bool {
	_, ok := parse(user)
	return ok
}

// Authenticate reports whether users holds this name with this password.
func Authenticate(users []User, name, password string) bool {
	if len(password) > maxPasswordLength {
		return false
	}
	own, decoys := secretsToTry(users, name)
	if own != nil && own.matches(password) {
		return true
	}
	for _, decoy := range decoys {
		decoy.matches(password)
	}
	return false
}

// secretsToTry returns the named user's secret, if any, and one secret of every
// other cost in the list. A refusal thus takes the same work for every name,
// and its duration does not tell which names exist.
func secretsToTry(users []User, name string) (own *secret, decoys []secret) {
	byCost := map[cost]secret{}
	for _, user := range users {
		s, ok := parse(user)
		if !ok {
			continue
		}
		byCost[s.cost] = s
		if equal(user.Name, name) && own == nil {
			own = &s
		}
	}
	for c, s := range byCost {
		if own == nil || c != own.cost {
			decoys = append(decoys, s)
		}
	}
	return own, decoys
}
