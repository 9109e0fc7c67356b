//! Every finding code, by subject, with its explanation. `explain` and docs/reference/codes.md are made from
//! these.

use crate::Code;

/// Declares each code as `NAME = Severity "code": "what it means" => "how to fix it";` and lists
/// them in `ALL`.
macro_rules! codes {
    ($($constant:ident = $severity:ident $name:literal: $meaning:literal => $remedy:literal;)*) => {
        $(pub static $constant: crate::Code = crate::Code {
            name: $name,
            severity: crate::Severity::$severity,
            meaning: $meaning,
            remedy: $remedy,
        };)*
        pub(super) static ALL: &[&crate::Code] = &[$(&$constant),*];
    };
}

pub mod cert;
pub mod change;
pub mod cluster;
pub mod config;
pub mod control_plane;
pub mod encryption;
pub mod etcd;
pub mod general;
pub mod member;
pub mod pod;
pub mod snapshot;
pub mod startup;

pub fn by_subject() -> [(&'static str, &'static [&'static Code]); 12] {
    [
        ("Calls and files", general::ALL),
        ("The kubeadm config", config::ALL),
        ("The API server's Pod", pod::ALL),
        ("The running control plane", control_plane::ALL),
        ("Certificates and keys", cert::ALL),
        ("The running etcd", etcd::ALL),
        ("Encryption at rest", encryption::ALL),
        ("The Kubernetes cluster and joins", cluster::ALL),
        ("etcd members' settings", member::ALL),
        ("Members that will not start", startup::ALL),
        ("Cluster directories and rolling changes", change::ALL),
        ("Snapshots and repairs", snapshot::ALL),
    ]
}

pub fn all() -> impl Iterator<Item = &'static Code> {
    by_subject()
        .into_iter()
        .flat_map(|(_, codes)| codes.iter().copied())
}

pub fn find(name: &str) -> Result<&'static Code, String> {
    all().find(|code| code.name == name).ok_or_else(|| {
        match text::closest(name, all().map(|code| code.name)) {
            Some(meant) => format!("no finding has this code; did you mean {meant}?"),
            None => "no finding has this code; `kubeadm-etcd explain` lists them".to_owned(),
        }
    })
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    #[test]
    fn codes_are_unique_and_explained() {
        let mut seen = HashSet::new();
        for code in super::all() {
            assert!(seen.insert(code.name), "{} is declared twice", code.name);
            assert!(
                code.name
                    .chars()
                    .all(|c| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-'),
                "{}",
                code.name
            );
            assert!(
                code.meaning.ends_with('.') && code.remedy.ends_with('.'),
                "{} needs whole sentences",
                code.name
            );
        }
    }
}
