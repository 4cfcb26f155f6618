.PHONY: test test-full test-between compat fuzz lint api api-release pin controlplane

# Tests every package of every module, with fewer seeds and without a real API server. It needs only Go.
test:
	GOWORK='$(CURDIR)/go.work' KUBEBUILDER_ASSETS= KUBESTREAM_REQUIRE_CONTROLPLANE= go test -short -vet=off work

# Builds, vets, lints and tests every module with -race, against a real API server too, and repeats the
# library's tests on the oldest Kubernetes modules. Then installs the modules as a user would, and compiles
# them for macOS and Windows. It installs its linter and Kubernetes with micromamba.
test-full:
	@scripts/check.sh

# Tests the library and the two bridges on the Kubernetes releases between the oldest and the newest.
test-between:
	@scripts/check.sh between

# Runs the command and the README's loop on Kubernetes 1.22, 1.30, 1.34 and 1.37: directly, with an
# exec plugin, and behind nginx, which you must install.
compat:
	@scripts/compat.sh

# Runs every fuzzer of every module, each for FUZZTIME (default 2m). FUZZ=regexp chooses some by package and name.
fuzz:
	@scripts/fuzz.sh

lint:
	@scripts/check.sh lint

# Rewrites the listing under api/. It fails if a name that the last release's manual showed has gone
# or changed, and CHANGELOG.md has no upgrade step for it.
api:
	@go test ./test/repocheck -vet=off -count=1 -run 'TestTheAPIIsAsListed|TestEveryBreak' -update

# Records the names that the manual shows. Run it at a release, and start a new "Unreleased" part in CHANGELOG.md.
api-release:
	@go test ./test/repocheck -vet=off -count=1 -run TestEveryBreak -release

# Makes bench and the contrib modules require the library as it is at HEAD. Run it when they use something new.
pin:
	@scripts/pin.sh

# Installs etcd and kube-apiserver and prints their folder, for KUBEBUILDER_ASSETS.
controlplane:
	@scripts/tools.sh controlplane
