package userlist

import (
	"crypto/sha256"
	"crypto/subtle"
	"strconv"
	"strings"

	"github.com/GehirnInc/crypt"
	"github.com/GehirnInc/crypt/md5_crypt"
	"github.com/GehirnInc/crypt/sha256_crypt"
	"github.com/GehirnInc/crypt/sha512_crypt"
	"golang.org/x/crypto/bcrypt"
)

const bcryptLength = 60

// cost identifies the work of checking a secret. Two secrets with equal costs take the same time to check.
type cost struct {
	scheme string
	rounds int
}

type secret struct {
	cost    cost
	matches func(password string) bool
}

func parse(user User) (secret, bool) {
	stored := user.Password
	if !user.Hashed {
		matches := func(password string) bool { return equal(stored, password) }
		return secret{matches: matches}, stored != "" && len(stored) <= maxPasswordLength
	}
	fields := strings.Split(stored, "$")
	if len(fields) < 4 || fields[0] != "" {
		return secret{}, false
	}
	switch fields[1] {
	case "1":
		return parseCrypt(md5_crypt.New(), fields, 22)
	case "5":
		return parseCrypt(sha256_crypt.New(), fields, 43)
	case "6":
		return parseCrypt(sha512_crypt.New(), fields, 86)
	case "2a", "2b", "2y":
		return parseBcrypt(stored)
	}
	return secret{}, false
}

// parseCrypt takes the fields of $scheme$[rounds=N$]salt$digest.
func parseCrypt(crypter crypt.Crypter, fields []string, digestLength int) (secret, bool) {
	last := len(fields) - 1
	stored, setting := strings.Join(fields, "$"), strings.Join(fields[:last], "$")
	rounds, err := crypter.Cost(setting)
	hasRounds := last == 4 && fields[2] == "rounds="+strconv.Itoa(rounds)
	if err != nil || len(fields[last]) != digestLength || (last != 3 && !hasRounds) {
		return secret{}, false
	}
	// Crypter.Verify can't be used: if the hash has "rounds=" and a short salt, it mistakes the start of the digest for a part
	// of the salt.
	matches := func(password string) bool {
		hash, err := crypter.Generate([]byte(password), []byte(setting))
		return err == nil && equal(hash, stored)
	}
	return secret{cost{fields[1], rounds}, matches}, true
}

func parseBcrypt(stored string) (secret, bool) {
	rounds, err := bcrypt.Cost([]byte(stored))
	matches := func(password string) bool {
		return bcrypt.CompareHashAndPassword([]byte(stored), []byte(password)) == nil
	}
	return secret{cost{"2", rounds}, matches}, err == nil && len(stored) == bcryptLength
}

// equal compares two strings in constant time. It compares their digests, so that the time does not even reveal their lengths.
func equal(a, b string) bool {
	x, y := sha256.Sum256([]byte(a)), sha256.Sum256([]byte(b))
	return subtle.ConstantTimeCompare(x[:], y[:]) == 1
}
