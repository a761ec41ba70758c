.PHONY: test-cluster test-day

LAST_RELEASE := b4a3267

test-cluster: ## Run the chart and the plugin on two real kubelets, in a guest
	packaging/build-static target/tmp/static quick
	tests/cluster/run target/tmp/static

test-day: ## Go from the last release to an alert, a fix and a post-mortem on those kubelets
	tests/cluster/build-release $(LAST_RELEASE) target/tmp/release-$(LAST_RELEASE)
	packaging/build-static target/tmp/static quick
	tests/cluster/run target/tmp/static target/tmp/release-$(LAST_RELEASE)
