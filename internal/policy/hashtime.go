package policy

import (
	"errors"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
)

// HAProxy hashes each password of a userlist whenever it reads its configuration, and one
// for each first login. Its watchdog ends a worker that is busy with one request for about
// two seconds. The limits here are in the time that hashing takes on an ordinary core.
const (
	// maxRequestHashTime limits the hashing for one request. It is the time of bcrypt at cost 13.
	maxRequestHashTime = 512 * time.Millisecond
	// MaxOperatorHashTime limits the total for the users of all the operator's policies.
	MaxOperatorHashTime = 8 * time.Second
	// MaxNamespaceHashTime limits the total for the users of all middlewares in one namespace.
	MaxNamespaceHashTime = 2 * time.Second
	// MaxJobHashTime limits a single hash in a job's tags. It is the time of bcrypt at cost 10.
	MaxJobHashTime = 64 * time.Millisecond
)

var errSlowHash = errors.New("takes so long to check that it would stall HAProxy")

var (
	// HAProxy leaves hashes to the system's crypt(3), which lacks Apache's own kinds.
	cryptHash    = regexp.MustCompile(`^\$(1|2[aby]|5|6|y)\$[A-Za-z0-9./$=]{10,200}$`)
	bcryptCost   = regexp.MustCompile(`^\$2.\$([0-9]{2})\$`)
	shaRounds    = regexp.MustCompile(`^\$[56]\$rounds=([0-9]{1,9})\$`)
	yescryptCost = regexp.MustCompile(`^\$y\$j([./0-9A-Za-j])([./0-9A-Za-j])\$`)
)

// HashTime estimates how long one password takes to check against a hash.
func HashTime(hash string) (estimate time.Duration, supported bool) {
	const (
		md5Time          = 200 * time.Microsecond
		bcryptRoundTime  = MaxJobHashTime >> 10
		shaRoundTime     = 500 * time.Nanosecond
		defaultShaRounds = 5000
		// yescrypt works through N times r blocks.
		yescryptBlockTime = 150 * time.Nanosecond
		cryptDigits       = "./0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghij"
		// highestPower caps the exponent so that the shift can't overflow. A hash with a cost near it is
		// refused as too slow anyway.
		highestPower = 24
	)
	if !cryptHash.MatchString(hash) {
		return 0, false
	}
	if found := bcryptCost.FindStringSubmatch(hash); found != nil {
		cost, _ := strconv.Atoi(found[1])
		return bcryptRoundTime << min(cost, highestPower), true
	}
	if found := shaRounds.FindStringSubmatch(hash); found != nil {
		rounds, _ := strconv.Atoi(found[1])
		return time.Duration(rounds) * shaRoundTime, true
	}
	if found := yescryptCost.FindStringSubmatch(hash); found != nil {
		powerOfN, r := strings.Index(cryptDigits, found[1])+1, strings.Index(cryptDigits, found[2])+1
		return time.Duration(r) * yescryptBlockTime << min(powerOfN, highestPower), true
	}
	switch hash[1] {
	case '1':
		return md5Time, true
	case '5', '6':
		return defaultShaRounds * shaRoundTime, !strings.Contains(hash, "=")
	}
	return 0, false
}

// LoadTime estimates the hashing time that the list adds whenever HAProxy reads its configuration.
func (l Userlist) LoadTime() (total time.Duration) {
	for _, user := range l.Users {
		estimate, _ := HashTime(user.Hash)
		total += estimate
	}
	return total
}

// SlowestHash estimates the time to check a password against the slowest hash in the list.
func (l Userlist) SlowestHash() (slowest time.Duration) {
	for _, user := range l.Users {
		estimate, _ := HashTime(user.Hash)
		slowest = max(slowest, estimate)
	}
	return slowest
}

// SHA-crypt and MD5-crypt are slower for longer passwords: at longPassword bytes they take up to
// longPasswordFactor times the estimate of HashTime. The other schemes don't depend on the length.
const (
	shortPassword, longPassword = 72, 256
	longPasswordFactor          = 5
)

// maxPasswordLength is the longest password that is hashed. A longer one counts as wrong.
func (l Userlist) maxPasswordLength() int {
	if l.dependsOnLength() && longPasswordFactor*l.SlowestHash() > maxRequestHashTime {
		return shortPassword
	}
	return longPassword
}

// guessTime estimates the longest time that checking one wrong password can take.
func (l Userlist) guessTime() time.Duration {
	if l.dependsOnLength() {
		return min(longPasswordFactor*l.SlowestHash(), maxRequestHashTime)
	}
	return l.SlowestHash()
}

func (l Userlist) dependsOnLength() bool {
	return slices.ContainsFunc(l.Users, func(user User) bool { return strings.ContainsAny(user.Hash[1:2], "156") })
}

// Userlists gives the userlists of the policies' logins, by the userlist's name.
func Userlists(policies []Policy) map[string]Userlist {
	lists := map[string]Userlist{}
	for _, p := range policies {
		if auth, has := Find[BasicAuth](p); has {
			list := auth.Userlist()
			lists[list.Name] = list
		}
	}
	return lists
}

// checkLoginsOfRequest refuses logins that together take too long to hash for one request.
// A userlist that several policies use counts once, since only the first of them hashes the password.
func checkLoginsOfRequest(policies []Policy) error {
	var total time.Duration
	for _, list := range Userlists(policies) {
		total += list.guessTime()
	}
	if total > maxRequestHashTime {
		return errors.New("its logins together take too long to hash for one request: use fewer, or cheaper hashes")
	}
	return nil
}
