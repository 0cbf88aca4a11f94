//! `fairlead install`

use std::time::Duration;

use anyhow::{Context, Result};
use serde_json::{Value, json};

use super::{kubeconfig::Hub, say};
use crate::{
    api::{
        admission::{self, Guard},
        crd, json,
        marks::SYSTEM,
        names::{CLUSTER_NAMESPACE, SYSTEM_NAMESPACE},
        object::{Meta, Name},
        resource::{ADMISSION_BINDINGS, ADMISSION_POLICIES, CRDS, NAMESPACES, POLICIES, Resource},
    },
    runtime::{client::Client, discovery::Catalog, error::Error, poll},
};

const MANAGED_BY: &str = "app.kubernetes.io/managed-by";
const LEFT_ALONE: &str = "is served already, and left as it is";
const PATIENCE: Duration = Duration::from_secs(60);

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    hub: Hub,
}

pub async fn run(args: Args) -> Result<()> {
    install(&args.hub).await?.iter().for_each(say);
    Ok(())
}

/// Returns a line about each CRD and admission policy.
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
    poll(PATIENCE, are_served).await?;
    lines.extend(guard(&hub, &catalog).await?);
    Ok(lines)
}

/// Installs the admission policies, and waits until the hub enforces them.
async fn guard(hub: &Client, catalog: &Catalog) -> Result<Vec<String>> {
    if catalog.find(&ADMISSION_POLICIES.api_version, &ADMISSION_POLICIES.kind).is_none() {
        let warning = "warning: this hub has no ValidatingAdmissionPolicies, so it refuses no invalid policy \
            and protects nothing from deletion";
        return Ok(vec![warning.into()]);
    }
    let mut lines = Vec::new();
    for Guard { policy, binding } in admission::all() {
        let name = Name::of(&policy);
        let both = async {
            Ok::<_, Error>((
                put(hub, &ADMISSION_POLICIES, policy).await?,
                put(hub, &ADMISSION_BINDINGS, binding).await?,
            ))
        };
        let (outcome, _) = both.await.with_context(|| format!("cannot install {name}"))?;
        lines.push(format!("{name} {outcome}"));
    }
    let is_enforced = async || match hub.rehearse_create(&POLICIES.cluster, admission::probe()).await {
        Err(error) if matches!(error.code(), Some(400 | 403 | 422)) => Ok(()),
        Err(error) => Err(error.into()),
        Ok(_) => Err(anyhow::anyhow!("the hub does not enforce ValidatingAdmissionPolicies")),
    };
    poll(PATIENCE, is_enforced).await.map(|()| lines)
}

/// Creates the object, or brings its spec up to date if it is ours.
async fn put(hub: &Client, resource: &Resource, mut object: Value) -> Result<&'static str, Error> {
    json::set_label(&mut object, MANAGED_BY, "fairlead");
    Ok(match hub.get(resource, &Name::of(&object)).await? {
        None => hub.ensure(resource, object).await.map(|_| "created")?,
        Some(mut stored) if stored["metadata"]["labels"][MANAGED_BY] == "fairlead" => {
            let before = Meta::of(&stored);
            json::copy(&object, &mut stored, &["spec"]);
            let after = Meta::of(&hub.replace(resource, &before, stored).await?);
            if after.generation == before.generation { "unchanged" } else { "updated" }
        }
        Some(_) => LEFT_ALONE,
    })
}

/// What Karmada defined stays Karmada's: its CRDs have more versions, and its Cluster is no CRD at all.
async fn define(hub: &Client, catalog: &Catalog, resource: &Resource, crd: Value) -> Result<&'static str, Error> {
    let is_served =
        catalog.find(&resource.api_version, &resource.kind).is_some() || catalog.has_failed_in(resource.group());
    if is_served && hub.get(&CRDS, &Name::of(&crd)).await?.is_none() {
        Ok(LEFT_ALONE)
    } else {
        put(hub, &CRDS, crd).await
    }
}
