#![no_main]

libfuzzer_sys::fuzz_target!(|input: &str| kubeadm_etcd::fuzzing::member_variables(input));
