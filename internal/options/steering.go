package options

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/haproxynomad/haproxy-nomad/internal/condition"
)

// The keys of the carried options that control how a service's requests are handled. Other packages read the options by these
// keys.
const (
	Hold        = "hold"
	Retries     = "retries"
	SlowStart   = "slowstart"
	Eject       = "eject"
	Maintenance = "maintenance"
	Redirect    = "redirect"
)

const (
	// MaxHeld is how many requests may wait for one backend. Each keeps a connection and a buffer.
	MaxHeld      = 500
	maxHold      = 5 * time.Minute
	maxRedirects = 32
)

// Duration returns a key's value as a duration, or 0 if the key is not set.
func (c Carried) Duration(key string) time.Duration {
	// A carried value has been validated already, so the error can be ignored.
	d, _ := time.ParseDuration(c.Get(key))
	return d
}

// Number returns a key's value as a number, or 0 if the key is not set.
func (c Carried) Number(key string) int {
	n, _ := strconv.Atoi(c.Get(key))
	return n
}

// carryDuration returns the parser for a carried duration, with most as its upper limit. The value 0 turns the option off.
func carryDuration(most time.Duration) func(string) (string, error) {
	return func(text string) (string, error) {
		if text == "0" {
			return "", nil
		}
		d, err := ParseDuration(strings.ToLower(text), 0, most)
		if d < time.Millisecond {
			return "", err
		}
		return d.String(), err
	}
}

func carryNumber(least, most int) func(string) (string, error) {
	return func(text string) (string, error) {
		n, err := ParseInt(text, least, most)
		return strconv.Itoa(n), err
	}
}

func carryFlag(text string) (string, error) {
	on, err := ParseBool(strings.ToLower(text))
	if !on {
		return "", err
	}
	return "true", err
}

// PathRedirect sends the requests for one path to another, or to a URL.
type PathRedirect struct{ From, To string }

var (
	redirectFrom = regexp.MustCompile(`^/[A-Za-z0-9._~@+%:=,/-]{0,254}$`)
	// The target must not start with two slashes, since a browser would take what follows for a host.
	redirectTo = regexp.MustCompile(`^(https?://[A-Za-z0-9.-]+(:[0-9]+)?([/?#]|$)|/($|[^/\\\s]))[A-Za-z0-9._~@+%:=,;&!*?#/-]{0,512}$`)
)

// carryRedirects parses one or more "from to" pairs, separated by spaces. It refuses a loop of redirects, and returns the pairs
// sorted.
func carryRedirects(text string) (string, error) {
	words := strings.Fields(text)
	if len(words) == 0 || len(words)%2 != 0 {
		return "", errors.New("expected /from /to, or /from https://to")
	}
	var pairs []string
	targets := map[string]string{}
	for pair := range slices.Chunk(words, 2) {
		switch from, to := pair[0], pair[1]; {
		case !redirectFrom.MatchString(from) || !redirectTo.MatchString(to):
			return "", errors.New("expected /from /to, or /from https://to, with other characters than a URL's as %-escapes")
		case targets[from] == to:
		case targets[from] != "":
			return "", fmt.Errorf("%s is also redirected to %s", from, targets[from])
		default:
			targets[from], pairs = to, append(pairs, from+" "+to)
		}
	}
	if len(pairs) > maxRedirects {
		return "", fmt.Errorf("there are more than %d", maxRedirects)
	}
	for _, pair := range pairs {
		from, _, _ := strings.Cut(pair, " ")
		for steps, at := 0, from; targets[at] != ""; steps++ {
			if at, _, _ = strings.Cut(targets[at], "?"); steps > len(pairs) {
				return "", fmt.Errorf("%s would be redirected for ever", from)
			}
		}
	}
	slices.Sort(pairs)
	return strings.Join(pairs, " "), nil
}

// Redirects returns the redirects that the tag "redirect" asks for.
func (c Carried) Redirects() (all []PathRedirect) {
	for pair := range slices.Chunk(strings.Fields(c.Get(Redirect)), 2) {
		all = append(all, PathRedirect{pair[0], pair[len(pair)-1]})
	}
	return all
}

func matchPair(kind condition.Kind) func(*Tags, input) error {
	return func(t *Tags, in input) (err error) {
		name, value, isPair := strings.Cut(in.text, ":")
		if !isPair {
			return errors.New("expected name:value")
		}
		t.When, err = t.When.With(condition.Test{Kind: kind, Name: strings.TrimSpace(name), Value: strings.TrimSpace(value)})
		return err
	}
}

func matchMethods(t *Tags, in input) (err error) {
	methods := strings.FieldsFunc(strings.ToUpper(in.text), func(r rune) bool { return r == ',' || r == ' ' })
	t.When, err = t.When.With(condition.Test{Kind: condition.Method, Methods: methods})
	return err
}
