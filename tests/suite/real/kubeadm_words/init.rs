//! `init phase certs`

use lab::{Ca, Lab, Leaf};

use super::{Machine, compare, lab_with_configs};

#[test]
fn all_makes_kubeadms_files_with_no_config_and_no_flag() {
    compare(&Lab::new(), "1.34", "kubeadm init phase certs all", 22);
}

#[test]
fn all_makes_kubeadms_files_from_flags() {
    for release in ["1.34", "1.24"] {
        let script = format!(
            "kubeadm init phase certs all --v=5 --cert-dir /etc/kubernetes/other \
             --kubernetes-version v{release}.3 --apiserver-advertise-address 198.51.100.7 \
             --control-plane-endpoint=api.example.test:8443 --apiserver-cert-extra-sans \
             'zeta.example.test,*.apps.example.test,fd00::7' --apiserver-cert-extra-sans= \
             --apiserver-cert-extra-sans 198.51.100.4 --service-cidr 10.1.0.0/16 --service-cidr \
             10.32.0.0/16,fd01::/112 --service-dns-domain inner.test"
        );
        compare(&Lab::new(), release, &script, 22);
    }
}

#[test]
fn each_name_that_kubeadm_has_makes_its_files_and_no_others() {
    let help = Lab::new()
        .kubeadm("1.34", "init phase certs --help")
        .succeeds()
        .stdout;
    let listing = help
        .split_once("Available Commands:\n")
        .unwrap()
        .1
        .split("\n\n")
        .next()
        .unwrap();
    let mut names: Vec<_> = listing
        .lines()
        .filter_map(|line| line.split_whitespace().next())
        .collect();
    names.sort_by_key(|name| (*name == "all", !name.ends_with("ca")));
    assert_eq!(names.len(), 12);
    for (config, count) in [("local.yaml", 154), ("external.yaml", 86)] {
        // Each step's state is kept, and each step is run twice.
        let script = format!(
            "for name in {}; do
               for again in 1 2; do kubeadm init phase certs $name --config {config}; done
               cp -a /etc/kubernetes/pki /etc/kubernetes/after-$name
             done; rm -r /etc/kubernetes/pki",
            names.join(" ")
        );
        compare(&lab_with_configs(), "1.34", &script, count);
    }
}

/// One machine signs for each etcd host in turn, and keeps only the CA between them.
#[test]
fn the_usual_script_for_etcd_hosts_makes_the_same_files() {
    let script = r#"kubeadm init phase certs etcd-ca
        for host in 1 2; do
          { printf 'apiVersion: kubeadm.k8s.io/v1beta4\nkind: InitConfiguration\n'
            printf 'nodeRegistration: {name: store-%s}\nlocalAPIEndpoint: {advertiseAddress: 198.51.100.%s}\n---\n' $host $host
            cat local.yaml; } > host.yaml
          for name in etcd-server etcd-peer etcd-healthcheck-client apiserver-etcd-client; do
            kubeadm init phase certs $name --config=host.yaml
          done
          cp -R /etc/kubernetes/pki /etc/kubernetes/$host
          find /etc/kubernetes/pki -not -name ca.crt -not -name ca.key -type f -delete
        done"#;
    compare(&lab_with_configs(), "1.34", script, 22);
}

#[test]
fn kubeconfigs_may_come_between_the_phases_and_a_running_node_gets_no_new_ca() {
    let script = "kubeadm init phase certs ca --config local.yaml; $real init phase kubeconfig all --config local.yaml
        kubeadm init phase certs sa --config local.yaml; kubeadm init phase certs all --config local.yaml";
    let lab = lab_with_configs();
    compare(&lab, "1.34", script, 27);
    let [_, ours] = Machine::pair(&lab, "1.34");
    ours.run(
        "$real init phase control-plane apiserver --config local.yaml; rm -r /etc/kubernetes/pki",
    )
    .succeeds();
    for name in ["ca", "sa", "all"] {
        ours.run(&format!("kubeadm init phase certs {name} -o json"))
            .fails_with("pki-incomplete")
            .says("kubelet.conf");
    }
}

#[test]
fn flags_may_stand_among_the_words_and_switches_may_have_values() {
    let script = "kubeadm --config local.yaml init phase certs ca --dry-run=false
        kubeadm init --dry-run=true --config=local.yaml phase certs sa";
    // kubeadm's dry run leaves a directory.
    compare(
        &lab_with_configs(),
        "1.34",
        &format!("{script}; rm -rf /etc/kubernetes/tmp"),
        2,
    );
}

#[test]
fn the_paths_of_a_config_are_under_rootfs() {
    let script = "mkdir -p /etc/kubernetes; cp local.yaml /etc/node.yaml
        printf -- '---\napiVersion: kubeadm.k8s.io/v1beta4\nkind: InitConfiguration\n' >> /etc/node.yaml
        echo 'localAPIEndpoint: {advertiseAddress: 198.51.100.1}' >> /etc/node.yaml
        mv /etc/node.yaml /etc/kubernetes/only-in-root.yaml
        kubeadm --rootfs /etc/kubernetes init phase certs all --config /only-in-root.yaml
        test -f /etc/kubernetes/etc/kubernetes/pki/ca.crt";
    compare(&lab_with_configs(), "1.34", script, 23);
}

