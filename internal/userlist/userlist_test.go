package userlist

import (
	"maps"
	"strings"
	"testing"

	"github.com/GehirnInc/crypt/md5_crypt"
)

// The hashes are of "sesame", made by libxcrypt, which HAProxy uses.
const (
	md5Hash    = "$1$saltsalt$J3RStOYaRn/5Iz9DGbAnx1"
	sha256Hash = "$5$saltsalt$Arv3XkXcPR5LHLrzVCBdKV5hwRocYIyFvUvGa9tbc06"
	roundsHash = "$5$rounds=1000$short$37/e6oc/knR/OoBgYiL/V1s7mGXlZnxP9k7K3U5gwyB"
	bcryptHash = "$2b$04$abcdefghijklmnopqrstuuinwY/tkBVrn3xrxQI/TgnMHhkvl85RW"
)

func TestEachKindOfPassword(t *testing.T) {
	for _, user := range []User{
		{"plain", "sesame", false},
		{"md5", md5Hash, true},
		{"sha256", sha256Hash, true},
		{"sha256 with rounds and a short salt", roundsHash, true},
		{"sha512", "$6$saltsalt$g3uPFdehVnKoLXdidvSAg1zlVgYomPr0X/xgdXSBn2LuxZUOGgYW4IULZkguZ77fzYteIur49AGHmF9iek6Sf1", true},
		{"sha512 with rounds", "$6$rounds=1000$sixteencharsalts$NF8ZmGfmqatK/5bGsaTKXrjlK4bezujYYLCeJ5oY2oIIi.mUT8HU/hLQwS1IkCYvvYT1XpdH.DBFEexv.zXR21", true},
		{"bcrypt", bcryptHash, true},
		{"bcrypt from htpasswd", strings.Replace(bcryptHash, "2b", "2y", 1), true},
	} {
		t.Run(user.Name, func(t *testing.T) {
			users := []User{user, {"other", "swordfish", false}}
			if !Supported(user) || !Authenticate(users, user.Name, "sesame") {
				t.Error("the right password is refused")
			}
			for _, wrong := range []string{"", "sesam", "sesame ", "Sesame", "swordfish"} {
				if Authenticate(users, user.Name, wrong) {
					t.Errorf("password %q is accepted", wrong)
				}
			}
			if user.Hashed && Authenticate(users, user.Name, user.Password) {
				t.Error("the hash is accepted as the password")
			}
			if Authenticate(users, "stranger", "sesame") || Authenticate(users, "other", "sesame") {
				t.Error("the password works for another name")
			}
		})
	}
}

func TestUnusablePasswordsLetNobodyIn(t *testing.T) {
	for _, user := range []User{
		{"empty", "", false},
		{"too long", strings.Repeat("x", maxPasswordLength+1), false},
		{"empty hash", "", true},
		{"locked", "*", true},
		{"clear text given as a hash", "sesame", true},
		{"DES", "abnqrLigH.z/s", true},
		{"yescrypt", "$y$j9T$abcdefgh$LRqEFPcKtOgeEYaTv96nCtHgGBZLGjkBqWtuMCgWV49", true},
		{"no digest", "$6$saltsalt$", true},
		{"cut sha256", sha256Hash[:30], true},
		{"cut bcrypt", bcryptHash[:59], true},
		{"rounds not a number", strings.Replace(roundsHash, "1000", "many", 1), true},
		{"too few rounds", strings.Replace(roundsHash, "1000", "1", 1), true},
	} {
		t.Run(user.Name, func(t *testing.T) {
			if Supported(user) {
				t.Error("reported as supported")
			}
			for _, password := range []string{"", "sesame", user.Password} {
				if Authenticate([]User{user}, user.Name, password) {
					t.Errorf("password %q is accepted", password)
				}
			}
		})
	}
}

func TestNoUsers(t *testing.T) {
	if Authenticate(nil, "", "") {
		t.Error("an empty list let someone in")
	}
}

func TestPasswordLengthIsCapped(t *testing.T) {
	for length, want := range map[int]bool{maxPasswordLength: true, maxPasswordLength + 1: false} {
		password := strings.Repeat("x", length)
		hash, err := md5_crypt.New().Generate([]byte(password), []byte("$1$salt"))
		if err != nil {
			t.Fatal(err)
		}
		if got := Authenticate([]User{{"a", hash, true}}, "a", password); got != want {
			t.Errorf("a right password of %d bytes: got %t", length, got)
		}
	}
}

func TestRefusalCostsTheSameForEveryName(t *testing.T) {
	users := []User{{"a", "x", false}, {"b", sha256Hash, true}, {"c", sha256Hash, true}, {"d", roundsHash, true}, {"e", bcryptHash, true}, {"locked", "*", true}}
	want := map[cost]int{{}: 1, {"5", 5000}: 1, {"5", 1000}: 1, {"2", 4}: 1}
	for _, name := range []string{"a", "b", "c", "d", "e", "locked", "stranger"} {
		own, tried := secretsToTry(users, name)
		if own != nil {
			tried = append(tried, *own)
		}
		got := map[cost]int{}
		for _, s := range tried {
			got[s.cost]++
		}
		if !maps.Equal(got, want) {
			t.Errorf("%s costs %v, want %v", name, got, want)
		}
	}
}
