//! Some of a hub's objects, as read once.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result, ensure};
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::{
    api::{
        object::{Name, ObjectKey, decode},
        resource::Resource,
    },
    runtime::{
        client::{Client, Selection},
        error,
    },
};

#[derive(Clone, Default)]
pub struct View {
    pub objects: BTreeMap<ObjectKey, Value>,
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
    /// A kind that the hub does not serve has no objects.
    pub async fn load(&mut self, hub: &Client, selection: Selection) -> Result<()> {
        match hub.list(&selection).await {
            Ok(objects) => objects.into_iter().for_each(|object| self.insert(object)),
            Err(error) if error.code() == Some(403) => _ = self.forbidden.insert(selection.resource.plural.to_string()),
            Err(error) if error.code() == Some(404) => {}
            Err(error) => return Err(error).with_context(|| format!("cannot list {}", selection.resource.plural)),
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
        self.objects.insert(ObjectKey::of(&object), object);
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

    pub fn of_kind(&self, group: &str, kind: &str) -> impl Iterator<Item = (&ObjectKey, &Value)> {
        let first = ObjectKey { group: group.into(), kind: kind.into(), name: Name::default() };
        self.objects.range(first..).take_while(move |(key, _)| key.is(group, kind))
    }

    /// Like the controller, it passes over what it cannot read.
    pub fn all<T: DeserializeOwned>(&self, resource: &Resource) -> impl Iterator<Item = T> {
        self.of_kind(resource.group(), &resource.kind).filter_map(|(_, object)| decode(object).ok())
    }
}
