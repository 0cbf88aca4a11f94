//! What a CRD says of its kind.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::pointers::escape;
use crate::api::json::items;

const KEEPS_UNKNOWN: &str = "x-kubernetes-preserve-unknown-fields";
/// Beyond this many, a schema's pod templates are not looked at.
const MOST_PODS: usize = 32;

/// One version of a kind.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Version {
    /// The scale subresource's count: where it is in the object, and where in its status.
    pub scale: Option<(String, String)>,
    /// Where an instance may have pod specs.
    pub pods: Vec<String>,
    /// The outline of its status's schema, if it has a status subresource.
    pub status: Option<Value>,
    /// `kubectl get` shows its Ready condition, so its controller writes one.
    pub prints_ready: bool,
}

/// By name.
pub fn versions(crd: &Value) -> BTreeMap<String, Version> {
    let named = |version: &Value| Some((version["name"].as_str()?.to_owned(), Version::of(version)));
    items(&crd["spec"]["versions"]).iter().filter_map(named).collect()
}

impl Version {
    fn of(version: &Value) -> Self {
        let (schema, subresources) = (&version["schema"]["openAPIV3Schema"], &version["subresources"]);
        let pointer = |field: &str, root: &str| {
            let path = subresources["scale"][field].as_str()?.strip_prefix(root)?;
            Some(path.split('.').map(escape).collect::<Vec<_>>().join("/"))
        };
        let (spec, mut pods) = (&schema["properties"]["spec"], Vec::new());
        find_pods(spec, "/spec", &mut pods);
        if spec["properties"].is_null() {
            pods.push("/spec/template/spec".into());
        }
        let status = match &schema["properties"]["status"] {
            Value::Null if schema.is_null() || schema[KEEPS_UNKNOWN] == true => {
                serde_json::json!({KEEPS_UNKNOWN: true})
            }
            status => outline(status),
        };
        let is_ready =
            |path: &str| path.starts_with(".status.conditions") && path.replace('\'', "\"").contains("\"Ready\"");
        let mut columns = items(&version["additionalPrinterColumns"]).iter();
        Self {
            scale: pointer("specReplicasPath", "").zip(pointer("statusReplicasPath", ".status")),
            pods,
            status: subresources["status"].is_object().then_some(status),
            prints_ready: columns.any(|column| column["jsonPath"].as_str().is_some_and(is_ready)),
        }
    }
}

fn find_pods(schema: &Value, at: &str, found: &mut Vec<String>) {
    let (fields, name) = (&schema["properties"], at.rsplit('/').next().unwrap_or_default().to_lowercase());
    // Some kinds list only sidecars under `containers`, beside fields of their own.
    let is_named_as_one = (name == "spec" && at != "/spec") || name.contains("pod");
    if found.len() >= MOST_PODS {
    } else if fields["containers"]["type"] == "array" && (is_named_as_one || fields["restartPolicy"].is_object()) {
        found.push(at.into());
    } else if name.contains("template") && fields["spec"]["properties"].is_null() && is_open(schema, &fields["spec"]) {
        found.push(format!("{at}/spec"));
    } else {
        for (key, field) in fields.as_object().into_iter().flatten() {
            find_pods(field, &format!("{at}/{}", escape(key)), found);
        }
        for each in [&schema["items"], &schema["additionalProperties"]].into_iter().filter(|it| it.is_object()) {
            find_pods(each, &format!("{at}/*"), found);
        }
    }
}

fn is_open(template: &Value, spec: &Value) -> bool {
    template[KEEPS_UNKNOWN] == true || spec[KEEPS_UNKNOWN] == true
}

/// Only what decides which fields the hub stores, and which it demands.
fn outline(schema: &Value) -> Value {
    let keep = |(key, value): (&String, &Value)| {
        let fields = || value.as_object().into_iter().flatten();
        let value = match key.as_str() {
            "properties" => fields().map(|(name, field)| (name.clone(), outline(field))).collect(),
            "items" | "additionalProperties" if value.is_object() => outline(value),
            "additionalProperties" | "required" | KEEPS_UNKNOWN => value.clone(),
            _ => return None,
        };
        Some((key.clone(), value))
    };
    schema.as_object().into_iter().flatten().filter_map(keep).collect()
}

/// Drops what the hub would, since a member's CRD may be newer than the hub's.
pub fn prune(value: &mut Value, schema: &Value) {
    let keeps_unknown = schema[KEEPS_UNKNOWN] == true || schema["additionalProperties"] == true;
    match value {
        Value::Array(items) if schema["items"].is_object() => {
            items.iter_mut().for_each(|item| prune(item, &schema["items"]))
        }
        Value::Object(fields) => fields.retain(|key, field| {
            let own =
                [&schema["properties"][key], &schema["additionalProperties"]].into_iter().find(|it| it.is_object());
            own.inspect(|own| prune(field, own)).is_some() || keeps_unknown
        }),
        _ => {}
    }
}
