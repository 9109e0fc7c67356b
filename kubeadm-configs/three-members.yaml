# The usual set-up: three etcd members with mutual TLS, and the file names of kubeadm's own guide.
apiVersion: kubeadm.k8s.io/v1beta4
kind: InitConfiguration
nodeRegistration:
  name: cp-1
localAPIEndpoint:
  advertiseAddress: 198.51.100.11
---
apiVersion: kubeadm.k8s.io/v1beta4
kind: ClusterConfiguration
kubernetesVersion: v1.34.3
# Without a stable address, kubeadm joins no second control-plane node.
controlPlaneEndpoint: api.example.com:6443
etcd:
  external:
    # Every member's client URL. Port 2380 is for the members themselves.
    endpoints:
      - https://198.51.100.21:2379
      - https://198.51.100.22:2379
      - https://198.51.100.23:2379
    # Copy these three from where etcd's certificates were made. The CA's key stays there.
    caFile: /etc/kubernetes/pki/etcd/ca.crt
    certFile: /etc/kubernetes/pki/apiserver-etcd-client.crt
    keyFile: /etc/kubernetes/pki/apiserver-etcd-client.key
