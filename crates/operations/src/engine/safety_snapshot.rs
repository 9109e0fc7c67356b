//! The snapshots in the cluster directory: one from before each change, and a recovery's copy of the
//! survivor.
//!
//! Each is encrypted to a key of its own. That key goes to the members' hosts, which hold the same
//! data anyway, so that the operator's machine holds nothing that opens it.

use std::path::{Path, PathBuf};

use etcd_data::{Identities, Metadata, NewKey, Recipients, Setback};
use host::Host;
use host::files::{self, Batch, FileMode};
use observe::ClusterState;
use report::codes::snapshot;
use report::{Finding, Fix, Severity, Source, Verb};
use rules::advice::Advice;
use rules::snapshot_source;
use secrecy::{ExposeSecret, SecretString};
use text::shell;

use super::Run;
use crate::cluster_dir::{
    ClusterDirectory, FileSet, SNAPSHOT_KEYS, SNAPSHOTS, plain_snapshots, read_key_file,
};
use crate::runtime::Transport;

const EXTENSION: &str = ".db.age";
const KEPT: usize = 5;

impl Run<'_> {
    /// Chooses the member as `snapshot save` does. Without a healthy one, no snapshot is saved.
    pub(super) fn save_snapshot(
        &mut self,
        state: &ClusterState,
        suspect: Option<&str>,
    ) -> Result<(), Finding> {
        let compared = self.observe_data(|name| Some(name) != suspect && state.is_healthy(name));
        let Some(source) =
            snapshot_source::choose(&compared, None).filter(|source| source.is_healthy())
        else {
            return Ok(());
        };
        // The change may be the very cure for members that differ, so a doubt about the snapshot
        // does not stop it.
        let doubts = snapshot_source::check(source, Advice::without_files(&compared)).list;
        self.summary.found.add(Vec::from_iter(
            doubts
                .into_iter()
                .map(|doubt| doubt.with_severity(Severity::Warning)),
        ));

        // A member that is down may be on a host that is down, and each call to it costs a timeout.
        let mut holders = self.members_in_hand();
        holders.retain(|name| state.is_healthy(name));
        let cluster = self.env.cluster;
        let saved = self.keep_snapshot(&holders, |target, recipients| {
            cluster.save_snapshot(source, target, recipients)
        })?;
        self.journal.snapshot = Some(saved);
        self.write(FileSet::new())
    }

    /// Has `save` write an encrypted snapshot, whose key goes to the hosts of `holders`. Returns its
    /// path, relative to the cluster directory.
    pub fn keep_snapshot(
        &mut self,
        holders: &[String],
        save: impl FnOnce(&Path, &Recipients) -> Result<(), Finding>,
    ) -> Result<PathBuf, Finding> {
        let relative = self.unused_path(SNAPSHOTS, EXTENSION)?;
        let target = self.cluster_dir.path.join(&relative);
        let NewKey {
            recipients,
            identities,
            secret,
        } = self.cluster_dir.recipients.with_new_key();
        // The key is stored first, so that no snapshot exists without it.
        let key_place = self.store_key(&secret, holders)?;
        self.snapshot_keys.extend(identities);
        save(&target, &recipients)?;

        self.summary
            .actions
            .push(Verb::Created.of(target.display()));
        self.summary.lines.push(format!(
            "The snapshot {} is encrypted. {key_place}",
            relative.display()
        ));
        self.prune_snapshots(&target)?;
        self.summary
            .found
            .add(plain_snapshots_note(self.env.host, &self.cluster_dir.path)?);
        Ok(relative)
    }

    /// Returns a sentence that says what opens the snapshot.
    fn store_key(&self, secret: &SecretString, holders: &[String]) -> Result<String, Finding> {
        // One host that refuses the key, as with a full disk, leaves the others.
        let store = |name: &String| {
            let file = self.data(name).ok()??.keep_snapshot_key(secret).ok()?;
            Some(format!(
                "{}:{}",
                self.deployment(name)?.host,
                file.display()
            ))
        };
        let places: Vec<_> = holders.iter().filter_map(store).collect();
        if let Some(first) = places.first() {
            let others = if places.len() > 1 {
                ", and on the other members' hosts"
            } else {
                ""
            };
            return Ok(format!("Its key is in {first}{others}."));
        }
        if !self.cluster_dir.recipients.is_empty() {
            return Ok("The identity that opens the CA's key opens it too.".to_owned());
        }

        let (host, file) = (self.env.host, self.cluster_dir.path.join(SNAPSHOT_KEYS));
        let earlier = host.text_if_present(&file)?;
        let mut batch = Batch::default();
        let keys = format!(
            "{}{}\n",
            earlier.as_ref().map_or("", |keys| keys.text()),
            secret.expose_secret()
        );
        batch.write(&file, keys, FileMode::Private);
        host.write(
            &host.compare(&batch, self.env.clock.now())?,
            &self.cluster_dir.path,
        )?;
        Ok(format!(
            "No member's host could take its key, so that is in {SNAPSHOT_KEYS}. With --ssh, or after members encrypt, no key stays here."
        ))
    }

    /// A snapshot stays while the cluster has less data than it holds.
    fn prune_snapshots(&mut self, newest: &Path) -> Result<(), Finding> {
        let host = self.env.host;
        let metadata_of = |snapshot: &Path| {
            serde_json::from_slice::<Metadata>(&host.read(&Metadata::path(snapshot)).ok()?).ok()
        };
        let directory = newest.with_file_name("");
        let mut files = host.list(&directory)?.unwrap_or_default();
        files.retain(|file| is_named_by_time(&file.name) && !newest.ends_with(&file.name));
        files.sort_by_key(|file| {
            std::cmp::Reverse(file.name.trim_end_matches(EXTENSION).to_owned())
        });
        let latest = metadata_of(newest);
        for file in files.iter().skip(KEPT - 1) {
            let old = directory.join(&file.name);
            let both = metadata_of(&old).zip(latest.as_ref());
            if both.is_none_or(|(old, latest)| Setback::between(&old, latest).is_none()) {
                host.remove(&old)?;
                host.remove(&Metadata::path(&old))?;
                self.summary.actions.push(Verb::Removed.of(old.display()));
            }
        }
        Ok(())
    }

    /// Returns the keys that may open a snapshot of the cluster directory.
    pub fn snapshot_identities(&self) -> Result<Identities, Finding> {
        let mut identities = snapshot_identities(
            &self.cluster_dir,
            &self.members_in_hand(),
            self.env.host,
            self.env.transport,
        )?;
        identities.extend(self.snapshot_keys.clone());
        Ok(identities)
    }
}

