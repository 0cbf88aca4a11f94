//! Custom kinds that have no script or webhook: what their CRD says, and what is known of them besides.

mod components;
pub mod crd;
pub mod health;
pub mod known;
mod pointers;
mod status;
#[cfg(test)]
mod tests;

use std::{collections::BTreeSet, sync::Arc};

use serde::{Deserialize, Serialize};
use serde_json::Value;

use self::known::Known;
use super::{dependencies, group_and_kind, pod_requirements};
use crate::{
    api::{
        binding::{PodRequirements, ReplicaRequirements},
        interpreter::Dependency,
        marks::INTERPRETATION,
        object::{Meta, Name, decode},
    },
    decide::bind::Workload,
};

/// A CRD's group has a dot, and so have a few built-in ones.
pub fn may_be_custom(group: &str) -> bool {
    group.contains('.')
}

/// What a binding and its Works record of a description, for those who cannot read the hub's CRDs. A stored format.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Note {
    /// Where it may have pod specs. Without this, overrides leave its containers alone and it brings no dependencies.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pods: Option<BTreeSet<String>>,
    /// Where its count is, and the counts in its status that must reach that.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub replicas: Option<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub counts: Vec<String>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub awaits_status: bool,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub awaits_ready: bool,
    /// It has no status subresource, so each write of its status raises its generation.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub has_inline_status: bool,
}

impl Note {
    pub fn on(meta: &Meta) -> Self {
        meta.annotation(INTERPRETATION).and_then(|text| serde_json::from_str(text).ok()).unwrap_or_default()
    }

    pub fn put_on(&self, meta: &mut Meta) {
        meta.annotations.remove(INTERPRETATION);
        let text = (*self != Self::default()).then(|| serde_json::json!(self).to_string());
        meta.annotations.extend(text.map(|text| (INTERPRETATION.into(), text)));
    }

    /// The pointers to an object's pod specs.
    pub fn pods_in(&self, object: &Value) -> BTreeSet<String> {
        self.pods.iter().flatten().flat_map(|pattern| pods_at(object, pattern)).map(|(at, _)| at).collect()
    }

    /// What those pod specs name, also where the CRD no longer shows one.
    pub fn dependencies_of(&self, object: &Value) -> Vec<Dependency> {
        let pods = self.pods.iter().flatten().flat_map(|pattern| pods_at(object, pattern));
        dependencies::of_named(object, pods.flat_map(|(_, pod)| dependencies::named_by_pod(pod)).collect())
    }
}

