//! `certs check-expiration`: a node's part of `check-expiration`, in the columns and the JSON
//! fields that scripts for kubeadm read.

use host::{Context, Depth};
use jiff::{SignedDuration, Timestamp};
use kubeadm_config::certs::{Ca, Leaf, PemFile};
use observe::expiry::{Inventory, Row};
use report::{Report, Severity, table};
use serde_json::{Value, json};
use text::DAY;

use super::check_expiration::sample;
use super::this_node::ThisNode;

const EXTERNAL_CA: &str = "external-etcd-ca";

struct Line<'a> {
    name: String,
    /// This is None if the node does not have it.
    row: Option<&'a Row>,
    /// This is the name of a leaf's CA.
    ca: Option<&'static str>,
    is_externally_managed: bool,
}

pub async fn run(ThisNode { cluster, pod, .. }: &ThisNode, context: &Context, report: &mut Report) {
    let now = context.now;
    let mut inventory = Inventory::default();
    inventory
        .add_node(
            cluster,
            pod,
            &Context {
                depth: Depth::Offline,
                ..context.clone()
            },
        )
        .await;
    let Inventory { rows, gaps } = inventory;
    report.add(gaps.list);
    // kubeadm exits 0, and a script's next line is often the renewal.
    let ending = rows
        .iter()
        .flat_map(|row| rules::expiry::check(std::slice::from_ref(row), DAY * 30, now));
    report.add(
        ending
            .map(|finding| finding.with_severity(Severity::Warning))
            .collect::<Vec<_>>(),
    );
    report.measure(rows.iter().map(sample));

    let row = |name: &str| rows.iter().find(|row| row.name == name);
    let line = |name: String, ca, is_externally_managed| Line {
        row: row(&name),
        name,
        ca,
        is_externally_managed,
    };
    let is_keyless =
        |ca: Ca| PemFile::in_pki(&*context.host, cluster, ca.stem(), "key").is_missing();
    let of_leaf = |leaf: Leaf| match leaf.ca() {
        Ca::Etcd if !cluster.has_local_etcd() => line(leaf.name(), Some(EXTERNAL_CA), true),
        ca => line(leaf.name(), Some(ca.name()), is_keyless(ca)),
    };
    let mut leaves: Vec<_> = Leaf::of_node(cluster, pod)
        .into_iter()
        .map(of_leaf)
        .collect();
    let mut cas: Vec<_> = Ca::all_of(cluster)
        .iter()
        .map(|&ca| line(ca.name().into(), None, is_keyless(ca)))
        .collect();
    cas.extend(row(EXTERNAL_CA).map(|row| line(row.name.clone(), None, true)));
    for (field, lines) in [
        ("certificates", &mut leaves),
        ("certificateAuthorities", &mut cas),
    ] {
        lines.sort_by(|one, other| one.name.cmp(&other.name));
        report.set(
            field,
            lines.iter().map(|line| line.json(now)).collect::<Vec<_>>(),
        );
    }
    let header = [
        "CERTIFICATE",
        "EXPIRES",
        "RESIDUAL TIME",
        "CERTIFICATE AUTHORITY",
        "EXTERNALLY MANAGED",
    ];
    report.say_all(table(
        header,
        &leaves
            .iter()
            .map(|line| line.cells(now))
            .collect::<Vec<_>>(),
    ));
    report.say("");
    let of_cas = cas
        .iter()
        .map(|line| line.cells(now))
        .map(|[name, end, left, _, managed]| [name, end, left, managed]);
    let header = [
        "CERTIFICATE AUTHORITY",
        "EXPIRES",
        "RESIDUAL TIME",
        "EXTERNALLY MANAGED",
    ];
    report.say_all(table(header, &of_cas.collect::<Vec<_>>()));
}

impl Line<'_> {
    fn cells(&self, now: Timestamp) -> [String; 5] {
        let Some(row) = self.row else {
            return [&format!("!MISSING! {}", self.name), "", "", "", ""].map(str::to_owned);
        };
        [
            self.name.clone(),
            row.certificate
                .not_after
                .strftime("%b %d, %Y %H:%M UTC")
                .to_string(),
            residual_time(row.left(now)),
            self.ca.unwrap_or_default().to_owned(),
            if self.is_externally_managed {
                "yes"
            } else {
                "no"
            }
            .to_owned(),
        ]
    }

    fn json(&self, now: Timestamp) -> Value {
        let mut entry = json!({
            "name": self.name,
            "expirationDate": self.row.map(|row| row.certificate.not_after.to_string()),
            "residualTime": self.row.map_or(0, |row| row.left(now).as_secs()),
            "externallyManaged": self.row.is_some() && self.is_externally_managed,
            "missing": self.row.is_none(),
        });
        if let (Some(ca), Some(_)) = (self.ca, self.row) {
            entry["caName"] = ca.into();
        }
        entry
    }
}

/// Formats a time as Kubernetes prints an age.
fn residual_time(left: SignedDuration) -> String {
    let [second, minute, hour, day, year] = [
        (1, 's'),
        (60, 'm'),
        (3600, 'h'),
        (86_400, 'd'),
        (365 * 86_400, 'y'),
    ];
    // Each row has a bound, the unit to print below it, and the unit for the rest.
    let steps = [
        (2, minute, second, None),
        (10, minute, minute, Some(second)),
        (3, hour, minute, None),
        (8, hour, hour, Some(minute)),
        (2, day, hour, None),
        (8, day, day, Some(hour)),
        (2, year, day, None),
        (8, year, year, Some(day)),
    ];
    let left = left.as_secs();
    if left < 0 {
        return "<invalid>".to_owned();
    }
    let step = steps
        .into_iter()
        .find(|(count, (size, _), ..)| left < count * size);
    let ((size, unit), finer) = step.map_or((year, None), |(.., unit, finer)| (unit, finer));
    let rest = finer
        .map(|(finer, unit)| (left % size / finer, unit))
        .filter(|(count, _)| *count > 0);
    format!(
        "{}{unit}{}",
        left / size,
        rest.map_or(String::new(), |(count, unit)| format!("{count}{unit}"))
    )
}
