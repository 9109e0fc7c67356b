//! A small file from an https server that the system's roots vouch for.

use std::sync::Arc;
use std::time::Duration;

use ureq::tls::{Certificate, RootCerts, TlsConfig};
use ureq::{Agent, Proxy};

const MAX_BYTES: u64 = 4 << 20;

/// Follows redirects that stay on https.
pub fn download(url: &str, timeout: Duration) -> Result<Vec<u8>, String> {
    let uri: http::Uri = url.parse().map_err(|_| "it is not a URL")?;
    let proxy = super::proxy::for_uri(&uri)
        .map(|proxy| Proxy::new(&proxy))
        .transpose();
    let roots: Vec<_> = pki::system_roots()
        .iter()
        .map(|root| Certificate::from_der(&root.der).to_owned())
        .collect();
    let tls = TlsConfig::builder()
        .root_certs(RootCerts::new_with_certs(&roots))
        .unversioned_rustls_crypto_provider(
            Arc::new(rustls::crypto::aws_lc_rs::default_provider()),
        );
    let config = Agent::config_builder()
        .https_only(true)
        .timeout_global(Some(timeout))
        .proxy(proxy.map_err(|_| "HTTPS_PROXY is not an http or https URL")?)
        .tls_config(tls.build());
    let response = config.build().new_agent().get(uri).call();
    response
        .and_then(|response| {
            response
                .into_body()
                .with_config()
                .limit(MAX_BYTES)
                .read_to_vec()
        })
        .map_err(|error| {
            match error {
                // Its own words would repeat the URL, whose query may hold a secret.
                ureq::Error::RequireHttpsOnly(_) => {
                    "it redirects to a URL that is not https".to_owned()
                }
                other => other.to_string(),
            }
        })
}
