//! The parts of a Lease that the protocol uses, and how they are stored.

use std::time::Duration;

use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::{
    api::{
        names::SYSTEM_NAMESPACE,
        object::{Meta, Name},
    },
    runtime::error::Result,
};

pub const LEADER: &str = "fairlead-leader";
pub const LABEL: (&str, &str) = ("fairlead.dev/lease", "shards");
const STATE: &str = "fairlead.dev/state";

#[derive(Clone, Debug, Default)]
pub struct Record {
    pub meta: Meta,
    pub holder: String,
    pub duration: Duration,
    /// For people. The protocol never reads it.
    pub renew_time: String,
    /// JSON: the shard map on the leader Lease, and a replica's report on its own.
    pub state: String,
}

impl Record {
    pub fn named(name: &str) -> Self {
        let mut meta = Meta::named(Name::new(SYSTEM_NAMESPACE, name));
        meta.labels.insert(LABEL.0.into(), LABEL.1.into());
        Self { meta, ..Self::default() }
    }

    pub fn parse<T: DeserializeOwned>(&self) -> Option<T> {
        serde_json::from_str(&self.state).ok()
    }

    pub fn from_lease(lease: &Value) -> Self {
        let mut meta = Meta::of(lease);
        let state = meta.annotations.remove(STATE).unwrap_or_default();
        let [holder, renew_time] =
            ["holderIdentity", "renewTime"].map(|field| lease["spec"][field].as_str().unwrap_or_default().into());
        let duration = Duration::from_secs(lease["spec"]["leaseDurationSeconds"].as_u64().unwrap_or(0));
        Self { meta, holder, duration, renew_time, state }
    }

    /// A fresh renewTime gives every renewal a new resourceVersion, which is what other replicas look for.
    pub fn to_lease(&self) -> Value {
        let mut meta = self.meta.clone();
        meta.annotations.insert(STATE.into(), self.state.clone());
        let renewed = format!("{:.6}", jiff::Timestamp::now());
        let seconds = self.duration.as_secs();
        json!({"metadata": meta, "spec": {"holderIdentity": self.holder, "leaseDurationSeconds": seconds, "renewTime": renewed}})
    }
}

/// Where Leases are kept: the hub, or the simulation's stand-in for it.
pub trait Leases {
    /// One consistent view of all of them.
    fn list(&self) -> impl Future<Output = Result<Vec<Record>>> + Send;
    /// Creates a record that has no uid. Otherwise replaces exactly the version that it was read at.
    fn write(&self, record: Record) -> impl Future<Output = Result<Record>> + Send;
    /// Deletes exactly the version that it was read at. Fails if that is gone already.
    fn delete(&self, record: &Record) -> impl Future<Output = Result<()>> + Send;
}