fn pods_at<'a>(object: &'a Value, pattern: &str) -> impl Iterator<Item = (String, &'a Value)> + use<'a> {
    pointers::find(object, pattern).into_iter().filter(|(_, pod)| pod["containers"].is_array())
}

pub struct Description {
    version: Option<Arc<crd::Version>>,
    known: Option<&'static Known>,
}

impl Description {
    /// None if there is neither a CRD nor an entry for the object's kind.
    pub fn of(object: &Value, version: Option<Arc<crd::Version>>) -> Option<Self> {
        let (group, kind) = group_and_kind(object);
        let known = known::find(group, kind);
        (version.is_some() || known.is_some()).then_some(Self { version, known })
    }

    pub fn source(&self) -> &'static str {
        if self.known.is_some() { "known kind" } else { "its CRD" }
    }

    fn count_pointer(&self) -> Option<&str> {
        match self.known {
            Some(known) if known.replicas.is_some() || !known.components.is_empty() => known.replicas.as_deref(),
            _ => Some(&self.version.as_ref()?.scale.as_ref()?.0),
        }
    }

    pub fn count(&self, object: &Value) -> Result<Option<i32>, String> {
        let Some(pointer) = self.count_pointer() else { return Ok(None) };
        let count =
            decode::<Option<i32>>(pointers::get(object, pointer)).ok().filter(|count| count.is_none_or(|it| it >= 0));
        let count = count.ok_or_else(|| format!("{} is not a count", pointers::dotted(pointer)))?;
        Ok(count.or(self.known.and_then(|known| known.replicas.as_ref()).map(|_| 1)))
    }

    /// Why an object of its kind has no count.
    pub fn why_uncounted(&self) -> String {
        match self.count_pointer() {
            Some(pointer) => format!("it does not set {}", pointers::dotted(pointer)),
            None => "its CRD has no scale subresource".into(),
        }
    }

    pub fn revise(&self, object: &mut Value, replicas: i32) {
        // To write out a default would change a copy that runs.
        if let Some(pointer) = self.count_pointer().filter(|_| self.count(object) != Ok(Some(replicas))) {
            pointers::set(object, pointer, replicas);
        }
    }

    fn pod_patterns(&self) -> BTreeSet<String> {
        let of_parts = self.known.iter().flat_map(|known| &known.components).flat_map(|part| part.pods());
        let listed = self.known.iter().flat_map(|it| &it.pods).chain(self.version.iter().flat_map(|it| &it.pods));
        listed.cloned().chain(of_parts).collect()
    }

    pub fn workload(&self, object: &Value) -> Result<Workload, String> {
        let parts = self.known.iter().flat_map(|known| &known.components).map(|part| part.components(object));
        let components = parts.collect::<Result<Vec<_>, _>>()?.concat();
        let pod = self.counted_pod(object).filter(|_| components.is_empty());
        let needs = pod.map(|(at, pod)| pod_requirements(pod).map_err(|it| format!("{}: {it}", pointers::dotted(&at))));
        let needs = needs.transpose()?.filter(|needs| *needs != PodRequirements::default());
        let namespace = Some(Name::of(object).namespace).filter(|namespace| !namespace.is_empty());
        let requirements = needs.map(|pod| ReplicaRequirements { pod, namespace });
        Ok(Workload { replicas: self.count(object)?, requirements, components, described: None })
    }

    /// Of several pod specs, the one that is nearest to the count, if one is.
    fn counted_pod<'a>(&self, object: &'a Value) -> Option<(String, &'a Value)> {
        let count = self.count_pointer().unwrap_or_default();
        let shared = |at: &str| at.split('/').zip(count.split('/')).take_while(|(a, b)| a == b).count();
        let distance = |at: &str| (std::cmp::Reverse(shared(at)), at.matches('/').count());
        let mut pods: Vec<_> = self.pod_patterns().iter().flat_map(|pattern| pods_at(object, pattern)).collect();
        pods.sort_by_cached_key(|(at, _)| (distance(at), at.clone()));
        pods.dedup_by(|a, b| a.0 == b.0);
        let is_tied = pods.get(1).is_some_and(|second| distance(&second.0) == distance(&pods[0].0));
        pods.into_iter().next().filter(|_| !is_tied)
    }

    /// None if nothing says where it names any.
    pub fn dependencies(&self, object: &Value) -> Option<Vec<Dependency>> {
        let blank = Known::default();
        let (known, patterns) = (self.known.unwrap_or(&blank), self.pod_patterns());
        let has_pods = patterns.iter().any(|pattern| pods_at(object, pattern).next().is_some());
        if !has_pods && self.known.is_none() {
            return None;
        }
        let pods = patterns.iter().chain(&known.pod_fields).flat_map(|pattern| pointers::find(object, pattern));
        let mut named: BTreeSet<_> = pods.flat_map(|(_, pod)| dependencies::named_by_pod(pod)).collect();
        for (kind, patterns) in &known.references {
            for (_, found) in patterns.iter().flat_map(|pattern| pointers::find(object, pattern)) {
                let (kind, name) =
                    if kind == "any" { (found["kind"].as_str(), &found["name"]) } else { (Some(&**kind), found) };
                named.extend(kind.zip(name.as_str()));
            }
        }
        Some(dependencies::of_named(object, named))
    }

    pub fn pods_in_use(&self, object: &Value) -> BTreeSet<String> {
        self.pod_patterns().into_iter().filter(|pattern| pods_at(object, pattern).next().is_some()).collect()
    }

    pub fn note(&self, object: &Value) -> Note {
        let has_pods = self.known.is_some() || !self.pods_in_use(object).is_empty();
        let mut note = Note { pods: has_pods.then(|| self.pod_patterns()), ..Note::default() };
        let Some(version) = &self.version else { return note };
        note.has_inline_status = version.status.is_none();
        if self.known.is_none() {
            if let Some((spec, status)) = &version.scale {
                let has = |field: &&str| version.status.iter().any(|schema| schema["properties"][field].is_object());
                let serving = ["readyReplicas", "availableReplicas"].into_iter().filter(has);
                note.replicas = Some(spec.clone());
                note.counts = serving.map(|field| format!("/{field}")).chain([status.clone()]).collect();
            }
            note.awaits_ready = version.prints_ready;
            note.awaits_status = note.awaits_ready || note.replicas.is_some() || (has_pods && !note.has_inline_status);
        }
        note
    }
}
