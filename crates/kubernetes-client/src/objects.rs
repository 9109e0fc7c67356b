//! kubeadm's objects in `kube-system`.

use std::collections::BTreeMap;

use http::{Method, StatusCode};
use jiff::Timestamp;
use k8s_openapi::ByteString;
use k8s_openapi::api::authorization::v1::{
    ResourceAttributes, SubjectAccessReview, SubjectAccessReviewSpec,
};
use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use k8s_openapi::api::rbac::v1::{PolicyRule, Role, RoleBinding, RoleRef, Subject};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ObjectMeta, OwnerReference};
use report::codes::cluster;
use report::{Action, Finding, Location, Source, Verb};

use super::{Api, Token};
use crate::join_findings::{SECRET_NAME, rbac_missing};

const NAMESPACE: &str = "kube-system";
const SECRETS: &str = "/api/v1/namespaces/kube-system/secrets";
const CONFIG_MAP: &str = "/api/v1/namespaces/kube-system/configmaps/kubeadm-config";
const CONFIG_KEY: &str = "ClusterConfiguration";
const RBAC: &str = "/apis/rbac.authorization.k8s.io/v1/namespaces/kube-system";
const RBAC_GROUP: &str = "rbac.authorization.k8s.io";
const ROLE_NAME: &str = "kubeadm:kubeadm-certs";
const JOINERS: &str = "system:bootstrappers:kubeadm:default-node-token";

/// This is the `kubeadm-config` ConfigMap.
pub struct StoredConfig {
    object: ConfigMap,
    pub source: std::sync::Arc<Source>,
}

impl StoredConfig {
    pub const NAME: &str = "ConfigMap kube-system/kubeadm-config";
}

/// This is the `kubeadm-certs` Secret, still encrypted.
pub struct StoredSecret {
    pub data: BTreeMap<String, Vec<u8>>,
    /// This is the name of the token whose expiry takes the Secret with it.
    timer: Option<String>,
}

pub struct Upload {
    pub data: BTreeMap<String, Vec<u8>>,
    /// Owns the Secret, and is only a timer.
    pub timer: Token,
    pub expires: Timestamp,
    /// This is a token to join with, and its expiry.
    pub join_token: Option<(Token, Timestamp)>,
}

impl Upload {
    pub fn actions(&self, secret_verb: Verb) -> Vec<Action> {
        let tokens =
            std::iter::once(&self.timer).chain(self.join_token.as_ref().map(|(token, _)| token));
        let tokens = tokens
            .map(|token| Verb::Created.of(format!("Secret {NAMESPACE}/{}", token_name(token))));
        let objects = [
            ("Role", ROLE_NAME),
            ("RoleBinding", ROLE_NAME),
            ("Secret", SECRET_NAME),
        ];
        tokens
            .chain(objects.map(|(kind, name)| secret_verb.of(format!("{kind} {NAMESPACE}/{name}"))))
            .collect()
    }
}

impl Api {
    pub async fn stored_config(&self) -> Result<StoredConfig, Finding> {
        let object: Option<ConfigMap> = self.get(CONFIG_MAP).await?;
        let found = object.and_then(|object| {
            let source = Source::new(StoredConfig::NAME, object.data.as_ref()?.get(CONFIG_KEY)?);
            Some(StoredConfig { object, source })
        });
        found.ok_or_else(|| {
            let fix = "on a control-plane node, run: kubeadm init phase upload-config kubeadm \
                       --config FILE";
            let message = "the cluster has no kubeadm-config ConfigMap with a \
                           ClusterConfiguration, which joining nodes follow";
            cluster::CONFIG_MAP_MISSING
                .finding(message, fix)
                .at(&Location::of_file(StoredConfig::NAME))
        })
    }

