package configuration

import (
	"regexp"
	"strings"
	"testing"

	"github.com/go-openapi/strfmt"
)

type fault struct{ content, want string }

func faults() map[string]fault {
	hcl := func(text string) string { return "service_discovery {\nnomads {\n" + text + "\n}\n}" }
	own := func(text string) string { return "haproxy_nomad:\n  " + text }
	const id = "id: b40eb63b-2fb2-4996-b870-20f50ca173de"
	return map[string]fault{
		"empty":                 {"", "f:1: the file is empty"},
		"only comments":         {"# a\n\n", "f:1: the file is empty"},
		"a token file":          {token, "f:1: file: should be a block"},
		"misspelt block":        {"service_discovry: {}", "f:1: service_discovry: unknown key; did you mean service_discovery?"},
		"misspelt list":         {"service_discovery:\n  nomad: []", "f:2: nomad: unknown key; did you mean nomads?"},
		"list not indented":     {"service_discovery:\nnomads: []", "f:2: nomads: belongs inside service_discovery"},
		"policies not indented": {"haproxy_nomad:\nnamespace_policies: {a: [b]}", "f:2: namespace_policies: belongs inside haproxy_nomad"},
		"block twice":           {"service_discovery {}\nServiceDiscovery {}", "f:2: ServiceDiscovery: is already set on line 1"},
		"misspelt key":          {source("address: a", "retry_timout: 1"), "f:4: retry_timout: unknown key; did you mean retry_timeout?"},
		"foreign key":           {source("token: " + token), "f:3: token: unknown key; the keys here are address, "},
		"key twice":             {source("secret_id: a", "SecretID: b"), "f:4: SecretID: is already set on line 3"},
		"no address":            {source("name: a"), "f:3: address: is required"},
		"out of range":          {source("address: a", "RetryTimeout: 0"), "f:4: RetryTimeout: should be greater than or equal to 1"},
		"two ports":             {source("address: a:80", "port: 81"), "f:4: port: is 81, but the address has port 80"},
		"bad list entry":        {source("address: a", "denylist:", "- a", "- b["), "f:6: denylist: should be a valid glob"},
		"list with commas":      {source("datacenters: a, b"), "f:3: datacenters: should be a list"},
		"unit":                  {source("retry_timeout: 15s"), "f:3: retry_timeout: should be a whole number"},
		"same name":             {source("{address: a, name: x}") + "    - {address: b, name: x}", "f:4: name: is already used"},
		"same id":               {source("address: a", id) + "    - {address: b, " + strings.ToUpper(id) + "}", "f:5: ID: is already used"},
		"same unnamed":          {source("address: a") + "    - address: a", "f:4: nomads: repeats an earlier source"},
		"two documents":         {"a: 1\n---\nb: 2", "f:2: a second YAML document"},
		"bare star":             {source("namespace: *"), "f:3: invalid YAML on or after this line: quote a value"},
		"tab":                   {"a:\n\tb: 1", "f:2: invalid YAML on or after this line: found a tab"},
		"deep YAML":             {"a: " + strings.Repeat("[", 32) + strings.Repeat("]", 32), "f:1: nested more than 32"},
		"deep HCL":              {"a = " + strings.Repeat("[", 32) + strings.Repeat("]", 32), "f:1: nested more than 32"},
		"token as a boolean":    {source("enabled: " + token), "f:3: enabled: should be true or false"},
		"token as an id":        {source("address: a", "id: "+token+"0"), "f:4: id: must be of type uuid"},
		"token in a list":       {source("secret_id: [" + token + "]"), "f:3: secret_id: should be a single value"},
		"token as an alias":     {source("secret_id: *" + token), "f:3: invalid YAML on or after this line: unknown anchor"},
		"token as a tag":        {source("secret_id: !" + token), "f:3: secret_id: YAML tags"},
		"token in a key":        {source("{secret_id:" + token + "}"), "f:3: secret_id...: unknown key"},
		"token as a key":        {source("{secret_id, " + token + "}"), "f:3: (key not shown): unknown key"},
		"token in an option":    {own("{password:" + token + "}"), "f:2: password...: is not the name of a flag"},
		"HCL bare text":         {hcl("SecretID = " + token), "f:3: SecretID: expected a value"},
		"HCL no equals":         {hcl(`SecretID "` + token + `"`), "f:3: SecretID: expected =, : or {"},
		"HCL open string":       {hcl(`SecretID = "` + token), "f:3: a string has no closing quote"},
		"HCL bad escape":        {hcl(`SecretID = "\q` + token + `"`), "f:3: a string has an unknown escape"},
		"HCL open heredoc":      {hcl("SecretID = <<" + token), "f:3: a << text has no closing marker"},
		"HCL missing comma":     {hcl(`Denylist = ["a" "b"]`), "f:3: Denylist: expected , or ]"},
		"HCL open block":        {"\nservice_discovery {\n", "f:2: this { is never closed"},
		"HCL open list":         {"a = [1,\n", "f:1: a: this [ is never closed"},
		"HCL open comment":      {"a = 1 /*", "f:1: comment not terminated"},
		"HCL extra brace":       {"a {}\n}", "f:2: expected a key"},
		"JSON list twice":       {`{"service_discovery":{"nomads":[],"nomads":[]}}`, "f:1: nomads: is already set"},
		"JSON trailing text":    {"{\"a\":1}\n{}", "f:2: text follows"},
		"option is a list":      {own("host: [a]"), "f:2: host: should be a single value"},
		"misspelt domains":      {own("domain: {a: b}"), "f:2: domain: unknown key; did you mean domains?"},
		"bind is a name":        {own("tcp: [{bind: 'db:1', service: a/b}]"), "f:2: bind: should be a port"},
		"no bind":               {own("tcp: [{service: a/b}]"), "f:2: bind: should be a port"},
		"no namespace":          {own("tcp: [{bind: 1, service: b}]"), "f:2: service: should be a namespace and a service"},
		"space in source":       {own("tcp: [{bind: 1, service: a/b, source: a b}]"), "f:2: source: should be the name"},
		"same bind":             {own("tcp: [{bind: 1, service: a/b}, {bind: '0.0.0.0:01', service: a/c}]"), "f:2: bind: 0.0.0.0:1 is already bound to a/b"},
		"star inside a host":    {own("domains: {a.*.com: x}"), "f:2: domains: should have host names"},
		"same host":             {own("domains: {a.com: x, A.com.: y}"), "f:2: domains: a.com is already set on line 2"},
		"domain for all":        {own("domains: {a.com: '*'}"), "f:2: domains: a.com should have the name of one namespace"},
	}
}

