//! The difference between the copies that there are and those that there would be.

use std::{
    collections::{BTreeMap, BTreeSet, HashSet},
    sync::Arc,
};

use serde::Serialize;
use serde_json::Value;

use super::{diff, forecast::Fate};
use crate::{
    api::{
        binding::Binding,
        object::{Meta, Name, ObjectKey, type_of},
        operations::Quota,
        resource::{RESOURCE_QUOTAS, WORKS},
        work::Work,
    },
    decide::{
        aggregate::WorkSummary,
        claim, quota,
        schedule::{describe, shares_of},
        surplus,
    },
    inspect::{explain::Reference, inputs::Inputs, view::View},
};

const RESUMED: &str = "(whatever changed while it was suspended)\n";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Action {
    Create,
    Update,
    Delete,
    /// Deleted once its successors are healthy.
    Evict,
    /// Left running, unmanaged.
    Release,
}

#[derive(Serialize)]
pub struct FromTo<T> {
    pub from: Option<T>,
    pub to: Option<T>,
}

#[derive(Serialize)]
pub struct CopyPlan {
    pub cluster: String,
    pub action: Action,
    pub replicas: FromTo<i32>,
    pub diff: String,
}

#[derive(Serialize)]
pub struct ObjectPlan {
    pub object: Reference,
    /// None if it stays with its owner.
    pub claim: Option<FromTo<Reference>>,
    pub copies: Vec<CopyPlan>,
    pub notes: Vec<String>,
    /// The binding's clusters before and after, if they differ.
    #[serde(skip)]
    pub placement: Option<[String; 2]>,
    /// Those of the notes that say why edits would stop reaching a copy.
    #[serde(skip)]
    pub faults: Vec<String>,
}

/// The fleet as it is.
pub struct Present {
    pub bindings: BTreeMap<ObjectKey, Binding>,
    /// By template.
    pub works: BTreeMap<ObjectKey, Vec<Arc<WorkSummary>>>,
    /// By quota.
    assigned: BTreeMap<Name, Vec<Arc<WorkSummary>>>,
    /// By Work.
    manifests: BTreeMap<Name, Value>,
}

impl Present {
    pub fn of(view: &View, bindings: BTreeMap<ObjectKey, Binding>) -> Self {
        let mut present =
            Self { bindings, works: BTreeMap::new(), assigned: BTreeMap::new(), manifests: BTreeMap::new() };
        for work in view.all::<Work>(&WORKS).filter(|work| !work.metadata.is_deleting()) {
            present
                .manifests
                .extend(work.spec.manifests().next().map(|manifest| (work.metadata.key(), manifest.clone())));
            let work = Arc::new(WorkSummary::of(work));
            match quota::owner_of(&work.meta) {
                Some(quota) => present.assigned.entry(quota).or_default().push(work),
                None if work.is_of_a_template() => present.works.entry(work.template.clone()).or_default().push(work),
                None => {}
            }
        }
        present
    }

    /// The templates that have Works and no binding, each with its apiVersion.
    pub fn unbound(&self) -> impl Iterator<Item = (&ObjectKey, &str)> {
        let unbound = self.works.iter().filter(|(key, _)| !self.bindings.contains_key(key));
        unbound.filter_map(|(key, works)| Some((key, type_of(self.manifests.get(&works.first()?.meta.key())?).0)))
    }

    /// `sent` is None if the template would be gone. What does not change is left out, unless it `is_named` in the files.
    pub fn compare(
        &self,
        key: &ObjectKey,
        fate: Fate,
        sent: Option<BTreeMap<String, Value>>,
        after: &Inputs,
        is_named: bool,
    ) -> Option<ObjectPlan> {
        let (was, binding, mut notes) = (self.bindings.get(key), after.bindings.get(key), fate.notes);
        let works = self.works.get(key).map_or(&[][..], Vec::as_slice);
        let leaving = leaving(after);
        let wanted = binding.map(|binding| binding.spec.destinations());
        let is_served = |cluster: &str| {
            sent.iter().any(|sent| sent.contains_key(cluster))
                || works.iter().any(|work| work.cluster() == cluster && binding.is_some_and(|b| work.delivers(&b.spec)))
        };
        // A binding that its last parent has left goes whole, and so do Works that nothing binds or claims.
        let is_unneeded = |binding: &Binding| {
            let had_parents = was.is_some_and(|was| !was.spec.required_by.is_empty());
            had_parents && binding.spec.placement.is_none() && binding.spec.destinations().is_empty()
        };
        let is_swept = |work: &WorkSummary| binding.is_none() && fate.owner.is_none() && work.binding().is_some();
        let sent_to_any = sent.iter().any(|sent| !sent.is_empty());
        let may_remove =
            !fate.is_waiting && binding.is_some_and(|b| is_unneeded(b) || surplus::may_remove_any(b, is_served));
        let outlasts_a_parent = |cluster: &str| {
            let is_parent = |it: &&Binding| {
                it.metadata.namespace == key.name.namespace
                    && was.iter().flat_map(|was| &was.spec.required_by).any(|parent| parent.name == it.metadata.name)
            };
            let mut tasks =
                after.bindings.values().filter(is_parent).flat_map(|parent| &parent.spec.graceful_eviction_tasks);
            was.is_some_and(|was| !was.spec.required_by.is_empty())
                && tasks.any(|task| task.from_cluster == cluster && !task.is_direct())
        };
        let removal = |work: &WorkSummary| {
            let (cluster, spec) = (work.cluster(), binding.map(|binding| &binding.spec));
            let is_surplus = may_remove
                && wanted.iter().all(|wanted| !wanted.contains(cluster))
                && spec.is_some_and(|spec| !spec.suspends_dispatch_to(cluster));
            let task =
                spec.and_then(|spec| spec.graceful_eviction_tasks.iter().find(|task| task.from_cluster == cluster));
            match sent.is_none() || leaving.contains(cluster) || is_surplus || (is_swept(work) && !sent_to_any) {
                false => None,
                true if work.preserves
                    || spec.is_some_and(|spec| spec.preserve_resources_on_deletion == Some(true)) =>
                {
                    Some(Action::Release)
                }
                true if leaving.contains(cluster) && key.is("", "Namespace") => Some(Action::Release),
                true if task.is_some_and(|task| !task.is_direct()) => {
                    was.is_none_or(|was| !was.spec.is_leaving(cluster)).then_some(Action::Evict)
                }
                true if sent.is_some() && outlasts_a_parent(cluster) => Some(Action::Evict),
                true => Some(Action::Delete),
            }
        };
        let shares = binding.map(shares_of).unwrap_or_default();
        let copies = self.copies(works, sent.as_ref().unwrap_or(&BTreeMap::new()), removal, |cluster| {
            shares.get(cluster).copied().filter(|_| fate.is_workload)
        });

        let holder = was.and_then(|binding| claim::holder_of(&binding.metadata));
        let is_unowned = fate.owner.is_none()
            && sent.as_ref().is_some_and(BTreeMap::is_empty)
            && notes.is_empty()
            && copies.is_empty();
        if is_unowned && (is_named || holder.is_some()) {
            notes.push(format!(
                "no policy selects it, so {}",
                if works.is_empty() { "it goes nowhere" } else { "its copies stay as they are" }
            ));
        }
        if key.is("", "Namespace") && copies.iter().any(|copy| copy.action == Action::Delete) {
            notes.push("all that is in it goes too, also what the members put there".into());
        }
        let [from, to] = [&holder, &fate.owner].map(|name| name.clone().map(Reference::to_policy));
        let claim = (holder != fate.owner && sent.is_some()).then_some(FromTo { from, to });
        let placement = was.zip(binding).filter(|(was, binding)| shares_of(was) != shares_of(binding));
        let placement = placement.map(|(was, binding)| [was, binding].map(|it| describe(&it.spec.clusters)));
        let is_worth_showing = claim.is_some() || !copies.is_empty() || !notes.is_empty();
        is_worth_showing.then(|| ObjectPlan {
            object: Reference::new(&key.kind, key.name.clone()),
            claim,
            copies,
            notes,
            placement,
            faults: fate.faults,
        })
    }

