//! Which keys a change to each of the hub's kinds wakes.

use std::{collections::BTreeSet, sync::Arc};

use dashmap::DashSet;
use parking_lot::Mutex;
use tokio::sync::Notify;

use super::{
    fan_out::{ClusterChange, FanOut},
    rollouts::Links,
};
use crate::{
    api::{
        marks::UNJOIN_FORCED,
        names::cluster_of,
        object::{Name, ObjectKey},
        resource::{NAMESPACES, PRIORITY_CLASSES, Scoped},
        scoring::ClusterScore,
        time::{self, Seconds},
    },
    decide::{aggregate::WorkSummary, edges::Edges, quota, schedule::fleet::ClusterInfo},
    pass::{
        cache::Cache,
        cached::{Cached, group_terms},
    },
    runtime::{
        client::Client,
        queue::Lane,
        store::{Change, Store},
        watch::Sink,
        workers::Workers,
    },
};

#[derive(Clone)]
pub struct Wakers {
    pub templates: Workers<ObjectKey>,
    pub policies: Scoped<Workers<Name>>,
    pub clusters: Workers<Name>,
    pub quotas: Workers<Name>,
    pub rebalancers: Workers<Name>,
    pub checks: Workers<Name>,
    pub fan_outs: Workers<FanOut>,
    /// The set of kinds that policies, bindings and Works name may have changed.
    pub kinds: Arc<Notify>,
    /// The templates whose next look at their Works' status is on a timer.
    pub resting: Arc<DashSet<ObjectKey>>,
    pub roomier: Arc<Mutex<BTreeSet<String>>>,
    pub rollouts: Links,
}

impl Wakers {
    /// Call before any store of the cache is filled.
    pub fn listen_to(&self, cache: &Cache, hub: &Client) {
        for store in cache.policies.both() {
            let wakers = self.clone();
            store.on_change(move |change| {
                wakers.kinds.notify_one();
                wakers.policies.of(change.name).add(change.name.clone(), change.lane);
            });
        }
        for store in cache.overrides.both() {
            let (wakers, kind) = (self.clone(), store.resource.kind.to_string());
            store.on_change(move |change| {
                if change.alters(|policy| (&policy.object.spec, &policy.fault)) {
                    wakers.fan_outs.add(FanOut::Scope(change.name.namespace.clone()), change.lane);
                }
                if change.alters(|_| ()) {
                    wakers.fan_outs.add(FanOut::Awaited { kind: kind.clone(), name: change.name.clone() }, change.lane);
                }
            });
        }
        for store in cache.bindings.both() {
            let (wakers, quotas) = (self.clone(), cache.quotas.clone());
            store.on_any_change(move |change| {
                wakers.binding_changed(&change);
                if change.name.is_namespaced() && change.alters(|binding| binding.meta.generation) {
                    let counting = quotas.within(&change.name.namespace);
                    counting.iter().for_each(|quota| wakers.quotas.add(quota.metadata.key(), change.lane));
                }
            });
        }
        self.listen_to_templates(&cache.namespaces, Lane::Replay);
        let wakers = self.clone();
        cache.works.on_change(move |change| wakers.work_changed(&change));
        let wakers = self.clone();
        cache.clusters.on_any_change(move |change| wakers.cluster_changed(&change));
        let wakers = self.clone();
        cache.quotas.on_any_change(move |change| {
            wakers.quotas.add(change.name.clone(), change.lane);
            if change.alters(|quota| (&quota.spec.overall, &quota.status.overall_used, quota.metadata.is_deleting())) {
                wakers.fan_outs.add(FanOut::Quota(change.name.namespace.clone()), change.lane);
            }
        });
        let wakers = self.clone();
        cache.autoscaled.on_change(move |change| {
            if change.alters(|target| target) {
                change.both().flatten().for_each(|target| wakers.templates.add(target.clone(), change.lane));
            }
        });
        let wakers = self.clone();
        cache.capacities.on_change(move |change| wakers.note_room([&change.name.name]));
        let wakers = self.clone();
        cache.priority_classes.on_change(move |change| {
            let kind = PRIORITY_CLASSES.kind.to_string();
            wakers.fan_outs.add(FanOut::Awaited { kind, name: change.name.clone() }, change.lane);
        });
        let wakers = self.clone();
        cache.profiles.on_change(move |change| {
            wakers.checks.add(change.name.clone(), change.lane);
            wakers.fan_outs.add(FanOut::Scores(change.name.name.clone()), Lane::Replay);
        });
        let (wakers, profiles, clock) = (self.clone(), cache.profiles.clone(), hub.clone());
        cache.scores.on_change(move |change| {
            let is_reported = |name: &String| change.both().flat_map(|it| &it.spec.scores).any(|it| it.name == *name);
            for profile in profiles.all().iter().filter(|_| is_news(&change, clock.now())) {
                if profile.spec.scorers.iter().any(|listed| listed.score.as_ref().is_some_and(is_reported)) {
                    wakers.fan_outs.add(FanOut::Scores(profile.metadata.name.clone()), Lane::Replay);
                }
            }
        });
    }

