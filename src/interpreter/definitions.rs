//! The hub's CRDs. Each is read when an object first needs it, since a hub may have hundreds of megabytes of them.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use parking_lot::Mutex;
use serde_json::Value;
use tokio::sync::watch;

use crate::{
    api::{
        json::{items, number},
        object::{Name, split_api_version},
        resource::CRDS,
    },
    decide::interpret::custom::{crd, may_be_custom},
    runtime::{
        client::Client,
        error::{Error, Result},
        queue::Lane,
        watch::Sink,
    },
};

/// A CRD's uid and generation.
type Edition = Option<(String, i64)>;
/// By group and kind, and then by version.
pub type Known = Vec<((String, String), BTreeMap<String, crd::Version>)>;

#[derive(Default)]
struct Entry {
    /// The CRD's.
    name: String,
    versions: BTreeMap<String, Arc<crd::Version>>,
    watched: Edition,
    /// It is up to date while the watch shows one of these: the one that was read, or the one that prompted that.
    good_for: Vec<Edition>,
}

pub struct Definitions {
    hub: Option<Client>,
    /// Rings when one that was read changes. None if nothing watches them.
    changes: Option<watch::Sender<()>>,
    entries: Mutex<BTreeMap<(String, String), Entry>>,
    /// A burst of one kind reads its CRD once.
    reading: tokio::sync::Mutex<()>,
}

fn edition(crd: &Value) -> Edition {
    Some((crd["metadata"]["uid"].as_str()?.into(), number(&crd["metadata"]["generation"])))
}

fn shared(versions: BTreeMap<String, crd::Version>) -> BTreeMap<String, Arc<crd::Version>> {
    versions.into_iter().map(|(name, version)| (name, Arc::new(version))).collect()
}

impl Definitions {
    pub fn new(hub: Option<Client>, changes: Option<watch::Sender<()>>) -> Self {
        Self { hub, changes, entries: Mutex::default(), reading: Default::default() }
    }

    /// These take the place of the hub's.
    pub fn assume(&self, known: Known) {
        let entry = |versions| Entry { versions: shared(versions), good_for: vec![None], ..Entry::default() };
        self.entries.lock().extend(known.into_iter().map(|(key, versions)| (key, entry(versions))));
    }

    pub fn summarize<'a>(crds: impl Iterator<Item = &'a Value>) -> Known {
        let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
        crds.map(|it| ((text(&it["spec"]["group"]), text(&it["spec"]["names"]["kind"])), crd::versions(it))).collect()
    }

    /// For those of these apiVersions and kinds that can be read.
    pub async fn of(&self, types: BTreeSet<(&str, &str)>) -> Known {
        let mut known = BTreeMap::new();
        for (api_version, kind) in types {
            let key = (split_api_version(api_version).0.to_owned(), kind.to_owned());
            if self.version((api_version, kind)).await.is_ok()
                && let Some(entry) = self.entries.lock().get(&key)
            {
                known.insert(key, entry.versions.iter().map(|(name, it)| (name.clone(), (**it).clone())).collect());
            }
        }
        known.into_iter().collect()
    }

    /// None if the kind has no CRD.
    pub async fn version(&self, (api_version, kind): (&str, &str)) -> Result<Option<Arc<crd::Version>>> {
        let (group, version) = split_api_version(api_version);
        if !may_be_custom(group) {
            return Ok(None);
        }
        let key = (group.to_owned(), kind.to_owned());
        let is_fresh = || self.entries.lock().get(&key).is_some_and(|entry| entry.good_for.contains(&entry.watched));
        if let Some(hub) = self.hub.as_ref().filter(|_| !is_fresh()) {
            let _turn = self.reading.lock().await;
            if !is_fresh() {
                self.read(hub, api_version, &key).await.map_err(|error| match error {
                    Error::Stale => error,
                    _ if error.is_outage() && self.changes.is_some() => Error::Stale,
                    _ => Error::Invalid(format!("cannot read the CRD of {kind}: {error}")),
                })?;
            }
        }
        Ok(self.entries.lock().get(&key).and_then(|entry| entry.versions.get(version).cloned()))
    }

    async fn read(&self, hub: &Client, api_version: &str, key: &(String, String)) -> Result<()> {
        let served = match hub.get_path(&format!("/apis/{api_version}"), "application/json").await {
            Err(error) if error.code() == Some(404) => Value::Null,
            served => served?,
        };
        let names = items(&served["resources"]).iter().filter(|it| it["kind"] == key.1);
        let Some(plural) = names.filter_map(|it| it["name"].as_str()).find(|name| !name.contains('/')) else {
            // One server of the hub may show a new kind before another does.
            return if self.changes.is_some() { Err(Error::Stale) } else { Ok(()) };
        };
        let name = format!("{plural}.{}", key.0);
        let prompt = {
            let mut entries = self.entries.lock();
            let entry = entries.entry(key.clone()).or_default();
            entry.name.clone_from(&name);
            entry.watched.clone()
        };
        let crd = match hub.get(&CRDS, &Name::global(name)).await {
            // A user without this right can still plan for Kubernetes' own kinds, such as Ingress.
            Err(error) if error.code() == Some(403) && key.0.ends_with(".k8s.io") => Value::Null,
            crd => crd?.unwrap_or_default(),
        };
        let versions = shared(crd::versions(&crd));
        if let Some(entry) = self.entries.lock().get_mut(key) {
            (entry.versions, entry.good_for) = (versions, vec![prompt, edition(&crd)]);
        }
        Ok(())
    }
}

impl Sink for Definitions {
    fn begin_list(&self) {}

    fn end_list(&self, _: &str) {}

    fn put(&self, crd: Value, _: Lane) {
        let mut entries = self.entries.lock();
        let Some(entry) = entries.values_mut().find(|entry| crd["metadata"]["name"] == entry.name) else { return };
        let is_news = std::mem::replace(&mut entry.watched, edition(&crd)) != entry.watched;
        if let Some(changes) = self.changes.as_ref().filter(|_| is_news && !entry.good_for.contains(&entry.watched)) {
            changes.send_replace(());
        }
    }

    /// Its instances are gone already, and what was read still serves for their Works.
    fn remove(&self, _: &Value) {}
}
