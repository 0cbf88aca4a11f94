//! `fairlead install`

mod credentials;

use std::time::Duration;

use anyhow::{Context, Result};
use serde_json::{Value, json};

use super::{kubeconfig::Hub, say};
use crate::{
    api::{
        admission::{self, Guard},
        crd, json,
        marks::{DELETION_PROTECTED, SYSTEM},
        names::{CLUSTER_NAMESPACE, SYSTEM_NAMESPACE},
        object::{Meta, Name},
        resource::{
            ADMISSION_BINDINGS, ADMISSION_POLICIES, CLUSTER_ROLES, CRDS, NAMESPACES, NODES, POLICIES, REPLICA_SETS,
            Resource, SERVICE_ACCOUNTS,
        },
        tenants,
    },
    runtime::{
        client::{Client, Selection},
        despite_races,
        discovery::Catalog,
        error::Error,
        poll,
        version::OLDEST_HUB,
    },
};

const MANAGED_BY: &str = "app.kubernetes.io/managed-by";
const LEFT_ALONE: &str = "is served already, and left as it is";
/// Where the kinds that are installed keep what they say.
const CONTENT: [&str; 3] = ["spec", "rules", "subjects"];
const PATIENCE: Duration = Duration::from_secs(60);

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    hub: Hub,
    /// Make the roles' hub accounts, and put one's credentials in a Secret in the cluster found without --kubeconfig
    #[arg(long, value_name = "ACCOUNT=SECRET", value_delimiter = ',')]
    credentials: Vec<credentials::Delivery>,
}

pub async fn run(args: Args) -> Result<()> {
    install(&args.hub).await?.iter().for_each(say);
    if !args.credentials.is_empty() {
        credentials::deliver(&args.hub, &args.credentials).await?;
    }
    Ok(())
}

/// Returns a line about each CRD, admission policy and role, and any warnings.
pub async fn install(hub: &Hub) -> Result<Vec<String>> {
    let (hub, catalog) = hub.connect().await?;
    begin(&hub).await?;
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
    for role in tenants::roles() {
        let name = Name::of(&role);
        let outcome = put(&hub, &CLUSTER_ROLES, role).await.with_context(|| format!("cannot install {name}"))?;
        lines.push(format!("{name} {outcome}"));
    }
    lines.extend(sign_of_running_pods(&hub).await.map(|sign| {
        format!("warning: this hub seems to run pods itself, since it has {sign}; it would run every workload too")
    }));
    Ok(lines)
}

/// Has the hub check every write of an install, and store none.
pub async fn try_install(hub: &Client) -> Result<()> {
    let hub = &hub.dry_run();
    begin(hub).await?;
    let crds = crd::all().into_iter().map(|(_, crd)| (&CRDS, crd));
    let guards = admission::all()
        .into_iter()
        .flat_map(|it| [(&ADMISSION_POLICIES, it.policy), (&ADMISSION_BINDINGS, it.binding)]);
    for (resource, object) in crds.chain(guards).chain(tenants::roles().into_iter().map(|role| (&CLUSTER_ROLES, role)))
    {
        let name = Name::of(&object);
        put(hub, resource, object).await.with_context(|| format!("cannot install {name}"))?;
    }
    Ok(())
}

async fn begin(hub: &Client) -> Result<()> {
    OLDEST_HUB.require_of(hub).await?;
    for name in [SYSTEM_NAMESPACE, CLUSTER_NAMESPACE] {
        let namespace = json!({"metadata": {"name": name, "labels": {SYSTEM: "true"}}});
        hub.ensure(&NAMESPACES, namespace).await.with_context(|| format!("cannot create namespace {name}"))?;
    }
    Ok(())
}

/// Only looks, since anything made as a probe might run. What cannot be read is no sign.
async fn sign_of_running_pods(hub: &Client) -> Option<String> {
    let first_page = async |resource| {
        hub.page(&Selection::all(resource).metadata_only(), None)
            .await
            .map(|page| Vec::from_iter(page.items()))
            .unwrap_or_default()
    };
    if let Some(node) = first_page(&NODES).await.first() {
        return Some(format!("the Node {}", Name::of(node)));
    }
    let is_derived =
        |set: &Meta| set.owner_references.iter().any(|owner| owner.controller && owner.kind == "Deployment");
    if let Some(set) = first_page(&REPLICA_SETS).await.iter().map(Meta::of).find(is_derived) {
        return Some(format!("made the ReplicaSet {} for a Deployment", set.key()));
    }
    // A controller manager with --use-service-account-credentials makes an account for each controller that it runs.
    let account = Name::new("kube-system", "deployment-controller");
    hub.get(&SERVICE_ACCOUNTS, &account).await.ok()?.map(|_| format!("the service account {account}"))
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
    let is_enforced = async || match hub.dry_run_create(&POLICIES.cluster, admission::probe()).await {
        Err(error) if matches!(error.code(), Some(400 | 403 | 422)) => Ok(()),
        Err(error) => Err(error.into()),
        Ok(_) => Err(anyhow::anyhow!("the hub does not enforce ValidatingAdmissionPolicies")),
    };
    poll(PATIENCE, is_enforced).await.map(|()| lines)
}

/// Creates the object, or brings its content up to date if it is ours.
async fn put(hub: &Client, resource: &Resource, object: Value) -> Result<&'static str, Error> {
    despite_races(async || put_once(hub, resource, object.clone()).await).await
}

async fn put_once(hub: &Client, resource: &Resource, mut object: Value) -> Result<&'static str, Error> {
    json::set_label(&mut object, MANAGED_BY, "fairlead");
    Ok(match hub.get(resource, &Name::of(&object)).await? {
        None => hub.ensure(resource, object).await.map(|_| "created")?,
        Some(before) if before["metadata"]["labels"][MANAGED_BY] == "fairlead" => {
            let mut update = before.clone();
            CONTENT.into_iter().for_each(|field| json::copy(&object, &mut update, &[field]));
            let after = hub.replace(resource, &Meta::of(&before), update).await?;
            if CONTENT.into_iter().all(|field| after[field] == before[field]) { "unchanged" } else { "updated" }
        }
        Some(_) => LEFT_ALONE,
    })
}

/// What Karmada defined stays Karmada's: its CRDs have more versions, and its Cluster is no CRD at all.
async fn define(hub: &Client, catalog: &Catalog, resource: &Resource, mut crd: Value) -> Result<&'static str, Error> {
    let is_served =
        catalog.find(&resource.api_version, &resource.kind).is_some() || catalog.has_failed_in(resource.group());
    if is_served && hub.get(&CRDS, &Name::of(&crd)).await?.is_none() {
        Ok(LEFT_ALONE)
    } else {
        // Deleting a CRD deletes its objects, and each Work or Cluster would take its copies with it.
        json::set_label(&mut crd, DELETION_PROTECTED, "Always");
        put(hub, &CRDS, crd).await
    }
}
