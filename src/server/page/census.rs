//! An outline of every binding and cluster, whichever shard it is in.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use axum::http::StatusCode;
use futures::{StreamExt, TryStreamExt, stream};
use serde_json::Value;

use super::{Refusal, viewer::Viewer};
use crate::{
    api::{
        binding::{Binding, TargetCluster},
        cluster::Cluster,
        object::{ObjectKey, decode},
        resource::{BINDINGS, CLUSTERS, Resource, Scoped},
    },
    decide::{
        claim,
        schedule::describe,
        verdict::{self, Cause, Finding},
    },
    inspect::replicas::Replicas,
    runtime::{
        actors::Actors,
        client::{Client, Selection},
        error::Error,
        lease::read_leases,
        store::{Store, no_terms},
        watch::start_watcher,
    },
};

const PATIENCE: Duration = Duration::from_secs(10);
const REVIEWS_AT_ONCE: usize = 16;

/// The worst comes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Standing {
    Stuck,
    Unhealthy,
    Pending,
    Suspended,
    Applied,
}

impl Standing {
    fn of(worst: Option<&Finding>) -> Self {
        match worst.map(|finding| finding.cause) {
            None => Self::Applied,
            Some(cause) if cause.is_by_choice() => Self::Suspended,
            Some(Cause::Pending | Cause::MoveHeld) => Self::Pending,
            Some(Cause::Unhealthy) => Self::Unhealthy,
            Some(_) => Self::Stuck,
        }
    }
}

#[derive(Clone)]
pub struct Workload {
    pub key: ObjectKey,
    pub policy: String,
    pub places: String,
    clusters: Vec<String>,
    pub standing: Standing,
    pub why: String,
    /// All that a search looks in, in lower case.
    pub words: String,
}

impl Workload {
    fn of(binding: &Value) -> Result<Self, String> {
        let binding: Binding = decode(binding)?;
        let (key, destinations) = (binding.template(), binding.spec.destinations());
        let worst = verdict::of_binding(&binding, |_| false).into_iter().next();
        let (standing, why) = (Standing::of(worst.as_ref()), worst.map(|it| it.to_string()).unwrap_or_default());
        let required = binding.spec.required_in().into_iter().filter(|name| !binding.spec.targets(name));
        let targets = required.map(|name| TargetCluster { name: name.into(), replicas: None });
        let places = describe(&binding.spec.clusters.iter().cloned().chain(targets).collect::<Vec<_>>());
        let policy = claim::holder_of(&binding.metadata).map(|name| name.name).unwrap_or_default();
        let words =
            format!("{} {} {policy} {standing:?} {}", key.kind, key.name, Vec::from_iter(destinations).join(" "));
        let clusters = binding.spec.destinations().into_iter().map(Into::into).collect();
        Ok(Self { key, policy, places, clusters, standing, why, words: words.to_lowercase() })
    }
}

fn outline(cluster: &Value) -> Result<Cluster, String> {
    let mut cluster: Cluster = decode(cluster)?;
    cluster.status.api_enablements = Vec::new();
    Ok(cluster)
}

pub struct Census {
    workloads: Scoped<Arc<Store<Workload>>>,
    clusters: Arc<Store<Cluster>>,
}

/// A part that the viewer may not read is None.
pub struct Seen {
    pub workloads: Vec<Arc<Workload>>,
    pub clusters: Option<Vec<Arc<Cluster>>>,
    pub replicas: Option<Replicas>,
}

impl Census {
    pub fn watching(actors: &Actors, hub: &Client) -> Self {
        fn follow<T: Send + Sync + 'static>(
            actors: &Actors,
            hub: &Client,
            resource: &Resource,
            keep: fn(&Value) -> Result<T, String>,
        ) -> Arc<Store<T>> {
            let store = Store::new(resource, keep, no_terms, |_| {});
            start_watcher(actors, hub, Selection::all(resource), store.clone());
            store
        }
        Self {
            workloads: BINDINGS.map(|resource| follow(actors, hub, resource, Workload::of)),
            clusters: follow(actors, hub, &CLUSTERS, outline),
        }
    }

    pub async fn seen_by(&self, viewer: &Viewer) -> Result<Seen, Refusal> {
        let synced = async {
            tokio::join!(self.clusters.synced(), self.workloads.cluster.synced(), self.workloads.namespaced.synced())
        };
        let unready = |_| Refusal(StatusCode::SERVICE_UNAVAILABLE, "Still reading the hub.".into());
        tokio::time::timeout(PATIENCE, synced).await.map_err(unready)?;
        let mut workloads = self.workloads.namespaced.all();
        if !viewer.may_list(&BINDINGS.namespaced, "").await? {
            let namespaces: BTreeSet<_> =
                workloads.iter().map(|workload| workload.key.name.namespace.clone()).collect();
            let review = |namespace: String| async move {
                Ok::<_, Error>(viewer.may_list(&BINDINGS.namespaced, &namespace).await?.then_some(namespace))
            };
            let allowed: BTreeSet<_> =
                stream::iter(namespaces).map(review).buffer_unordered(REVIEWS_AT_ONCE).try_collect().await?;
            workloads.retain(|workload| allowed.contains(&Some(workload.key.name.namespace.clone())));
        }
        if viewer.may_list(&BINDINGS.cluster, "").await? {
            workloads.extend(self.workloads.cluster.all());
        }
        // With no decision engine running, a binding keeps the last report of a cluster that has gone since.
        let away: BTreeSet<_> =
            self.clusters.all().iter().filter(|it| !it.is_ready()).map(|it| it.metadata.name.clone()).collect();
        for workload in workloads.iter_mut().filter(|workload| workload.standing != Standing::Stuck) {
            if let Some(cluster) = workload.clusters.iter().find(|name| away.contains(*name)).cloned() {
                let worst =
                    verdict::of_copy(None, false, true).next().map(|it| Finding { cluster: Some(cluster), ..it });
                let workload = Arc::make_mut(workload);
                (workload.standing, workload.why) =
                    (Standing::of(worst.as_ref()), worst.map(|it| it.to_string()).unwrap_or_default());
            }
        }
        let replicas = match read_leases(&viewer.hub).await {
            Err(error) if error.code() == Some(403) => None,
            leases => Some(Replicas::of(leases?).alive_at(viewer.hub.now())),
        };
        Ok(Seen { workloads, clusters: viewer.may_list(&CLUSTERS, "").await?.then(|| self.clusters.all()), replicas })
    }
}
