//! `HTTPS_PROXY` and `NO_PROXY`, as Go programs read them.

use ipnet::IpNet;

use super::{Endpoint, Scheme, UrlHost};

/// Returns the proxy that a Go program in this environment would use.
pub fn for_address(host: &UrlHost, port: u16) -> Option<String> {
    let variable = |name: &str| {
        [name.to_owned(), name.to_lowercase()]
            .into_iter()
            .find_map(|name| std::env::var(name).ok().filter(|value| !value.is_empty()))
    };
    in_environment(variable, host, port)
}

/// Returns the variables of our environment that kubeadm would copy into a manifest.
pub fn variables() -> Vec<(String, String)> {
    let all = std::env::vars_os()
        .filter_map(|(name, value)| name.into_string().ok().zip(value.into_string().ok()));
    all.filter(|(name, value)| name.to_lowercase().ends_with("_proxy") && !value.is_empty())
        .collect()
}

/// Returns the proxy for any environment. `variable` is given each name in capitals.
pub fn in_environment(
    variable: impl Fn(&str) -> Option<String>,
    host: &UrlHost,
    port: u16,
) -> Option<String> {
    if is_exempt(host, port, variable("NO_PROXY").as_deref().unwrap_or("")) {
        return None;
    }
    let proxy = variable("HTTPS_PROXY")?;
    Some(if proxy.contains("://") {
        proxy
    } else {
        format!("http://{proxy}")
    })
}

impl Endpoint {
    /// Returns the variable that, if it is set, sends a plain HTTP client's call through a proxy.
    /// gRPC goes by `HTTPS_PROXY` alone.
    pub fn proxy_variable(&self, no_proxy: &str) -> Option<&'static str> {
        let name = if self.scheme == Scheme::Https {
            "HTTPS_PROXY"
        } else {
            "HTTP_PROXY"
        };
        (!is_exempt(&self.host, self.dial_port(), no_proxy)).then_some(name)
    }
}

pub fn for_uri(uri: &http::Uri) -> Option<String> {
    for_address(&uri.host()?.parse().ok()?, uri.port_u16().unwrap_or(443))
}

fn is_exempt(host: &UrlHost, port: u16, no_proxy: &str) -> bool {
    let matches = |rule: &str| {
        let bare = rule.strip_suffix(&format!(":{port}")).unwrap_or(rule);
        match host {
            UrlHost::Ip(address) => {
                [rule, bare]
                    .iter()
                    .any(|rule| rule.parse().as_ref() == Ok(host))
                    || rule
                        .parse()
                        .is_ok_and(|network: IpNet| network.contains(address))
            }
            UrlHost::Name(name) => {
                name == bare || name.ends_with(&format!(".{}", bare.trim_start_matches(['*', '.'])))
            }
        }
    };
    host.is_loopback()
        || no_proxy
            .to_lowercase()
            .split(',')
            .map(str::trim)
            .any(|rule| rule == "*" || (!rule.is_empty() && matches(rule)))
}

#[cfg(test)]
mod tests {
    #[test]
    fn no_proxy_follows_go() {
        let rules = "10.0.0.0/8, .inner.test,Example.test,port.test:6443";
        for (host, exempt) in [
            ("10.1.2.3", true),
            ("11.1.2.3", false),
            ("127.0.0.1", true),
            ("a.inner.test", true),
            ("inner.test", false),
            ("example.test", true),
            ("a.example.test", true),
            ("bad-example.test", false),
            ("port.test", false),
        ] {
            assert_eq!(
                super::is_exempt(&host.parse().unwrap(), 2379, rules),
                exempt,
                "{host}"
            );
        }
    }
}