    pub fn compare_quotas(
        &self,
        quotas: &[Quota],
        after: &Inputs,
        is_affected: impl Fn(&Name) -> bool,
    ) -> Vec<ObjectPlan> {
        let names: BTreeSet<_> =
            quotas.iter().map(|quota| quota.metadata.key()).chain(self.assigned.keys().cloned()).collect();
        let open: HashSet<_> =
            after.members.iter().filter(|member| !member.metadata.is_deleting()).map(|member| member.name()).collect();
        let compare = |name: Name| {
            let mut sent = BTreeMap::new();
            for Quota { metadata, spec, .. } in quotas.iter().filter(|quota| quota.metadata.key() == name) {
                for assignment in
                    spec.static_assignments.iter().rev().filter(|one| open.contains(one.cluster_name.as_str()))
                {
                    let work = quota::work(metadata, assignment, &Meta::default());
                    sent.extend(
                        work.spec.manifests().map(|manifest| (assignment.cluster_name.clone(), manifest.clone())),
                    );
                }
            }
            let copies = self.copies(
                self.assigned.get(&name).map_or(&[], Vec::as_slice),
                &sent,
                |_| Some(Action::Delete),
                |_| None,
            );
            (!copies.is_empty()).then(|| ObjectPlan {
                object: Reference::new(&RESOURCE_QUOTAS.kind, name),
                claim: None,
                copies,
                notes: Vec::new(),
                placement: None,
                faults: Vec::new(),
            })
        };
        names.into_iter().filter(is_affected).filter_map(compare).collect()
    }

    /// `removal` says what becomes of a copy that is sent nothing.
    fn copies(
        &self,
        works: &[Arc<WorkSummary>],
        sent: &BTreeMap<String, Value>,
        removal: impl Fn(&WorkSummary) -> Option<Action>,
        share: impl Fn(&str) -> Option<i32>,
    ) -> Vec<CopyPlan> {
        let works: BTreeMap<_, _> = works.iter().map(|work| (work.cluster(), work)).collect();
        let clusters: BTreeSet<_> = works.keys().copied().chain(sent.keys().map(String::as_str)).collect();
        let compare = |cluster: &str| {
            let (work, after) = (works.get(cluster), sent.get(cluster));
            // A suspended Work follows its template, so its manifest does not say what the member has.
            let is_resumed = after.is_some() && work.is_some_and(|work| work.is_suspended);
            let work = work.filter(|work| work.has_copy || !work.is_suspended);
            let action = match (work, after) {
                (Some(work), None) => removal(work)?,
                (Some(_), Some(_)) => Action::Update,
                (None, Some(_)) => Action::Create,
                (None, None) => return None,
            };
            let before = work.and_then(|work| self.manifests.get(&work.meta.key()));
            let diff = if action == Action::Release {
                String::new()
            } else {
                diff::between(before, after).or_else(|| is_resumed.then(|| RESUMED.into()))?
            };
            let replicas = FromTo { from: work.and_then(|work| work.replicas), to: after.and(share(cluster)) };
            Some(CopyPlan { cluster: cluster.into(), action, replicas, diff })
        };
        clusters.into_iter().filter_map(compare).collect()
    }
}

fn leaving(inputs: &Inputs) -> HashSet<&str> {
    inputs.members.iter().filter(|member| member.metadata.is_deleting()).map(|member| member.name()).collect()
}
