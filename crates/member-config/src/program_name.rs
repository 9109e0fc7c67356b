//! What the name of a program or an image tells.

use std::path::Path;

use text::Version;

pub fn image_version(image: &str) -> Option<Version> {
    let (_, tag) = file_name(image).split('@').next()?.split_once(':')?;
    // A larger first number is a date or a build's number.
    tag.parse::<Version>()
        .ok()
        .filter(|version| (2..10).contains(&version.major))
}

/// Takes a program or an image, such as `/usr/bin/etcd`, `etcd-v3.5.9` or
/// `registry.k8s.io/etcd:3.5.16-0`.
pub fn is_etcd(path: &str) -> bool {
    let name = file_name(path).split([':', '@']).next().unwrap_or_default();
    name.strip_prefix("etcd").is_some_and(|rest| {
        let rest = rest.trim_start_matches(['-', '_', 'v']);
        ["", "amd64", "arm64"].contains(&rest) || rest.starts_with(|c: char| c.is_ascii_digit())
    })
}

pub fn file_name(path: &str) -> &str {
    Path::new(path)
        .file_name()
        .and_then(|name| name.to_str())
        .unwrap_or_default()
}