    /// `listed` is the lane for what the first list brings: a kind that a new policy names is live work.
    pub fn listen_to_templates(&self, store: &Store<Cached>, listed: Lane) {
        let (wakers, resource, synced) = (self.clone(), store.resource.clone(), store.sync_flag());
        store.on_change(move |change| {
            let is_listing = synced.as_ref().is_some_and(|synced| !*synced.borrow());
            let lane = if is_listing { change.lane.min(listed) } else { change.lane };
            wakers.templates.add(resource.key(change.name.clone()), lane);
            change.both().for_each(|template| wakers.wake_dependents_of(template, lane));
            if resource == NAMESPACES
                && let Some(cluster) = cluster_of(&change.name.name)
            {
                wakers.clusters.add(Name::global(cluster), change.lane);
                wakers.fan_outs.add(FanOut::Cluster(cluster.into(), ClusterChange::Traits), Lane::Replay);
            }
        });
    }

    /// Wakes what may fit where a placement had replicas without pods.
    pub fn note_room_left_by(&self, placement: &Edges) {
        let promised = placement.clusters.iter().zip(&placement.unborn).filter(|(_, unborn)| **unborn > 0);
        self.note_room(promised.map(|(cluster, _)| cluster));
    }

    fn note_room<'a>(&self, clusters: impl IntoIterator<Item = &'a String>) {
        let mut roomier = self.roomier.lock();
        roomier.extend(clusters.into_iter().cloned());
        if !roomier.is_empty() {
            self.fan_outs.add(FanOut::Room, Lane::Live);
        }
    }

    fn binding_changed(&self, change: &Change<Cached>) {
        if change.alters(|binding| (&binding.api_version, &binding.template.kind, &binding.edges().dependencies)) {
            self.kinds.notify_one();
        }
        // A fan-out finds a binding by these, and may have passed while they were being written.
        let is_findable_anew =
            change.both().any(|binding| !binding.edges().parents.is_empty() || binding.edges().waiting.is_some())
                && change.alters(|binding| (&binding.edges().parents, &binding.edges().waiting));
        let has_new_reach =
            change.old.is_some() && change.alters(|binding| (&binding.edges().reach, &binding.edges().profile));
        if !change.is_own_write || is_findable_anew || has_new_reach {
            change.both().for_each(|binding| self.templates.add(binding.template.clone(), change.lane));
        }
        let leads = change.both().any(|binding| !binding.edges().dependencies.is_empty());
        if leads && change.alters(|binding| (binding.edges().terms_for_dependencies(), binding.meta.is_deleting())) {
            self.fan_outs.add(FanOut::Dependencies(change.name.clone()), change.lane);
        }
        if let Some(old) = change.old.filter(|_| change.alters(|binding| binding.edges().load())) {
            self.note_room_left_by(old.edges());
        }
        if change.alters(|binding| (&binding.edges().clusters, &binding.edges().groups, binding.meta.is_deleting())) {
            for term in change.both().flat_map(|binding| group_terms(&binding.edges().groups)).flatten() {
                self.fan_outs.add(FanOut::Group(Name::new(&change.name.namespace, term)), change.lane);
            }
        }
    }

    fn work_changed(&self, change: &Change<WorkSummary>) {
        let is_only_status = !change.alters(|work| (&work.meta.uid, work.meta.generation, work.meta.is_deleting()));
        if change.alters(|_| ()) {
            self.kinds.notify_one();
        }
        for work in change.both() {
            if !is_only_status || !self.resting.contains(&work.template) {
                self.templates.add(work.template.clone(), change.lane);
            }
            quota::owner_of(&work.meta).into_iter().for_each(|quota| self.quotas.add(quota, change.lane));
            if let Some(parent) = work.binding().filter(|parent| change.new.is_none() && parent.is_namespaced()) {
                self.fan_outs.add(FanOut::Dependencies(parent), change.lane);
            }
        }
    }

    /// A status that changes nothing below, as most do, wakes nothing.
    fn cluster_changed(&self, change: &Change<ClusterInfo>) {
        let name = &change.name.name;
        // Bulk work: a user's new object should not wait behind it.
        let fan_out = |what| self.fan_outs.add(FanOut::Cluster(name.clone(), what), Lane::Replay);
        let has_new_traits = change.alters(|it| (&it.spec, &it.metadata.labels, it.metadata.is_deleting()))
            || change.alters(|it| it.metadata.annotation(UNJOIN_FORCED));
        if has_new_traits || change.alters(|it| (&it.metadata.finalizers, &it.status.conditions)) {
            self.clusters.add(change.name.clone(), change.lane);
        }
        if has_new_traits {
            fan_out(ClusterChange::Traits);
        } else if change.alters(|cluster| cluster.is_lost()) {
            fan_out(ClusterChange::Readiness);
        }
        let (Some(old), Some(new)) = (change.old, change.new) else { return };
        if old.apis.is_empty() && !new.apis.is_empty() {
            fan_out(ClusterChange::Traits);
        } else {
            new.apis.difference(&old.apis).for_each(|api| fan_out(ClusterChange::Api(*api)));
        }
        if new.free.has_more_of_any_than(&old.free) {
            self.note_room([name]);
        }
        if old.allocatable != new.allocatable {
            self.fan_outs.add(FanOut::Scores(String::new()), Lane::Replay);
        }
    }
}

/// A report that only puts off its expiry is none: whoever relies on it looks again when the old one is up.
fn is_news(change: &Change<ClusterScore>, now: Seconds) -> bool {
    let expiry =
        |report: Option<&ClusterScore>| report?.spec.valid_until.as_deref().map_or(Some(Seconds::MAX), time::parse);
    let is_prolonged = Some(now) < expiry(change.old) && expiry(change.old) <= expiry(change.new);
    change.alters(|report| (&report.spec.cluster_name, &report.spec.scores)) || !is_prolonged
}
