//! All that is not fine, on the whole hub or in one namespace. It holds one page of objects at a time.

use std::collections::{BTreeSet, HashMap, HashSet};

use anyhow::{Context, Result};
use serde::Serialize;

use super::{fleet, replicas::Replicas, view::View};
use crate::{
    api::{
        autoscaling::Autoscaler,
        binding::Binding,
        cluster::{COPIES_RELEASED, Cluster},
        common::Condition,
        cron::CronAutoscaler,
        marks::BINDING_NAMESPACE,
        names::{APPLIER, CLUSTER_NAMESPACE, ENGINE, PULL, ROLES, cluster_of},
        object::{Meta, Name, ObjectKey, decode},
        resource::{
            AUTOSCALERS, BINDINGS, CLUSTERS, CRON_AUTOSCALERS, LEASES, NAMESPACES, OVERRIDES, POLICIES, ROLLOUTS,
            Resource, WORKS,
        },
        rollout::Rollout,
        time::{self, Seconds},
    },
    decide::{
        brake::{self, Ledger},
        drift::paused_until,
        validate,
        verdict::{self, Cause, Finding},
    },
    runtime::{
        client::{Client, Selection},
        error::Error,
        lease::read_leases,
        shard::Shard,
    },
};

/// A deletion that is younger than this is not stuck, only under way.
const SLOW_DELETION: Seconds = 10;
/// Of one binding's findings, the reason names this many.
const FINDINGS_NAMED: usize = 3;

/// Its JSON form is public.
#[derive(Default, Serialize)]
pub struct Status {
    #[serde(flatten)]
    pub control: Replicas,
    pub clusters: Vec<Member>,
    pub stuck: Vec<Entry>,
    /// What waits because someone asked for that.
    pub suspended: Vec<Entry>,
    /// The deletion brake's holds. Each is under `stuck` too.
    holds: Vec<Held>,
    pub pauses: Vec<Pause>,
    /// Kinds that the user may not list, and that the answer therefore leaves out.
    pub unreadable: BTreeSet<String>,
    /// Empty for the whole hub.
    #[serde(skip)]
    namespace: String,
    #[serde(skip)]
    pub now: Seconds,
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
pub struct Pause {
    pub cluster: String,
    /// None if it is for the whole cluster.
    pub object: Option<String>,
    pub until: String,
}

#[derive(Serialize)]
pub struct Member {
    pub name: String,
    pub ready: bool,
    pub version: Option<String>,
    pub applier: Option<String>,
    /// The copies that were left running there, in words.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub released: Option<String>,
}

#[derive(Serialize)]
pub struct Entry {
    pub kind: String,
    pub name: String,
    pub reason: String,
    /// The worst. None for a replica, a role or a deletion.
    #[serde(skip_serializing_if = "Option::is_none")]
    cause: Option<Cause>,
}

pub async fn status(hub: &Client, namespace: &str) -> Result<Status> {
    let mut status = Status { namespace: namespace.into(), now: hub.now(), ..Status::default() };
    let is_missing = !namespace.is_empty() && matches!(hub.get(&NAMESPACES, &Name::global(namespace)).await, Ok(None));
    anyhow::ensure!(!is_missing, "the hub has no namespace {namespace}");
    if let Some(leases) = status.if_allowed(&LEASES, read_leases(hub).await)? {
        status.add_replicas(Replicas::of(leases));
    }
    let view = status.read_fleet(hub).await?;
    let clusters: Vec<Cluster> = view.all(&CLUSTERS).collect();
    let away: HashSet<_> = clusters.iter().filter(|it| !it.is_ready()).map(|it| it.metadata.name.as_str()).collect();
    let mut of_works = Status { namespace: namespace.into(), now: status.now, ..Status::default() };
    let (used, ()) = tokio::try_join!(status.add_bindings(hub, &away), of_works.add_works(hub))?;
    status.add_policies(hub).await?;
    status.add_holds(hub).await?;
    status.add_clusters(hub, &clusters, &used).await?;
    for (_, namespace) in view.of_kind("", &NAMESPACES.kind) {
        let meta = Meta::of(&namespace);
        status.add(&NAMESPACES, meta.key(), Vec::from_iter(verdict::of_namespace(&meta)));
    }
    for Rollout { metadata, status: rollout, .. } in view.all(&ROLLOUTS) {
        status.add(&ROLLOUTS, metadata.key(), Vec::from_iter(verdict::of_rollout(&rollout, status.now)));
    }
    for it in view.all::<Autoscaler>(&AUTOSCALERS) {
        status.add(&AUTOSCALERS, it.metadata.key(), Vec::from_iter(verdict::of_autoscaler(&it)));
    }
    for it in view.all::<CronAutoscaler>(&CRON_AUTOSCALERS) {
        status.add(&CRON_AUTOSCALERS, it.metadata.key(), Vec::from_iter(verdict::of_cron(&it)));
    }
    status.stuck.extend(of_works.stuck);
    // What concerns many workloads goes before them.
    status.stuck.sort_by_key(|entry| {
        (entry.kind.ends_with("Binding") || entry.kind == WORKS.kind, entry.cause.is_none(), entry.cause)
    });
    status.pauses.extend(of_works.pauses);
    status.unreadable.extend(of_works.unreadable);
    Ok(status)
}

/// Who holds each cluster's Lease.
async fn read_agents(hub: &Client) -> Result<HashMap<String, String>, Error> {
    let leases = hub.list(&Selection::all(&LEASES).within(CLUSTER_NAMESPACE)).await?;
    let holders =
        leases.iter().filter_map(|lease| Some((Name::of(lease).name, lease["spec"]["holderIdentity"].as_str()?)));
    // An agent chooses this text, and a terminal would obey its control characters.
    let holders = holders.map(|(name, holder)| (name, holder.replace(char::is_control, " ")));
    Ok(holders.filter(|(_, holder)| !holder.is_empty()).collect())
}

impl Status {
    pub fn seconds_since(&self, time: &str) -> Seconds {
        time::parse(time).map_or(0, |time| (self.now - time).max(0))
    }

