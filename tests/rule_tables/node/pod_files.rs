//! What the API server's Pod sees of the host.

use super::{CONFIG, MANIFEST, Node};

const UNSEEN: [&str; 1] = ["error pod-file-unseen"];
const MISSING: [&str; 1] = ["error pod-file-missing"];

impl Node {
    fn move_etcd_files(&self, directory: &str) {
        for name in ["ca.crt", "client.crt", "client.key"] {
            self.copy(
                &format!("/etc/etcd-tls/{name}"),
                &format!("{directory}/{name}"),
            );
        }
        self.edit(CONFIG, "/etc/etcd-tls", directory);
    }

    /// The Pod reads `/audit/policy.yaml`, from the host's `/srv/audit`.
    fn mount_audit_policy(&self, path_type: &str) {
        let volume = format!(
            "{{name: audit, hostPath: /srv/audit, mountPath: /audit, pathType: {path_type}}}"
        );
        self.api_server(&format!(
            "extraArgs: [{{name: audit-policy-file, value: /audit/policy.yaml}}], extraVolumes: \
             [{volume}]"
        ));
    }
}

table! { Node::new() => Node::check;
    inside_certificates_dir: [], "fits its key", |node| node.move_etcd_files("/etc/kubernetes/pki/etcd");
    beside_certificates_dir: UNSEEN, "treats its directory as a part of", |node| {
        node.move_etcd_files("/etc/kubernetes/pki-etcd")
    };
    in_no_mount: UNSEEN, "apiServer.extraVolumes", |node| {
        node.write("/srv/policy.yaml", "");
        node.extra_args("audit-policy-file=/srv/policy.yaml")
    };
    by_a_relative_path: UNSEEN, "not an absolute path", |node| node.extra_args("audit-policy-file=policy.yaml");
    mounted_from_another_directory: [], "fits its key", |node| {
        node.write("/srv/audit/policy.yaml", "");
        node.mount_audit_policy("Directory")
    };
    only_at_the_pods_path: MISSING, "/srv/audit/policy.yaml on the host", |node| {
        node.write("/audit/policy.yaml", "");
        node.mount_audit_policy("DirectoryOrCreate")
    };
    in_a_volume_of_the_wrong_type: ["error pod-file-missing"; 2], "is a file, which its volume's type forbids", |node| {
        node.write("/srv/audit", "");
        node.mount_audit_policy("Directory")
    };
}

table! { Node::running() => Node::check_as_it_runs;
    a_mount_is_gone: UNSEEN, "add a hostPath volume for /etc/etcd-tls", |node| {
        node.edit(MANIFEST, "    - {name: etcd-certs-0, mountPath: /etc/etcd-tls}\n", "")
    };
    a_file_is_gone: MISSING, "--client-ca-file", |node| node.manifest_flag("--client-ca-file=/etc/etcd-tls/gone.crt");
    in_a_volume_that_is_not_the_hosts: [], "a volume that is not a hostPath", |node| {
        node.edit(MANIFEST, "hostPath: {path: /etc/etcd-tls}", "emptyDir: {}");
        node.append(MANIFEST, "  initContainers: [{name: fetch, image: fetch}]")
    };
    in_a_volume_that_nothing_fills: UNSEEN, "the emptyDir at /etc/etcd-tls", |node| {
        node.edit(MANIFEST, "hostPath: {path: /etc/etcd-tls}", "emptyDir: {}")
    };
}
