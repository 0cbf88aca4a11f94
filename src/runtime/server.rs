//! The requests that a pass makes of an API server, so that it runs alike on a real one and on one in memory.

use async_trait::async_trait;
use serde_json::Value;

use super::{
    client::{Client, Part, Selection},
    error::Result,
};
use crate::api::{
    object::{Meta, Name},
    resource::Resource,
};

/// When an object goes, compared with those that it owns.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Propagation {
    Background,
    /// It stays, with a deletionTimestamp, until they are gone.
    Foreground,
}

/// Every change names the uid and resourceVersion in `seen`, and fails with 409 if the server has others.
#[async_trait]
pub trait Server: Send + Sync {
    /// Reads live. An object that is nested too deeply comes in part: see `require_readable`.
    async fn read(&self, resource: &Resource, name: &Name) -> Result<Option<Value>>;
    async fn list_metadata(&self, resource: &Resource, namespace: &str) -> Result<Vec<Value>>;
    /// The objects of this name, in all namespaces.
    async fn list_named(&self, resource: &Resource, name: &str) -> Result<Vec<Value>>;
    async fn create(&self, resource: &Resource, object: Value) -> Result<Value>;
    async fn patch(&self, resource: &Resource, seen: &Meta, part: Part, patch: Value) -> Result<Value>;
    async fn replace(&self, resource: &Resource, seen: &Meta, object: Value) -> Result<Value>;
    async fn dry_run_replace(&self, resource: &Resource, seen: &Meta, object: Value) -> Result<Value>;
    /// Returns the object if finalizers hold it.
    async fn delete(&self, resource: &Resource, seen: &Meta, propagation: Propagation) -> Result<Option<Value>>;

    /// What `create` would answer, without its check for unknown fields. A server without admission takes anything.
    async fn try_create(&self, _resource: &Resource, _object: Value) -> Result<()> {
        Ok(())
    }

    /// Like `get`, but with the object's managedFields, if the server keeps any.
    async fn get_with_managers(&self, resource: &Resource, name: &Name) -> Result<Option<Value>> {
        self.get(resource, name).await
    }

    /// Like `read`, but an object that cannot be read whole is an error.
    async fn get(&self, resource: &Resource, name: &Name) -> Result<Option<Value>> {
        let object = self.read(resource, name).await?;
        object.iter().try_for_each(super::wire::require_readable)?;
        Ok(object)
    }
}

#[async_trait]
impl Server for Client {
    async fn read(&self, resource: &Resource, name: &Name) -> Result<Option<Value>> {
        Client::read(self, resource, name).await
    }

    async fn try_create(&self, resource: &Resource, object: Value) -> Result<()> {
        Client::try_create(self, resource, object).await
    }

    async fn get_with_managers(&self, resource: &Resource, name: &Name) -> Result<Option<Value>> {
        Client::get_with_managers(self, resource, name).await
    }

    async fn list_metadata(&self, resource: &Resource, namespace: &str) -> Result<Vec<Value>> {
        self.list(&Selection::all(resource).within(namespace).metadata_only()).await
    }

    async fn list_named(&self, resource: &Resource, name: &str) -> Result<Vec<Value>> {
        self.list(&Selection::all(resource).only(&Name::global(name))).await
    }

    async fn create(&self, resource: &Resource, object: Value) -> Result<Value> {
        Client::create(self, resource, object).await
    }

    async fn patch(&self, resource: &Resource, seen: &Meta, part: Part, patch: Value) -> Result<Value> {
        Client::patch(self, resource, seen, part, patch).await
    }

    async fn replace(&self, resource: &Resource, seen: &Meta, object: Value) -> Result<Value> {
        Client::replace(self, resource, seen, object).await
    }

    async fn dry_run_replace(&self, resource: &Resource, seen: &Meta, object: Value) -> Result<Value> {
        Client::dry_run_replace(self, resource, seen, object).await
    }

    async fn delete(&self, resource: &Resource, seen: &Meta, propagation: Propagation) -> Result<Option<Value>> {
        self.delete_with(resource, seen, propagation).await
    }
}
