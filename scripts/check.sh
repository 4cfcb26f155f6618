#!/usr/bin/env bash
# Runs the given steps (build, lint, test, install, cross) in every module of the repository.
set -euo pipefail
cd "$(dirname "$0")/.."
root=$PWD

in_each_module() {
  local file
  while read -r file; do
    echo "== $(dirname "$file"): ${1##*/} ${*:2}"
    (cd "$(dirname "$file")" && "$@" </dev/null)
  done < <(find . \( -name '.?*' -o -name testdata -o -name vendor \) -prune -o -name go.mod -print | sort)
}

if (($# == 0)); then set -- build lint test install cross; fi
for step; do
  start=$SECONDS
  case $step in
  build)
    # With one main package in a module, a plain build would leave a binary behind.
    in_each_module go build -o /dev/null ./...
    in_each_module go vet ./...
    ;;
  lint)
    linter=$(scripts/tools.sh golangci-lint)
    # Cached findings keep their paths. Those of a checkout that has gone would lose their nolint comments.
    GOLANGCI_LINT_CACHE=${XDG_CACHE_HOME:-$HOME/.cache}/kubestream/lint-cache-$(cksum <<<"$root" | cut -d' ' -f1)
    export GOLANGCI_LINT_CACHE
    in_each_module "$linter" run --config "$root/.golangci.yml"
    ;;
  test)
    KUBEBUILDER_ASSETS=$(scripts/tools.sh controlplane)
    export KUBEBUILDER_ASSETS KUBESTREAM_REQUIRE_CONTROLPLANE=1
    in_each_module go test -race -timeout 30m ./...
    ;;
  install)
    scripts/install.sh
    ;;
  cross)
    for platform in darwin/arm64 windows/amd64; do
      in_each_module env CGO_ENABLED=0 GOOS="${platform%/*}" GOARCH="${platform#*/}" go build -o /dev/null ./...
    done
    ;;
  *)
    echo "usage: $0 [build] [lint] [test] [install] [cross]" >&2
    exit 2
    ;;
  esac
  echo "== $step took $((SECONDS - start))s"
done
