//! Tells the user what a run did, and what is theirs to do.

use serde_json::json;

use super::hook::Action;
use super::runner::Task;
use crate::members::folder::{Contents, FileSet, Layout, MemberName};
use crate::report::{Report, Verb};

pub fn record_files(before: &FileSet, after: &FileSet, dry_run: bool, report: &mut Report) {
    let mut record = |verb: Verb, path: &std::path::Path| report.act(verb.or_planned(dry_run), path.display());
    for (path, text) in after {
        match before.get(path) {
            None => record(Verb::Created, path),
            Some(old) if old != text => record(Verb::Replaced, path),
            Some(_) => {}
        }
    }
    before.keys().filter(|path| !after.contains_key(*path)).for_each(|path| record(Verb::Removed, path));
}

pub fn instruct(task: Task, names: &[MemberName], contents: &Contents, report: &mut Report) {
    let mut next = Vec::new();
    for member in names.iter().filter_map(|name| contents.member(name)) {
        let (name, host, unit) = (member.name(), member.address.peer.host.to_string(), &member.placement.unit);
        let folder = contents.member_folder(name).display().to_string();
        let verb = if task == Task::Start { "start" } else { "restart" };
        let copy = format!("copy what is in {folder}/ to {}/", member.placement.install_dir);
        let lines = match (&contents.options.layout, task) {
            (Layout::InPlace { .. }, _) => vec![format!("{verb} it with {folder}/etcd.env")],
            (_, Task::Copy) => {
                vec![copy, "restart it only if it is down, or was adopted and still runs from its old files".to_owned()]
            }
            (_, Task::Start | Task::Restart) => vec![
                copy,
                format!("install etcd.service as /etc/systemd/system/{unit}.service"),
                format!("systemctl daemon-reload && systemctl enable {unit} && systemctl {verb} {unit}"),
            ],
        };
        report.say(format!("Next, for member {name} on {host}:"));
        report.say_all(lines.iter().map(|line| format!("  - {line}")));
        next.push(json!({"member": name, "host": host, "dir": folder, "action": Action::Restart}));
    }
    report.say("Then run this command again. With --apply, it takes all steps in one run.");
    report.set("next", next);
}
