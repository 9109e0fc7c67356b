#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| kubeadm_etcd_fuzz::pki_archive(input));
