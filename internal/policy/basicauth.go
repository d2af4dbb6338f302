package policy

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"time"

	native "github.com/haproxytech/client-native/v5/models"

	"github.com/haproxynomad/haproxy-nomad/internal/convention"
	"github.com/haproxynomad/haproxy-nomad/internal/rules"
	"github.com/haproxynomad/haproxy-nomad/models"
)

// Hashing a password takes up to half a second, and blocks a thread that also serves other
// requests. So after a user's first login, the worker remembers a cheap digest of the password
// and compares later requests with that. Wrong guesses are limited twice: for each pair of
// client and user, and for each tenant (see Section.Tenant).
//
// Both limits are leaky buckets. A bucket is stored as the time at which it will be empty. Each
// wrong guess makes that time later. The bucket is full while that time is too far in the future.
//
// All of this is kept in a map. A stick table would take one of a request's three counters, which rate limits need.
const (
	// quickGuesses is how many wrong passwords one client may send for one user at once.
	quickGuesses = 10
	// minGuessInterval is the least time that the client must wait for each further guess.
	minGuessInterval = 3 * time.Second
	// Wrong guesses are tracked in buckets: each pair of a client's address and a user name is hashed to one bucket.
	// clientBuckets is the number of buckets for each tenant, so the map's size is bounded however many clients guess.
	clientBuckets = 4096
	// Hashing a tenant's wrong guesses may use 1/tenantShare of a thread's time on average,
	// and up to tenantBurst in a burst.
	tenantShare = 10
	tenantBurst = time.Second
	// clientsToFillTenant is how many clients must keep guessing before others' first logins are refused.
	clientsToFillTenant = 3
)

// BasicAuth lets in the users that know their password.
type BasicAuth struct {
	models.BasicAuth
	// UserHeader, if set, is a request header that gets the user's name. HidesPassword removes the Authorization header.
	UserHeader    string `json:"user_header,omitempty"`
	HidesPassword bool   `json:"hides_password,omitempty"`
}

// Userlist is the users of a login. Its name holds a digest of their names and hashes.
type Userlist struct {
	Name  string
	Users []User
}

// User is one line of a Userlist.
type User struct{ Name, Hash string }

// UserlistPrefix starts the name of each Userlist.
const UserlistPrefix = "nomad-users-"

var (
	realmPattern = regexp.MustCompile(`^[A-Za-z0-9_.-]{0,64}$`)
	userName     = regexp.MustCompile(`^[A-Za-z0-9_.@+-]{1,128}$`)
)

// Userlist gives the login's users.
func (a BasicAuth) Userlist() Userlist {
	list := Userlist{Name: UserlistPrefix + convention.Digest(strings.Join(a.Users, "\n"))}
	for _, line := range a.Users {
		name, hash, _ := strings.Cut(line, ":")
		list.Users = append(list.Users, User{Name: name, Hash: hash})
	}
	return list
}

// Check implements Kind. Its errors never quote anything that might be a password.
func (a BasicAuth) Check() error {
	if len(a.Users) == 0 {
		return errors.New("basic_auth has no user")
	}
	seen := map[string]bool{}
	for i, user := range a.Userlist().Users {
		hashTime, supported := HashTime(user.Hash)
		switch {
		case user.Hash == "" || !userName.MatchString(user.Name):
			return fmt.Errorf("user %d is not name:hash", i+1)
		case !supported:
			return fmt.Errorf("HAProxy can't check the hash of user %s: make it with `openssl passwd -6` or `htpasswd -B`", user.Name)
		case hashTime > maxRequestHashTime:
			return fmt.Errorf("the hash of user %s %w: make it with `openssl passwd -6`, or `htpasswd -B` at a cost of 13 or less", user.Name, errSlowHash)
		case seen[user.Name]:
			return fmt.Errorf("user %s is listed twice", user.Name)
		}
		seen[user.Name] = true
	}
	if a.UserHeader != "" {
		if err := checkHeaderName(a.UserHeader); err != nil {
			return fmt.Errorf("headerfield: %w", err)
		}
	}
	return allMatch("realm", realmPattern, a.Realm)
}

// Traits implements Kind.
func (BasicAuth) Traits() Traits {
	return Traits{Key: "basic_auth", Summary: "basic auth", Effect: KeepsOut}
}

// Render implements Kind.
func (a BasicAuth) Render(b *Builder) {
	l := login{Builder: b, users: a.Userlist(), realm: cmp.Or(a.Realm, "restricted")}
	b.Needs.Userlists = append(b.Needs.Userlists, l.users)
	l.identify()
	l.refuseGuesser()
	l.checkFirstLogin()
	l.refuseWrongPassword()
	if a.UserHeader != "" {
		// Some servers treat "_" in a header's name as "-", so remove the client's own header in either spelling.
		anySpelling := strings.NewReplacer("-", "[-_]", "_", "[-_]").Replace(regexp.QuoteMeta(a.UserHeader))
		b.Request(b.When, native.HTTPRequestRule{Type: "del-header", HdrName: "'(?i)^" + anySpelling + "$'", HdrMethod: "reg"})
		b.SetHeader(a.UserHeader, "%[http_auth_user]", b.When)
	}
	if a.HidesPassword {
		b.SetHeader("Authorization", "", b.When)
	}
}

// login renders one BasicAuth.
type login struct {
	*Builder
	users Userlist
	realm string
}

// The variables of a login.
const (
	// userKey is the user's key in the map. The map's value is the passwordDigest of the user's correct password.
	userKey        = "user"
	passwordDigest = "password"
	// isKnown is set if the user has logged in on this worker before. hasPassed is set once this
	// request's password is accepted.
	isKnown   = "known"
	hasPassed = "passed"
	// clientBucket and tenantBucket are keys in the map.
	clientBucket = "client_bucket"
	tenantBucket = "tenant_bucket"
)

