# etcd without TLS. It works, with the warning etcd-plain-http; docs/procedures/ has the way to TLS.
apiVersion: kubeadm.k8s.io/v1beta4
kind: ClusterConfiguration
kubernetesVersion: v1.34.3
controlPlaneEndpoint: api.example.com:6443
etcd:
  external:
    # kubeadm refuses http endpoints together with caFile, certFile or keyFile.
    endpoints:
      - http://198.51.100.21:2379
      - http://198.51.100.22:2379
      - http://198.51.100.23:2379
