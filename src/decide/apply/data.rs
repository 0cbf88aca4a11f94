//! The copies whose deletion would take data with them, or the member's own objects.

use std::collections::BTreeSet;

use serde_json::Value;

use crate::{
    api::{
        json,
        object::{Meta, ObjectKey},
        resource::{CLAIMS, CRDS, Resource, STATEFUL_SETS},
    },
    decide::skip::is_made_by_each_cluster,
};

/// The objects that may go when a copy does.
#[derive(Debug, PartialEq)]
pub enum Contents {
    /// Of these kinds, in this namespace or, if it is empty, in all.
    Kinds(Vec<Resource>, String),
    Namespace(String),
}

fn is_volume(key: &ObjectKey) -> bool {
    key.is("", "PersistentVolumeClaim") || key.is("", "PersistentVolume")
}

/// A StatefulSet can be set to own its claims, and any operator's kind may.
fn may_own_claims(key: &ObjectKey) -> bool {
    key.is("apps", "StatefulSet") || (key.group.contains('.') && !key.group.ends_with(".k8s.io"))
}

pub fn may_hold_data(key: &ObjectKey) -> bool {
    is_volume(key) || may_own_claims(key) || key.is("", "Namespace") || key.is(CRDS.group(), &CRDS.kind)
}

pub fn is_bound(key: &ObjectKey, status: &Value) -> bool {
    is_volume(key) && ["Bound", "Released", "Lost"].iter().any(|phase| status["phase"] == *phase)
}

/// Why a copy must not be deleted as a side effect. `found` is the metadata of its contents, and None inside if they
/// cannot be listed. Until it is there, the error says what to list.
pub fn reason_to_keep(copy: &Value, found: Option<&Option<Vec<Value>>>) -> Result<Option<&'static str>, Contents> {
    let (key, spec) = (ObjectKey::of(copy), &copy["spec"]);
    let (contents, reason) = if is_volume(&key) {
        // The status follows the binding, and may lag.
        let is_in_use =
            is_bound(&key, &copy["status"]) || spec["volumeName"].is_string() || spec["claimRef"]["uid"].is_string();
        return Ok(is_in_use.then_some("it is bound"));
    } else if key.is("", "Namespace") {
        (Contents::Namespace(key.name.name.clone()), "it is not empty")
    } else if key.is(CRDS.group(), &CRDS.kind) {
        let Some(resource) = defined_by(copy) else { return Ok(Some("its objects cannot be listed")) };
        (Contents::Kinds(vec![resource], String::new()), "there are objects of its kind")
    } else if may_own_claims(&key) {
        (
            Contents::Kinds(vec![CLAIMS.clone(), STATEFUL_SETS.clone()], key.name.namespace.clone()),
            "it owns volume claims",
        )
    } else {
        return Ok(None);
    };
    let Some(objects) = found.ok_or(contents)? else { return Ok(Some("its objects cannot be listed")) };
    // An operator's kind may own its claims through a StatefulSet.
    let uid = Meta::of(copy).uid;
    let children = objects.iter().map(Meta::of).filter(|meta| meta.is_owned_by(&uid)).map(|meta| meta.uid);
    let owners: BTreeSet<_> = children.chain([uid.clone()]).collect();
    let would_be_lost = |object: &Value| {
        let (its, meta) = (ObjectKey::of(object), Meta::of(object));
        match key.kind.as_str() {
            _ if meta.is_deleting() => false,
            _ if may_own_claims(&key) => {
                is_volume(&its) && meta.owner_references.iter().any(|it| owners.contains(&it.uid))
            }
            "Namespace" => its.kind != "Event" && !is_made_by_each_cluster(&its, &meta.labels),
            _ => true,
        }
    };
    Ok(objects.iter().any(would_be_lost).then_some(reason))
}

fn defined_by(definition: &Value) -> Option<Resource> {
    let (spec, text) = (&definition["spec"], |value: &Value| value.as_str().map(String::from));
    let version = json::items(&spec["versions"]).iter().find(|version| version["served"] == true)?;
    Some(Resource {
        api_version: format!("{}/{}", text(&spec["group"])?, text(&version["name"])?).into(),
        kind: text(&spec["names"]["kind"])?.into(),
        plural: text(&spec["names"]["plural"])?.into(),
        namespaced: spec["scope"] == "Namespaced",
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::decide::fixtures::merged;

    fn object(api_version: &str, kind: &str, name: &str, patch: Value) -> Value {
        merged(json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": name, "uid": name}}), patch)
    }

    #[test]
    fn a_copy_is_kept_if_data_or_other_objects_would_go_with_it_or_may() {
        let plain = |kind, name| object("v1", kind, name, json!({}));
        let claim = |patch| object("v1", "PersistentVolumeClaim", "data", patch);
        let owned = |uid| claim(json!({"metadata": {"ownerReferences": [{"uid": uid}]}}));
        let names = json!({"group": "a.example", "names": {"kind": "A", "plural": "as"}, "versions": [{"name": "v1", "served": true}]});
        let crd = |spec| object("apiextensions.k8s.io/v1", "CustomResourceDefinition", "as", json!({"spec": spec}));
        let builtin =
            vec![plain("ConfigMap", "kube-root-ca.crt"), plain("ServiceAccount", "default"), plain("Event", "e")];
        let set = object("apps/v1", "StatefulSet", "set", json!({"metadata": {"ownerReferences": [{"uid": "db"}]}}));
        let going = claim(json!({"metadata": {"deletionTimestamp": "now"}}));
        for (copy, found, is_kept) in [
            (claim(json!({"status": {"phase": "Pending"}})), None, false),
            (claim(json!({"status": {"phase": "Bound"}})), None, true),
            (claim(json!({"spec": {"volumeName": "v"}, "status": {"phase": "Pending"}})), None, true),
            (object("v1", "PersistentVolume", "v", json!({"status": {"phase": "Available"}})), None, false),
            (object("v1", "PersistentVolume", "v", json!({"status": {"phase": "Released"}})), None, true),
            (plain("ConfigMap", "c"), None, false),
            (plain("Namespace", "n"), Some([builtin, vec![going]].concat()), false),
            (plain("Namespace", "n"), Some(vec![plain("Secret", "default")]), true),
            (plain("Namespace", "n"), None, true),
            (crd(names.clone()), Some(vec![]), false),
            (crd(names.clone()), Some(vec![object("a.example/v1", "A", "mine", json!({}))]), true),
            (crd(merged(names, json!({"versions": []}))), Some(vec![]), true),
            (object("apps/v1", "StatefulSet", "db", json!({})), Some(vec![owned("other")]), false),
            (object("apps/v1", "StatefulSet", "db", json!({})), Some(vec![owned("db")]), true),
            (object("sql.example/v1", "Database", "db", json!({})), Some(vec![owned("db")]), true),
            (object("sql.example/v1", "Database", "db", json!({})), Some(vec![set.clone()]), false),
            (object("sql.example/v1", "Database", "db", json!({})), Some(vec![set, owned("set")]), true),
        ] {
            assert_eq!(reason_to_keep(&copy, Some(&found)).unwrap().is_some(), is_kept, "{copy} {found:?}");
            assert!(!is_kept || may_hold_data(&ObjectKey::of(&copy)));
        }
    }
}
