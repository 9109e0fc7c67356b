//! What only a member's `/metrics` page tells. Its counts start with the process.

use std::collections::BTreeMap;

use jiff::SignedDuration;

use super::Page;

#[derive(Clone, Debug, Default)]
pub struct Metrics {
    /// This differs once the member has restarted.
    pub process_start: Option<String>,
    /// This is measured by the member's own clock.
    pub uptime: SignedDuration,
    /// This is None if there is no quota, too.
    pub quota_bytes: Option<u64>,
    pub size_bytes: Option<u64>,
    pub used_bytes: Option<u64>,
    /// This says whose metrics these are. It is None for a proxy's own.
    pub member_id: Option<u64>,
    /// These are the members that it has a working Raft connection with.
    pub peers: Vec<u64>,
    /// These are the syncs of the write-ahead log, which every write waits for.
    pub syncs: Timings,
    /// The key is the peer's ID.
    pub round_trips: BTreeMap<u64, Timings>,
    /// The key is the peer's ID.
    pub received_bytes: BTreeMap<u64, u64>,
    /// The first leader counts too.
    pub leader_changes: u64,
    /// This counts the heartbeats that it sent late while it led.
    pub late_heartbeats: u64,
    /// This says how many revisions it keeps, if it has never dropped one.
    pub uncompacted_revisions: Option<u64>,
    pub open_files: Option<u64>,
    pub max_open_files: Option<u64>,
}

/// This is a histogram.
#[derive(Clone, Debug, Default)]
pub struct Timings {
    /// Each is a bound in seconds, with the number of times within it. The bounds rise to
    /// infinity.
    pub buckets: Vec<(f64, u64)>,
}

impl Timings {
    pub fn count(&self) -> u64 {
        self.buckets.last().map_or(0, |(_, within)| *within)
    }

    /// Returns how many are known to have taken longer.
    pub fn slower_than(&self, seconds: f64) -> u64 {
        let bucket = self.buckets.iter().find(|(bound, _)| *bound >= seconds);
        bucket.map_or(0, |(_, within)| self.count().saturating_sub(*within))
    }
}

/// This is one line of the page.
struct Sample<'a> {
    name: &'a str,
    labels: &'a str,
    value: &'a str,
}

impl<'a> Sample<'a> {
    fn parse(line: &'a str) -> Option<Self> {
        let (series, value) = line.rsplit_once(' ')?;
        let (name, labels) = series.split_once('{').unwrap_or((series, ""));
        Some(Self {
            name,
            labels,
            value,
        })
    }

    fn label(&self, name: &str) -> Option<&'a str> {
        self.labels.split(',').find_map(|label| {
            label
                .strip_prefix(name)?
                .strip_prefix("=\"")?
                .split('"')
                .next()
        })
    }

    fn id(&self, label: &str) -> Option<u64> {
        u64::from_str_radix(self.label(label)?, 16).ok()
    }

    fn whole(&self) -> Option<u64> {
        format!("{:.0}", self.value.parse::<f64>().ok()?)
            .parse()
            .ok()
    }

    fn bucket(&self) -> Option<(f64, u64)> {
        self.label("le")?.parse().ok().zip(self.whole())
    }
}

