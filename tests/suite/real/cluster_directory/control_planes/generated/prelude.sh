# shellcheck shell=sh
# The functions of the changes, which run as root on the second node.
cd /etc/kubernetes || exit
manifest=manifests/kube-apiserver.yaml

phase() { kubeadm init phase "$@" --config kubeadm.yaml; }

# Makes the kubeconfigs that a joined node has.
kubeconfigs() {
  phase kubeconfig all
  rm super-admin.conf kubelet.conf
}

unflag() { sed -i "/ --$1=/d" $manifest; }
add_flag() { sed -i "s|^    - kube-apiserver\$|&\n    - --$1=$2|" $manifest; }
flag() { unflag "$1" && add_flag "$@"; }

# Runs a command of kubeadm whose certificates expire at once.
expiring() {
  { cat kubeadm.yaml && echo 'certificateValidityPeriod: 1s'; } >short.yaml
  kubeadm "$@" --config short.yaml
  sleep 2
}

# Makes another cluster's files in other/.
other_cluster() {
  { grep -v ^certificatesDir kubeadm.yaml && echo "certificatesDir: $PWD/other"; } >other.yaml
  kubeadm init phase certs all --config other.yaml
}

# Signs a key again.
sign() { # STEM SUBJECT CA_STEM EXTENSION
  openssl req -x509 -config /dev/null -key "$1.key" -subj "$2" -CA "$3.crt" -CAkey "$3.key" -days 90 -addext "$4" -out "$1.crt"
}

# Makes a kubeconfig of the node take its certificate and key from one file, as the kubelet's does.
use_file() { # KUBECONFIG FILE
  sed -i "s|client-certificate-data: .*|client-certificate: $2|; s|client-key-data: .*|client-key: $2|" "$1"
}

pair_of() { sed -n 's/.*client-\(certificate\|key\)-data: //p' "$1" | while read -r data; do echo "$data" | base64 -d; done; }

providers() { # RESOURCE PROVIDER...
  printf 'apiVersion: apiserver.config.k8s.io/v1\nkind: EncryptionConfiguration\nresources:\n- resources: [%s]\n  providers:\n' "$1" >pki/encryption.yaml
  shift
  printf '  - %s\n' "$@" >>pki/encryption.yaml
}

key() { echo "$1: {keys: [{name: $2, secret: $(printf %s "$3" | base64)}]}"; } # PROVIDER NAME SECRET
first_key() { key secretbox first 'thirty-two bytes make up the key'; }
later_key() { key "$1" "$2" 'this one is thirty-two bytes too'; }

reset() {
  pkill -9 -f bin/kubelet || true
  pkill -9 -x kube-apiserver || true
  cd /
  rm -rf /etc/kubernetes /var/log/pods /var/lib/stand-ins/kube-apiserver.log
  cp -a /etc/pristine /etc/kubernetes
}
