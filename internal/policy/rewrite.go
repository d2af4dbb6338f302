package policy

import (
	"errors"
	"fmt"
	"net/http"
	"strings"

	"github.com/haproxynomad/haproxy-nomad/internal/options"
	"github.com/haproxynomad/haproxy-nomad/internal/pattern"
	"github.com/haproxynomad/haproxy-nomad/internal/rules"
	"github.com/haproxynomad/haproxy-nomad/models"
)

// replacedHeader tells an app the path that the client has asked for.
const replacedHeader = "X-Replaced-Path"

// RedirectRegex applies a rewrite to the request's whole URL, and redirects the client if the URL has changed.
type RedirectRegex models.Rewrite

// Check implements Kind.
func (r RedirectRegex) Check() error {
	if r.Regex == "" {
		return errors.New("regex is missing")
	}
	if _, err := pattern.ParseRewrite(r.Regex, r.Replacement); err != nil {
		return fmt.Errorf("regex %.80q: %w", r.Regex, err)
	}
	return nil
}

// Traits implements Kind.
func (r RedirectRegex) Traits() Traits {
	return Traits{Key: "redirect_regex", Summary: fmt.Sprintf("redirects %s to %s", r.Regex, r.Replacement), Effect: ChangesRequest, Public: true}
}

// Render implements Kind.
func (r RedirectRegex) Render(b *Builder) {
	// Check has parsed it before.
	rewrite, _ := pattern.ParseRewrite(r.Regex, r.Replacement)
	host, target, url, location := b.Own("host"), b.Own("target"), b.Own("url"), b.Own("location")
	b.Set(host, "req.fhdr(host)", b.When)
	b.Set(target, "pathq", b.When)
	b.Set(url, rules.Scheme+",concat(://,"+rules.Variable(host)+"),concat(,"+rules.Variable(target)+")", b.When)
	b.RefuseTooLong(rules.Value(url), rewrite.Pattern, b.When)
	b.Set(location, rules.Value(url)+","+rewrite.Converter, b.When+rules.Matches(rules.Value(url), rewrite.Pattern))
	b.Redirect(rules.Format(rules.Value(location)), r.Permanent, b.When+rules.Has(location)+rules.Not(rules.Equals(rules.Value(location), url)))
}

// ReplacePath replaces the request's path. If Regex is set, only the parts of the path that match it are replaced.
type ReplacePath models.Rewrite

// Check implements Kind.
func (r ReplacePath) Check() error {
	switch {
	case r.Regex == "" && !plainPath.MatchString(r.Replacement):
		return errors.New("the new path must be one of letters, digits and ._~@+-/")
	case strings.ContainsAny(r.Replacement, "?#") || r.Permanent:
		return errors.New("a new path can't hold ? or #, and is not permanent")
	case r.Regex == "":
		return nil
	}
	return RedirectRegex(r).Check()
}

// Traits implements Kind.
func (r ReplacePath) Traits() Traits {
	summary := "replaces the path by " + r.Replacement
	if r.Regex != "" {
		summary = fmt.Sprintf("replaces %s in the path by %s", r.Regex, r.Replacement)
	}
	return Traits{Key: "replace_path", Summary: summary, Effect: ChangesRequest, Public: true}
}

// Render implements Kind.
func (r ReplacePath) Render(b *Builder) {
	if r.Regex == "" {
		b.AddHeader(replacedHeader, "%[path]", b.When)
		b.SetPath(options.LogFormat(r.Replacement), b.When)
		keepReplacedPath(b, b.When)
		return
	}
	// Check has parsed it before.
	rewrite, _ := pattern.ParseRewrite(r.Regex, r.Replacement)
	matched, path := b.Own("matched"), b.Own("path")
	b.RefuseTooLong("path", rewrite.Pattern, b.When)
	b.Mark(matched, b.When+rules.Matches("path", rewrite.Pattern))
	isReplaced := b.When + rules.Has(matched)
	b.Set(path, "path,"+rewrite.Converter, isReplaced)
	b.Answer(http.StatusRequestURITooLong, isReplaced+rules.Not(rules.Has(path)))
	b.AddHeader(replacedHeader, "%[path]", isReplaced)
	b.SetPath("/"+rules.Format(rules.Value(path)+",regsub(^/,)"), isReplaced)
	keepReplacedPath(b, isReplaced)
	// A replacement can create a ".." segment that the frontend's check did not see.
	b.Deny(http.StatusBadRequest, isReplaced+" "+rules.HasParentSegment)
}

// keepReplacedPath cancels the tag strip-path, whose rule comes last and would put back what is left of the original path.
func keepReplacedPath(b *Builder, when string) {
	if b.Section.IsBackend {
		b.Unset("stripped", when)
	} else {
		// A frontend works out the stripped path only after its policies have run.
		b.Unset("strip", when)
	}
}
