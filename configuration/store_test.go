package configuration

import (
	"os"
	"strings"
	"testing"

	"github.com/haproxynomad/haproxy-nomad/models"
)

// The fixture stands for files on users' disks: never edit it to make this pass.
func TestStoreReadsAndWritesVersion1(t *testing.T) {
	want := []models.Nomad{
		everyField(),
		{ID: "0e1c7d52-93a4-4f0b-8a55-1f6c2b7d9e10", Name: "local", Enabled: new(true), Address: "unix:///run/nomad.sock", SecretID: token},
	}
	got, err := NewStore("testdata/store-v1").Load()
	must(t, err)
	equal(t, got, want)

	dir := t.TempDir()
	must(t, NewStore(dir).Save(want))
	got, err = NewStore(dir).Load()
	must(t, err)
	equal(t, got, want)
	info, err := os.Stat(dir + "/sources.json")
	must(t, err)
	equal(t, info.Mode(), 0o600)
}

func TestStoreWithoutSources(t *testing.T) {
	store := NewStore(t.TempDir())
	got, err := store.Load()
	must(t, err)
	equal(t, len(got), 0)

	must(t, store.Save([]models.Nomad{everyField()}))
	must(t, store.Save(nil))
	got, err = store.Load()
	must(t, err)
	equal(t, len(got), 0)
}

func TestStoreKeepsAFileItCannotRead(t *testing.T) {
	good := read(t, "testdata/store-v1/sources.json")
	edit := func(from, to string) string { return strings.Replace(good, from, to, 1) }
	for name, tc := range map[string]fault{
		"empty":          {"", "cut short at byte 0"},
		"truncated":      {good[:len(good)/2], "cut short"},
		"trailing text":  {good + "}", "broken"},
		"no version":     {`{"nomads":[]}`, "is missing"},
		"no list":        {`{"version":1}`, "is missing"},
		"newer":          {`{"version":4,"nomads":{}}`, "format version 4"},
		"unknown field":  {edit(`"denylist"`, `"denylst"`), "denylst"},
		"invalid source": {edit(token, token+" "), "source 2: secret_id should have no white space"},
		"no id":          {edit(everyField().ID, ""), "source 1: id is required"},
		"same name":      {edit(`"local"`, `"prod"`), "source 2: name is already used"},
	} {
		t.Run(name, func(t *testing.T) {
			dir := t.TempDir()
			path := dir + "/sources.json"
			must(t, os.WriteFile(path, []byte(tc.content), 0o600))
			_, loadErr := NewStore(dir).Load()
			for _, err := range []error{loadErr, NewStore(dir).Save(nil)} {
				if err == nil || !strings.HasPrefix(err.Error(), path) || !strings.Contains(err.Error(), tc.want) || strings.Contains(err.Error(), token) {
					t.Errorf("got %v, want %s", err, tc.want)
				}
			}
			equal(t, read(t, path), tc.content)
		})
	}
}

func TestStoreSavesNothingThatItWouldRefuse(t *testing.T) {
	store := NewStore(t.TempDir())
	if err := store.Save([]models.Nomad{everyField(), everyField()}); err == nil {
		t.Error("a duplicate was saved")
	}
	got, err := store.Load()
	must(t, err)
	equal(t, got, nil)
}
