//! Time and memory for thousands of findings, in every format.

use lab::Lab;

const FORMATS: [&str; 5] = ["text", "json", "sarif", "junit", "github"];
const CONFIG: &str = "apiVersion: kubeadm.k8s.io/v1beta4\nkind: ClusterConfiguration\n";
const MOST_MIB: f64 = 512.0;

/// `text` has ITEMS where the faults go, and `item` has N for a number.
struct Flood {
    faults: &'static str,
    command: &'static str,
    text: String,
    item: &'static str,
    /// Close to what the limits on input allow.
    most: usize,
}

fn floods() -> [Flood; 5] {
    let flood = |faults, command, text, item, most| Flood {
        faults,
        command,
        text,
        item,
        most,
    };
    let endpoints = format!("{CONFIG}etcd: {{external: {{endpoints: [ITEMS]}}}}");
    let pod = "kind: Pod\napiVersion: v1\nspec: {containers: [{command: [kube-apiserver, \
               '--etcd-servers=ITEMS']}]}";
    [
        flood(
            "unknown keys, a line each",
            "check",
            format!("{CONFIG}ITEMS"),
            "keyN: 1\n",
            49_000,
        ),
        flood(
            "bad endpoints, on one line",
            "check",
            endpoints.clone(),
            "hostN,",
            99_000,
        ),
        flood(
            "endpoints with a password, on one line",
            "check",
            endpoints,
            "'https://me:wordN@host',",
            99_000,
        ),
        flood(
            "bad items in one flag",
            "check",
            pod.to_owned(),
            "hN,",
            20_000,
        ),
        flood(
            "bad URLs in one setting",
            "members check",
            "ETCD_LISTEN_CLIENT_URLS=ITEMS".into(),
            ",http://hN:1",
            15_000,
        ),
    ]
}

pub fn print() {
    println!("\n| Faults | Findings | ms | Findings | ms | MiB |\n|---|---|---|---|---|---|");
    for Flood {
        faults,
        command,
        text,
        item,
        most,
    } in floods()
    {
        let lab = Lab::new();
        let [(few, short, _), (many, long, peak)] = [most / 10, most].map(|count| {
            let items: String = (0..count)
                .map(|index| item.replace('N', &index.to_string()))
                .collect();
            lab.write(
                "input",
                text.replace("ITEMS", items.trim_start_matches(',')),
            );
            let arguments = format!("{command} --config-only input");
            let run = lab.json(&arguments);
            assert!(
                run.findings().len() >= count,
                "{faults}: {:?}",
                run.findings().first()
            );
            let in_format =
                |format| lab.command(lab::program(), &format!("{arguments} -o {format}"));
            let measures =
                super::measure(&lab, FORMATS.map(in_format), run.status.unwrap(), 3, ":");
            let worst =
                |of: fn(&super::Measure) -> f64| measures.iter().map(of).fold(0.0, f64::max);
            (count, worst(|it| it.milliseconds), worst(|it| it.peak_mib))
        });
        println!("| {faults} | {few} | {short:.0} | {many} | {long:.0} | {peak:.0} |");
        assert!(peak < MOST_MIB);
    }
}
