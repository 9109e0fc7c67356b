# kubeadm-etcd rewrites the etcd block when the members change, and leaves the rest of this file to you.
apiVersion: kubeadm.k8s.io/v1beta4
kind: ClusterConfiguration
kubernetesVersion: v1.34.3
certificatesDir: "/stored/c/control-plane/pki"
etcd:
  external:
    endpoints:
      - "https://127.0.0.1:4001"
      - "https://127.0.0.1:4003"
      - "https://127.0.0.1:4005"
    caFile: /stored/c/control-plane/pki/etcd/ca.crt
    certFile: /stored/c/control-plane/pki/apiserver-etcd-client.crt
    keyFile: /stored/c/control-plane/pki/apiserver-etcd-client.key
