//! The check that what a pass decided from is still the hub's truth.

use std::sync::Arc;

use futures::{FutureExt, StreamExt, TryStreamExt, stream};
use tokio::time::Instant;

use super::pass::{FAN_OUT, Pass};
use crate::{
    api::{
        names::work_names,
        object::{Meta, Name, ObjectKey},
        resource::Scoped,
    },
    decide::{aggregate::WorkSummary, validate::Checked},
    runtime::{
        error::{Error, Result},
        store::Store,
    },
};

impl<'a> Pass<'a> {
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
            if works.get(&name).is_none_or(|work| work.template == *template && work.is_of_a_template()) {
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
