# Building needs only Go. docs/testing.md says what the other targets need.

PREFIX ?= /usr/local
VERSION ?= $(shell git describe --tags --match 'v[0-9]*' --dirty 2>/dev/null | sed 's/^v//' | grep . || echo 0.0.0)
KERNELS ?= 6.1,6.12,6.1-arm64
FUZZTIME ?= 30s
# "make test SUDO=" stays unprivileged, and skips the tests that need the kernel.
SUDO ?= $(shell [ "$$(id -u)" = 0 ] || command -v sudo)

# .ci/run names this version too.
GOLANGCI_LINT ?= go run github.com/golangci/golangci-lint/v2/cmd/golangci-lint@v2.12.2
NFPM ?= go run github.com/goreleaser/nfpm/v2/cmd/nfpm@v2.48.0

export CGO_ENABLED := 0
# An ordinary user's PATH lacks the folders that hold ip, tc and nft.
export PATH := $(PATH):/usr/sbin:/sbin

go_build = go build -trimpath -ldflags '-s -w -X $(shell go list -m)/cmd/internal/cli.version=$(VERSION)'
# Go compiles as the user, and runs only the result as root.
as_root = $(SUDO) env 'PATH=$(PATH)' 'CI=$(CI)' 'POLICER_CAPTURES=$(POLICER_CAPTURES)' 'POLICER_DATA=$(POLICER_DATA)' 'POLICER_BINARY=$(CURDIR)/policer' \
	'POLICER_RELEASED=$(shell go run ./cmd/internal/dev/release/path)'

.PHONY: build generate test test-race test-kernels test-reboot test-kubernetes test-ban-tools compare-shapers test-floods test-soak bench-dns bench-web test-protocol fuzz lint bench demo install binaries package image clean

build:
	$(go_build) -o . ./cmd/policer ./cmd/policer-cni

generate:
	go generate ./...

# The first line lets sudo ask for its password once, before tests run side by side.
test: build
	@$(SUDO) true
	@go test -count=1 -timeout 30m -exec "$(as_root)" $(TESTFLAGS) ./...

# These reach every goroutine of the two programs. A process that a test kills leaves its report in a file too.
test-race:
	rm -rf build/race
	CGO_ENABLED=1 go build -race -o build/race/ ./cmd/policer ./cmd/policer-cni
	build/race/policer import cmd/internal/subscribers/testdata/subscribers.csv >/dev/null
	@go test -count=1 -exec "$(as_root) POLICER_BINARY=$(CURDIR)/build/race/policer 'GORACE=atexit_sleep_ms=0 log_path=$(CURDIR)/build/race/report'" \
		-run 'TestRunFollows|TestRunGivesEach|TestCheckAndDel|TestDumpSaves|TestDemoSpares' ./cmd/internal/dev/e2e; \
		status=$$?; ! $(SUDO) grep -rh --include='report.*' '' build/race && exit $$status
	@CGO_ENABLED=1 go test -race -count=1 -exec "$(as_root)" -run 'TestBusyFile|TestStalledClients' ./cmd/internal/follow ./cmd/internal/metrics

test-kernels:
	go run ./cmd/internal/dev/kernels -kernel $(KERNELS) -timeout 90m
	go run ./cmd/internal/dev/kernels -kernel 6.1 -cpus 4 -possible-cpus 255 -run OnALargerHost ./cmd/internal/dev/e2e

test-reboot:
	go run ./cmd/internal/dev/kernels -kernel 6.1 -reboot

test-ban-tools: build
	go test -count=1 -tags long -exec "$(as_root)" -v -run 'TestRecipeFor' ./cmd/internal/dev/e2e

compare-shapers:
	go run ./cmd/internal/dev/kernels -kernel 6.12 -cpus 1 -own-clock -short=false -v -run 'TestShapersSideBySide|TestManualsHomeRouter' ./cmd/internal/dev/e2e

