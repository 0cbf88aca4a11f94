//! An API server in memory, with versions, generations and finalizers. It has no schemas, defaults or controllers.

use std::{collections::BTreeMap, sync::Arc};

use async_trait::async_trait;
use parking_lot::Mutex;
use serde_json::{Value, json};

use super::{
    client::Part,
    error::{Error, Result},
    queue::Lane,
    server::{Propagation, Server},
    watch::Sink,
};
use crate::api::{
    json,
    object::{Meta, Name, ObjectKey},
    resource::Resource,
    time,
};

/// What a watch would say.
#[derive(Clone)]
pub struct WatchEvent {
    pub key: ObjectKey,
    pub object: Arc<Value>,
    pub is_deleted: bool,
}

impl WatchEvent {
    pub fn deliver_to(&self, sink: &dyn Sink) {
        sink.reached(self.object["metadata"]["resourceVersion"].as_str().unwrap_or_default());
        if self.is_deleted { sink.remove(&self.object) } else { sink.put(Value::clone(&self.object), Lane::Live) }
    }
}

#[derive(Default)]
struct State {
    objects: BTreeMap<ObjectKey, Arc<Value>>,
    revision: u64,
    events: Vec<WatchEvent>,
}

#[derive(Default)]
pub struct MemoryServer(Mutex<State>);

fn refusal(code: u16, reason: &str, key: &ObjectKey) -> Error {
    let details = json!({"name": key.name.name, "kind": key.kind});
    Error::from_status(code, &json!({"reason": reason, "message": format!("{key}: {reason}"), "details": details}))
}

/// Whether two versions differ in what raises a generation.
fn has_new_spec(old: &Value, new: &Value) -> bool {
    fn spec(object: &Value) -> impl Iterator<Item = (&String, &Value)> {
        object.as_object().into_iter().flatten().filter(|(field, _)| !["metadata", "status"].contains(&field.as_str()))
    }
    !spec(old).eq(spec(new))
}

impl State {
    fn store(&mut self, key: ObjectKey, mut object: Value) -> Arc<Value> {
        self.revision += 1;
        json::set(&mut object, &["metadata", "resourceVersion"], self.revision.to_string());
        for (field, default) in [("uid", Value::from(format!("uid-{}", self.revision))), ("generation", 1.into())] {
            if object["metadata"][field].is_null() {
                json::set(&mut object, &["metadata", field], default);
            }
        }
        let metadata = &object["metadata"];
        let is_deleted = metadata["deletionTimestamp"].is_string() && metadata["finalizers"][0].is_null();
        let object = Arc::new(object);
        if is_deleted {
            self.objects.remove(&key);
        } else {
            self.objects.insert(key.clone(), object.clone());
        }
        self.events.push(WatchEvent { key, object: object.clone(), is_deleted });
        object
    }
}

impl MemoryServer {
    /// Stores an object as it is, apart from a new resourceVersion.
    pub fn insert(&self, object: Value) -> Arc<Value> {
        self.0.lock().store(ObjectKey::of(&object), object)
    }

    pub fn object(&self, key: &ObjectKey) -> Option<Arc<Value>> {
        self.0.lock().objects.get(key).cloned()
    }

    /// The empty namespace selects all of them.
    pub fn objects(&self, resource: &Resource, namespace: &str) -> Vec<Arc<Value>> {
        let first = resource.key(Name::new(namespace, ""));
        let is_wanted = |key: &ObjectKey| {
            key.is(resource.group(), &resource.kind) && (namespace.is_empty() || key.name.namespace == namespace)
        };
        self.0.lock().objects.range(first..).map_while(|(key, object)| is_wanted(key).then(|| object.clone())).collect()
    }

    /// Every change since the last call, in order.
    pub fn take_events(&self) -> Vec<WatchEvent> {
        std::mem::take(&mut self.0.lock().events)
    }

