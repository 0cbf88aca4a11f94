//! `fairlead status`

use std::collections::HashMap;

use anyhow::Result;
use serde::Serialize;

use super::{
    kubeconfig::Hub,
    output::{Output, table},
};
use crate::{
    api::{
        binding::Binding,
        cluster::{COPIES_RELEASED, Cluster, READY},
        common::Condition,
        names::{APPLIER, CLUSTER_NAMESPACE, PULL, ROLES, cluster_of},
        object::{Meta, Name, ObjectKey, decode},
        resource::{BINDINGS, CLUSTERS, LEASES, POLICIES, ROLLOUTS, Resource, WORKS},
        rollout::Rollout,
        time,
    },
    decide::{
        brake::{self, Ledger},
        drift::paused_until,
        rollout::is_stalled,
    },
    inspect::{obstacle, replicas::Replicas, view::View},
    runtime::{
        client::{Client, Selection},
        lease::read_leases,
        shard::{Shard, Shards},
    },
};

/// A deletion that is younger than this is not stuck, only under way.
const SLOW_DELETION_SECONDS: i64 = 10;
const STUCK_SHOWN: usize = 30;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    hub: Hub,
    #[command(flatten)]
    output: Output,
}

#[derive(Default, Serialize)]
struct Status {
    #[serde(flatten)]
    control: Replicas,
    clusters: Vec<Member>,
    stuck: Vec<Stuck>,
    /// The deletion brake's holds. Each is under `stuck` too.
    holds: Vec<Held>,
    pauses: Vec<Pause>,
}

#[derive(Serialize)]
struct Held {
    id: String,
    cause: String,
    copies: usize,
    /// None if it waits until it is approved.
    until: Option<String>,
}

/// A pause of repair.
#[derive(Serialize)]
struct Pause {
    cluster: String,
    /// None if it is for the whole cluster.
    object: Option<String>,
    until: String,
}

#[derive(Serialize)]
struct Member {
    name: String,
    ready: bool,
    version: Option<String>,
    applier: Option<String>,
    /// The copies that were left running there, in words.
    #[serde(skip_serializing_if = "Option::is_none")]
    released: Option<String>,
}

#[derive(Serialize)]
struct Stuck {
    kind: String,
    name: String,
    reason: String,
}

pub async fn run(args: Args) -> Result<()> {
    let hub = args.hub.connect_installed().await?;
    let mut status = Status::default();
    status.add_replicas(Replicas::of(read_leases(&hub).await?));
    status.add_holds(&hub).await?;
    status.add_clusters(&hub).await?;
    status.add_objects(&hub).await?;
    status.add_rollouts(&hub).await?;
    args.output.print(&status, Status::to_text)?;
    Ok(())
}

/// Who holds each cluster's Lease.
async fn read_agents(hub: &Client) -> Result<HashMap<String, String>> {
    let leases = hub.list(&Selection::all(&LEASES).within(CLUSTER_NAMESPACE)).await?;
    let holders =
        leases.iter().filter_map(|lease| Some((Name::of(lease).name, lease["spec"]["holderIdentity"].as_str()?)));
    // An agent chooses this text, and a terminal would obey its control characters.
    let holders = holders.map(|(name, holder)| (name, holder.replace(char::is_control, " ")));
    Ok(holders.filter(|(_, holder)| !holder.is_empty()).collect())
}

/// By this machine's clock, which is good enough for a person to read and is used for nothing else.
fn seconds_since(time: &str) -> i64 {
    time.parse().map_or(0, |time| jiff::Timestamp::now().duration_since(time).as_secs().max(0))
}

impl Status {
    fn flag(&mut self, kind: &str, name: impl ToString, reason: impl Into<String>) {
        self.stuck.push(Stuck { kind: kind.into(), name: name.to_string(), reason: reason.into() });
    }

    fn add_replicas(&mut self, control: Replicas) {
        for replica in
            control.replicas.iter().filter(|it| seconds_since(&it.renew_time).unsigned_abs() > it.lease_seconds)
        {
            self.flag(
                "Replica",
                &replica.name,
                format!("has not renewed its Lease since {}, by its own clock", replica.renew_time),
            );
        }
        self.control = control;
        for role in ROLES {
            let served = self.control.replicas.iter().filter_map(|replica| replica.shards.get(role));
            let unserved = served.fold(Shards::ALL, |rest, shards| rest - *shards).len();
            if unserved > 0 {
                self.flag("Role", role, format!("{unserved} of {} shards have no replica", Shard::COUNT));
            }
        }
    }

    async fn add_holds(&mut self, hub: &Client) -> Result<()> {
        // Listed, since that is the right that the replicas' Leases take.
        for lease in hub.list(&Selection::all(&LEASES).only(&brake::lease_name())).await? {
            for (cause, hold) in Ledger::on(&Meta::of(&lease)).in_force(hub.now()).filter(|(_, it)| it.copies() > 0) {
                let (id, until) = (brake::id_of(cause), hold.until.map(time::format));
                self.flag("Removals", &id, hold.describe(cause));
                self.holds.push(Held { id, cause: cause.into(), copies: hold.copies(), until });
            }
        }
        Ok(())
    }

