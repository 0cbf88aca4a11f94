//! The difference between the copies that there are and those that there would be.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use serde::Serialize;

use super::{
    diff::{Diff, manifest_of},
    passes::Outcome,
    stages::StagePlan,
};
use crate::{
    api::{
        binding::Binding,
        names::binding_names,
        object::{Name, ObjectKey},
        resource::{BINDINGS, RESOURCE_QUOTAS, WORKS},
        work::Work,
    },
    decide::{
        aggregate::WorkSummary,
        apply::{
            data,
            removal::{is_protected, is_released},
        },
        claim, quota,
        schedule::{describe, shares_of},
        step::batch::Removal,
    },
    inspect::{explain::Reference, sandbox::Sandbox, view::View},
    pass::cached::quota_term,
    runtime::packed::Packed,
};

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
    pub diff: Diff,
    /// The deletion brake would hold its removal at first. Which copies go before it takes hold is a matter of chance.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub braked: bool,
}

#[derive(Default, Serialize)]
pub struct ObjectPlan {
    pub object: Reference,
    /// None if it stays with its owner.
    pub claim: Option<FromTo<Reference>>,
    pub copies: Vec<CopyPlan>,
    pub notes: Vec<String>,
    /// Those that the edit would pass through.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub stages: Vec<StagePlan>,
    /// The binding's clusters before and after, if they differ.
    #[serde(skip)]
    pub placement: Option<[String; 2]>,
    /// Those of the notes that say why edits would stop reaching a copy.
    #[serde(skip)]
    pub faults: Vec<String>,
}

/// A binding as it is.
pub struct Bound {
    /// Of its template.
    pub api_version: String,
    pub holder: Option<Name>,
    pub whole: Packed,
}

/// By template. A binding under a name of someone else's choosing is not Fairlead's.
pub fn bindings_in(view: &View) -> BTreeMap<ObjectKey, Bound> {
    let ours = |(key, whole): (&ObjectKey, &Packed)| {
        let binding: Binding = whole.decode().ok()?;
        let (template, holder) = (binding.template(), claim::holder_of(&binding.metadata));
        let bound = Bound { api_version: binding.spec.resource.api_version, holder, whole: whole.clone() };
        binding_names(&template).contains(&key.name).then_some((template, bound))
    };
    BINDINGS.both().into_iter().flat_map(|it| view.packed(it.group(), &it.kind)).filter_map(ours).collect()
}

/// The templates that have Works and no binding, each with its apiVersion.
pub fn unbound_in(view: &View, bindings: &BTreeMap<ObjectKey, Bound>) -> BTreeMap<ObjectKey, String> {
    let works = view.all::<Work>(&WORKS).filter(|work| !work.metadata.is_deleting()).map(WorkSummary::of);
    let unbound = works.filter(|work| work.is_of_a_template() && !bindings.contains_key(&work.template));
    unbound.filter(|work| quota::owner_of(&work.meta).is_none()).map(|work| (work.template, work.api_version)).collect()
}

/// The fleet as it is.
pub struct Present {
    bindings: BTreeMap<ObjectKey, Bound>,
    /// By template.
    pub works: BTreeMap<ObjectKey, Vec<Sent>>,
    /// By quota.
    assigned: BTreeMap<Name, Vec<Sent>>,
}

/// A Work. Its summary takes several times the memory, so it is made again when it is needed.
pub struct Sent(Packed);

impl Sent {
    fn summary(&self) -> Option<(WorkSummary, &Packed)> {
        Some((WorkSummary::of(self.0.decode().ok()?), &self.0))
    }
}

impl Present {
    /// No pass has run in the sandbox yet.
    pub fn of(sandbox: &Sandbox, bindings: BTreeMap<ObjectKey, Bound>) -> Self {
        let mut present = Self { bindings, works: BTreeMap::new(), assigned: BTreeMap::new() };
        for work in sandbox.cache.works.all().iter().filter(|work| !work.meta.is_deleting()) {
            let sent = sandbox.server.packed(&WORKS.key(work.meta.key())).map(Sent);
            match quota::owner_of(&work.meta) {
                Some(quota) => present.assigned.entry(quota).or_default().extend(sent),
                None if work.is_of_a_template() => present.works.entry(work.template.clone()).or_default().extend(sent),
                None => {}
            }
        }
        present
    }

