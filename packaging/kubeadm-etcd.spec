# scripts/release defines package_version, and stage, which holds the files.
%global debug_package %{nil}
%global __os_install_post %{nil}
%global _build_id_links none
# Every release of rpm reads gzip.
%global _binary_payload w9.gzdio

Name: kubeadm-etcd
Version: %{package_version}
Release: 1
Summary: Companion to kubeadm for clusters whose etcd is external
License: Apache-2.0
Recommends: openssh-clients

%description
Makes and checks kubeadm's certificates, checks the etcd that they are for,
and sets up, changes, backs up and repairs its members.

%install
cp -a %{stage}/usr %{buildroot}/

%files
/usr/bin/kubeadm-etcd
/usr/lib/systemd/system/kubeadm-etcd-*
/usr/share/bash-completion/completions/kubeadm-etcd
/usr/share/fish/vendor_completions.d/kubeadm-etcd.fish
/usr/share/zsh/site-functions/_kubeadm-etcd
%doc /usr/share/doc/kubeadm-etcd
%doc /usr/share/man/man1/kubeadm-etcd*
