//! The API server stores CustomResourceDefinitions and APIServices as `v1beta1`, which it has not
//! served since Kubernetes 1.22.

use kubernetes_client::StoredObject;
use serde_json::{Map, Value, json};

pub(super) const DEFINITIONS: &str = "customresourcedefinitions.apiextensions.k8s.io";

pub(super) fn in_served_version(object: StoredObject) -> StoredObject {
    let converted = || {
        let mut json = object.as_json()?.as_object()?.clone();
        let group = object.api_version().strip_suffix("/v1beta1")?;
        match group {
            "apiextensions.k8s.io" => convert_definition(json.get_mut("spec")?.as_object_mut()?)?,
            "apiregistration.k8s.io" => {}
            _ => return None,
        }
        json.insert("apiVersion".to_owned(), json!(format!("{group}/v1")));
        StoredObject::of_json(json.into())
    };
    converted().unwrap_or(object)
}

/// In `v1beta1`, what all versions share stands once, at the top.
fn convert_definition(spec: &mut Map<String, Value>) -> Option<()> {
    const SHARED: [(&str, &str); 4] = [
        ("validation", "schema"),
        ("subresources", "subresources"),
        ("additionalPrinterColumns", "additionalPrinterColumns"),
        ("selectableFields", "selectableFields"),
    ];
    let shared: Vec<_> = SHARED
        .iter()
        .filter_map(|(old, new)| Some((*new, spec.remove(*old)?)))
        .collect();
    spec.remove("version");
    for version in spec
        .get_mut("versions")?
        .as_array_mut()?
        .iter_mut()
        .filter_map(Value::as_object_mut)
    {
        for (field, value) in &shared {
            version.entry(*field).or_insert_with(|| value.clone());
        }
        let columns = version
            .get_mut("additionalPrinterColumns")
            .and_then(Value::as_array_mut);
        for column in columns
            .into_iter()
            .flatten()
            .filter_map(Value::as_object_mut)
        {
            let path = column.remove("JSONPath");
            column.extend(path.map(|path| ("jsonPath".to_owned(), path)));
        }
    }
    if let Some(Value::Object(conversion)) = spec.get_mut("conversion") {
        let versions = conversion.remove("conversionReviewVersions");
        if let Some(client) = conversion.remove("webhookClientConfig") {
            conversion.insert(
                "webhook".to_owned(),
                json!({"clientConfig": client, "conversionReviewVersions": versions}),
            );
        }
    }
    Some(())
}