    /// The quotas that have Works.
    pub fn quotas(&self) -> impl Iterator<Item = Name> {
        self.assigned.keys().cloned()
    }

    /// `template` is None if it would be gone, and otherwise says whether the files name it.
    /// What does not change is left out, unless they do.
    pub fn compare(
        &self,
        key: &ObjectKey,
        outcomes: &BTreeMap<ObjectKey, Outcome>,
        after: &Sandbox,
        template: Option<bool>,
    ) -> Option<ObjectPlan> {
        let stored = self.bindings.get(key).and_then(|bound| bound.whole.decode::<Binding>().ok());
        let (outcome, was) = (&outcomes[key], stored.as_ref());
        let binding =
            after.cache.binding_of(key).and_then(|it| after.server.packed(&BINDINGS.of(&key.name).key(it.meta.key())));
        let binding: Option<Binding> = binding.and_then(|binding| binding.decode().ok());
        let (works, sent) = (self.works.get(key).map_or(&[][..], Vec::as_slice), after.cache.works_of(key));
        let parents: Vec<_> = was.iter().flat_map(|was| &was.spec.required_by).collect();
        let is_parent_evicted = |cluster: &str| {
            let bindings = parents
                .iter()
                .filter_map(|it| after.cache.bindings.namespaced.get(&Name::new(&key.name.namespace, &it.name)));
            let mut outcomes = bindings.filter_map(|parent| outcomes.get(&parent.template));
            outcomes.any(|parent| parent.removals.get(cluster) == Some(&Removal::Evicted))
        };
        let removal = |work: &WorkSummary, whole: &Packed| {
            let (cluster, reason) = (work.cluster(), outcome.removals.get(work.cluster()));
            let is_leaving =
                after.cache.clusters.get(&Name::global(cluster)).is_some_and(|it| it.metadata.is_deleting());
            let is_bound = work.status.as_ref().is_some_and(|status| data::is_bound(key, &status.0));
            let is_protected = is_protected(&manifest_of(whole));
            let is_kept = work.preserves
                || outcome.preserved.contains(cluster)
                || is_protected
                || (is_bound && template.is_some());
            if is_released(key, is_kept, is_leaving) {
                Some(Action::Release)
            } else if reason == Some(&Removal::Evicted) && !outcome.went_first.contains(cluster) {
                // An eviction that is under way already is no change.
                was.is_none_or(|was| !was.spec.is_leaving(cluster)).then_some(Action::Evict)
            } else if reason == Some(&Removal::ParentLeft) && is_parent_evicted(cluster) {
                Some(Action::Evict)
            } else {
                Some(Action::Delete)
            }
        };
        let mut copies = copies(works, &sent, after, removal, outcome.is_workload);
        copies.iter_mut().for_each(|copy| copy.braked = outcome.braked.contains(&copy.cluster));

        let (mut notes, mut faults) = (outcome.notes.clone(), Vec::new());
        if outcome.removals.values().any(|reason| *reason == Removal::TemplateReplaced) {
            faults.push("its copies are those of an earlier object of this name, and would be DELETED first".into());
            notes.extend(faults.clone());
        }
        for (wait, is_fault) in &outcome.waits {
            notes.push(wait.clone());
            faults.extend(is_fault.then(|| wait.clone()));
        }
        let suspended = sent.iter().filter(|work| work.is_suspended && outcome.is_sent);
        notes.extend(suspended.map(|work| format!("{} is suspended, and gets no changes", work.cluster())));
        let holder = was.and_then(|binding| claim::holder_of(&binding.metadata));
        let is_unowned = outcome.owner.is_none() && !outcome.is_sent && notes.is_empty() && copies.is_empty();
        if is_unowned && template.is_some_and(|is_named| is_named || holder.is_some()) {
            let fate = if works.is_empty() { "it goes nowhere" } else { "its copies stay as they are" };
            notes.push(format!("no policy selects it, so {fate}"));
        }
        if copies.iter().any(|copy| copy.action == Action::Delete) {
            if template.is_some() && data::may_hold_data(key) {
                notes.push("a copy that turns out to hold data, or the member's own objects, is left running".into());
            } else if key.is("", "Namespace") {
                notes.push("all that is in it goes too, also what the members put there".into());
            }
        }
        let [from, to] = [&holder, &outcome.owner].map(|name| name.clone().map(Reference::to_policy));
        let claim = (holder != outcome.owner && template.is_some()).then_some(FromTo { from, to });
        let placement = was.zip(binding.as_ref()).filter(|(was, binding)| shares_of(was) != shares_of(binding));
        let placement = placement.map(|(was, binding)| [was, binding].map(|it| describe(&it.spec.clusters)));
        let object = Reference::new(&key.kind, key.name.clone());
        let is_worth_showing = claim.is_some() || !copies.is_empty() || !notes.is_empty();
        is_worth_showing.then_some(ObjectPlan { object, claim, copies, notes, stages: Vec::new(), placement, faults })
    }

