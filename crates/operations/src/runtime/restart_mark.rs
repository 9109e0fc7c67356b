//! Having a kubelet restart a static Pod, with no tool on the host: its manifest gets an annotation
//! with the time.

use jiff::Timestamp;
use report::Source;

const ANNOTATION: &str = "kubeadm-etcd/restarted-at";
/// This ends each line that is ours.
const MARK: &str = " # by kubeadm-etcd";

/// Returns None unless `metadata` is a block that lines can be added to.
pub fn with_restart_mark(manifest: &str, now: Timestamp) -> Option<String> {
    let text = without_restart_mark(manifest);
    let pod = yaml::parse(&Source::new("", text.as_str()))
        .ok()?
        .documents
        .into_iter()
        .find(|document| !document.is_null())?;
    let annotations = pod
        .at("metadata.annotations")
        .and_then(|present| present.entries().first());
    let start = annotations
        .or(pod.get("metadata")?.entries().first())?
        .key
        .location
        .bytes()?
        .start;
    let line = text.get(..start)?.rfind('\n')? + 1;
    let indent = text.get(line..start)?;
    let end = if text.contains("\r\n") { "\r\n" } else { "\n" };
    let heading = if annotations.is_none() {
        format!("{indent}annotations:{MARK}{end}  ")
    } else {
        String::new()
    };
    let marked = format!(
        "{}{heading}{indent}{ANNOTATION}: \"{now}\"{MARK}{end}{}",
        text.get(..line)?,
        text.get(line..)?
    );
    let stream = yaml::parse(&Source::new("", marked.as_str()))
        .ok()
        .filter(|stream| stream.repeated_keys.is_empty())?;
    let is_annotated = stream.documents.iter().any(|pod| {
        pod.at("metadata.annotations")
            .is_some_and(|all| all.get(ANNOTATION).is_some())
    });
    (is_annotated && indent.trim().is_empty()).then_some(marked)
}

pub fn without_restart_mark(manifest: &str) -> String {
    manifest
        .split_inclusive('\n')
        .filter(|line| !line.trim_end().ends_with(MARK))
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_mark_changes_the_pod_and_nothing_else() {
        let times = [1, 2].map(|second| Timestamp::from_second(second).unwrap());
        for metadata in [
            "  name: etcd\n",
            "    annotations:\n        a: b\n    name: etcd\n",
            "  name: etcd\r\n",
        ] {
            let manifest = format!("# mine\nkind: Pod\nmetadata:\n{metadata}spec: {{}}\n");
            let first = with_restart_mark(&manifest, times[0]).unwrap();
            let second = with_restart_mark(&first, times[1]).unwrap();
            assert!(
                first != second && second.matches(ANNOTATION).count() == 1,
                "{second}"
            );
            assert_eq!(without_restart_mark(&second), manifest);
        }
        assert_eq!(
            with_restart_mark("kind: Pod\nmetadata: {name: etcd}\n", times[0]),
            None
        );
    }
}
