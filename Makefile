# One set of flags for every build, so that they share the build cache.
export GOFLAGS += -trimpath -buildvcs=false
export CGO_ENABLED = 0

BENCH ?= .
SCRIPTS = $(shell grep -lE '^\#!/bin/(ba)?sh' -r .ci deploy internal/dist 2>/dev/null) sandbox/drivers/driver.sh

.PHONY: build test lint cross bench clean

build:
	go build -o bin/glovebox ./cmd/glovebox

test:
	CGO_ENABLED=1 go test -race -timeout 20m -parallel 4 ./...

lint:
	golangci-lint run ./...
	shellcheck $(SCRIPTS)

cross:
	GOOS=darwin GOARCH=arm64 go build -o /dev/null ./cmd/glovebox
	GOOS=windows GOARCH=amd64 go build -o /dev/null ./cmd/glovebox
	GOOS=linux GOARCH=arm64 go build -o /dev/null ./cmd/glovebox-guest

bench:
	go test -p 1 -run '^$$' -bench '$(BENCH)' -benchtime 1x -timeout 60m ./bench

clean:
	rm -rf bin dist
