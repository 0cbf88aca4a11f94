//! A change to one object that many templates may have to follow. Finding them is a job of its own, done once for a burst.

use std::{fmt, sync::Arc};

use super::{
    Engine,
    held::{awaits_term, parent_term, waiting_term},
};
use crate::{
    api::object::Name,
    decide::{dependency, quota},
    runtime::{
        error::Result,
        queue::{Job, Key, Lane},
        shard::Shard,
        workers::Revisit,
    },
};

#[derive(Clone, PartialEq, Eq, Hash, Debug)]
pub enum Ripple {
    /// Whatever is placed from this namespace, or from anywhere if it is empty.
    Scope(String),
    /// What follows this binding, or used to.
    Dependencies(Name),
    /// The policies that name this object.
    Awaited { kind: String, name: Name },
    /// This namespace's quotas may have room again.
    Quota(String),
}

impl fmt::Display for Ripple {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }
}

impl Key for Ripple {
    fn tenant(&self) -> &str {
        ""
    }
}

/// Every replica follows every ripple, so this only picks a worker.
pub fn any_shard(_: &Ripple) -> Shard {
    Shard::of("")
}

pub async fn spread(engine: Arc<Engine>, Job { key, lane, .. }: Job<Ripple>) -> Result<Revisit> {
    let Engine { stores, wakers, .. } = &*engine;
    let woken = match key {
        Ripple::Scope(namespace) => {
            let mut placed = stores.bindings.namespaced.within(&namespace);
            if namespace.is_empty() {
                placed.extend(stores.namespaces.all().into_iter().chain(stores.bindings.cluster.all()));
                stores.quotas.names().into_iter().for_each(|name| wakers.quotas.add(name, lane));
            }
            placed
        }
        Ripple::Dependencies(parent) => {
            let bindings = &stores.bindings.namespaced;
            let mut following = bindings.find_within(&parent_term(&parent.name), &parent.namespace);
            for needed in bindings.get(&parent).iter().flat_map(|binding| &binding.edges().dependencies) {
                following.extend(engine.selected(&dependency::selector(needed), &parent));
            }
            following
        }
        Ripple::Awaited { kind, name } => {
            let term = awaits_term(&kind, &name.name);
            for policy in stores.policies.both().into_iter().flat_map(|store| store.find_within(&term, &name.namespace))
            {
                let name = policy.object.metadata.key();
                wakers.policies.of(&name).add(name, lane);
            }
            Vec::new()
        }
        Ripple::Quota(namespace) => stores.bindings.namespaced.find_within(&waiting_term(quota::EXCEEDED), &namespace),
    };
    woken.iter().for_each(|held| wakers.templates.add(held.template.clone(), lane));
    Ok(None)
}

/// Any template may be of a kind that a script or a webhook now reads differently.
pub async fn follow_interpreters(engine: Arc<Engine>) {
    engine.interpreter.synced().await;
    let mut changes = engine.interpreter.changes();
    while changes.changed().await.is_ok() {
        engine.wakers.ripples.add(Ripple::Scope(String::new()), Lane::Replay);
        engine.wake_customizations();
    }
}
