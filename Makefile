.PHONY: test lint api pin controlplane

# Builds, vets, lints and tests every module, against a real API server too. Then installs
# them as a user would, and builds them for macOS and Windows.
test:
	@scripts/check.sh build lint test install cross

lint:
	@scripts/check.sh lint

# Adds new exported names to the listing under api/. It refuses a break, unless BREAK=1.
api:
	@go test ./test/repocheck -count=1 -run TestTheAPIIsAsListed -update $(if $(filter 1,$(BREAK)),-allow-breaks)

# Makes the contrib modules require the library as it is at HEAD.
pin:
	@scripts/pin.sh

# Installs etcd and kube-apiserver and prints their folder, for KUBEBUILDER_ASSETS.
controlplane:
	@scripts/tools.sh controlplane
