#!/usr/bin/env bash
# Makes bench and each contrib module require this repository's other modules as they are at HEAD.
# Their replace lines hold only inside the checkout, so users get the versions that are required.
set -euo pipefail
cd "$(dirname "$0")/.."
export GOWORK=off

module=$(go list -m)
commit=$(git rev-parse HEAD)
untagged=v0.0.0-$(TZ=UTC git show --no-patch --no-show-signature --date=format-local:%Y%m%d%H%M%S --format=%cd)-${commit:0:12}

# version_of prints a module's tag at HEAD, such as v1.2.0 for contrib/informer/v1.2.0, or else a pseudo-version.
version_of() {
  local prefix=${1#"$module"}/ tag
  tag=$(git describe --tags --exact-match --match "${prefix#/}v[0-9]*" 2>/dev/null) || tag=$untagged
  echo "${tag##*/}"
}

files=(contrib/*/go.mod bench/go.mod)
for file in "${files[@]}"; do
  for required in $(awk -v module="$module" 'index($1, module) == 1 && $2 ~ /^v/ { print $1 }' "$file"); do
    go mod edit -require="$required@$(version_of "$required")" "$file"
  done
done
for file in "${files[@]}"; do go -C "$(dirname "$file")" mod tidy; done
echo "bench and the contrib modules require ${commit:0:12}. Commit their go.mod and go.sum, and do not rewrite that commit."
