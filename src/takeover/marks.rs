//! What Karmada's webhooks add to every policy and Work, and its controllers cannot do without; and the
//! marks of Fairlead's that they would copy to members.

use std::collections::BTreeSet;

use anyhow::Result;
use futures::{StreamExt, TryStreamExt, stream};
use serde_json::{Value, json};

use super::{edit, list};
use crate::{
    api::{
        json,
        marks::SHARD,
        object::{Meta, Name, decode, split_api_version, type_of},
        placement::Placement,
        resource::{BINDINGS, OVERRIDES, POLICIES, WORKS},
    },
    decide::{bypass, copy},
    runtime::{
        client::{Client, Part, Selection},
        discovery::Catalog,
    },
};

const AT_ONCE: usize = 16;

pub async fn add_karmadas(hub: &Client) -> Result<()> {
    for resource in POLICIES.both().into_iter().chain([&OVERRIDES.namespaced]) {
        edit_all(hub, Selection::all(resource), fill_in_defaults).await?;
    }
    edit_all(hub, Selection::all(&WORKS), mark_manifests).await
}

/// A template has the label only while it is claimed, and so has a binding.
pub async fn remove_shard_labels(hub: &Client) -> Result<()> {
    let (catalog, mut kinds) = (Catalog::default().refreshed(hub).await?, BTreeSet::new());
    for bindings in BINDINGS.both() {
        for binding in list(hub, Selection::all(bindings)).await? {
            let (api_version, kind) = type_of(&binding["spec"]["resource"]);
            let served = catalog.find_any_version(split_api_version(api_version).0, kind);
            kinds.extend(served.map(|served| served.resource.clone()));
        }
    }
    for resource in kinds.iter().chain(BINDINGS.both()).chain([&WORKS]) {
        let labelled = Selection::all(resource).with_labels(SHARD).metadata_only();
        edit_all(hub, labelled, |object| drop(json::remove(object, &["metadata", "labels", SHARD]))).await?;
    }
    Ok(())
}

/// Karmada would send members these templates as the hub has them.
pub async fn end_bypasses(hub: &Client) -> Result<()> {
    for resource in bypass::KINDS {
        edit_all(hub, Selection::all(resource), bypass::undo).await?;
    }
    Ok(())
}

async fn edit_all(hub: &Client, selection: Selection, change: fn(&mut Value)) -> Result<()> {
    let resource = &selection.resource.clone();
    let lacks_something = |object: &&Value| {
        let mut changed = (*object).clone();
        change(&mut changed);
        changed != **object
    };
    let objects = list(hub, selection).await?;
    let edits = objects
        .iter()
        .filter(lacks_something)
        .map(async |it| edit(hub, resource, &Name::of(it), Part::Main, change).await);
    stream::iter(edits).buffer_unordered(AT_ONCE).try_collect().await
}

fn fill_in_defaults(policy: &mut Value) {
    let Name { namespace, .. } = Name::of(policy);
    for selector in json::items_mut(policy, "/spec/resourceSelectors") {
        if !namespace.is_empty() && selector["namespace"].as_str().is_none_or(str::is_empty) {
            json::set(selector, &["namespace"], &*namespace);
        }
    }
    if let Ok(placement) = decode::<Placement>(&policy["spec"]["placement"])
        && let Some(defaults) = json::merge_diff(&json!(placement), &json!(placement.clone().defaulted()))
    {
        json_patch::merge(&mut policy["spec"]["placement"], &defaults);
    }
}

/// Karmada would apply a manifest as it is, and then no longer know the copy for its own.
fn mark_manifests(work: &mut Value) {
    let meta = Meta::of(work);
    for manifest in json::items_mut(work, "/spec/workload/manifests") {
        if manifest["metadata"]["labels"][crate::api::marks::MANAGED] != "true" {
            *manifest = copy::with_karmadas_marks(manifest.take(), &meta);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_policy_gets_the_defaults_that_karmadas_scheduler_needs_and_keeps_the_rest() {
        let placement =
            json!({"replicaScheduling": {"replicaSchedulingType": "Divided"}, "spreadConstraints": [{"maxGroups": 2}]});
        let selectors = json!([{"kind": "Deployment"}]);
        let mut policy = json!({"metadata": {"namespace": "shop"}, "spec": {"resourceSelectors": selectors, "placement": placement}});
        fill_in_defaults(&mut policy);
        let expected = json!({
            "replicaScheduling": {"replicaSchedulingType": "Divided", "replicaDivisionPreference": "Weighted"},
            "spreadConstraints": [{"maxGroups": 2, "minGroups": 1, "spreadByField": "cluster"}],
        });
        assert_eq!(
            policy["spec"],
            json!({"resourceSelectors": [{"kind": "Deployment", "namespace": "shop"}], "placement": expected})
        );
    }
}
