//! Seeded property tests of the readers.

use kubeadm_etcd_member_config::{
    Form, parse_environment_file, read_dotenv, read_engine_env_file, read_text,
};
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use report::Source;

fn config() -> Config {
    Config {
        cases: 400,
        rng_seed: RngSeed::Fixed(2379),
        failure_persistence: None,
        ..Config::default()
    }
}

fn token_of(text: &str, shell: bool) -> Option<String> {
    let members = read_text(text, Form::detect(text, shell)?).ok()?;
    Some(
        members
            .first()?
            .effective
            .text("initial-cluster-token")?
            .into_owned(),
    )
}

fn escaped(text: &str, special: &str) -> String {
    text.chars()
        .flat_map(|c| special.contains(c).then_some('\\').into_iter().chain([c]))
        .collect()
}

fn noise() -> impl Strategy<Value = String> {
    let pieces = [
        "ETCD_NAME",
        "ETCD_INITIAL_CLUSTER",
        "--name",
        "--listen-client-urls",
        "etcd",
        "export ",
        "=",
        ": ",
        " ",
        "\t",
        "\n",
        "\r\n",
        "\\",
        "\\\n",
        "\"",
        "'",
        "`",
        "$",
        "${",
        "$(",
        "}",
        ")",
        ":-",
        "#",
        ";",
        "%",
        "%H",
        ",",
        "é",
        "\u{a0}",
        "\u{feff}",
        "http://a:1",
        "\\x",
        ">",
        "&&",
        "if ",
        "sh -c ",
        "\nEnvironment=",
        "\nExecStart=",
        "-",
        "@",
        ":/",
        "<<END\n",
        "\nEND\n",
        "B=(",
        "${B[",
        "f() {",
        "case ",
        ";;",
        "|",
        "‹",
    ];
    prop::collection::vec(prop::sample::select(pieces.to_vec()), 0..30)
        .prop_map(|pieces| pieces.concat())
}

proptest! {
    #![proptest_config(config())]

    #[test]
    fn every_form_gives_back_a_quoted_value(value in "[ -~é\u{a0}]{1,24}") {
        let yaml = yaml::quote;
        let flag = format!("--initial-cluster-token={value}");
        let in_quotes = format!("ETCD_INITIAL_CLUSTER_TOKEN=\"{}\"\n", escaped(&value, "\"\\`$"));
        let in_unit = |text: &str| escaped(text, "\"\\").replace('%', "%%");
        let doubled = flag.replace('$', "$$");
        let forms = [
            (in_quotes.clone(), false),
            (in_quotes.replace('\n', "\r\n"), false),
            (in_quotes, true),
            (format!("etcd {}\n", text::shell(&flag)), false),
            (format!("docker run -d etcd {}\n", text::shell(&flag)), false),
            (format!("[Service]\nExecStart=/bin/etcd \"{}\"\n", in_unit(&doubled)), false),
            (format!("[Service]\nEnvironment=\"ETCD_INITIAL_CLUSTER_TOKEN={}\"\nExecStart=/bin/etcd\n", in_unit(&value)), false),
            (format!("initial-cluster-token: {}\n", yaml(&value)), false),
            (format!("kind: Pod\nspec:\n  containers:\n  - command: [etcd, {}]\n", yaml(&doubled)), false),
            (format!("services:\n  a:\n    command: [etcd, {}]\n", yaml(&doubled)), false),
        ];
        prop_assert_eq!(&read_dotenv(&format!("A=\"{}\"", escaped(&value, "\"\\$")))[0].1, &value);
        for (text, shell) in forms {
            prop_assert_eq!(token_of(&text, shell), Some(value.clone()), "{}", text);
        }
    }

    #[test]
    fn noise_is_read_to_its_end_and_leaves_an_earlier_setting_alone(noise in noise()) {
        let quoted = yaml::quote(&noise);
        let forms = [
            (format!("ETCD_INITIAL_CLUSTER_TOKEN=kept\n{noise}"), false),
            (format!("ETCD_INITIAL_CLUSTER_TOKEN=kept\n{noise}"), true),
            (format!("#!/bin/sh\ndocker run etcd:v3.5.0 --initial-cluster-token=kept {noise}"), false),
            (format!("#!/bin/sh\ncat >f \
                      <<END\nETCD_INITIAL_CLUSTER_TOKEN=kept\nETCD_LISTEN_PEER_URLS={noise}"), false),
            (format!("[Service]\nExecStart=/bin/etcd --initial-cluster-token=kept {noise}"), false),
            (format!("initial-cluster-token: kept\nname: {quoted}\ninitial-cluster: {quoted}"), false),
            (format!("kind: Pod\nspec:\n  containers:\n  - command: [etcd, \
                      --initial-cluster-token=kept, {quoted}]"), false),
            (format!("services:\n  a:\n    command: [etcd, --initial-cluster-token=kept, \
                      {quoted}]\n    environment: [{quoted}]\n    volumes: [{quoted}]"), false),
        ];
        // Noise with these can turn the file into another form, or replace the command.
        let is_plain = !["etcd", "ExecStart", "Environment"].iter().any(|word| noise.contains(word));
        for (text, shell) in forms {
            let token = token_of(&text, shell);
            prop_assert!(!is_plain || token.as_ref().is_none_or(|token| token == "kept"), "{:?} \
                from {}", token, text);
        }
        let by_docker = read_engine_env_file(&format!("A=kept\n{noise}"));
        prop_assert!(by_docker.contains(&("A".into(), "kept".into())));
        prop_assert_eq!(&read_dotenv(&format!("A=kept\n{noise}"))[0].1, "kept");
    }
}

/// Each result is what the parser of systemd 252 gave.
#[test]
fn environment_files_are_read_as_by_systemd() {
    let cases = [
        ("A=1 # x\n", "A=1 # x"),
        ("#c\\\nB=2\nA=1", "A=1"),
        ("C=\"a\" b \"c\" \n", "C=ab \"c\""),
        ("D=a\"b\"\n", "D=a\"b\""),
        ("E=\\ a\\ \n", "E= a "),
        ("F=\"x\\n\\$\"\n", "F=x\\n$"),
        ("G=a\\\r\nH=1\n", "G=a|H=1"),
        ("I=\"open\nJ=2\n", "I=open\nJ=2\n"),
    ];
    for (text, expected) in cases {
        let kept = parse_environment_file(&Source::new("f", text))
            .into_iter()
            .filter(|line| line.loss.is_none());
        let pairs: Vec<_> = kept
            .map(|line| format!("{}={}", line.name, line.value.text))
            .collect();
        assert_eq!(pairs.join("|"), expected);
    }
}
