//! Karmada's admission and conversion webhooks, which refuse writes whenever their server is away.

use anyhow::{Context, Result};
use serde_json::{Value, json};

use super::{
    PATIENCE, edit,
    kept::{Shelf, recreatable},
    list, remove, with_live,
};
use crate::{
    api::{
        admission,
        json::{self, items},
        object::{Meta, Name},
        resource::{BINDINGS, CRDS, MUTATING_WEBHOOKS, POLICIES, Resource, VALIDATING_WEBHOOKS},
    },
    runtime::{
        client::{Client, Part, Selection},
        poll,
    },
};

static CONFIGURATIONS: [(&Resource, &str); 2] =
    [(&MUTATING_WEBHOOKS, "mutating"), (&VALIDATING_WEBHOOKS, "validating")];
const CONVERSION: &str = "conversion";

fn is_karmadas(webhook: &Value) -> bool {
    webhook["name"].as_str().is_some_and(|name| name.ends_with(".karmada.io"))
}

/// The first list, and those of the second whose names it lacks.
fn joined(first: &Value, second: &Value) -> Value {
    let is_new = |webhook: &&Value| items(first).iter().all(|known| known["name"] != webhook["name"]);
    items(first).iter().chain(items(second).iter().filter(is_new)).cloned().collect()
}

pub async fn set_aside(hub: &Client) -> Result<()> {
    remove_admission(hub).await?;
    // The server follows its webhook configurations a moment late.
    let is_in_effect = async || match hub.dry_run_create(&POLICIES.cluster, admission::probe()).await {
        Err(error) if error.to_string().contains(".karmada.io\"") && error.to_string().contains("webhook") => {
            Err(error)
        }
        _ => Ok(()),
    };
    poll(PATIENCE, is_in_effect).await.context("the hub still calls Karmada's webhooks")?;
    for resource in BINDINGS.both() {
        stop_converting(hub, resource, true).await?;
    }
    Ok(())
}

/// For a dry run, in which a write to a binding would still go through Karmada's webhooks.
pub async fn try_setting_aside(hub: &Client) -> Result<()> {
    remove_admission(hub).await?;
    for resource in BINDINGS.both() {
        stop_converting(hub, resource, false).await?;
    }
    Ok(())
}

async fn remove_admission(hub: &Client) -> Result<()> {
    for (resource, sort) in CONFIGURATIONS {
        for configuration in list(hub, Selection::all(resource)).await? {
            let (theirs, others): (Vec<_>, Vec<_>) =
                items(&configuration["webhooks"]).iter().cloned().partition(is_karmadas);
            if theirs.is_empty() {
                continue;
            }
            let (name, mut kept) = (Name::of(&configuration), recreatable(&configuration));
            json::set(&mut kept, &["webhooks"], theirs);
            Shelf(hub, sort).put(&kept).await?;
            if others.is_empty() {
                remove(hub, resource, &name).await?;
            } else {
                edit(hub, resource, &name, Part::Main, |live| json::set(live, &["webhooks"], others.clone())).await?;
            }
        }
    }
    Ok(())
}

/// Without conversion the older version cannot be served, and nothing may be left stored in it.
async fn stop_converting(hub: &Client, resource: &Resource, may_rewrite: bool) -> Result<()> {
    let name = Name::global(format!("{}.{}", resource.plural, resource.group()));
    let crd = hub.get(&CRDS, &name).await.with_context(|| format!("cannot read CRD {name}"))?;
    let Some(crd) = crd.filter(|crd| crd["spec"]["conversion"]["strategy"] == "Webhook") else { return Ok(()) };
    if may_rewrite && items(&crd["status"]["storedVersions"]).iter().any(|version| version != resource.version()) {
        let rewrite = async |live: Value| hub.patch(resource, &Meta::of(&live), Part::Main, json!({})).await.map(drop);
        for binding in list(hub, Selection::all(resource).metadata_only()).await? {
            with_live(hub, resource, &Name::of(&binding), rewrite).await?;
        }
    }
    let served = items(&crd["spec"]["versions"]).iter().filter(|version| version["served"] == true);
    let served: Vec<_> = served.map(|version| &version["name"]).collect();
    let kept = json!({"metadata": {"name": name.name}, "conversion": crd["spec"]["conversion"], "served": served});
    Shelf(hub, CONVERSION).put(&kept).await?;
    convert(hub, &name, &json!({"strategy": "None"}), &[resource.version().into()]).await
}

async fn convert(hub: &Client, crd: &Name, conversion: &Value, served: &[Value]) -> Result<()> {
    let change = |crd: &mut Value| {
        json::set(crd, &["spec", "conversion"], conversion.clone());
        for version in json::items_mut(crd, "/spec/versions") {
            json::set(version, &["served"], served.contains(&version["name"]));
        }
    };
    edit(hub, &CRDS, crd, Part::Main, change).await
}

pub async fn restore(hub: &Client) -> Result<()> {
    for kept in Shelf(hub, CONVERSION).all().await? {
        convert(hub, &Name::of(&kept), &kept["conversion"], items(&kept["served"])).await?;
    }
    Shelf(hub, CONVERSION).clear().await?;
    for (resource, sort) in CONFIGURATIONS {
        for kept in Shelf(hub, sort).all().await? {
            let name = Name::of(&kept);
            hub.ensure(resource, kept.clone())
                .await
                .with_context(|| format!("cannot create {} {name}", resource.kind))?;
            let add = |live: &mut Value| json::set(live, &["webhooks"], joined(&live["webhooks"], &kept["webhooks"]));
            edit(hub, resource, &name, Part::Main, add).await?;
        }
        Shelf(hub, sort).clear().await?;
    }
    Ok(())
}
