package native_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/haproxytech/client-native/v5/configuration"
	"github.com/haproxytech/client-native/v5/models"

	"github.com/haproxynomad/haproxy-nomad/discovery/nomad/plan"
	"github.com/haproxynomad/haproxy-nomad/haproxy/native"
	"github.com/haproxynomad/haproxy-nomad/internal/testing/testbed"
)

func operatorConfig(t *testing.T) string {
	return testbed.BaseConfig + "\nfrontend entrance\n  bind " + testbed.Loopback(testbed.Port(t)) + "\n"
}

func oneBackend() plan.Config {
	return plan.Config{Backends: []*plan.Backend{{
		Name: "nomad-backend-default-web", Owner: plan.Owner{Namespace: "default", Service: "web"},
		Settings: plan.Settings{Check: plan.Check{Kind: plan.CheckOff}}, Slots: []plan.Slot{{Weight: 1}},
	}}}
}

func TestADeathBetweenWritingAndReloadingIsNoticed(t *testing.T) {
	h := testbed.NewHAProxy(t)
	testbed.WriteFile(t, h.ConfigFile, operatorConfig(t))
	h.Start()
	options := optionsFor(t, h)
	// The reload command keeps the state folder as a kill at that moment would leave it.
	left := filepath.Join(h.Dir, "left")
	options.ReloadCmd = "cp -rp " + options.StateDir + " " + left + "; false"
	open := reopener(t, func() (*native.Target, error) { return native.New(options) })
	if _, err := open().Reload(t.Context(), oneBackend()); err == nil {
		t.Fatal("a failed reload command gave no error")
	}

	options.StateDir, options.ReloadCmd = left, ""
	target := open()
	for _, want := range []bool{true, false} {
		running, err := target.Observe(t.Context(), plan.Worker(h.Worker()))
		if err != nil || running.Outdated != want {
			t.Fatalf("Outdated is %t (%v), want %t", running.Outdated, err, want)
		}
		_, err = target.Reload(t.Context(), oneBackend())
		testbed.Must(t, err)
	}
}

func TestAFolderOfFilesAndALinkedFileWithItsMode(t *testing.T) {
	h := testbed.NewHAProxy(t)
	folder, linked := filepath.Join(h.Dir, "conf.d"), h.BackendsFile
	h.BackendsFile = filepath.Join(folder, "20-nomad.cfg")
	testbed.Must(t, os.Mkdir(folder, 0o700))
	testbed.Must(t, os.Symlink(linked, h.BackendsFile))
	testbed.WriteFile(t, h.ConfigFile, operatorConfig(t))
	testbed.WriteFile(t, filepath.Join(folder, "10-early.cfg"), "defaults early\n  mode http\n  timeout connect 1s\n  timeout server 1s\n")
	testbed.WriteFile(t, filepath.Join(folder, "30-late.cfg"), "defaults late\n  mode tcp\nbackend handmade\n")
	h.Start(h.ConfigFile, folder)
	target := reopener(t, func() (*native.Target, error) { return native.New(optionsFor(t, h)) })()

	s, err := target.Surroundings(t.Context())
	if err != nil || !s.Proxies["handmade"] || s.Modes[""] != plan.ModeHTTP {
		t.Errorf("got %+v, %v", s, err)
	}
	config := oneBackend()
	config.Backends[0].Settings.Defaults = "early"
	testbed.Must(t, target.Check(t.Context(), config))
	_, err = target.Reload(t.Context(), config)
	testbed.Must(t, err)
	if info, err := os.Stat(linked); err != nil || info.Mode().Perm() != 0o600 || !strings.Contains(testbed.ReadFile(t, linked), "from early") {
		t.Errorf("the linked file: %v, %v", info, err)
	}
}

