//! What keeps a member from starting, as far as a machine in memory shows it. Real data is in the
//! suite.

use super::{ENV, Member, OWN, SOUND};
use crate::{Leaf, Run};

const UNIT: &str = "/etc/systemd/system/etcd.service";
const PORTS: &str = "/proc/net/tcp";
const TAKEN: [&str; 1] = ["error member-port-taken"];
const REFUSED: [&str; 1] = ["error member-start-refused"];
const DENIED: [&str; 1] = ["error member-file-denied"];
const USER: u32 = 990;

/// Its unit is installed, and nothing listens.
fn installed() -> Member {
    let member = Member::new();
    member.write(
        UNIT,
        format!("[Service]\nEnvironmentFile={ENV}\nExecStart=/usr/bin/etcd\n"),
    );
    member.write("/usr/bin/etcd", "");
    member.write(PORTS, "sl local_address rem_address st\n");
    member
}

fn check_host(member: &Member) -> Run {
    member.json("members check --offline")
}

impl Member {
    fn another_listens(&self, address: &str, port: u16) {
        let word = u32::from_ne_bytes(address.parse::<std::net::Ipv4Addr>().unwrap().octets());
        self.append(
            PORTS,
            &format!("0: {word:08X}:{port:04X} 00000000:0000 0A 0"),
        );
    }

    fn run_as_its_own_user(&self) {
        self.append(UNIT, "User=etcd");
        self.write(
            "/etc/passwd",
            format!("etcd:x:{USER}:{USER}::/:/bin/false\n"),
        );
        self.write("/srv/etcd/note", "");
        let files = ["ca.crt", "server.crt", "server.key", "peer.crt", "peer.key"]
            .map(|name| format!("/etc/etcd/pki/{name}"));
        files
            .iter()
            .for_each(|file| self.change(file, |file| file.owner = USER));
        self.change("/srv/etcd", |directory| directory.owner = USER);
    }
}

table! { installed() => check_host;
    nothing_in_its_way: [], SOUND, |_| ();
    its_peer_port_is_taken: TAKEN, "listens on 198.51.100.1:2380", |it| it.another_listens(OWN, 2380);
    taken_on_every_address: TAKEN, "listens on 0.0.0.0:2379", |it| it.another_listens("0.0.0.0", 2379);
    taken_on_another_address: [], SOUND, |it| it.another_listens("127.0.0.1", 2379);
    both_ports_are_open_as_if_it_ran: [], SOUND, |it| [2379, 2380].into_iter().for_each(|port| it.another_listens(OWN, port));
    a_foreign_address: ["error member-address-foreign"], "198.51.100.7", |it| it.set("LISTEN_METRICS_URLS=http://198.51.100.7:2381");
    a_floating_address: [], SOUND, |it| {
        it.set("LISTEN_METRICS_URLS=http://198.51.100.7:2381");
        it.write("/proc/sys/net/ipv4/ip_nonlocal_bind", "1\n")
    };
    a_low_port: ["warning member-port-privileged"], "AmbientCapabilities", |it| {
        it.run_as_its_own_user();
        it.set("LISTEN_METRICS_URLS=http://127.0.0.1:81")
    };
    a_low_port_with_the_capability: [], SOUND, |it| {
        it.run_as_its_own_user();
        it.set("LISTEN_METRICS_URLS=http://127.0.0.1:81");
        it.append(UNIT, "AmbientCapabilities=CAP_NET_BIND_SERVICE")
    };
    no_program: REFUSED, "/usr/bin/etcd does not exist", |it| it.remove("/usr/bin/etcd");
    no_working_directory: REFUSED, "mkdir -p /srv/gone", |it| it.append(UNIT, "WorkingDirectory=/srv/gone");
    an_optional_working_directory: [], SOUND, |it| it.append(UNIT, "WorkingDirectory=-/srv/gone");
    few_descriptors: ["error member-value-invalid"], "LimitNOFILE is 100", |it| it.append(UNIT, "LimitNOFILE=100");
    no_directory_for_its_log: ["error file-missing"], "needs /var/log/etcd,", |it| it.set("LOG_OUTPUTS=/var/log/etcd/out");
    joining_nobody: ["error member-join"], "names no other member", |it| {
        it.set("INITIAL_CLUSTER=a=https://198.51.100.1:2380 INITIAL_CLUSTER_STATE=existing")
    };
    data_one_directory_deeper: ["warning member-data-folder"], "/srv/etcd/restored holds one", |it| {
        it.write("/srv/etcd/restored/member/wal/0000000000000000-0000000000000000.wal", "")
    };
    once_started_by_root: DENIED, "chown -R etcd /srv/etcd", |it| {
        it.run_as_its_own_user();
        it.write("/srv/etcd/member/snap/db", "")
    };
    handed_over_by_the_unit: [], SOUND, |it| {
        it.run_as_its_own_user();
        it.write("/srv/etcd/member/snap/db", "");
        it.append(UNIT, "ExecStartPre=+/bin/chown -R etcd /srv/etcd")
    };
    a_directory_that_it_may_not_make: DENIED, "install -d -m 700 -o etcd /srv/new", |it| {
        it.run_as_its_own_user();
        it.set("DATA_DIR=/srv/new")
    };
}