    async fn add_clusters(&mut self, hub: &Client) -> Result<()> {
        let clusters = hub.list(&Selection::all(&CLUSTERS)).await?;
        let has_agents = clusters.iter().any(|cluster| cluster["spec"]["syncMode"] == PULL);
        let mut agents = if has_agents { read_agents(hub).await? } else { HashMap::new() };
        for cluster in clusters {
            let cluster: Cluster = decode(&cluster).map_err(anyhow::Error::msg)?;
            let (name, ready) = (cluster.metadata.name.clone(), cluster.is_ready());
            if !ready {
                let known = Condition::find(&cluster.status.conditions, READY).map(|ready| ready.message.as_str());
                self.flag(
                    &CLUSTERS.kind,
                    &name,
                    format!("not ready: {}", known.unwrap_or("no applier has looked at it")),
                );
            }
            self.add_if_undeleted(&CLUSTERS, &cluster.metadata);
            let applier = if cluster.spec.sync_mode == PULL {
                agents.remove(&name)
            } else {
                self.control.owner(APPLIER, Shard::of(&name)).map(Into::into)
            };
            let pause = paused_until(&cluster.metadata, hub.now()).map(time::format);
            self.pauses.extend(pause.map(|until| Pause { cluster: name.clone(), object: None, until }));
            let released = Condition::find(&cluster.status.conditions, COPIES_RELEASED).map(|it| it.message.clone());
            self.clusters.push(Member { name, ready, version: cluster.status.kubernetes_version, applier, released });
        }
        Ok(())
    }

    async fn add_objects(&mut self, hub: &Client) -> Result<()> {
        for resource in BINDINGS.both() {
            for binding in hub.list(&Selection::all(resource)).await? {
                let Binding { metadata, status, .. } = decode(&binding).map_err(anyhow::Error::msg)?;
                if let Some(reason) = obstacle(&status) {
                    self.flag(&resource.kind, metadata.key(), reason);
                }
                self.add_if_undeleted(resource, &metadata);
            }
        }
        for resource in POLICIES.both().into_iter().chain([&WORKS]) {
            for object in hub.list(&Selection::all(resource).metadata_only()).await? {
                let meta = Meta::of(&object);
                self.add_if_undeleted(resource, &meta);
                if let Some(until) = paused_until(&meta, hub.now()).filter(|_| *resource == WORKS) {
                    let work = hub.get(&WORKS, &meta.key()).await?.unwrap_or_default();
                    let object = Some(ObjectKey::of(&work["spec"]["workload"]["manifests"][0]).to_string());
                    let cluster = cluster_of(&meta.namespace).unwrap_or_default().into();
                    self.pauses.push(Pause { cluster, object, until: time::format(until) });
                }
            }
        }
        Ok(())
    }

    async fn add_rollouts(&mut self, hub: &Client) -> Result<()> {
        let mut view = View::default();
        view.load(hub, Selection::all(&ROLLOUTS)).await?;
        for Rollout { metadata, status, .. } in view.all(&ROLLOUTS) {
            if let Some(phase) = status.phase.filter(|phase| phase.is_trouble() || is_stalled(&status, hub.now())) {
                self.flag(
                    &ROLLOUTS.kind,
                    metadata.key(),
                    format!("{}: {}", phase.name(), status.message.unwrap_or_default()),
                );
            }
        }
        Ok(())
    }

    fn add_if_undeleted(&mut self, resource: &Resource, meta: &Meta) {
        if let Some(since) =
            meta.deletion_timestamp.as_ref().filter(|since| seconds_since(since) > SLOW_DELETION_SECONDS)
        {
            self.flag(
                &resource.kind,
                meta.key(),
                format!("deleted at {since}, and held by {}", meta.finalizers.join(", ")),
            );
        }
    }

    fn to_text(&self) -> String {
        let or_dash = |text: Option<String>| text.unwrap_or_else(|| "-".into());
        let replicas = self.control.replicas.iter().map(|replica| {
            let [engine, applier] =
                ROLES.map(|role| or_dash(replica.shards.get(role).map(|shards| shards.len().to_string())));
            let is_leader = self.control.leader.as_ref() == Some(&replica.name);
            let state = if replica.leaving { Some("leaving") } else { is_leader.then_some("leader") };
            let renewed = format!("{}s ago", seconds_since(&replica.renew_time));
            [replica.name.clone(), or_dash(state.map(Into::into)), engine, applier, renewed]
        });
        let clusters = self.clusters.iter().map(|cluster| {
            [
                cluster.name.clone(),
                cluster.ready.to_string(),
                or_dash(cluster.version.clone()),
                or_dash(cluster.applier.clone()),
            ]
        });
        let stuck =
            self.stuck.iter().take(STUCK_SHOWN).map(|it| [format!("{} {}", it.kind, it.name), it.reason.clone()]);
        let stuck = match self.stuck.len() {
            0 => "Nothing is stuck.".into(),
            1..=STUCK_SHOWN => table(["STUCK", "WHY"], stuck),
            all => {
                format!("{}\nand {} more; -o json lists all", table(["STUCK", "WHY"], stuck), all - STUCK_SHOWN)
            }
        };
        let replicas = table(["REPLICA", "STATE", "ENGINE SHARDS", "APPLIER SHARDS", "RENEWED"], replicas);
        let mut sections = vec![replicas, table(["CLUSTER", "READY", "VERSION", "APPLIER"], clusters)];
        let pause =
            |it: &Pause| [it.cluster.clone(), it.object.clone().unwrap_or("every copy".into()), it.until.clone()];
        let pauses = table(["REPAIR IS PAUSED IN", "FOR", "UNTIL"], self.pauses.iter().map(pause));
        sections.extend((!self.pauses.is_empty()).then_some(pauses));
        let released: Vec<_> =
            self.clusters.iter().filter_map(|it| Some([it.name.clone(), it.released.clone()?])).collect();
        sections.extend((!released.is_empty()).then(|| table(["RELEASED IN", "COPIES"], released)));
        sections.push(stuck);
        sections.join("\n\n")
    }
}
