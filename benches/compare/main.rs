//! Times kubeadm-etcd against real kubeadm, turn by turn, and prints Markdown tables. Run it with
//! scripts/bench.
#![allow(
    clippy::unwrap_used,
    clippy::expect_used,
    clippy::panic,
    reason = "a benchmark fails by panicking"
)]

mod floods;
mod running_node;
mod snapshots;

use std::net::TcpListener;
use std::process::Command;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Instant;

use lab::control_plane::{ControlPlane, KEY};
use lab::{Ca, Lab, Leaf, Run, Site, free_port, tool};

const RUNS: usize = 21;
/// The time to find RSA primes varies fourfold.
const RSA_RUNS: usize = 101;
const CERTS_PHASE: &str = "init phase certs all --config kubeadm.yaml";
const PREPARE: &str = "prepare --offline --config kubeadm.yaml";
const CHECK: &str = "check --config kubeadm.yaml";

struct Measure {
    milliseconds: f64,
    peak_mib: f64,
}

/// Runs the commands in turn, each after `reset`, and gives each one's median time and its peak
/// memory.
fn measure<const COUNT: usize>(
    lab: &Lab,
    mut commands: [Command; COUNT],
    status: i32,
    runs: usize,
    reset: &str,
) -> [Measure; COUNT] {
    let mut times = [(); COUNT].map(|()| Vec::new());
    for _ in 0..runs {
        for (command, times) in commands.iter_mut().zip(&mut times) {
            lab.sh(reset);
            let start = Instant::now();
            Run::of(command).exits(status);
            times.push(start.elapsed().as_secs_f64() * 1e3);
        }
    }
    std::array::from_fn(|index| {
        lab.sh(reset);
        let command = &commands[index];
        let mut timed = lab.command("time", "-q -f %M -o peak");
        Run::of(timed.arg(command.get_program()).args(command.get_args())).exits(status);
        times[index].sort_by(f64::total_cmp);
        Measure {
            milliseconds: times[index][runs / 2],
            peak_mib: lab.read("peak").trim().parse::<f64>().unwrap() / 1024.0,
        }
    })
}

fn both(lab: &Lab, ours: &str, theirs: &str) -> [Command; 2] {
    [
        lab.command(lab::program(), ours),
        lab.command(tool("kubernetes-1.34", "kubeadm"), theirs),
    ]
}

fn print_pair(work: &str, [ours, theirs]: &[Measure; 2]) {
    let ratio = theirs.milliseconds / ours.milliseconds;
    println!(
        "| {work} | {:.1} | {:.0} | {ratio:.1}x | {:.1} | {:.0} |",
        ours.milliseconds, theirs.milliseconds, ours.peak_mib, theirs.peak_mib
    );
}

fn against_kubeadm() {
    println!(
        "| Work | Ours, ms | kubeadm, ms | Ratio | Ours, MiB | kubeadm, MiB \
         |\n|---|---|---|---|---|---|"
    );
    let site = Site::new();
    print_pair(
        "`prepare --offline`, fresh ECDSA-P256",
        &measure(
            &site,
            both(&site, PREPARE, CERTS_PHASE),
            0,
            RUNS,
            "rm -rf pki",
        ),
    );
    site.set("encryptionAlgorithm", "RSA-2048");
    let [ours, theirs] = both(&site, PREPARE, CERTS_PHASE);
    let bare = site.command(std::env::current_exe().unwrap(), "bare-keys");
    let [bare, ours, theirs] = measure(&site, [bare, ours, theirs], 0, RSA_RUNS, "rm -rf pki");
    let overhead = (ours.milliseconds / bare.milliseconds - 1.0) * 100.0;
    print_pair(
        &format!("the same, RSA-2048 ({overhead:+.0}% on bare key generation)"),
        &[ours, theirs],
    );
    print_pair(
        "the same, every RSA file exists",
        &measure(&site, both(&site, PREPARE, CERTS_PHASE), 0, RUNS, ":"),
    );

    let plane =
        ControlPlane::start_with("1.34", |site| site.set("encryptionAlgorithm", "RSA-2048"));
    plane.edit(
        Site::CONFIG,
        "nodeRegistration:",
        &format!("certificateKey: '{KEY}'\nnodeRegistration:"),
    );
    let upload = "upload-certs --upload-certs --config kubeadm.yaml --kubeconfig admin.conf";
    print_pair(
        "`upload-certs`",
        &measure(
            &plane,
            both(&plane, upload, &format!("init phase {upload}")),
            0,
            RUNS,
            ":",
        ),
    );
    let download = "download-certs --config join.yaml";
    let downloads = both(
        &plane,
        download,
        &format!("join phase control-plane-prepare {download}"),
    );
    print_pair(
        "`download-certs`",
        &measure(&plane, downloads, 0, RUNS, "rm -rf second"),
    );
    drop(plane);

    let site = Site::with_etcd(1);
    // kubeadm's preflight looks the node's name up.
    site.set("  name", "localhost");
    site.client_pair(&Ca::new("other").issue(Leaf::client("client")));
    print_pair(
        "naming a client certificate from another CA",
        &measure(
            &site,
            both(&site, CHECK, "init phase preflight --config kubeadm.yaml"),
            1,
            3,
            ":",
        ),
    );
}

