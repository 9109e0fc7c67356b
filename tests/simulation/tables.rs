//! What the planner plans, what the gate refuses, and what a failure leaves behind.

use std::time::Duration;

use etcd_client::MemberChange;
use host::clock::Clock;
use member_config::Side;
use net::Scheme;
use operations::cluster_dir::Journal;
use report::Format;

use super::data::{Data, Log};
use super::machine::{ENV_FILE, Machine};
use super::world::{DIR, Mishaps, Way, World, address};
use etcd_client::Member;
use std::rc::Rc;

const YEAR: Duration = Duration::from_secs(366 * 24 * 3600);

/// Runs a command until it has done this deed, and kills it there.
fn kill_after(world: &World, command: &str, deed: &str) {
    let before = (world.etcd().clone(), world.disk.files.borrow().clone());
    for effects in 0.. {
        world.deeds.take();
        world.kill_after.set(Some(effects));
        assert!(
            world.run(command).is_killed,
            "{command} never got to {deed}"
        );
        if world.deeds.take().iter().any(|done| done.starts_with(deed)) {
            return;
        }
        (*world.etcd(), *world.disk.files.borrow_mut()) = before.clone();
    }
}

fn is_pending(world: &World) -> bool {
    Journal::read(&world.disk, DIR.as_ref())
        .unwrap()
        .unwrap()
        .pending
        .is_some()
}

#[test]
fn plans() {
    type Row = (fn(&World), &'static str, &'static str);
    // Each step by the start of its line. The leader is a, unless the row moves it.
    let rows: [Row; 15] = [
        (|_| {}, "renew", "b c a control-plane/"),
        (
            |world| {
                let id = world.machine("b").member_id().unwrap();
                call(world, MemberChange::MoveLeader(id))
            },
            "renew",
            "a c b control-plane/",
        ),
        (|_| {}, "rotate-ca", "b c a control-plane/"),
        (|world| drop(world.does("rotate-ca")), "rotate-ca", ""),
        (
            |world| drop(world.does("rotate-ca")),
            "rotate-ca --finish",
            "a b c a b c control-plane/",
        ),
        (|_| {}, "add d", "d control-plane/"),
        (|_| {}, "add c", ""),
        (|_| {}, "remove b", "b"),
        (|_| {}, "enable-tls", ""),
        (|_| {}, "restart", "b c a"),
        (
            |world| drop(world.does("restart")),
            "restart --set snapshot-count=7",
            "a b c",
        ),
        (
            |world| kill_after(world, "restart", "stop c"),
            "restart",
            "c a",
        ),
        (
            |world| kill_after(world, "rotate-ca", "stop c"),
            "rotate-ca",
            "c a control-plane/",
        ),
        (
            |world| kill_after(world, "add d", "AddLearner"),
            "add d",
            "d control-plane/",
        ),
        (|world| world.sleep(YEAR), "renew", "a, control-plane/"),
    ];
    for (index, (arrange, command, expected)) in rows.into_iter().enumerate() {
        let world = World::with_tls("abc");
        arrange(&world);
        let files = world.disk.files.borrow().clone();
        let deeds = world.deeds.borrow().len();
        let outcome = world.run(&format!("{command} --dry-run"));
        let starts: Vec<_> = outcome
            .plan()
            .iter()
            .map(|step| step.split([':', ' ']).next().unwrap())
            .collect();
        assert_eq!(
            (starts.join(" ").as_str(), outcome.errors()),
            (expected, Vec::new()),
            "row {index}: {command}"
        );
        assert!(
            *world.disk.files.borrow() == files && world.deeds.borrow().len() == deeds,
            "row {index} changed something"
        );
    }
}

#[test]
fn a_plan_as_users_read_it() {
    let text = |world: &World, command| {
        world
            .report(command)
            .0
            .render(Format::Text { colour: false })
            .unwrap()
            .stdout
    };
    let world = World::with_http("ab");
    insta::assert_snapshot!("enable_tls_plan", text(&world, "enable-tls --dry-run"));
    world.way.set(Way::ByHand);
    insta::assert_snapshot!(
        "next_step_by_hand",
        text(&world, "enable-tls --accept-pause")
    );
}

