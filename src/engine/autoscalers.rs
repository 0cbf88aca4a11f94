//! A FederatedHPA's pass: asks the members for metrics, and sets its target's count.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use serde_json::{Value, json};

use super::{CHORE_SYNCS, Engine, RECHECK_LISTS, bindings};
use crate::{
    api::{
        autoscaling::{Autoscaler, MetricQuestion, MetricReport, TargetReference},
        binding::Binding,
        cron::CronAutoscaler,
        json::merge_diff,
        names::{cluster_of, execution_namespace, unique_name},
        object::{Meta, Name, ObjectKey, decode},
        resource::{AUTOSCALERS, CRON_AUTOSCALERS, HPAS, METRIC_REPORTS, Resource},
    },
    decide::autoscale::federated::{Decision, Facts, decide, refused},
    pass::{cache::Cache, cached::template_term},
    runtime::{
        actors::Actors,
        client::{Client, Part, Selection},
        error::{Error, Result},
        events::{Event, Recorder},
        queue::{Job, Lane},
        shard::shard_of_name,
        store::{Change, Store, no_terms},
        watch::start_watcher,
        workers::{Revisit, Workers},
    },
};

/// A target that is in no cluster has no binding to tell of its changes.
const RECHECK_TARGET: Duration = Duration::from_secs(15);

/// No other pass waits for these stores, so a hub that does not serve their kinds holds up nothing else.
#[derive(Clone)]
pub struct Autoscalers {
    pub queue: Workers<Name>,
    pub cron_queue: Workers<Name>,
    /// Each with its creation time.
    pub federated: Arc<Store<(String, Autoscaler)>>,
    pub crons: Arc<Store<CronAutoscaler>>,
    reports: Arc<Store<MetricReport>>,
}

impl Autoscalers {
    pub fn watching(actors: &Actors, hub: &Client, cache: &Cache, bindings: &Arc<bindings::Watched>) -> Self {
        let with_age = |it: &Value| Ok((decode(&it["metadata"]["creationTimestamp"])?, decode(it)?));
        let all = Self {
            queue: Workers::new("autoscaler", CHORE_SYNCS, shard_of_name),
            cron_queue: Workers::new("cron-autoscaler", CHORE_SYNCS, shard_of_name),
            federated: Store::silent(&AUTOSCALERS, with_age, |(_, it)| vec![template_term(&it.target())]),
            crons: Store::silent(&CRON_AUTOSCALERS, decode, no_terms),
            reports: Store::silent(&METRIC_REPORTS, decode, |it: &MetricReport| vec![it.autoscaler().to_string()]),
        };
        // A target may be in any shard.
        bindings.widen_for(&all.federated, |_| true);
        let it = all.clone();
        all.federated.on_change(move |change| {
            it.queue.add(change.name.clone(), change.lane);
            if change.alters(|(_, autoscaler)| autoscaler.target()) {
                change.both().for_each(|(_, autoscaler)| it.wake_those_of(&autoscaler.target(), change.lane));
            }
        });
        let it = all.clone();
        all.crons.on_change(move |change| it.cron_queue.add(change.name.clone(), change.lane));
        let it = all.clone();
        all.reports.on_change(move |change: Change<MetricReport>| {
            change.both().for_each(|report| it.queue.add(report.autoscaler(), change.lane));
        });
        let it = all.clone();
        cache
            .autoscaled
            .on_change(move |change| change.both().flatten().for_each(|key| it.wake_those_of(key, change.lane)));
        let it = all.clone();
        cache.bindings.namespaced.on_any_change(move |change| {
            if it.federated.count() > 0 {
                change.both().for_each(|binding| it.wake_those_of(&binding.template, change.lane));
            }
        });
        let it = all.clone();
        cache.clusters.on_any_change(move |change| {
            if change.alters(|cluster| cluster.is_ready()) {
                let reports = it.reports.within(&execution_namespace(&change.name.name));
                reports.iter().for_each(|report| it.queue.add(report.autoscaler(), change.lane));
            }
        });
        start_watcher(actors, hub, Selection::all(&AUTOSCALERS), all.federated.clone());
        start_watcher(actors, hub, Selection::all(&CRON_AUTOSCALERS), all.crons.clone());
        start_watcher(actors, hub, Selection::all(&METRIC_REPORTS), all.reports.clone());
        all
    }

