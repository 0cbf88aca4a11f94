//! One pass over one template: its snapshot, and the check that the snapshot is still the hub's truth.

use std::{
    sync::{Arc, OnceLock},
    time::Duration,
};

use futures::{FutureExt, StreamExt, TryStreamExt, future::BoxFuture, stream};
use serde_json::Value;
use tokio::time::Instant;

use super::{
    Engine,
    held::{Held, template_term},
};
use crate::{
    api::{
        binding::Binding,
        object::{Meta, Name, ObjectKey, decode},
        overrides::OverridePolicy,
        resource::Scoped,
    },
    decide::{aggregate::WorkSummary, validate::Checked},
    runtime::{
        client::Client,
        error::{Error, Result},
        store::Store,
        workers::Revisit,
    },
};

/// Our own writes wake nothing, so a pass that has only cleared the way asks for the next one.
pub const AT_ONCE: Revisit = Some(Duration::ZERO);
/// How many requests one pass has in flight when it fans out.
pub const FAN_OUT: usize = 16;

pub struct Template {
    pub store: Arc<Store<Held>>,
    pub meta: Meta,
    pub body: Value,
}

impl Template {
    pub fn new(store: Arc<Store<Held>>, body: Value) -> Self {
        Self { store, meta: Meta::of(&body), body }
    }
}

pub struct Pass<'a> {
    pub engine: &'a Engine,
    pub hub: Client,
    pub key: &'a ObjectKey,
    /// Live reads, not yet sent, that fail if something which the pass decided from has changed.
    doubts: Vec<BoxFuture<'a, Result<()>>>,
    overrides: OnceLock<Vec<Arc<Checked<OverridePolicy>>>>,
}

impl<'a> Pass<'a> {
    pub fn new(engine: &'a Engine, hub: Client, key: &'a ObjectKey) -> Self {
        Self { engine, hub, key, doubts: Vec::new(), overrides: OnceLock::new() }
    }

    pub fn bindings(&self) -> &'a Arc<Store<Held>> {
        self.engine.stores.bindings.of(&self.key.name)
    }

    pub async fn load_binding(&mut self) -> Result<Option<Binding>> {
        let Some(held) = self.bindings().find(&template_term(self.key)).into_iter().next() else { return Ok(None) };
        let binding: Binding = decode(&held.whole(self.bindings(), &self.hub).await?)?;
        self.relies_on(self.bindings(), &held.meta.key(), Some(&held.meta));
        Ok(Some(binding))
    }

    pub fn works(&self) -> Vec<Arc<WorkSummary>> {
        let mut works = self.engine.stores.works.find(&template_term(self.key));
        works.retain(|work| work.is_of_a_template());
        works
    }

    /// Read once, so that the pass renders with the overrides that it found its policy to have.
    pub fn overrides(&self) -> &[Arc<Checked<OverridePolicy>>] {
        self.overrides.get_or_init(|| self.engine.stores.overrides_for(self.key))
    }

    /// Notes that the pass is deciding from this version of an object, or from its absence.
    pub fn relies_on<T: Send + Sync + 'static>(&mut self, store: &Arc<Store<T>>, name: &Name, seen: Option<&Meta>) {
        let (store, hub, name) = (store.clone(), self.hub.clone(), name.clone());
        let version = seen.map(|meta| meta.resource_version.clone());
        self.doubts.push(async move { store.confirm(&hub, &name, version.as_deref()).await }.boxed());
    }

    /// Notes that the pass is deciding from there being no other policies of a kind than those `seen`.
    /// One that was made to take another's place must not be missed because its watch lags.
    pub fn relies_on_all<T: Send + Sync + 'static>(
        &mut self,
        stores: &'a Scoped<Arc<Store<Checked<T>>>>,
        seen: &[Arc<Checked<T>>],
        metadata: fn(&T) -> &Meta,
        read_again: impl FnOnce() -> Vec<Arc<Checked<T>>> + Send + 'a,
    ) {
        let versions = move |policies: &[Arc<Checked<T>>]| -> Vec<_> {
            policies.iter().map(|policy| metadata(&policy.object).resource_version.clone()).collect()
        };
        let (hub, seen, now) = (self.hub.clone(), versions(seen), Instant::now());
        let doubt = async move {
            tokio::try_join!(stores.namespaced.catch_up(&hub, now), stores.cluster.catch_up(&hub, now))?;
            if versions(&read_again()) == seen { Ok(()) } else { Err(Error::Stale) }
        };
        self.doubts.push(doubt.boxed());
    }

    /// Call before changing anything that exists. A cache may lag, most of all after a handover,
    /// and acting on it could roll a workload back or remove it.
    pub async fn confirm(&mut self) -> Result<()> {
        stream::iter(std::mem::take(&mut self.doubts)).buffer_unordered(FAN_OUT).try_collect().await
    }

    /// For a template that has nothing yet: the claim's own precondition is check enough.
    pub fn trust(&mut self) {
        self.doubts.clear();
    }
}
