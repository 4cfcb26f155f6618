#!/usr/bin/env bash
# Makes each contrib module require the library as it is at HEAD. Their replace
# lines hold only inside the checkout, so users get the version that is required.
set -euo pipefail
cd "$(dirname "$0")/.."
export GOWORK=off

module=$(go list -m)
commit=$(git rev-parse HEAD)
version=$(git describe --tags --exact-match --match 'v[0-9]*' 2>/dev/null ||
  echo "v0.0.0-$(TZ=UTC git show --no-patch --no-show-signature --date=format-local:%Y%m%d%H%M%S --format=%cd)-${commit:0:12}")

for file in contrib/*/go.mod; do
  go mod edit -require="$module@$version" "$file"
  go -C "$(dirname "$file")" mod tidy
done
echo "The contrib modules require $version. Commit their go.mod and go.sum, and do not rewrite ${commit:0:12}."
