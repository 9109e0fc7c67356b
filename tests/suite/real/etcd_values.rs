//! The values and combinations at which real etcd exits, against those that we refuse.

use lab::{Ca, Lab, Leaf, Process, Run, free_port, tool, wait_until};

const SUITE: &str = "--cipher-suites=TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256";

/// Each follows a sound command line with TLS on the client port.
const FOR_3_5: [&str; 40] = [
    "",
    SUITE,
    "--cipher-suites=ECDHE-RSA-AES128-GCM-SHA256",
    "--cipher-suites=TLS_ECDHE_ECDSA_WITH_AES_256_GCM_SHA384",
    "--cipher-suites=TLS_ECDHE_RSA_WITH_CHACHA20_POLY1305,TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256",
    "--cipher-suites=",
    "--tls-min-version=TLS1.3",
    "--tls-min-version=TLS1.3 --tls-max-version=TLS1.2",
    "--tls-min-version=TLS1.3 --cipher-suites=TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256",
    "--client-cert-file=server.crt",
    "--client-cert-file=server.crt --client-key-file=server.key",
    "--peer-client-key-file=server.key",
    "--peer-client-key-file=server.key --peer-cert-file=server.crt --peer-key-file=server.key",
    "--log-level=warning",
    "--log-outputs=default,stderr",
    "--log-outputs=stdout,stderr",
    "--enable-log-rotation",
    "--enable-log-rotation --log-outputs=stderr,one.log",
    "--enable-log-rotation --log-outputs=one.log,two.log",
    "--v2-deprecation=soon",
    "--v2-deprecation=not-yet --enable-v2",
    "--v2-deprecation=write-only --enable-v2",
    "--snapshot-count=-1",
    "--quota-backend-bytes=-1",
    "--auth-token=bogus",
    "--auth-token=simple,ttl",
    "--auth-token=jwt,priv-key=server.key",
    "--auth-token=jwt,sign-method=HS256,priv-key=server.key,ttl=5",
    "--auth-token=jwt,sign-method=HS256,priv-key=server.key,ttl=5m",
    "--enable-log-rotation --log-outputs=stderr,one.log --log-rotation-config-json=maxsize",
    "--experimental-enable-distributed-tracing \
     --experimental-distributed-tracing-sampling-rate=1000001",
    "--experimental-distributed-tracing-sampling-rate=1000001",
    "--peer-auto-tls --self-signed-cert-validity=0",
    "--self-signed-cert-validity=0",
    "--cors=https://a.example.test",
    "--cors=https://a.example.test:443",
    "--experimental-enable-lease-checkpoint-persist",
    "--experimental-enable-lease-checkpoint-persist --experimental-enable-lease-checkpoint",
    "--experimental-compact-hash-check-time=0s",
    "--listen-metrics-urls=unix:DIRECTORY/metrics.sock",
];

const FOR_3_4: [&str; 6] = [
    SUITE,
    "--client-cert-file=server.crt --client-key-file=server.key",
    "--log-level=warning",
    "--log-outputs=stdout,stderr",
    "--log-outputs=stdout,stderr --logger=zap",
    "--listen-metrics-urls=unix://DIRECTORY/metrics.sock",
];

fn disagreement(release: &str, flags: &str) -> Option<String> {
    let lab = Lab::new();
    let ca = Ca::new("ca");
    lab.write("ca.crt", ca.pem());
    ca.issue(Leaf::server(&["127.0.0.1"])).write(&lab, "server");
    let client = format!("https://127.0.0.1:{}", free_port());
    let peer = format!("http://127.0.0.1:{}", free_port());
    let flags = flags.replace("DIRECTORY", &lab.at(""));
    let arguments = format!(
        "--name=a --data-dir=data --heartbeat-interval=10 --election-timeout=50 --unsafe-no-fsync \
         --listen-client-urls={client} --advertise-client-urls={client} --cert-file=server.crt \
         --key-file=server.key --listen-peer-urls={peer} --initial-advertise-peer-urls={peer} \
         --initial-cluster=a={peer} {flags}"
    );
    lab.write("start", format!("exec etcd {arguments}"));
    let ours = lab.json(&format!(
        "members check start --config-only --etcd-version {release}"
    ));
    let program = |name| tool(&format!("etcd-{release}"), name);
    let mut etcd = Process::spawn(
        &mut lab.command(program("etcd"), &arguments),
        lab.path("log"),
    );
    // Some faults end etcd only after it has logged that it is ready, so a read has to succeed.
    let read = format!(
        "--endpoints {client} --cacert ca.crt --dial-timeout 500ms --command-timeout 500ms get key"
    );
    wait_until("etcd serves or ends", || {
        etcd.has_exited()
            || (etcd.log().contains("serving client")
                && Run::of(&mut lab.command(program("etcdctl"), &read)).status == Some(0))
    });
    (etcd.has_exited() == (ours.status == Some(0))).then(|| format!("{release}: {flags}\n{ours}"))
}

#[test]
fn we_refuse_the_values_that_etcd_refuses() {
    let tries = FOR_3_5
        .map(|flags| ("3.5", flags))
        .into_iter()
        .chain(FOR_3_4.map(|flags| ("3.4", flags)));
    assert_eq!(
        tries
            .filter_map(|(release, flags)| disagreement(release, flags))
            .collect::<String>(),
        ""
    );
}
