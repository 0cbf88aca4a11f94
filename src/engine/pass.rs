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
        names::work_names,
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

    /// Notes that the pass is deciding from a template's Work in a cluster as it is in `seen`, or from there being none.
    pub fn relies_on_work(&mut self, template: &ObjectKey, cluster: &str, seen: &[Arc<WorkSummary>]) {
        let works = &self.engine.stores.works;
        if let Some(work) = seen.iter().find(|work| work.cluster() == cluster) {
            return self.relies_on(works, &work.meta.key(), Some(&work.meta));
        }
        for name in work_names(template, cluster) {
            if works.get(&name).is_none_or(|work| work.template == *template) {
                self.relies_on(works, &name, None);
            }
        }
    }

    /// Like `relies_on`, but the Work's status may change.
    pub fn relies_on_spec_of(&mut self, work: Arc<WorkSummary>) {
        let (works, hub) = (&self.engine.stores.works, self.hub.clone());
        let doubt = async move {
            let (seen, live) = (&work.meta, works.fetch(&hub, &work.meta.key()).await?.as_ref().map(Meta::of));
            let is_same = live.is_some_and(|live| live.uid == seen.uid && live.generation == seen.generation);
            if is_same { Ok(()) } else { Err(Error::Stale) }
        };
        self.doubts.push(doubt.boxed());
    }

    /// Makes the pass start over before its next write.
    pub fn distrust(&mut self) {
        self.doubts.push(async { Err(Error::Stale) }.boxed());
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
        let (hub, seen, now, name) = (self.hub.clone(), versions(seen), Instant::now(), &self.key.name);
        let doubt = async move {
            stores.cluster.catch_up(&hub, "", now).await?;
            if name.is_namespaced() {
                stores.namespaced.catch_up(&hub, &name.namespace, now).await?;
            }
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
