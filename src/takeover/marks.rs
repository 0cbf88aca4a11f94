//! What Karmada's webhooks add to every policy and Work, and its controllers cannot do without.

use anyhow::Result;
use futures::{StreamExt, TryStreamExt, stream};
use serde_json::{Value, json};

use super::{edit, list};
use crate::{
    api::{
        json,
        object::{Meta, Name, decode},
        placement::Placement,
        resource::{OVERRIDES, POLICIES, Resource, WORKS},
    },
    decide::copy,
    runtime::client::{Client, Part, Selection},
};

const AT_ONCE: usize = 16;

pub async fn add_karmadas(hub: &Client) -> Result<()> {
    for resource in POLICIES.both().into_iter().chain([&OVERRIDES.namespaced]) {
        edit_all(hub, resource, fill_in_defaults).await?;
    }
    edit_all(hub, &WORKS, mark_manifests).await
}

async fn edit_all(hub: &Client, resource: &Resource, change: fn(&mut Value)) -> Result<()> {
    let lacks_something = |object: &&Value| {
        let mut changed = (*object).clone();
        change(&mut changed);
        changed != **object
    };
    let objects = list(hub, Selection::all(resource)).await?;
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
