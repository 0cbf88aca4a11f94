//! Which templates a change wakes for a rollout's sake, and the gauges of rollouts.

use std::{sync::Arc, time::Duration};

use super::{Engine, fan_out::FanOut, wakers::Wakers};
use crate::{
    api::{
        object::{Name, ObjectKey},
        rollout::{Phase, Rollout},
    },
    decide::{aggregate::WorkSummary, rollout::is_stalled, selector::terms},
    pass::{
        cache::Cache,
        cached::{Cached, STAGED, needs_term, template_term},
        rollouts::{ACTIVE, dependency_term, strategy_term},
    },
    runtime::{
        queue::Lane,
        shard::{Shards, shard_of_template},
        store::{Change, Store},
    },
};

const RECOUNT: Duration = Duration::from_secs(3);

/// What leads from a workload to its dependencies, and back.
#[derive(Clone)]
pub struct Links {
    rollouts: Arc<Store<Rollout>>,
    bindings: Arc<Store<Cached>>,
}

impl Links {
    pub fn of(cache: &Cache) -> Self {
        Self { rollouts: cache.rollouts.rollouts.clone(), bindings: cache.bindings.namespaced.clone() }
    }

    fn are_unused(&self) -> bool {
        self.rollouts.count() == 0
    }
}

impl Wakers {
    /// Call before any store of the cache is filled.
    pub fn listen_to_rollouts(&self, cache: &Cache) {
        let (stores, wakers) = (&cache.rollouts, self.clone());
        stores.rollouts.on_any_change(move |change| {
            let concerns_dependencies = change.alters(|it| (&it.status.stable, &it.status.revisions));
            for rollout in change.both() {
                let dependencies = rollout.dependencies().filter(|_| concerns_dependencies);
                let own = (!change.is_own_write).then(|| rollout.template());
                dependencies.chain(own).for_each(|key| wakers.templates.add(key, change.lane));
                if change.alters(|it| it.status.phase.is_some()) && !rollout.template().name.namespace.is_empty() {
                    wakers.fan_outs.add(FanOut::Dependencies(rollout.metadata.key()), change.lane);
                }
            }
        });
        let wakers = self.clone();
        stores.strategies.on_change(move |change| wakers.wake_rollouts(&strategy_term(&change.name.name), change.lane));
        let wakers = self.clone();
        stores.approvals.on_change(move |change| {
            let names = change.both().map(|approval| Name::new(&approval.metadata.namespace, &approval.spec.rollout));
            let rollouts = names.filter_map(|name| wakers.rollouts.rollouts.get(&name));
            rollouts.for_each(|rollout| wakers.templates.add(rollout.template(), change.lane));
        });
        let wakers = self.clone();
        stores.secrets.on_change(move |change| {
            change.both().for_each(|it| wakers.templates.add(it.template.clone(), change.lane))
        });
        let wakers = self.clone();
        cache.bindings.namespaced.on_any_change(move |change| wakers.binding_changed_for_rollouts(&change));
        let wakers = self.clone();
        cache.works.on_any_change(move |change| wakers.work_changed_for_rollouts(&change));
    }

    fn wake_rollouts(&self, term: &str, lane: Lane) {
        self.rollouts.rollouts.find(term).iter().for_each(|rollout| self.templates.add(rollout.template(), lane));
    }

    fn wake_dependencies_of(&self, workload: &ObjectKey, lane: Lane) {
        for rollout in self.rollouts.rollouts.find(&template_term(workload)) {
            rollout.dependencies().for_each(|key| self.templates.add(key, lane));
        }
    }

    /// An edit to a dependency is a new revision of its workloads.
    pub fn wake_dependents_of(&self, Cached { meta, template, .. }: &Cached, lane: Lane) {
        if self.rollouts.are_unused() || !template.name.is_namespaced() {
            return;
        }
        self.wake_rollouts(&dependency_term(template), lane);
        // One that is picked by its labels is in no revision at first.
        let bindings = &self.rollouts.bindings;
        if bindings.has_within(STAGED, &meta.namespace) {
            for term in terms::of_object(&meta.name, &meta.labels) {
                let parents =
                    bindings.find_within(&needs_term(&template.group, &template.kind, &term), &meta.namespace);
                parents
                    .iter()
                    .filter(|it| it.edges().is_staged)
                    .for_each(|it| self.templates.add(it.template.clone(), lane));
            }
        }
    }

    fn binding_changed_for_rollouts(&self, change: &Change<Cached>) {
        let reach = |it: &Cached| (it.edges().clusters.clone(), it.edges().elsewhere.clone(), it.meta.is_deleting());
        if self.rollouts.are_unused() || !change.alters(|it| (reach(it), &it.meta.labels)) {
            return;
        }
        if let Some(binding) = change.both().next() {
            self.wake_rollouts(&dependency_term(&binding.template), change.lane);
            self.wake_dependencies_of(&binding.template, change.lane);
        }
    }

    fn work_changed_for_rollouts(&self, change: &Change<WorkSummary>) {
        let Some(work) = change.both().next().filter(|_| !self.rollouts.are_unused()) else { return };
        if change.alters(|work| (work.revision(), &work.outcome, work.meta.is_deleting())) {
            self.wake_rollouts(&dependency_term(&work.template), change.lane);
        }
        if change.alters(|_| ()) {
            self.wake_dependencies_of(&work.template, change.lane);
        }
        // A dependency with a rollout of its own is judged by its workloads.
        let is_judging = |parent: &Name| {
            parent.is_namespaced()
                && self
                    .rollouts
                    .bindings
                    .get(parent)
                    .is_some_and(|it| !it.edges().dependencies.is_empty() && !it.edges().is_staged)
                && self.rollouts.rollouts.has_within(ACTIVE, &parent.namespace)
        };
        if let Some(parent) = work.binding().filter(is_judging) {
            self.fan_outs.add(FanOut::Dependencies(parent), change.lane);
        }
    }
}

impl Engine {
    /// For what has nothing but a FleetRollout or a Secret to be found by.
    pub(super) fn replay_rollouts(&self, shards: Shards) {
        let (rollouts, secrets) = (self.cache.rollouts.rollouts.all(), self.cache.rollouts.secrets.all());
        let keys = rollouts.iter().flat_map(|rollout| rollout.dependencies().chain([rollout.template()]));
        let keys = keys.chain(secrets.iter().map(|secret| secret.template.clone()));
        keys.filter(|key| shards.contains(shard_of_template(key)))
            .for_each(|key| self.wakers.templates.add(key, Lane::Replay));
    }
}

pub async fn count(engine: Arc<Engine>) {
    loop {
        tokio::time::sleep(RECOUNT).await;
        let (mut ours, owned, now) = (engine.cache.rollouts.rollouts.all(), engine.ownership.owned(), engine.hub.now());
        ours.retain(|rollout| owned.contains(shard_of_template(&rollout.template())));
        for phase in Phase::ALL {
            let count = ours.iter().filter(|rollout| rollout.status.phase == Some(phase)).count();
            engine.metrics.rollouts.of([phase.name()]).set(count as i64);
        }
        engine
            .metrics
            .rollouts_stalled
            .set(ours.iter().filter(|rollout| is_stalled(&rollout.status, now)).count() as i64);
    }
}
