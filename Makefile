# "make test" needs only Go. docs/contributing.md lists what the other targets need.

GO ?= go
# The race detector needs a C compiler. RACE=-race insists on it; RACE= turns it off.
RACE ?= $(if $(filter 1,$(shell $(GO) env CGO_ENABLED)),$(shell printf '\043include <stdlib.h>\n' | $$($(GO) env CC) -E - >/dev/null 2>&1 && echo -race))
# Debian's, which is the one that sees python3-grpcio.
PYTHON ?= /usr/bin/python3
VERSION = $(shell deploy/version)
DIST = dist
FUZZTIME ?= 10s
PLATFORMS := darwin/arm64 windows/amd64 linux/arm64 linux/386

.PHONY: test build package test-package generate generated lint lint-python test-python cross compat baseline guest interop kernels systems programs sim bench soak scale fuzz modules

# Results are never cached: tests depend on the kernel and on programs that they build.
# "make lint" runs go vet.
test: modules
	$(GO) test $(RACE) -vet=off -count=1 -timeout 15m $(ARGS) ./...

build:
	CGO_ENABLED=0 $(GO) build -ldflags '-X github.com/warpcm/warpcm/internal/version.stamped=$(VERSION)' -o bin/ ./cmd/...
	@if $(MAKE) -s -C dropin check 2>/dev/null; then echo 'Building the C libraries into lib/warpcm/.'; \
		$(MAKE) -s -C dropin GO="$(GO)" OUT="$(CURDIR)/lib/warpcm"; \
	else echo 'Built bin/ without lib/warpcm/, which only "cmctl run" needs.'; fi

package:
	@deploy/package check
	@$(MAKE) -s -C dropin check
	@$(MAKE) -s build
	@GO="$(GO)" deploy/package "$(VERSION)" "$(DIST)"

test-package: modules
	$(GO) test -tags install -count=1 -timeout 15m $(ARGS) ./test/install

# Tests build programs inside network namespaces, where nothing can be downloaded.
modules:
	@$(GO) mod download

# What protoc 3.21 writes works with every protobuf from 3.20 on. Later versions write code that refuses older ones.
generate-python = protoc -I api --python_out=$(1) --pyi_out=$(1) api/warpcm/v1/*.proto && \
	$(PYTHON) -m grpc_tools.protoc -I api --grpc_python_out=$(1) api/warpcm/v1/service.proto

generate:
	buf generate
	$(call generate-python,python)

# Fails if the committed generated code is not what "make generate" writes.
generated:
	@out=$$(mktemp -d) && trap 'rm -rf "$$out"' EXIT && buf generate --output "$$out" && \
		diff -ru -x '*.proto' -x '*_test.go' -x doc.go api/warpcm "$$out/api/warpcm" && \
		$(call generate-python,"$$out") && diff -ru -x __init__.py -x __pycache__ python/warpcm/v1 "$$out/warpcm/v1"

lint:
	$(GO) vet -tags compat,dropin,install,interop,planted,programs,soak,scale,systems ./...
	$(GO) vet -tags portable ./...
	golangci-lint run ./...
	$(MAKE) -s -j$$(nproc) -C dropin lint
	buf lint
	buf format --diff --exit-code

lint-python:
	ruff check --no-cache .
	ruff format --no-cache --diff .
	cd python && mypy --cache-dir /dev/null warpcm ../examples/python/*.py

test-python: modules
	cd python && $(PYTHON) -B -m pytest -q $(ARGS)

cross:
	@for p in $(PLATFORMS); do \
		echo "building for $$p"; \
		CGO_ENABLED=0 GOOS=$${p%/*} GOARCH=$${p#*/} $(GO) build ./... || exit; \
	done

compat: modules
	test/api/compat check
	$(GO) test -tags compat -count=1 -timeout 15m $(ARGS) ./test/compat

baseline:
	test/api/compat write

guest:
	test/interop/guest/build

interop: guest modules
	$(GO) test -tags interop -count=1 -timeout 30m -run Linux -v ./test/interop $(ARGS)

kernels: guest modules
	$(GO) test -tags interop -count=1 -timeout 30m -v ./test/kernels $(ARGS)

systems: modules
	$(GO) test -tags systems -count=1 -timeout 15m $(ARGS) ./test/systems
	$(GO) test -tags portable -count=1 -timeout 15m ./cm ./cm/rdmacm

programs: modules
	$(GO) test -tags programs -count=1 -timeout 15m $(ARGS) ./test/programs

# The simulator has one goroutine, so the race detector would only slow it.
sim:
	$(GO) test -tags planted -count=1 -run Simulat -v ./internal/rdmap -sim.runs 10000 $(ARGS)

bench:
	$(GO) run ./test/bench $(ARGS)

soak: modules
	$(GO) test -tags soak -count=1 -timeout 0 -v ./test/soak $(ARGS)

scale: modules
	$(GO) test -tags scale -count=1 -timeout 30m -v ./test/scale $(ARGS)

# Go fuzzes one target at a time. Where coverage varies with scheduling, unbounded
# minimizing would take the whole run.
fuzz:
	@grep -r --include '*_test.go' -Eo '^func Fuzz\w*' . | while IFS=': ' read -r file _ target; do \
		echo "fuzzing $$target in $${file%/*}"; \
		$(GO) test -run '^$$' -fuzz "^$$target$$" -fuzztime $(FUZZTIME) -fuzzminimizetime 10x "$${file%/*}" || exit; \
	done
