//! What lies between a replica and an API server: requests take turns, and some fail, lose their reply or land late.

use std::{future::poll_fn, sync::Arc, task::Poll};

use async_trait::async_trait;
use futures::FutureExt;
use parking_lot::Mutex;
use serde_json::{Value, json};

use crate::{
    api::{
        json,
        object::{Meta, Name},
        resource::Resource,
    },
    runtime::{
        client::Part,
        error::{Error, Result},
        memory::MemoryServer,
        server::{Propagation, Server},
    },
};

type Write = Box<dyn FnOnce(&MemoryServer) -> Result<Option<Value>> + Send>;

pub struct Network {
    random: fastrand::Rng,
    /// Of 100 requests, how many go wrong.
    pub faults: u8,
    pub may_land_late: bool,
    late: Vec<(Arc<MemoryServer>, Write)>,
}

impl Network {
    pub fn new(seed: u64) -> Arc<Mutex<Self>> {
        Arc::new(Mutex::new(Self {
            random: fastrand::Rng::with_seed(seed),
            faults: 0,
            may_land_late: true,
            late: vec![],
        }))
    }

    /// Says whether there was a write on its way.
    pub fn land_a_late_write(&mut self) -> bool {
        if self.late.is_empty() {
            return false;
        }
        let (server, write) = self.late.swap_remove(self.random.usize(..self.late.len()));
        // Its sender has given up on it, so nobody hears the answer.
        drop(write(&server));
        true
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Condition {
    #[default]
    Up,
    Unreachable,
    /// It takes no new object or spec, as with a quota or an admission webhook.
    Refusing,
}

#[derive(Clone)]
pub struct Link {
    pub server: Arc<MemoryServer>,
    pub condition: Arc<Mutex<Condition>>,
    network: Arc<Mutex<Network>>,
}

/// Lets anything else happen first, a crash included.
async fn take_turns() {
    let mut has_waited = false;
    poll_fn(|context| {
        context.waker().wake_by_ref();
        if std::mem::replace(&mut has_waited, true) { Poll::Ready(()) } else { Poll::Pending }
    })
    .await;
}

fn at_once<T>(request: impl Future<Output = T>) -> T {
    request.now_or_never().expect("a server in memory does not wait")
}

fn denial() -> Error {
    Error::from_status(403, &json!({"message": "denied"}))
}

fn timeout() -> Error {
    Error::Unreachable("the request timed out".into())
}

impl Link {
    pub fn new(network: &Arc<Mutex<Network>>) -> Self {
        Self { server: Arc::default(), condition: Arc::default(), network: network.clone() }
    }

    pub fn is_up(&self) -> bool {
        *self.condition.lock() != Condition::Unreachable
    }

    fn admit(&self) -> Result<()> {
        if *self.condition.lock() == Condition::Refusing { Err(denial()) } else { Ok(()) }
    }

    /// One of three faults, or none.
    fn fault(&self) -> Option<u8> {
        let network = &mut *self.network.lock();
        (network.random.u8(..100) < network.faults).then(|| network.random.u8(..3))
    }

    async fn look<T>(&self, read: impl Future<Output = Result<T>>) -> Result<T> {
        take_turns().await;
        if !self.is_up() || self.fault() == Some(0) {
            return Err(timeout());
        }
        let reply = read.await;
        take_turns().await;
        reply
    }

    async fn send(&self, is_refusable: bool, write: Write) -> Result<Option<Value>> {
        take_turns().await;
        let (condition, may_land_late) = (*self.condition.lock(), self.network.lock().may_land_late);
        let reply = match (condition, self.fault()) {
            (Condition::Unreachable, _) | (_, Some(0)) => Err(timeout()),
            (Condition::Refusing, _) if is_refusable => Err(denial()),
            (_, Some(1)) if may_land_late => {
                self.network.lock().late.push((self.server.clone(), write));
                Err(timeout())
            }
            (_, Some(_)) => write(&self.server).and(Err(timeout())),
            (_, None) => write(&self.server),
        };
        take_turns().await;
        reply
    }
}

#[async_trait]
impl Server for Link {
    async fn read(&self, resource: &Resource, name: &Name) -> Result<Option<Value>> {
        self.look(self.server.read(resource, name)).await
    }

    async fn list_metadata(&self, resource: &Resource, namespace: &str) -> Result<Vec<Value>> {
        self.look(self.server.list_metadata(resource, namespace)).await
    }

    async fn list_named(&self, resource: &Resource, name: &str) -> Result<Vec<Value>> {
        self.look(self.server.list_named(resource, name)).await
    }

    async fn create(&self, resource: &Resource, object: Value) -> Result<Value> {
        let resource = resource.clone();
        let write = move |server: &MemoryServer| at_once(server.create(&resource, object)).map(Some);
        self.send(true, Box::new(write)).await.map(Option::unwrap_or_default)
    }

    async fn patch(&self, resource: &Resource, seen: &Meta, part: Part, patch: Value) -> Result<Value> {
        let (resource, seen) = (resource.clone(), seen.clone());
        let write = move |server: &MemoryServer| at_once(server.patch(&resource, &seen, part, patch)).map(Some);
        self.send(false, Box::new(write)).await.map(Option::unwrap_or_default)
    }

    async fn replace(&self, resource: &Resource, seen: &Meta, object: Value) -> Result<Value> {
        let (resource, seen) = (resource.clone(), seen.clone());
        let write = move |server: &MemoryServer| at_once(server.replace(&resource, &seen, object)).map(Some);
        self.send(true, Box::new(write)).await.map(Option::unwrap_or_default)
    }

    async fn dry_run_replace(&self, resource: &Resource, seen: &Meta, object: Value) -> Result<Value> {
        self.admit()?;
        self.look(self.server.dry_run_replace(resource, seen, object)).await
    }

    async fn try_create(&self, _: &Resource, _: Value) -> Result<()> {
        self.admit()
    }

    async fn delete(&self, resource: &Resource, seen: &Meta, propagation: Propagation) -> Result<Option<Value>> {
        let (key, mut seen) = (resource.key(seen.key()), seen.clone());
        let write = move |server: &MemoryServer| {
            if propagation == Propagation::Foreground && server.object(&key).is_some() {
                let hold =
                    |object: &mut Value| json::set(object, &["metadata", "finalizers"], vec!["foregroundDeletion"]);
                seen = Meta::of(&*server.update(&key, Some(&seen), hold)?);
            }
            Ok(server.remove(&key, Some(&seen))?.map(Arc::unwrap_or_clone))
        };
        self.send(false, Box::new(write)).await
    }
}
