//! Finds where a manifest's copy lives in its member, and has it applied or removed there.

use serde_json::Value;

use super::{
    member::Member,
    remover::Fate,
    writer::{Applied, CopyWriter, StoredCopy},
};
use crate::{
    api::{
        object::{ObjectKey, type_of},
        resource::Resource,
        work::Work,
    },
    decide::brake::Brake,
    runtime::{
        client::Client,
        discovery::Catalog,
        error::{Error, Result},
        store::Store,
    },
};

impl Member {
    pub async fn apply(&self, work: &Work, manifest: &Value) -> Result<(Resource, Applied)> {
        let (client, catalog) = self.reach().await?;
        let (api_version, kind) = type_of(manifest);
        let unserved = || Error::Invalid(format!("the member does not serve {kind} in {api_version}"));
        let resource = &catalog.find(api_version, kind).ok_or_else(unserved)?.resource;
        let name = ObjectKey::of(manifest).name;
        if name.name.is_empty() || resource.namespaced != name.is_namespaced() {
            let needs = if resource.namespaced { "a name and a namespace" } else { "a name and no namespace" };
            return Err(Error::Invalid(format!("its metadata needs {needs} in this member")));
        }
        let applied = self.writer(client, &catalog, &self.copies_of(client, resource)).apply(work, manifest).await?;
        Ok((resource.clone(), applied))
    }

    /// For a Work that is being deleted. Says whether it is done with the copy.
    pub async fn remove(&self, work: &Work, manifest: &Value) -> Result<bool> {
        let (client, catalog) = self.reach().await?;
        let (key, (api_version, kind)) = (ObjectKey::of(manifest), type_of(manifest));
        match catalog.find(api_version, kind).or(catalog.find_any_version(&key.group, kind)) {
            Some(served) if !key.name.name.is_empty() && served.resource.namespaced == key.name.is_namespaced() => {
                let copies = self.copies_of(client, &served.resource);
                let fate = self.writer(client, &catalog, &copies).remove(work, &key.name).await?;
                if fate == Fate::Released {
                    self.watch_released(client, &served.resource);
                }
                Ok(fate != Fate::Pending)
            }
            None if catalog.has_failed_in(&key.group) => {
                Err(Error::Invalid(format!("the member's {} API cannot be reached", key.group)))
            }
            _ => Ok(true),
        }
    }

    pub fn writer<'a>(
        &'a self,
        client: &'a Client,
        catalog: &'a Catalog,
        copies: &'a Store<StoredCopy>,
    ) -> CopyWriter<'a> {
        CopyWriter {
            cluster: &self.name,
            origin: &self.origin,
            hub: &self.context.hub,
            member: client,
            works: &self.works,
            copies,
            interpreter: &self.context.interpreter,
            catalog,
            // An agent has no right to the brake's Lease, and removes only the strays of Works that it saw deleted.
            brake: if self.context.settings.agent.is_some() { Brake::OFF } else { self.context.settings.brake },
            memories: &self.memories,
            finished: &self.finished,
            metrics: &self.actors.metrics,
            now_millis: self.context.hub.now_millis(),
        }
    }
}
