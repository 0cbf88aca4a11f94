//! Kubernetes events. One is named after what it says, so it cannot be recorded twice.

use std::collections::HashSet;

use parking_lot::Mutex;
use serde_json::{Value, json};

use super::client::Client;
use crate::api::{
    common::abridge,
    names::unique_name,
    object::Meta,
    resource::{EVENTS, Resource},
};

const REMEMBERED: usize = 20_000;

pub struct Event {
    name: String,
    body: Value,
}

impl Event {
    pub fn normal(resource: &Resource, about: &Meta, reason: &str, message: &str) -> Self {
        Self::new("Normal", resource, about, reason, message)
    }

    pub fn warning(resource: &Resource, about: &Meta, reason: &str, message: &str) -> Self {
        Self::new("Warning", resource, about, reason, message)
    }

    fn new(type_: &str, resource: &Resource, about: &Meta, reason: &str, message: &str) -> Self {
        let name = unique_name(&about.name, &format!("{} {} {reason} {message}", about.uid, about.generation));
        let namespace = if resource.namespaced { &about.namespace } else { "default" };
        let now = super::timestamp();
        let body = json!({
            "metadata": {"name": name, "namespace": namespace},
            "involvedObject": {
                "apiVersion": resource.api_version,
                "kind": resource.kind,
                "namespace": about.namespace,
                "name": about.name,
                "uid": about.uid,
            },
            "type": type_,
            "reason": reason,
            "message": abridge(message),
            "source": {"component": "fairlead"},
            "firstTimestamp": now,
            "lastTimestamp": now,
            "count": 1,
        });
        Self { name, body }
    }
}

/// Events are a courtesy: one that cannot be written fails no pass.
pub struct Recorder {
    tells_all: bool,
    recorded: Mutex<HashSet<u64>>,
}

impl Recorder {
    pub fn new(tells_all: bool) -> Self {
        Self { tells_all, recorded: Mutex::default() }
    }

    /// For a stage that went as it nearly always does, which is worth a write only to those who asked for it.
    pub async fn routine(&self, client: &Client, about: &[(&Resource, &Meta)], reason: &str, message: &str) {
        for (resource, meta) in about.iter().filter(|_| self.tells_all) {
            self.persists(client, Event::normal(resource, meta, reason, message)).await;
        }
    }

    /// For something that has just happened.
    pub async fn happened(client: &Client, event: Event) {
        match client.create(&EVENTS, event.body).await {
            Err(error) if !error.is_race() => tracing::debug!(%error, "cannot record an event"),
            _ => {}
        }
    }

    /// For a state that every pass finds again. It looks first, so that a restart writes nothing.
    pub async fn persists(&self, client: &Client, event: Event) {
        let id = crate::api::json::fingerprint(&event.name);
        if self.recorded.lock().contains(&id) {
            return;
        }
        match client.ensure(&EVENTS, event.body).await {
            Ok(_) => {
                let mut recorded = self.recorded.lock();
                if recorded.len() >= REMEMBERED {
                    recorded.clear();
                }
                recorded.insert(id);
            }
            Err(error) => tracing::debug!(%error, "cannot record an event"),
        }
    }
}
