- id: kubeadm-etcd-check
  name: kubeadm config
  description: Checks kubeadm configs for faults that kubeadm ignores
  entry: kubeadm-etcd check --config-only
  language: rust
  files: (^|/)kubeadm[^/]*(/[^/]*)?\.ya?ml$
- id: kubeadm-etcd-members-check
  name: etcd members' settings
  description: Checks the settings of one etcd cluster's members, each alone and against the others
  entry: kubeadm-etcd members check --config-only
  language: rust
  files: (^|/)etcd[^/]*(/[^/]*)?\.env$
  require_serial: true
