package edge

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"net/url"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/go-openapi/strfmt"
	configparser "github.com/haproxytech/client-native/v5/config-parser"
	parseroptions "github.com/haproxytech/client-native/v5/config-parser/options"
	"github.com/haproxytech/client-native/v5/configuration"
	native "github.com/haproxytech/client-native/v5/models"

	"github.com/haproxynomad/haproxy-nomad/internal/convention"
	"github.com/haproxynomad/haproxy-nomad/internal/options"
	"github.com/haproxynomad/haproxy-nomad/models"
)

// Limits on what the operator defines.
const (
	maxEntrypoints, maxPolicies = 64, 256
	maxNetworks, maxListed      = 2048, 24
	maxHeaderValue              = 4096
)

var (
	headerName = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9_-]{0,127}$`)
	printable  = regexp.MustCompile(`^[ -~]*$`)
	origin     = regexp.MustCompile(`^(\*|[a-z][a-z0-9+.-]*://[A-Za-z0-9_.-]+(:[0-9]+)?)$`)
	realm      = regexp.MustCompile(`^[A-Za-z0-9_.-]{0,64}$`)
	userName   = regexp.MustCompile(`^[A-Za-z0-9_.@+-]{1,128}$`)
	// HAProxy leaves hashes to the system's crypt(3), which lacks Apache's own kinds.
	cryptHash = regexp.MustCompile(`^\$(1|2[aby]|5|6|y)\$[A-Za-z0-9./$=]{10,200}$`)
	service   = regexp.MustCompile(`^[A-Za-z0-9-]{1,128}/[A-Za-z0-9_.-]{1,128}$`)
	authHost  = regexp.MustCompile(`^[A-Za-z0-9_.:-]+$`)
)

func normalNetworks(what string, given []string) ([]string, error) {
	if len(given) > maxNetworks {
		return nil, fmt.Errorf("%s has more than %d networks", what, maxNetworks)
	}
	networks := make([]string, len(given))
	for i, word := range given {
		var err error
		if networks[i], err = options.ParseNetwork(word); err != nil {
			return nil, fmt.Errorf("%s: %.60q: %w", what, word, err)
		}
	}
	return networks, nil
}

func allMatch(what string, pattern *regexp.Regexp, words []string) error {
	if len(words) > maxListed {
		return fmt.Errorf("%s has more than %d entries", what, maxListed)
	}
	for _, word := range words {
		if !pattern.MatchString(word) {
			return fmt.Errorf("%s: %.60q is not valid there", what, word)
		}
	}
	return nil
}

// CheckHeaderName refuses what is no header, or one that HAProxy or the relay must set.
func CheckHeaderName(name string) error {
	lower := strings.ToLower(name)
	if !headerName.MatchString(name) || strings.HasPrefix(lower, "x-nomad-relay") || lower == "content-length" || lower == "transfer-encoding" {
		return fmt.Errorf("%.60q is not a header that can be set", name)
	}
	return nil
}

func checkHeaders(headers map[string]string) error {
	if len(headers) > 2*maxListed {
		return fmt.Errorf("more than %d headers", 2*maxListed)
	}
	for _, name := range slices.Sorted(maps.Keys(headers)) {
		if value := headers[name]; len(value) > maxHeaderValue || !printable.MatchString(value) {
			return fmt.Errorf("the value of %.60q must be at most %d printable ASCII characters", name, maxHeaderValue)
		}
		if err := CheckHeaderName(name); err != nil {
			return err
		}
	}
	return nil
}

// CheckPolicy gives a policy in its one spelling. Whatever passes is safe to render.
func CheckPolicy(p models.Policy) (models.Policy, error) {
	var err error
	if p.Allow, err = normalNetworks("allow", p.Allow); err != nil {
		return p, err
	}
	err = cmp.Or(checkHeaders(p.RequestHeaders), checkHeaders(p.ResponseHeaders), checkBasicAuth(p.BasicAuth), checkForwardAuth(p.ForwardAuth), checkCORS(p.CORS))
	for _, line := range p.HAProxy {
		_, _, lineErr := ParseLine(line)
		err = cmp.Or(err, lineErr)
	}
	if limit := p.RateLimit; limit != nil && (limit.Requests < 1 || limit.Requests > 1e9 || limit.Per < time.Millisecond || limit.Per > 24*time.Hour) {
		return p, errors.New("rate_limit needs requests of 1 or more, and per from 1ms to 24h")
	}
	if p.MaxBody < 0 {
		return p, errors.New("max_body must be above 0")
	}
	return p, err
}