    /// Fails if someone else has changed the ConfigMap since it was read.
    pub async fn replace_config(&self, stored: &StoredConfig, text: &str) -> Result<(), Finding> {
        let mut object = stored.object.clone();
        object
            .data
            .get_or_insert_default()
            .insert(CONFIG_KEY.to_owned(), text.to_owned());
        Ok(self
            .send(Method::PUT, CONFIG_MAP, &object)
            .await
            .map(drop)?)
    }

    pub async fn stored_secret(&self) -> Result<Option<StoredSecret>, Finding> {
        let secret: Option<Secret> = self.get(&format!("{SECRETS}/{SECRET_NAME}")).await?;
        Ok(secret.map(|secret| StoredSecret {
            data: secret
                .data
                .into_iter()
                .flatten()
                .map(|(entry, value)| (entry, value.0))
                .collect(),
            timer: secret
                .metadata
                .owner_references
                .into_iter()
                .flatten()
                .next()
                .map(|owner| owner.name),
        }))
    }

    /// Returns None if there was none.
    pub async fn delete_secret(&self) -> Result<Option<Action>, Finding> {
        let was_there = self.delete(&format!("{SECRETS}/{SECRET_NAME}")).await?;
        Ok(was_there.then(|| Verb::Removed.of(format!("Secret {NAMESPACE}/{SECRET_NAME}"))))
    }

    /// Returns None if the Secret has no timer. The past, if the timer is gone.
    pub async fn expiry_of(&self, secret: &StoredSecret) -> Result<Option<Timestamp>, Finding> {
        let Some(name) = &secret.timer else {
            return Ok(None);
        };
        let Some(token) = self.get::<Secret>(&format!("{SECRETS}/{name}")).await? else {
            return Ok(Some(Timestamp::UNIX_EPOCH));
        };
        Ok(token.data.and_then(|data| {
            std::str::from_utf8(&data.get("expiration")?.0)
                .ok()?
                .parse()
                .ok()
        }))
    }

    /// Asks the API server's own authorizer what a join token may not read.
    pub async fn joiners_lack(&self) -> Result<Vec<Finding>, Finding> {
        let mut findings = Vec::new();
        for (resource, name) in [("configmaps", "kubeadm-config"), ("secrets", SECRET_NAME)] {
            let [namespace, verb, resource_name, object] =
                [NAMESPACE, "get", resource, name].map(|text| Some(text.to_owned()));
            let spec = SubjectAccessReviewSpec {
                groups: Some(vec![
                    JOINERS.to_owned(),
                    "system:bootstrappers".to_owned(),
                    "system:authenticated".to_owned(),
                ]),
                resource_attributes: Some(ResourceAttributes {
                    namespace,
                    verb,
                    resource: resource_name,
                    name: object,
                    ..Default::default()
                }),
                ..Default::default()
            };
            let review = SubjectAccessReview {
                spec,
                ..Default::default()
            };
            let answer = self
                .send(
                    Method::POST,
                    "/apis/authorization.k8s.io/v1/subjectaccessreviews",
                    &review,
                )
                .await?;
            if !answer.status.is_some_and(|status| status.allowed) {
                findings.push(rbac_missing(
                    name,
                    &format!("the group {JOINERS} may not get {resource} {name}"),
                ));
            }
        }
        Ok(findings)
    }

