//! A proxy between the API server and etcd.

use kubeadm_config::pod::ApiServerPod;
use observe::external_etcd::Tunnel;
use rules::proxied;

use super::{CONFIG, MANIFEST, Node};
use crate::machine::Finds;
use crate::reported;

const PROXIED: [&str; 1] = ["warning etcd-proxied"];
const PROXY: &str = "http://proxy.example.test:3128";

impl Node {
    fn manifest_env(&self, variables: &str) {
        self.edit(
            MANIFEST,
            "    command:",
            &format!("    env: [{variables}]\n    command:"),
        );
    }
}

table! { Node::new() => Node::check;
    inherited: PROXIED, "to NO_PROXY before you run kubeadm", |node| node.export("HTTPS_PROXY", PROXY);
    inherited_in_lower_case: PROXIED, "https_proxy is set here", |node| node.export("https_proxy", PROXY);
    for_http_alone: [], "fits its key", |node| node.export("HTTP_PROXY", PROXY);
    with_the_network_exempt: [], "fits its key", |node| {
        node.export("HTTPS_PROXY", PROXY);
        node.export("NO_PROXY", "198.51.100.0/24")
    };
    with_one_member_left_out: PROXIED, "add 198.51.100.3 to", |node| {
        node.edit(CONFIG, "v1.34.3", "v1.33.3");
        node.export("HTTPS_PROXY", PROXY);
        node.export("NO_PROXY", "198.51.100.1,198.51.100.2")
    };
    with_a_slash_after_the_first_port: PROXIED, "end https://198.51.100.1:2379/ at its port", |node| {
        node.edit(CONFIG, "1:2379", "1:2379/");
        node.export("HTTPS_PROXY", PROXY);
        node.export("NO_PROXY", "198.51.100.0/24")
    };
    from_the_config: PROXIED, "in apiServer.extraEnvs", |node| {
        node.api_server(&format!("extraEnvs: [{{name: HTTPS_PROXY, value: '{PROXY}'}}]"))
    };
}

table! { Node::running() => Node::check_as_it_runs;
    in_the_manifest: PROXIED, "in the manifest's env", |node| {
        node.manifest_env(&format!("{{name: HTTPS_PROXY, value: '{PROXY}'}}"))
    };
    only_in_our_own_environment: [], "fits its key", |node| node.export("HTTPS_PROXY", PROXY);
    from_the_kubelet: [], "the kubelet fills in its variables", |node| {
        node.manifest_env("{name: HTTPS_PROXY, valueFrom: {fieldRef: {fieldPath: status.hostIP}}}")
    };
}

#[test]
fn a_proxy_is_an_error_only_if_it_refuses_every_endpoint() {
    let node = Node::running();
    node.manifest_env(&format!("{{name: HTTPS_PROXY, value: '{PROXY}'}}"));
    let pod = ApiServerPod::parse(&node.source(MANIFEST)).unwrap();
    for (refused, finding) in [(2, "warning etcd-proxied"), (3, "error etcd-proxied")] {
        let outcome = |index| {
            if index < refused {
                Err("answers 403".to_owned())
            } else {
                Ok(())
            }
        };
        let endpoints = pod.all_endpoints().cloned().enumerate();
        let tunnels: Vec<_> = endpoints
            .map(|(index, endpoint)| Tunnel {
                endpoint,
                outcome: outcome(index),
            })
            .collect();
        reported(proxied::check(&pod, &tunnels))
            .finds(&[finding])
            .says("the proxy answers 403");
    }
}