#[test]
fn we_take_and_refuse_the_calls_that_kubeadm_does() {
    let calls = [
        (
            "all --config local.yaml --cert-dir /etc/kubernetes/pki",
            false,
        ),
        (
            "all --config local.yaml --kubernetes-version v1.34.3",
            false,
        ),
        (
            "all --config local.yaml --apiserver-advertise-address 198.51.100.7",
            false,
        ),
        (
            "all --config local.yaml --apiserver-cert-extra-sans a.test",
            false,
        ),
        (
            "all --config local.yaml --control-plane-endpoint a.test",
            false,
        ),
        ("all --config local.yaml --service-cidr 10.32.0.0/16", false),
        ("all --config local.yaml --service-dns-domain a.test", false),
        ("all --config local.yaml --dry-run --v 5", true),
        ("--config absent.yaml --config local.yaml ca -v=2", true),
        ("ca --cert-dir relative", false),
        ("ca --kubernetes-version 1.34", false),
        ("sa --cert-dir= --kubernetes-version 1.34.3", true),
        ("all --apiserver-advertise-address 127.0.0.1", false),
        ("all --apiserver-advertise-address node.test", false),
        ("all --apiserver-cert-extra-sans a.test,,b.test", false),
        ("all --apiserver-cert-extra-sans a.test:6443", false),
        ("all --control-plane-endpoint https://a.test", false),
        ("all --service-cidr 10.0.0.0/8", false),
        ("all --service-dns-domain a_b", false),
        ("apiserver --config local.yaml", false),
        ("etcd-peer --config local.yaml", false),
        ("etcd-peer --config external.yaml", true),
        ("admin.conf", false),
        ("", false),
    ];
    let lab = lab_with_configs();
    for machine in Machine::pair(&lab, "1.34") {
        let step = |(call, _): &(&str, bool)| {
            format!(
                "if kubeadm init phase certs {call} >&2; then echo true; else echo false; test ! -e /etc/kubernetes/pki/ca.key; fi
                 rm -rf /etc/kubernetes\n"
            )
        };
        let run = machine
            .run(&calls.iter().map(step).collect::<String>())
            .succeeds();
        let verdicts = calls
            .iter()
            .zip(run.stdout.lines())
            .map(|((call, _), verdict)| (*call, verdict == "true"));
        assert_eq!(
            verdicts.collect::<Vec<_>>(),
            calls,
            "{}: {run}",
            machine.directory
        );
    }
}

#[test]
fn a_wrong_value_is_named_by_its_flag_and_a_dry_run_writes_nothing() {
    let lab = Lab::new();
    let [_, ours] = Machine::pair(&lab, "1.34");
    ours.run("kubeadm init phase certs all --service-cidr 10.0.0.0/8 -o json")
        .exits(2)
        .says("--service-cidr is wrong");
    ours.run("kubeadm init phase certs apiserver -o json")
        .fails_only_with("pki-incomplete")
        .says("certs ca first");
    for name in ["all", "ca"] {
        ours.run(&format!(
            "kubeadm init phase certs {name} --dry-run -o json"
        ))
        .warns(&[])
        .acts("would-create");
    }
    assert!(!lab.path("ours/kubernetes").exists());
}

#[test]
fn a_name_that_was_asked_for_must_be_in_the_certificate_and_a_default_need_not() {
    let lab = Lab::new();
    let [_, ours] = Machine::pair(&lab, "1.34");
    ours.run(
        "kubeadm init phase certs ca; kubeadm init phase certs apiserver --service-cidr \
         10.32.0.0/16",
    )
    .succeeds();
    ours.run("kubeadm init phase certs apiserver -o json")
        .warns(&["cert-san-missing"]);
    let with_name =
        "kubeadm init phase certs apiserver --apiserver-cert-extra-sans new.test -o json";
    ours.run(with_name)
        .fails_only_with("cert-san-missing")
        .says("away, and then run this command again");
    ours.run(&format!("rm /etc/kubernetes/pki/apiserver.*; {with_name}"))
        .warns(&[]);
    assert!(
        lab.sans("ours/kubernetes/pki/apiserver.crt")
            .contains(&"DNS:new.test".to_owned())
    );
}

#[test]
fn etcd_and_its_files_may_come_later_but_files_that_are_there_must_be_right() {
    let lab = lab_with_configs();
    let ca = Ca::new("etcd-ca");
    let [_, ours] = Machine::pair(&lab, "1.34");
    let phase = |flags: &str| {
        ours.run(&format!(
            "kubeadm init phase certs all --config external.yaml -o json {flags}"
        ))
    };
    phase("--strict").exits(1);
    phase("")
        .warns(&["file-missing"; 3])
        .lists_check("this phase does not ask etcd");
    lab.write("ours/tls/ca.crt", ca.pem());
    ca.issue(Leaf::client("client"))
        .write(&lab, "ours/tls/client");
    phase("").warns(&[]);
    Ca::new("other")
        .issue(Leaf::client("client"))
        .write(&lab, "ours/tls/client");
    phase("").fails_only_with("cert-untrusted");
}