func (l login) value(name string) string { return rules.Value(l.Own(name)) }
func (l login) has(name string) string   { return rules.Has(l.Own(name)) }

// recall is the expression that looks up a key in the map of logins.
func recall(key string) string { return key + ",map(" + convention.LoginsMap + ")" }

func (l login) remember(key, value, when string) {
	l.Request(when, native.HTTPRequestRule{
		Type: "set-map", MapFile: convention.LoginsMap, MapKeyfmt: rules.Format(key), MapValuefmt: rules.Format(value),
	})
}

// firstClientKey returns the map key under which the address of the user's first login is stored.
func (l login) firstClientKey() string { return l.value(userKey) + ",concat(:from)" }

// identify sets the variables that every request needs, and lets a remembered password pass.
func (l login) identify() {
	user := rules.Variable(l.Own(userKey))
	l.Set(l.Own(userKey), "http_auth_user,concat(:"+l.users.Name+"),sha1,hex", l.When)
	l.Set(l.Own(passwordDigest), "http_auth_pass,concat(:,"+user+"),sha2(256),hex", l.When)
	l.Set(l.Own(isKnown), recall(l.value(userKey)), l.When)
	l.Mark(l.Own(hasPassed), l.When+rules.Equals(l.value(isKnown), l.Own(passwordDigest)))

	// One IPv6 client has a whole /64.
	l.Set("guesser", "src,ipmask(32,64),hex", l.When+" !{ src ::ffff:0:0/96 }")
	l.Set("guesser", "src,hex", l.When+" { src ::ffff:0:0/96 }")
	l.Set("now", "date(0,ms)", l.When)
	bucket := fmt.Sprintf("%s,concat(:,%s),crc32(1),mod(%d),concat(:%s)", rules.Value("guesser"), user, clientBuckets, l.tenantKey())
	l.Set(l.Own(clientBucket), bucket, l.When)
}

func (l login) tenantKey() string { return convention.Digest(l.Section.Tenant) }

// fullerThan returns a condition that holds if a bucket needs longer than limit to run empty.
func (l login) fullerThan(bucket string, limit time.Duration) string {
	return rules.Test(recall(l.value(bucket))+",sub("+rules.Variable("now")+")", fmt.Sprint("int gt ", limit.Milliseconds()))
}

// fill adds rules that move the time at which a bucket will be empty later by more.
func (l login) fill(bucket string, more time.Duration, when string) {
	l.Set("empty_at", rules.Value("now"), when)
	l.Set("empty_at", recall(l.value(bucket)), when+l.fullerThan(bucket, 0))
	l.remember(l.value(bucket), fmt.Sprintf("%s,add(%d)", rules.Value("empty_at"), more.Milliseconds()), when)
}

func (l login) guessInterval() time.Duration {
	return max(minGuessInterval, clientsToFillTenant*tenantShare*l.users.guessTime())
}

// refuseGuesser answers 429 while the client's bucket is full. It refuses the right password
// too, since otherwise the reply would still tell a right guess from a wrong one.
// The exception is the right password from the address of the user's first login. That keeps
// a guesser at the same address from locking the user out.
func (l login) refuseGuesser() {
	hasLoggedInHere := l.has(hasPassed) + rules.Equals(recall(l.firstClientKey()), "guesser")
	l.Mark(l.Own("throttled"), l.When+l.fullerThan(clientBucket, (quickGuesses-1)*l.guessInterval()))
	l.Unset(l.Own("throttled"), l.When+l.has("throttled")+hasLoggedInHere)
	l.Deny(http.StatusTooManyRequests, l.When+l.has("throttled"))
}

func (l login) askForPassword(when string) {
	l.Request(when, native.HTTPRequestRule{Type: "auth", AuthRealm: l.realm})
}

// checkFirstLogin hashes the password of a user who has not passed in this worker yet.
func (l login) checkFirstLogin() {
	isFirst := l.When + rules.Not(l.has(isKnown))
	// A name that is not in the userlist is refused without hashing. It fills no bucket either:
	// by making up names, one client could otherwise fill every client bucket.
	for some := range slices.Chunk(l.users.Users, rules.MaxPerTest) {
		var names []string
		for _, user := range some {
			names = append(names, user.Name)
		}
		l.Mark(l.Own("listed"), isFirst+rules.Test("http_auth_user", "str -- "+strings.Join(names, " ")))
	}
	l.Unset(l.Own("listed"), isFirst+rules.Test("http_auth_pass,length", fmt.Sprint("int gt ", l.users.maxPasswordLength())))
	l.askForPassword(isFirst + rules.Not(l.has("listed")))

	l.Set(l.Own(tenantBucket), "str("+l.tenantKey()+")", isFirst)
	l.Deny(http.StatusTooManyRequests, isFirst+l.fullerThan(tenantBucket, tenantShare*tenantBurst))
	l.Mark(l.Own(hasPassed), isFirst+" { http_auth("+l.users.Name+") }")
	l.remember(l.value(userKey), l.value(passwordDigest), isFirst+l.has(hasPassed))
	l.remember(l.firstClientKey(), rules.Value("guesser"), isFirst+l.has(hasPassed))
	l.fill(tenantBucket, tenantShare*l.users.guessTime(), isFirst+rules.Not(l.has(hasPassed)))
}

func (l login) refuseWrongPassword() {
	isWrong := l.When + rules.Not(l.has(hasPassed))
	l.fill(clientBucket, l.guessInterval(), isWrong)
	l.askForPassword(isWrong)
}
