#![no_main]

libfuzzer_sys::fuzz_target!(|input: &str| kubeadm_etcd_fuzz::provider_config(input));