    pub fn wake_all(&self, lane: Lane) {
        let asking = self.reports.all().into_iter().map(|report| report.autoscaler());
        self.federated.names().into_iter().chain(asking).for_each(|name| self.queue.add(name, lane));
        self.crons.names().into_iter().for_each(|name| self.cron_queue.add(name, lane));
    }

    fn wake_those_of(&self, target: &ObjectKey, lane: Lane) {
        self.federated.find(&template_term(target)).iter().for_each(|it| self.queue.add(it.1.metadata.key(), lane));
    }
}

pub async fn reconcile(engine: Arc<Engine>, Job { key: name, .. }: Job<Name>) -> Result<Revisit> {
    let (Autoscalers { federated, reports, .. }, cache) = (&engine.autoscalers, &engine.cache);
    let Some(hub) = engine.writer(shard_of_name(&name)) else { return Ok(None) };
    if !federated.is_synced() || !reports.is_synced() || engine.kinds.catalog().is_none() {
        return Ok(Some(RECHECK_LISTS));
    }
    let by_cluster = |report: Arc<MetricReport>| Some((cluster_of(&report.metadata.namespace)?.to_owned(), report));
    let reports: BTreeMap<_, _> = reports.find(&name.to_string()).into_iter().filter_map(by_cluster).collect();
    let Some(stored) = federated.get(&name).filter(|it| !it.1.metadata.is_deleting()) else {
        return engine.ask(&hub, &name, &reports, BTreeMap::new()).await.map(|()| None);
    };
    let (autoscaler, target) = (&stored.1, stored.1.target());
    let scale = engine.scale_of(&hub, &autoscaler.spec.scale_target_ref, &name.namespace).await?;
    if !engine.has_all_bindings() {
        return Ok(Some(RECHECK_LISTS));
    }
    let binding: Option<Binding> = match cache.binding_of(&target) {
        Some(cached) => Some(decode(&cached.whole(&cache.bindings.namespaced, &hub).await?)?),
        None => None,
    };
    let Decision { questions, metadata, rescale, status, look_again } = decide(&Facts {
        autoscaler,
        scale: scale.as_ref().map(|(_, scale)| scale).map_err(Clone::clone),
        rival: engine.scaler_of(&target).filter(|first| *first != format!("{} {}", AUTOSCALERS.kind, name.name)),
        binding: binding.as_ref(),
        reports: &reports,
        is_ready: &|cluster| cache.clusters.get(&Name::global(cluster)).is_some_and(|it| it.is_ready()),
        now: hub.now(),
    });

    let is_asking = !questions.is_empty();
    // A cluster that cannot be asked is silent, which the decision has allowed for.
    let asked = engine.ask(&hub, &name, &reports, questions).await;
    let seen =
        federated.set_metadata(&hub, &autoscaler.metadata, &metadata).await?.map_or(metadata, |it| Meta::of(&it));
    if let (Some((count, why)), Ok((resource, scale))) = (&rescale, &scale) {
        if let Err(error) = hub.set_scale(resource, scale, *count).await {
            // After an outage it may have been set all the same.
            let undone = if error.is_outage() {
                None
            } else {
                federated.set_metadata(&hub, &seen, &autoscaler.metadata).await?
            };
            if error.is_lasting() {
                let (seen, why) = (undone.map_or(seen, |it| Meta::of(&it)), error.to_string());
                engine.events.persists(&hub, Event::warning(&AUTOSCALERS, &seen, "FailedRescale", &why)).await;
                federated
                    .patch(&hub, &seen, Part::Status, json!({"status": refused(autoscaler, &why, hub.now())}))
                    .await?;
            }
            return Err(error);
        }
        let message = format!("it has {count} replicas now, since {why}");
        Recorder::happened(&hub, Event::normal(&AUTOSCALERS, &seen, "SuccessfulRescale", &message)).await;
    }
    if let Some(patch) = merge_diff(&json!(autoscaler.status), &json!(status)) {
        federated.patch(&hub, &seen, Part::Status, json!({"status": patch})).await?;
    }
    let look_again = look_again.map(|time| Duration::from_secs((time - hub.now()).max(1).unsigned_abs()));
    let soon = rescale.map(|_| Duration::from_secs(1)).or((!is_asking).then_some(RECHECK_TARGET));
    asked.map(|()| look_again.into_iter().chain(soon).min())
}