fn on_another_address(member: &Member) -> Run {
    member.edit(ENV, OWN, "198.51.100.9");
    member.issue("server", Leaf::server(&["198.51.100.9"]));
    member.issue("peer", Leaf::server(&["198.51.100.9"]));
    member.check()
}

table! { Member::new() => on_another_address;
    the_file_of_another_host: [], SOUND, |_| ();
    a_host_whose_address_has_changed: ["error member-address-foreign"; 2], "198.51.100.9", |it| it.write("/srv/etcd/note", "");
}

fn check_with_log(member: &Member) -> Run {
    member.json(&format!("members check {ENV} --offline --log /log"))
}

const IN_USE: &str = r#"{"level":"fatal","msg":"discovery failed","error":"listen tcp: bind: address already in use"}"#;
const ENDED: [&str; 1] = ["warning member-port-taken"];

table! { Member::new() => check_with_log;
    a_bare_line: ENDED, "in /log: discovery failed: listen tcp: bind", |it| it.write("/log", IN_USE);
    from_the_journal: ENDED, "in /log: discovery failed", |it| {
        it.write("/log", format!("Jan 01 00:00:00 a etcd[7]: {IN_USE}\r\nJan 01 00:00:00 a \
                 systemd[1]: etcd.service: Failed.\r\n"))
    };
    from_docker: ENDED, "in /log: discovery failed", |it| it.write("/log", serde_json::json!({"log": IN_USE}).to_string());
    in_utf_16: ENDED, "in /log: discovery failed", |it| {
        it.write("/log", format!("\u{feff}{IN_USE}").encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>())
    };
    from_3_4: ["warning member-data-lost"], "in /log: etcdmain: member 1f has", |it| {
        it.write("/log", "2030-01-01 00:00:00.1 C | etcdmain: member 1f has already been \
                 bootstrapped")
    };
    a_panic_whose_cause_has_a_field_of_its_own: ["warning member-data-release"], "custom content in v2store", |it| {
        it.write("/log", r#"{"level":"panic","msg":"failed to recover","panic":"detected custom content in v2store"}"#)
    };
    data_of_a_later_release: ["warning member-data-release"], "3.7.0", |it| {
        it.write("/log", r#"{"level":"fatal","msg":"discovery failed","error":"version \"3.7.0\" is not supported"}"#)
    };
    from_systemd: ["warning member-start-refused"], "step USER", |it| {
        it.write("/log", "etcd.service: Failed at step USER spawning /usr/bin/etcd: No such \
                 process")
    };
    a_timeout_and_its_signal: ["warning etcd-no-quorum"], "timed out", |it| {
        it.write("/log", "etcd.service: start operation timed out. \
                 Terminating.\n{\"msg\":\"received signal; shutting down\"}")
    };
    before_a_good_start: [], SOUND, |it| it.write("/log", format!("{IN_USE}\n{{\"msg\":\"ready to serve client requests\"}}"));
    an_unknown_and_long_one: ["warning member-exited"], "xxx...", |it| it.write("/log", format!("panic: {}", "x".repeat(9000)));
}

#[test]
fn a_quoted_line_cannot_steer_the_terminal_or_show_a_password() {
    let member = Member::new();
    member.write(
        "/log",
        "panic: \u{1b}[2J https://root:hunter22@a.example.test",
    );
    let run = member
        .run(&format!("members check {ENV} --offline --log /log"))
        .says("a.example.test");
    assert!(
        !run.stdout.contains('\u{1b}') && !run.stdout.contains("hunter22"),
        "{run}"
    );
}