impl From<Page> for Metrics {
    fn from(page: Page) -> Self {
        let text = String::from_utf8_lossy(&page.body);
        let lines = text
            .lines()
            .filter(|line| line.starts_with("etcd_") || line.starts_with("process_"));
        let samples: Vec<_> = lines.filter_map(Sample::parse).collect();
        let named = |name: &'static str| samples.iter().filter(move |sample| sample.name == name);
        let whole = |name| named(name).next()?.whole();
        let ids = |name, label| {
            named(name)
                .filter(|it| it.value != "0")
                .filter_map(move |it| it.id(label))
        };
        let mut round_trips = BTreeMap::<_, Timings>::new();
        for sample in named("etcd_network_peer_round_trip_time_seconds_bucket") {
            if let Some((peer, bucket)) = sample.id("To").zip(sample.bucket()) {
                round_trips.entry(peer).or_default().buckets.push(bucket);
            }
        }
        let start = whole("process_start_time_seconds").and_then(|start| i64::try_from(start).ok());
        let seconds_up = page
            .date()
            .zip(start)
            .map(|(now, start)| now.as_second().saturating_sub(start).max(0));
        let syncs = named("etcd_disk_wal_fsync_duration_seconds_bucket").filter_map(Sample::bucket);
        Self {
            process_start: named("process_start_time_seconds")
                .next()
                .map(|sample| sample.value.to_owned()),
            uptime: SignedDuration::from_secs(seconds_up.unwrap_or(0)),
            quota_bytes: whole("etcd_server_quota_backend_bytes"),
            size_bytes: whole("etcd_mvcc_db_total_size_in_bytes"),
            used_bytes: whole("etcd_mvcc_db_total_size_in_use_in_bytes"),
            member_id: ids("etcd_server_id", "server_id").next(),
            peers: ids("etcd_network_active_peers", "Remote").collect(),
            syncs: Timings {
                buckets: syncs.collect(),
            },
            round_trips,
            received_bytes: named("etcd_network_peer_received_bytes_total")
                .filter_map(|sample| sample.id("From").zip(sample.whole()))
                .collect(),
            leader_changes: whole("etcd_server_leader_changes_seen_total").unwrap_or(0),
            late_heartbeats: whole("etcd_server_heartbeat_send_failures_total").unwrap_or(0),
            uncompacted_revisions: named("etcd_debugging_mvcc_compact_revision")
                .find(|sample| sample.value == "-1")
                .and_then(|_| whole("etcd_debugging_mvcc_current_revision")),
            open_files: whole("process_open_fds"),
            max_open_files: whole("process_max_fds"),
        }
    }
}

#[cfg(test)]
mod tests {
    use jiff::Timestamp;

    use super::*;

    #[test]
    fn a_page_in_prometheus_text() {
        let body = r#"# TYPE etcd_disk_wal_fsync_duration_seconds histogram
etcd_disk_wal_fsync_duration_seconds_bucket{le="0.128"} 1.2e+06
etcd_disk_wal_fsync_duration_seconds_bucket{le="1.024"} 1.200007e+06
etcd_disk_wal_fsync_duration_seconds_bucket{le="+Inf"} 1.20001e+06
etcd_network_active_peers{Local="a",Remote="b"} 1
etcd_network_active_peers{Local="a",Remote="c"} 0
etcd_network_peer_round_trip_time_seconds_bucket{To="b",le="0.1024"} 1
etcd_network_peer_round_trip_time_seconds_bucket{To="b",le="+Inf"} 5
etcd_server_id{server_id="a"} 1
etcd_server_leader_changes_seen_total NaN
process_max_fds 1.048576e+06
process_start_time_seconds 3.00012e+03
"#;
        let headers = [(
            http::header::DATE,
            "Thu, 01 Jan 1970 01:00:00 GMT".parse().unwrap(),
        )]
        .into_iter()
        .collect();
        let asked = Timestamp::UNIX_EPOCH;
        let received = Timestamp::UNIX_EPOCH;
        let metrics = Metrics::from(Page {
            status: http::StatusCode::OK,
            headers,
            body: body.into(),
            asked,
            received,
        });
        assert_eq!(
            [0.1, 1.0, 9.0].map(|seconds| metrics.syncs.slower_than(seconds)),
            [10, 3, 0]
        );
        assert_eq!(
            (
                metrics.round_trips[&0xb].slower_than(0.1),
                metrics.uptime.as_secs()
            ),
            (4, 600)
        );
        assert_eq!((metrics.member_id, metrics.peers), (Some(0xa), vec![0xb]));
        assert_eq!(
            (metrics.leader_changes, metrics.max_open_files),
            (0, Some(1 << 20))
        );
    }
}
