//! Checks an object against its kind's schema without a server, so that a misspelt field is not passed over.

use std::{collections::HashMap, sync::LazyLock};

use k8s_openapi::{
    Resource as Kind,
    api::{apps, autoscaling, batch, core, networking, policy, rbac, scheduling, storage},
    apimachinery::pkg::apis::meta::v1::ObjectMeta,
};
use schemars::{JsonSchema, generate::SchemaSettings};
use serde_json::{Value, json};

use super::located::join;
use crate::api::{
    crd,
    json::items,
    names::{is_dns_label, is_dns_subdomain},
    object::{Name, type_of},
};

pub struct Schema {
    /// Made when it is first needed.
    make: Box<dyn Fn() -> Value + Send + Sync>,
    pub is_namespaced: bool,
}

/// By apiVersion and kind.
pub type Schemas = HashMap<(String, String), Schema>;

fn generated<T: JsonSchema>() -> Value {
    SchemaSettings::draft2020_12()
        .with(|settings| settings.inline_subschemas = true)
        .into_generator()
        .into_root_schema_for::<T>()
        .to_value()
}

fn built_in<T: Kind + JsonSchema + 'static>() -> ((String, String), Schema) {
    let is_namespaced =
        std::any::type_name::<T::Scope>() == std::any::type_name::<k8s_openapi::NamespaceResourceScope>();
    ((T::API_VERSION.into(), T::KIND.into()), Schema { make: Box::new(generated::<T>), is_namespaced })
}

pub fn defined_by(definition: &Value) -> Schemas {
    let (spec, text) = (&definition["spec"], |value: &Value| value.as_str().unwrap_or_default().to_owned());
    let of_version = |version: &Value| {
        let schema = version["schema"]["openAPIV3Schema"].clone();
        let type_ = (format!("{}/{}", text(&spec["group"]), text(&version["name"])), text(&spec["names"]["kind"]));
        (type_, Schema { make: Box::new(move || schema.clone()), is_namespaced: spec["scope"] == "Namespaced" })
    };
    items(&spec["versions"]).iter().map(of_version).collect()
}

/// Fairlead's own kinds, and the usual built-in ones.
pub fn known() -> Schemas {
    let mut all = Schemas::from([
        built_in::<apps::v1::DaemonSet>(),
        built_in::<apps::v1::Deployment>(),
        built_in::<apps::v1::ReplicaSet>(),
        built_in::<apps::v1::StatefulSet>(),
        built_in::<autoscaling::v2::HorizontalPodAutoscaler>(),
        built_in::<batch::v1::CronJob>(),
        built_in::<batch::v1::Job>(),
        built_in::<core::v1::ConfigMap>(),
        built_in::<core::v1::LimitRange>(),
        built_in::<core::v1::Namespace>(),
        built_in::<core::v1::PersistentVolume>(),
        built_in::<core::v1::PersistentVolumeClaim>(),
        built_in::<core::v1::Pod>(),
        built_in::<core::v1::ResourceQuota>(),
        built_in::<core::v1::Secret>(),
        built_in::<core::v1::Service>(),
        built_in::<core::v1::ServiceAccount>(),
        built_in::<networking::v1::Ingress>(),
        built_in::<networking::v1::IngressClass>(),
        built_in::<networking::v1::NetworkPolicy>(),
        built_in::<policy::v1::PodDisruptionBudget>(),
        built_in::<rbac::v1::ClusterRole>(),
        built_in::<rbac::v1::ClusterRoleBinding>(),
        built_in::<rbac::v1::Role>(),
        built_in::<rbac::v1::RoleBinding>(),
        built_in::<scheduling::v1::PriorityClass>(),
        built_in::<storage::v1::StorageClass>(),
    ]);
    let anything = Schema { make: Box::new(|| json!({})), is_namespaced: false };
    all.insert(("apiextensions.k8s.io/v1".into(), "CustomResourceDefinition".into()), anything);
    all.extend(crd::all().iter().flat_map(|(_, definition)| defined_by(definition)));
    all
}

