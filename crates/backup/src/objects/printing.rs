//! A plan's objects as YAML. Only the API server can convert protobuf, which it does in a dry run.

use kubernetes_client::{Api, ObjectPath, Rejection, Write, fields};
use report::codes::snapshot;
use report::{Finding, Findings};
use serde_json::{Value, json};

use super::{ObjectName, Plan, Step};

/// This is no base64, so kubectl refuses a Secret whose data is hidden.
const HIDDEN: &str = "(hidden)";
/// An object whose namespace does not exist yet is converted in this one.
const SPARE_NAMESPACE: &str = "default";
const SPARE_NAME: &str = "kubeadm-etcd-dry-run";

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum SecretData {
    Hidden,
    Shown,
}

impl Plan {
    /// The findings name each object that is missing from the text.
    pub async fn to_yaml(
        &self,
        api: &Api,
        secret_data: SecretData,
    ) -> Result<(String, Findings), Finding> {
        let (mut documents, mut found) = (Vec::new(), Findings::default());
        for step in &self.steps {
            match self.convert(step, api).await? {
                Ok(object) => documents.push(tidied(object, &step.name, secret_data)),
                Err(rejection) => found.add(snapshot::OBJECT_FAILED.finding(
                    format!("{} is not printed, since the API server refuses it in a dry run: {rejection}", step.name),
                    "fix that cause, or restore its namespace first",
                )),
            }
        }
        Ok((yaml::write(&documents), found))
    }

    async fn convert(&self, step: &Step, api: &Api) -> Result<Result<Value, Rejection>, Finding> {
        if let Some(object) = step.object.as_json() {
            return Ok(Ok(object.clone()));
        }
        let namespace = step
            .name
            .namespace
            .as_ref()
            .map(|name| ObjectName::new("namespaces", None, name));
        if !namespace.is_some_and(|namespace| self.creates(&namespace)) {
            return api
                .write_object(step.write, step.path(), &step.object, true)
                .await;
        }
        let mut object = step.object.clone();
        object.set_text(fields::NAMESPACE, SPARE_NAMESPACE);
        let path = ObjectPath {
            namespace: Some(SPARE_NAMESPACE),
            ..step.path()
        };
        match api.write_object(Write::Create, path, &object, true).await? {
            Err(Rejection::Exists) => {
                object.set_text(fields::NAME, SPARE_NAME);
                api.write_object(Write::Create, path, &object, true).await
            }
            other => Ok(other),
        }
    }
}

/// Leaves what one would write into a file.
fn tidied(object: Value, name: &ObjectName, secret_data: SecretData) -> Value {
    let Value::Object(mut object) = object else {
        return object;
    };
    let hides = name.is("secrets") && secret_data == SecretData::Hidden;
    object.remove("status");
    if let Some(Value::Object(metadata)) = object.get_mut("metadata") {
        for field in [
            "uid",
            "resourceVersion",
            "creationTimestamp",
            "generation",
            "managedFields",
        ] {
            metadata.remove(field);
        }
        metadata.insert("name".to_owned(), json!(name.name));
        metadata.extend(
            name.namespace
                .as_ref()
                .map(|namespace| ("namespace".to_owned(), json!(namespace))),
        );
        // kubectl apply and other tools keep a copy of the data in an annotation.
        hide_values(metadata.get_mut("annotations").filter(|_| hides));
    }
    hide_values(object.get_mut("data").filter(|_| hides));
    object.into()
}

fn hide_values(map: Option<&mut Value>) {
    for value in map
        .and_then(Value::as_object_mut)
        .into_iter()
        .flat_map(|map| map.values_mut())
    {
        *value = json!(HIDDEN);
    }
}
