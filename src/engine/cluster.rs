//! A Cluster's pass: keep its taints true, give it a namespace for its Works, and clear that away when it leaves.

use std::{sync::Arc, time::Duration};

use serde_json::json;
use tokio::time::Instant;
use tokio_util::sync::DropGuard;

use super::{
    Engine,
    fan_out::{ClusterChange, FanOut},
    host::ShardHost,
};
use crate::{
    api::{
        cluster::Cluster,
        marks::{CLUSTER_FINALIZER, SYSTEM, WORK_FINALIZER},
        names::{PULL, execution_namespace},
        object::{Meta, Name},
        operations::TaintPolicy,
        resource::{CLUSTERS, WORKS},
    },
    decide::{aggregate::WorkSummary, schedule::fleet::ClusterInfo, taints, validate},
    pass::{cache, unjoin},
    runtime::{
        client::{Client, Part, Selection},
        error::Result,
        events::{Event, Recorder},
        queue::{Job, Lane},
        shard::shard_of_name,
        store::Store,
        watch::start_watcher,
        workers::Revisit,
    },
};

const RECHECK_DEPARTURE: Duration = Duration::from_millis(500);

/// How a leaving cluster is getting on.
pub struct Departure {
    /// Its Works, of all shards.
    works: Arc<Store<WorkSummary>>,
    _stops_watching_when_dropped: DropGuard,
    patience: Patience,
}

#[derive(Default)]
struct Patience {
    /// The Cluster's. One that joins under the same name and leaves again starts afresh.
    uid: String,
    /// How many Works the cluster had left, and since when.
    progress: Option<(usize, Instant)>,
    is_abandoned: bool,
}

impl Patience {
    fn has_stalled(&mut self, uid: &str, remaining: Option<usize>, grace: Duration) -> bool {
        if self.uid != uid || remaining.is_none() {
            *self = Self { uid: uid.into(), ..Self::default() };
        }
        let Some(remaining) = remaining else { return false };
        let (_, since) = *self
            .progress
            .insert(self.progress.filter(|(then, _)| *then == remaining).unwrap_or((remaining, Instant::now())));
        self.is_abandoned |= since.elapsed() >= grace;
        self.is_abandoned
    }
}

pub async fn reconcile(engine: Arc<Engine>, job: Job<Name>, departure: &mut Option<Departure>) -> Result<Revisit> {
    let name = job.key;
    match (engine.host(shard_of_name(&name)), engine.cache.clusters.get(&name)) {
        (Some(ShardHost { hub, .. }), Some(cluster)) if !cluster.metadata.is_deleting() => {
            *departure = None;
            engine.admit(&hub, &cluster).await?;
            engine.taint(&hub, &name).await.map(|()| None)
        }
        (Some(host), Some(cluster)) if cluster.metadata.has_finalizer(CLUSTER_FINALIZER) => {
            let begun = departure.get_or_insert_with(|| engine.begin_departure(&name.name));
            let outcome = engine.dismiss(&host, &cluster, begun).await;
            departure.take_if(|_| matches!(outcome, Ok(None)));
            if let Some(error) = outcome.as_ref().err().filter(|error| error.is_lasting()) {
                let event =
                    Event::warning(&CLUSTERS, &cluster.metadata, "RemoveExecutionSpaceFailed", &error.to_string());
                engine.events.persists(&host.hub, event).await;
            }
            outcome
        }
        _ => {
            *departure = None;
            Ok(None)
        }
    }
}

impl Engine {
    async fn admit(&self, hub: &Client, cluster: &Cluster) -> Result<()> {
        let meta = &cluster.metadata;
        self.cache.clusters.set_metadata(hub, meta, &meta.clone().with_finalizer(CLUSTER_FINALIZER)).await?;
        let space = Name::global(execution_namespace(&meta.name));
        if self.cache.namespaces.get(&space).is_none() {
            let namespace = json!({"metadata": {"name": space.name, "labels": {SYSTEM: "true"}}});
            if let Err(error) = self.cache.namespaces.create(hub, namespace).await {
                if error.is_lasting() {
                    let event = Event::warning(&CLUSTERS, meta, "CreateExecutionSpaceFailed", &error.to_string());
                    self.events.persists(hub, event).await;
                }
                return Err(error);
            }
            self.events
                .routine(hub, &[(&CLUSTERS, meta)], "CreateExecutionSpaceSucceed", &format!("{space} holds its Works"))
                .await;
            self.wakers.fan_outs.add(FanOut::Cluster(meta.name.clone(), ClusterChange::Traits), Lane::Replay);
        }
        if cluster.spec.sync_mode == PULL && self.cache.namespaces.get(&space).is_some_and(|it| it.meta.is_deleting()) {
            self.let_go_of_works(hub, &space).await?;
        }
        let unsupported = validate::unsupported_in_cluster(cluster);
        if !unsupported.is_empty() {
            let message = format!("Fairlead does not act on {} yet", unsupported.join(", "));
            self.events.persists(hub, Event::warning(&CLUSTERS, meta, "NotSupported", &message)).await;
        }
        Ok(())
    }

