//! The API server's flags that bear on etcd.

use super::{CONFIG, MANIFEST, Node};

const REFUSED: [&str; 1] = ["error pod-flag"];

table! { Node::new() => Node::check;
    sound_values: [], "fits its key", |node| {
        node.extra_args("etcd-compaction-interval=1h30m watch-cache=T delete-collection-workers=0x10")
    };
    a_flag_of_another_subject: [], "fits its key", |node| node.extra_args("no-such-flag=1");
    a_misspelt_name: REFUSED, "write etcd-prefix", |node| node.extra_args("etcd-prefx=/a");
    an_unknown_name: REFUSED, "no flag --etcd-username", |node| node.extra_args("etcd-username=root");
    an_unknown_name_in_a_later_release: ["warning pod-flag", "note release-unknown"], "--help", |node| {
        node.edit(CONFIG, "v1.34.3", "v1.99.0");
        node.extra_args("etcd-username=root")
    };
    a_flag_that_is_gone: REFUSED, "write encryption-provider-config", |node| {
        node.extra_args("experimental-encryption-provider-config=/keys.yaml")
    };
    no_boolean: REFUSED, "true or false", |node| node.extra_args("watch-cache=yes");
    no_number: REFUSED, "not a whole number", |node| node.extra_args("default-watch-cache-size=1k");
    no_duration: REFUSED, "no Go duration", |node| node.extra_args("etcd-compaction-interval=1d");
    a_negative_timeout: REFUSED, "shorter than any request", |node| node.extra_args("etcd-healthcheck-timeout=-1s");
    an_old_backend: REFUSED, "write etcd3", |node| node.extra_args("storage-backend=etcd2");
    sizes_without_resources: REFUSED, "RESOURCE#SIZE", |node| node.extra_args("watch-cache-sizes=100");
    sizes_for_a_cache_that_is_off: [], "fits its key", |node| {
        node.extra_args("watch-cache-sizes=100 watch-cache=false")
    };
}

table! { Node::running() => Node::check_as_it_runs;
    a_flag_that_is_yet_to_come: REFUSED, "comes with 1.31", |node| {
        node.edit(MANIFEST, "v1.34.3", "v1.30.3");
        node.manifest_flag("--storage-initialization-timeout=1m")
    };
    two_values: ["warning pod-flag-repeated"], "takes this one", |node| {
        node.manifest_flag("--etcd-prefix=/a");
        node.manifest_flag("--etcd-prefix=/b")
    };
    one_value_twice: [], "fits its key", |node| node.manifest_flag("--etcd-cafile=/etc/etcd-tls/ca.crt");
    a_word_that_is_no_flag: REFUSED, "accepts only flags", |node| node.manifest_flag("etcd-prefix=/a");
    a_list_past_the_limit: ["error input-limit"], "longer than 128 KiB", |node| {
        node.manifest_flag(&format!("--etcd-servers={}", "a,".repeat(70_000)))
    };
    a_network_of_its_own: [], "the Pod's own network", |node| {
        node.edit(MANIFEST, "hostNetwork: true", "hostNetwork: false")
    };
}
