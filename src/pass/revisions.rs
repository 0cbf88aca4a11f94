//! Reads what goes into a revision, and keeps revisions in Secrets. A stored format.

use std::collections::BTreeMap;

use quick_cache::Weighter;
use serde_json::{Value, json};

use super::{Host, cached::candidates};
use crate::{
    api::{
        interpreter::Dependency,
        marks::{REVISION, REVISION_OF, SYSTEM},
        object::{Meta, Name, ObjectKey, decode},
        resource::{Resource, SECRETS},
        rollout::DependencyRecord,
    },
    decide::{
        claim, dependency,
        rollout::{revision::Revision, secret_name},
        selector::closeness,
        skip::is_service_account_token,
        step::{
            batch::{Read, version},
            facts::{Facts, Lookup},
            rollout::latest::Found,
        },
    },
    runtime::{error::Result, gzip, packed::Packed},
};

const KEY: &str = "revision.json.gz";
const BODIES_BYTES: u64 = 32 << 20;

/// Stored revisions, and the dependencies that are other replicas' to cache, by uid and resourceVersion.
pub type Bodies = quick_cache::sync::Cache<[String; 2], Packed, PackedSize>;

#[derive(Clone)]
pub struct PackedSize;

impl Weighter<[String; 2], Packed> for PackedSize {
    fn weight(&self, _: &[String; 2], body: &Packed) -> u64 {
        200 + body.packed_size() as u64
    }
}

pub fn bodies() -> Bodies {
    Bodies::with_weighter(16, BODIES_BYTES, PackedSize)
}

fn id_of(object: &Meta) -> [String; 2] {
    [object.uid.clone(), object.resource_version.clone()]
}

/// The Secret that stores a revision.
pub struct Secret {
    pub meta: Meta,
    pub template: ObjectKey,
    pub revision: String,
}

impl Secret {
    pub fn of(object: &Value) -> Result<Self, String> {
        let meta = Meta::of(object);
        let whose: Value = meta.annotation(REVISION_OF).and_then(|text| text.parse().ok()).unwrap_or_default();
        let [group, kind, namespace, name]: [String; 4] =
            decode(&whose).map_err(|_| format!("{REVISION_OF} is unreadable"))?;
        let (template, revision) =
            (ObjectKey { group, kind, name: Name { namespace, name } }, meta.label(REVISION).unwrap_or_default());
        match meta.key() == secret_name(&template, revision) {
            true => Ok(Self { revision: revision.into(), template, meta }),
            false => Err("it does not have the name of the revision that it claims to store".into()),
        }
    }
}

/// `data` is from `pack`.
pub fn secret(template: &ObjectKey, revision: &str, data: String) -> Value {
    let Name { namespace, name } = secret_name(template, revision);
    let whose = json!([template.group, template.kind, template.name.namespace, template.name.name]).to_string();
    let (labels, annotations) = (json!({REVISION: revision, SYSTEM: "true"}), json!({REVISION_OF: whose}));
    let metadata = json!({"namespace": namespace, "name": name, "labels": labels, "annotations": annotations});
    json!({"metadata": metadata, "type": REVISION, "immutable": true, "data": {KEY: data}})
}

pub fn pack(revision: &Revision) -> Result<String, String> {
    gzip::pack(&json!(revision)).map_err(|size| format!("with its overrides and dependencies, a revision of it {size}"))
}

/// None if its Secret is gone, or holds anything else.
pub async fn load(host: &dyn Host, workload: &ObjectKey, name: &str) -> Result<Option<Revision>> {
    let (stores, secret) = (&host.cache().rollouts, secret_name(workload, name));
    let mut body = stores.secrets.get(&secret).and_then(|seen| stores.bodies.get(&id_of(&seen.meta)));
    if body.is_none()
        && let Some(live) = host.hub().get(&SECRETS, &secret).await?
    {
        body = live["data"][KEY].as_str().and_then(gzip::unpack).as_ref().map(Packed::new);
        body.iter().for_each(|body| stores.bodies.insert(id_of(&Meta::of(&live)), body.clone()));
    }
    Ok(body.and_then(|body| body.decode::<Revision>().ok()).filter(|revision| revision.name() == name))
}

/// The objects that a workload names, in the order of their keys. The inner error says why they cannot be known.
pub async fn find(host: &dyn Host, facts: &Facts, named: &[Dependency]) -> Result<Result<Vec<Found>, String>> {
    let (namespace, mut keys) = (&facts.key.name.namespace, BTreeMap::new());
    for dependency in named {
        let Some(resource) = host.resource(&dependency.api_version, &dependency.kind).filter(|it| it.namespaced) else {
            continue;
        };
        let (selector, from) = (dependency::selector(dependency), &facts.key.name);
        let mut picked = Vec::from_iter(dependency::key(dependency, namespace));
        for store in if picked.is_empty() { host.stores_of(&resource) } else { Vec::new() } {
            let near = candidates(&store, &selector, namespace).into_iter();
            let selected = near.filter(|it| closeness(&selector, from, &it.template, &it.meta.labels).is_some());
            picked.extend(selected.map(|it| it.template.clone()));
        }
        keys.extend(picked.into_iter().filter(|key| *key != facts.key).map(|key| (key, resource.clone())));
    }
    let propagates = facts.binding.as_ref().is_some_and(|binding| binding.spec.propagate_deps == Some(true));
    let mut found = Vec::new();
    for (key, resource) in keys {
        match find_one(host, &key, resource, propagates).await {
            Ok(one) => found.push(one),
            Err(error) if error.is_lasting() => return Ok(Err(format!("cannot read {key}: {error}"))),
            Err(error) => return Err(error),
        }
    }
    Ok(Ok(found))
}

async fn find_one(host: &dyn Host, key: &ObjectKey, resource: Resource, propagates: bool) -> Result<Found> {
    let (cache, name) = (host.cache(), key.name.name.clone());
    let record =
        DependencyRecord { api_version: resource.api_version.to_string(), kind: key.kind.clone(), name, digest: None };
    let binding = cache.binding_of(key);
    let is_sent = binding.iter().any(|it| claim::holder_of(&it.meta).is_some() || !it.edges().parents.is_empty());
    if !propagates && !is_sent {
        return Ok(Found { record, template: None, read: None });
    }
    let template = match host.find(key, Some(&resource.api_version)) {
        Lookup::Present((store, cached)) => Some(match cache.rollouts.bodies.get(&id_of(&cached.meta)) {
            Some(body) => body.unpack(),
            None => {
                let body = cached.whole(&store, host.hub()).await?;
                if cached.size().is_none() {
                    cache.rollouts.bodies.insert(id_of(&cached.meta), Packed::new(&body));
                }
                body
            }
        }),
        Lookup::Absent if binding.is_none() => None,
        // It may still have the label of another shard, or be of a kind whose list has only just begun.
        _ => host.hub().get(&resource, &key.name).await?,
    };
    let meta = template.as_ref().map(Meta::of);
    let template = template.filter(|it| !Meta::of(it).is_deleting() && !is_service_account_token(it));
    Ok(Found { record, template, read: Some(Read::Dependency(resource, key.name.clone(), version(meta.as_ref()))) })
}
