.PHONY: static deb crate test-packages

static: ## Build dist/kprof and dist/kubectl-kprof, static binaries
	packaging/build-static dist

deb: static ## Build a .deb in dist/
	packaging/build-deb dist

crate: ## Build the source crate in dist/
	cargo package --locked --no-verify --allow-dirty --target-dir dist/crate
	mv dist/crate/package/kprof-*.crate dist/
	rm -rf dist/crate

test-packages: deb crate ## Run the demo from each of the four packages
	tests/packages/run dist
