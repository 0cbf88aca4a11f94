//! The pods in a member that cannot run, by the workload that each belongs to.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
};

use serde_json::Value;

use super::{key::WorkKey, member::Member, tally::Tally};
use crate::{
    api::{
        object::{Name, ObjectKey},
        time::Seconds,
    },
    decide::interpret::trouble::{self, Unschedulable},
    runtime::{queue::Lane, watch::Sink},
};

struct Trouble {
    reason: String,
    unschedulable_since: Option<Seconds>,
}

#[derive(Default)]
pub struct Troubles {
    /// Each pod's workload, and the last list that had it.
    pods: HashMap<Name, (ObjectKey, u32)>,
    /// By workload and pod.
    reasons: HashMap<ObjectKey, BTreeMap<String, Trouble>>,
    list: u32,
    pub is_listed: bool,
}

impl Troubles {
    pub fn of(&self, workload: &ObjectKey) -> Option<String> {
        self.reasons.get(workload)?.values().next().map(|trouble| trouble.reason.clone())
    }

    pub fn unschedulable(&self, workload: &ObjectKey) -> Option<Unschedulable> {
        let times = || {
            self.reasons.get(workload).into_iter().flat_map(BTreeMap::values).filter_map(|it| it.unschedulable_since)
        };
        Some(Unschedulable { pods: times().count().try_into().ok()?, since: times().min()? })
    }

    /// Returns the workloads that it concerns.
    fn set(&mut self, pod: Name, now: Option<(ObjectKey, Trouble)>) -> Vec<ObjectKey> {
        let mut concerned = Vec::from_iter(self.pods.remove(&pod).map(|(workload, _)| workload));
        for workload in &concerned {
            if self.reasons.get_mut(workload).is_some_and(|pods| pods.remove(&pod.name).is_some() && pods.is_empty()) {
                self.reasons.remove(workload);
            }
        }
        if let Some((workload, reason)) = now {
            self.reasons.entry(workload.clone()).or_default().insert(pod.name.clone(), reason);
            self.pods.insert(pod, (workload.clone(), self.list));
            concerned.push(workload);
        }
        concerned
    }
}

/// Lets the tally's watch on pods serve for their troubles too.
pub struct Pods {
    pub member: Arc<Member>,
    pub tally: Arc<Tally<Option<u64>>>,
}

impl Pods {
    fn note(&self, pod: Name, now: Option<(ObjectKey, Trouble)>) {
        let concerned = self.member.troubles.lock().set(pod, now);
        for workload in concerned {
            let of_kind = self.member.copies.iter().filter(|store| workload.is(store.key().group(), &store.key().kind));
            let work = of_kind.filter_map(|store| store.get(&workload.name)?.work.clone()).next();
            if let Some(work) = work {
                self.member.queue.add(WorkKey { work, tenant: workload.name.namespace }, Lane::Replay);
            }
        }
    }
}

impl Sink for Pods {
    fn begin_list(&self) {
        self.member.troubles.lock().list += 1;
        self.tally.begin_list();
    }

    fn end_list(&self, version: &str) {
        let mut troubles = self.member.troubles.lock();
        let gone = troubles.pods.iter().filter(|(_, (_, list))| *list != troubles.list);
        let gone: Vec<_> = gone.map(|(pod, _)| pod.clone()).collect();
        troubles.is_listed = true;
        drop(troubles);
        gone.into_iter().for_each(|pod| self.note(pod, None));
        self.tally.end_list(version);
    }

    fn put(&self, pod: Value, lane: Lane) {
        let trouble = |reason| Trouble { reason, unschedulable_since: trouble::unschedulable_since(&pod) };
        self.note(Name::of(&pod), trouble::of_pod(&pod).map(|(workload, reason)| (workload, trouble(reason))));
        self.tally.put(pod, lane);
    }

    fn remove(&self, pod: &Value) {
        self.note(Name::of(pod), None);
        self.tally.remove(pod);
    }
}
