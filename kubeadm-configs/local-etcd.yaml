# etcd on the control-plane node itself. prepare says so, and makes etcd's certificates too: 22 files in all.
apiVersion: kubeadm.k8s.io/v1beta4
kind: ClusterConfiguration
kubernetesVersion: v1.34.3
controlPlaneEndpoint: api.example.com:6443
certificateValidityPeriod: 8760h
caCertificateValidityPeriod: 87600h
networking:
  serviceSubnet: 10.96.0.0/12
etcd:
  local:
    dataDir: /var/lib/etcd
    # For a backup job that reaches etcd by this name.
    serverCertSANs:
      - etcd.example.com
