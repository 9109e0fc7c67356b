//! The `kubeadm-etcd` program.

fn main() -> std::process::ExitCode {
    kubeadm_etcd::run()
}
