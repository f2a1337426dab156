# Programs that the tests, the demo and the generators need are kept here, across clones.
CACHE   ?= $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/mcm-driver
VERSION ?= $(shell git describe --tags --always --dirty 2>/dev/null || echo unknown)
CLOUD   ?= aws
DIST    ?= dist
# The files of a release carry the commit's time, so that building it again gives the same bytes.
SOURCE_DATE_EPOCH ?= $(shell git log -1 --format=%ct 2>/dev/null || echo 0)

BUF           := $(CACHE)/tools/buf-v1.75.0/buf
GEN_GO        := $(CACHE)/tools/protoc-gen-go-v1.36.12/protoc-gen-go
GEN_GRPC      := $(CACHE)/tools/protoc-gen-go-grpc-v1.6.2/protoc-gen-go-grpc
GOLANGCI_LINT := $(CACHE)/tools/golangci-lint-v2.15.0/golangci-lint
HELM          ?= $(CACHE)/tools/helm-v4.2.0/helm

# Everything but the race tests is built this one way. Go would compile every dependency again for other flags.
export CGO_ENABLED := 0
export GOFLAGS     := -trimpath -tags=grpcnotrace

# $(call each-module,COMMAND) runs a command in each Go module, and fails at the end if it failed in any.
MODULES     := $(dir $(wildcard go.mod */go.mod hack/*/go.mod))
each-module  = failed=; for module in $(MODULES); do (cd $$module && $(1)) || failed="$$failed $$module"; done; $(report-failed)
report-failed = [ -z "$$failed" ] || { echo "Failed:$$failed" >&2; exit 1; }

# Prints the environment that names the tests' servers, after installing what is missing.
SETUP := hack/test-env.sh $(CACHE)

.PHONY: help build dist demo demo-gardener test test-model test-live fuzz bench bench-extension vet lint generate verify

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / {printf "  %-16s %s\n", $$1, $$2}' $(MAKEFILE_LIST)

build: ## Build the static binary bin/driver
	go build -ldflags '-s -w -X main.version=$(VERSION)' -o bin/driver ./cmd/driver

# Only the default folder is emptied first, since another one may hold other files.
dist: $(HELM) ## Write the archives, images and charts of a release to dist/ (PLATFORMS=linux/amd64 narrows it)
	$(if $(filter dist,$(DIST)),rm -rf dist)
	@out='$(DIST)'; case $$out in /*) ;; *) out=$$PWD/$$out;; esac; \
	go run -C hack/dist . -root "$$PWD" -out "$$out" -helm '$(HELM)' -version '$(VERSION)' -platforms '$(PLATFORMS)' -epoch '$(SOURCE_DATE_EPOCH)'

demo: ## Retag a pool on a simulated cloud (CLOUD=aws|azure|gcp; KEEP=1 stays up)
	@echo "Building the demo. The first build takes several minutes."
	@go build -o bin/demo ./test/demo
	@env=$$($(SETUP)) && eval "$$env" && exec bin/demo -cloud '$(CLOUD)' $(if $(filter-out 0,$(KEEP)),-keep)

demo-gardener: ## Follow two projects' Shoots from gardener-apiserver to their VMs' tags (CLOUD=aws|azure|gcp)
	@echo "Building the demo. The first build takes several minutes."
	@env=$$($(SETUP)) && eval "$$env" && cd extension && exec go run ./test/demo -cloud '$(CLOUD)'

# The race detector makes a test several times slower, so it is left out where it can find nothing in the product. These
# packages either start no goroutine, or let one run at a time, or run the driver as a process of its own, which RACE=1 builds with the detector.
WITHOUT_RACE := ./internal/manifest ./internal/plan ./monitoring ./pkg/tags/... ./test/bench ./test/docs ./test/e2e ./test/imports ./test/live ./test/model

# Go's test cache does not see the processes that the end-to-end tests build, hence -count=1. "make vet" does the vetting.
GO_TEST := -count=1 -vet=off -timeout 45m

# The race detector needs cgo. -exec gives the tests the usual flags back, for the programs that they build.
# Each group runs even if an earlier one has failed.
test: export HELM := $(HELM)
test: $(HELM) ## Run the tests of all modules, with the race detector on the driver
	env=$$($(SETUP) moto prometheus jq) && eval "$$env" && \
	with_race=$$(go list -f '{{if or .TestGoFiles .XTestGoFiles}}{{.ImportPath}}{{end}}' ./... | grep -vxF "$$(go list $(WITHOUT_RACE))") || exit; \
	failed=; \
	CGO_ENABLED=1 GOFLAGS= go test -race $(GO_TEST) -exec "env CGO_ENABLED=$(CGO_ENABLED) 'GOFLAGS=$(GOFLAGS)'" $$with_race || failed="$$failed with-race"; \
	RACE=1 go test $(GO_TEST) $(WITHOUT_RACE) || failed="$$failed without-race"; \
	for module in $(filter-out ./,$(MODULES)); do go test -C $$module $(GO_TEST) ./... || failed="$$failed $$module"; done; \
	$(report-failed)

FROM_SEED := $(if $(FIRST_SEED),-model-first-seed $(FIRST_SEED))

test-model: ## Run the model tests for long (SEEDS=10 ROUNDS=5 FIRST_SEED=0)
	env=$$($(SETUP)) && eval "$$env" || exit; \
	failed=; \
	go test -count=1 -timeout 0 ./test/clouds -run NoWayAroundThePolicy -policy-seeds $$((10 * $(or $(SEEDS),10))) || failed="$$failed test/clouds"; \
	go test -count=1 -timeout 0 ./test/model $(FROM_SEED) -model-seeds $$((10 * $(or $(SEEDS),10))) -model-steps 400 || failed="$$failed test/model"; \
	go test -count=1 -timeout 0 ./test/e2e -run 'Test(Lifecycle)?Model$$' $(FROM_SEED) -model-seeds $(or $(SEEDS),10) -model-rounds $(or $(ROUNDS),5) || failed="$$failed test/e2e"; \
	$(report-failed)

test-live: ## Test against a real cloud account, which costs money (CLASS=FILE with a MachineClass and its Secret)
	$(if $(CLASS),,$(error Name a file with a MachineClass and its Secret: make test-live CLASS=FILE))
	go run ./test/live -class '$(CLASS)'

fuzz: ## Run each fuzz target (FUZZTIME=30s)
	hack/fuzz.sh $(or $(FUZZTIME),30s)

bench: build ## Measure the documented figures, or others (BENCH='-clouds aws -machines 100 -steps floor,tag')
	@go build -o bin/bench ./test/bench
	@env=$$($(SETUP)) && eval "$$env" && exec bin/bench -driver bin/driver $(BENCH)

# Each benchmark gets a landscape of its own, since its Shoots stay.
bench-extension: ## Measure the Gardener extension's webhooks, and an edit of a policy with 5,000 overrides
	env=$$($(SETUP)) && eval "$$env" && cd extension || exit; \
	failed=; \
	for name in Webhook Overrides; do go test -timeout 30m -run '^$$' -bench $$name ./test/e2e || failed="$$failed $$name"; done; \
	$(report-failed)

vet: ## Compile and vet all modules
	$(call each-module,go build -o /dev/null ./... && go vet ./...)

lint: $(GOLANGCI_LINT) $(BUF) ## Lint all modules and the gRPC API
	$(call each-module,$(GOLANGCI_LINT) run ./...)
	$(BUF) lint

generate: $(BUF) $(GEN_GO) $(GEN_GRPC) ## Generate the gRPC code, the policy's JSON Schema and the extension's code
	PATH="$(dir $(GEN_GO)):$(dir $(GEN_GRPC)):$$PATH" $(BUF) generate
	go generate ./pkg/tags/...
	for module in $(filter-out ./,$(MODULES)); do go generate -C $$module ./... || exit; done

verify: ## Fail if generated files or a go.mod are not current
	$(call each-module,go mod tidy -diff)
	hack/changes-nothing.sh $(MAKE) generate

# A tool's folder ends in its version.
install = GOBIN=$(@D) go install $(1)@$(lastword $(subst -, ,$(@D)))

$(BUF):
	$(call install,github.com/bufbuild/buf/cmd/buf)
$(GEN_GO):
	$(call install,google.golang.org/protobuf/cmd/protoc-gen-go)
$(GEN_GRPC):
	$(call install,google.golang.org/grpc/cmd/protoc-gen-go-grpc)
$(GOLANGCI_LINT):
	$(call install,github.com/golangci/golangci-lint/v2/cmd/golangci-lint)
# Compiling Helm takes minutes, so conda-forge's build comes first.
$(CACHE)/tools/helm-%/helm:
	if command -v micromamba >/dev/null; then \
		micromamba create --yes --quiet --prefix $(@D)/conda --override-channels --channel conda-forge kubernetes-helm=$(*:v%=%) && \
		ln -sf conda/bin/helm $@; \
	else $(call install,helm.sh/helm/v4/cmd/helm); fi
