package daemon

import (
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/sirupsen/logrus"

	"github.com/haproxynomad/haproxy-nomad/internal/haproxycfg"
	"github.com/haproxynomad/haproxy-nomad/internal/userlist"
)

// usersMaxAge is how long a removed user can still get in.
const usersMaxAge = time.Second

// users are the REST API's users, from a userlist in an HAProxy config file.
type users struct {
	file, name string
	log        logrus.FieldLogger

	mu         sync.Mutex
	list       []userlist.User
	complaints []string
	readAt     time.Time
}

func newUsers(file, name string, log logrus.FieldLogger) *users {
	u := &users{file: file, name: name, log: log}
	u.current()
	return u
}

func (u *users) authenticate(name, password string) bool {
	return userlist.Authenticate(u.current(), name, password)
}

func (u *users) current() []userlist.User {
	u.mu.Lock()
	defer u.mu.Unlock()
	if time.Since(u.readAt) < usersMaxAge {
		return u.list
	}
	list, complaints := readUsers(u.file, u.name)
	for _, complaint := range complaints {
		if !slices.Contains(u.complaints, complaint) {
			u.log.Warn(complaint)
		}
	}
	u.list, u.complaints, u.readAt = list, complaints, time.Now()
	return list
}

func readUsers(file, name string) (list []userlist.User, complaints []string) {
	text, err := haproxycfg.Read(file, "")
	if err != nil {
		complaints = append(complaints, "reading the REST API's users: "+err.Error())
	}
	for _, section := range haproxycfg.Scan(text) {
		if section.Kind != "userlist" || section.Name != name {
			continue
		}
		for _, words := range section.Lines {
			if words[0] != "user" || len(words) < 2 {
				continue
			}
			switch user := userOf(words[1], words[2:]); {
			case user.Password == "":
			case haproxycfg.HasVariable(user.Name + user.Password):
				complaints = append(complaints, fmt.Sprintf("user %q cannot log in: its line uses a variable of HAProxy's environment", user.Name))
			case !userlist.Supported(user):
				complaints = append(complaints, fmt.Sprintf("user %q cannot log in: make its hash with `openssl passwd -6`", user.Name))
			default:
				list = append(list, user)
			}
		}
	}
	if len(list) == 0 {
		complaints = append(complaints, fmt.Sprintf("the REST API, the status page and /metrics have no users, so nobody gets in. "+
			"To add one, put the lines `userlist %s` and `user NAME password HASH` into a --userlist-file, or a haproxy.cfg of your own; `openssl passwd -6` makes the hash", name))
	}
	return list, complaints
}

func userOf(name string, options []string) userlist.User {
	user := userlist.User{Name: name}
	for i := 0; i+1 < len(options); i += 2 {
		if options[i] == "password" || options[i] == "insecure-password" {
			user.Password, user.Hashed = options[i+1], options[i] == "password"
		}
	}
	return user
}
