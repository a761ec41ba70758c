# shellcheck shell=bash
# How a scenario asks the cluster, waits for it, and keeps its logs.

if [[ -z ${KPROF_TEST_GUEST:-} ]]; then
  echo "this takes over the machine that it runs on; use make test-cluster" >&2
  exit 1
fi

# Runs a command until it succeeds.
await() {
  local deadline=$((SECONDS + 450))
  until "${@:2}" >"$logs/last-attempt-$$" 2>&1; do
    if ((SECONDS > deadline)); then
      echo "FAILED: $1" >&2
      tail -c 2000 "$logs/last-attempt-$$" >&2
      exit 1
    fi
    sleep 3
  done
  echo "ok: $1 ($SECONDS s)"
}

# shellcheck source=tests/cluster/node.sh
source tests/cluster/node.sh

keep_logs() {
  api api/v1/pods >"$logs/pods.json" || true
  api api/v1/events >"$logs/events.json" || true
  for node in alpha beta; do
    cp -r "/proc/$(<"$state/$node/pid")/root/var/log/pods" "$logs/$node/" || true
  done
}
trap keep_logs EXIT

pods() { api "api/v1/namespaces/$1/pods" | jq -er ".items | $2"; }
# pod NAMESPACE NODE FILTER
pod() { pods "$1" "map(select(.spec.nodeName == \"$2\"))[0] | $3"; }
are_ready() { pods "$1" "map(.status.conditions[] | select(.type == \"Ready\" and .status == \"True\")) | length == $2"; }
# For what must be right at the first try.
check() {
  "${@:2}" >/dev/null || { echo "FAILED: $1" >&2 && exit 1; }
  echo "ok: $1 ($SECONDS s)"
}
# As a user who has the shipped roles and no others.
plugin() { kubectl-kprof --context on-call --request-timeout 2m "$@"; }
scale() {
  api "apis/apps/v1/namespaces/$1/scale" --request PATCH \
    --header 'Content-Type: application/merge-patch+json' --data "{\"spec\": {\"replicas\": $2}}" >/dev/null
}
