# shellcheck shell=bash
# Scenarios, their steps, and what they assert with.
: "${parts:?}" "${run:=}"

say() { echo "$(date +%T) $*" >&2; }
fail() { say "FAILED: $*" && exit 1; }

scenario() { # NAME
  say "scenario $1"
  set -E
  trap 'say "FAILED: $BASH_COMMAND (${BASH_SOURCE[0]##*/}:$LINENO, in ${FUNCNAME[*]:-})"' ERR
  # shellcheck source=/dev/null
  . "$parts/scenarios/$1.sh"
}

has_done() { grep -qsxF "$*" "$run/done"; }

# Runs a function once for these guests, so that a later scenario or a second attempt goes on from there.
step() { # FUNCTION ARGUMENT...
  ! has_done "$@" || return 0
  local start=$SECONDS
  say "step $*"
  "$@"
  echo "$*" >>"$run/done"
  say "ok $* ($((SECONDS - start)) s)"
}

# Removes what earlier scenarios left, and enters an empty folder for the files of the operator's machine.
start_afresh() {
  if [ -z "${RESUMING:-}" ]; then
    remove_guests
    rm -rf "$run/done" "$run/operator"
  fi
  mkdir -p "$run/operator"
  cd "$run/operator" || exit
}

# For a scenario that can share an earlier one's guests, if they got as far as this step.
continue_after() { # STEP...
  if has_done "$@"; then cd "$run/operator" || exit; else start_afresh; fi
}

# The limit only keeps a broken run from hanging; it measures nothing.
wait_until() { # WHAT COMMAND...
  local end=$((SECONDS + 900))
  until "${@:2}" >"$run/last-attempt" 2>&1; do
    [ $SECONDS -lt $end ] || fail "gave up waiting until $1: $(cat "$run/last-attempt")"
    sleep 3
  done
}

expect() { # WHAT EXPECTED ACTUAL
  [ "$2" = "$3" ] || fail "$1: expected '$2', got '$3'"
}
