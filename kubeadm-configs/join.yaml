# A further control-plane node. The etcd settings and the paths come from the cluster's kubeadm-config ConfigMap.
# The token, hash and key here are dummies: `kubeadm-etcd upload-certs --from-cluster --print-join-command` prints yours.
apiVersion: kubeadm.k8s.io/v1beta4
kind: JoinConfiguration
nodeRegistration:
  name: cp-2
discovery:
  bootstrapToken:
    apiServerEndpoint: api.example.com:6443
    token: aaaaaa.aaaaaaaaaaaaaaaa
    caCertHashes:
      - sha256:0000000000000000000000000000000000000000000000000000000000000000
controlPlane:
  localAPIEndpoint:
    advertiseAddress: 198.51.100.12
  # Quoted, since a key of digits alone would be a number.
  certificateKey: "0000000000000000000000000000000000000000000000000000000000000000"
