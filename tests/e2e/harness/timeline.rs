//! Every change to workloads, on the hub and in the members, in the order in which it happened.
//!
//! A fleet's servers share one etcd, so their resourceVersions are of one sequence. No moment is missed.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use parking_lot::Mutex;
use serde_json::Value;

use super::{api::Api, eventually, world::Space};

/// The server, with 0 for the hub, and a watch's event.
pub type Change = (usize, Value);

pub struct Timeline {
    changes: Arc<Mutex<BTreeMap<u64, Change>>>,
    watched: Vec<(Api, &'static str)>,
}

fn revision(object: &Value) -> u64 {
    object["metadata"]["resourceVersion"].as_str().unwrap().parse().unwrap()
}

impl Timeline {
    pub fn recording(space: &Space) -> Self {
        let (changes, mut watched) = (Arc::<Mutex<BTreeMap<_, _>>>::default(), Vec::new());
        for (server, api) in std::iter::once(&**space).chain(&space.members).enumerate() {
            for kind in ["Deployment", "ConfigMap", "Pod"].into_iter().take(if server == 0 { 1 } else { 3 }) {
                let (events, changes) = (api.watch(kind), changes.clone());
                let record =
                    move |event: Value| drop(changes.lock().insert(revision(&event["object"]), (server, event)));
                std::thread::spawn(|| events.for_each(record));
                watched.push((api.clone(), kind));
            }
        }
        Self { changes, watched }
    }

    /// Waits until the watches have brought all that exists now, and returns the changes so far.
    pub fn changes(&self) -> Vec<Change> {
        let current: Vec<_> = self.watched.iter().flat_map(|(api, kind)| api.list(kind)).collect();
        eventually("the watches", true, || current.iter().all(|it| self.changes.lock().contains_key(&revision(it))));
        self.changes.lock().values().cloned().collect()
    }
}

fn mounts(pod_spec: &Value, config_map: &str) -> bool {
    pod_spec["volumes"][0]["configMap"]["name"] == config_map
}

/// Each moment at which a workload that had served in full was short of ready replicas, or lost a ConfigMap in use.
pub fn harm(changes: &[Change]) -> Vec<String> {
    let mut objects = BTreeMap::<(usize, &str, &str), &Value>::new();
    let (mut floors, mut found) = (BTreeMap::<&str, i64>::new(), BTreeSet::new());
    let count = |value: &Value| value.as_i64().unwrap_or(0);
    for (server, event) in changes {
        let (object, server) = (&event["object"], *server);
        let [kind, name] = [&object["kind"], &object["metadata"]["name"]].map(|text| text.as_str().unwrap());
        objects.insert((server, kind, name), object);
        if event["type"] == "DELETED" || object["metadata"]["deletionTimestamp"].is_string() {
            objects.remove(&(server, kind, name));
        }
        if kind == "Deployment" {
            let asked = objects.get(&(0, kind, name)).map_or(0, |template| count(&template["spec"]["replicas"]));
            let copies = objects.iter().filter(|(key, _)| key.0 > 0 && (key.1, key.2) == (kind, name));
            // A pod is lost from the moment that its Deployment is deleted or scaled down.
            let ready = |copy: &Value| count(&copy["status"]["readyReplicas"]).min(count(&copy["spec"]["replicas"]));
            let (serving, floor) = (copies.map(|(_, copy)| ready(copy)).sum::<i64>(), floors.entry(name).or_default());
            *floor = if serving >= asked { asked } else { asked.min(*floor) };
            found.extend((serving < *floor).then(|| format!("dip: {name} had {serving} of {floor}")));
        } else if kind == "ConfigMap" && event["type"] == "DELETED" {
            let needs_it = |((at, kind, _), user): (&(usize, &str, &str), &&Value)| {
                let app = user["metadata"]["labels"]["app"].as_str().unwrap_or_default();
                *at == server
                    && match *kind {
                        "Pod" => mounts(&user["spec"], name) && objects.contains_key(&(server, "Deployment", app)),
                        _ => mounts(&user["spec"]["template"]["spec"], name),
                    }
            };
            found.extend(objects.iter().any(needs_it).then(|| format!("early removal: {name} from member{server}")));
        }
    }
    found.into_iter().collect()
}
