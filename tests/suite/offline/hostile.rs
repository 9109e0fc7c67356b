//! Input past the limits, files that are none, servers that misbehave, and runs that are killed or
//! race.

use std::io::{Read, Write};
use std::net::TcpListener;

use lab::{Lab, Leaf, Run, Site, faults, free_port, project_file};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

/// Runs with 512 MiB of address space.
fn capped(lab: &Lab, arguments: &str) -> Run {
    Run::of(
        lab.command("sh", "-c 'ulimit -v 524288; exec \"$@\"' sh")
            .arg(lab::program())
            .args(arguments.split(' '))
            .args(["-o", "json"]),
    )
}

#[test]
fn input_past_a_limit_is_refused_in_little_memory() {
    let lab = Lab::new();
    let nested: String = (1..40)
        .map(|level| format!("a{level}: &a{level} [*a{0}, *a{0}]\n", level - 1))
        .collect();
    for (content, status, code) in [
        ("#".repeat(5 << 20), 2, "input-unreadable"),
        (format!("a0: &a0 [x, x]\n{nested}"), 1, "input-limit"),
        (
            format!(
                "a: &a [{}]\nb: [{}]",
                "x,".repeat(10_000),
                "*a,".repeat(10_000)
            ),
            1,
            "input-limit",
        ),
        (
            format!(
                "a: &a {}\nb: [{}]",
                "x".repeat(1 << 20),
                "*a,".repeat(10_000)
            ),
            1,
            "input-limit",
        ),
        ("- ".repeat(1 << 20), 1, "input-limit"),
        ("[".repeat(1 << 20), 1, "input-limit"),
        ("---\n".repeat(1 << 19), 1, "input-limit"),
    ] {
        lab.write("big.yaml", &content);
        assert_eq!(
            capped(&lab, "check --config-only big.yaml")
                .exits(status)
                .codes("error"),
            [code],
            "{}",
            &content[..20]
        );
    }
}

#[test]
fn a_chain_past_the_limit_is_refused() {
    let site = Site::new();
    let mut chain = vec![Leaf::authority("0").signed_by(Some(&site.ca))];
    for depth in 1..20 {
        chain.push(Leaf::authority(&depth.to_string()).signed_by(chain.last()));
    }
    site.client_pair(
        &chain
            .iter()
            .rev()
            .fold(chain[19].issue(Leaf::client("deep")), |pair, issuer| {
                pair.followed_by(issuer)
            }),
    );
    capped(&site, "check --offline kubeadm.yaml")
        .fails_only_with("cert-chain-invalid")
        .says("16 certificates");
}

#[test]
fn what_is_not_a_text_file_gets_a_clear_error() {
    let unreadable = |cause| {
        (
            (cause, "input-unreadable"),
            (cause, &["file-unreadable"; 2][..]),
        )
    };
    for (make, (as_config, as_certificate)) in [
        ("mkfifo $F", unreadable("named pipe")),
        ("mkdir $F", unreadable("directory")),
        (
            "ln -s /dev/zero $F",
            (
                unreadable("device").0,
                (
                    "device",
                    &["pod-file-unseen", "file-unreadable", "file-unreadable"][..],
                ),
            ),
        ),
        ("ln -s nowhere $F", unreadable("symbolic link to nowhere")),
        (
            "touch $F",
            (
                ("holds no ClusterConfiguration", "config-document"),
                ("empty", &["file-format"; 2]),
            ),
        ),
        (
            "printf '\\177ELF\\0\\0\\0\\377' > $F",
            (
                ("binary file", "file-encoding"),
                ("no PEM block", &["file-format"; 2]),
            ),
        ),
    ] {
        let site = Site::new();
        site.sh(&format!(
            "mkdir pki; rm tls/ca.crt; for F in odd tls/ca.crt pki/ca.crt; do {make}; done"
        ));
        assert_eq!(
            capped(&site, "check odd").says(as_config.0).codes("error"),
            [as_config.1],
            "{make}"
        );
        let prepared =
            capped(&site, "prepare --offline --config kubeadm.yaml").says(as_certificate.0);
        assert_eq!(prepared.codes("error"), as_certificate.1, "{prepared}");
    }
}

/// A server that sends `head` to each caller, and then `filler` for as long as the caller stays.
fn serve(head: &'static [u8], filler: Vec<u8>) -> u16 {
    let listener = TcpListener::bind(("127.0.0.1", free_port())).unwrap();
    let port = listener.local_addr().unwrap().port();
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let filler = filler.clone();
            std::thread::spawn(move || {
                let _ = (stream.read(&mut [0; 4096]), stream.write_all(head));
                while !filler.is_empty() && stream.write_all(&filler).is_ok() {}
                let _ = std::io::copy(&mut stream, &mut std::io::sink());
            });
        }
    });
    port
}

#[test]
fn a_server_that_stalls_or_streams_forever_gets_a_clear_error() {
    const OK: &[u8] = b"HTTP/1.1 200 OK\r\n\r\n";
    for (head, filler, etcd_code, api_code) in [
        (&b""[..], Vec::new(), "etcd-timeout", "api-unreachable"),
        (OK, vec![b'['; 65_536], "etcd-not-etcd", "api-unreachable"),
        (b"", vec![0xff; 65_536], "etcd-not-etcd", "api-unreachable"),
        (
            b"HTTP/1.1 503 Unavailable\r\nContent-Length: 2\r\n\r\nno",
            Vec::new(),
            "etcd-not-etcd",
            "api-failed",
        ),
    ] {
        let site = Site::new();
        let url = format!("http://127.0.0.1:{}", serve(head, filler));
        site.without_files();
        site.endpoints(&[&url]);
        capped(&site, "check --timeout 2s kubeadm.yaml").fails_only_with(etcd_code);
        let kubeconfig = format!(
            "clusters: [{{name: c, cluster: {{server: '{url}'}}}}]\nusers: [{{name: u, user: \
             {{}}}}]\ncontexts: [{{name: x, context: {{cluster: c, user: u}}}}]"
        );
        site.write("admin.conf", kubeconfig);
        capped(
            &site,
            "upload-certs --from-cluster --timeout 2s --kubeconfig admin.conf",
        )
        .fails_only_with(api_code);
    }
}

