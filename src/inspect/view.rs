//! Some of a hub's objects, as read once.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result, ensure};
use futures::{StreamExt, stream};
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::{
    api::{
        object::{Name, ObjectKey},
        resource::Resource,
    },
    runtime::{
        client::{Client, Selection},
        error,
        packed::Packed,
    },
};

const LISTS_AT_ONCE: usize = 8;

#[derive(Clone, Default)]
pub struct View {
    /// Packed, since a plan reads every binding and Work.
    pub objects: BTreeMap<ObjectKey, Packed>,
    /// The plurals of the kinds that the user may not list.
    pub forbidden: BTreeSet<String>,
}

pub fn unless_forbidden<T>(reply: error::Result<T>) -> error::Result<Option<T>> {
    match reply {
        Err(error) if error.code() == Some(403) => Ok(None),
        reply => reply.map(Some),
    }
}

impl View {
    pub async fn load(&mut self, hub: &Client, selection: Selection) -> Result<()> {
        self.load_all(hub, vec![selection]).await
    }

    /// A kind that the hub does not serve has no objects.
    pub async fn load_all(&mut self, hub: &Client, selections: Vec<Selection>) -> Result<()> {
        let list = |selection: Selection| async move {
            let mut part = Self::default();
            let listed = hub.for_each(&selection, |object| part.insert(object)).await;
            (listed.map(|()| part.objects), selection.resource.plural)
        };
        let mut replies = stream::iter(selections).map(list).buffered(LISTS_AT_ONCE);
        while let Some((reply, plural)) = replies.next().await {
            match unless_forbidden(reply) {
                Ok(Some(objects)) => self.objects.extend(objects),
                Ok(None) => _ = self.forbidden.insert(plural.into()),
                Err(error) if error.code() == Some(404) => {}
                Err(error) => return Err(error).with_context(|| format!("cannot list {plural}")),
            }
        }
        Ok(())
    }

    /// None if the user lacks the right. Any other failure is an error.
    pub fn if_allowed<T>(&mut self, resource: &Resource, reply: error::Result<T>) -> Result<Option<T>> {
        let allowed = unless_forbidden(reply).with_context(|| format!("cannot read {}", resource.plural))?;
        self.forbidden.extend(allowed.is_none().then(|| resource.plural.to_string()));
        Ok(allowed)
    }

    pub fn insert(&mut self, object: Value) {
        self.objects.insert(ObjectKey::of(&object), Packed::new(&object));
    }

    pub fn get(&self, key: &ObjectKey) -> Option<Value> {
        self.objects.get(key).map(Packed::unpack)
    }

    /// None if it is absent, or cannot be read.
    pub fn decode<T: DeserializeOwned>(&self, key: &ObjectKey) -> Option<T> {
        self.objects.get(key)?.decode().ok()
    }

    /// Does nothing if it is absent.
    pub fn edit(&mut self, key: &ObjectKey, edit: impl FnOnce(&mut Value)) {
        if let Some(packed) = self.objects.get_mut(key) {
            let mut object = packed.unpack();
            edit(&mut object);
            *packed = Packed::new(&object);
        }
    }

    /// A plan that passed over what it could not read might hide a deletion.
    pub fn require_all_read(&self) -> Result<()> {
        let kinds = Vec::from_iter(self.forbidden.clone()).join(", ");
        ensure!(kinds.is_empty(), "a plan needs the right to list {kinds}");
        Ok(())
    }

    pub fn may_list(&self, resource: &Resource) -> bool {
        !self.forbidden.contains(&*resource.plural)
    }

    pub fn packed(&self, group: &str, kind: &str) -> impl Iterator<Item = (&ObjectKey, &Packed)> {
        let first = ObjectKey { group: group.into(), kind: kind.into(), name: Name::default() };
        self.objects.range(first..).take_while(move |(key, _)| key.is(group, kind))
    }

    pub fn of_kind(&self, group: &str, kind: &str) -> impl Iterator<Item = (&ObjectKey, Value)> {
        self.packed(group, kind).map(|(key, object)| (key, object.unpack()))
    }

    /// Like the controller, it passes over what it cannot read.
    pub fn all<T: DeserializeOwned>(&self, resource: &Resource) -> impl Iterator<Item = T> {
        self.packed(resource.group(), &resource.kind).filter_map(|(_, object)| object.decode().ok())
    }
}