fn verdicts() {
    println!("\n| `check` finds | ms |\n|---|---|");
    let mut site = Site::with_etcd(3);
    let time = |site: &Site, what: &str, status, runs| {
        let [check] = measure(
            site,
            [site.command(lab::program(), CHECK)],
            status,
            runs,
            ":",
        );
        println!("| {what} | {:.0} |", check.milliseconds);
    };
    time(&site, "three healthy members", 0, RUNS);
    site.endpoints(&site.etcd().peers);
    time(&site, "three peer ports", 1, RUNS);
    let silent: Vec<_> = (0..10)
        .map(|_| TcpListener::bind(("127.0.0.1", free_port())).unwrap())
        .collect();
    let silent: Vec<_> = silent
        .iter()
        .map(|listener| format!("https://{}", listener.local_addr().unwrap()))
        .collect();
    site.endpoints(&silent[..1]);
    time(&site, "one silent endpoint", 1, 1);
    site.endpoints(&silent);
    time(&site, "ten silent endpoints", 1, 1);
    site.endpoints(&site.etcd().clients);
    site.etcds[0].stop(2);
    time(&site, "one member of three down", 1, RUNS);
    site.etcds[0].stop(1);
    time(&site, "no quorum", 1, 5);
}

fn growth() {
    println!(
        "\n| Input | Usual | ms | Ten times | ms | A hundred times | ms \
         |\n|---|---|---|---|---|---|---|"
    );
    let row = |input: &str, usual: usize, set_up: &dyn Fn(&Site, usize) -> String| {
        let cells = [usual, usual * 10, usual * 100].map(|count| {
            let site = Site::new();
            let [run] = measure(
                &site,
                [site.command(lab::program(), &set_up(&site, count))],
                0,
                5,
                ":",
            );
            format!("{count} | {:.1}", run.milliseconds)
        });
        println!("| {input} | {} |", cells.join(" | "));
    };
    let repeat =
        |count: usize, item: &dyn Fn(usize) -> String| (0..count).map(item).collect::<String>();
    let check = || format!("{CHECK} --offline");
    row("SANs", 20, &|site, count| {
        site.set(
            "  certSANs",
            &format!(
                "[{}]",
                repeat(count, &|index| format!("host-{index}.test,"))
            ),
        );
        site.run(PREPARE).succeeds();
        check()
    });
    row("CAs in `caFile`", 20, &|site, count| {
        site.write(
            "tls/ca.crt",
            repeat(count, &|index| {
                Ca::new(&format!("ca-{index}")).pem().to_owned()
            }) + site.ca.pem(),
        );
        check()
    });
    row("YAML documents", 5, &|site, count| {
        site.write(
            Site::CONFIG,
            site.read(Site::CONFIG)
                + &repeat(count, &|_| {
                    "---\napiVersion: v1\nkind: Namespace\n".to_owned()
                }),
        );
        check()
    });
    row("members, each file listing all", 3, &|site, count| {
        let members = repeat(count, &|index| {
            format!(
                " --member m{index}=10.0.{}.{}",
                index / 200,
                index % 200 + 1
            )
        });
        site.run(&format!(
            "members bootstrap --dir c --algorithm ECDSA-P256{members}"
        ))
        .succeeds();
        format!(
            "members check --offline{}",
            repeat(count, &|index| format!(" c/members/m{index}/etcd.env"))
        )
    });
    row("endpoints", 5, &|site, count| {
        site.endpoints(
            &(0..count)
                .map(|index| format!("https://etcd-{index}.test:2379"))
                .collect::<Vec<_>>(),
        );
        check()
    });
}

/// The six keys of an external-etcd node, on every core, with nothing else done.
fn bare_keys() {
    let started = AtomicUsize::new(0);
    let work = || {
        while started.fetch_add(1, Ordering::Relaxed) < 6 {
            aws_lc_rs::rsa::KeyPair::generate(aws_lc_rs::rsa::KeySize::Rsa2048).unwrap();
        }
    };
    std::thread::scope(|scope| {
        (0..std::thread::available_parallelism().unwrap().get())
            .for_each(|_| drop(scope.spawn(work)))
    });
}

fn main() {
    if std::env::args().any(|word| word == "bare-keys") {
        return bare_keys();
    }
    let tables: [(&str, fn()); 6] = [
        ("kubeadm", against_kubeadm),
        ("verdicts", verdicts),
        ("running", running_node::print),
        ("growth", growth),
        ("floods", floods::print),
        ("snapshots", snapshots::print),
    ];
    let is_named = |name: &str| std::env::args().any(|word| word == name);
    let wants_all = !tables.iter().any(|(name, _)| is_named(name));
    tables
        .into_iter()
        .filter(|(name, _)| wants_all || is_named(name))
        .for_each(|(_, print)| print());
}
