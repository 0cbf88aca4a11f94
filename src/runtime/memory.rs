//! An API server in memory, with versions, generations and finalizers. It has no schemas, defaults or controllers.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use async_trait::async_trait;
use parking_lot::Mutex;
use serde_json::{Value, json};

use super::{
    client::Part,
    error::{Error, Result},
    packed::Packed,
    queue::Lane,
    server::{Propagation, Server},
    store::revision,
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
    /// The rest, which have not been written since `pack`.
    packed: BTreeMap<ObjectKey, Packed>,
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
    fn get(&self, key: &ObjectKey) -> Option<Arc<Value>> {
        self.objects.get(key).cloned().or_else(|| Some(Arc::new(self.packed.get(key)?.unpack())))
    }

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
        self.packed.remove(&key);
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

    /// Stores an object with the resourceVersion that another server gave it, and tells no watch. Returns the latest one.
    pub fn restore(&self, key: ObjectKey, object: Packed, resource_version: &str) -> u64 {
        let mut state = self.0.lock();
        state.objects.remove(&key);
        state.packed.insert(key, object);
        state.revision = state.revision.max(revision(resource_version));
        state.revision
    }

    /// Makes what it holds take a small part of the memory, and longer to read.
    pub fn pack(&self) {
        let State { objects, packed, .. } = &mut *self.0.lock();
        packed.extend(std::mem::take(objects).into_iter().map(|(key, object)| (key, Packed::new(&object))));
    }

    pub fn object(&self, key: &ObjectKey) -> Option<Arc<Value>> {
        self.0.lock().get(key)
    }

    pub fn packed(&self, key: &ObjectKey) -> Option<Packed> {
        let state = self.0.lock();
        state.packed.get(key).cloned().or_else(|| Some(Packed::new(state.objects.get(key)?)))
    }

    /// The empty namespace selects all of them.
    pub fn objects(&self, resource: &Resource, namespace: &str) -> Vec<Arc<Value>> {
        let (first, state) = (resource.key(Name::new(namespace, "")), self.0.lock());
        let is_wanted = |key: &&ObjectKey| {
            key.is(resource.group(), &resource.kind) && (namespace.is_empty() || key.name.namespace == namespace)
        };
        let packed = state.packed.range(&first..).map(|(key, _)| key).take_while(is_wanted);
        let others = state.objects.range(&first..).map(|(key, _)| key).take_while(is_wanted);
        packed.chain(others).collect::<BTreeSet<_>>().into_iter().filter_map(|key| state.get(key)).collect()
    }

    /// Every change since the last call, in order.
    pub fn take_events(&self) -> Vec<WatchEvent> {
        std::mem::take(&mut self.0.lock().events)
    }

    /// Changes an object, if it is still at the version `seen`. An edit that changes nothing makes no new version.
    pub fn update(&self, key: &ObjectKey, seen: Option<&Meta>, edit: impl FnOnce(&mut Value)) -> Result<Arc<Value>> {
        let mut state = self.0.lock();
        let old = state.get(key).ok_or_else(|| refusal(404, "NotFound", key))?;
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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::api::resource::SECRETS;

    #[test]
    fn packing_changes_no_answer() {
        for seed in 0..200 {
            let (mut random, servers) = (fastrand::Rng::with_seed(seed), <[MemoryServer; 2]>::default());
            for _ in 0..30 {
                let name = Name::new(["a", "b"][random.usize(..2)], random.u8(..3).to_string());
                let (key, action, value) = (SECRETS.key(name.clone()), random.u8(..3), random.u8(..3));
                let metadata = json!({"namespace": name.namespace, "name": name.name});
                let answers = servers.each_ref().map(|server| {
                    let reply = match action {
                        0 => Some(server.insert(json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata}))),
                        1 => server.update(&key, None, |object| object["data"] = value.into()).ok(),
                        _ => server.remove(&key, None).unwrap(),
                    };
                    let packed = server.packed(&key).map(|it| it.unpack());
                    (reply, packed, server.objects(&SECRETS, ""), server.objects(&SECRETS, "a"))
                });
                assert_eq!(answers[0], answers[1], "seed {seed}");
                if random.bool() {
                    servers[1].pack();
                }
            }
        }
    }

    #[test]
    fn a_write_comes_after_every_version_that_was_restored() {
        let (server, key) = (MemoryServer::default(), SECRETS.key(Name::new("a", "b")));
        server.restore(key.clone(), Packed::new(&json!({"metadata": {"resourceVersion": "70"}})), "70");
        assert!(server.take_events().is_empty());
        let written = server.update(&key, None, |object| object["data"] = 1.into()).unwrap();
        assert_eq!(written["metadata"]["resourceVersion"], "71");
    }
}
