//! Removes a shard label that is wrong. It hides its object from the replica that should be working on it.

use std::sync::Arc;

use super::{
    cache::Cache,
    cached::{Cached, mislabelled_term, template_term},
};
use crate::{
    api::{object::ObjectKey, shard::Shard},
    decide::step::shard_label::{patch, wrong_on},
    runtime::{client::Part, error::Result, server::Server, store::Store},
};

/// For a template of any shard, its binding and its Works. `writer` gives the hub if the shard in a label is this replica's.
pub async fn remove_wrong<S: Server>(
    cache: &Cache,
    templates: &[Arc<Store<Cached>>],
    key: &ObjectKey,
    writer: impl Fn(Shard) -> Option<S>,
) -> Result<()> {
    for work in cache.works.find(&template_term(key)) {
        if let Some(hub) = wrong_on(&work.meta, work.is_of_a_template().then_some(key)).and_then(&writer) {
            cache.works.patch(&hub, &work.meta, Part::Main, patch(None)).await?;
        }
    }
    for store in cache.bindings.both() {
        for binding in store.find(&mislabelled_term(key)) {
            if let Some(hub) = Shard::on(&binding.meta).and_then(&writer) {
                store.patch(&hub, &binding.meta, Part::Main, patch(None)).await?;
            }
        }
    }
    for store in templates {
        let Some(template) = store.get(&key.name) else { continue };
        if let Some(hub) = wrong_on(&template.meta, Some(key)).and_then(&writer) {
            return store.patch(&hub, &template.meta, Part::Main, patch(None)).await.map(drop);
        }
    }
    Ok(())
}
