VERSION ?= $(shell git describe --tags --match 'v*' --dirty 2>/dev/null || echo 0.0.0+$$(git rev-parse --short HEAD 2>/dev/null || echo unknown))
WITH = scripts/with-programs

.PHONY: build test test-quick test-targets test-haproxies test-deb test-image image golden lint demo bench dist clean

build:
	CGO_ENABLED=0 go build -trimpath -ldflags '-X main.version=$(VERSION)' -o bin/haproxy-nomad ./cmd/haproxy-nomad

# Without one of these, the tests that need it are skipped.
OPTIONAL = new-haproxy old-nomad consul traefik chromium pebble new-pebble knot promtool oauth2-proxy git skopeo docker-registry grpc postgres bridge

# -race also turns on checks of unsafe pointers, which this code has none of, and which take a tenth of the tests' time.
# As GOFLAGS, these flags also reach the programs that the tests build. .ci/run has the same.
RACE = GOFLAGS='-race -gcflags=all=-d=checkptr=0'

# The end-to-end tests take longest, so they start first. The other packages that mostly wait run beside them, and those that
# keep every core busy come last.
SLOW_FIRST = ./test ./haproxy/... ./test/bench ./internal/certs ./api ./embedded ./discovery/nomad/client ./discovery/nomad/internal/looptest

# Most tests wait for Nomad or HAProxy, so more run at once than there are cores.
test:
	$(WITH) haproxy nomad --optional $(OPTIONAL) -- env $(RACE) go test -count=1 -parallel 4 -timeout 25m $(TESTFLAGS) $(SLOW_FIRST) ./...

# The tests that need no program but HAProxy, without the race detector. They too mostly wait.
test-quick:
	$(WITH) haproxy -- go test -short -count=1 -parallel 6 -timeout 5m $(TESTFLAGS) ./...

# The Target suite alone, on the HAProxy in HAPROXY_BIN.
test-targets:
	$(WITH) haproxy nomad -- env $(RACE) go test -count=1 -timeout 13m $(TESTFLAGS) ./haproxy/...

# Every test on each of Debian's newer HAProxy releases.
test-haproxies:
	for version in 3.0 3.2 3.4; do \
		$(WITH) haproxy-$$version -- $(MAKE) test || exit; \
	done

# The Debian package under a real systemd. It needs root.
test-deb: dist
	$(WITH) nomad debootstrap systemd-nspawn -- scripts/test-deb

# Unpacks the image, and routes a service with it. It needs root.
test-image: image
	$(WITH) haproxy nomad umoci -- env IMAGE=$(CURDIR)/dist/image:haproxy-nomad go test -count=1 ./test -run TestTheImage -v

# Rewrites the golden files and the table in docs/tags.md. Read the diff.
golden:
	$(WITH) haproxy nomad -- go test -count=1 ./test ./internal/options -run 'TestGoldenFiles|TestTheManualHasTheTable' -update
	$(WITH) haproxy-3.0 nomad -- go test -count=1 ./test -run TestGoldenFiles -update

lint:
	$(WITH) golangci-lint -- golangci-lint run ./...

demo: build
	go build -o bin/ ./test/app ./test/demo
	$(WITH) haproxy nomad -- bin/demo

bench: build
	go build -o bin/ ./test/bench
	$(WITH) haproxy nomad consul traefik pebble wrk -- bin/bench --new-haproxy "$$($(WITH) haproxy-3.4 -- printenv HAPROXY_BIN)" $(BENCHFLAGS)

dist:
	scripts/dist '$(VERSION)'

# An OCI image for this machine's architecture, as the folder dist/image and as dist/haproxy-nomad.oci.tar.
image: build
	$(WITH) umoci -- scripts/image '$(VERSION)'

clean:
	rm -rf bin dist .tools
