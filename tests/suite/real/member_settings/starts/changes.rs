//! What happens to members between two starts. Much of it does no harm.

use std::fs::File;
use std::io::Read;
use std::net::TcpListener;
use std::os::unix::fs::FileExt;

use super::Dice;
use super::scene::{Scene, url};

const DB: &str = "m.data/member/snap/db";
const WAL: &str = "m.data/member/wal/0000000000000000-0000000000000000.wal";

/// Each is a name, a file that must be there, and a script.
const SCRIPTS: [(&str, &str, &str); 17] = [
    ("wiped", "m.data/member", "rm -r m.data"),
    ("emptied", "m.data/member", "rm -r m.data/member"),
    ("no log", WAL, "rm -r m.data/member/wal"),
    ("an empty log", WAL, ": >$file"),
    ("no database", DB, "rm $file"),
    ("an empty database", DB, ": >$file"),
    ("a cut database", DB, "truncate -s 12288 $file"),
    ("text for a database", DB, "seq 9000 >$file"),
    (
        "an early database",
        "early.db",
        "[ ! -d m.data/member/snap ] || cp early.db m.data/member/snap/db",
    ),
    ("no snapshots", DB, "rm -f m.data/member/snap/*.snap"),
    (
        "an empty last snapshot",
        DB,
        "for it in $(ls m.data/member/snap | grep 'snap$' | tail -n 1); do : \
         >m.data/member/snap/$it; done",
    ),
    ("no snap directory", DB, "rm -r m.data/member/snap"),
    (
        "one directory too deep",
        WAL,
        "mv m.data deep; mkdir m.data; mv deep m.data/restored",
    ),
    (
        "a proxy directory too",
        "m.data/member",
        "mkdir -p m.data/proxy",
    ),
    (
        "stray files",
        WAL,
        "mkdir -p m.data/lost+found m.data/member/snap; touch m.data/member/wal/notes \
         m.data/member/snap/db.bak",
    ),
    ("a file for a directory", "", "rm -rf m.data; touch m.data"),
    (
        "the data of b",
        "b.data/member",
        "rm -rf m.data; cp -r --sparse=always b.data m.data",
    ),
];

/// Flags with their values. DIRECTORY is the scene's.
const VALUES: [(&str, &str); 14] = [
    ("initial-cluster-state", "existing"),
    ("initial-cluster-state", "new"),
    ("initial-cluster-token", "other"),
    ("name", "renamed"),
    ("wal-dir", "DIRECTORY/wal"),
    ("election-timeout", "100"),
    ("max-wals", "1"),
    ("auth-token", "jwt,sign-method=RS256"),
    (
        "auth-token",
        "jwt,sign-method=HS256,priv-key=DIRECTORY/absent",
    ),
    (
        "auth-token",
        "jwt,sign-method=HS256,priv-key=DIRECTORY/start",
    ),
    ("log-outputs", "DIRECTORY/absent/etcd.log"),
    ("auto-compaction-retention", "1d"),
    ("quota-backend-bytes", "8000000000"),
    ("initial-cluster", "m=http://127.0.0.1"),
];

type Change = fn(&mut Scene, &mut Dice) -> Option<()>;

