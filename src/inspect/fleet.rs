//! What a namespace's users may know of the fleet: its clusters, and the cluster-wide policies that can reach them.

use std::sync::Arc;

use anyhow::{Context, Result};
use serde_json::{Value, json};

use super::{replicas::Replicas, sandbox::FLEET_WIDE, view::View};
use crate::{
    api::{
        json::{self, items},
        object::{Name, decode, type_of},
        query::QuerySpec,
        resource::{CUSTOMIZATIONS, INTERPRETER_WEBHOOKS, NAMESPACES, POLICIES, STRATEGIES, TAINT_POLICIES},
    },
    inspect::replicas::Settings,
    interpreter::definitions::{Definitions, Known},
    runtime::{
        client::{Client, Selection},
        discovery::Catalog,
        error,
        lease::read_leases,
        queries,
    },
};

/// The decision engine's answer to a FleetQuery without a cluster.
pub async fn describe(hub: Client, definitions: Arc<Definitions>, namespace: String) -> error::Result<Value> {
    let (mut objects, catalog) = (Vec::new(), Catalog::default().refreshed(&hub).await?);
    let is_global =
        |api_version: &str, kind: &str| catalog.find(api_version, kind).is_some_and(|it| !it.resource.namespaced);
    for resource in FLEET_WIDE.into_iter().chain([&CUSTOMIZATIONS, &TAINT_POLICIES, &STRATEGIES]) {
        match hub
            .for_each(&Selection::all(resource), |object| objects.extend(shown_to(&namespace, object, is_global)))
            .await
        {
            Err(error) if error.code() != Some(404) => return Err(error),
            _ => {}
        }
    }
    if !namespace.is_empty() {
        objects.extend(
            hub.get(&NAMESPACES, &Name::global(&namespace)).await?.and_then(|it| shown_to(&namespace, it, is_global)),
        );
    }
    let has_webhooks = !hub.list(&Selection::all(&INTERPRETER_WEBHOOKS).metadata_only()).await?.is_empty();
    let settings = Replicas::of(read_leases(&hub).await?).settings;
    // A tenant may not read CRDs, so it is told of those that its policies name.
    let own = Selection::all(&POLICIES.namespaced).within(&namespace);
    let own = if namespace.is_empty() { Vec::new() } else { hub.list(&own).await? };
    let selectors = own.iter().chain(&objects).flat_map(|policy| items(&policy["spec"]["resourceSelectors"]));
    let served = selectors.map(type_of).filter(|(api_version, kind)| catalog.find(api_version, kind).is_some());
    let definitions = definitions.of(served.collect()).await;
    Ok(json!({"objects": objects, "settings": settings, "hasWebhooks": has_webhooks, "definitions": definitions}))
}

/// Leaves out how to reach a cluster, and what a policy says of other namespaces.
fn shown_to(namespace: &str, mut object: Value, is_global: impl Fn(&str, &str) -> bool) -> Option<Value> {
    json::remove(&mut object, &["metadata", "annotations", crate::api::marks::LAST_APPLIED]);
    if object["kind"] == "Cluster" {
        const SHOWN: [&str; 6] = ["syncMode", "provider", "region", "zone", "zones", "taints"];
        object["spec"].as_object_mut()?.retain(|field, _| SHOWN.contains(&field.as_str()));
        if let Some(Value::Object(annotations)) = object.pointer_mut("/metadata/annotations") {
            annotations.retain(|key, _| key.starts_with("fairlead.dev/"));
        }
        json::items_mut(&mut object, "/status/conditions")
            .iter_mut()
            .for_each(|it| it["message"] = it["reason"].clone());
    }
    match object.pointer_mut("/spec/resourceSelectors") {
        Some(Value::Array(selectors)) if !selectors.is_empty() => {
            selectors.retain(|it| {
                let (api_version, kind) = type_of(it);
                !is_global(api_version, kind) && ["", namespace].contains(&it["namespace"].as_str().unwrap_or_default())
            });
            (!selectors.is_empty()).then_some(object)
        }
        _ => Some(object),
    }
}

pub struct Fleet {
    pub settings: Settings,
    /// A tenant cannot ask interpreter webhooks.
    pub has_webhooks: bool,
    pub definitions: Known,
}

/// Puts the objects into the view, for a user who may not list them.
pub async fn ask(hub: &Client, namespace: &str, view: &mut View) -> Result<Fleet> {
    let query = QuerySpec { within: Some(namespace.into()), ..QuerySpec::default() };
    let answer = queries::ask(hub, &query).await.context("cannot ask Fairlead about the fleet")?;
    items(&answer["objects"]).iter().for_each(|object| view.insert(object.clone()));
    Ok(Fleet {
        settings: decode(&answer["settings"]).unwrap_or_default(),
        has_webhooks: answer["hasWebhooks"] == true,
        definitions: decode(&answer["definitions"]).unwrap_or_default(),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_tenant_sees_no_way_into_a_cluster_and_nothing_of_another_namespace() {
        let spec = json!({"region": "eu", "apiEndpoint": "hidden", "proxyHeader": {"a": "hidden"}, "secretRef": {"name": "hidden"}});
        let status = json!({"conditions": [{"reason": "Unreachable", "message": "hidden"}]});
        let cluster =
            json!({"kind": "Cluster", "metadata": {"annotations": {"a": "hidden"}}, "spec": spec, "status": status});
        let shown = shown_to("shop", cluster, |_, _| false).unwrap().to_string();
        assert!(shown.contains("eu") && !shown.contains("hidden"), "{shown}");
        let policy = |namespaces: &[&str]| json!({"spec": {"resourceSelectors": namespaces.iter().map(|it| json!({"namespace": it})).collect::<Value>()}});
        for (has, shown) in [(&["bank"][..], None), (&["bank", "shop", ""], Some(&["shop", ""][..])), (&[], Some(&[]))]
        {
            assert_eq!(shown_to("shop", policy(has), |_, _| false), shown.map(policy));
        }
        assert_eq!(shown_to("shop", policy(&[""]), |_, _| true), None, "it selects a cluster-scoped kind");
    }
}
