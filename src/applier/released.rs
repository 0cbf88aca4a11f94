//! Keeps track of the copies that were left running when their Works went, so that their Cluster can list them.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering},
};

use dashmap::DashMap;
use serde_json::Value;

use super::{member::Member, searchable::Searchable};
use crate::{
    api::{cluster::COPIES_RELEASED, common::Condition, marks::RELEASED, resource::Resource},
    decide::copy::Release,
    runtime::{
        client::{Client, Selection},
        discovery::Catalog,
        error::Result,
        store::{Store, no_terms},
    },
};

#[derive(Default)]
pub struct Released {
    /// By group and kind. Each object is kept as whether this hub released it.
    kinds: DashMap<(String, String), Arc<Store<bool>>>,
    /// Every kind has been looked at once.
    is_searched: AtomicBool,
}

fn selection(resource: &Resource) -> Selection {
    Selection::all(resource).labelled(RELEASED, "true").metadata_only()
}

/// The metadata of every copy that this hub has released in a member.
pub async fn list_released(member: &Client, catalog: &Catalog, hub_id: &str) -> Result<Vec<(Resource, Value)>> {
    list_among(member, &Searchable::default().kinds(member, catalog).await?, hub_id).await
}

async fn list_among(member: &Client, kinds: &[&Resource], hub_id: &str) -> Result<Vec<(Resource, Value)>> {
    let mut found = Vec::new();
    for &resource in kinds {
        let copies = member.list(&selection(resource)).await?.into_iter();
        let ours = copies.filter(|copy| Release::on(copy).is_some_and(|release| release.hub == hub_id));
        found.extend(ours.map(|copy| (resource.clone(), copy)));
    }
    Ok(found)
}

impl Member {
    pub fn watch_released(&self, client: &Client, resource: &Resource) {
        let start = || {
            let (hub, look_again, kind) = (self.origin.hub.clone(), self.look_again.clone(), resource.clone());
            // A watch for metadata does not say what kind it brings.
            let is_ours = move |copy: &Value| {
                let typed = serde_json::json!({"apiVersion": kind.api_version, "kind": kind.kind, "metadata": copy["metadata"]});
                Ok(Release::on(&typed).is_some_and(|release| release.hub == hub))
            };
            let store = Store::new(resource, is_ours, no_terms, move |_| look_again.notify_one());
            self.watch_while_served(client, selection(resource), store.clone());
            store
        };
        self.released.kinds.entry((resource.group().into(), resource.kind.to_string())).or_insert_with(start);
    }

    /// Finds what earlier appliers released. It does so once.
    pub async fn search_released(&self, client: &Client, kinds: &[&Resource]) {
        if !self.released.is_searched.load(Ordering::Relaxed)
            && let Ok(found) = list_among(client, kinds, &self.origin.hub).await
        {
            found.iter().for_each(|(resource, _)| self.watch_released(client, resource));
            self.released.is_searched.store(true, Ordering::Relaxed);
        }
    }
}

impl Released {
    pub fn report(&self, catalog: &Catalog, conditions: &mut Vec<Condition>, now: &str) {
        let mut stores: Vec<_> = self.kinds.iter().map(|entry| entry.value().clone()).collect();
        stores.retain(|store| catalog.find(&store.resource.api_version, &store.resource.kind).is_some());
        let is_complete = self.is_searched.load(Ordering::Relaxed) && stores.iter().all(|store| store.is_synced());
        if !is_complete && Condition::find(conditions, COPIES_RELEASED).is_some() {
            return;
        }
        let mut names = Vec::new();
        for store in stores {
            let ours = store.names().into_iter().filter(|name| store.get(name).is_some_and(|is_ours| *is_ours));
            names.extend(ours.map(|name| format!("{} {name}", store.resource.kind)));
        }
        names.sort();
        if names.is_empty() {
            conditions.retain(|condition| condition.type_ != COPIES_RELEASED);
        } else {
            let message = format!("{} left running, unmanaged: {}", names.len(), names.join(", "));
            Condition::new(COPIES_RELEASED, true, "Released", &message).record(conditions, now);
        }
    }
}
