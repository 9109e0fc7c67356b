//! The `etcd.external` section.

use std::collections::{BTreeSet, HashSet};
use std::path::PathBuf;

use etcd_client::CLIENT_PORT;
use net::{Endpoint, EndpointError, Scheme};
use report::codes::config;
use report::{Finding, Findings, Located, Location, Severity};

use super::fields::{self, Fields};
use super::release::KubernetesRelease;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FileSetting {
    Ca,
    Certificate,
    Key,
}

impl FileSetting {
    pub const ALL: [Self; 3] = [Self::Ca, Self::Certificate, Self::Key];

    /// Returns its key in the config.
    pub fn key(self) -> &'static str {
        ["caFile", "certFile", "keyFile"][self as usize]
    }

    /// Returns its flag on the API server.
    pub fn flag(self) -> &'static str {
        ["etcd-cafile", "etcd-certfile", "etcd-keyfile"][self as usize]
    }
}

#[derive(Clone, Debug)]
pub struct External {
    pub location: Location,
    /// These are the endpoints as they are written, valid or not.
    pub written: Vec<Located<String>>,
    pub(super) written_for_preflight: Vec<Located<String>>,
    /// These are the endpoints that can be dialled, each once.
    pub endpoints: Vec<Located<Endpoint>>,
    /// A kubeadm that knows this field asks these for `/version`.
    pub http_endpoints: Vec<Located<Endpoint>>,
    pub(super) files: [Option<Located<PathBuf>>; 3],
    /// This is false if a file setting was refused, so that what TLS would do is unknown.
    pub files_are_valid: bool,
    /// This is true if the API server's flags name the files, and not a config's section.
    pub is_set_by_flags: bool,
}

impl External {
    pub fn file(&self, setting: FileSetting) -> Option<&Located<PathBuf>> {
        self.files[setting as usize].as_ref()
    }

    /// Returns the setting's name as the user wrote it: `caFile`, or `--etcd-cafile`.
    pub fn name_of(&self, setting: FileSetting) -> String {
        if self.is_set_by_flags {
            format!("--{}", setting.flag())
        } else {
            setting.key().to_owned()
        }
    }

    /// Returns the endpoints for a comparison, in which order, repeats, case and a slash at the end
    /// do not count.
    pub fn endpoint_set(&self) -> BTreeSet<String> {
        let normal = |url: &Located<String>| {
            parse_endpoint(&url.value).map_or_else(|_| url.value.clone(), |url| url.to_string())
        };
        self.written.iter().map(normal).collect()
    }

    /// Tells whether both name the same endpoints and files.
    pub fn is_same_as(&self, other: &Self) -> bool {
        self.endpoint_set() == other.endpoint_set() && self.has_files_of(other)
    }

    /// Returns a section with no endpoint and no file.
    pub fn empty(location: &Location) -> Self {
        Self {
            location: location.clone(),
            written: Vec::new(),
            written_for_preflight: Vec::new(),
            endpoints: Vec::new(),
            http_endpoints: Vec::new(),
            files: [None, None, None],
            files_are_valid: true,
            is_set_by_flags: false,
        }
    }

    /// Returns a section with the same files, and no endpoint yet.
    pub fn with_same_files(&self, location: &Location) -> Self {
        let Self {
            files_are_valid,
            is_set_by_flags,
            ..
        } = *self;
        Self {
            files: self.files.clone(),
            files_are_valid,
            is_set_by_flags,
            ..Self::empty(location)
        }
    }

    /// Returns a copy that has these endpoints.
    pub fn with_endpoints(&self, urls: &[Endpoint]) -> Self {
        let endpoints: Vec<_> = urls
            .iter()
            .map(|url| Located::new(url.clone(), &self.location))
            .collect();
        let written: Vec<_> = endpoints
            .iter()
            .map(|url| url.clone().map(|url| url.to_string()))
            .collect();
        let mut moved = Self {
            written,
            endpoints,
            ..self.clone()
        };
        // kubeadm stores a copy of the endpoints as `httpEndpoints`, which must not go stale.
        let values = |urls: &[Located<String>]| {
            urls.iter()
                .map(|url| url.value.clone())
                .collect::<BTreeSet<_>>()
        };
        if !self.written.is_empty() && values(&self.written_for_preflight) == values(&self.written)
        {
            moved.written_for_preflight.clone_from(&moved.written);
            moved.http_endpoints.clone_from(&moved.endpoints);
        }
        moved
    }

    pub fn has_files_of(&self, other: &Self) -> bool {
        let paths = |external: &Self| {
            external
                .files
                .clone()
                .map(|file| file.map(|path| path.value))
        };
        paths(self) == paths(other)
    }

    pub fn set_file(&mut self, setting: FileSetting, path: Option<Located<PathBuf>>) {
        self.files[setting as usize] = path;
    }

    pub fn asked_by_preflight(&self) -> &[Located<Endpoint>] {
        if self.http_endpoints.is_empty() {
            &self.endpoints
        } else {
            &self.http_endpoints
        }
    }
}

/// Reads an endpoint as the API server does, which ignores a path.
pub fn parse_endpoint(text: &str) -> Result<Endpoint, EndpointError> {
    text.parse()
        .or_else(|error| match (&error, text.match_indices('/').nth(2)) {
            (EndpointError::Path, Some((path, _))) => text[..path].parse(),
            _ => Err(error),
        })
}