    /// The status of one namespace is for its tenants too, so it goes on without what they may not read.
    fn if_allowed<T>(&mut self, resource: &Resource, reply: Result<T, Error>) -> Result<Option<T>> {
        match reply {
            Err(error) if error.code() == Some(403) && !self.namespace.is_empty() => {
                self.unreadable.insert(resource.plural.to_string());
                Ok(None)
            }
            Err(error) if error.code() == Some(403) => Err(error).context("for one namespace, give --namespace"),
            reply => Ok(Some(reply?)),
        }
    }

    fn flag(&mut self, kind: &str, name: impl ToString, reason: impl Into<String>) {
        self.stuck.push(Entry { kind: kind.into(), name: name.to_string(), reason: reason.into(), cause: None });
    }

    /// An object has at most one entry in each list.
    fn add(&mut self, resource: &Resource, name: Name, findings: Vec<Finding>) {
        let (chosen, broken): (Vec<_>, Vec<_>) = findings.into_iter().partition(|it| it.cause.is_by_choice());
        for (list, findings) in [(&mut self.stuck, broken), (&mut self.suspended, chosen)] {
            let Some(worst) = findings.first() else { continue };
            let mut parts: Vec<_> = findings.iter().take(FINDINGS_NAMED).map(ToString::to_string).collect();
            parts.extend(
                (findings.len() > FINDINGS_NAMED).then(|| format!("and {} more", findings.len() - FINDINGS_NAMED)),
            );
            let (kind, name) = (resource.kind.to_string(), name.to_string());
            list.push(Entry { kind, name, reason: parts.join("; "), cause: Some(worst.cause) });
        }
    }

