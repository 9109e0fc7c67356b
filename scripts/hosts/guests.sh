# shellcheck shell=bash
# The guests, their network, and the ssh that reaches them by name or by address.
: "${base:?}" "${run:=}"
witness=192.0.2.2
usual_niceness=8

# etcd-N is a small guest for etcd alone. cp-N has room for a control plane.
address_of() { # GUEST
  case $1 in
    etcd-[1-9]) echo "192.0.2.1${1#*-}" ;;
    cp-[1-9]) echo "192.0.2.2${1#*-}" ;;
    *) fail "a guest is named etcd-N or cp-N, not $1" ;;
  esac
}

make_network() {
  ip link set lo up
  ip link add guests up address 52:54:00:00:00:01 type bridge # or it takes a tap's, and changes with them
  ip address add 192.0.2.1/24 dev guests
  ip address add $witness/24 dev guests
  mkdir "$run/guests"
  cat >"$run/ssh_config" <<CONFIG
Include "$run/guests/*/ssh_config"
Host *
  User root
  IdentityFile "$base/login-key"
  IdentitiesOnly yes
  UserKnownHostsFile "$base/known_hosts"
  BatchMode yes
  ConnectTimeout 60
  KexAlgorithms curve25519-sha256
  ControlMaster auto
  ControlPath "$run/ssh-%r-%h"
  ControlPersist 10m
  ServerAliveInterval 30
CONFIG
  # First on PATH, so that the product and its --apply programs get this config and never the user's own.
  printf '#!/bin/sh\nexec %q -F %q "$@"\n' "$(command -v ssh)" "$run/ssh_config" | install /dev/stdin "$run/bin/ssh"
  hash -r
}

# Leaves this machine no way to the guests but ssh. Only the scenario's own calls, from another address, get through.
allow_only_ssh() {
  ip rule add priority 1 dport 22 lookup main
  ip rule add priority 1 from $witness lookup main
  ip rule add priority 2 iif lo to 192.0.2.0/24 prohibit
}
allow_all_ports() { for priority in 2 1 1; do ip rule delete priority $priority; done; }

make_guest() { # GUEST
  local folder=$run/guests/$1
  mkdir "$folder"
  printf 'Host %s\n  HostName %s\n' "$1" "$(address_of "$1")" >"$folder/ssh_config"
  qemu-img create -q -f qcow2 -F raw -b "$base/disk" "$folder/disk"
  ip tuntap add "$1" mode tap
  ip link set "$1" up master guests
}

power_on() { # GUEST
  local folder=$run/guests/$1 address network memory=768M
  address=$(address_of "$1")
  [[ $1 != cp-* ]] || memory=2560M
  network=$(printf '[Match]\nName=eth0\n[Network]\nAddress=%s/24\nGateway=192.0.2.1\n' "$address" | base64 -w0)
  emulate -m $memory -daemonize -pidfile "$folder/pid" -serial "file:$folder/console" \
    -kernel "$base/kernel" -initrd "$base/initrd" -drive "file=$folder/disk,if=virtio,cache=unsafe" \
    -netdev "tap,id=net,ifname=$1,script=no,downscript=no" \
    -device "virtio-net-pci,netdev=net,romfile=,mac=52:54:00:00:00:${address##*.}" \
    -append "${kernel_options:?} quiet net.ifnames=0 systemd.firstboot=off \
      systemd.default_timeout_start_sec=600 systemd.hostname=$1 systemd.set_credential_binary=network.network.10-guest:$network"
  # An API server that gets less than a core runs into its own timeouts, so the other guests yield to it.
  [[ $1 == cp-* ]] || set_niceness "$1" $usual_niceness
}

# Each QEMU has a session of its own, which the kernel schedules as a group.
set_niceness() { # GUEST NICENESS
  local group
  group=/proc/$(cat "$run/guests/$1/pid")/autogroup
  [ ! -e "$group" ] || echo "$2" >"$group"
}

# Starts guests side by side, and gives each the product.
boot() { # GUEST...
  local guest
  for guest in "$@"; do make_guest "$guest" && power_on "$guest"; done
  for guest in "$@"; do
    wait_until "$guest answers" ssh "$guest" true
    echo "$(address_of "$guest") $guest" | ssh "$guest" 'cat >>/etc/hosts'
    install_program "$guest"
  done
}

install_program() { ssh "$1" install /dev/stdin /usr/local/bin/kubeadm-etcd <"$run/bin/kubeadm-etcd"; }

boot_id() { ssh "$1" cat /proc/sys/kernel/random/boot_id; }
has_booted_since() { local now && now=$(boot_id "$1") && [ "$now" != "$2" ]; }

reboot_guest() { # GUEST
  local before
  before=$(boot_id "$1")
  ssh "$1" systemd-run --quiet --on-active=1 --timer-property=AccuracySec=1 systemctl reboot
  ssh -q -O exit "$1"
  wait_until "$1 is back" has_booted_since "$1" "$before"
}

cut_power() { # GUEST
  ssh -q -O exit "$1" || true
  kill -KILL "$(cat "$run/guests/$1/pid")"
}

remove_guest() { # GUEST
  cut_power "$1"
  ip link delete "$1"
  rm -r "$run/guests/$1"
}

running_guests() { ls "$run/guests"; }
remove_guests() { for guest in $(running_guests); do remove_guest "$guest"; done; }

# Runs a shell script as root in its home folder, and shows it. Standard input is passed on.
on() { # GUEST SCRIPT
  say "$1# $2"
  quietly_on "$@"
}

# shellcheck disable=SC2029 # the script is this shell's to expand
quietly_on() { ssh "$1" "set -euo pipefail; $2"; }

copy_to() { # GUEST FILE_OR_FOLDER, which lands in root's home folder
  tar -c -C "$(dirname "$2")" "$(basename "$2")" | ssh "$1" tar -xm
}

show_guests() {
  local guest
  for guest in $(running_guests); do
    echo "--- $guest"
    timeout 90 ssh -n "$guest" journalctl --no-pager --lines 25 | cut -c-300 || tail -n 25 "$run/guests/$guest/console"
  done >&2
}
