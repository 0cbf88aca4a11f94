//! `fairlead install`

use std::time::Duration;

use anyhow::{Context, Result};
use serde_json::{Value, json};

use super::{kubeconfig::Hub, say};
use crate::{
    api::{
        crd, json,
        marks::SYSTEM,
        names::{CLUSTER_NAMESPACE, SYSTEM_NAMESPACE},
        object::{Meta, Name},
        resource::{CRDS, NAMESPACES, Resource},
    },
    runtime::{client::Client, discovery::Catalog, poll},
};

const MANAGED_BY: &str = "app.kubernetes.io/managed-by";

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    hub: Hub,
}

pub async fn run(args: Args) -> Result<()> {
    install(&args.hub).await?.iter().for_each(say);
    Ok(())
}

/// Returns a line about each CRD.
pub async fn install(hub: &Hub) -> Result<Vec<String>> {
    let (hub, catalog) = hub.connect().await?;
    for name in [SYSTEM_NAMESPACE, CLUSTER_NAMESPACE] {
        let namespace = json!({"metadata": {"name": name, "labels": {SYSTEM: "true"}}});
        hub.ensure(&NAMESPACES, namespace).await.with_context(|| format!("cannot create namespace {name}"))?;
    }
    let (crds, mut lines) = (crd::all(), Vec::new());
    for (resource, crd) in &crds {
        let name = Name::of(crd);
        let outcome =
            define(&hub, &catalog, resource, crd.clone()).await.with_context(|| format!("cannot install {name}"))?;
        lines.push(format!("{name} {outcome}"));
    }
    let are_served = async || {
        let catalog = Catalog::default().refreshed(&hub).await?;
        let missing = crds.iter().find(|(resource, _)| catalog.find(&resource.api_version, &resource.kind).is_none());
        missing.map_or(Ok(()), |(resource, _)| Err(anyhow::anyhow!("the hub does not serve {}", resource.kind)))
    };
    poll(Duration::from_secs(60), are_served).await.map(|()| lines)
}

/// What Karmada defined stays Karmada's: its CRDs have more versions, and its Cluster is no CRD at all.
async fn define(hub: &Client, catalog: &Catalog, resource: &Resource, mut crd: Value) -> Result<&'static str> {
    json::set_label(&mut crd, MANAGED_BY, "fairlead");
    let is_served =
        catalog.find(&resource.api_version, &resource.kind).is_some() || catalog.has_failed_in(resource.group());
    Ok(match hub.get(&CRDS, &Name::of(&crd)).await? {
        None if !is_served => hub.ensure(&CRDS, crd).await.map(|_| "created")?,
        Some(mut stored) if stored["metadata"]["labels"][MANAGED_BY] == "fairlead" => {
            let before = Meta::of(&stored);
            json::copy(&crd, &mut stored, &["spec"]);
            let after = Meta::of(&hub.replace(&CRDS, &before, stored).await?);
            if after.generation == before.generation { "unchanged" } else { "updated" }
        }
        _ => "is served already, and left as it is",
    })
}