    async fn read_fleet(&mut self, hub: &Client) -> Result<View> {
        let (mut view, namespace) = (View::default(), self.namespace.clone());
        for resource in [&ROLLOUTS, &AUTOSCALERS, &CRON_AUTOSCALERS] {
            view.load(hub, Selection::all(resource).within(&namespace)).await?;
        }
        let terminating = Selection::all(&NAMESPACES).with_fields("status.phase=Terminating").metadata_only();
        view.load(hub, terminating).await?;
        view.objects.retain(|key, _| namespace.is_empty() || key.name.is_namespaced() || key.name.name == namespace);
        match self.if_allowed(&CLUSTERS, hub.list(&Selection::all(&CLUSTERS)).await)? {
            Some(clusters) => clusters.into_iter().for_each(|cluster| view.insert(cluster)),
            // An answer also shows that a decision engine runs, without which every binding's status may be old.
            None => match fleet::ask(hub, &namespace, &mut view).await {
                Ok(_) => {
                    self.unreadable.remove(&*CLUSTERS.plural);
                    view.forbidden.remove(&*NAMESPACES.plural);
                }
                Err(error) if error.downcast_ref().is_some_and(|it: &Error| it.code() == Some(403)) => {}
                Err(error) => self.flag("Role", ENGINE, format!("{error:#}")),
            },
        }
        self.unreadable.extend(view.forbidden.clone());
        Ok(view)
    }

    fn add_replicas(&mut self, control: Replicas) {
        for replica in &control.replicas {
            if self.seconds_since(&replica.renew_time).unsigned_abs() > replica.lease_seconds {
                let reason = format!("has not renewed its Lease since {}, by its own clock", replica.renew_time);
                self.flag("Replica", &replica.name, reason);
            }
        }
        self.control = control;
        for role in ROLES {
            let unserved = self.control.unserved(role).len();
            if unserved > 0 {
                self.flag("Role", role, format!("{unserved} of {} shards have no replica", Shard::COUNT));
            }
        }
    }

    /// In one namespace, the bindings say what the brake holds.
    async fn add_holds(&mut self, hub: &Client) -> Result<()> {
        // Listed, since that is the right that the replicas' Leases take.
        let brakes = Selection::all(&LEASES).only(&brake::lease_name());
        for lease in if self.namespace.is_empty() { hub.list(&brakes).await? } else { Vec::new() } {
            for (cause, hold) in Ledger::on(&Meta::of(&lease)).in_force(self.now).filter(|(_, it)| it.copies() > 0) {
                let (id, until) = (brake::id_of(cause), hold.until.map(time::format));
                self.flag("Removals", &id, hold.describe(cause));
                self.holds.push(Held { id, cause: cause.into(), copies: hold.copies(), until });
            }
        }
        Ok(())
    }

    async fn add_clusters(&mut self, hub: &Client, clusters: &[Cluster], used: &HashSet<String>) -> Result<()> {
        let has_agents = clusters.iter().any(|cluster| cluster.spec.sync_mode == PULL);
        let agents = if has_agents { self.if_allowed(&LEASES, read_agents(hub).await)? } else { None };
        let (mut agents, is_whole) = (agents.unwrap_or_default(), self.namespace.is_empty());
        for cluster in clusters.iter().filter(|cluster| is_whole || used.contains(&cluster.metadata.name)) {
            let (name, status) = (cluster.metadata.name.clone(), &cluster.status);
            self.add(&CLUSTERS, cluster.metadata.key(), verdict::of_cluster(cluster, self.now));
            self.add_if_undeleted(&CLUSTERS, &cluster.metadata);
            let applier = match cluster.spec.sync_mode == PULL {
                true => agents.remove(&name),
                false => self.control.owner(APPLIER, Shard::of(&name)).map(Into::into),
            };
            let pause = paused_until(&cluster.metadata, self.now).map(time::format);
            self.pauses.extend(pause.map(|until| Pause { cluster: name.clone(), object: None, until }));
            let released = Condition::find(&status.conditions, COPIES_RELEASED).filter(|_| is_whole);
            let (released, version) = (released.map(|it| it.message.clone()), status.kubernetes_version.clone());
            self.clusters.push(Member { name, ready: cluster.is_ready(), version, applier, released });
        }
        Ok(())
    }

