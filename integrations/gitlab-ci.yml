# Add to .gitlab-ci.yml, and set the variable KUBEADM_ETCD_GIT to where you get kubeadm-etcd from.
kubeadm-etcd:
  image: rust:1.95
  before_script:
    - cargo install --locked --git "$KUBEADM_ETCD_GIT" kubeadm-etcd
  script:
    - kubeadm-etcd check --config-only --strict -o junit kubeadm/*.yaml > kubeadm-report.xml
    - kubeadm-etcd members check --config-only --strict -o junit etcd/*.env > etcd-report.xml
  artifacts:
    when: always
    reports:
      junit: "*-report.xml"