func TestALargeReloadTakesSeveralTransactionsAndLeavesNothingToSave(t *testing.T) {
	h := testbed.NewHAProxy(t)
	testbed.WriteFile(t, h.ConfigFile, operatorConfig(t))
	h.Start()
	target := reopener(t, func() (*native.Target, error) { return native.New(optionsFor(t, h)) })()
	var config plan.Config
	// More than one transaction takes.
	for i := range 250 {
		backend := oneBackend().Backends[0]
		backend.Owner.Service = fmt.Sprint("web", i)
		backend.Name = "nomad-backend-default-" + backend.Owner.Service
		config.Backends = append(config.Backends, backend)
	}
	worker, err := target.Reload(t.Context(), config)
	testbed.Must(t, err)
	if running, err := target.Observe(t.Context(), worker); err != nil || len(running.Backends) != len(config.Backends) {
		t.Fatalf("%d backends run (%v)", len(running.Backends), err)
	}
	loaded := testbed.ReadFile(t, h.BackendsFile)
	testbed.Must(t, target.Save(t.Context(), config))
	if stored := testbed.ReadFile(t, h.BackendsFile); stored != loaded {
		t.Errorf("loaded:\n%.600s\nstored:\n%.600s", loaded, stored)
	}
}

// overtaken is a host's client on which someone else commits first, a few times.
type overtaken struct {
	configuration.Configuration
	rivals *[]string
}

func (c overtaken) CommitTransaction(id string) (*models.Transaction, error) {
	if rivals := *c.rivals; len(rivals) > 0 {
		version, _ := c.GetVersion("")
		if err := c.CreateBackend(&models.Backend{Name: rivals[0]}, "", version); err != nil {
			return nil, err
		}
		*c.rivals = rivals[1:]
	}
	return c.Configuration.CommitTransaction(id)
}

func TestAHostsVersionConflictsAreRetried(t *testing.T) {
	options, h := startHost(t, operatorConfig(t))
	client, err := options.Configuration()
	testbed.Must(t, err)
	options.Configuration = func() (configuration.Configuration, error) { return client, nil }
	client = overtaken{client, &[]string{"first", "second"}}
	target, err := native.NewHosted(options)
	testbed.Must(t, err)
	_, err = target.Reload(context.Background(), oneBackend())
	testbed.Must(t, err)

	_, backends, err := client.GetBackends("")
	open, _ := client.GetTransactions(models.TransactionStatusInProgress)
	if err != nil || len(backends) != 3 || len(*open) != 0 {
		t.Errorf("%d backends (%v) and %d open transactions in\n%s", len(backends), err, len(*open), testbed.ReadFile(t, h.ConfigFile))
	}
}

// dyingAgent is a host that dies between its commit and its reload.
type dyingAgent struct{}

func (dyingAgent) ForceReload() error {
	runtime.Goexit()
	return nil
}

func TestAHostsDeathBetweenCommitAndReloadIsNoticed(t *testing.T) {
	options, h := startHost(t, operatorConfig(t))
	options.ReloadAgent = dyingAgent{}
	dying, err := native.NewHosted(options)
	testbed.Must(t, err)
	var host sync.WaitGroup
	host.Go(func() { _, _ = dying.Reload(t.Context(), oneBackend()) })
	host.Wait()

	restarted, err := native.NewHosted(options)
	testbed.Must(t, err)
	if running, err := restarted.Observe(t.Context(), plan.Worker(h.Worker())); err != nil || !running.Outdated {
		t.Errorf("Outdated is %t (%v)", running.Outdated, err)
	}
}

func TestAHungValidationEndsWithItsContext(t *testing.T) {
	h := testbed.NewHAProxy(t)
	testbed.WriteFile(t, h.ConfigFile, operatorConfig(t))
	options := optionsFor(t, h)
	// The script's child holds the output open.
	options.HAProxyBin = filepath.Join(h.Dir, "hanging-haproxy")
	script := "#!/bin/sh\ncase \"$*\" in *-c*) sleep 3600;; esac\n" + h.Binary + " \"$@\"\n"
	testbed.Must(t, os.WriteFile(options.HAProxyBin, []byte(script), 0o700))
	target := reopener(t, func() (*native.Target, error) { return native.New(options) })()
	ctx, cancel := context.WithTimeout(t.Context(), 200*time.Millisecond)
	defer cancel()
	if err := target.Check(ctx, oneBackend()); !errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("got %v", err)
	}
}
