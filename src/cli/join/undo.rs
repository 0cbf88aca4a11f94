//! Removes what a first join made before it failed. No garbage collector is relied on, since its absence may be why.

use serde_json::json;

use super::Joining;
use crate::{
    api::{
        marks::{CLUSTER_FINALIZER, SYSTEM},
        names::execution_namespace,
        object::{Meta, Name},
        resource::{CLUSTERS, NAMESPACES, Resource, SERVICE_ACCOUNTS, WORKS},
    },
    runtime::{
        client::{Client, Part, Selection},
        despite_races,
        error::Result,
    },
};

/// In the order in which to delete them.
pub type Objects = Vec<(&'static Resource, Name)>;

pub struct Undo {
    hub: Client,
    cluster: Name,
    member_id: String,
    /// Only those that were not there before.
    on_hub: Objects,
    member: Client,
    in_member: Objects,
}

async fn absent(server: &Client, objects: Objects) -> Result<Objects> {
    let mut absent = Vec::new();
    for (resource, name) in objects {
        absent.extend(server.get(resource, &name).await?.is_none().then_some((resource, name)));
    }
    Ok(absent)
}

async fn delete(server: &Client, resource: &Resource, name: &Name) -> Result<()> {
    // Another hub may have put its account in the namespace since.
    if *resource == NAMESPACES {
        let accounts = Selection::all(&SERVICE_ACCOUNTS).within(&name.name).labelled(SYSTEM, "true");
        if !server.list(&accounts.metadata_only()).await?.is_empty() {
            return Ok(());
        }
    }
    let attempt = async || match server.get(resource, name).await?.map(|live| Meta::of(&live)) {
        Some(live) if !live.is_deleting() => server.delete(resource, &live).await.map(drop),
        _ => Ok(()),
    };
    despite_races(attempt).await
}

impl Undo {
    pub async fn prepare(joining: &Joining<'_>, on_hub: Objects, in_member: Objects) -> Result<Self> {
        let (hub, member) = (joining.hub.clone(), joining.member.clone());
        let (on_hub, in_member) = (absent(&hub, on_hub).await?, absent(&member, in_member).await?);
        Ok(Self {
            hub,
            cluster: Name::global(joining.name),
            member_id: joining.member_id.clone(),
            on_hub,
            member,
            in_member,
        })
    }

    /// Returns a sentence on how it went.
    pub async fn run(self) -> String {
        if self.is_complete().await.unwrap_or(false) {
            return "The member has joined all the same, perhaps by a join that ran beside this one".into();
        }
        let mut left = Vec::new();
        let is_ours = despite_races(async || self.remove_cluster().await).await.unwrap_or_else(|error| {
            left.push(format!(
                "perhaps Cluster {} on the hub, which `fairlead unjoin` removes ({error})",
                self.cluster
            ));
            false
        });
        let on_hub = self.on_hub.iter().filter(|_| is_ours).map(|object| (&self.hub, "on the hub", object));
        let in_member = self.in_member.iter().map(|object| (&self.member, "in the member", object));
        for (server, place, (resource, name)) in in_member.chain(on_hub) {
            let failure = delete(server, resource, name).await.err();
            left.extend(failure.map(|error| format!("{} {name} {place} ({error})", resource.kind)));
        }
        match left.is_empty() {
            true => "What it had made is removed".into(),
            false => format!("Left behind, for you to delete: {}", left.join("; ")),
        }
    }

    async fn is_complete(&self) -> Result<bool> {
        // A decision engine makes the namespace for Works.
        let on_hub = self.on_hub.iter().filter(|(resource, _)| **resource != NAMESPACES).cloned().collect();
        Ok(self.hub.get(&CLUSTERS, &self.cluster).await?.is_some_and(|it| it["spec"]["id"] == self.member_id)
            && absent(&self.hub, on_hub).await?.is_empty()
            && absent(&self.member, self.in_member.clone()).await?.is_empty())
    }

    /// False if the name has become another member's meanwhile.
    async fn remove_cluster(&self) -> Result<bool> {
        let (hub, name) = (&self.hub, &self.cluster);
        let Some(cluster) = hub.get(&CLUSTERS, name).await? else { return Ok(true) };
        if cluster["spec"]["id"] != self.member_id {
            return Ok(false);
        }
        let Some(leaving) = hub.delete(&CLUSTERS, &Meta::of(&cluster)).await? else { return Ok(true) };
        // A decision engine that has made Works lets the Cluster go itself. Otherwise there may be none running.
        if hub.list(&Selection::all(&WORKS).within(&execution_namespace(&name.name)).metadata_only()).await?.is_empty()
        {
            let seen = Meta::of(&leaving);
            let finalizers = seen.clone().without_finalizer(CLUSTER_FINALIZER).finalizers;
            hub.patch(&CLUSTERS, &seen, Part::Main, json!({"metadata": {"finalizers": finalizers}})).await?;
        }
        Ok(true)
    }
}
