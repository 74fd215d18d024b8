# make build     the daemon and its three libraries, under build/
# make demo      a tour: a daemon, nginx, handshakes and counters, all temporary
# make test      the tests; `make lint` checks the source, and .ci/run does both and more
# make test-system   the release beside today's build, a virtual machine, and programs from conda-forge
# make install   honours PREFIX and DESTDIR; `make package` writes build/dist/
# make bench, fuzz, soak, timing   the long measurements, which CI leaves out
#
# On Debian, setup, demo, test and the long measurements install what they lack.

BUILD ?= build
GO ?= go
VERSION ?= 0.1.0
FUZZ_SECONDS ?= 30
FUZZ_JOBS ?= 1
# The commit whose programs and stored files must keep working.
RELEASE := a78f8ae643be914b7850830237586c5294421b67

GO_BUILD = $(GO) build -ldflags '-X main.version=$(VERSION)'
# The assembly's generator is a module of its own.
GENERATOR := engine/cpu/internal/gen
# Every build tag but the architectures'.
TAGS := conda,system,timing

# Tools stay out of go.mod. Name a copy that you already have to skip building it.
LINT_MODULE := github.com/golangci/golangci-lint/v2/cmd/golangci-lint@v2.15.0
NFPM_MODULE := github.com/goreleaser/nfpm/v2/cmd/nfpm@v2.48.0
TOOLS := $(abspath $(BUILD))/tools
GOLANGCI_LINT ?= $(TOOLS)/$(notdir $(LINT_MODULE))/golangci-lint
NFPM ?= $(TOOLS)/$(notdir $(NFPM_MODULE))/nfpm
# Optimising a tool takes longer than it saves, but for the analysers. The standard library is already built.
TOOL_FLAGS := -ldflags '-s -w' -gcflags 'all=-N -l -dwarf=false' -gcflags std= -gcflags honnef.co/...= -gcflags golang.org/x/...=

.PHONY: build bin bin-race setup setup-test tools generate demo test test-system guest-kernel debian-root release release-package lint \
	fuzz timing soak bench arm64 test-arm64 install package clean

build: bin libs

# Go decides for itself what is out of date.
bin:
	$(GO_BUILD) -o $(BUILD)/bin/p11accel ./cmd/p11accel

# The daemon that tests start when they have the race detector themselves. doctor looks for the libraries beside it.
bin-race:
	$(GO_BUILD) -race -o $(BUILD)/race/bin/p11accel ./cmd/p11accel
	ln -sfn ../lib $(BUILD)/race/lib

include ipc/c/build.mk

setup:
	@.ci/install build

setup-test:
	@.ci/install build demo test

tools: $(GOLANGCI_LINT) $(NFPM)

$(TOOLS)/%/golangci-lint:
	GOBIN=$(@D) $(GO) install $(TOOL_FLAGS) $(LINT_MODULE)

$(TOOLS)/%/nfpm:
	GOBIN=$(@D) $(GO) install $(TOOL_FLAGS) $(NFPM_MODULE)

generate:
	$(GO) generate ./...

demo:
	@.ci/install build demo
	@echo 'Building p11accel.'
	@$(MAKE) -s -j2 build
	@$(GO) build -o $(BUILD)/demo ./internal/tools/demo
	@$(BUILD)/demo

# The Go tests drive the C ones, the sanitized libraries and the real programs. They often
# wait, so one more package runs than there are cores. The race detector would sleep a second after each.
test: setup-test
	$(MAKE) -s -j2 build bin-race libs-sanitized $(NFPM)
	GORACE=atexit_sleep_ms=0 $(GO) test -p $$(($$(nproc) + 1)) -race -vet=off -count=1 -timeout 20m $(TESTFLAGS) ./...
	$(GO) test -C $(GENERATOR) -vet=off -count=1 ./...

# What needs more than a checkout and Debian: git history, and conda-forge.
test-system: setup-test
	@.ci/install system
	$(MAKE) -s -j2 build release guest-kernel
	$(GO) test -tags system -vet=off -count=1 -run Trials $(TESTFLAGS) ./engine/audit
	$(GO) test -tags system -vet=off -count=1 -run Release $(TESTFLAGS) ./internal/release
	$(GO) test -tags system -vet=off -count=1 -run System $(TESTFLAGS) ./ipc/c/tests/pkcs11 ./ipc/c/tests/guest ./internal/daemon ./ipc/remote ./hsm/ossl ./internal/keytypes ./configs/hooks ./engine/keyfile
	$(GO) test -tags system -vet=off -count=1 -run System $(TESTFLAGS) ./internal/fleet ./cmd/p11accel/internal/adopt
	$(GO) test -tags system -vet=off -count=1 -run Contract $(TESTFLAGS) ./internal/contract
	$(GO) test -tags system -vet=off -count=1 -run System -timeout 20m $(TESTFLAGS) ./configs/package
	@if command -v $(MICROMAMBA) >/dev/null; then $(MAKE) test-conda test-kubernetes; else \
		echo "== micromamba is not installed, so the newest nginx and OpenSSL, and Kubernetes, were not tested"; fi

# The manifests, against a control plane from conda-forge.
.PHONY: test-kubernetes conda-kubernetes
test-kubernetes: conda-kubernetes
	$(GO) test -tags conda -vet=off -count=1 -run Conda $(TESTFLAGS) ./configs/kubernetes

