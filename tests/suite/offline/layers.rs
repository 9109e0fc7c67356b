//! The source keeps to the layers of docs/architecture.md.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use crate::lab::project_file;

/// From the top down. A folder may use those of later rows. Only in the last row may one use another of its own row.
const LAYERS: [&[&str]; 14] = [
    &["cli"],
    &["commands"],
    &["procedures"],
    &["engine"],
    &["rules"],
    &["observe"],
    &["site"],
    &["runtime"],
    &["snapshot"],
    &["certs"],
    &["config"],
    &["host"],
    &["etcd", "kubernetes"],
    &["pki", "net", "files", "yaml", "report", "codes", "text"],
];

/// Each file under a folder of `src/`, without its comments and its tests, which may use any layer.
fn sources(folder: &str) -> Vec<(PathBuf, String)> {
    let (mut pending, mut found) = (vec![project_file("src").join(folder)], Vec::new());
    while let Some(folder) = pending.pop() {
        for path in std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()) {
            if path.file_stem().is_some_and(|name| name == "tests") {
                continue;
            } else if path.is_dir() {
                pending.push(path);
            } else if path.extension().is_some_and(|extension| extension == "rs") {
                let text = std::fs::read_to_string(&path).unwrap();
                let code = text.split("#[cfg(test)]\nmod tests {").next().unwrap().lines();
                found.push((
                    path,
                    code.filter(|line| !line.trim_start().starts_with("//")).collect::<Vec<_>>().join("\n"),
                ));
            }
        }
    }
    found
}

/// The first word of each path from the crate's root, those in braces too.
fn modules_used(code: &str) -> BTreeSet<String> {
    let word = |text: &str| text.trim_start().chars().take_while(|c| c.is_alphanumeric() || *c == '_').collect();
    let mut used = BTreeSet::new();
    for rest in code.split("crate::").skip(1) {
        let Some(group) = rest.strip_prefix('{') else {
            used.insert(word(rest));
            continue;
        };
        let mut depth = 0;
        let items = group.split(';').next().unwrap().split(|c| {
            depth += i32::from(c == '{') - i32::from(c == '}');
            c == ',' && depth == 0
        });
        used.extend(items.map(word).filter(|name: &String| !name.is_empty()));
    }
    used
}

fn upward_imports(folder: &str, code: &str) -> Vec<String> {
    let row = |name: &str| LAYERS.iter().position(|row| row.contains(&name));
    let is_allowed = |name: &String| name == folder || row(name) > row(folder) || row(name) == Some(LAYERS.len() - 1);
    modules_used(code).into_iter().filter(|name| !is_allowed(name)).collect()
}

#[track_caller]
fn never_mention(folders: &[&str], words: &[&str]) {
    for (path, code) in folders.iter().flat_map(|folder| sources(folder)) {
        let found: Vec<_> = words.iter().filter(|word| code.contains(**word)).collect();
        assert!(found.is_empty(), "{} has {found:?}", path.display());
    }
}

#[test]
fn imports_point_down() {
    let folders =
        std::fs::read_dir(project_file("src")).unwrap().map(|entry| entry.unwrap().path()).filter(|path| path.is_dir());
    for folder in folders.filter(|folder| !folder.ends_with("tests")) {
        let name = folder.file_name().and_then(|name| name.to_str()).unwrap();
        assert!(LAYERS.concat().contains(&name), "src/{name} is in no layer");
        for (path, code) in sources(name) {
            assert_eq!(upward_imports(name, &code), [""; 0], "{}", path.display());
            let way_out = "super::".repeat(
                path.strip_prefix(&folder).map(Path::iter).unwrap().count() + usize::from(!path.ends_with("mod.rs")),
            );
            assert!(!code.contains(&way_out), "{} leaves its folder by super::", path.display());
        }
    }
}

#[test]
fn an_import_that_points_up_is_seen() {
    assert_eq!(upward_imports("rules", "use crate::engine::Run;\nuse crate::observe::Target;"), ["engine"]);
    assert_eq!(
        upward_imports("etcd", "use crate::{pki::{self, Name}, kubernetes,\n site::Site};"),
        ["kubernetes", "site"]
    );
    assert_eq!(upward_imports("pki", "crate::text::list(crate::host::Local)"), ["host"]);
}

#[test]
fn rules_touch_no_file_socket_environment_or_clock() {
    let outside =
        ["::fs", "std::env", "std::process", "Socket", "TcpStream", "tokio", "async ", "rustix", "::now()", "proxy::"];
    never_mention(&["rules"], &outside);
    never_mention(&["rules"], &["dyn Host", "Context", "files::read", "system_roots()"]);
}

#[test]
fn only_a_command_holds_the_report_and_only_the_command_line_knows_clap() {
    let below_commands = LAYERS[2..].concat().into_iter().filter(|folder| *folder != "report").collect::<Vec<_>>();
    never_mention(&below_commands, &["mut Report", "&Report", "Report::"]);
    never_mention(&LAYERS[1..].concat(), &["clap"]);
}