/// None if it does not apply.
const OTHERS: [(&str, Change); 18] = [
    ("a changed byte in the log", |scene, dice| {
        let at = dice.below(used_length(scene)?.max(1)) as u64;
        let file = open(scene, WAL)?;
        let mut byte = [0];
        file.read_exact_at(&mut byte, at)
            .and_then(|()| file.write_all_at(&[!byte[0]], at))
            .ok()
    }),
    ("a torn last record", |scene, _| {
        let end = used_length(scene)
            .filter(|length| *length > 0)?
            .next_multiple_of(8) as u64;
        open(scene, WAL)?
            .write_all_at(&[0, 8, 0, 0, 0, 0, 0, 0, 8, 2, 16], end)
            .ok()
    }),
    ("half of the log", |scene, _| {
        open(scene, WAL)?
            .set_len(used_length(scene)? as u64 / 2)
            .ok()
    }),
    ("a blank page in the database", |scene, dice| {
        let file = open(scene, DB)?;
        let pages = Some(file.metadata().ok()?.len() as usize / 4096).filter(|pages| *pages > 2)?;
        file.write_all_at(
            &[0; 4096],
            4096 * (2 + dice.below(pages.min(16) - 2)) as u64,
        )
        .ok()
    }),
    ("a locked database", |scene, _| {
        let file = open(scene, DB)?;
        file.try_lock()
            .ok()
            .map(|()| scene.held.push(Box::new(file)))
    }),
    ("another cluster's data", |scene, _| {
        scene.run_a_stranger();
        scene.lab.sh("rm -rf m.data; mv x.data m.data");
        Some(())
    }),
    ("restored", |scene, dice| {
        scene
            .lab
            .path("early.db")
            .exists()
            .then(|| scene.restore(!scene.has_others() || dice.below(2) == 0))
    }),
    ("removed", remove),
    ("removed and added", |scene, dice| {
        remove(scene, dice).map(|()| scene.add())
    }),
    ("the other release", |scene, _| {
        scene.release = if scene.release == "3.5" { "3.4" } else { "3.5" };
        Some(())
    }),
    ("one more in the list", |scene, _| {
        // Without the others it would only wait for that one.
        let list = format!("{},e={}", scene.flags["initial-cluster"], url());
        scene
            .has_others()
            .then(|| scene.set("initial-cluster", list))
    }),
    ("one fewer in the list", |scene, _| {
        let list = scene.flags["initial-cluster"]
            .strip_prefix("a=")?
            .split_once(',')?
            .1
            .to_owned();
        scene.set("initial-cluster", list);
        Some(())
    }),
    ("another peer port", |scene, _| {
        let old = scene.flags["listen-peer-urls"].clone();
        let new = url();
        scene
            .flags
            .values_mut()
            .for_each(|value| *value = value.replace(&old, &new));
        Some(())
    }),
    ("another client port", |scene, _| {
        let new = url();
        ["listen-client-urls", "advertise-client-urls"]
            .into_iter()
            .for_each(|flag| scene.set(flag, &new));
        Some(())
    }),
    ("a foreign address", |scene, _| {
        scene.set("listen-metrics-urls", "http://198.51.100.7:2381");
        Some(())
    }),
    ("metrics", |scene, dice| {
        scene.set(
            "listen-metrics-urls",
            url().replace("http", dice.pick(&["http", "https"])),
        );
        Some(())
    }),
    ("a taken port", |scene, dice| {
        take_port(scene, dice, "127.0.0.1")
    }),
    ("its port on another address", |scene, dice| {
        take_port(scene, dice, "127.0.0.2")
    }),
];

/// Returns its name.
pub fn make_one(scene: &mut Scene, dice: &mut Dice) -> String {
    let name = match dice.below(5) {
        0 | 1 => {
            let (name, file, script) = dice.pick(&SCRIPTS);
            scene
                .lab
                .path(file)
                .exists()
                .then(|| scene.lab.sh(&format!("file={file}; {script}")))
                .map(|_| name.to_owned())
        }
        2 => {
            let (flag, value) = dice.pick(&VALUES);
            scene.set(flag, value.replace("DIRECTORY", &scene.lab.at("")));
            Some(format!("{flag}={value}"))
        }
        _ => {
            let (name, change) = dice.pick(&OTHERS);
            change(scene, dice).map(|()| name.to_owned())
        }
    };
    name.unwrap_or_else(|| make_one(scene, dice))
}

fn remove(scene: &mut Scene, _: &mut Dice) -> Option<()> {
    let id = scene.id.take()?;
    scene.at_a(&format!("member remove {id}"));
    Some(())
}

fn take_port(scene: &mut Scene, dice: &mut Dice, address: &str) -> Option<()> {
    let port = scene.flags[dice.pick(&["listen-client-urls", "listen-peer-urls"])]
        .rsplit(':')
        .next()?;
    let listener = TcpListener::bind(format!("{address}:{port}")).ok()?;
    scene.held.push(Box::new(listener));
    Some(())
}

fn open(scene: &Scene, path: &str) -> Option<File> {
    File::options()
        .read(true)
        .write(true)
        .open(scene.lab.path(path))
        .ok()
}

/// Of the log, without the zeros that etcd has allocated after it.
fn used_length(scene: &Scene) -> Option<usize> {
    let mut start = Vec::new();
    open(scene, WAL)?
        .take(1 << 18)
        .read_to_end(&mut start)
        .ok()?;
    Some(
        start
            .iter()
            .rposition(|byte| *byte != 0)
            .map_or(0, |last| last + 1),
    )
}