#[test]
fn the_api_is_reached_through_a_proxy_whose_password_is_never_shown() {
    let lab = Lab::new();
    let proxy = serve(b"HTTP/1.1 403 Forbidden\r\n\r\n", Vec::new());
    let arguments = format!(
        "download-certs api.invalid:6443 --token aaaaaa.aaaaaaaaaaaaaaaa --certificate-key {}",
        "0".repeat(64)
    );
    for (scheme, cause) in [("", "tunnel"), ("socks5://", "not an http or https URL")] {
        let mut command = lab.command(
            lab::program(),
            &format!("{arguments} --discovery-token-unsafe-skip-ca-verification"),
        );
        let run = Run::of(command.env(
            "https_proxy",
            format!("{scheme}user:hunter2@127.0.0.1:{proxy}"),
        ))
        .exits(1)
        .says(cause);
        assert!(!run.to_string().contains("hunter2"), "{run}");
    }
}

#[test]
fn prepare_survives_a_kill_or_a_failure_at_every_write() {
    let site = Site::new();
    site.local_etcd();
    site.ca.pair.write(&site, "pki/ca");
    let mut saw_half_done = false;
    faults::at_every_write(
        &site,
        "pki",
        "prepare --offline --config kubeadm.yaml",
        |stage| match stage {
            faults::Stage::Interrupted => {
                saw_half_done |= site.on_config("check --offline").has("pki-interrupted")
            }
            faults::Stage::Finished => {
                assert_eq!(
                    site.on_config("prepare --offline")
                        .warns(&[])
                        .stdout
                        .matches("reused")
                        .count(),
                    22
                )
            }
        },
    );
    assert!(saw_half_done);
}

#[test]
fn renew_survives_a_kill_or_a_failure_at_every_write() {
    let site = Site::new();
    site.on_config("prepare --offline").succeeds();
    faults::at_every_write(&site, "pki", "renew all --config kubeadm.yaml", |_| {
        drop(site.on_config("check --offline").succeeds())
    });
}

#[test]
fn runs_at_once_never_mix_their_certificates() {
    for _ in 0..5 {
        let site = Site::new();
        let created = |_| {
            site.on_config("prepare --offline")
                .succeeds()
                .stdout
                .matches("\"created\"")
                .count()
        };
        let counts = std::thread::scope(|scope| {
            [(); 4]
                .map(|()| scope.spawn(|| created(())))
                .map(|run| run.join().unwrap())
        });
        assert_eq!(
            (counts.iter().sum::<usize>(), counts.iter().max()),
            (12, Some(&12))
        );
        site.on_config("check --offline").warns(&[]);
    }
}

#[test]
fn linked_files_are_read_and_written_through() {
    let site = Site::new();
    site.on_config("prepare --offline").succeeds();
    site.sh("mkdir links; mv pki links/store; ln -s links pki; cd links; ln -s store/* .");
    let before = site.read("links/store/apiserver.crt");
    site.on_config("renew apiserver").succeeds();
    site.on_config("prepare --offline").warns(&[]);
    assert!(
        site.path("pki/apiserver.crt").is_symlink()
            && site.read("links/store/apiserver.crt") != before
    );
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 150, rng_seed: RngSeed::Fixed(2), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn a_damaged_config_gets_a_report_that_points_inside_it(
        example in prop::sample::select(&["three-members.yaml", "join.yaml", "local-etcd.yaml"][..]),
        edits in prop::collection::vec((any::<prop::sample::Index>(), 0..6_usize, "[-:#&*{}\\[\\]\"'|>!\t\n é$0a]{0,3}"), 1..5),
    ) {
        let mut text = std::fs::read_to_string(project_file(&format!("kubeadm-configs/{example}"))).unwrap();
        for (place, removed, inserted) in edits {
            let start = text.floor_char_boundary(place.index(text.len()));
            text.replace_range(start..text.floor_char_boundary(start + removed), &inserted);
        }
        let lab = Lab::new();
        lab.write("damaged.yaml", &text);
        let run = lab.json("check --config-only damaged.yaml");
        prop_assert_eq!(run.status, Some(i32::from(!run.codes("error").is_empty())), "{}", run);
        let lines = text.lines().count() as u64 + 1;
        prop_assert!(run.findings().iter().all(|finding| finding["location"]["line"].as_u64().unwrap_or(0) <= lines));
        prop_assert_eq!(lab.run("check --config-only damaged.yaml").status, run.status);
    }

    #[test]
    fn a_certificate_with_a_changed_bit_never_passes(place: prop::sample::Index, bit in 0..8_u8) {
        let site = Site::new();
        let mut der = pem::parse(site.read("tls/client.crt")).unwrap().into_contents();
        *place.get_mut(&mut der) ^= 1 << bit;
        site.write("tls/client.crt", pem::encode(&pem::Pem::new("CERTIFICATE", der)));
        site.on_config("check --offline").exits(1);
    }
}
