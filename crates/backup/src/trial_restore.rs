//! Restores a snapshot with etcd's own programs, in a private directory, and reads from the result.

use std::path::Path;
use std::time::Duration;

use etcd_client::{CallError, Client};
use etcd_data::{SeedMember, Snapshot, Tool, ToolKind, damaged};
use host::files::{PartialFile, WriteError};
use host::{Host, HostError, Local, Room, Tether};
use report::{Finding, Findings, progress};
use tokio::time::{Instant, sleep};

const CHECK: &str = "a trial restore";
/// etcd sets this much aside for its log.
const LOG_BYTES: u64 = 256 << 20;
/// A start reads every key, which takes minutes at the largest quota.
const LONGEST_STEP: Duration = Duration::from_mins(10);
const POLL: Duration = Duration::from_millis(50);

/// `keys` is how many the snapshot holds by our own count.
pub(crate) async fn run(snapshot: &mut Snapshot, keys: u64) -> Result<Findings, Finding> {
    let host: &dyn Host = &Local::default();
    let header = snapshot.header()?;
    let Some(version) = header.cluster_version else {
        return Ok(Findings::skipped(
            CHECK,
            "the snapshot does not say which release of etcd it is from",
        ));
    };
    let find = |kind: ToolKind| {
        Ok::<_, HostError>(
            Tool::find(host, kind, &kind.to_string())?.filter(|tool| tool.fits(version)),
        )
    };
    let (Some(etcdutl), Some(etcd)) = (find(ToolKind::Etcdutl)?, find(ToolKind::Etcd)?) else {
        return Ok(Findings::skipped(
            CHECK,
            format!("PATH has no etcd and etcdutl for etcd 3.{}", version.minor),
        ));
    };
    let temporary = std::env::temp_dir();
    let needed = snapshot
        .length
        .saturating_mul(1 + u64::from(snapshot.is_encrypted))
        .saturating_add(LOG_BYTES);
    if !matches!(host.room(&temporary)?, Some(Room::Free { for_others, .. }) if for_others >= needed)
    {
        let reason = format!(
            "it needs {} in {}; TMPDIR names another directory",
            text::size(needed),
            temporary.display()
        );
        return Ok(Findings::skipped(CHECK, reason));
    }

    let _waiting = progress::waiting("restoring the snapshot as a test");
    let failed = |error| WriteError::io(&temporary, error);
    let top = tempfile::Builder::new()
        .prefix("kubeadm-etcd-")
        .tempdir()
        .map_err(failed)?;
    let _removal = Tether::removing(top.path()).map_err(failed)?;
    let scratch = top.path().join("private");
    host.create_private_dir(&scratch)?;
    let mut decrypted = PartialFile::start(&scratch)?;
    let plain = if snapshot.is_encrypted {
        snapshot.copy_to(&mut decrypted).map_err(failed)?;
        decrypted.path()
    } else {
        &snapshot.path
    };
    let member = SeedMember {
        name: "trial".to_owned(),
        peer_urls: vec!["http://127.0.0.1:2380".to_owned()],
        token: "trial".to_owned(),
    };
    let data = scratch.join("data");
    let revision = header.revision.saturating_add(1);
    match etcdutl.restore(
        host,
        plain,
        &member,
        revision.saturating_sub(header.last_row),
        &data,
        LONGEST_STEP,
    ) {
        Err(HostError::Failed { reason, .. }) => {
            return Err(damaged(
                &snapshot.path,
                format!("etcdutl cannot restore it: {reason}"),
            ));
        }
        other => other?,
    }

    let (_etcd, socket) = etcd.serve(&data).map_err(failed)?;
    let done = format!("etcd {} has restored it", etcd.version);
    match count_keys(&socket, host).await {
        Err(error) if error.is_denied() => Ok(Findings::passed(format!(
            "{done}, and requires a login, as the cluster did"
        ))),
        Err(error) => Err(damaged(
            &snapshot.path,
            format!(
                "etcd cannot serve it: {}",
                last_words(&data, host).unwrap_or(error.to_string())
            ),
        )),
        // A key whose lease has just ended raises the revision.
        Ok((count, now)) if now < revision || (now == revision && count != keys) => Err(damaged(
            &snapshot.path,
            format!(
                "it holds {keys} keys, and once restored etcd serves {count}, at revision {now}"
            ),
        )),
        Ok((count, _)) => Ok(Findings::passed(format!(
            "{done}, and serves {}",
            text::count(count as usize, "key")
        ))),
    }
}

/// Also returns the revision of that count.
async fn count_keys(socket: &Path, host: &dyn Host) -> Result<(u64, i64), CallError> {
    let deadline = Instant::now() + LONGEST_STEP;
    loop {
        let counted = async {
            Client::on_socket(socket, Duration::from_secs(5))
                .await?
                .count_all_keys()
                .await
        };
        match counted.await {
            Err(error)
                if !error.is_denied()
                    && Instant::now() < deadline
                    && last_words(&socket.with_file_name(""), host).is_none() =>
            {
                sleep(POLL).await;
            }
            other => {
                return other.map(|answer| (answer.count.unsigned_abs(), answer.header.revision));
            }
        }
    }
}

/// Returns None for as long as etcd has not given up.
fn last_words(data: &Path, host: &dyn Host) -> Option<String> {
    let log = host.read(&data.join("etcd.log")).ok()?;
    let is_fatal = |line: &&str| {
        ["panic: ", "fatal error: ", r#"{"level":"fatal""#]
            .iter()
            .any(|start| line.starts_with(start))
    };
    Some(
        String::from_utf8_lossy(&log)
            .lines()
            .find(is_fatal)?
            .chars()
            .take(400)
            .collect(),
    )
}