func TestFaults(t *testing.T) {
	for name, tc := range faults() {
		t.Run(name, func(t *testing.T) {
			_, err := load(t, tc.content)
			if err == nil || !strings.HasPrefix(err.Error(), tc.want) || strings.Contains(err.Error(), token[:8]) {
				t.Errorf("got %v, want %s", err, tc.want)
			}
		})
	}
}

func TestLimits(t *testing.T) {
	many := func(count int, fields string) string {
		text := "e: &e {}\nl: &l [" + strings.Repeat("*e,", 10000) + "]\nservice_discovery:\n  nomads:\n"
		for i := range count {
			text += "  - {address: a" + strings.Repeat("a", i) + fields + "}\n"
		}
		return text
	}
	for name, tc := range map[string]fault{
		"size":    {strings.Repeat(" ", maxFileSize+1), "larger than 4 MiB"},
		"sources": {many(maxSources+1, ""), "more than 100 sources"},
		"aliases": {many(101, ", <<: *l"), "expands to more than"},
	} {
		t.Run(name, func(t *testing.T) {
			if _, err := load(t, tc.content); err == nil || !strings.Contains(err.Error(), tc.want) {
				t.Errorf("got %v, want %s", err, tc.want)
			}
		})
	}
}

func addSeeds(f *testing.F) {
	for _, name := range []string{"full.yaml", "full.json", "full.hcl", "one-line.hcl"} {
		f.Add(read(f, "testdata/"+name))
	}
	for _, tc := range faults() {
		f.Add(tc.content)
	}
}

func FuzzLoad(f *testing.F) {
	addSeeds(f)
	oneMessage := regexp.MustCompile(`^f:[1-9]\d*: .+$`)
	f.Fuzz(func(t *testing.T, content string) {
		file, err := load(t, content)
		if err != nil {
			if !oneMessage.MatchString(err.Error()) {
				t.Fatalf("malformed message %q", err)
			}
			return
		}
		for _, n := range file.Sources {
			must(t, n.Validate(strfmt.Default))
			equal(t, n.WithDefaults(), n)
		}
	})
}

func FuzzHCL(f *testing.F) {
	addSeeds(f)
	f.Fuzz(func(t *testing.T, content string) {
		if root, err := parseHCL([]byte(content)); err == nil && root != nil {
			// This also visits every node, so a hole in the tree panics.
			must(t, checkDepth(root, 1))
		}
	})
}
