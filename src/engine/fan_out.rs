//! A change to one object that many templates may have to follow. Finding them is a job of its own, done once for a burst.

use std::{cmp::Reverse, fmt, sync::Arc, time::Duration};

use super::Engine;
use crate::{
    api::{names::execution_namespace, object::Name},
    decide::{dependency, edges::Edges, quota, schedule::UNSCHEDULABLE},
    pass::cached::{Cached, awaits_term, parent_term, profile_term, waiting_term},
    runtime::{
        error::Result,
        queue::{Job, Key, Lane},
        shard::Shard,
        workers::Revisit,
    },
};

/// The start that waiting bindings of one priority get over the next, and the least time between two searches for room.
const HEAD_START: Duration = Duration::from_millis(500);
const MOST_HEAD_STARTS: usize = 10;

#[derive(Clone, PartialEq, Eq, Hash, Debug)]
pub enum FanOut {
    /// Whatever is placed from this namespace, or from anywhere if it is empty.
    Scope(String),
    /// A policy has begun to name the kind Namespace.
    Namespaces,
    /// What follows this binding, or used to.
    Dependencies(Name),
    /// The policies that name this object.
    Awaited {
        kind: String,
        name: Name,
    },
    /// This namespace's quotas may have room again.
    Quota(String),
    Cluster(String, ClusterChange),
    /// The clusters in `Wakers::roomier` have more room than they had.
    Room,
    /// The bindings with this profile, or with any if the name is empty.
    Scores(String),
    /// The bindings of a namespace that have this index term: an affinity group's.
    Group(Name),
}

#[derive(Clone, Copy, PartialEq, Eq, Hash, Debug)]
pub enum ClusterChange {
    /// It joined or is leaving, or its labels, taints or other traits changed.
    Traits,
    Readiness,
    /// It serves this kind now.
    Api(u64),
}

impl fmt::Display for FanOut {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }
}

impl Key for FanOut {
    fn tenant(&self) -> &str {
        ""
    }
}

/// Every replica follows every fan-out, so this only picks a worker.
pub fn any_shard(_: &FanOut) -> Shard {
    Shard::of("")
}

pub async fn spread(engine: Arc<Engine>, Job { key, lane, .. }: Job<FanOut>) -> Result<Revisit> {
    let Engine { cache, wakers, .. } = &*engine;
    let anywhere =
        |term: &str| cache.bindings.both().into_iter().flat_map(|store| store.find(term)).collect::<Vec<_>>();
    let without_binding = || {
        cache.quotas.names().into_iter().for_each(|name| wakers.quotas.add(name, lane));
        cache.namespaces.all()
    };
    let woken = match key {
        FanOut::Scope(namespace) if namespace.is_empty() => {
            [without_binding(), engine.bindings_where(|_| true)].concat()
        }
        FanOut::Scope(namespace) => cache.bindings.namespaced.within(&namespace),
        FanOut::Namespaces => cache.namespaces.all(),
        FanOut::Dependencies(parent) => {
            let bindings = &cache.bindings.namespaced;
            let mut following = bindings.find_within(&parent_term(&parent.name), &parent.namespace);
            for needed in bindings.get(&parent).iter().flat_map(|binding| &binding.edges().dependencies) {
                following.extend(engine.selected(&dependency::selector(needed), &parent));
            }
            following
        }
        FanOut::Awaited { kind, name } => {
            let term = awaits_term(&kind, &name.name);
            for policy in cache.policies.both().into_iter().flat_map(|store| store.find_within(&term, &name.namespace))
            {
                let name = policy.object.metadata.key();
                wakers.policies.of(&name).add(name, lane);
            }
            Vec::new()
        }
        FanOut::Quota(namespace) => cache.bindings.namespaced.find_within(&waiting_term(quota::EXCEEDED), &namespace),
        FanOut::Cluster(name, what) => {
            let member = cache.clusters.get(&Name::global(&name));
            let is_drawn = |edges: &Edges| member.as_ref().is_some_and(|member| edges.could_go_to(member));
            // A copy that a move has left behind, or whose binding is lost, is known only by its Work.
            if !matches!(what, ClusterChange::Api(_)) {
                let works = cache.works.within(&execution_namespace(&name));
                let is_named = |template| cache.binding_of(template).is_some_and(|it| it.edges().has_copy_in(&name));
                let unnamed = works.iter().filter(|work| work.is_bound() && !is_named(&work.template));
                unnamed.for_each(|work| wakers.templates.add(work.template.clone(), lane));
            }
            match what {
                ClusterChange::Traits => {
                    [without_binding(), engine.bindings_where(|edges| edges.has_copy_in(&name) || is_drawn(edges))]
                        .concat()
                }
                ClusterChange::Readiness => engine
                    .bindings_where(|edges| edges.has_copy_in(&name) || (edges.waiting.is_some() && is_drawn(edges))),
                ClusterChange::Api(api) => engine.bindings_where(|edges| edges.api == api && is_drawn(edges)),
            }
        }
        FanOut::Room => {
            tokio::time::sleep(HEAD_START).await;
            let roomier = std::mem::take(&mut *wakers.roomier.lock());
            let roomier: Vec<_> =
                roomier.into_iter().filter_map(|name| cache.clusters.get(&Name::global(name))).collect();
            let mut waiting = anywhere(&waiting_term(UNSCHEDULABLE));
            waiting.retain(|binding| roomier.iter().any(|member| binding.edges().could_go_to(member)));
            waiting
        }
        FanOut::Scores(profile) => anywhere(&profile_term(&profile)),
        FanOut::Group(Name { namespace, name: term }) => cache.bindings.namespaced.find_within(&term, &namespace),
    };
    engine.wake_by_priority(woken, lane).await;
    Ok(None)
}

impl Engine {
    fn bindings_where(&self, test: impl Fn(&Edges) -> bool) -> Vec<Arc<Cached>> {
        self.cache
            .bindings
            .both()
            .into_iter()
            .flat_map(|store| store.all())
            .filter(|cached| test(cached.edges()))
            .collect()
    }

    /// A replica that waits for room or a quota sees all that do, and so pauses alike, which lets priority hold across shards.
    async fn wake_by_priority(&self, mut woken: Vec<Arc<Cached>>, lane: Lane) {
        let rank = |cached: &Arc<Cached>| cached.edges().waiting.as_ref().map(|_| Reverse(cached.edges().priority));
        woken.sort_by_key(|cached| (rank(cached), Reverse(cached.edges().priority)));
        let mut head_starts = 0..MOST_HEAD_STARTS;
        for (index, cached) in woken.iter().enumerate() {
            let before = index.checked_sub(1).and_then(|before| rank(&woken[before]));
            if before.is_some() && before != rank(cached) && head_starts.next().is_some() {
                tokio::time::sleep(HEAD_START).await;
            }
            self.wakers.templates.add(cached.template.clone(), lane);
        }
    }
}

/// Any template may be of a kind that a script or a webhook now reads differently.
pub async fn follow_interpreters(engine: Arc<Engine>) {
    engine.interpreter.synced().await;
    let mut changes = engine.interpreter.changes();
    while changes.changed().await.is_ok() {
        engine.wakers.fan_outs.add(FanOut::Scope(String::new()), Lane::Replay);
        engine.wake_checks();
    }
}
