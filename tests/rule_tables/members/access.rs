//! Whether the service's user may open etcd's files.

use host::Stat;

use super::{ENV, Member, PKI};
use crate::Run;

const UNIT: &str = "/etc/systemd/system/etcd.service";
const KEY: &str = "/etc/etcd/pki/peer.key";
const DENIED: [&str; 1] = ["error member-file-denied"];
const OPENED: &str = "the peer certificate of a";
const USER: u32 = 990;

/// etcd runs as its own user, who owns its files.
fn with_own_user() -> Member {
    let member = Member::new();
    member.write(
        UNIT,
        format!("[Service]\nUser=etcd\nEnvironmentFile={ENV}\nExecStart=/usr/bin/etcd\n"),
    );
    member.write(
        "/etc/passwd",
        format!("root:x:0:0::/:/bin/sh\netcd:x:{USER}:{USER}::/:/bin/false\n"),
    );
    for name in ["ca.crt", "server.crt", "server.key", "peer.crt", "peer.key"] {
        member.change(&format!("{PKI}/{name}"), |file| file.owner = USER);
    }
    member
}

fn check_unit(member: &Member) -> Run {
    member.json(&format!("members check {UNIT} --offline"))
}

fn of_group(file: &mut Stat) {
    file.owner = 0;
    file.group = 7;
    file.mode = 0o640;
}

table! { with_own_user() => check_unit;
    its_own_files: [], OPENED, |_| ();
    a_key_of_roots: DENIED, "chown etcd /etc/etcd/pki/peer.key", |it| it.change(KEY, |file| file.owner = 0);
    a_key_of_another_group: DENIED, "owner 0:7, mode 0640", |it| it.change(KEY, of_group);
    a_key_of_its_group: [], OPENED, |it| {
        it.change(KEY, of_group);
        it.write("/etc/group", "keys:x:7:other,etcd\n")
    };
    a_key_of_the_units_group: [], OPENED, |it| {
        it.change(KEY, of_group);
        it.append(UNIT, "SupplementaryGroups=7")
    };
    a_key_with_an_acl: [], OPENED, |it| it.change(KEY, |file| (file.owner, file.has_acl) = (0, true));
    a_closed_directory: ["error member-file-denied"; 6], "chmod a+x /etc/etcd", |it| {
        it.change("/etc/etcd", |directory| directory.mode = 0o700)
    };
    data_of_roots: DENIED, "chown -R etcd /srv/etcd", |it| it.write("/srv/etcd/member/snap/db", "");
    run_by_root: [], OPENED, |it| it.edit(UNIT, "User=etcd", "User=root");
    an_unknown_user: [], "is not in the /etc/passwd that was read", |it| it.remove("/etc/passwd");
}
