//! Namespaces go to every member without a policy, so that what is in them has somewhere to land.

use super::pass::{AT_ONCE, Pass, Template};
use crate::{
    api::binding::Binding,
    runtime::{error::Result, workers::Revisit},
};

impl Pass<'_> {
    /// None if the namespace is not synced, which leaves it to policies like any other template.
    pub(super) async fn sync_namespace(&mut self, binding: Option<&Binding>) -> Result<Option<Revisit>> {
        let store = &self.engine.stores.namespaces;
        let held = store.get(&self.key.name);
        self.relies_on(store, &self.key.name, held.as_ref().map(|held| &held.meta));

        // A terminating namespace keeps its Works until it is gone, so that its workloads are dealt with first.
        let mut outlived = self.works();
        outlived.retain(|work| {
            work.binding().is_none() && held.as_ref().is_none_or(|held| held.meta.uid != work.template_uid)
        });
        self.delete_works(outlived, None).await?;

        let Some(held) = held.filter(|held| self.engine.settings.skips.syncs_namespace(&held.meta)) else {
            return Ok(None);
        };
        // It was a policy's until its opt-out was lifted. The binding goes, and its Works are adopted below.
        if let Some(binding) = binding {
            if binding.metadata.is_deleting() {
                return self.let_go(binding).await.map(Some);
            }
            self.confirm().await?;
            return self.bindings().delete(&self.hub, &binding.metadata).await.map(|()| Some(AT_ONCE));
        }
        if !held.meta.is_deleting() {
            let mut namespace = Template::new(store.clone(), held.whole(store, &self.hub).await?);
            self.mark(&mut namespace, None).await?;
            if let Some(error) = self.sync_works(&namespace, None).await?.error {
                return Err(error);
            }
        }
        Ok(Some(None))
    }
}
