.PHONY: test-cluster

test-cluster: ## Run the shipped manifests on a real kubelet, in a guest
	packaging/build-static target/tmp/static quick
	tests/cluster/run target/tmp/static
