#!/usr/bin/env bash
# Runs the command against each given release of Kubernetes: directly, with an exec plugin, and
# behind nginx. It needs micromamba and nginx (Debian's package), and takes three minutes a release.
set -euo pipefail
cd "$(dirname "$0")/.."
if (($# == 0)); then set -- 1.22.4 1.30.3 1.34.3; fi
PATH=$PATH:/usr/sbin
command -v nginx >/dev/null || { echo "nginx is not installed; on Debian, apt-get install nginx" >&2 && exit 1; }

current=$(scripts/tools.sh controlplane)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
go build -o "$work/kubestream" ./cmd/kubestream

for version; do
  prefix=${XDG_CACHE_HOME:-$HOME/.cache}/controlplane-$version
  [[ -x $prefix/bin/kube-apiserver ]] ||
    micromamba create --yes --quiet --prefix "$prefix" --override-channels --channel conda-forge "kubernetes-server=$version"
  ln -sf "$current/etcd" "$prefix/bin/etcd"
  echo "== Kubernetes $version"
  KUBEBUILDER_ASSETS=$prefix/bin KUBESTREAM_REQUIRE_CONTROLPLANE=1 \
    go test ./test/compat -count=1 -v -parallel 4 -command "$work/kubestream"
done