    /// Changes an object, if it is still at the version `seen`. An edit that changes nothing makes no new version.
    pub fn update(&self, key: &ObjectKey, seen: Option<&Meta>, edit: impl FnOnce(&mut Value)) -> Result<Arc<Value>> {
        let mut state = self.0.lock();
        let old = state.objects.get(key).ok_or_else(|| refusal(404, "NotFound", key))?.clone();
        let metadata = &old["metadata"];
        if seen.is_some_and(|seen| metadata["uid"] != seen.uid || metadata["resourceVersion"] != seen.resource_version)
        {
            return Err(refusal(409, "Conflict", key));
        }
        let mut new = Value::clone(&old);
        edit(&mut new);
        if new == *old {
            return Ok(old);
        }
        if has_new_spec(&old, &new) {
            json::set(&mut new, &["metadata", "generation"], json::number(&metadata["generation"]) + 1);
        }
        Ok(state.store(key.clone(), new))
    }

    /// Returns the object if finalizers hold it.
    pub fn remove(&self, key: &ObjectKey, seen: Option<&Meta>) -> Result<Option<Arc<Value>>> {
        match self.update(key, seen, |object| json::set(object, &["metadata", "deletionTimestamp"], time::format(0))) {
            Ok(_) => Ok(self.object(key)),
            Err(error) if error.says_absent(&key.name.name) => Ok(None),
            Err(error) => Err(error),
        }
    }
}

/// What an update of the whole object leaves as it was.
fn replace(stored: &mut Value, mut object: Value) {
    json::copy(stored, &mut object, &["status"]);
    for field in ["uid", "resourceVersion", "generation", "deletionTimestamp"] {
        json::copy(stored, &mut object, &["metadata", field]);
    }
    *stored = object;
}

#[async_trait]
impl Server for MemoryServer {
    async fn read(&self, resource: &Resource, name: &Name) -> Result<Option<Value>> {
        Ok(self.object(&resource.key(name.clone())).map(Arc::unwrap_or_clone))
    }

    async fn list_metadata(&self, resource: &Resource, namespace: &str) -> Result<Vec<Value>> {
        Ok(self.objects(resource, namespace).iter().map(|object| json!({"metadata": object["metadata"]})).collect())
    }

    async fn list_named(&self, resource: &Resource, name: &str) -> Result<Vec<Value>> {
        let named = self.objects(resource, "").into_iter().filter(|object| object["metadata"]["name"] == name);
        Ok(named.map(Arc::unwrap_or_clone).collect())
    }

    async fn create(&self, resource: &Resource, mut object: Value) -> Result<Value> {
        json::set(&mut object, &["apiVersion"], &*resource.api_version);
        json::set(&mut object, &["kind"], &*resource.kind);
        let key = ObjectKey::of(&object);
        match self.object(&key) {
            Some(_) => Err(refusal(409, "AlreadyExists", &key)),
            None => Ok(Arc::unwrap_or_clone(self.insert(object))),
        }
    }

    async fn patch(&self, resource: &Resource, seen: &Meta, _: Part, patch: Value) -> Result<Value> {
        let key = resource.key(seen.key());
        self.update(&key, Some(seen), |object| json_patch::merge(object, &patch)).map(Arc::unwrap_or_clone)
    }

    async fn replace(&self, resource: &Resource, seen: &Meta, object: Value) -> Result<Value> {
        self.update(&resource.key(seen.key()), Some(seen), |stored| replace(stored, object)).map(Arc::unwrap_or_clone)
    }

    async fn dry_run_replace(&self, resource: &Resource, seen: &Meta, object: Value) -> Result<Value> {
        let mut stored = Arc::unwrap_or_clone(self.update(&resource.key(seen.key()), Some(seen), |_| {})?);
        replace(&mut stored, object);
        Ok(stored)
    }

    async fn delete(&self, resource: &Resource, seen: &Meta, _: Propagation) -> Result<Option<Value>> {
        Ok(self.remove(&resource.key(seen.key()), Some(seen))?.map(Arc::unwrap_or_clone))
    }
}