    pub fn compare_quota(&self, name: Name, after: &Sandbox) -> Option<ObjectPlan> {
        let (works, sent) =
            (self.assigned.get(&name).map_or(&[][..], Vec::as_slice), after.cache.works.find(&quota_term(&name)));
        let copies = copies(works, &sent, after, |_, _| Some(Action::Delete), false);
        let object = Reference::new(&RESOURCE_QUOTAS.kind, name);
        (!copies.is_empty()).then_some(ObjectPlan { object, copies, ..ObjectPlan::default() })
    }
}

/// From the Works that there are to those that there would be. `removal` says what becomes of a copy without one.
fn copies(
    works: &[Sent],
    sent: &[Arc<WorkSummary>],
    after: &Sandbox,
    removal: impl Fn(&WorkSummary, &Packed) -> Option<Action>,
    is_workload: bool,
) -> Vec<CopyPlan> {
    let works: Vec<_> = works.iter().filter_map(Sent::summary).collect();
    let works: BTreeMap<_, _> = works.iter().map(|(work, whole)| (work.cluster(), (work, *whole))).collect();
    let sent: BTreeMap<_, _> = sent.iter().filter(|it| !it.meta.is_deleting()).map(|it| (it.cluster(), it)).collect();
    let clusters: BTreeSet<_> = works.keys().chain(sent.keys()).copied().collect();
    let compare = |cluster: &str| {
        let (work, sent) = (works.get(cluster).copied(), sent.get(cluster));
        // A suspended Work follows its template, so its manifest does not say what the member has.
        let is_resumed = sent.is_some() && work.is_some_and(|(work, _)| work.is_suspended);
        let work = work.filter(|(work, _)| work.has_copy || !work.is_suspended);
        let action = match (work, sent) {
            (_, Some(sent)) if sent.is_suspended => return None,
            (Some((work, whole)), None) => removal(work, whole)?,
            (Some(_), Some(_)) => Action::Update,
            (None, Some(_)) => Action::Create,
            (None, None) => return None,
        };
        let written = sent.and_then(|sent| after.server.packed(&WORKS.key(sent.meta.key())));
        let diff = match action {
            Action::Release => Diff::None,
            _ => Diff::of(work.map(|(_, whole)| whole.clone()), written).or(is_resumed.then_some(Diff::Resumed))?,
        };
        let to = sent.filter(|_| is_workload).map(|sent| sent.replicas.unwrap_or(0));
        let replicas = FromTo { from: work.and_then(|(work, _)| work.replicas), to };
        Some(CopyPlan { cluster: cluster.into(), action, replicas, diff, braked: false })
    };
    clusters.into_iter().filter_map(compare).collect()
}
