# shellcheck shell=bash
# Shared by scripts/demo and scripts/bench-rolling: the programs, and a temporary folder that cleans up after itself.

scripts=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)

# Puts kubeadm-etcd, etcd and etcdctl on PATH, and changes to a new folder whose cluster folder is named "cluster".
enter_lab() { # CARGO_PROFILE_FOLDER
  local program=${KUBEADM_ETCD:-} release=()
  if [ -z "$program" ]; then
    [ "$1" = debug ] || release=(--release)
    (cd "$scripts/.." && cargo build --locked "${release[@]}")
    program=${CARGO_TARGET_DIR:-$scripts/../target}/$1/kubeadm-etcd
  fi
  "$scripts/fetch-tools" etcd-3.5
  lab=$(mktemp -d)
  trap leave_lab EXIT
  trap 'exit 130' INT TERM
  mkdir "$lab/bin"
  ln -s "$(realpath "$(command -v "$program")")" "$lab/bin/kubeadm-etcd"
  PATH=$lab/bin:$(realpath "${KUBEADM_ETCD_TOOLS:-$scripts/../.tools}/etcd-3.5"):$PATH
  unset "${!ETCD_@}" "${!ETCDCTL_@}" ETCD
  cd "$lab" || exit
}

leave_lab() {
  STOP_SECONDS=0 "$scripts/apply-locally" stop "$lab/cluster"
  rm -rf "$lab"
}

# The first of COUNT loopback ports in a row that nothing listens on.
free_ports() { # COUNT
  local first port
  while first=$((20000 + RANDOM % 10000)); do
    for ((port = first; port < first + $1; port++)); do
      ! (: <>"/dev/tcp/127.0.0.1/$port") 2>/dev/null || continue 2
    done
    echo "$first"
    return
  done
}

wait_for_members() {
  local deadline=$((SECONDS + 120))
  until kubeadm-etcd members status --dir cluster >/dev/null 2>&1; do
    [ $SECONDS -lt $deadline ] || { tail -n 5 cluster/run/*.log >&2 && exit 1; }
    sleep 0.3
  done
}
