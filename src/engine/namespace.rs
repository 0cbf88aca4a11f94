//! Namespaces go to every member without a policy, so that what is in them has somewhere to land.

use super::pass::{Pass, Template};
use crate::{
    api::binding::Binding,
    decide::claim,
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
            let next =
                if binding.metadata.is_deleting() { self.let_go(binding).await } else { self.tear_down(binding).await };
            return next.map(Some);
        }
        if !held.meta.is_deleting() {
            let mut namespace = Template::new(store.clone(), held.whole(store, &self.hub).await?);
            let unclaimed = claim::marked(&namespace.meta, None);
            self.mark(&mut namespace, unclaimed).await?;
            let clusters = self.engine.stores.clusters.names();
            let everywhere = clusters.iter().map(|cluster| cluster.name.as_str()).collect();
            if let Some(error) = self.sync_works(&namespace, None, everywhere).await?.error {
                return Err(error);
            }
        }
        Ok(Some(None))
    }
}
