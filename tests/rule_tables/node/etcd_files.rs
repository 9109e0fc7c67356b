//! `caFile`, `certFile` and `keyFile`.

use base64::Engine;

use super::{CA_FILE, CERT_FILE, CONFIG, KEY_FILE, Node, pki};
use crate::Leaf;

impl Node {
    fn mangle_ca(&self, mangle: impl Fn(&str) -> String) {
        self.write(CA_FILE, mangle(self.etcd_ca.pem()));
    }
}

table! { Node::new() => Node::check;
    no_ca: ["error file-missing"], "caFile", |node| node.remove(CA_FILE);
    no_certificate: ["error file-missing"], "certFile", |node| node.remove(CERT_FILE);
    no_key: ["error file-missing"], "keyFile", |node| node.remove(KEY_FILE);
    another_key: ["error key-mismatch"], "keyFile", |node| node.write(KEY_FILE, crate::new_ca("other").pair.key);
    a_key_for_the_ca: ["error file-swapped"], "holds a private key", |node| node.copy(KEY_FILE, CA_FILE);
    a_key_that_all_may_read: ["warning key-mode"], "chmod", |node| node.change(KEY_FILE, |file| file.mode = 0o644);
    certificate_and_key_in_one_file: [], "fits its key", |node| {
        node.append(CERT_FILE, &node.read(KEY_FILE));
        node.edit(CONFIG, KEY_FILE, CERT_FILE)
    };
    the_cas_key_beside_it: ["warning etcd-ca-key-on-node"], "rm /etc/etcd-tls/ca.key", |node| {
        node.write("/etc/etcd-tls/ca.key", &node.etcd_ca.pair.key)
    };
    another_cas_key_beside_it: [], "fits its key", |node| node.write("/etc/etcd-tls/ca.key", crate::new_ca("other").pair.key);
    the_kubernetes_ca_signs_for_etcd: ["warning etcd-ca-key-on-node"], "signs for etcd too", |node| {
        node.ca.pair.write(node, &pki("ca"));
        node.write(CA_FILE, node.ca.pem());
        node.client_pair(node.ca.issue(Leaf::client("client")))
    };

    lines_that_end_in_spaces_and_crlf: [], "fits its key", |node| node.mangle_ca(|pem| pem.replace('\n', " \t\r\n"));
    lines_that_end_in_cr: ["error file-format"], "CR alone", |node| node.mangle_ca(|pem| pem.replace('\n', "\r"));
    escaped_lines: ["error file-format"], "shares a line", |node| node.mangle_ca(|pem| pem.replace('\n', "\\n"));
    indented_lines: ["error file-format"], "indented", |node| {
        node.mangle_ca(|pem| format!("  {}", pem.replace('\n', "\n  ")))
    };
    a_non_breaking_space: ["error file-format"], "base64 is damaged", |node| {
        node.mangle_ca(|pem| pem.replacen('\n', "\n\u{a0}", 1))
    };
    cut_short: ["error file-format"], "no END line", |node| node.mangle_ca(|pem| pem[..pem.len() / 2].to_owned());
    encoded_once_more: ["error file-format"], "base64 -d", |node| {
        node.mangle_ca(|pem| base64::engine::general_purpose::STANDARD.encode(pem))
    };
    in_utf_16: ["error file-format"], "UTF-16", |node| {
        let units = "\u{feff}".encode_utf16().chain(node.etcd_ca.pem().encode_utf16());
        node.write(CA_FILE, units.flat_map(u16::to_le_bytes).collect::<Vec<_>>())
    };
}