    /// Returns the clusters that they use.
    async fn add_bindings(&mut self, hub: &Client, away: &HashSet<&str>) -> Result<HashSet<String>> {
        let (mut used, mut troubled, mut suspensions) = (HashSet::new(), Vec::new(), HashMap::new());
        let (namespace, is_whole) = (self.namespace.clone(), self.namespace.is_empty());
        for resource in BINDINGS.both().into_iter().filter(|it| it.namespaced || is_whole) {
            let visit = |object| match decode::<Binding>(&object) {
                Err(fault) => self.flag(&resource.kind, Name::of(&object), format!("cannot be read: {fault}")),
                Ok(binding) => {
                    let findings = verdict::of_binding(&binding, |cluster| away.contains(cluster));
                    used.extend(binding.spec.destinations().into_iter().map(String::from));
                    self.add_if_undeleted(resource, &binding.metadata);
                    let (name, spec) = (binding.metadata.key(), binding.spec);
                    suspensions.extend(spec.suspension.map(|it| (name.clone(), it.dispatch)));
                    troubled.extend((!findings.is_empty()).then_some((
                        resource,
                        name,
                        findings,
                        spec.required_by,
                        spec.clusters,
                    )));
                }
            };
            let listed = hub.for_each(&Selection::all(resource).within(&namespace), visit).await;
            listed.with_context(|| format!("cannot list {}", resource.plural))?;
        }
        for (resource, name, mut findings, parents, own) in troubled {
            let suspension_of = |parent: &str| suspensions.get(&Name::new(&name.namespace, parent));
            verdict::excuse_followers(&mut findings, &parents, &own, suspension_of);
            self.add(resource, name, findings);
        }
        Ok(used)
    }

    async fn add_policies(&mut self, hub: &Client) -> Result<()> {
        let (namespace, mut overrides) = (self.namespace.clone(), HashSet::new());
        let scopes = POLICIES.both().into_iter().zip(OVERRIDES.both());
        for (policies, of_overrides) in scopes.filter(|(it, _)| it.namespaced || namespace.is_empty()) {
            let names = Selection::all(of_overrides).within(&namespace).metadata_only();
            let listed = hub.for_each(&names, |it| _ = overrides.insert(Name::of(&it))).await;
            let is_known = self.if_allowed(of_overrides, listed)?.is_some();
            let visit = |object| {
                let (meta, has_override) = (Meta::of(&object), |name: &Name| !is_known || overrides.contains(name));
                self.add_if_undeleted(policies, &meta);
                match decode(&object).map(validate::policy) {
                    Ok(policy) => {
                        self.add(policies, meta.key(), Vec::from_iter(verdict::of_policy(&policy, has_override)))
                    }
                    Err(fault) => self.flag(&policies.kind, meta.key(), format!("cannot be read: {fault}")),
                }
            };
            let listed = hub.for_each(&Selection::all(policies).within(&namespace), visit).await;
            self.if_allowed(policies, listed)?;
        }
        Ok(())
    }

    async fn add_works(&mut self, hub: &Client) -> Result<()> {
        let mut paused = Vec::new();
        let visit = |work| {
            let meta = Meta::of(&work);
            if self.namespace.is_empty() || meta.annotation(BINDING_NAMESPACE) == Some(&self.namespace) {
                self.add_if_undeleted(&WORKS, &meta);
                paused.extend(paused_until(&meta, self.now).map(|until| (meta.key(), until)));
            }
        };
        let listed = hub.for_each(&Selection::all(&WORKS).metadata_only(), visit).await;
        self.if_allowed(&WORKS, listed)?;
        for (name, until) in paused {
            let work = hub.get(&WORKS, &name).await?.unwrap_or_default();
            let object = Some(ObjectKey::of(&work["spec"]["workload"]["manifests"][0]).to_string());
            let cluster = cluster_of(&name.namespace).unwrap_or_default().into();
            self.pauses.push(Pause { cluster, object, until: time::format(until) });
        }
        Ok(())
    }

    fn add_if_undeleted(&mut self, resource: &Resource, meta: &Meta) {
        if let Some(since) = meta.deletion_timestamp.as_ref().filter(|since| self.seconds_since(since) > SLOW_DELETION)
        {
            let reason = format!("deleted at {since}, and held by {}", meta.finalizers.join(", "));
            self.flag(&resource.kind, meta.key(), reason);
        }
    }
}
