.PHONY: test-cluster

test-cluster: ## Run the chart and the plugin on two real kubelets, in a guest
	packaging/build-static target/tmp/static quick
	tests/cluster/run target/tmp/static
