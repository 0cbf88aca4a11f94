//! Keeps the ledger up to date, with one watch on the hub's bindings and one on each member's metadata.

use std::{
    collections::HashSet,
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use http::Method;
use http_body_util::BodyExt;
use parking_lot::Mutex;
use serde::Deserialize;

use crate::{
    api::{Api, BINDINGS, DEPLOYMENTS, JSON, Kind, METADATA, METADATA_LIST, Meta},
    ledger::{Ledger, Sighting, Source},
    objects::REVISION,
    say,
};

#[derive(Deserialize)]
struct Event {
    #[serde(rename = "type")]
    type_: String,
    object: Object,
}

#[derive(Deserialize)]
struct Object {
    metadata: Meta,
    #[serde(default)]
    status: Status,
}

#[derive(Default, Deserialize)]
struct Status {
    #[serde(default)]
    conditions: Vec<Condition>,
}

#[derive(Deserialize)]
struct Condition {
    #[serde(rename = "type")]
    type_: String,
    status: String,
}

pub struct Watcher {
    pub api: Api,
    pub source: Source,
    pub ledger: Arc<Mutex<Ledger>>,
}

impl Watcher {
    /// The kind, and what to accept of a list and of a watch.
    fn subject(&self) -> (Kind, &'static str, &'static str) {
        match self.source {
            Source::Binding => (BINDINGS, JSON, JSON),
            Source::Member(_) => (DEPLOYMENTS, METADATA_LIST, METADATA),
        }
    }

    /// Returns the version to follow from.
    pub async fn list(&self) -> Result<String> {
        let (kind, accept, _) = self.subject();
        let (objects, version) = self.api.list::<Object>(kind, "", accept).await?;
        let listed: HashSet<_> = objects.iter().map(|object| self.template_of(object)).collect();
        self.ledger.lock().forget(self.source, |name| listed.contains(name), Instant::now());
        objects.iter().for_each(|object| self.note(object, true));
        Ok(version)
    }

    pub async fn follow(self, mut version: String) {
        loop {
            if let Err(error) = self.stream(&mut version).await {
                say(format_args!("listing {} again, which delays what is timed: {error:#}", self.api.name));
                tokio::time::sleep(Duration::from_secs(1)).await;
                version = self.list().await.unwrap_or(version);
            }
        }
    }

    async fn stream(&self, version: &mut String) -> Result<()> {
        let (kind, _, accept) = self.subject();
        let path = format!("{}?watch=1&allowWatchBookmarks=true&resourceVersion={version}", kind.path("", ""));
        let reply = self.api.open(&Method::GET, &path, accept, Vec::new()).await?;
        ensure!(reply.status().is_success(), "the watch was refused with {}", reply.status());
        let (mut body, mut line) = (reply.into_body(), Vec::new());
        while let Some(Ok(frame)) = body.frame().await {
            for piece in frame.data_ref().iter().flat_map(|data| data.split_inclusive(|byte| *byte == b'\n')) {
                line.extend_from_slice(piece);
                if piece.ends_with(b"\n") {
                    ensure!(!line.starts_with(br#"{"type":"ERROR""#), "{}", String::from_utf8_lossy(&line).trim());
                    let Event { type_, object } = serde_json::from_slice(&line)?;
                    self.note(&object, type_ != "DELETED");
                    *version = object.metadata.resource_version;
                    line.clear();
                }
            }
        }
        Ok(())
    }

    fn template_of<'a>(&self, object: &'a Object) -> &'a str {
        let name = object.metadata.name.as_str();
        if self.source == Source::Binding { name.strip_suffix("-deployment").unwrap_or_default() } else { name }
    }

    fn note(&self, object: &Object, exists: bool) {
        let Object { metadata, status } = object;
        let sighting = exists.then(|| Sighting {
            uid: metadata.uid.clone(),
            version: metadata.resource_version.clone(),
            generation: metadata.generation,
            revision: metadata.annotations.get(REVISION).and_then(|text| text.parse().ok()).unwrap_or(0),
            is_applied: status.conditions.iter().any(|c| c.type_ == "FullyApplied" && c.status == "True"),
        });
        let now = Instant::now();
        self.ledger.lock().see(self.source, &metadata.namespace, self.template_of(object), sighting, now);
    }
}
