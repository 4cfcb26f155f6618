#!/usr/bin/env bash
# Runs every fuzzer of every module, one after another, and fails if any of them does.
#
#   FUZZTIME   how long each one runs; the default is 2m
#   FUZZ       a regular expression that chooses among the lines "folder name"
#   PARALLEL   the number of workers; the default is one for each core
set -euo pipefail
cd "$(dirname "$0")/.."

fuzzers=$(git grep --untracked -E '^func Fuzz[A-Za-z0-9_]*\(' -- '*_test.go' |
  sed -E 's|^|./|; s|/[^/]*:func ([A-Za-z0-9_]*)\(.*| \1|' | grep -E -- "${FUZZ:-.}") || {
  echo "no fuzzer matches FUZZ=${FUZZ:-}" >&2
  exit 2
}

status=0
while read -r folder name; do
  echo "== $folder $name"
  # By default the fuzzer spends up to a minute on shrinking each new input, and so hardly runs.
  go -C "$folder" test -vet=off -run '^$' -fuzz "^$name\$" -fuzztime "${FUZZTIME:-2m}" -fuzzminimizetime 1x \
    ${PARALLEL:+-parallel "$PARALLEL"} </dev/null || status=1
done <<<"$fuzzers"
exit $status
