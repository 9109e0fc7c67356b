//! etcd's lists of URLs, and `initial-cluster`.

use std::collections::HashMap;

use net::{Endpoint, EndpointError};

/// This is one member of `initial-cluster`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Peer {
    pub name: String,
    pub urls: Vec<Endpoint>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct BadUrl {
    pub text: String,
    /// This continues a sentence that starts with the text.
    pub problem: String,
}

/// Unix sockets are valid, and left out.
pub fn parse_urls(text: &str) -> Result<Vec<Endpoint>, BadUrl> {
    if text.is_empty() {
        return Ok(Vec::new());
    }
    text.split(',')
        .filter_map(|url| parse_url(url).transpose())
        .collect()
}

/// Returns the peers in the order of first mention. As in etcd, a space next to a name is part of
/// it.
pub fn parse_cluster(text: &str) -> Result<Vec<Peer>, BadUrl> {
    let mut peers = Vec::<Peer>::new();
    let mut index = HashMap::new();
    for entry in text.split(',').filter(|entry| !entry.is_empty()) {
        let unnamed = || BadUrl {
            text: entry.to_owned(),
            problem: "is not of the form NAME=URL".to_owned(),
        };
        let (name, url) = entry.split_once('=').ok_or_else(unnamed)?;
        let position = *index.entry(name).or_insert(peers.len());
        if position == peers.len() {
            peers.push(Peer {
                name: name.to_owned(),
                urls: Vec::new(),
            });
        }
        peers[position].urls.extend(parse_url(url)?);
    }
    Ok(peers)
}

fn parse_url(text: &str) -> Result<Option<Endpoint>, BadUrl> {
    let text = text.trim();
    let problem = match text.parse::<Endpoint>() {
        _ if text.is_empty() => "is empty: there is one comma too many".to_owned(),
        Err(EndpointError::UnixSocket) => return Ok(None),
        // etcd takes an address with a zone, which nothing else here can check.
        Err(EndpointError::BadAddress) if text.contains("%25") => return Ok(None),
        Err(error) => error.to_string(),
        Ok(_) if text.ends_with('/') => "ends in a slash, which etcd treats as a path".to_owned(),
        Ok(Endpoint { port: None, .. }) => "has no port".to_owned(),
        Ok(url) => return Ok(Some(url)),
    };
    Err(BadUrl {
        text: text.to_owned(),
        problem,
    })
}
