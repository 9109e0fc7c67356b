//! Whether a proxy lets the API server through to an endpoint.

use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use net::{Dialer, Endpoint};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::time::Instant;

/// Asks as gRPC does: with CONNECT, over plain TCP. The error continues a sentence that starts with
/// the proxy, and never holds its login.
pub async fn open(
    dialer: &Dialer,
    proxy: &str,
    endpoint: &Endpoint,
    timeout: Duration,
) -> Result<(), String> {
    let rest = proxy.split_once("://").map_or(proxy, |(_, rest)| rest);
    let authority = rest.split('/').next().unwrap_or(rest);
    let (login, address) = authority
        .rsplit_once('@')
        .map_or((None, authority), |(login, rest)| (Some(login), rest));
    let address: Endpoint = format!("http://{address}")
        .parse()
        .map_err(|_| "is not http://HOST:PORT")?;
    let header = login.map_or(String::new(), |login| {
        let plain: Vec<_> = percent_encoding::percent_decode_str(login).collect();
        format!("Proxy-Authorization: Basic {}\r\n", STANDARD.encode(plain))
    });
    let request = format!(
        "CONNECT {0} HTTP/1.1\r\nHost: {0}\r\n{header}\r\n",
        endpoint.authority()
    );
    let ask = async {
        let mut stream = dialer
            .dial(&address.host, address.dial_port(), Instant::now() + timeout)
            .await
            .map_err(std::io::Error::other)?;
        stream.write_all(request.as_bytes()).await?;
        let mut start = *b"HTTP/1.1 200";
        stream.read_exact(&mut start).await.map(|_| start)
    };
    let name = address.authority();
    match tokio::time::timeout(timeout, ask).await {
        Ok(Ok(start)) if start.ends_with(b" 200") => Ok(()),
        Ok(Ok(start)) => Err(format!("at {name} answers {}", start.escape_ascii())),
        Ok(Err(error)) => Err(format!("at {name} cannot be used: {error}")),
        Err(_) => Err(format!("at {name} does not answer in time")),
    }
}