    /// Writes the Secret last and in one request, so that the old one survives any failure before
    /// it.
    pub async fn upload(&self, upload: &Upload) -> Result<Verb, Finding> {
        // A PUT also creates these two.
        self.send(Method::PUT, &format!("{RBAC}/roles/{ROLE_NAME}"), &role())
            .await?;
        self.send(
            Method::PUT,
            &format!("{RBAC}/rolebindings/{ROLE_NAME}"),
            &role_binding(),
        )
        .await?;
        if let Some((token, expires)) = &upload.join_token {
            let rights = [
                ("usage-bootstrap-authentication", "true"),
                ("usage-bootstrap-signing", "true"),
                ("auth-extra-groups", JOINERS),
            ];
            self.send(
                Method::POST,
                SECRETS,
                &token_secret(token, *expires, &rights),
            )
            .await?;
        }
        let description = [(
            "description",
            "Proxy for managing TTL for the kubeadm-certs secret",
        )];
        let timer = self
            .send(
                Method::POST,
                SECRETS,
                &token_secret(&upload.timer, upload.expires, &description),
            )
            .await?;
        let owner = OwnerReference {
            api_version: "v1".to_owned(),
            kind: "Secret".to_owned(),
            name: token_name(&upload.timer),
            uid: timer.metadata.uid.ok_or_else(|| {
                cluster::API_FAILED
                    .finding("the API server gave the new token no uid", "run this again")
            })?,
            controller: Some(true),
            block_owner_deletion: Some(true),
        };
        let secret = Secret {
            metadata: ObjectMeta {
                owner_references: Some(vec![owner]),
                ..named(SECRET_NAME)
            },
            data: Some(
                upload
                    .data
                    .iter()
                    .map(|(entry, value)| (entry.clone(), ByteString(value.clone())))
                    .collect(),
            ),
            ..Default::default()
        };
        self.put_secret(&secret).await
    }

    /// Another upload, or the garbage collector, may get in between two attempts.
    async fn put_secret(&self, secret: &Secret) -> Result<Verb, Finding> {
        let path = format!("{SECRETS}/{SECRET_NAME}");
        for (method, path, verb) in [
            (Method::PUT, path.as_str(), Verb::Replaced),
            (Method::POST, SECRETS, Verb::Created),
        ]
        .iter()
        .cycle()
        .take(4)
        {
            match self.send(method.clone(), path, secret).await {
                Ok(_) => return Ok(*verb),
                Err(refusal)
                    if matches!(
                        refusal.status,
                        Some(StatusCode::NOT_FOUND | StatusCode::CONFLICT)
                    ) => {}
                Err(refusal) => return Err(refusal.into()),
            }
        }
        Ok(self
            .send(Method::PUT, &path, secret)
            .await
            .map(|_| Verb::Replaced)?)
    }
}

fn named(name: &str) -> ObjectMeta {
    ObjectMeta {
        name: Some(name.to_owned()),
        namespace: Some(NAMESPACE.to_owned()),
        ..Default::default()
    }
}

fn token_name(token: &Token) -> String {
    format!("bootstrap-token-{}", token.id)
}

fn token_secret(token: &Token, expires: Timestamp, more: &[(&str, &str)]) -> Secret {
    let expiration = format!("{expires:.0}");
    let own = [
        ("token-id", token.id.as_str()),
        ("token-secret", token.expose_secret()),
        ("expiration", &expiration),
    ];
    Secret {
        metadata: named(&token_name(token)),
        type_: Some("bootstrap.kubernetes.io/token".to_owned()),
        data: Some(
            own.iter()
                .chain(more)
                .map(|(key, value)| ((*key).to_owned(), ByteString(value.as_bytes().to_vec())))
                .collect(),
        ),
        ..Default::default()
    }
}

fn role() -> Role {
    let one = |text: &str| Some(vec![text.to_owned()]);
    let rule = PolicyRule {
        verbs: vec!["get".to_owned()],
        api_groups: one(""),
        resources: one("secrets"),
        resource_names: one(SECRET_NAME),
        ..Default::default()
    };
    Role {
        metadata: named(ROLE_NAME),
        rules: Some(vec![rule]),
    }
}

fn role_binding() -> RoleBinding {
    RoleBinding {
        metadata: named(ROLE_NAME),
        role_ref: RoleRef {
            api_group: RBAC_GROUP.to_owned(),
            kind: "Role".to_owned(),
            name: ROLE_NAME.to_owned(),
        },
        subjects: Some(vec![Subject {
            kind: "Group".to_owned(),
            name: JOINERS.to_owned(),
            ..Default::default()
        }]),
    }
}
