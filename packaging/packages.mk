.PHONY: static deb arm64 crate test-packages

static: ## Build dist/kprof and dist/kubectl-kprof, static binaries
	packaging/build-static dist

deb: static ## Build a .deb in dist/
	packaging/build-deb dist

arm64: static deps-arm64 ## Cross-build the static binaries and the .deb in dist/arm64/
	scripts/for-arm64 packaging/build-static dist/arm64
	packaging/build-deb dist/arm64 dist/kprof

crate: ## Build the source crate in dist/
	cargo package --locked --no-verify --allow-dirty --target-dir dist/crate
	mv dist/crate/package/kprof-*.crate dist/
	rm -rf dist/crate

test-packages: deb crate arm64 ## Run the demo from each package
	tests/packages/run dist
	tests/packages/arm64 dist/arm64
