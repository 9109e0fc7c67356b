# CAs whose keys are kept elsewhere. No setting says so: put ca.crt, front-proxy-ca.crt or both into certificatesDir
# without the key. Then run `kubeadm-etcd prepare --config keyless-cas.yaml --csr-dir requests`, have each request
# signed, save the certificate beside it, and run the same command again.
apiVersion: kubeadm.k8s.io/v1beta4
kind: InitConfiguration
# Stated, so that the requests can be made on another machine.
nodeRegistration:
  name: cp-1
localAPIEndpoint:
  advertiseAddress: 198.51.100.11
---
apiVersion: kubeadm.k8s.io/v1beta4
kind: ClusterConfiguration
kubernetesVersion: v1.34.3
controlPlaneEndpoint: api.example.com:6443
certificatesDir: /etc/kubernetes/pki
apiServer:
  # List every name now: adding one later takes another signature.
  certSANs:
    - api.internal.example.com
etcd:
  external:
    endpoints:
      - https://198.51.100.21:2379
      - https://198.51.100.22:2379
      - https://198.51.100.23:2379
    caFile: /etc/kubernetes/pki/etcd/ca.crt
    certFile: /etc/kubernetes/pki/apiserver-etcd-client.crt
    keyFile: /etc/kubernetes/pki/apiserver-etcd-client.key
