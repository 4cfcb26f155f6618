#!/usr/bin/env bash
# Installs the command, the library, each contrib module and bench as a user would, outside the
# checkout. A local git repository with the working tree stands in for the module's home.
set -euo pipefail
cd "$(dirname "$0")/.."
root=$PWD
export GOWORK=off
module=$(go list -m)
modcache=$(go env GOMODCACHE)

fail() {
  echo "install check: $*" >&2
  exit 1
}

# The module cache is the usual one, because the build cache is keyed on its folders: with
# another, client-go would be compiled again. So this module is dropped from it, before and after.
forget_module() {
  local info path paths=("$modcache/$module" "$modcache/$module"@* "$modcache/cache/download/$module")
  for info in "$modcache"/cache/vcs/*.info; do
    if grep -qs "https://$module\$" "$info"; then paths+=("${info%.info}" "${info%.info}.lock" "$info"); fi
  done
  for path in "${paths[@]}"; do
    if [[ -e $path ]]; then
      chmod -R u+w "$path"
      rm -rf "$path"
    fi
  done
}

# Two runs at once would drop each other's copy.
if command -v flock >/dev/null; then
  mkdir -p "$modcache/cache"
  exec 9<"$modcache/cache"
  flock 9
fi
work=$(mktemp -d)
trap 'forget_module; rm -rf "$work"' EXIT
forget_module

# publish commits the working tree on top of HEAD. The same tree always gives the same
# commit, so the same version, and a second run compiles nothing.
publish() (
  date="$(($(git show --no-patch --no-show-signature --format=%ct) + 1)) +0000"
  head=$(git rev-parse HEAD)
  files=$work/files
  git ls-files -z --cached --others --exclude-standard >"$files"
  git clone --quiet --bare --no-tags "$root" "$work/home"
  export GIT_DIR=$work/home GIT_WORK_TREE=$root
  export GIT_{AUTHOR,COMMITTER}_{NAME=check,EMAIL=check@example.invalid,DATE="$date"}
  git update-index --add --remove -z --stdin <"$files"
  commit=$(git commit-tree --no-gpg-sign -p "$head" -m "The working tree" "$(git write-tree)")
  git update-ref refs/heads/main "$commit"
  git symbolic-ref HEAD refs/heads/main
)

# new_module enters an empty module. The checksums that the checkout knows save look-ups.
new_module() {
  mkdir "$work/$1"
  cd "$work/$1"
  quietly go mod init "example.com/$1"
  sort -u "$root/go.sum" "$root"/contrib/*/go.sum >go.sum
}

quietly() {
  "$@" >"$work/log" 2>&1 || {
    cat "$work/log" >&2
    fail "this failed: $*"
  }
}

runs_demo() {
  quietly env -i HOME="$work/nowhere" "$1" demo
  grep -qi added "$work/log" || fail "$1 demo showed no event"
}

check_root_module() {
  if go mod edit -json | grep -q '"Replace": \['; then fail "go.mod has a replace, which rules out go install"; fi
}

check_command() {
  cd "$work"
  GOBIN=$work/bin quietly go install "$module/cmd/kubestream@latest"
  runs_demo "$work/bin/kubestream"
}

check_copied_binary() {
  mkdir "$work/built" "$work/elsewhere"
  quietly go -C "$root" build -o "$work/built/" ./cmd/kubestream
  cp "$work/built/kubestream" "$work/elsewhere/"
  rm -r "$work/built"
  cd "$work/elsewhere"
  runs_demo ./kubestream
}

check_library() {
  new_module readypods
  quietly go get "$module@latest"
  cp "$root/scripts/testdata/readypods/main.go" .
  quietly go mod tidy
  quietly go run .
  printf '%s\n' 'added [127.0.0.10]' 'synced []' 'added [127.0.0.11]' 'deleted [127.0.0.10]' |
    diff - "$work/log" || fail "the new program did not follow the ready pods"
  if grep -Ei 'grpc|prometheus|controller-runtime|apiextensions|apiserver|kubectl|etcd|lint|honnef' go.mod "$root/go.mod"; then fail "a user of the library would gain the modules above"; fi
}

# Only the contrib module is asked for, so the library is the version that it requires.
check_contrib() {
  local pinned
  new_module "uses-$1"
  printf 'package user\n\nimport _ "%s"\n' "$module/contrib/$1" >user.go
  pinned=$(awk -v module="$module" '$1 == module && $2 ~ /^v/ { print $2 }' "$root/contrib/$1/go.mod")
  (quietly go get "$module/contrib/$1@latest" && quietly go build .) ||
    fail "contrib/$1 does not work with the version of the library that it requires, $pinned: commit, and run make pin"
  [[ $(go list -m -f '{{.Version}}' "$module") == "$pinned" ]] ||
    fail "contrib/$1 needs a newer library than the $pinned that it requires: commit, and run make pin"
}

selected_modules() { go list -m -f '{{.Path}} {{.Version}}' all | LC_ALL=C sort; }

# add_without_raising gets the given modules, and fails if that changes the version of any that the project has.
add_without_raising() {
  selected_modules >before
  quietly go get "$@"
  selected_modules >after
  if LC_ALL=C join before after | awk '$2 != $3' | grep .; then fail "adding our modules raised the modules above: require the lower version, commit, and run make pin"; fi
}

# A project on the oldest supported release keeps the version of every module when it adds all of ours.
check_versions_stay() {
  local file wanted=("$module@latest")
  for file in "$root"/contrib/*/go.mod; do
    [[ $file == */grpcresolver/go.mod ]] || wanted+=("$module/contrib/$(basename "$(dirname "$file")")@latest")
  done
  new_module operator
  printf 'package operator\n\nimport _ "sigs.k8s.io/controller-runtime"\n' >operator.go
  quietly go get sigs.k8s.io/controller-runtime@v0.22.0
  [[ $(go list -m -f '{{.Version}}' k8s.io/client-go) == v0.34.0 ]] || fail "the sample project is not on k8s.io v0.34.0"
  add_without_raising "${wanted[@]}"

  # A user of the resolver imports gRPC, which by itself brings in gRPC's own requirements.
  printf 'package operator\n\nimport _ "google.golang.org/grpc"\n' >grpc.go
  quietly go get "google.golang.org/grpc@$(go list -m -f '{{.Version}}' google.golang.org/grpc)"
  add_without_raising "$module/contrib/grpcresolver@latest"
}

# The benchmarks are a module of their own, which must resolve in a fresh clone, in the workspace and alone.
check_bench() {
  quietly git clone "$work/home" "$work/clone"
  quietly env GOWORK="$work/clone/go.work" go -C "$work/clone" list -deps -test ./bench/...
  quietly go -C "$work/clone/bench" list -deps -test ./...
}

step() {
  local start=$SECONDS
  ("$@")
  echo "ok  	install: ${*#check_}	$((SECONDS - start))s"
}

publish
export GIT_CONFIG_GLOBAL=$work/gitconfig GOPRIVATE=$module GONOPROXY=$module GONOSUMDB=$module
git config --global "url.file://$work/home.insteadOf" "https://$module"
git config --global protocol.file.allow always

step check_root_module
step check_library
for file in contrib/*/go.mod; do step check_contrib "$(basename "$(dirname "$file")")"; done
step check_versions_stay
step check_bench
step check_command
step check_copied_binary