/// The operator may keep snapshots of their own here, under other names.
fn is_named_by_time(name: &str) -> bool {
    name.strip_suffix(EXTENSION).is_some_and(|stem| {
        stem.chars()
            .all(|c| c.is_ascii_digit() || "TZ-".contains(c))
    })
}

/// Collects the keys of the directory's snapshots, from the directory and from these members' hosts.
/// A host that cannot be read adds none, and the snapshot then does not open.
pub fn snapshot_identities(
    cluster_dir: &ClusterDirectory,
    members: &[String],
    host: &dyn Host,
    transport: &dyn Transport,
) -> Result<Identities, Finding> {
    let mut identities = cluster_dir.identities.clone();
    match read_key_file(host, &cluster_dir.path.join(SNAPSHOT_KEYS), &identities) {
        Ok(Some(keys)) => identities.add(&*files::utf8(&keys.path, keys.bytes()?)?)?,
        Ok(None) => {}
        // The identity may be meant for a snapshot from elsewhere.
        Err(closed) if closed.is(&snapshot::ENCRYPTED) => {}
        Err(damaged) => return Err(damaged),
    }
    let on_host = |name: &String| {
        let data = transport
            .data(&cluster_dir.deployment(cluster_dir.member(name)?))
            .ok()??;
        let mut found = Identities::default();
        found
            .add(&Source::new(
                name,
                data.snapshot_keys().ok()??.expose_secret(),
            ))
            .ok()?;
        Some(found)
    };
    for found in members.iter().filter_map(on_host) {
        identities.extend(found);
    }
    Ok(identities)
}

fn plain_snapshots_note(host: &dyn Host, directory: &Path) -> Result<Option<Finding>, Finding> {
    let plain = plain_snapshots(host, directory)?;
    let fix = Fix::from("remove those that you no longer need, or encrypt them: ")
        + format!(
            "kubeadm-etcd members encrypt --dir {} --encrypt-to RECIPIENT",
            shell(directory.display())
        );
    Ok((!plain.is_empty()).then(|| {
        let names = text::list(plain.iter().map(|file| file.display()));
        snapshot::PLAIN.finding(
            format!("these snapshots are not encrypted, and hold every Secret: {names}"),
            fix,
        )
    }))
}
