//! Requests for an object of any kind.

use http::{Method, StatusCode};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use report::Finding;
use serde_json::Value;

use crate::{Api, Owner, StoredObject};

const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b':');

#[derive(Clone, Copy)]
pub struct ObjectPath<'a> {
    pub api_version: &'a str,
    pub resource: &'a str,
    pub namespace: Option<&'a str>,
    pub name: &'a str,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Write {
    Create,
    /// The object must carry the present `resourceVersion`.
    Replace,
}

/// The API server has answered, and has not taken the object.
pub enum Rejection {
    Exists,
    /// It does not serve that resource in that version, or not yet.
    NotServed,
    Other(String),
}

impl ObjectPath<'_> {
    fn of_collection(self) -> String {
        let namespace = self.namespace.map_or(String::new(), |name| {
            format!("/namespaces/{}", escaped(name))
        });
        format!(
            "{}{namespace}/{}",
            group_path(self.api_version),
            escaped(self.resource)
        )
    }

    fn of_object(self) -> String {
        format!("{}/{}", self.of_collection(), escaped(self.name))
    }
}

fn escaped(segment: &str) -> String {
    utf8_percent_encode(segment, ESCAPED).to_string()
}

fn group_path(api_version: &str) -> String {
    match api_version.split_once('/') {
        Some((group, version)) => format!("/apis/{}/{}", escaped(group), escaped(version)),
        None => format!("/api/{}", escaped(api_version)),
    }
}

impl Api {
    /// Fails unless this is an API server that knows the credentials.
    pub async fn require_access(&self) -> Result<(), Finding> {
        let (status, body) = self
            .request(&Method::GET, "/api", "application/json", Vec::new())
            .await?;
        Ok(self.interpret::<Value>(status, &body, "/api").map(drop)?)
    }

    /// Returns None if the object does not exist, or its whole resource.
    pub async fn object(&self, path: ObjectPath<'_>) -> Result<Option<Value>, Finding> {
        self.look_up(&path.of_object()).await
    }

    /// Returns the present UID of an owner, which is in the namespace of what it owns or in none.
    pub async fn uid_of(
        &self,
        owner: &Owner,
        namespace: Option<&str>,
    ) -> Result<Option<String>, Finding> {
        let served = self
            .look_up(&group_path(&owner.api_version))
            .await?
            .unwrap_or_default();
        let mut resources = served["resources"].as_array().into_iter().flatten();
        let is_main = |resource: &&Value| {
            resource["name"]
                .as_str()
                .is_some_and(|name| !name.contains('/'))
        };
        let Some(resource) =
            resources.find(|resource| resource["kind"] == owner.kind && is_main(resource))
        else {
            return Ok(None);
        };
        let path = ObjectPath {
            api_version: &owner.api_version,
            resource: resource["name"].as_str().unwrap_or_default(),
            namespace: namespace.filter(|_| resource["namespaced"] == true),
            name: &owner.name,
        };
        Ok(self
            .object(path)
            .await?
            .and_then(|object| Some(object["metadata"]["uid"].as_str()?.to_owned())))
    }

    /// Returns the object as the server has stored it, or with `is_dry_run` would.
    pub async fn write_object(
        &self,
        write: Write,
        path: ObjectPath<'_>,
        object: &StoredObject,
        is_dry_run: bool,
    ) -> Result<Result<Value, Rejection>, Finding> {
        let (method, path) = match write {
            Write::Create => (Method::POST, path.of_collection()),
            Write::Replace => (Method::PUT, path.of_object()),
        };
        let dry_run = if is_dry_run { "&dryRun=All" } else { "" };
        let (content_type, body) = object.encode();
        self.submit(
            method,
            &format!("{path}?fieldManager=kubeadm-etcd{dry_run}"),
            content_type,
            body,
        )
        .await
    }

    /// Sends a JSON merge patch.
    pub async fn patch_object(
        &self,
        path: ObjectPath<'_>,
        patch: &Value,
    ) -> Result<Result<Value, Rejection>, Finding> {
        let path = format!("{}?fieldManager=kubeadm-etcd", path.of_object());
        self.submit(
            Method::PATCH,
            &path,
            "application/merge-patch+json",
            patch.to_string().into(),
        )
        .await
    }

    async fn look_up(&self, path: &str) -> Result<Option<Value>, Finding> {
        match self
            .request(&Method::GET, path, "application/json", Vec::new())
            .await?
        {
            // For a resource that is not served, this answer is plain text.
            (StatusCode::NOT_FOUND, _) => Ok(None),
            (status, body) => Ok(Some(self.interpret(status, &body, path)?)),
        }
    }

    async fn submit(
        &self,
        method: Method,
        path: &str,
        content_type: &str,
        body: Vec<u8>,
    ) -> Result<Result<Value, Rejection>, Finding> {
        let (status, body) = self.request(&method, path, content_type, body).await?;
        let answer: Value = serde_json::from_slice(&body).unwrap_or_default();
        Ok(match answer["message"].as_str() {
            _ if status.is_success() => Ok(self.interpret(status, &body, path)?),
            _ if answer["reason"] == "AlreadyExists" => Err(Rejection::Exists),
            _ if status == StatusCode::NOT_FOUND && answer["details"]["name"].is_null() => {
                Err(Rejection::NotServed)
            }
            Some(message) => Err(Rejection::Other(message.to_owned())),
            None => Err(Rejection::Other(format!("it answers {status}"))),
        })
    }
}

impl std::fmt::Display for Rejection {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(match self {
            Self::Exists => "it exists",
            Self::NotServed => {
                "the API server does not serve its resource in the version that it was stored in"
            }
            Self::Other(message) => message,
        })
    }
}
