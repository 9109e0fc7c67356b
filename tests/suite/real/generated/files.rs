//! Changes to the API server's three etcd files: what they hold, and where they lie.

use lab::{Ca, Leaf};
use rcgen::ExtendedKeyUsagePurpose as Usage;

use super::Aspect;
use super::etcd::USER;
use super::setup::SetUp;

pub const CONTENTS: Aspect = Aspect {
    name: "files",
    share: 45,
    sound: changes! { s;
        "a client with a day left" if s.has_pair() => s.site.client(client().valid(-9, 1));
        "a client without usages" if s.has_pair() => s.site.client(client().usages(&[]));
        "an Ed25519 client" if s.has_pair() => s.site.client(client().key(&rcgen::PKCS_ED25519));
        "a P-384 client" if s.has_pair() => s.site.client(client().key(&rcgen::PKCS_ECDSA_P384_SHA384));
        "a client with its intermediate" if s.has_pair() => {
            let issuing = Leaf::authority("issuing").signed_by(Some(&s.site.ca));
            s.site.client_pair(&issuing.issue(client()).followed_by(&issuing));
        };
        "a bundle with an expired stranger" if s.has_pair() => {
            let stranger = Leaf::authority("old-ca").valid(-90, -9).signed_by(None);
            s.site.write("tls/ca.crt", stranger.pem().to_owned() + s.site.ca.pem());
        };
        "CRLF" if s.has_pair() => s.site.sh(r"sed -i 's/\r*$/\r/' tls/*");
        "the key after the certificate too" if s.has_pair() => s.site.sh("cat tls/client.key >> tls/client.crt");
        "a key in SEC 1" if s.has_pair() => s.site.sh("openssl ec -in tls/client.key -out key 2>&1; mv key tls/client.key");
    },
    suspect: changes! { s;
        "an expired client" ["cert-expired"] if s.is_asked_for_pair() => s.site.client(client().valid(-9, -1));
        "a client that is not yet valid" ["cert-not-yet-valid"] if s.is_asked_for_pair() => s.site.client(client().valid(2, 99));
        "a client with serverAuth alone" ["cert-usage"] if s.is_asked_for_pair() => s.site.client(client().usages(&[Usage::ServerAuth]));
        "a client from another CA" ["cert-untrusted", "etcd-client-cert-rejected"] if s.has_pair() => s.site.client_pair(&Ca::new("other-ca").issue(client()));
        "a client without its intermediate" ["cert-untrusted", "etcd-client-cert-rejected"] if s.has_pair() => {
            s.site.client_pair(&Leaf::authority("issuing").signed_by(Some(&s.site.ca)).issue(client()));
        };
        "another CA of the same name" ["etcd-server-untrusted", "cert-untrusted"] if s.has_pair() => s.site.write("tls/ca.crt", Ca::new("etcd-ca").pem());
        "another certificate's key" ["key-mismatch"] if s.has_pair() => s.site.write("tls/client.key", s.site.ca.issue(client()).key);
        "an empty key" ["file-format"] if s.has_pair() => s.site.write("tls/client.key", "");
        "a key with explicit curve parameters" ["file-format"] if s.has_pair() => {
            s.site.sh("openssl ec -in tls/client.key -param_enc explicit -out key 2>&1; mv key tls/client.key");
        };
        "no client certificate" ["etcd-client-cert-required"] if s.has_pair() => s.files.truncate(1);
    },
};

pub const PLACES: Aspect = Aspect {
    name: "places",
    share: 60,
    sound: changes! { s;
        "in certificatesDir" if s.has_pair() => s.move_to(["pki/etcd-ca.crt", "pki/etcd-client.crt", "pki/etcd-client.key"]);
        "under kubeadm's names" if s.has_pair() => {
            s.move_to(["pki/etcd/ca.crt", "pki/apiserver-etcd-client.crt", "pki/apiserver-etcd-client.key"]);
        };
        "in three directories" if s.has_pair() => s.move_to(["trust/ca.pem", "public/client.pem", "private/client.pem"]);
        "in nested directories" if s.has_pair() => s.move_to(["ssl/ca.pem", "ssl/client/cert.pem", "ssl/client/keys/key.pem"]);
        "in a directory with a space" if s.has_pair() => s.move_to(["my tls/ca.crt", "my tls/client.crt", "my tls/client.key"]);
        "in a directory that is a link" if s.has_pair() => s.site.sh("mv tls vault; ln -s vault tls");
        "links within the directory" if s.has_pair() => s.link("tls/v1", "v1");
        "links into certificatesDir" if s.has_pair() => s.link("pki/store", &s.site.at("pki/store"));
        "relative links into certificatesDir" if s.has_pair() => s.link("pki/store", "../pki/store");
        "links into a volume" if s.has_pair() => {
            s.link("vault", &s.site.at("vault"));
            s.mount("vault", &s.site.at("vault"), "Directory");
        };
        "beside certificatesDir, with a volume" if s.has_pair() => {
            s.move_to(["pki-etcd/ca.crt", "pki-etcd/client.crt", "pki-etcd/client.key"]);
            s.mount("pki-etcd", &s.site.at("pki-etcd"), "DirectoryOrCreate");
        };
    },
    suspect: changes! { s;
        "beside certificatesDir" ["pod-file-unseen"] if s.has_pair() => s.move_to(["pki-etcd/ca.crt", "pki-etcd/client.crt", "pki-etcd/client.key"]);
        "in directories whose names start alike" ["pod-file-unseen"] if s.has_pair() => s.move_to(["ssl/ca.crt", "ssl-own/client.crt", "ssl-own/client.key"]);
        "links out of the directory" ["pod-file-unseen"] if s.has_pair() => s.link("vault", &s.site.at("vault"));
        "relative links out of the directory" ["pod-file-unseen"] if s.has_pair() => s.link("vault", "../vault");
        "links into a volume that is mounted elsewhere" ["pod-file-unseen"] if s.has_pair() => {
            s.link("vault", &s.site.at("vault"));
            s.mount("vault", "/vault", "Directory");
        };
        "links that pass through an unmounted link" ["pod-file-unseen"] if s.has_pair() => {
            s.link("pki/store", &s.site.at("current"));
            s.site.sh("ln -s pki/store current");
        };
        "absolute links within a directory that is a link" ["pod-file-unseen"] if s.has_pair() => {
            s.link("tls/v1", &s.site.at("vault/v1"));
            s.site.sh("mv tls vault; ln -s vault tls");
        };
        "the key is missing" ["file-missing"] if s.has_pair() => s.site.remove("tls/client.key");
    },
};

fn client() -> Leaf {
    Leaf::client(USER)
}

impl SetUp {
    fn is_asked_for_pair(&self) -> bool {
        self.has_pair() && !self.story[0].contains("no certificate")
    }

    fn move_to(&mut self, places: [&str; 3]) {
        for (file, place) in self.files.iter_mut().zip(places) {
            let moved = self.site.write(place, std::fs::read(&file).unwrap());
            std::fs::remove_file(std::mem::replace(file, moved)).unwrap();
        }
    }

    /// Moves the files to a directory, and leaves links that reach it as `spelt`.
    fn link(&self, directory: &str, spelt: &str) {
        self.site.sh(&format!(
            "mkdir {directory}; for name in ca.crt client.crt client.key; do mv tls/$name \
             {directory}; ln -s {spelt}/$name tls; done"
        ));
    }
}
