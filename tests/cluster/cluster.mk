.PHONY: test-cluster

test-cluster: static ## Run the shipped manifests on a real kubelet, in a guest
	tests/cluster/run dist
