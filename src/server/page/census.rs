//! The whole fleet in outline, whichever shard each object is in, and the part of it that one viewer may see.

use std::{
    collections::{BTreeSet, HashMap, HashSet},
    sync::Arc,
    time::Duration,
};

use axum::http::StatusCode;
use futures::{StreamExt, TryStreamExt, stream};
use parking_lot::Mutex;
use serde_json::Value;

use super::{
    Refusal,
    outline::{self, Scaler, State, Workload},
    viewer::Viewer,
};
use crate::{
    api::{
        object::{Name, ObjectKey, decode},
        resource::{AUTOSCALERS, BINDINGS, CLUSTERS, CRON_AUTOSCALERS, ROLLOUTS, Resource, STRATEGIES, Scoped},
        rollout::Rollout,
        time::Seconds,
    },
    decide::{
        schedule::fleet::{ClusterInfo, Loads},
        verdict::{self, Finding},
    },
    pass::{
        cache,
        cached::{neighbour_terms, template_term},
    },
    runtime::{
        actors::Actors,
        client::{Client, Selection},
        error::{Error, Result},
        store::{Store, no_terms, readable},
        watch::start_watcher,
    },
};

const PATIENCE: Duration = Duration::from_secs(2);
const REVIEWS_AT_ONCE: usize = 16;

pub struct Census {
    pub workloads: Scoped<Arc<Store<Workload>>>,
    pub clusters: Arc<Store<ClusterInfo>>,
    pub rollouts: Arc<Store<Rollout>>,
    strategies: Arc<Store<Vec<String>>>,
    pub scalers: [Arc<Store<Scaler>>; 2],
    pub loads: Arc<Mutex<Loads>>,
}

pub struct Row {
    pub workload: Arc<Workload>,
    /// Set if its worst finding is not its binding's own, since a view makes a row for every workload.
    other: Option<Box<Finding>>,
    pub state: State,
}

impl Row {
    pub fn worst(&self) -> Option<&Finding> {
        self.other.as_deref().or(self.workload.findings.first())
    }
}

pub struct Staged {
    pub rollout: Arc<Rollout>,
    pub finding: Finding,
    /// Empty if the viewer may not read strategies.
    pub stages: Arc<Vec<String>>,
}

pub struct Seen {
    pub rows: Vec<Row>,
    /// None if the viewer may not read them.
    pub clusters: Option<Vec<Arc<ClusterInfo>>>,
    /// Those that are not complete.
    pub rollouts: Vec<Staged>,
    pub scalers: Vec<Arc<Scaler>>,
    /// The kinds that the page cannot list or watch.
    pub unlisted: Vec<String>,
    pub now: Seconds,
}

pub type Watching<'a> = (&'a Actors, &'a Client);

pub fn watch<T: Send + Sync + 'static>((actors, hub): Watching, store: Arc<Store<T>>) -> Arc<Store<T>> {
    start_watcher(actors, hub, Selection::all(&store.resource), store.clone());
    store
}

fn follow<T: Send + Sync + 'static>(
    on: Watching,
    resource: &Resource,
    keep: fn(&Value) -> Result<T, String>,
) -> Arc<Store<T>> {
    watch(on, Store::silent(resource, readable(keep), no_terms))
}

/// Its workload and its dependencies.
fn rollout_terms(rollout: &Rollout) -> Vec<String> {
    rollout.dependencies().chain([rollout.template()]).map(|key| template_term(&key)).collect()
}

async fn visible<T: Send + Sync + 'static>(
    store: &Store<T>,
    viewer: &Viewer,
    name: fn(&T) -> &str,
) -> Result<Vec<Arc<T>>> {
    let (mut all, resource) = (store.all(), &store.resource);
    if !viewer.may_list(resource, "").await? {
        let namespaces: BTreeSet<_> = all.iter().map(|it| name(it)).collect();
        let namespaces: Vec<String> = namespaces.into_iter().map(Into::into).collect();
        let review = |namespace: String| async move {
            Ok::<_, Error>(viewer.may_list(resource, &namespace).await?.then_some(namespace))
        };
        let allowed: Vec<_> =
            stream::iter(namespaces).map(review).buffer_unordered(REVIEWS_AT_ONCE).try_collect().await?;
        let allowed: HashSet<_> = allowed.into_iter().flatten().collect();
        all.retain(|it| allowed.contains(name(it)));
    }
    Ok(all)
}

pub fn is_live<T: Send + Sync + 'static>(store: &Store<T>) -> bool {
    store.is_synced() && store.failure_for(PATIENCE).is_none()
}

impl Census {
    pub fn watching(on: Watching) -> Self {
        let loads = Arc::<Mutex<Loads>>::default();
        let workloads = |resource: &Resource| {
            let store = Store::silent(resource, readable(outline::workload), |it| neighbour_terms(&it.edges));
            cache::count_loads(&store, |it| &it.edges, loads.clone());
            watch(on, store)
        };
        Self {
            workloads: BINDINGS.map(workloads),
            clusters: watch(on, cache::clusters()),
            rollouts: watch(on, Store::silent(&ROLLOUTS, readable(decode), rollout_terms)),
            strategies: follow(on, &STRATEGIES, outline::strategy),
            scalers: [follow(on, &AUTOSCALERS, outline::autoscaler), follow(on, &CRON_AUTOSCALERS, outline::cron)],
            loads,
        }
    }

