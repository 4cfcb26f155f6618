.PHONY: test lint controlplane

# Builds, vets, lints and tests every module, against a real API server too.
test:
	@scripts/check.sh build lint test

lint:
	@scripts/check.sh lint

# Installs etcd and kube-apiserver and prints their folder, for KUBEBUILDER_ASSETS.
controlplane:
	@scripts/tools.sh controlplane
