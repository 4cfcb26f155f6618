#!/usr/bin/env bash
# Runs the given steps. With no argument it runs all but "between".
#
#   build     compiles and vets every module, and checks that each go.mod is tidy
#   lint      runs golangci-lint on every module
#   test      tests every module with -race, on the newest Kubernetes modules, which go.work selects
#   oldest    tests the library and the two bridges on the oldest ones, which their go.mod requires
#   between   tests them on each release between those two
#   install   installs the modules as a user would
#   cross     compiles every module for macOS and Windows
set -euo pipefail
cd "$(dirname "$0")/.."
root=$PWD
export GOWORK=$root/go.work
module=$(GOWORK=off go list -m)

# Each of these selects one release of k8s.io: v0.35 and v0.36.
controller_runtimes_between=(v0.23.0 v0.24.0)

# module_folders prints the folder of every go.mod, so one that go.work lacks makes a step fail.
module_folders() {
  git ls-files --cached --others --exclude-standard -- go.mod '*/go.mod' ':!*/testdata/*' | sed 's|^|./|; s|/go.mod$||'
}
patterns=()
for folder in $(module_folders); do patterns+=("$folder/..."); done

# compile does not link. Go caches no linked program, so linking is most of a warm build.
compile() { go list -export "${patterns[@]}" >/dev/null; }

use_controlplane() {
  KUBEBUILDER_ASSETS=$(scripts/tools.sh controlplane)
  if [[ ! -x $KUBEBUILDER_ASSETS/kube-controller-manager ]]; then
    echo "the tests need kube-controller-manager: put it into $KUBEBUILDER_ASSETS, or install micromamba and unset KUBEBUILDER_ASSETS" >&2
    exit 1
  fi
  export KUBEBUILDER_ASSETS KUBESTREAM_REQUIRE_CONTROLPLANE=1
}

# test_on_older tests the library and the bridges on the versions that the given go.work selects,
# or with "off" on those that each module requires. It leaves out the slow tests that do not depend
# on these versions: the programs, the model, and the library's tests on a real server.
test_on_older() (
  export GOWORK=$1
  go list ./... | grep -Ev "^$module/(cmd|examples|test/rig|test/model|test/repocheck)" |
    xargs env -u KUBEBUILDER_ASSETS -u KUBESTREAM_REQUIRE_CONTROLPLANE go test -vet=off -timeout 30m
  go -C contrib/informer test -vet=off ./...
  go -C contrib/ctrlcache test -vet=off ./...
)

test_with_controller_runtime() (
  work=$(mktemp -d)
  trap 'rm -rf "$work"' EXIT
  export GOWORK=$work/go.work
  printf 'module example.com/versions\n\nrequire sigs.k8s.io/controller-runtime %s\n' "$1" >"$work/go.mod"
  go -C "$work" work init . "$root" "$root/contrib/informer" "$root/contrib/ctrlcache"
  go list -m k8s.io/client-go sigs.k8s.io/controller-runtime
  test_on_older "$GOWORK"
)

if (($# == 0)); then set -- build lint test oldest install cross; fi
for step; do
  start=$SECONDS
  echo "== $step"
  case $step in
  build)
    compile
    go vet "${patterns[@]}"
    for folder in $(module_folders); do GOWORK=off go -C "$folder" mod tidy -diff; done
    ;;
  lint)
    linter=$(scripts/tools.sh golangci-lint)
    # Cached findings keep their paths. Those of a checkout that has gone would lose their nolint comments.
    GOLANGCI_LINT_CACHE=${XDG_CACHE_HOME:-$HOME/.cache}/kubestream/lint-cache-$(cksum <<<"$root" | cut -d' ' -f1)
    export GOLANGCI_LINT_CACHE
    "$linter" run --config "$root/.golangci.yml" "${patterns[@]}"
    ;;
  test)
    use_controlplane
    go test -race -vet=off -timeout 30m "${patterns[@]}"
    ;;
  oldest)
    use_controlplane
    test_on_older off
    ;;
  between)
    use_controlplane
    for version in "${controller_runtimes_between[@]}"; do test_with_controller_runtime "$version"; done
    ;;
  install)
    scripts/install.sh
    ;;
  cross)
    for platform in darwin/arm64 windows/amd64; do
      (
        export CGO_ENABLED=0 GOOS=${platform%/*} GOARCH=${platform#*/}
        compile
        go build -o /dev/null ./cmd/kubestream
      )
    done
    ;;
  *)
    echo "usage: $0 [build] [lint] [test] [oldest] [between] [install] [cross]" >&2
    exit 2
    ;;
  esac
  echo "== $step took $((SECONDS - start))s"
done
