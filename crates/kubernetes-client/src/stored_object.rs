//! One object as etcd holds it, in protobuf or in JSON. The API server takes it back in the same
//! form, so only the few fields that a restore reads or changes have to be known.

use serde_json::{Value, json};

use crate::protobuf::Message;
use crate::stored::PROTOBUF_START;

const TYPE: u32 = 1;
const BODY: u32 = 2;

/// This is a field's name in JSON, and its number in protobuf.
#[derive(Clone, Copy)]
pub struct Field(&'static str, u32);

/// Each is the way from an object to one of its fields, by Kubernetes' `generated.proto` files.
#[rustfmt::skip]
pub mod fields {
    use super::Field;

    const METADATA: Field = Field("metadata", 1);
    const SPEC: Field = Field("spec", 2);
    const STATUS: Field = Field("status", 3);
    const CLAIM: Field = Field("claimRef", 4);

    pub const NAME: &[Field] = &[METADATA, Field("name", 1)];
    pub const NAMESPACE: &[Field] = &[METADATA, Field("namespace", 3)];
    pub const UID: &[Field] = &[METADATA, Field("uid", 5)];
    pub const RESOURCE_VERSION: &[Field] = &[METADATA, Field("resourceVersion", 6)];
    pub const DELETION_TIME: &[Field] = &[METADATA, Field("deletionTimestamp", 9)];
    pub const DELETION_GRACE: &[Field] = &[METADATA, Field("deletionGracePeriodSeconds", 10)];
    pub const ANNOTATIONS: &[Field] = &[METADATA, Field("annotations", 12)];
    pub const OWNERS: &[Field] = &[METADATA, Field("ownerReferences", 13)];

    pub const SECRET_DATA: &[Field] = &[Field("data", 2)];
    pub const ACCOUNT_PULL_SECRETS: &[Field] = &[Field("imagePullSecrets", 3)];
    pub const ACCOUNT_AUTOMOUNT: &[Field] = &[Field("automountServiceAccountToken", 4)];
    pub const SERVICE_SELECTOR: &[Field] = &[SPEC, Field("selector", 2)];
    pub const SERVICE_ADDRESS: &[Field] = &[SPEC, Field("clusterIP", 3)];
    pub const SERVICE_ADDRESSES: &[Field] = &[SPEC, Field("clusterIPs", 18)];
    pub const POD_PHASE: &[Field] = &[STATUS, Field("phase", 1)];
    pub const JOB_MANUAL_SELECTOR: &[Field] = &[SPEC, Field("manualSelector", 5)];
    pub const JOB_COMPLETION_TIME: &[Field] = &[STATUS, Field("completionTime", 3)];
    pub const CLAIM_VOLUME: &[Field] = &[SPEC, Field("volumeName", 3)];
    pub const VOLUME_POLICY: &[Field] = &[SPEC, Field("persistentVolumeReclaimPolicy", 5)];
    pub const VOLUME_CLAIM_UID: &[Field] = &[SPEC, CLAIM, Field("uid", 4)];
    pub const VOLUME_CLAIM_VERSION: &[Field] = &[SPEC, CLAIM, Field("resourceVersion", 6)];
}

/// It has no `Debug`, since it may be a Secret.
#[derive(Clone)]
pub struct StoredObject {
    api_version: String,
    body: Body,
}

#[derive(Clone)]
enum Body {
    Protobuf { envelope: Message, object: Message },
    Json(Value),
}

#[derive(Clone, Debug, serde::Deserialize, serde::Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Owner {
    pub api_version: String,
    pub kind: String,
    pub name: String,
    pub uid: String,
    #[serde(default)]
    pub controller: bool,
    #[serde(default)]
    pub block_owner_deletion: bool,
}

impl StoredObject {
    /// Returns None for anything but protobuf and JSON. The value must be decrypted already.
    pub fn parse(value: &[u8]) -> Option<Self> {
        let Some(envelope) = value.strip_prefix(PROTOBUF_START) else {
            return Self::of_json(serde_json::from_slice(value).ok()?);
        };
        let mut envelope = Message::parse(envelope)?;
        let object = envelope.child(BODY)?;
        envelope.remove_if(BODY, |_| true);
        Some(Self {
            api_version: envelope.child(TYPE)?.text(1)?,
            body: Body::Protobuf { envelope, object },
        })
    }

    pub fn of_json(object: Value) -> Option<Self> {
        Some(Self {
            api_version: object.get("apiVersion")?.as_str()?.to_owned(),
            body: Body::Json(object),
        })
    }

    pub fn api_version(&self) -> &str {
        &self.api_version
    }

    /// Returns None for protobuf, which only the API server can convert.
    pub fn as_json(&self) -> Option<&Value> {
        if let Body::Json(object) = &self.body {
            Some(object)
        } else {
            None
        }
    }

