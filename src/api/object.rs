//! What every Kubernetes object has: a name, metadata, and usually a spec and a status.

use std::fmt;

use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::{Value, json};

pub use super::labels::Labels;
use super::time::Seconds;

/// An object's name within its kind. Cluster scope is the empty namespace.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Name {
    pub namespace: String,
    pub name: String,
}

impl Name {
    pub fn new(namespace: impl Into<String>, name: impl Into<String>) -> Self {
        Self { namespace: namespace.into(), name: name.into() }
    }

    pub fn global(name: impl Into<String>) -> Self {
        Self::new("", name)
    }

    pub fn of(object: &Value) -> Self {
        let text = |field| object["metadata"][field].as_str().unwrap_or_default();
        Self::new(text("namespace"), text("name"))
    }

    pub fn is_namespaced(&self) -> bool {
        !self.namespace.is_empty()
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        if self.is_namespaced() { write!(f, "{}/{}", self.namespace, self.name) } else { f.write_str(&self.name) }
    }
}

/// An object's identity across kinds. It has no version, since every version shows the same object.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ObjectKey {
    pub group: String,
    pub kind: String,
    pub name: Name,
}

impl ObjectKey {
    pub fn new(api_version: &str, kind: &str, name: Name) -> Self {
        Self { group: split_api_version(api_version).0.into(), kind: kind.into(), name }
    }

    pub fn of(object: &Value) -> Self {
        let (api_version, kind) = type_of(object);
        Self::new(api_version, kind, Name::of(object))
    }

    pub fn is(&self, group: &str, kind: &str) -> bool {
        self.group == group && self.kind == kind
    }
}

impl fmt::Display for ObjectKey {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let dot = if self.group.is_empty() { "" } else { "." };
        write!(f, "{}{dot}{} {}", self.kind, self.group, self.name)
    }
}

/// The group and the version. The core group is empty.
pub fn split_api_version(api_version: &str) -> (&str, &str) {
    api_version.split_once('/').unwrap_or(("", api_version))
}

/// The apiVersion and the kind.
pub fn type_of(object: &Value) -> (&str, &str) {
    (object["apiVersion"].as_str().unwrap_or_default(), object["kind"].as_str().unwrap_or_default())
}

#[serde_with::apply(
    String => #[serde(skip_serializing_if = "String::is_empty")],
    Option => #[serde(skip_serializing_if = "Option::is_none")],
    Vec => #[serde(skip_serializing_if = "Vec::is_empty")],
    Labels => #[serde(skip_serializing_if = "Labels::is_empty")],
)]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Meta {
    pub name: String,
    pub namespace: String,
    pub uid: String,
    pub resource_version: String,
    #[serde(skip_serializing)]
    pub generation: i64,
    pub labels: Labels,
    pub annotations: Labels,
    pub finalizers: Vec<String>,
    pub owner_references: Vec<OwnerReference>,
    pub deletion_timestamp: Option<String>,
    /// When someone other than Fairlead or Karmada last changed it, apart from its status. Worked out on reading, never stored.
    #[serde(rename = "fairleadEditedAt", skip_serializing)]
    pub edited_at: Seconds,
}

/// Where `Meta::edited_at` is in an object that was read.
pub const EDITED_AT: [&str; 2] = ["metadata", "fairleadEditedAt"];
/// Set in an object that was read if someone other than Fairlead or Karmada manages any of it but its status.
pub const HAS_OTHER_WRITERS: [&str; 2] = ["metadata", "fairleadHasOtherWriters"];

/// The fields of a spec that a server's own admission fills in from its default class, if the author leaves them out.
pub const FILLED_BY_ADMISSION: [&str; 3] = ["priorityClassName", "storageClassName", "ingressClassName"];

pub fn has_other_writers(object: &Value) -> bool {
    *super::json::get(object, &HAS_OTHER_WRITERS) == true
}

/// Takes out what was worked out on reading, which is for nobody else to see.
pub fn remove_derived(object: &mut Value) {
    [EDITED_AT, HAS_OTHER_WRITERS].iter().for_each(|path| drop(super::json::remove(object, path)));
}

impl Meta {
    pub fn named(name: Name) -> Self {
        Self { name: name.name, namespace: name.namespace, ..Self::default() }
    }

    /// Metadata that cannot be read is empty, which matches nothing and owns nothing.
    pub fn of(object: &Value) -> Self {
        Self::deserialize(&object["metadata"]).unwrap_or_default()
    }

    pub fn key(&self) -> Name {
        Name::new(&self.namespace, &self.name)
    }

    pub fn label(&self, key: &str) -> Option<&str> {
        self.labels.get(key).map(String::as_str)
    }

    pub fn annotation(&self, key: &str) -> Option<&str> {
        self.annotations.get(key).map(String::as_str)
    }

    pub fn is_deleting(&self) -> bool {
        self.deletion_timestamp.is_some()
    }

    pub fn has_finalizer(&self, finalizer: &str) -> bool {
        self.finalizers.iter().any(|f| f == finalizer)
    }

    pub fn with_finalizer(mut self, finalizer: &str) -> Self {
        if !self.has_finalizer(finalizer) {
            self.finalizers.push(finalizer.into());
        }
        self
    }

    pub fn without_finalizer(mut self, finalizer: &str) -> Self {
        self.finalizers.retain(|f| f != finalizer);
        self
    }

    /// The merge patch for the object, if `wanted` differs. It names single labels, so it keeps those of others.
    pub fn patch_to(&self, wanted: &Self) -> Option<Value> {
        fn marks(meta: &Meta) -> impl PartialEq {
            (&meta.labels, &meta.annotations, &meta.finalizers, &meta.owner_references)
        }
        if marks(self) == marks(wanted) {
            return None;
        }
        let view = |meta: &Self| {
            json!({"metadata": {
                "labels": meta.labels,
                "annotations": meta.annotations,
                "finalizers": meta.finalizers,
                "ownerReferences": meta.owner_references,
            }})
        };
        super::json::merge_diff(&view(self), &view(wanted))
    }

    pub fn is_owned_by(&self, uid: &str) -> bool {
        self.owner_references.iter().any(|owner| owner.uid == uid)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct OwnerReference {
    pub api_version: String,
    pub kind: String,
    pub name: String,
    pub uid: String,
    pub controller: bool,
    pub block_owner_deletion: bool,
}

impl OwnerReference {
    pub fn controller(api_version: &str, kind: &str, owner: &Meta) -> Self {
        Self {
            api_version: api_version.into(),
            kind: kind.into(),
            name: owner.name.clone(),
            uid: owner.uid.clone(),
            controller: true,
            block_owner_deletion: true,
        }
    }
}

/// A typed object. Its kind is not part of it, so that one type serves both scopes.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Object<Spec, Status = ()> {
    pub metadata: Meta,
    pub spec: Spec,
    #[serde(default, skip_serializing)]
    pub status: Status,
}

/// Reads a typed value. The error names the field and never quotes its content, which may be secret.
pub fn decode<T: DeserializeOwned>(value: &Value) -> Result<T, String> {
    // Keeping track of the path is slow, so only a second attempt does.
    T::deserialize(value).or_else(|_| serde_path_to_error::deserialize(value)).map_err(|error| {
        let cause = error.inner().to_string();
        let cause = if cause.starts_with("missing field") { &cause } else { "wrong type or value" };
        format!("{}: {cause}", error.path())
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_decoding_error_names_the_field_and_not_the_value() {
        let error = decode::<Meta>(&json!({"generation": "hunter2"})).unwrap_err();
        assert_eq!(error, "generation: wrong type or value");
    }
}
