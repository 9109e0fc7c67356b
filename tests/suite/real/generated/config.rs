//! Changes to the config's form.

use super::Aspect;
use super::setup::Route;

pub const FORM: Aspect = Aspect {
    name: "config",
    share: 35,
    sound: changes! { s;
        "v1beta3" if s.additions[Route::Config as usize].variables.is_empty() => s.is_v1beta3 = true;
        "CRLF" => s.edits.push(("\n", "\r\n"));
        "comments" => s.edits.push(("  external:\n", "  # local: {}\n  external: # three hosts\n"));
        "an unknown field" => s.edits.push(("etcd:\n", "team: platform\netcd:\n"));
        "a kubelet's document" => s.edits.push(("---\n", "---\napiVersion: kubelet.config.k8s.io/v1beta1\nkind: KubeletConfiguration\n---\n"));
        "a small pod subnet that is not divided" => s.edits.push((
            "etcd:\n",
            "networking: {podSubnet: 10.1.0.0/26}\ncontrollerManager: {extraArgs: [{name: allocate-node-cidrs, value: 'false'}]}\netcd:\n",
        ));
    },
    suspect: changes! { s;
        "a feature gate that is gone" ["config-value"] => s.edits.push(("etcd:\n", "featureGates: {EtcdLearnerMode: true}\netcd:\n"));
        "local etcd too" ["config-etcd-invalid"] => s.edits.push(("etcd:\n", "etcd:\n  local: {dataDir: /var/lib/etcd}\n"));
        "an API version that no release has" ["config-api-version"] => s.edits.push(("v1beta4", "v1"));
        "a certificate without its key" ["config-etcd-key", "config-etcd-invalid"] if s.has_pair() => s.edits.push(("    keyFile:", "    keyfile:"));
        "a relative path" ["config-etcd-invalid"] if s.has_pair() => s.edits.push(("caFile: /", "caFile: "));
        "a patches directory that is missing" ["pod-patch"] if !s.site.path("patches").exists() && s.story.iter().all(|it| !it.ends_with("Patch")) => {
            s.edits.push(("nodeRegistration:", "patches: {directory: /no-such-folder}\nnodeRegistration:"));
        };
    },
};
