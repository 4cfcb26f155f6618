#!/usr/bin/env bash
# Installs a pinned tool into the user's cache, unless it is there, and prints where it is.
#
#   tools.sh controlplane    the folder that holds etcd, kube-apiserver and, from micromamba, kube-controller-manager
#   tools.sh golangci-lint   the program
set -euo pipefail

kubernetes_version=1.34.3
etcd_version=v3.6.17
lint_version=2.12.2
setup_envtest_version=v0.24.1
envtest_kubernetes_version=1.34.1

cache=${XDG_CACHE_HOME:-$HOME/.cache}

# Only the path goes to standard output.
exec 3>&1 1>&2
found() { echo "$1" >&3; }

has() { command -v "$1" >/dev/null; }

conda_install() {
  local prefix=$1 verb=create
  shift
  if [[ -d $prefix/conda-meta ]]; then verb=install; fi
  micromamba "$verb" --yes --quiet --prefix "$prefix" --override-channels --channel conda-forge "$@"
}

# conda-forge's etcd is too old for streaming lists, and etcd's go.mod has
# replace directives, which rule out `go install`.
build_etcd() (
  work=$(mktemp -d)
  trap 'rm -rf "$work"' EXIT
  cd "$work"
  export GOWORK=off
  go mod init etcdbuild
  go get -tool "go.etcd.io/etcd/server/v3@$etcd_version"
  go build -o "$1.partial" go.etcd.io/etcd/server/v3
  mv "$1.partial" "$1"
)

controlplane() {
  local bin=${KUBEBUILDER_ASSETS:-$cache/controlplane/bin}
  if [[ -x $bin/etcd && -x $bin/kube-apiserver ]]; then
    bin=$(cd "$bin" && pwd)
  elif [[ -n ${KUBEBUILDER_ASSETS:-} ]]; then
    echo "KUBEBUILDER_ASSETS is $bin, which lacks etcd or kube-apiserver"
    exit 1
  elif has micromamba; then
    echo "installing kube-apiserver and etcd into $bin"
    [[ -x $bin/kube-apiserver ]] || conda_install "$cache/controlplane" "kubernetes-server=$kubernetes_version"
    [[ -x $bin/etcd ]] || build_etcd "$bin/etcd"
  else
    bin=$(go run "sigs.k8s.io/controller-runtime/tools/setup-envtest@$setup_envtest_version" \
      use "$envtest_kubernetes_version" --bin-dir "$cache/kubestream/envtest" --print path)
  fi
  found "$bin"
}

golangci_lint() {
  local prefix=$cache/kubestream/golangci-lint-$lint_version
  if [[ ! -x $prefix/bin/golangci-lint ]]; then
    echo "installing golangci-lint into $prefix"
    if has micromamba; then
      conda_install "$prefix" "golangci-lint=$lint_version"
    else
      # The linter refuses code for a newer Go than the one that built it.
      GOTOOLCHAIN=$(go env GOVERSION | cut -d' ' -f1)+auto GOBIN=$prefix/bin \
        go install "github.com/golangci/golangci-lint/v2/cmd/golangci-lint@v$lint_version"
    fi
  fi
  found "$prefix/bin/golangci-lint"
}

case ${1:-} in
controlplane) controlplane ;;
golangci-lint) golangci_lint ;;
*)
  echo "usage: $0 controlplane|golangci-lint"
  exit 2
  ;;
esac
