# etcd's files as cfssl names them, outside certificatesDir. Any absolute path works.
apiVersion: kubeadm.k8s.io/v1beta4
kind: ClusterConfiguration
kubernetesVersion: v1.34.3
controlPlaneEndpoint: api.example.com:6443
encryptionAlgorithm: ECDSA-P256
etcd:
  external:
    # Each name must be among the "hosts" of that member's server certificate.
    endpoints:
      - https://etcd-1.example.com:2379
      - https://etcd-2.example.com:2379
      - https://etcd-3.example.com:2379
    # Leave ca-key.pem behind. The client's profile needs the usage "client auth".
    caFile: /etc/ssl/etcd/ca.pem
    certFile: /etc/ssl/etcd/client.pem
    keyFile: /etc/ssl/etcd/client-key.pem