func checkBasicAuth(auth *models.BasicAuth) error {
	if auth == nil {
		return nil
	}
	if len(auth.Users) == 0 {
		return errors.New("basic_auth has no user")
	}
	seen := map[string]bool{}
	for i, user := range auth.Users {
		// No message shows what may be a password.
		switch name, hash, found := strings.Cut(user, ":"); {
		case !found || !userName.MatchString(name):
			return fmt.Errorf("user %d is not name:hash", i+1)
		case !cryptHash.MatchString(hash):
			return fmt.Errorf("HAProxy can't check the hash of user %s: make it with `openssl passwd -6` or `htpasswd -B`", name)
		case seen[name]:
			return fmt.Errorf("user %s is listed twice", name)
		default:
			seen[name] = true
		}
	}
	return allMatch("realm", realm, []string{auth.Realm})
}

func checkForwardAuth(auth *models.ForwardAuth) error {
	switch {
	case auth == nil:
		return nil
	case (auth.Service == "") == (auth.URL == ""):
		return errors.New("forward_auth needs either service or url")
	case auth.Service != "" && !service.MatchString(auth.Service):
		return errors.New(`forward_auth's service should be a namespace and a service, such as "auth/authelia"`)
	}
	if auth.URL != "" {
		address, err := url.Parse(auth.URL)
		if err != nil || address.Scheme != "http" && address.Scheme != "https" || address.User != nil || !authHost.MatchString(address.Hostname()) {
			return errors.New("forward_auth's url should look like http://host:port/path, without a password")
		}
		if port, err := strconv.ParseUint(cmp.Or(address.Port(), "1"), 10, 16); err != nil || port == 0 {
			return errors.New("forward_auth's url has no valid port")
		}
	}
	if path := AuthPath(auth); !strings.HasPrefix(path, "/") || len(path) > maxHeaderValue || !printable.MatchString(path) || strings.Contains(path, " ") {
		return errors.New("forward_auth's path should look like /verify")
	}
	return allMatch("copy_headers", headerName, auth.CopyHeaders)
}

// AuthPath is what a valid forward_auth asks for.
func AuthPath(auth *models.ForwardAuth) string {
	address, _ := url.Parse(auth.URL)
	return cmp.Or(auth.Path, address.RequestURI())
}

func checkCORS(cors *models.CORS) error {
	switch {
	case cors == nil:
		return nil
	case len(cors.Origins) == 0:
		return errors.New("cors needs origins")
	case cors.Credentials && slices.Contains(cors.Origins, "*"):
		return errors.New(`cors can't allow credentials for the origin "*"`)
	}
	word := regexp.MustCompile(headerName.String() + `|^\*$`)
	return cmp.Or(allMatch("origins", origin, cors.Origins), allMatch("methods", word, cors.Methods), allMatch("headers", word, cors.Headers), allMatch("expose", word, cors.Expose))
}

// ParseLine gives the model of one of the operator's own lines.
func ParseLine(line string) (*native.HTTPRequestRule, *native.HTTPResponseRule, error) {
	const kind, name = configparser.Frontends, "policy"
	fault := fmt.Errorf("%.200q is not an http-request or http-response line that client-native keeps whole", line)
	if !printable.MatchString(line) {
		return nil, nil, fault
	}
	parser, err := configparser.New(parseroptions.String("frontend " + name + "\n" + line + "\n"))
	if err != nil {
		return nil, nil, fault
	}
	requests, _ := configuration.ParseHTTPRequestRules(string(kind), name, parser)
	responses, _ := configuration.ParseHTTPResponseRules(string(kind), name, parser)
	var written string
	switch {
	case len(requests) == 1 && requests[0].Validate(strfmt.Default) == nil:
		if action, err := configuration.SerializeHTTPRequestRule(*requests[0]); err == nil {
			written = "http-request " + action.String()
		}
		responses = append(responses, nil)
	case len(responses) == 1 && responses[0].Validate(strfmt.Default) == nil:
		if action, err := configuration.SerializeHTTPResponseRule(*responses[0]); err == nil {
			written = "http-response " + action.String()
		}
		requests = append(requests, nil)
	}
	// client-native drops the words that it does not know. It may spell an option its own way, as "deny_status" for "status".
	if written == "" || len(strings.Fields(written)) < len(strings.Fields(line)) {
		return nil, nil, fault
	}
	return requests[0], responses[0], nil
}