    pub async fn seen_by(&self, viewer: &Viewer, now: Seconds) -> Result<Seen, Refusal> {
        let failures = self.workloads.both().map(|store| store.failure_for(PATIENCE));
        if let Some(error) = failures.into_iter().flatten().next().or(self.clusters.failure_for(PATIENCE)) {
            return Err(Refusal::of_hub(error));
        }
        let synced = async {
            tokio::join!(self.clusters.synced(), self.workloads.cluster.synced(), self.workloads.namespaced.synced())
        };
        let unready = |_| Refusal::new(StatusCode::SERVICE_UNAVAILABLE, "Fairlead is still listing the hub's objects.");
        tokio::time::timeout(PATIENCE, synced).await.map_err(unready)?;
        let (mut workloads, mut scalers) = (Vec::new(), Vec::new());
        for store in self.workloads.both() {
            workloads.extend(visible(store, viewer, |it| &it.binding.namespace).await?);
        }
        let clusters = viewer.may_list(&CLUSTERS, "").await?.then(|| self.clusters.all());
        if workloads.is_empty() && clusters.is_none() && !viewer.may_list(&BINDINGS.namespaced, "").await? {
            let advice = "This token may not list Clusters, nor ResourceBindings in any namespace that has some. \
                Ask for the view role in your namespace, or sign out and use another token.";
            return Err(Refusal::new(StatusCode::FORBIDDEN, advice));
        }
        for store in &self.scalers {
            scalers.extend(visible(store, viewer, |it| &it.key.name.namespace).await?);
        }
        let shows_stages = viewer.may_list(&STRATEGIES, "").await?;
        let staged = |rollout: Arc<Rollout>| {
            let strategy = rollout.status.strategy.as_ref().filter(|_| shows_stages);
            let stages = strategy.and_then(|name| self.strategies.get(&Name::global(name))).unwrap_or_default();
            Some(Staged { finding: verdict::of_rollout(&rollout.status, now)?, rollout, stages })
        };
        let rollouts = visible(&self.rollouts, viewer, |it| &it.metadata.namespace).await?;
        let mut rollouts: Vec<_> = rollouts.into_iter().filter_map(staged).collect();
        rollouts.sort_by_key(|staged| staged.finding.cause);
        scalers.sort_by_key(|scaler| scaler.finding.is_none());

        let scaled = self.scalers.iter().map(|store| (&store.resource, is_live(store)));
        let unlisted = scaled.chain([(&ROLLOUTS, is_live(&self.rollouts))]).filter(|(_, is_listed)| !is_listed);
        let unlisted = unlisted.map(|(resource, _)| resource.plural.to_string()).collect();
        Ok(Seen { rows: self.judge(&workloads, &rollouts, &scalers), clusters, rollouts, scalers, unlisted, now })
    }

    /// The worst first. A binding may not know yet of a cluster that has gone, and knows nothing of its rollout.
    fn judge(&self, workloads: &[Arc<Workload>], rollouts: &[Staged], scalers: &[Arc<Scaler>]) -> Vec<Row> {
        let clusters = self.clusters.all();
        let away: HashSet<_> = clusters.iter().filter(|it| !it.is_ready()).map(|it| &it.metadata.name).collect();
        let mut others: HashMap<ObjectKey, Vec<&Finding>> = HashMap::new();
        rollouts.iter().for_each(|it| others.entry(it.rollout.template()).or_default().push(&it.finding));
        for (scaler, finding) in scalers.iter().filter_map(|it| Some((it, it.finding.as_ref()?))) {
            others.entry(scaler.target.clone()).or_default().push(finding);
        }
        let suspensions: HashMap<_, _> =
            workloads.iter().filter_map(|it| Some((&it.binding, it.suspension.as_ref()?))).collect();
        let row = |workload: &Arc<Workload>| {
            let lost = workload.clusters.iter().filter(|_| !away.is_empty()).find(|name| away.contains(name));
            let others = others.get(&workload.key);
            if lost.is_none() && others.is_none() && workload.followed.is_none() {
                return Row { workload: workload.clone(), other: None, state: workload.state };
            }
            let mut findings = workload.findings.clone();
            if let Some((parents, own)) = &workload.followed {
                let suspension_of =
                    |parent: &str| suspensions.get(&Name::new(&workload.binding.namespace, parent)).copied();
                verdict::excuse_followers(&mut findings, parents, own, suspension_of);
            }
            findings.extend(lost.map(|name| verdict::of_away(name)));
            findings.extend(others.into_iter().flatten().copied().cloned());
            let worst = findings.into_iter().min_by_key(|finding| finding.cause);
            Row { workload: workload.clone(), state: State::of(worst.as_ref()), other: worst.map(Box::new) }
        };
        let mut rows: Vec<_> = workloads.iter().map(row).collect();
        rows.sort_by_key(|row| (row.state, row.workload.drift.is_none()));
        rows
    }
}