/// Each faulty field and what is wrong with it. No value is quoted.
pub fn faults(schemas: &Schemas, object: &Value) -> Vec<(String, String)> {
    static METADATA: LazyLock<Value> = LazyLock::new(generated::<ObjectMeta>);
    let ((api_version, kind), mut body, mut found) = (type_of(object), object.clone(), Vec::new());
    let name = Name::of(object);
    check(&METADATA, &object["metadata"], "metadata", &mut found);
    if let (Some(schema), Some(fields)) = (schemas.get(&(api_version.into(), kind.into())), body.as_object_mut()) {
        let (mut schema, is_envelope) =
            ((schema.make)(), |field: &str| ["apiVersion", "kind", "metadata", "status"].contains(&field));
        fields.retain(|field, _| !is_envelope(field));
        if let Some(Value::Array(required)) = schema.get_mut("required") {
            required.retain(|field| !field.as_str().is_some_and(is_envelope));
        }
        check(&schema, &body, "", &mut found);
        // Roles may be called almost anything.
        if !is_dns_subdomain(&name.name) && !api_version.starts_with("rbac.") {
            found.push(("metadata.name".into(), "must be lower-case letters, digits, - and .".into()));
        }
    }
    if name.is_namespaced() && !is_dns_label(&name.namespace) {
        found.push(("metadata.namespace".into(), "must be lower-case letters, digits and -".into()));
    }
    found
}

fn has_type(value: &Value, type_: &str) -> bool {
    match type_ {
        "object" => value.is_object(),
        "array" => value.is_array(),
        "string" => value.is_string(),
        "boolean" => value.is_boolean(),
        "integer" => value.as_f64().is_some_and(|number| number.fract() == 0.0),
        _ => value.is_number(),
    }
}

fn check(schema: &Value, value: &Value, path: &str, found: &mut Vec<(String, String)>) {
    let mut fault = |path: &str, problem: String| found.push((path.into(), problem));
    // A quantity may be written as a number, which the built-in schemas do not say.
    let is_quantity =
        || schema["description"].as_str().is_some_and(|text| text.starts_with("Quantity")) && value.is_number();
    let is_flexible = schema["x-kubernetes-int-or-string"] == true || schema["format"] == "int-or-string";
    if value.is_null() || is_flexible {
        return;
    }
    if let Some(type_) = schema["type"].as_str().filter(|type_| !has_type(value, type_) && !is_quantity()) {
        let hint = if type_ == "string" && !value.is_object() && !value.is_array() { "; put it in quotes" } else { "" };
        return fault(path, format!("must be of type {type_}{hint}"));
    }
    if schema["enum"].as_array().is_some_and(|choices| !choices.contains(value)) {
        fault(path, format!("must be one of {}", schema["enum"]));
    }
    let size = value.as_array().map(|list| list.len() as f64);
    for (keyword, measure, is_upper) in [
        ("minimum", value.as_f64(), false),
        ("maximum", value.as_f64(), true),
        ("minItems", size, false),
        ("maxItems", size, true),
    ] {
        if schema[keyword]
            .as_f64()
            .zip(measure)
            .is_some_and(|(bound, measure)| if is_upper { measure > bound } else { measure < bound })
        {
            fault(path, format!("breaks its {keyword} of {}", schema[keyword]));
        }
    }
    for (index, item) in items(value).iter().enumerate() {
        check(&schema["items"], item, &format!("{path}[{index}]"), found);
    }
    let (Some(fields), declared) = (value.as_object(), schema["properties"].as_object()) else { return };
    let faults_before = found.len();
    for (name, field) in fields {
        let is_open =
            schema["x-kubernetes-preserve-unknown-fields"] == true || !schema["additionalProperties"].is_null();
        match declared.map(|declared| (declared, declared.get(name))) {
            Some((_, Some(own))) => check(own, field, &join(path, name), found),
            Some((declared, None)) if !is_open => {
                let distance = |known: &&String| strsim::osa_distance(&known.to_lowercase(), &name.to_lowercase());
                let guess = declared.keys().filter(|known| distance(known) <= 2).min_by_key(distance);
                found.push((
                    join(path, name),
                    format!(
                        "is not a field{}",
                        guess.map(|known| format!("; did you mean {known}?")).unwrap_or_default()
                    ),
                ));
            }
            _ => check(&schema["additionalProperties"], field, &join(path, name), found),
        }
    }
    // A field that is misspelt is missing too, which need not be said twice.
    let is_missing = |name: &&str| value[name].is_null() && schema["properties"][name]["default"].is_null();
    let missing: Vec<_> = items(&schema["required"]).iter().filter_map(Value::as_str).filter(is_missing).collect();
    if found.len() == faults_before {
        found.extend(missing.into_iter().map(|name| (join(path, name), "is required".into())));
    }
}
