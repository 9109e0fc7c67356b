# shellcheck shell=bash
# Members under systemd, as their own user: day one by --ssh, then from HTTP to HTTPS, a renewal and a new CA.

# shellcheck source=scripts/hosts/rolling.sh
. "${parts:?}/rolling.sh"

# Rolling changes log in as admin, and so go through the real sudo.
add_users() {
  local name
  for name in "${members[@]}"; do
    on "$(guest_of "$name")" "useradd --system etcd && useradd -m admin && cp -r .ssh ~admin/ && chown -R admin ~admin/.ssh &&
      echo 'admin ALL=(ALL) NOPASSWD: ALL' >/etc/sudoers.d/admin"
  done
}

day_one_takes_two_commands() {
  local name
  bootstrap_etcd --member "a=$(address_of etcd-1),b=$(address_of etcd-2),c=$(address_of etcd-3)" --service-user etcd \
    --ssh --control-plane cp-1 --wait 10m --timeout 30s
  kubeadm-etcd prepare --ssh cp-1 --config /etc/kubernetes/kubeadm.yaml --timeout 1m
  expect "etcd's user" etcd "$(ssh etcd-3 ps -o user= -C etcd)"
  for name in "${members[@]}"; do
    on "$(guest_of "$name")" "systemctl disable --now etcd && rm -r /etc/etcd /var/lib/etcd-data /etc/systemd/system/etcd.service"
  done
  on cp-1 "rm -r /etc/kubernetes/pki"
  rm -r etcd-cluster
}

# As Debian's package has it: the unit is not the operator's to edit.
start_http_members() {
  local name guest address
  for name in "${members[@]}"; do
    guest=$(guest_of "$name") address=$(address_of "$guest")
    ssh "$guest" "cat >/usr/lib/systemd/system/etcd.service" <<UNIT
[Service]
Type=notify
User=etcd
Environment=ETCD_DATA_DIR=/var/lib/etcd/default
EnvironmentFile=-/etc/default/%p
ExecStart=/usr/local/bin/etcd
StateDirectory=etcd
TimeoutStartSec=0
[Install]
WantedBy=multi-user.target
UNIT
    printf 'ETCD_%s\n' "NAME=$name" "INITIAL_CLUSTER=$(each_url http 2380 =)" HEARTBEAT_INTERVAL=500 ELECTION_TIMEOUT=5000 \
      {LISTEN,ADVERTISE}_CLIENT_URLS="http://$address:2379" {LISTEN,INITIAL_ADVERTISE}_PEER_URLS="http://$address:2380" |
      ssh "$guest" "cat >/etc/default/etcd && systemctl daemon-reload && systemctl enable --quiet etcd && systemctl start --no-block etcd"
  done
}

only_https_is_left() {
  ! curl -fsS "http://$(address_of etcd-1):2379/version" || fail "etcd still serves http"
  expect "http URLs in the ConfigMap" 0 "$(ask_api /api/v1/namespaces/kube-system/configmaps/kubeadm-config | grep -c http:// || true)"
  expect "the owner of a new key" etcd "$(ssh etcd-1 stat -c %U /etc/etcd/pki/peer.key)"
}

start_afresh
step boot etcd-1 etcd-2 etcd-3 cp-1
step add_users
step day_one_takes_two_commands

step start_http_members
step run_static_pods cp-1
step start_api_server http
step adopt_cluster --ssh-user admin --ssh-host cp-1=root@cp-1
step on etcd-3 "journalctl -q -t sudo | grep -c admin"
step change_under_writes enable-tls
step change_under_writes enable-tls --finish
step only_https_is_left
renew_and_rotate /etc/etcd /etc/default /etc/systemd/system