pub(super) fn read(fields: &mut Fields, path: &str, release: KubernetesRelease) -> External {
    let section = fields
        .node
        .get("etcd")
        .and_then(|etcd| etcd.entry("external"))
        .or_else(|| fields.node.entry("etcd"));
    let location = section
        .map_or(&fields.node.location, |entry| &entry.key.location)
        .clone();
    let key_path = |setting: FileSetting| format!("{path}.{}", setting.key());
    let given = FileSetting::ALL.map(|setting| fields.text(&key_path(setting)).is_some());
    let files =
        FileSetting::ALL.map(|setting| fields.parse(&key_path(setting), fields::absolute_path));
    let missing = match given {
        [_, true, false] => Some("certFile is set without keyFile"),
        [_, false, true] => Some("keyFile is set without certFile"),
        [false, true, true] => Some("certFile and keyFile are set without caFile"),
        _ => None,
    };
    if let Some(missing) = missing {
        fields.add(
            config::ETCD_INVALID
                .finding(
                    format!("{missing}, which kubeadm refuses"),
                    "set caFile, certFile and keyFile",
                )
                .at(&location),
        );
    }
    let written = fields.texts(&format!("{path}.endpoints"));
    if written.is_empty() {
        let message = "etcd.external has no endpoints, so the API server cannot start";
        fields.add(
            config::ETCD_INVALID
                .finding(message, "list each member's client URL under endpoints")
                .at(&location),
        );
    }
    let has_files = given.contains(&true);
    let endpoints = read_endpoints(fields, &written, has_files);
    let for_preflight = fields.texts(&format!("{path}.httpEndpoints"));
    if let Some(first) = for_preflight.first()
        && !release.is_at_least(35)
    {
        let message = "kubeadm 1.34.3 and earlier ignore httpEndpoints, and ask the endpoints for \
                       /version instead";
        fields.add(
            config::HTTP_ENDPOINTS
                .finding(message, "use a kubeadm that has the field, or remove it")
                .at(&first.location),
        );
    }
    External {
        location,
        http_endpoints: read_endpoints(fields, &for_preflight, false),
        written,
        written_for_preflight: for_preflight,
        endpoints,
        files_are_valid: missing.is_none()
            && files
                .iter()
                .zip(given)
                .all(|(file, given)| file.is_some() == given),
        files,
        is_set_by_flags: false,
    }
}

fn read_endpoints(
    fields: &mut Fields,
    written: &[Located<String>],
    has_files: bool,
) -> Vec<Located<Endpoint>> {
    let has_port =
        |url: &Located<String>| parse_endpoint(&url.value).is_ok_and(|url| url.port.is_some());
    let any_has_port = written.iter().any(has_port);
    let mut usable = Vec::new();
    let mut seen = HashSet::new();
    for Located {
        value: text,
        location,
    } in written
    {
        let mut add = |finding: Finding| fields.add(finding.at(location));
        let endpoint = match parse_endpoint(text) {
            Ok(endpoint) => endpoint,
            Err(EndpointError::UnixSocket) if !has_files => {
                fields.found.add(Findings::skipped(
                    format!("the etcd at {text}"),
                    "Unix sockets are not probed",
                ));
                continue;
            }
            Err(error) => {
                add(malformed_endpoint(text, &error));
                continue;
            }
        };
        let host = text
            .split(['/', ':'])
            .find(|part| part.eq_ignore_ascii_case(&endpoint.host.to_string()));
        if host.is_some_and(|host| {
            host.contains('_') && !host.contains(|c: char| c.is_ascii_lowercase())
        }) {
            add(config::ENDPOINT_PLACEHOLDER.finding(
                format!("the host of {text} looks like a placeholder"),
                "put the member's name or address there",
            ));
        }
        if has_files && endpoint.scheme == Scheme::Http {
            let fix = format!(
                "write {}, or remove caFile, certFile and keyFile",
                endpoint.with_scheme(Scheme::Https)
            );
            add(config::ENDPOINT.finding(
                format!(
                    "{text} is not https, which kubeadm refuses when certificate files are set"
                ),
                fix,
            ));
        } else if endpoint.port.is_none() {
            let message = format!("{text} has no port, and the API server does not assume one");
            let finding = config::ENDPOINT_PORT.finding(
                message,
                format!("write {}", endpoint.with_port(CLIENT_PORT)),
            );
            add(if any_has_port {
                finding
            } else {
                finding.with_severity(Severity::Error)
            });
        } else if seen.insert(endpoint.clone()) {
            usable.push(Located::new(endpoint, location));
        } else {
            let own = if endpoint.host.is_loopback() {
                ", and is this machine's own loopback"
            } else {
                ""
            };
            add(config::ENDPOINT_DUPLICATE.finding(
                format!("{text} is listed twice{own}"),
                "list each member once",
            ));
        }
    }
    usable
}

pub fn malformed_endpoint(text: &str, error: &EndpointError) -> Finding {
    let fix = match error {
        EndpointError::NoScheme if !text.is_empty() && !text.contains(['/', '@']) => {
            format!("write https://{text}")
        }
        EndpointError::UnbracketedIpv6 => {
            "put the address in brackets, as in https://[fd00::1]:2379".to_owned()
        }
        EndpointError::Several => "give each URL a list item of its own".to_owned(),
        _ => "write https://HOST:2379".to_owned(),
    };
    // What stands before an @ is a password.
    let shown = if text.contains('@') {
        "with a user name"
    } else {
        text
    };
    config::ENDPOINT.finding(format!("the endpoint {shown} {error}"), fix)
}