// Check gives the operator's definitions in their one spelling. The binds are the caller's to check.
func Check(given models.Edge) (models.Edge, error) {
	if len(given.Entrypoints) > maxEntrypoints || len(given.Policies) > maxPolicies {
		return given, fmt.Errorf("there can be at most %d entrypoints and %d policies", maxEntrypoints, maxPolicies)
	}
	checked := models.Edge{Policies: map[string]models.Policy{}, NamespacePolicies: given.NamespacePolicies}
	var errs []error
	var rendered []Step
	for _, name := range slices.Sorted(maps.Keys(given.Policies)) {
		policy, err := CheckPolicy(given.Policies[name])
		if err = cmp.Or(checkName(name), err); err != nil {
			errs = append(errs, fmt.Errorf("policy %.64s: %w", name, err))
		}
		checked.Policies[name], policy.Allow = policy, nil
		rendered = append(rendered, Step{Name: name, Policy: policy})
	}
	if len(Encode(rendered)) > MaxEncoded*3/4 {
		errs = append(errs, errors.New("the policies are too large together: they have room for about 300 users"))
	}
	for namespace, names := range given.NamespacePolicies {
		if err := checkDefined(names, given.Policies); err != nil {
			errs = append(errs, fmt.Errorf("namespace_policies of %.64s: %w", namespace, err))
		}
	}
	for _, e := range given.Entrypoints {
		var err error
		e.TrustedProxies, err = normalNetworks("trusted_proxies", e.TrustedProxies)
		if err = cmp.Or(err, checkEntrypoint(e, given)); err != nil {
			errs = append(errs, fmt.Errorf("entrypoint %.64s: %w", e.Name, err))
		}
		checked.Entrypoints = append(checked.Entrypoints, e)
	}
	return checked, errors.Join(errs...)
}

func checkName(name string) error {
	_, err := options.ParseName(name)
	return err
}

func checkDefined(names []string, policies map[string]models.Policy) error {
	for _, name := range names {
		if _, defined := policies[name]; !defined {
			return fmt.Errorf("there is no policy %.64q", name)
		}
	}
	return nil
}

func checkEntrypoint(e models.Entrypoint, all models.Edge) error {
	const maxTrusted = 200
	namesakes := slices.DeleteFunc(slices.Clone(all.Entrypoints), func(other models.Entrypoint) bool { return other.Name != e.Name })
	isTarget := func(other models.Entrypoint) bool { return other.Name == e.RedirectTo && other.TLS && !other.TCP }
	_, pathErr := options.ParsePath(cmp.Or(e.HealthPath, "/"))
	_, hostErr := options.ParseDomain(defaultHost(cmp.Or(e.DefaultHost, "{service}"), "a", "b"))
	switch {
	case len(namesakes) > 1:
		return errors.New("it is defined twice; --http-bind and --https-bind define http and https")
	case len(e.Bind) == 0:
		return errors.New("it needs a bind")
	case len(e.TrustedProxies) > maxTrusted:
		return fmt.Errorf("it has more than %d trusted_proxies", maxTrusted)
	case e.AcceptProxy && len(e.TrustedProxies) == 0:
		return errors.New("accept_proxy needs trusted_proxies")
	case e.TCP && e.RedirectTo+e.HealthPath+e.DefaultHost != "":
		return errors.New("redirect_to, health_path and default_host need mode http")
	case e.RedirectTo != "" && (e.TLS || !slices.ContainsFunc(all.Entrypoints, isTarget)):
		return errors.New("redirect_to must lead from an entrypoint without TLS to one with")
	case pathErr != nil:
		return fmt.Errorf("health_path: %w", pathErr)
	case hostErr != nil || e.DefaultHost != "" && (!strings.Contains(e.DefaultHost, "{service}") || e.DefaultHost[0] == '*'):
		return errors.New(`default_host should be a host with {service} in it, such as "{service}.{namespace}.internal"`)
	case !convention.IsSafeWord(e.Defaults):
		return errors.New("defaults should be the name of a section")
	}
	for _, pattern := range e.Namespaces {
		if _, err := path.Match(pattern, ""); err != nil {
			return fmt.Errorf("namespaces: %.64q is not a glob", pattern)
		}
	}
	return cmp.Or(checkName(e.Name), checkDefined(e.Policies, all.Policies))
}