conda-kubernetes: $(CONDA)/kubernetes/bin/kube-apiserver

$(CONDA)/kubernetes/bin/kube-apiserver:
	$(CONDA_CREATE) $(abspath $(CONDA)/kubernetes) kubernetes-server=1.34 kubernetes-client=1.34 etcd

# Debian's kernel and the drivers of QEMU's crypto device, for a virtual machine.
guest-kernel: $(BUILD)/kernel/vmlinuz

$(BUILD)/kernel/vmlinuz:
	@.ci/unpack-kernel $(@D) virtio_ring virtio virtio_pci_legacy_dev virtio_pci_modern_dev virtio_pci \
		crypto_engine virtio_crypto af_alg algif_skcipher cryptd crypto_simd aesni-intel

# A Debian 12 that internal/testkit/hosttest boots.
debian-root:
	@.ci/bootstrap-host $(BUILD)/debian

release:
	@.ci/build-release $(RELEASE) $(BUILD)/release

release-package: release $(NFPM)
	@test -d $(BUILD)/release/build/dist || MAKEFLAGS= GOFLAGS="$$GOFLAGS -buildvcs=false" \
		make -s -C $(BUILD)/release package BUILD=build NFPM='$(NFPM)' >/dev/null || { rm -rf $(BUILD)/release/build/dist; exit 1; }

lint: setup $(GOLANGCI_LINT)
	$(GO) vet -tags $(TAGS) ./...
	$(GO) vet -C $(GENERATOR) ./...
	$(GO) vet -C ipc/remote/internal/gen ./...
	$(GOLANGCI_LINT) run --build-tags $(TAGS) ./...
	cd $(GENERATOR) && $(GOLANGCI_LINT) run ./...

# Each target runs for FUZZ_SECONDS, FUZZ_JOBS at a time. The logs are in $(BUILD)/fuzz/logs.
fuzz:
	@.ci/install build demo test fuzz
	@GO='$(GO)' BUILD='$(BUILD)' .ci/fuzz $(FUZZ_SECONDS) $(FUZZ_JOBS) $(C_FUZZERS)

timing: setup
	$(GO) test -tags timing -count=1 -p 1 -timeout 1h -v -run Timing ./engine/...

soak: setup-test
	$(MAKE) -s build
	$(GO) run ./internal/tools/soak $(SOAKFLAGS)

bench: setup-test
	$(MAKE) -s build
	$(GO) test -run '^$$' -bench Private ./engine/cpu/...
	$(GO) run ./internal/tools/bench $(BENCHFLAGS)

# Proves that the tree builds for arm64, against Debian's OpenSSL for it.
ARM64 := $(abspath $(BUILD))/arm64
ARM64_CPPFLAGS := -I$(ARM64)/root/usr/include -I$(ARM64)/root/usr/include/aarch64-linux-gnu
ARM64_LDFLAGS := -L$(ARM64)/root/usr/lib/aarch64-linux-gnu
ARM64_GO := GOARCH=arm64 CGO_ENABLED=1 CC=aarch64-linux-gnu-gcc CGO_CPPFLAGS='$(ARM64_CPPFLAGS)' CGO_LDFLAGS='$(ARM64_LDFLAGS)'
ARM64_RUN := qemu-aarch64 -L /usr/aarch64-linux-gnu -E LD_LIBRARY_PATH=$(ARM64)/root/usr/lib/aarch64-linux-gnu
# An emulated daemon cannot start a worker, so these are the tests that need no token.
ARM64_DAEMON_TESTS := TestRenewalFailsNoHandshake|TestADamagedRecordDoesNotKeep|TestSigner|TestDecrypter|TestHTTPServer|TestRestart

arm64: $(ARM64)/root
	@.ci/install build arm64
	$(ARM64_GO) $(MAKE) -s build BUILD=$(ARM64) CC=aarch64-linux-gnu-gcc CPPFLAGS='$(ARM64_CPPFLAGS)' LDFLAGS='$(ARM64_LDFLAGS)'

# Runs that build's arithmetic, padding and daemon under emulation. The IFMA interpreter would take too long there.
test-arm64: arm64
	$(ARM64_GO) $(GO) test -exec '$(ARM64_RUN)' -vet=off -count=1 -skip 'EveryPath|CommonSizes.*/[34]|UnusualKeys/largest' \
		./engine/cpu ./engine/cpu/internal/libcrypto ./engine/internal/word ./engine/pad
	printf '#!/bin/sh\nexec $(ARM64_RUN) $(ARM64)/bin/p11accel "$$@"\n' >$(ARM64)/emulated && chmod +x $(ARM64)/emulated
	P11ACCEL_TEST_BINARY=$(ARM64)/emulated $(GO) test -vet=off -count=1 -run '$(ARM64_DAEMON_TESTS)' -timeout 5m ./internal/daemon ./ipc/client

$(ARM64)/root:
	.ci/unpack-arm64 $@ libssl-dev libssl3

# sudo often leaves Go off the PATH; what was built before is then installed.
install: $(if $(shell command -v $(GO)),build)
	BUILD='$(BUILD)' PREFIX='$(PREFIX)' DESTDIR='$(DESTDIR)' configs/package/install.sh

package: build $(NFPM)
	BUILD='$(BUILD)' VERSION='$(VERSION)' NFPM='$(NFPM)' ARCH=$$($(GO) env GOARCH) configs/package/package.sh

clean:
	rm -rf $(BUILD)
