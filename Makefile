# The tests and the demo load BPF programs, so they run as root, through sudo if need be.
SUDO := $(if $(filter 0,$(shell id -u)),,sudo -E env PATH="$(PATH)")
export PATH := $(HOME)/.cargo/bin:$(PATH)
SCENARIO ?= lock
# Quick to build, with overflow checks. The benchmarks measure what users install.
PROFILE := quick
bench: PROFILE := release
# Prints the path of the end-to-end tests' binary.
E2E = $(call E2E_UNDER,)
E2E_UNDER = $$($(1) cargo test --locked --profile $(PROFILE) --test e2e --no-run --message-format json | \
	jq -r 'select(.target.name == "e2e" and .executable) | .executable')
LIBBPF_HEADERS = $$(ls -d target/quick/build/libbpf-sys-*/out/include | head -n 1)
CLIPPY ?= cargo clippy --locked --profile quick --all-targets -- -D warnings
WINDOWS := $(CURDIR)/tests/fixtures/windows
CORPUS := $(CURDIR)/tests/fixtures/corpus
UNIT_TESTS := cargo test --locked --profile quick --config profile.quick.package.kprof.opt-level=0 --lib
RUN_IGNORED := --test-threads=1 --ignored --nocapture

.PHONY: help plugin build demo check score test test-host test-kernels test-interpreters test-collector lint accuracy windows corpus bench bench-agent deps-build deps-test deps-all deps-arm64 deps-kernel

help:
	@awk -F ':.*## ' '/^[a-z0-9-]+:.*## / { printf "%-14s %s\n", $$1, $$2 }' $(MAKEFILE_LIST)

plugin: ## Install kubectl-kprof with Cargo, which needs no BPF toolchain
	cargo install --locked --path . --no-default-features

build: deps-build ## Build target/release/kprof
	cargo build --locked --release

demo: deps-build ## Reproduce an incident and explain it (SCENARIO=lock)
	cargo build --locked --profile quick
	$(SUDO) target/quick/kprof demo $(SCENARIO)

test: test-host ## Run all tests, on this kernel and in guests
	$(SUDO) $(E2E) --test-threads=1 guests::

check: ## Check the formatting, and run every test that needs no root
	cargo fmt --check
	$(UNIT_TESTS)

score: ## Replay the corpus, and print each verdict beside its victim's own clock
	$(UNIT_TESTS) corpus:: -- --nocapture

test-host: deps-test ## Run them without the guests
	$(UNIT_TESTS)
	$(SUDO) tests/run-e2e $(E2E) --skip guests::

test-kernels: deps-test deps-arm64 deps-kernel ## Run the guests of `make test`, and those of every other kernel and of arm64
	$(SUDO) env KPROF_TEST_ARM64=$(call E2E_UNDER,scripts/for-arm64) $(E2E) --test-threads=1 --include-ignored guests::

test-interpreters: deps-test ## Read the frames of every known Python, Ruby, JDK and Node, from conda-forge
	$(SUDO) env KPROF_TEST_INTERPRETERS="$$(tests/interpreters)" $(E2E) $(RUN_IGNORED) scripts::other_versions

test-collector: deps-test ## Send profiles and logs to a real OpenTelemetry Collector, built with Go
	$(SUDO) $(E2E) $(RUN_IGNORED) agent::otlp

lint: deps-all ## Run every linter, and compile the BPF programs for arm64
	cargo fmt --check
	$(CLIPPY)
	for legacy in -U -D; do \
		clang -target bpf -mcpu=v3 -O2 -g -Wall -Werror -D__TARGET_ARCH_arm64 $${legacy}KPROF_LEGACY -I$(LIBBPF_HEADERS) -c bpf/kprof.bpf.c -o /dev/null || exit; \
	done
	git ls-files '*.c' '*.cc' '*.h' | xargs clang-format --dry-run --Werror
	git grep -lE '^#(!.*(bash|/sh|busybox sh)| shellcheck shell=)' | xargs shellcheck -x
	npm run --silent lint
	scripts/stamp-version --check

ACCURACY := $(addprefix accuracy-,programs scenarios guests storage eviction quiet)
.PHONY: $(ACCURACY)
accuracy: $(ACCURACY) ## Count right and wrong verdicts (three hours; each accuracy-PART runs alone too)
$(ACCURACY): deps-test

accuracy-programs:
	$(SUDO) $(E2E) $(RUN_IGNORED) a_few_pairs five_seconds_of_each confirm:: cures::cpu leavings::space::accuracy rest::accuracy

accuracy-scenarios:
	$(SUDO) $(E2E) $(RUN_IGNORED) scenarios::accuracy

accuracy-guests:
	$(SUDO) tests/guest/run --timeout 1190 6.12 $(E2E) $(RUN_IGNORED) rest::accuracy
	for scenario in $$($(E2E) --list needs_a_guest | sed -n 's/.*::\(.*\): test/\1/p'); do \
		$(SUDO) env KPROF_TEST_SCENARIOS=$$scenario tests/guest/run --timeout 1190 6.1 $(E2E) $(RUN_IGNORED) scenarios::accuracy || exit; \
	done

accuracy-storage:
	$(SUDO) tests/guest/run --timeout 1190 6.12 $(E2E) $(RUN_IGNORED) storage::pairs::accuracy

accuracy-eviction:
	$(SUDO) tests/guest/run --timeout 1190 6.12 $(E2E) $(RUN_IGNORED) memory::eviction::accuracy

# An hour of each, or KPROF_TEST_MINUTES.
accuracy-quiet:
	$(SUDO) $(E2E) $(RUN_IGNORED) ordinary_work_with_room a_healthy_stack

windows: deps-test ## Capture the replay tests' fixtures anew, on this kernel and in guests
	$(SUDO) env KPROF_TEST_SHARE=$(WINDOWS) $(E2E) $(RUN_IGNORED) scenarios::capture
	for series in 6.1 6.12; do \
		$(SUDO) tests/guest/run --timeout 1800 --share $(WINDOWS) $$series $(E2E) $(RUN_IGNORED) scenarios::capture || exit; \
	done

corpus: deps-test ## Capture the judge's corpus anew, on this kernel and in a guest (25 minutes)
	$(SUDO) env KPROF_TEST_SHARE=$(CORPUS) $(E2E) $(RUN_IGNORED) corpus::
	$(SUDO) tests/guest/run --timeout 1200 --share $(CORPUS) 6.12 $(E2E) $(RUN_IGNORED) corpus::

bench: deps-all ## Measure the overhead beside other profilers, and the speed of reports
	$(SUDO) env KPROF_BENCH_PEERS="$$(tests/peers)" $(E2E) $(RUN_IGNORED) bench::overhead bench::disk bench::fleet bench::network bench::start bench::script bench::starved bench::tables ten_live_tabs
	$(SUDO) tests/guest/run 6.12 $(E2E) $(RUN_IGNORED) bench::tiers bench::starved
	cargo test --locked --release --lib -- $(RUN_IGNORED) bench_

bench-agent: deps-test ## Keep 500 cgroups busy in guests, thrice with the agent and once without (an hour)
	for part in beside_500 with_no_agent beside_500 beside_500; do \
		$(SUDO) tests/guest/run --timeout 1190 newest $(E2E) $(RUN_IGNORED) $$part || exit; \
	done

deps-build deps-test deps-all deps-arm64 deps-kernel:
	@scripts/install-deps $(@:deps-%=%)

include packaging/packages.mk tests/cluster/cluster.mk
static crate: deps-build
test-cluster test-day test-packages: deps-all
