# kubeadm-etcd rewrites the etcd block when the members change, and leaves the rest of this file to you.
apiVersion: kubeadm.k8s.io/v1beta4
kind: ClusterConfiguration
kubernetesVersion: v1.34.3
certificatesDir: "/etc/kubernetes/pki"
etcd:
  external:
    endpoints:
      - "https://192.0.2.11:2379"
      - "https://192.0.2.12:2379"
      - "https://192.0.2.13:2379"
    caFile: /etc/kubernetes/pki/etcd/ca.crt
    certFile: /etc/kubernetes/pki/apiserver-etcd-client.crt
    keyFile: /etc/kubernetes/pki/apiserver-etcd-client.key
