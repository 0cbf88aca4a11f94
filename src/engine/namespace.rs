//! Namespaces go to every member without a policy, so that what is in them has somewhere to land.

use super::pass::{Pass, Template};
use crate::runtime::error::Result;

impl Pass<'_> {
    /// False if the namespace is not synced, which leaves it to policies like any other template.
    pub(super) async fn sync_namespace(&mut self) -> Result<bool> {
        let store = &self.engine.stores.namespaces;
        let held = store.get(&self.key.name);
        self.relies_on(store, &self.key.name, held.as_ref().map(|held| &held.meta));

        // A terminating namespace keeps its Works until it is gone, so that its workloads are dealt with first.
        let mut outlived = self.works();
        outlived.retain(|work| {
            work.binding().is_none() && held.as_ref().is_none_or(|held| held.meta.uid != work.template_uid)
        });
        self.delete_works(outlived).await?;

        let Some(held) = held.filter(|held| self.engine.settings.skips.syncs_namespace(&held.meta)) else {
            return Ok(false);
        };
        if !held.meta.is_deleting() {
            let namespace = Template::new(store.clone(), held.whole(store, &self.hub).await?);
            if let Some(error) = self.sync_works(&namespace, None).await?.error {
                return Err(error);
            }
        }
        Ok(true)
    }
}