#[test]
fn a_plan_shows_how_a_control_planes_files_change() {
    let world = World::with_control_planes("abc", &["cp1"]);
    let diff_of = |command: &str, file: &str| {
        let (report, _) = world.report(&format!("{command} --dry-run"));
        let text = report
            .render(Format::Text { colour: false })
            .unwrap()
            .stdout;
        assert!(!text.contains("BEGIN"), "{text}");
        let lines = text.lines().map(str::trim);
        lines
            .skip_while(|line| !(line.starts_with("cp1:") && line.ends_with(file)))
            .skip(1)
            .take_while(|line| line.starts_with(['+', '-']))
            .map(str::to_owned)
            .collect::<Vec<_>>()
    };

    let manifest = diff_of("remove c", "kube-apiserver.yaml");
    let names_c = |line: &String| line.contains("--etcd-servers") && line.contains(&address("c"));
    assert_eq!(
        Vec::from_iter(manifest.iter().map(names_c)),
        [true, false],
        "{manifest:?}"
    );
    let trusted = diff_of("rotate-ca", "etcd/ca.crt");
    assert!(
        matches!(&trusted[..], [new] if new.starts_with("+certificate \"CN=etcd-ca-")),
        "{trusted:?}"
    );
}

/// Calls etcd as an operator would with etcdctl.
fn call(world: &World, change: MemberChange) {
    world
        .etcd()
        .change(&address("a"), &change, world.now())
        .unwrap();
}

fn replace_c_without_the_product(world: &World) {
    let id = world.machine("c").member_id().unwrap();
    call(world, MemberChange::Remove(id));
    call(
        world,
        MemberChange::AddLearner(vec![
            format!("https://{}:2380", address("c")).parse().unwrap(),
        ]),
    );

    world.machine("c").data = None;
    *world
        .machine("c")
        .files
        .get_mut(std::path::Path::new(ENV_FILE))
        .unwrap() += "ETCD_INITIAL_CLUSTER_STATE=existing\n";
    world.start("c");
    let id = world.machine("c").member_id().unwrap();
    call(world, MemberChange::Promote(id));
}

/// From another copy, and with etcd's record of it lost, as a release without stamps would leave
/// it.
fn unstamped(world: &World, commands: &[&str]) {
    world.copy_directory(DIR, "/other");
    for command in commands {
        world.does(&format!("{command} --dir /other"));
    }
    world.etcd().tamper(|log| log.keys.clear());
}

/// Puts an etcd on the host that is a cluster of its own.
fn occupy(world: &World, name: &str) {
    let own = Member {
        id: 0xf0,
        name: "default".to_owned(),
        ..Member::default()
    };
    let log = Rc::new(Log {
        members: vec![own],
        ..Log::default()
    });
    let data = Some(Data {
        cluster_id: 0xf1,
        member_id: 0xf0,
        log,
        damage: None,
    });
    let other = world.machine("a").clone();
    *world.machine(name) = Machine { data, ..other };
}

