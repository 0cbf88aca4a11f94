//! Every way in which a template's pass deletes something. Each confirms its reasons live first.

use std::{
    collections::{BTreeSet, HashSet},
    sync::Arc,
};

use futures::{StreamExt, TryStreamExt, stream};
use serde_json::json;

use super::pass::{AT_ONCE, FAN_OUT, Pass};
use crate::{
    api::{
        binding::Binding,
        marks::{BINDING_FINALIZER, DEPENDENCIES_FINALIZER},
        object::Meta,
    },
    decide::{aggregate::WorkSummary, surplus},
    runtime::{client::Part, error::Result, workers::Revisit},
};

impl Pass<'_> {
    /// Deletes a binding and its Works. It does not wait for the copies, so a dead member holds up nothing.
    pub(super) async fn tear_down(&mut self, binding: &Binding) -> Result<Revisit> {
        if !binding.metadata.is_deleting() {
            self.confirm().await?;
            self.bindings().delete(&self.hub, &binding.metadata).await?;
            return Ok(AT_ONCE);
        }
        let name = Some(binding.metadata.key());
        self.delete_works(self.works().into_iter().filter(|work| work.binding() == name).collect(), Some(binding))
            .await?;
        self.leave_groups(binding).await?;
        self.let_go(binding).await
    }

    /// Lifts our finalizer, and Karmada's other one, from a binding that is being deleted.
    pub(super) async fn let_go(&mut self, Binding { metadata, .. }: &Binding) -> Result<Revisit> {
        let released = metadata
            .clone()
            .without_finalizer(BINDING_FINALIZER.of(&metadata.key()))
            .without_finalizer(DEPENDENCIES_FINALIZER);
        let reply = self.bindings().set_metadata(&self.hub, metadata, &released).await?;
        self.engine.unreported.remove(self.key);
        self.engine.giving_way.remove(self.key);
        self.engine.wakers.kinds.notify_one();
        Ok(reply.and(AT_ONCE))
    }

    /// Deletes Works whose binding is gone, but for those of the template `spared`. Says whether there were any.
    pub(super) async fn sweep(&mut self, spared: Option<&String>) -> Result<bool> {
        let bindings = &self.engine.stores.bindings;
        let mut orphans = self.works();
        orphans.retain(|work| !work.meta.is_deleting() && Some(&work.template_uid) != spared);
        orphans.retain(|work| work.binding().is_some_and(|name| bindings.of(&name).get(&name).is_none()));
        for name in orphans.iter().filter_map(|work| work.binding()).collect::<BTreeSet<_>>() {
            self.relies_on(bindings.of(&name), &name, None);
        }
        let found_any = !orphans.is_empty();
        self.delete_works(orphans, None).await.map(|()| found_any)
    }

    /// Deletes the Works of clusters that the binding has left, once every cluster that it names is being served.
    pub(super) async fn remove_surplus(&mut self, binding: &Binding) -> Result<()> {
        let (spec, mut works) = (&binding.spec, self.works());
        let destinations = spec.destinations();
        if works.iter().all(|work| destinations.contains(work.cluster())) {
            return Ok(());
        }
        let served: HashSet<_> = works.iter().filter(|work| work.delivers(spec)).map(|work| work.cluster()).collect();
        if !surplus::may_remove_any(binding, |name| served.contains(name)) {
            return Ok(());
        }
        // One that another replica has since deleted serves nobody. So many being there is proof enough.
        let successors: Vec<_> =
            works.iter().filter(|work| destinations.contains(work.cluster())).take(FAN_OUT).cloned().collect();
        // A namespace's Works from when it was synced are not the binding's to remove.
        works.retain(|work| {
            work.binding().is_some()
                && !destinations.contains(work.cluster())
                && !spec.suspends_dispatch_to(work.cluster())
                && !spec.is_leaving(work.cluster())
        });
        if works.iter().any(|work| !work.meta.is_deleting()) {
            successors.into_iter().for_each(|work| self.relies_on_spec_of(work));
        }
        self.delete_works(works, Some(binding)).await
    }

    pub(super) async fn delete_works(
        &mut self,
        mut works: Vec<Arc<WorkSummary>>,
        binding: Option<&Binding>,
    ) -> Result<()> {
        works.retain(|work| !work.meta.is_deleting());
        if works.is_empty() {
            return Ok(());
        }
        self.confirm().await?;
        let (store, hub) = (&self.engine.stores.works, &self.hub);
        let must_preserve = binding.is_some_and(|binding| binding.spec.preserve_resources_on_deletion == Some(true));
        let delete = |work: Arc<WorkSummary>| async move {
            // A Work that was dropped by the same edit, or is frozen, has not been told yet.
            if must_preserve && !work.preserves {
                let patch = json!({"spec": {"preserveResourcesOnDeletion": true}});
                return store.delete(hub, &Meta::of(&store.patch(hub, &work.meta, Part::Main, patch).await?)).await;
            }
            store.delete(hub, &work.meta).await
        };
        let deletes: Vec<_> = works.into_iter().map(delete).collect();
        stream::iter(deletes).buffer_unordered(FAN_OUT).try_collect().await
    }
}
