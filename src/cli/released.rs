//! `fairlead released` and `fairlead purge`

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use serde::Serialize;
use serde_json::Value;

use super::{
    join::cluster_name,
    kubeconfig::{self, Hub},
    output::{Output, printable, table},
    say,
    target::Target,
};
use crate::{
    api::{
        cluster::Cluster,
        names::PULL,
        object::{Meta, Name, ObjectKey, decode},
        resource::{CLUSTERS, CRDS, NAMESPACES, Resource},
    },
    applier::{identity_of, list_contents, list_released, stored_config},
    decide::{
        apply::{data, removal::is_protected},
        copy::Release,
    },
    inspect::explain::Reference,
    runtime::{client::Client, discovery::Catalog},
};

#[derive(clap::Args)]
struct Member {
    /// The member's name
    #[arg(value_parser = cluster_name)]
    name: String,
    #[command(flatten)]
    hub: Hub,
    /// The member's kubeconfig, needed for a pull member or one that has left [default: Fairlead's account there]
    #[arg(long, value_name = "FILE")]
    cluster_kubeconfig: Option<PathBuf>,
    /// The context in it [default: its current context]
    #[arg(long, value_name = "NAME", requires = "cluster_kubeconfig")]
    cluster_context: Option<String>,
}

#[derive(clap::Args)]
pub struct ListArgs {
    #[command(flatten)]
    member: Member,
    #[command(flatten)]
    output: Output,
}

#[derive(clap::Args)]
pub struct PurgeArgs {
    #[command(flatten)]
    member: Member,
    /// The copy
    #[arg(value_name = "KIND/NAME", required_unless_present = "all", conflicts_with = "all")]
    object: Option<String>,
    /// Its namespace [default: the context's, and with --all, every namespace]
    #[arg(long, short)]
    namespace: Option<String>,
    /// Every released copy, apart from namespaces and CRDs, which have to be named
    #[arg(long)]
    all: bool,
    /// Only say what would be deleted
    #[arg(long)]
    dry_run: bool,
}

#[derive(Serialize)]
struct Row {
    object: Reference,
    reason: String,
    time: String,
}

/// With the kubeconfig at `path`, or else with Fairlead's own account there.
pub async fn connect_to_member(
    hub: &Client,
    name: &str,
    path: Option<&Path>,
    context: Option<String>,
) -> Result<Client> {
    let cluster = hub.get(&CLUSTERS, &Name::global(name)).await?;
    let cluster: Option<Cluster> = cluster.as_ref().map(decode).transpose().map_err(anyhow::Error::msg)?;
    let config = match path {
        Some(path) => kubeconfig::load(Some(path), context).await?,
        None => {
            let pushed = cluster.as_ref().filter(|cluster| cluster.spec.sync_mode != PULL);
            let advice = || format!("the hub has no credentials for {name}; give --cluster-kubeconfig");
            stored_config(hub, pushed.with_context(advice)?).await?
        }
    };
    let member = Client::unlimited(config)?;
    let (id, joined) = (identity_of(&member).await?, cluster.and_then(|cluster| cluster.spec.id));
    ensure!(joined.is_none_or(|joined| joined == id), "the credentials lead to a different cluster than {name}");
    Ok(member)
}

impl Member {
    async fn read(&self) -> Result<(Client, Catalog, Vec<(Resource, Value)>)> {
        let (hub, name) = (self.hub.connect_installed().await?, &self.name);
        let member =
            connect_to_member(&hub, name, self.cluster_kubeconfig.as_deref(), self.cluster_context.clone()).await?;
        let catalog = Catalog::default().refreshed(&member).await?;
        for api in &catalog.failed {
            eprintln!("warning: {} cannot be reached, so its objects are left out", printable(api));
        }
        let copies = list_released(&member, &catalog, &identity_of(&hub).await?).await?;
        Ok((member, catalog, copies))
    }
}

pub async fn list(args: ListArgs) -> Result<()> {
    let row = |(resource, copy): &(Resource, Value)| {
        let Release { reason, time, .. } = Release::on(copy).unwrap_or_default();
        Row { object: Reference::new(&resource.kind, Name::of(copy)), reason, time }
    };
    let rows: Vec<_> = args.member.read().await?.2.iter().map(row).collect();
    args.output.print(&rows, |rows| match rows.len() {
        0 => "No copy is released there.".into(),
        _ => table(
            ["OBJECT", "KEPT BECAUSE", "SINCE"],
            rows.iter().map(|it| [it.object.to_string(), it.reason.clone(), it.time.clone()]),
        ),
    })
}

async fn require_nothing_protected_in(
    member: &Client,
    catalog: &Catalog,
    resource: &Resource,
    key: &ObjectKey,
) -> Result<()> {
    // Asked with no contents, the check that comes before a deletion says which it needs.
    let live = member.get(resource, &key.name).await?.unwrap_or_default();
    let Err(contents) = data::reason_to_keep(&live, None) else { return Ok(()) };
    let found = list_contents(member, catalog, contents).await;
    let found = found.with_context(|| format!("cannot list what would go with {key}"))?;
    if let Some(protected) = found.iter().find(|object| is_protected(object)).map(ObjectKey::of) {
        bail!("{protected} would go with {key}, and is protected from deletion; take that label off it first");
    }
    Ok(())
}

pub async fn purge(args: PurgeArgs) -> Result<()> {
    let (member, catalog, mut copies) = args.member.read().await?;
    if let Some(object) = &args.object {
        let namespace = args.member.hub.namespace(args.namespace).await;
        let (resource, name) = Target::named(object, None)?.find(&catalog, "the member", namespace)?;
        let key = resource.key(name);
        copies.retain(|(resource, copy)| resource.key(Name::of(copy)) == key);
        let (_, copy) =
            copies.first().with_context(|| format!("{key} is not a released copy in {}", args.member.name))?;
        ensure!(!is_protected(copy), "{key} is protected from deletion; take that label off it first");
        if [&NAMESPACES, &CRDS].contains(&resource) {
            require_nothing_protected_in(&member, &catalog, resource, &key).await?;
        }
    } else {
        copies.retain(|(_, copy)| args.namespace.as_ref().is_none_or(|it| *it == Name::of(copy).namespace));
    }
    for (resource, copy) in &copies {
        let (meta, key) = (Meta::of(copy), resource.key(Name::of(copy)));
        say(printable(if is_protected(copy) {
            format!("kept {key}: it is protected from deletion")
        } else if args.all && [&NAMESPACES, &CRDS].contains(&resource) {
            format!("kept {key}: other objects would go with it, so it has to be named")
        } else if args.dry_run {
            format!("would delete {key}")
        } else {
            // At the version that was listed, so not if a Work has adopted it since.
            member.delete(resource, &meta).await.with_context(|| format!("cannot delete {key}"))?;
            format!("deleted {key}")
        }));
    }
    if copies.is_empty() {
        say("No copy is released there.");
    }
    Ok(())
}
