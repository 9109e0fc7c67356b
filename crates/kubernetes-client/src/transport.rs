//! How requests get to the API server: from this machine, or from a node through ssh.

use std::time::Duration;

use http::Uri;
use hyper_util::client::legacy::Client;
use hyper_util::rt::{TokioExecutor, TokioIo};
use kube::client::ConfigExt;
use net::{DialError, Dialer, Socket};
use tokio::time::Instant;
use tower::{BoxError, ServiceBuilder};

#[derive(Clone, Debug)]
pub struct Reach {
    pub dialer: Dialer,
    /// This is for each request.
    pub timeout: Duration,
}

impl Reach {
    pub(super) fn client(&self, config: kube::Config) -> Result<kube::Client, kube::Error> {
        // kube connects to a proxy by itself, and the proxy then finds the way.
        if self.dialer.is_direct() || config.proxy_url.is_some() {
            return kube::Client::try_from(config);
        }
        // kube's TLS goes by the process's default, which only its own constructor installs.
        let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
        let reach = self.clone();
        let dial = tower::service_fn(move |url| Box::pin(reach.clone().dial(url)));
        let http = Client::builder(TokioExecutor::new())
            .build(config.rustls_https_connector_with_connector(dial)?);
        let service = ServiceBuilder::new()
            .layer(config.base_uri_layer())
            .option_layer(config.auth_layer()?)
            .layer(config.extra_headers_layer()?)
            .map_err(BoxError::from)
            .service(http);
        Ok(kube::Client::new(service, config.default_namespace))
    }

    async fn dial(self, url: Uri) -> Result<TokioIo<Box<dyn Socket>>, DialError> {
        let host = url
            .host()
            .unwrap_or_default()
            .parse()
            .map_err(|error| DialError::NoSuchHost(format!("the URL {error}")))?;
        let port = url
            .port_u16()
            .unwrap_or(if url.scheme_str() == Some("http") {
                80
            } else {
                443
            });
        // The request's own timeout comes later, so that the cause is the dialer's.
        let deadline = Instant::now() + self.timeout.mul_f32(0.9);
        Ok(TokioIo::new(self.dialer.dial(&host, port, deadline).await?))
    }
}