    /// Returns the content type and the body of a request.
    pub(super) fn encode(&self) -> (&'static str, Vec<u8>) {
        match &self.body {
            Body::Json(object) => ("application/json", object.to_string().into()),
            Body::Protobuf { envelope, object } => {
                let mut envelope = envelope.clone();
                envelope.set_bytes(BODY, object.encode());
                (
                    "application/vnd.kubernetes.protobuf",
                    [PROTOBUF_START, &envelope.encode()].concat(),
                )
            }
        }
    }

    pub fn text(&self, path: &[Field]) -> Option<String> {
        self.read(
            path,
            |parent, number| parent.text(number),
            |value| Some(value.as_str()?.to_owned()),
        )
    }

    pub fn has(&self, path: &[Field]) -> bool {
        let in_protobuf = |parent: &Message, number| {
            parent
                .values(number)
                .any(|value| !value.is_empty())
                .then_some(())
        };
        self.read(path, in_protobuf, |value| (!value.is_null()).then_some(()))
            .is_some()
    }

    pub fn annotation(&self, name: &str) -> Option<String> {
        let in_protobuf = |metadata: &Message, number| {
            let mut entries = metadata.values(number).filter_map(Message::parse);
            entries
                .find(|entry| entry.text(1).as_deref() == Some(name))?
                .text(2)
        };
        self.read(fields::ANNOTATIONS, in_protobuf, |all| {
            Some(all.get(name)?.as_str()?.to_owned())
        })
    }

    pub fn owners(&self) -> Vec<Owner> {
        let owner = |bytes: &[u8]| {
            let message = Message::parse(bytes)?;
            Some(Owner {
                kind: message.text(1)?,
                name: message.text(3)?,
                uid: message.text(4)?,
                api_version: message.text(5)?,
                controller: message.flag(6),
                block_owner_deletion: message.flag(7),
            })
        };
        let in_protobuf =
            |metadata: &Message, number| Some(metadata.values(number).filter_map(owner).collect());
        self.read(fields::OWNERS, in_protobuf, |all| {
            serde_json::from_value(all.clone()).ok()
        })
        .unwrap_or_default()
    }

    pub fn remove(&mut self, path: &[Field]) {
        self.edit(
            path,
            &|parent, number| parent.remove_if(number, |_| true),
            |parent, name| drop(parent.remove(name)),
        );
    }

    pub fn set_text(&mut self, path: &[Field], text: &str) {
        self.edit(
            path,
            &|parent, number| parent.set_bytes(number, text.into()),
            |parent, name| {
                parent.insert(name.to_owned(), json!(text));
            },
        );
    }

    pub fn set_flag(&mut self, path: &[Field]) {
        self.edit(path, &Message::set_flag, |parent, name| {
            drop(parent.insert(name.to_owned(), json!(true)))
        });
    }

    pub fn remove_annotation(&mut self, name: &str) {
        let is_named = |entry: &[u8]| {
            Message::parse(entry)
                .and_then(|entry| entry.text(1))
                .as_deref()
                == Some(name)
        };
        self.edit(
            fields::ANNOTATIONS,
            &|metadata, number| metadata.remove_if(number, is_named),
            |metadata, field| {
                if let Some(Value::Object(all)) = metadata.get_mut(field) {
                    all.remove(name);
                }
            },
        );
    }

    fn read<T>(
        &self,
        path: &[Field],
        in_protobuf: impl Fn(&Message, u32) -> Option<T>,
        in_json: impl Fn(&Value) -> Option<T>,
    ) -> Option<T> {
        match (&self.body, path) {
            (Body::Json(object), _) => in_json(
                path.iter()
                    .try_fold(object, |value, field| value.get(field.0))?,
            ),
            (Body::Protobuf { .. }, []) => None,
            (Body::Protobuf { object, .. }, [only]) => in_protobuf(object, only.1),
            (Body::Protobuf { object, .. }, [first, between @ .., last]) => {
                let parent = between
                    .iter()
                    .try_fold(object.child(first.1)?, |message, field| {
                        message.child(field.1)
                    })?;
                in_protobuf(&parent, last.1)
            }
        }
    }

    /// Nothing changes if the field's parent is not there.
    fn edit(
        &mut self,
        path: &[Field],
        in_protobuf: &dyn Fn(&mut Message, u32),
        in_json: impl FnOnce(&mut serde_json::Map<String, Value>, &str),
    ) {
        match (&mut self.body, path.split_last()) {
            (Body::Protobuf { object, .. }, _) => edit_message(object, path, in_protobuf),
            (Body::Json(object), Some((last, parents))) => {
                if let Some(Value::Object(parent)) = parents
                    .iter()
                    .try_fold(object, |value, field| value.get_mut(field.0))
                {
                    in_json(parent, last.0);
                }
            }
            (Body::Json(_), None) => {}
        }
    }
}

fn edit_message(message: &mut Message, path: &[Field], edit: &dyn Fn(&mut Message, u32)) {
    match path {
        [] => {}
        [last] => edit(message, last.1),
        [first, rest @ ..] => {
            if let Some(mut child) = message.child(first.1) {
                edit_message(&mut child, rest, edit);
                message.set_bytes(first.1, child.encode());
            }
        }
    }
}