    /// An agent's rights go with its namespace, so its finalizers would hold that for ever. Its copies stay.
    async fn let_go_of_works(&self, hub: &Client, space: &Name) -> Result<()> {
        let works = hub.list(&Selection::all(&WORKS).within(&space.name).metadata_only()).await?;
        if self.cache.namespaces.fetch(hub, space).await?.is_some_and(|live| Meta::of(&live).is_deleting()) {
            for meta in works.iter().map(Meta::of).filter(Meta::is_deleting) {
                self.cache.works.set_metadata(hub, &meta, &meta.clone().without_finalizer(WORK_FINALIZER)).await?;
            }
        }
        Ok(())
    }

    async fn taint(&self, hub: &Client, name: &Name) -> Result<()> {
        let Some(cluster) = self.cache.clusters.get(name) else { return Ok(()) };
        let (meta, mut aged) = (&cluster.metadata, self.taint_policies.all());
        aged.sort_by(|a, b| a.0.cmp(&b.0));
        let policies: Vec<_> = aged.iter().map(|policy| policy.1.clone()).collect();
        let wanted = taints::wanted(&cluster, &policies, hub.now());
        if wanted == cluster.spec.taints {
            return Ok(());
        }
        for TaintPolicy { metadata, .. } in policies.iter().map(|policy| &**policy) {
            self.taint_policies.confirm(hub, &metadata.key(), Some(&metadata.resource_version)).await?;
        }
        let patch = json!({"spec": {"taints": Some(&wanted).filter(|taints| !taints.is_empty())}});
        let written = self.cache.clusters.patch(hub, meta, Part::Main, patch).await;
        let listed: Vec<_> = wanted.iter().map(|taint| format!("{}:{:?}", taint.key, taint.effect)).collect();
        match &written {
            Ok(reply) => {
                let message = format!("its taints are now [{}]", listed.join(", "));
                Recorder::happened(hub, Event::normal(&CLUSTERS, &Meta::of(reply), "TaintClusterSucceed", &message))
                    .await;
            }
            Err(error) if error.is_lasting() => {
                self.events
                    .persists(hub, Event::warning(&CLUSTERS, meta, "TaintClusterFailed", &error.to_string()))
                    .await;
            }
            Err(_) => {}
        }
        written.map(drop)
    }

    fn begin_departure(&self, cluster: &str) -> Departure {
        let ((group, guard), works) = (self.actors.group(), cache::works());
        start_watcher(&group, &self.hub, Selection::all(&WORKS).within(&execution_namespace(cluster)), works.clone());
        Departure { works, _stops_watching_when_dropped: guard, patience: Patience::default() }
    }

    /// Each copy goes once its replicas serve elsewhere. If the member does not respond, it is left as it is.
    async fn dismiss(
        &self,
        host: &ShardHost<'_>,
        cluster: &Arc<ClusterInfo>,
        departure: &mut Departure,
    ) -> Result<Revisit> {
        let (hub, meta) = (&host.hub, &cluster.metadata);
        let space = Name::global(execution_namespace(&meta.name));
        let Departure { works, patience, .. } = departure;
        let has_stalled = |remaining| patience.has_stalled(&meta.uid, remaining, self.settings.unjoin_grace);
        if !works.is_synced() || unjoin::remove_works(host, cluster, works.all(), has_stalled).await? > 0 {
            return Ok(Some(RECHECK_DEPARTURE));
        }
        // The Cluster outlasts its namespace, so that a member which joins under the same name starts clean.
        if let Some(namespace) = self.cache.namespaces.get(&space) {
            if !namespace.meta.is_deleting() {
                self.cache.namespaces.delete(hub, &namespace.meta).await?;
            }
            return Ok(Some(RECHECK_DEPARTURE));
        }
        self.cache.clusters.set_metadata(hub, meta, &meta.clone().without_finalizer(CLUSTER_FINALIZER)).await?;
        self.events
            .routine(hub, &[(&CLUSTERS, meta)], "RemoveExecutionSpaceSucceed", &format!("{space} is gone"))
            .await;
        Ok(None)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_member_is_abandoned_only_after_a_whole_grace_period_without_progress() {
        let mut patience = Patience::default();
        for (seconds_later, uid, remaining, expected) in [
            (0, "first", 9, false),
            (600, "first", 8, false),
            (59, "first", 8, false),
            (1, "first", 8, true),
            (0, "first", 3, true),
            (600, "second", 3, false),
            (600, "second", 0, false),
            (600, "second", 3, false),
        ] {
            tokio::time::advance(Duration::from_secs(seconds_later)).await;
            assert_eq!(
                patience.has_stalled(uid, Some(remaining).filter(|it| *it > 0), Duration::from_secs(60)),
                expected
            );
        }
    }
}
