#!/usr/bin/env bash
# Runs the given steps (build, lint, test) in every module of the repository.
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

if (($# == 0)); then set -- build lint test; fi
for step; do
  case $step in
  build)
    # With one main package in a module, a plain build would leave a binary behind.
    in_each_module go build -o /dev/null ./...
    in_each_module go vet ./...
    ;;
  lint)
    linter=$(scripts/tools.sh golangci-lint)
    in_each_module "$linter" run --config "$root/.golangci.yml"
    ;;
  test)
    KUBEBUILDER_ASSETS=$(scripts/tools.sh controlplane)
    export KUBEBUILDER_ASSETS KUBESTREAM_REQUIRE_CONTROLPLANE=1
    in_each_module go test -race -timeout 30m ./...
    ;;
  *)
    echo "usage: $0 [build] [lint] [test]" >&2
    exit 2
    ;;
  esac
done
