# One set of flags for every build, so that they share the build cache.
export GOFLAGS += -trimpath -buildvcs=false
export CGO_ENABLED = 0

BENCH ?= .
PACKAGES ?= ./...
WORK ?= /var/tmp/glovebox-ci
TSC = e2e/node/node_modules/.bin/tsc
SCRIPTS = $(shell grep -rlE '^\#!/bin/(ba)?sh' .ci internal/dist) sandbox/drivers/driver.sh

.PHONY: build test test-short cover test-console test-kube test-microvm soak bench fuzz lint cross docs dist clean

build:
	go build -o bin/glovebox ./cmd/glovebox

# The test cache can't see the source of the binary that the end-to-end tests build, so it is off.
test:
	CGO_ENABLED=1 go test -race -count 1 -timeout 20m -parallel 4 ./...

test-short:
	go test -short ./...

# The host's code is what the binary links. -exec sends the counters of a test's own child processes to the same place.
cover:
	@set -e; dir=$$(mktemp -d); trap 'rm -rf "$$dir"' EXIT; \
	host=$$(go list -deps -f '{{if and .Module .Module.Main}}{{.ImportPath}}{{end}}' ./cmd/glovebox | paste -sd,); \
	GLOVEBOX_TEST_COVER=$$dir go test -count 1 -timeout 30m -parallel 4 -covermode atomic -coverpkg "$$host" \
		-exec "env GOCOVERDIR=$$dir" $(PACKAGES) -args -test.gocoverdir="$$dir" >"$$dir/log" 2>&1 || failed=1; \
	sed -E 's/\s*coverage: .*//' "$$dir/log"; \
	mkdir -p bin; \
	go tool covdata textfmt -i "$$(find "$$dir" -type d | paste -sd,)" -pkg "$$host" -o bin/cover.out; \
	awk -v module="$$(go list -m)/" '$(COVER_TABLE)' bin/cover.out; \
	exit $${failed:-0}

COVER_TABLE = NR > 1 { p = substr($$1, length(module) + 1); sub("/[^/]*$$", "", p); n = $$3 ? $$2 : 0; \
		all[p] += $$2; run[p] += n; total += $$2; covered += n } \
	END { row = "%5.1f%% of %5d statements  %s\n"; \
		for (p in all) if (all[p]) printf row, 100 * run[p] / all[p], all[p], p | "sort -k 5"; \
		close("sort -k 5"); printf row, 100 * covered / total, total, "in all" }

test-console:
	go test -count 1 ./server/console ./e2e/console

test-kube:
	.ci/kube

test-microvm: build
	.ci/microvm $(WORK)/microvm

soak:
	GLOVEBOX_TEST_SOAK=100000 go test -count 1 -v -timeout 30m ./e2e/soak
	$(MAKE) bench BENCH='ManySandboxes|LongAuditLog'

bench:
	go test -run '^$$' -bench '$(BENCH)' -benchtime 1x -timeout 60m ./bench

fuzz:
	grep -r --include='*_test.go' --exclude-dir=node_modules -oE '^func Fuzz\w+' . | sed -E 's|/[^/]*:func | |' | \
	while read -r package target; do go test -run '^$$' -fuzz "^$$target$$" -fuzztime 10s -fuzzminimizetime 1x $$package || exit; done

lint:
	golangci-lint run ./...
	go list -f '{{if .GoFiles}}{{.ImportPath}}{{end}}' ./... | xargs go vet
	shellcheck $(SCRIPTS)
	mypy --strict --cache-dir /dev/null sandbox/drivers examples e2e/servers/testdata
	$(TSC) -p sandbox/drivers
	$(TSC) -p server/console

cross:
	GOOS=darwin GOARCH=arm64 go build -o /dev/null ./cmd/glovebox
	GOOS=windows GOARCH=amd64 go build -o /dev/null ./cmd/glovebox
	GOOS=linux GOARCH=arm64 go build -o /dev/null ./cmd/glovebox-guest

docs:
	go test ./cmd/glovebox -run TestReference -update

dist:
	go run ./internal/dist $(if $(VERSION),-version $(VERSION))

clean:
	rm -rf bin dist
