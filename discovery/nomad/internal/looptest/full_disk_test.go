package looptest

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/haproxynomad/haproxy-nomad/internal/testing/rig"
	"github.com/haproxynomad/haproxy-nomad/internal/testing/testbed"
)

// ownMountsVariable marks the run of a test that has a mount namespace of its own.
const ownMountsVariable = "LOOPTEST_OWN_MOUNTS"

// runWithOwnMounts runs the test again, in a user and mount namespace that ends with it.
func runWithOwnMounts(t *testing.T) {
	cmd := exec.Command(os.Args[0], "-test.v", "-test.run=^"+t.Name()+"$")
	cmd.Env = append(os.Environ(), ownMountsVariable+"=1")
	cmd.SysProcAttr = &syscall.SysProcAttr{
		Cloneflags: syscall.CLONE_NEWUSER, Unshareflags: syscall.CLONE_NEWNS,
		UidMappings: []syscall.SysProcIDMap{{HostID: os.Getuid(), Size: 1}}, GidMappings: []syscall.SysProcIDMap{{HostID: os.Getgid(), Size: 1}},
	}
	output, err := cmd.CombinedOutput()
	if _, ran := errors.AsType[*exec.ExitError](err); err != nil && !ran {
		skipWithoutMounts(t, err)
	}
	if err != nil {
		t.Fatalf("%v\n%s", err, output)
	}
	if strings.Contains(string(output), "--- SKIP") {
		t.Skipf("%s", output)
	}
}

func skipWithoutMounts(t *testing.T, err error) {
	if os.Getenv("CI") == "" {
		t.Skipf("can't mount a tmpfs in a user namespace: %v", err)
	}
	t.Fatalf("can't mount a tmpfs in a user namespace: %v", err)
}

// smallDisk mounts a tmpfs, and returns its folder.
func smallDisk(t *testing.T) string {
	folder := testbed.Dir(t)
	if err := syscall.Mount("tmpfs", folder, "tmpfs", 0, "size=8m"); err != nil {
		skipWithoutMounts(t, err)
	}
	t.Cleanup(func() { _ = syscall.Unmount(folder, syscall.MNT_DETACH) })
	return folder
}

// fillDisk takes all the room that is left, as a growing log would.
func fillDisk(t *testing.T, folder string) {
	filler, err := os.OpenFile(filepath.Join(folder, "filler"), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	testbed.Must(t, err)
	defer filler.Close()
	for block := make([]byte, 4096); err == nil; {
		_, err = filler.Write(block)
	}
	if !errors.Is(err, syscall.ENOSPC) {
		t.Fatal(err)
	}
}

func TestAnAllowListThatIsAddedOnAFullDiskOutlastsAReload(t *testing.T) {
	t.Parallel()
	if os.Getenv(ownMountsVariable) == "" {
		runWithOwnMounts(t)
		return
	}
	disk := smallDisk(t)
	s := anotherStack(t)
	h := s.HAProxy
	h.BackendsFile, h.RoutesMap = filepath.Join(disk, "nomad.cfg"), filepath.Join(disk, "nomad.map")
	s.targetOptions.BackendsFile, s.targetOptions.RoutesMap, s.targetOptions.StateDir = h.BackendsFile, h.RoutesMap, filepath.Join(disk, "state")
	testbed.Must(t, os.Mkdir(s.targetOptions.StateDir, 0o700))
	testbed.WriteFile(t, h.BackendsFile, "")
	h.Start()
	s.flags.HTTPBind = s.Ingress
	kill := s.makeKillable()
	app, names := s.Origin().Address, []string{"first", "second"}
	for _, name := range names {
		s.register("default", rig.Routed(name, name+".test"), app)
	}
	s.start()
	for _, name := range names {
		s.Await(visit{URL: "http://" + name + ".test", Status: 200})
		s.Serves(rig.BackendOf("default", name), app)
	}
	s.waitUntilReady()

	var restricted []visit
	for i, name := range names {
		fillDisk(t, disk)
		insider := fmt.Sprint("127.0.0.", 6+i)
		s.register("default", rig.Tagged(name, "domain="+name+".test", "allow="+insider), app)
		restricted = append(restricted, visit{URL: "http://" + name + ".test", Status: 403}, visit{URL: "http://" + name + ".test", From: insider, Status: 200})
		s.Await(restricted...)
	}
	// A loop that ran on would soon mend the new worker's map.
	kill()
	h.Reload()
	s.WaitForOneWorker()
	s.Check(restricted...)
}