#[test]
fn refusals() {
    type Row = (fn(&World), &'static str, &'static str, &'static str);
    let rows: [Row; 25] = [
        (
            |world| world.stop("c"),
            "renew",
            "change-member-down",
            "member c is not healthy",
        ),
        (
            |world| world.stop("c"),
            "remove a",
            "change-member-down",
            "member c is not healthy",
        ),
        (
            |world| world.stop("c"),
            "add d",
            "change-member-down",
            "member c is not healthy",
        ),
        (
            |world| *world.machine("c") = Machine::default(),
            "add c",
            "change-member-down",
            "member c is not healthy",
        ),
        (
            |world| world.machine("c").is_cut_off = true,
            "rotate-ca",
            "change-member-down",
            "member c is not healthy",
        ),
        (
            |world| {
                world.stop("b");
                world.machine("c").is_cut_off = true
            },
            "remove c",
            "change-quorum",
            "removing c could lose the quorum",
        ),
        (
            |world| {
                kill_after(world, "rotate-ca", "write b");
                world.stop("c");
                world.machine("b").is_cut_off = true
            },
            "rotate-ca",
            "change-quorum",
            "b may still vote",
        ),
        (
            |world| drop(world.does("remove c")),
            "rotate-ca",
            "change-quorum",
            "stops serving during each restart",
        ),
        (|_| {}, "replace x", "change-no-such-member", "no member x"),
        (
            |_| {},
            "rotate-ca --finish",
            "change-out-of-order",
            "nothing to finish",
        ),
        (|_| {}, "renew --undo", "change-out-of-order", "no step"),
        (
            |world| kill_after(world, "rotate-ca", "write b"),
            "renew",
            "change-out-of-order",
            "in the middle of a step",
        ),
        (
            |world| {
                for name in ["a", "b", "c"] {
                    *world.machine(name) = Machine::default()
                }
            },
            "bootstrap",
            "change-out-of-order",
            "may have run before",
        ),
        (
            |world| {
                world.copy_directory(DIR, "/old");
                world.does("renew");
            },
            "renew --dir /old",
            "folder-out-of-date",
            "members renew was run from /directory",
        ),
        (
            |world| {
                world.copy_directory(DIR, "/old");
                world.does("remove c");
            },
            "add c --dir /old",
            "folder-out-of-date",
            "members remove c was run",
        ),
        (
            |world| {
                kill_after(world, "renew", "write b");
                world.copy_directory(DIR, "/old");
                world.does("renew");
            },
            "renew --undo --dir /old",
            "folder-out-of-date",
            "members renew was run",
        ),
        (
            |world| unstamped(world, &["renew --san lb.example"]),
            "renew",
            "folder-out-of-date",
            "serves a certificate on its client port",
        ),
        (
            |world| unstamped(world, &["rotate-ca"]),
            "renew",
            "folder-out-of-date",
            "trusts the CA",
        ),
        (
            |world| unstamped(world, &["rotate-ca", "rotate-ca --finish"]),
            "renew",
            "folder-out-of-date",
            "serves a certificate",
        ),
        // The directory's own certificates have expired, and those on the hosts have not.
        (
            |world| {
                world.sleep(YEAR / 2);
                unstamped(world, &["renew"]);
                world.sleep(YEAR / 2)
            },
            "renew",
            "folder-out-of-date",
            "serves a certificate",
        ),
        (
            replace_c_without_the_product,
            "remove c",
            "folder-out-of-date",
            "member c has been replaced",
        ),
        (
            |world| world.etcd().tamper(|log| log.revision = 1),
            "renew",
            "folder-out-of-date",
            "restored or has lost data",
        ),
        (
            |world| {
                kill_after(world, "renew", "write b");
                world.copy_directory(DIR, "/other")
            },
            "renew --dir /other",
            "change-in-progress",
            "from /directory",
        ),
        (
            |world| occupy(world, "d"),
            "add d",
            "host-occupied",
            "is not member d",
        ),
        (
            |world| {
                kill_after(world, "rotate-ca", "stop b");
                occupy(world, "b")
            },
            "rotate-ca",
            "host-occupied",
            "is not member b",
        ),
    ];
    for (index, (arrange, command, code, text)) in rows.into_iter().enumerate() {
        let world = World::with_tls("abc");
        arrange(&world);
        // With --apply no host is looked at, so the engine's own guards have to hold.
        world.way.set(Way::Apply);
        world.deeds.take();
        let outcome = world.run(command);
        let is_named = outcome
            .errors()
            .first()
            .is_some_and(|found| found.0 == code && found.1.contains(text));
        assert!(
            is_named && !outcome.is_done(),
            "row {index}: {:#}",
            outcome.json
        );
        lab::record_codes([code].into_iter());
        assert_eq!(world.deeds.take(), [""; 0], "row {index}");
    }
}

#[test]
fn failures() {
    let none = Mishaps::default();
    let rows = [
        (
            "abc",
            Mishaps {
                etcd_refuses: true,
                ..none
            },
            "add d",
            "change-call-failed",
            "not capable",
            false,
        ),
        (
            "abc",
            Mishaps {
                etcd_refuses: true,
                ..none
            },
            "remove c",
            "change-call-failed",
            "c is still a member",
            false,
        ),
        (
            "abc",
            Mishaps {
                etcd_ignores: true,
                ..none
            },
            "add d",
            "change-call-failed",
            "accepted the request, but nothing changed",
            false,
        ),
        (
            "abc",
            Mishaps {
                metrics_end: true,
                ..none
            },
            "rotate-ca",
            "change-member-lost",
            "still runs with its old files",
            false,
        ),
        (
            "abc",
            Mishaps {
                start_fails: true,
                ..none
            },
            "add d",
            "change-member-lost",
            "removed from the cluster again",
            false,
        ),
        (
            "abc",
            Mishaps {
                start_fails: true,
                ..none
            },
            "rotate-ca",
            "change-member-lost",
            "b IS STILL DOWN",
            true,
        ),
        (
            "abc",
            Mishaps {
                start_fails: true,
                disk_fills: true,
                ..none
            },
            "rotate-ca",
            "change-member-lost",
            "b IS STILL DOWN",
            true,
        ),
        (
            "abc",
            Mishaps {
                disk_is_wiped: true,
                ..none
            },
            "rotate-ca",
            "change-member-lost",
            "b IS STILL DOWN",
            true,
        ),
        (
            "a",
            Mishaps {
                disk_is_wiped: true,
                ..none
            },
            "rotate-ca --accept-pause",
            "change-member-lost",
            "HAS LOST ITS DATA",
            true,
        ),
    ];
    for (members, mishaps, command, code, text, stays_pending) in rows {
        let world = World::with_tls(members);
        world.mishaps.set(mishaps);
        let outcome = world.run(command);
        assert!(
            matches!(outcome.errors()[..], [found] if found.0 == code && found.1.contains(text)),
            "{command}: {:#}",
            outcome.json
        );
        assert_eq!(
            (outcome.is_done(), is_pending(&world)),
            (false, stays_pending),
            "{command}: {text}"
        );
        assert!(
            world.has_quorum() && world.etcd().list().len() == members.len(),
            "{command}: {text}"
        );
    }
}

#[test]
fn a_step_that_etcd_refuses_restarts_nothing() {
    let world = World::with_tls("abc");
    world.mishaps.set(Mishaps {
        etcd_refuses: true,
        ..Mishaps::default()
    });
    let outcome = world.run("rotate-ca");
    assert!(
        outcome.errors()[0]
            .1
            .contains("nothing on its host was changed"),
        "{:#}",
        outcome.json
    );
    assert!(!is_pending(&world) && !world.deeds.take().contains(&"stop a".to_owned()));
}

#[test]
fn a_dead_members_host_that_runs_another_etcd_is_not_stopped() {
    let world = World::with_tls("abc");
    occupy(&world, "c");
    assert_eq!(
        world.does("remove c").json["findings"][1]["code"],
        "host-occupied"
    );
    assert!(world.machine("c").process.is_some() && world.etcd().list().len() == 2);
}

#[test]
fn a_renewal_by_hand_is_not_done_before_the_peer_port_shows_it() {
    for hides_peer_port in [false, true] {
        let world = World::with_tls("a");
        world.way.set(Way::ByHand);
        world.machine("a").hides_peer_port = hides_peer_port;
        let copy = |file: &str| {
            let text = String::from_utf8(
                world.disk.files.borrow()
                    [std::path::Path::new(&format!("{DIR}/members/a/pki/{file}"))]
                .0
                .clone(),
            );
            world
                .machine("a")
                .files
                .insert(format!("/etc/etcd/pki/{file}").into(), text.unwrap());
        };
        assert_eq!(world.run("renew").json["next"][0]["member"], "a");
        copy("server.crt");
        let outcome = world.run("renew");
        assert_eq!(outcome.is_done(), hides_peer_port);
        assert_eq!(
            outcome.json["skipped"]
                .to_string()
                .contains("peer port of a"),
            hides_peer_port,
            "{:#}",
            outcome.json
        );
        copy("peer.crt");
        assert!(hides_peer_port || world.run("renew").is_done());
    }
}

#[test]
fn a_name_that_is_asked_for_half_way_gets_to_every_member() {
    let world = World::with_tls("abc");
    kill_after(&world, "renew", "write c");
    world.does("renew --san lb.example");
    for (name, side) in ["a", "b", "c"]
        .into_iter()
        .flat_map(|name| Side::BOTH.map(|side| (name, side)))
    {
        assert!(
            world.machine(name).served(side)[0].covers(&pki::San::for_host("lb.example")),
            "{name}"
        );
    }
}

#[test]
fn a_password_does_not_follow_a_port_that_has_stopped_speaking_tls() {
    let world = World::with_http("abc");
    let plain = world.machine("c").files.clone();
    world.does("enable-tls");
    assert!(world.machine("c").files[std::path::Path::new(ENV_FILE)].starts_with("# ours\n"));
    world.machine("c").files = plain;
    world.start("c");
    assert!(!world.machine("c").listens(Side::Client, Scheme::Https));
    assert_eq!(
        world.run("enable-tls --finish --user").errors()[0].0,
        "change-member-down"
    );
    assert_eq!(world.harms.take(), [""; 0]);
}

#[test]
fn a_step_is_vetted_for_the_release_that_runs() {
    let world = World::with_tls("abc");
    let file = std::path::PathBuf::from(format!("{DIR}/members/b/etcd.env"));
    world
        .disk
        .files
        .borrow_mut()
        .get_mut(&file)
        .unwrap()
        .0
        .extend(b"ETCD_FEATURE_GATES=Misspelt=true\n");
    assert_eq!(world.run("rotate-ca --dry-run").errors(), []);
    for name in ["a", "b", "c"] {
        world.machine(name).process.as_mut().unwrap().version = "3.7.0".parse().unwrap();
    }
    assert_eq!(
        world.run("rotate-ca --dry-run").errors()[0].0,
        "member-value-invalid"
    );
}

#[test]
fn a_member_that_was_removed_by_hand_and_wiped_is_added_again() {
    let world = World::with_tls("abc");
    let id = world.machine("c").member_id().unwrap();
    call(&world, MemberChange::Remove(id));
    world.machine("c").data = None;
    world.does("add c");
    assert!(
        world.machine("c").files[std::path::Path::new(ENV_FILE)]
            .contains("ETCD_INITIAL_CLUSTER_STATE=existing")
    );
    assert_eq!(world.etcd().newest().log.voters().count(), 3);
}

#[test]
fn a_recovery_with_nothing_to_do_keeps_the_journal_of_a_half_done_change() {
    let world = World::with_tls("abc");
    kill_after(&world, "restart --set snapshot-count=7", "stop b");
    assert_eq!(world.does("recover").plan(), [""; 0]);
    assert!(is_pending(&world));
    assert_eq!(
        world.run("restart --set snapshot-count=7 --undo").errors(),
        []
    );
    assert!(world.machine("b").process.is_some() && !is_pending(&world));
}

#[test]
fn no_member_is_given_up_unless_the_hashes_of_the_others_were_compared() {
    let world = World::with_tls("abc");
    world.mishaps.set(Mishaps {
        gives_no_hash: true,
        ..Mishaps::default()
    });
    world.deeds.take();
    let outcome = world.run("replace c");
    assert!(
        matches!(outcome.errors()[..], [("change-not-compared", text)] if text.contains("a: it gave no hash")),
        "{:#}",
        outcome.json
    );
    lab::record_codes(["change-not-compared"].into_iter());
    assert_eq!(world.deeds.take(), [""; 0]);
}
