package dataplane

import (
	"context"
	"errors"
	"net/http"
	"time"

	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/plan"
	"github.com/haproxynomad/haproxy-nomad/haproxy/internal/relaykey"
	"github.com/haproxynomad/haproxy-nomad/haproxy/internal/section"
	"github.com/haproxynomad/haproxy-nomad/internal/haproxycfg"
	"github.com/haproxynomad/haproxy-nomad/internal/policy"
)

// supportCheckInterval is how often the files are looked at again, in case someone has removed one.
const supportCheckInterval = time.Minute

// supportFiles is the result of storing the relay's secret and our Lua script in the API's storage.
type supportFiles struct {
	relay plan.Frontend
	// scriptPath is empty if scriptFault says why the script could not be stored.
	scriptPath  string
	scriptFault error
	checkedAt   time.Time
}

// ensureSupport stores the relay's secret and the script. It returns the previous result if that is less than
// supportCheckInterval old.
func (t *Target) ensureSupport(ctx context.Context, routesMap string, bufferSize int) (*supportFiles, error) {
	if known := t.support.Load(); known != nil && known.relay.RoutesMap == routesMap && time.Since(known.checkedAt) < supportCheckInterval {
		return known, nil
	}
	keyPath, keyText, err := t.open(ctx, relayKey(), relaykey.New)
	if err != nil {
		return nil, err
	}
	if keyText == "" && keyPath != relayKey().placeholder {
		return nil, relaykey.Damaged(keyPath)
	}
	files := &supportFiles{checkedAt: time.Now()}
	if files.relay, err = relaykey.Frontend(keyPath, keyText, routesMap); err != nil {
		return nil, err
	}
	// An API without a general storage refuses the script. That is not fatal, since only the features that
	// need the script are lost.
	files.scriptPath, files.scriptFault = t.storeScript(ctx, section.Script(keyPath, bufferSize))
	if _, isAnswer := errors.AsType[*statusError](files.scriptFault); files.scriptFault != nil && (!isAnswer || errors.Is(files.scriptFault, plan.ErrUnavailable)) {
		return nil, files.scriptFault
	}
	t.support.Store(files)
	return files, nil
}

func (t *Target) storeScript(ctx context.Context, script string) (string, error) {
	f := authScript()
	file, stored, err := t.open(ctx, f, func() string { return script })
	if err != nil || stored == script || t.readOnly {
		return file, err
	}
	d, err := t.api.dialect(ctx)
	if err != nil {
		return "", err
	}
	replace := upload(http.MethodPut, join(f.storage, f.name), f.name, script)
	if d == v2 {
		replace = replace.withText(script)
	}
	_, err = t.api.do(ctx, replace.with(string(skipReload), "true"))
	return file, err
}

// lacks is plan.Surroundings.Lacks.
func (f *supportFiles) lacks(operators []haproxycfg.Section) map[string]string {
	if f.scriptFault != nil {
		return policy.Lacking("without its script, which could not be stored: "+f.scriptFault.Error(), policy.ForwardAuth{})
	}
	return section.LackingScript(operators, f.scriptPath)
}
