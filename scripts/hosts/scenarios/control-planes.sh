# shellcheck shell=bash
# Two control planes with encryption at rest: a join with no copying, and then a year without a renewal.

nodes=cp-1,cp-2 pki=/etc/kubernetes/pki

join_with_no_copying() {
  on cp-1 "kubeadm-etcd upload-certs --from-cluster --print-join-command --timeout 1m" | tee upload.log
  write_join_config
  copy_to cp-2 join.yaml
  start_runtime cp-2
  on cp-2 "kubeadm-etcd prepare --config join.yaml --timeout 1m"
  expect "the provider config's mode" 600 "$(quietly_on cp-2 "stat -c %a $pki/encryption.yaml")"
  on cp-2 "kubeadm join --config join.yaml"
  reads_the_secret cp-2
}

# Two control planes can fill two cores. If etcd still yielded to them, both API servers would fail their check of etcd.
give_etcd_an_equal_share() { set_niceness etcd-1 0; }

# A check is much work for an emulated guest, so it waits for a cheaper sign. The disk of such a guest really is slow.
both_are_sound() {
  local node
  for node in cp-1 cp-2; do wait_until "the API server of $node is ready" call_api $node /readyz; done
  wait_until "check finds nothing on either node" kubeadm-etcd check --ssh $nodes --strict --allow etcd-slow-disk --timeout 1m
}

# Signs a node's certificate again, so that it ends now. A key in the same file stays.
expire() { # GUEST FILE CA_STEM
  quietly_on "$1" "cat $2" >old.pem
  openssl x509 -in old.pem -noout -pubkey >old.pub
  openssl x509 -new -force_pubkey old.pub -subj "$(openssl x509 -in old.pem -noout -subject -nameopt compat | cut -d= -f2-)" \
    -extfile <(echo extendedKeyUsage=clientAuth) -CA "$3.crt" -CAkey "$3.key" -days 0 >new.pem
  sed -n '/BEGIN.*PRIVATE KEY/,/END/p' old.pem >>new.pem
  quietly_on "$1" "cat >$2" <new.pem
}

# Nothing is left running on the old certificates, as after a reboot. The kubelet then does not even start.
expire_everything() { # GUEST
  local name
  for name in ca.crt ca.key; do quietly_on cp-1 "cat $pki/$name" >kubernetes-$name; done
  on "$1" "systemctl stop kubelet && kill -KILL \$(pidof kube-apiserver kube-controller-manager kube-scheduler)"
  { sed '/^---/,$d' etcd-cluster/control-plane/kubeadm.yaml && echo 'certificateValidityPeriod: 1s'; } >short.yaml
  copy_to "$1" short.yaml
  on "$1" "kubeadm certs renew all --config short.yaml"
  expire "$1" $pki/apiserver-etcd-client.crt etcd-cluster/ca/ca
  expire "$1" /var/lib/kubelet/pki/kubelet-client-current.pem kubernetes-ca
  on "$1" "systemctl start kubelet"
  wait_until "the kubelet of $1 has given up" ssh "$1" "journalctl -u kubelet | grep 'client certificate.*is expired'"
}

check_names_the_expiry() {
  kubeadm-etcd check --ssh $nodes --timeout 1m -o json >check.json || true
  expect "the nodes that work" "false false" "$(jq -r '[.nodes[].ok] | join(" ")' check.json)"
  jq -e '.findings[] | select(.code == "cert-expired" and (.message | contains("kubelet.conf")))' check.json
}

renew_by_one_command() {
  kubeadm-etcd renew --restart --ssh $nodes --etcd-ca-key etcd-cluster/ca/ca.key --wait 10m --timeout 1m
}

# The kubelet's lease shows that the API server accepts its new certificate.
lease_time() { call_api cp-1 "/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases/$1" | jq -r .spec.renewTime; }
has_renewed_lease() { [ "$(lease_time "$1")" != "$2" ]; }

works_again() { # GUEST
  reads_the_secret "$1"
  wait_until "the kubelet of $1 renews its lease" has_renewed_lease "$1" "$(lease_time "$1")"
  on "$1" "pidof kube-controller-manager && pidof kube-scheduler"
}

start_afresh
step boot etcd-1 cp-1 cp-2
step start_etcd_as_its_own_user
step add_encryption
step add_own_settings
step init_first_node
step store_a_secret
step join_with_no_copying
step give_etcd_an_equal_share
step both_are_sound

step expire_everything cp-2
step expire_everything cp-1
step check_names_the_expiry
step renew_by_one_command
step works_again cp-1
step works_again cp-2
step both_are_sound again
