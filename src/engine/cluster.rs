//! A Cluster's pass: give it a namespace for its Works, and clear that away when it leaves.

use std::{sync::Arc, time::Duration};

use serde_json::json;
use tokio::time::Instant;

use super::{Engine, held::shard_of_name};
use crate::{
    api::{
        cluster::Cluster,
        marks::{CLUSTER_FINALIZER, SYSTEM, WORK_FINALIZER},
        names::execution_namespace,
        object::Name,
        resource::CLUSTERS,
    },
    decide::validate,
    runtime::{
        client::Client,
        error::Result,
        events::Event,
        queue::{Job, Lane},
        workers::Revisit,
    },
};

const RECHECK_DEPARTURE: Duration = Duration::from_millis(500);

pub async fn reconcile(engine: Arc<Engine>, Job { key: name, .. }: Job<Name>) -> Result<Revisit> {
    match (engine.writer(shard_of_name(&name)), engine.stores.clusters.get(&name)) {
        (Some(hub), Some(cluster)) if !cluster.metadata.is_deleting() => {
            engine.admit(&hub, &cluster).await.map(|()| None)
        }
        (Some(hub), Some(cluster)) if cluster.metadata.has_finalizer(CLUSTER_FINALIZER) => {
            engine.dismiss(&hub, &cluster).await
        }
        _ => {
            engine.departures.remove(&name.name);
            Ok(None)
        }
    }
}

impl Engine {
    async fn admit(&self, hub: &Client, cluster: &Cluster) -> Result<()> {
        let meta = &cluster.metadata;
        self.stores.clusters.set_metadata(hub, meta, &meta.clone().with_finalizer(CLUSTER_FINALIZER)).await?;
        let space = Name::global(execution_namespace(&meta.name));
        if self.stores.namespaces.get(&space).is_none() {
            let namespace = json!({"metadata": {"name": space.name, "labels": {SYSTEM: "true"}}});
            if let Err(error) = self.stores.namespaces.create(hub, namespace).await {
                if !error.is_race() && !error.is_outage() {
                    let event = Event::warning(&CLUSTERS, meta, "CreateExecutionSpaceFailed", &error.to_string());
                    self.events.persists(hub, event).await;
                }
                return Err(error);
            }
            self.wakers.scopes.add(Name::default(), Lane::Replay);
        }
        self.warn_unsupported(hub, &CLUSTERS, meta, &validate::unsupported_in_cluster(cluster)).await;
        Ok(())
    }

    /// The applier removes each copy and lets its Work go. If that stalls, the member is left as it is.
    async fn dismiss(&self, hub: &Client, cluster: &Cluster) -> Result<Revisit> {
        let (meta, works) = (&cluster.metadata, &self.stores.works);
        let space = Name::global(execution_namespace(&meta.name));
        let remaining = works.within(&space.name);
        let has_stalled = {
            let mut progress = self.departures.entry(meta.name.clone()).or_insert((remaining.len(), Instant::now()));
            let has_stalled = progress.1.elapsed() >= self.settings.unjoin_grace;
            if progress.0 != remaining.len() && !has_stalled {
                *progress = (remaining.len(), Instant::now());
            }
            has_stalled
        };
        for work in &remaining {
            if !work.meta.is_deleting() {
                works.delete(hub, &work.meta).await?;
            } else if has_stalled {
                let message = "the member did not respond in time, so the copies that it still has are left there";
                self.events.persists(hub, Event::warning(&CLUSTERS, meta, "CopiesAbandoned", message)).await;
                works.set_metadata(hub, &work.meta, &work.meta.clone().without_finalizer(WORK_FINALIZER)).await?;
            }
        }
        if !remaining.is_empty() {
            return Ok(Some(RECHECK_DEPARTURE));
        }
        // The Cluster outlasts its namespace, so that a member which joins under the same name starts clean.
        if let Some(namespace) = self.stores.namespaces.get(&space) {
            if !namespace.meta.is_deleting() {
                self.stores.namespaces.delete(hub, &namespace.meta).await?;
            }
            return Ok(Some(RECHECK_DEPARTURE));
        }
        self.stores.clusters.set_metadata(hub, meta, &meta.clone().without_finalizer(CLUSTER_FINALIZER)).await?;
        self.departures.remove(&meta.name);
        Ok(None)
    }
}
