package configuration

import (
	"cmp"
	"math"
	"reflect"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/haproxynomad/haproxy-nomad/internal/clientca"
	"github.com/haproxynomad/haproxy-nomad/internal/policy"
	"github.com/haproxynomad/haproxy-nomad/models"
)

// named visits the entries of a block whose keys are names that the operator chooses. It passes each name in lower case, and
// refuses a name that comes twice.
func (d *decoder) named(block entry, visit func(name string, e entry) error) error {
	entries, err := d.entries(block, strings.ToLower)
	seen := map[string]int{}
	for _, e := range entries {
		name := strings.ToLower(e.key)
		if line, repeated := seen[name]; repeated {
			return e.fail("is already set on line %d", line)
		}
		seen[name] = e.line
		if err := visit(name, e); err != nil {
			return err
		}
	}
	return err
}

func (d *decoder) names(list entry) ([]string, error) {
	names, err := d.texts(list)
	for i := range names {
		names[i] = strings.ToLower(names[i])
	}
	return names, err
}

// someTexts is like texts, but refuses an empty list. It is for keys where an empty list would mean "all", the opposite of what
// it seems to say.
func (d *decoder) someTexts(list entry) ([]string, error) {
	texts, err := d.texts(list)
	if err == nil && len(texts) == 0 {
		return nil, list.fail("is empty: list at least one, or leave the key out")
	}
	return texts, err
}

func (d *decoder) addEntrypoint(name string, block entry) error {
	e := models.Entrypoint{Name: name}
	var mode string
	var defaultHosts []string
	given, err := d.fill(block, setters{
		"bind": into(&e.Bind, d.texts), "tls": into(&e.TLS, entry.flag), "mode": into(&mode, lower[string]),
		"default": into(&e.Default, entry.boolean), "namespaces": into(&e.Namespaces, d.someTexts),
		"redirect_to": into(&e.RedirectTo, lower[string]), "trusted_proxies": into(&e.TrustedProxies, d.texts),
		"accept_proxy": into(&e.AcceptProxy, entry.flag), "health_path": into(&e.HealthPath, entry.text),
		"default_host": into(&defaultHosts, d.texts), "policies": into(&e.Policies, d.names), "defaults": into(&e.Defaults, entry.text),
		"proxy_protocol_from": into(&e.ProxyProtocolFrom, d.texts), "peer_is_client": into(&e.PeerIsClient, entry.flag),
		"only_tls_routers": into(&e.OnlyTLSRouters, entry.flag),
	})
	if len(defaultHosts) > 0 {
		e.DefaultHost = defaultHosts[0]
		e.MoreDefaultHosts = append(e.MoreDefaultHosts, defaultHosts[1:]...)
	}
	if e.TCP = mode == "tcp"; err == nil && !e.TCP && mode != "" && mode != "http" {
		return given["mode"].fail("should be http or tcp")
	}
	d.file.Edge.Entrypoints = append(d.file.Edge.Entrypoints, e)
	return err
}

func (d *decoder) addPolicy(name string, block entry) error {
	var p models.Policy
	_, err := d.fill(block, setters{
		"allow": into(&p.Allow, d.someTexts), "basic_auth": into(&p.BasicAuth, d.basicAuth), "forward_auth": into(&p.ForwardAuth, d.forwardAuth),
		"rate_limit": into(&p.RateLimit, d.rateLimit), "max_body": into(&p.MaxBody, entry.size),
		"request_headers": into(&p.RequestHeaders, d.headers), "response_headers": into(&p.ResponseHeaders, d.headers),
		"cors": into(&p.CORS, d.cors), "compress": into(&p.Compress, entry.flag), "haproxy": into(&p.HAProxy, d.lines),
		"client_certificate": into(&p.ClientCertificate, d.clientCertificate), "error_pages": into(&p.ErrorPages, d.errorPages),
		"redirect_regex": into(&p.RedirectRegex, d.rewrite), "replace_path": into(&p.ReplacePath, d.rewrite),
	})
	if err != nil {
		return err
	}
	if reflect.ValueOf(p).IsZero() {
		return block.fail("does nothing, so a service that picks it would be open")
	}
	if _, err := policy.FromConfig(name, p); err != nil {
		return block.fail("%v", err)
	}
	if d.file.Edge.Policies == nil {
		d.file.Edge.Policies = map[string]models.Policy{}
	}
	d.file.Edge.Policies[name] = p
	return nil
}

func (d *decoder) basicAuth(block entry) (*models.BasicAuth, error) {
	var auth models.BasicAuth
	var file string
	given, err := d.fill(block, setters{"users": into(&auth.Users, d.texts), "users_file": into(&file, d.path), "realm": into(&auth.Realm, entry.text)})
	if err != nil || file == "" && len(auth.Users) == 0 {
		return nil, cmp.Or(err, block.fail("needs a users_file, or users"))
	}
	if file == "" {
		return &auth, nil
	}
	data, err := readAtMost(file, maxFileSize)
	if err != nil {
		return nil, given["users_file"].fail("%v", err)
	}
	auth.Users = append(auth.Users, nonBlankLines(strings.TrimPrefix(string(data), "\ufeff"))...)
	return &auth, nil
}

