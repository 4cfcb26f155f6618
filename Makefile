.PHONY: test test-between compat lint api pin controlplane

# Builds, vets, lints and tests every module, against a real API server too, and repeats the library's
# tests on the oldest Kubernetes modules. Then installs the modules as a user would, and compiles
# them for macOS and Windows.
test:
	@scripts/check.sh

# Tests the library and the two bridges on the Kubernetes releases between the oldest and the newest.
test-between:
	@scripts/check.sh between

# Runs the command against older Kubernetes releases and behind nginx.
compat:
	@scripts/compat.sh

lint:
	@scripts/check.sh lint

# Adds new exported names to the listing under api/. It refuses a break, unless BREAK=1.
api:
	@go test ./test/repocheck -count=1 -run TestTheAPIIsAsListed -update $(if $(filter 1,$(BREAK)),-allow-breaks)

# Makes bench and the contrib modules require the library as it is at HEAD.
pin:
	@scripts/pin.sh

# Installs etcd and kube-apiserver and prints their folder, for KUBEBUILDER_ASSETS.
controlplane:
	@scripts/tools.sh controlplane
