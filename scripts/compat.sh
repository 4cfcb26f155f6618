#!/usr/bin/env bash
# Runs the command and the README's loop against each given release of Kubernetes: directly, with an
# exec plugin, and behind nginx. It needs micromamba and nginx (Debian's package), and takes three
# minutes a release. The first run also builds 1.37 from source, which takes about ten.
set -euo pipefail
cd "$(dirname "$0")/.."
if (($# == 0)); then set -- 1.22.4 1.30.3 1.34.3 1.37.3; fi
PATH=$PATH:/usr/sbin
command -v nginx >/dev/null || { echo "nginx is not installed; on Debian, apt-get install nginx" >&2 && exit 1; }

current=$(scripts/tools.sh controlplane)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
go build -o "$work/kubestream" ./cmd/kubestream

# conda-forge has no release after 1.34. Kubernetes' go.mod replaces its own libraries by local
# folders, so a module that builds it has to name their published versions.
build_apiserver() (
  local version=$1 libraries=$2 program=$3 stamp=k8s.io/component-base/version
  mkdir -p "$work/build-$version" "$(dirname "$program")"
  cd "$work/build-$version"
  export GOWORK=off
  go mod init tools
  gomod=$(go list -m -f '{{.GoMod}}' "k8s.io/kubernetes@v$version")
  sed -n 's#^[[:space:]]*\(k8s.io/[a-z-]*\) => ./staging.*#\1#p' "$gomod" | while read -r library; do
    go mod edit -replace "$library=$library@$libraries"
  done
  go get -tool "k8s.io/kubernetes/cmd/kube-apiserver@v$version"
  go build -o "$program.partial" \
    -ldflags "-s -w -X $stamp.gitVersion=v$version -X $stamp.gitMajor=1 -X $stamp.gitMinor=$minor" k8s.io/kubernetes/cmd/kube-apiserver
  mv "$program.partial" "$program"
)
libraries=$(go list -m -f '{{.Version}}' k8s.io/client-go)

for version; do
  prefix=${XDG_CACHE_HOME:-$HOME/.cache}/controlplane-$version
  minor=$(cut -d. -f2 <<<"$version")
  if [[ -x $prefix/bin/kube-apiserver ]]; then
    :
  elif ((minor <= 34)); then
    micromamba create --yes --quiet --prefix "$prefix" --override-channels --channel conda-forge "kubernetes-server=$version"
  elif [[ $libraries == v0.$minor.* ]]; then
    build_apiserver "$version" "$libraries" "$prefix/bin/kube-apiserver"
  else
    build_apiserver "$version" "v0.${version#1.}" "$prefix/bin/kube-apiserver"
  fi
  ln -sf "$current/etcd" "$prefix/bin/etcd"
  sharding=false
  if ((minor >= 37)); then sharding=true; fi
  echo "== Kubernetes $version"
  KUBEBUILDER_ASSETS=$prefix/bin KUBESTREAM_REQUIRE_CONTROLPLANE=1 \
    go test ./test/compat -count=1 -v -parallel 16 -command "$work/kubestream" -sharding=$sharding
done