impl Engine {
    /// The autoscaler that has the say over a target: the members' own, or else the oldest FederatedHPA.
    pub(super) fn scaler_of(&self, target: &ObjectKey) -> Option<String> {
        let term = template_term(target);
        if self.cache.autoscaled.has_within(&term, &target.name.namespace) {
            return Some(format!("a {} in the members", HPAS.kind));
        }
        let all = self.autoscalers.federated.find(&term);
        let first = all.iter().map(|it| (&it.0, &it.1.metadata.name)).min()?;
        Some(format!("{} {}", AUTOSCALERS.kind, first.1))
    }

    /// The inner error is why the target has no scale, which trying again would not change.
    pub(super) async fn scale_of(
        &self,
        hub: &Client,
        target: &TargetReference,
        namespace: &str,
    ) -> Result<Result<(Resource, Value), String>> {
        let (catalog, key) = (self.kinds.catalog().ok_or(Error::Stale)?, target.key(namespace));
        let served = catalog.find(target.api_version(), &key.kind).or(catalog.find_any_version(&key.group, &key.kind));
        // A namespace is a wall, so a kind without namespaces is out of reach.
        let Some(resource) =
            served.map(|it| &it.resource).filter(|it| it.namespaced && !key.name.name.contains(['/', '%']))
        else {
            return Ok(Err(format!("the hub has no namespaced kind {} in {:?}", key.kind, target.api_version())));
        };
        match hub.scale_of(resource, &key.name).await {
            Err(error) if error.code() == Some(404) => Ok(Err(format!("there is no {key} with a scale subresource"))),
            Err(error) if error.is_lasting() => Ok(Err(error.to_string())),
            scale => Ok(Ok((resource.clone(), scale?))),
        }
    }

    /// Makes the reports ask these questions.
    async fn ask(
        &self,
        hub: &Client,
        autoscaler: &Name,
        reports: &BTreeMap<String, Arc<MetricReport>>,
        questions: BTreeMap<String, MetricQuestion>,
    ) -> Result<()> {
        let (store, mut outcome) = (&self.autoscalers.reports, Ok(()));
        for (_, report) in reports.iter().filter(|(cluster, _)| !questions.contains_key(*cluster)) {
            outcome = outcome.and(store.delete(hub, &report.metadata).await);
        }
        for (cluster, question) in questions {
            let written = match reports.get(&cluster) {
                Some(report) if report.spec == question => continue,
                Some(report)
                    if report.spec.metrics == question.metrics && report.spec.selector == question.selector =>
                {
                    store.patch(hub, &report.metadata, Part::Main, json!({"spec": question})).await.map(drop)
                }
                // Its readings are of something else. The next pass makes it anew.
                Some(report) => store.delete(hub, &report.metadata).await.and(Err(Error::Stale)),
                None => {
                    let name = Name::new(
                        execution_namespace(&cluster),
                        unique_name(&autoscaler.name, &autoscaler.to_string()),
                    );
                    store.create(hub, json!({"metadata": Meta::named(name), "spec": question})).await.map(drop)
                }
            };
            outcome = outcome.and(written);
        }
        outcome
    }
}