func (d *decoder) clientCertificate(block entry) (*models.ClientCertificate, error) {
	var c models.ClientCertificate
	_, err := d.fill(block, setters{"ca_file": into(&c.CAFile, d.path), "crl_file": into(&c.CRLFile, d.path)})
	if err != nil || c.CAFile == "" {
		return nil, cmp.Or(err, block.fail("needs a ca_file"))
	}
	if c.Issuers, err = clientca.Read(c.CAFile, c.CRLFile); err != nil {
		return nil, block.fail("%v", err)
	}
	return &c, nil
}

// nonBlankLines returns the lines of a text, trimmed, without blank lines and # comments.
func nonBlankLines(text string) (lines []string) {
	for line := range strings.Lines(text) {
		if line = strings.TrimSpace(line); line != "" && line[0] != '#' {
			lines = append(lines, line)
		}
	}
	return lines
}

// lines decodes a list of lines. A single value or an item of the list may hold several lines.
func (d *decoder) lines(list entry) (lines []string, err error) {
	err = d.each(list, func(item entry) error {
		text, err := item.text()
		lines = append(lines, nonBlankLines(text)...)
		return err
	})
	return lines, err
}

func (d *decoder) forwardAuth(block entry) (*models.ForwardAuth, error) {
	var auth models.ForwardAuth
	_, err := d.fill(block, setters{
		"service": into(&auth.Service, entry.text), "source": into(&auth.Source, entry.text), "url": into(&auth.URL, entry.text),
		"path": into(&auth.Path, entry.text), "copy_headers": into(&auth.CopyHeaders, d.texts), "copy_cookies": into(&auth.CopyCookies, d.texts),
		"login_paths": into(&auth.LoginPaths, d.texts), "ca_file": into(&auth.CAFile, d.path),
	})
	return &auth, err
}

func (d *decoder) rewrite(block entry) (*models.Rewrite, error) {
	var r models.Rewrite
	_, err := d.fill(block, setters{"regex": into(&r.Regex, entry.text), "replacement": into(&r.Replacement, entry.text), "permanent": into(&r.Permanent, entry.flag)})
	return &r, err
}

func (d *decoder) rateLimit(block entry) (*models.RateLimit, error) {
	var limit models.RateLimit
	var requests *int64
	_, err := d.fill(block, setters{"requests": into(&requests, entry.number), "per": into(&limit.Per, entry.duration)})
	limit.Requests = *cmp.Or(requests, new(int64))
	return &limit, err
}

func (d *decoder) cors(block entry) (*models.CORS, error) {
	var cors models.CORS
	_, err := d.fill(block, setters{
		"origins": into(&cors.Origins, d.texts), "methods": into(&cors.Methods, d.texts), "headers": into(&cors.Headers, d.texts),
		"expose": into(&cors.Expose, d.texts), "credentials": into(&cors.Credentials, entry.flag), "max_age": into(&cors.MaxAge, entry.duration),
	})
	return &cors, err
}

func (d *decoder) headers(block entry) (headers map[string]string, err error) {
	err = d.named(block, func(_ string, e entry) (err error) {
		if headers == nil {
			headers = map[string]string{}
		}
		headers[e.key], err = e.text()
		return err
	})
	return headers, err
}

func (e entry) duration() (time.Duration, error) {
	text, err := lower[string](e)
	d, parseErr := time.ParseDuration(strings.ReplaceAll(text, " ", ""))
	if err == nil && (parseErr != nil || d < 0) {
		return 0, e.fail("should be a time with a unit, such as 10s")
	}
	return d, err
}

var sizePattern = regexp.MustCompile(`^([1-9][0-9]{0,11}) ?(?:([kmg])i?)?b?$`)

// size decodes a size in bytes. The number may have the unit k, m or g, which are powers of 1024.
func (e entry) size() (int64, error) {
	text, err := lower[string](e)
	parts := sizePattern.FindStringSubmatch(text)
	if err != nil || parts == nil {
		return 0, cmp.Or(err, e.fail("should be a size such as 1048576, 512k or 10MB"))
	}
	number, _ := strconv.ParseInt(parts[1], 10, 64)
	shift := map[string]int{"k": 10, "m": 20, "g": 30}[parts[2]]
	if number > math.MaxInt64>>shift {
		return 0, e.fail("is too large")
	}
	return number << shift, nil
}

func (d *decoder) namespacePolicies(block entry) error {
	d.file.Edge.NamespacePolicies = map[string][]string{}
	return d.named(block, func(_ string, e entry) (err error) {
		if !namespaceName.MatchString(e.key) {
			return block.fail("should have the names of namespaces as keys")
		}
		d.file.Edge.NamespacePolicies[e.key], err = d.names(e)
		return err
	})
}