test-kubernetes: build
	go test -count=1 -timeout 15m -tags kubernetes -exec "$(as_root)" -v -run TestKubernetes ./cmd/internal/dev/e2e

test-floods:
	go test -count=1 -timeout 30m -tags long -exec "$(as_root)" -v -run 'AtEveryLimit|PastItsLimit' ./cmd/internal/dev/flood

test-soak: build
	go test -count=1 -timeout 30m -exec "$(as_root)" -v -run 'TestSwapsUnderTraffic|TestAttachAndDetachCycles|TestKill' ./cmd/internal/dev/e2e -soak

bench-dns bench-web:
	@go run -exec "$(as_root)" ./cmd/internal/dev/flood/live $(@:bench-%=%)

# spin exits 0 whatever it finds. Taking each safeguard out shows that a model can fail.
test-protocol:
	@mkdir -p build/spin && cp bpf/cpus/*.pml build/spin
	@cd build/spin && search() { spin "$$@" -run -O2 -DSAFETY -DCOLLAPSE -w26 $$model >log 2>&1; } && \
	for model in *.pml; do \
		for safeguard in $$(grep -owE 'WITHOUT_[A-Z_]+' $$model | sort -u); do \
			search -D$$safeguard; \
			grep -q '^pan:.*assertion violated' log || { cat log; echo "$$model does not fail $$safeguard"; exit 1; }; \
		done; \
		search; \
		if ! grep 'errors: 0' log || grep -qE 'too small|not completed' log; then cat log; exit 1; fi; \
		grep 'states, stored' log; \
	done

# Go fuzzes one target at a time.
fuzz:
	@git grep -E '^func Fuzz' -- '*_test.go' | sed -E 's|/[^/]*:func ([A-Za-z0-9]+).*| \1|' | \
		while read -r folder target; do \
			echo "== $$folder $$target"; \
			go test -run '^$$' -fuzz "^$$target\$$" -fuzztime $(FUZZTIME) ./$$folder || exit; \
		done

lint:
	$(GOLANGCI_LINT) run --build-tags guest,kubernetes,long
	go vet -tags guest,kubernetes,long ./...
	clang-format-19 --dry-run --Werror $$(git ls-files "*.[ch]")
	clang-19 -target bpf -mcpu=v3 -O2 -Wall -Wextra -Werror -fsyntax-only \
		-Ibpf -I/usr/include/$$(uname -m)-linux-gnu $$(git ls-files "*.c")

bench: build
	@mkdir -p build
	@go run -exec "$(as_root)" ./cmd/internal/dev/bench $(BENCHFLAGS)

demo: build
	$(SUDO) ./policer demo

install: SUDO := $(if $(DESTDIR),,$(SUDO))
install: build
	go run -exec '$(SUDO) env' ./cmd/internal/dev/packaging -version $(VERSION) -prefix $(PREFIX) -root '$(DESTDIR)'
	$(SUDO) install -D -t '$(DESTDIR)$(PREFIX)/bin' policer policer-cni

binaries:
	set -e; for arch in amd64 arm64; do \
		for program in policer policer-cni; do \
			GOOS=linux GOARCH=$$arch $(go_build) -o build/$$program-linux-$$arch ./cmd/$$program; \
		done; \
	done

package: binaries
	rm -rf build/root
	go run ./cmd/internal/dev/packaging -version $(VERSION) -prefix /usr -root build/root
	set -e; for arch in amd64 arm64; do \
		for format in deb rpm; do \
			ARCH=$$arch VERSION=$(VERSION) $(NFPM) package \
				--config cmd/internal/dev/packaging/nfpm.yaml --packager $$format --target build; \
		done; \
	done

image: binaries
	set -e; for arch in amd64 arm64; do \
		go run ./cmd/internal/dev/packaging -version $(VERSION) -image $$arch; \
	done

clean:
	rm -rf policer policer-cni build
