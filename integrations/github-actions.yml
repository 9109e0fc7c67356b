# Save as .github/workflows/kubeadm-etcd.yml, and set the variable KUBEADM_ETCD_GIT to where you get kubeadm-etcd from.
name: kubeadm-etcd
on: [push, pull_request]
permissions:
  contents: read
jobs:
  check:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
      - run: cargo install --locked --git "$SOURCE" kubeadm-etcd
        env:
          SOURCE: ${{ vars.KUBEADM_ETCD_GIT }}
      - run: kubeadm-etcd check --config-only --strict -o github kubeadm/*.yaml
      - run: kubeadm-etcd members check --config-only --strict -o github etcd/*.env
        if: ${{ !cancelled() }}
