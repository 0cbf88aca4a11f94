//! Every way in which a template's pass deletes something. Each confirms its reasons live first.

use std::{collections::BTreeSet, sync::Arc};

use futures::{StreamExt, TryStreamExt, stream};

use super::pass::{AT_ONCE, FAN_OUT, Pass};
use crate::{
    api::{binding::Binding, marks::BINDING_FINALIZER},
    decide::aggregate::WorkSummary,
    runtime::{error::Result, workers::Revisit},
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
        self.delete_works(self.works().into_iter().filter(|work| work.binding() == name).collect()).await?;
        self.let_go(binding).await
    }

    /// Lifts our finalizer from a binding that is being deleted.
    pub(super) async fn let_go(&mut self, Binding { metadata, .. }: &Binding) -> Result<Revisit> {
        let released = metadata.clone().without_finalizer(BINDING_FINALIZER.of(&metadata.key()));
        let reply = self.bindings().set_metadata(&self.hub, metadata, &released).await?;
        self.engine.unreported.remove(self.key);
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
        self.delete_works(orphans).await.map(|()| found_any)
    }

    pub(super) async fn delete_works(&mut self, mut works: Vec<Arc<WorkSummary>>) -> Result<()> {
        works.retain(|work| !work.meta.is_deleting());
        if works.is_empty() {
            return Ok(());
        }
        self.confirm().await?;
        let deletes: Vec<_> = works.iter().map(|work| self.engine.stores.works.delete(&self.hub, &work.meta)).collect();
        stream::iter(deletes).buffer_unordered(FAN_OUT).try_collect().await
    }
}
