//! What Fairlead learns about a kind changes no copy that already runs, until its owner asks for that.

use std::{collections::BTreeSet, sync::Arc};

use super::{
    aggregate::WorkSummary,
    bind::{Described, Workload},
    dependency,
    interpret::{self, custom::Note},
    moves::living,
};
use crate::api::{
    binding::Binding,
    interpreter::Dependency,
    marks::{INTERPRET, STRATEGY},
};

pub struct Situation<'a> {
    /// None if there is none, or it was lost.
    pub current: Option<&'a Binding>,
    pub works: &'a [Arc<WorkSummary>],
    /// The template or its policy has the annotation that asks for the change.
    pub is_asked: bool,
    /// An override that selects the template edits images, commands or arguments.
    pub edits_containers: bool,
    /// It is of a built-in kind that has a pod template.
    pub has_pods: bool,
}

#[derive(Debug, Default, PartialEq)]
pub struct Outcome {
    /// Its count goes into its copies.
    pub is_counted: bool,
    /// Its binding lists the dependencies that it did, and no others.
    pub keeps_dependencies: bool,
    /// What the policy asks for and does not get: a condition's reason and message.
    pub unmet: Option<(&'static str, String)>,
}

pub const GOES_WHOLE: &str = "GoesWhole";
const NOT_DIVISIBLE: &str = "NotDivisible";
const AWAITS_OWNER: &str = "AwaitsOwner";

/// `wanted` has all that the `workload` says, and loses what must wait. The error is why it has to freeze.
pub fn settle(now: &Situation, workload: &Workload, wanted: &mut Binding) -> Result<Outcome, String> {
    let mut outcome = Outcome { is_counted: workload.replicas.is_some(), ..Outcome::default() };
    let is_placed = |cluster: &str| now.current.is_none_or(|current| current.spec.targets(cluster));
    let running = living(now.works).filter(|(cluster, _)| is_placed(cluster));
    let (whole, shares): (Vec<_>, Vec<_>) = running.partition(|(_, work)| work.is_uncounted());
    // A policy that has only now begun to divide is its owner's wish.
    let must_stay =
        wanted.spec.asks_to_divide() && now.current.is_none_or(|it| it.spec.asks_to_divide()) && !now.is_asked;
    let had_count = now.current.is_some_and(|current| current.spec.replicas.is_some());
    let mut waiting = Vec::new();

    if !workload.components.is_empty() {
        let is_shared = shares.len() > 1 || (had_count && wanted.spec.clusters.len() > 1);
        match (must_stay && is_shared, outcome.is_counted) {
            (true, true) => wanted.spec.components.clear(),
            (true, false) => return Err(ask("it runs divided, and would now run whole in each of its clusters")),
            (false, _) => {
                (outcome.is_counted, wanted.spec.replicas, wanted.spec.replica_requirements) = (false, None, None);
                wanted.spec.clusters.iter_mut().for_each(|target| target.replicas = None);
            }
        }
    } else if let Some(count) = wanted.spec.replicas
        && workload.described.as_ref().is_some_and(|it| it.gives_count)
        && must_stay
        && !had_count
        && !whole.is_empty()
    {
        (outcome.is_counted, wanted.spec.replicas, wanted.spec.replica_requirements) = (false, None, None);
        waiting.push(format!("each of its clusters runs all {count} replicas, though its policy divides them"));
    }
    if let Some(described) = &workload.described {
        if must_stay && outcome.is_counted {
            let has_many = whole.len() + shares.len() > 1;
            let was_counted = had_count || now.current.is_none();
            if described.sets_count && !described.gives_count && was_counted && has_many && !whole.is_empty() {
                return Err(ask(
                    "its script cannot set a count, so a cluster runs all its replicas, and not its share",
                ));
            }
            let paths = recorded(now, wanted).find_map(|note| note.replicas).zip(described.note.replicas.as_ref());
            if described.sets_count && has_many && paths.is_some_and(|(old, new)| old != *new) {
                return Err(ask("its CRD's scale subresource now names another field than the one that was divided"));
            }
        }
        let withheld = take_note(now, described, wanted);
        outcome.keeps_dependencies =
            Note::on(&wanted.metadata).pods.is_none() && !withheld.is_empty() && described.dependencies.is_some();
        waiting.extend(withheld.into_iter().map(String::from));
    }
    outcome.unmet = match () {
        _ if !waiting.is_empty() => Some((AWAITS_OWNER, ask(&waiting.join(", and ")))),
        _ if outcome.is_counted || !wanted.spec.asks_to_divide() => None,
        _ => undivided(now, workload, wanted),
    };
    Ok(outcome)
}

fn ask(state: &str) -> String {
    format!("{state}. To change that, which changes its copies, annotate it with {INTERPRET}=true")
}

fn undivided(now: &Situation, workload: &Workload, wanted: &Binding) -> Option<(&'static str, String)> {
    let cannot = "its policy divides replicas, but it cannot be divided";
    if !workload.components.is_empty() {
        let picks_one = wanted.spec.placement.iter().all(|placement| placement.spread_constraints.is_empty());
        let advice = if picks_one && wanted.spec.clusters.len() > 1 { "; a rebalance leaves it in one" } else { "" };
        return Some((GOES_WHOLE, format!("{cannot}: its components go to a cluster together{advice}")));
    }
    let why = match &workload.described {
        Some(described) => described.why_uncounted.clone(),
        None => now.has_pods.then(|| "its kind has no count of replicas".to_owned())?,
    };
    Some((NOT_DIVISIBLE, format!("{cannot}, so each cluster gets all of it: {why}")))
}

/// The binding's note, and then its Works'.
fn recorded<'a>(now: &Situation<'a>, wanted: &'a Binding) -> impl Iterator<Item = Note> + use<'a> {
    [&wanted.metadata].into_iter().chain(living(now.works).map(|(_, work)| &work.meta)).map(Note::on)
}

/// Records the description on the binding, without its pod specs while those would change what runs. Returns how.
fn take_note(now: &Situation, described: &Described, wanted: &mut Binding) -> Vec<&'static str> {
    let (recorded, mut note) = (recorded(now, wanted).find_map(|note| note.pods), described.note.clone());
    let (must_stay, mut withheld) = (!now.is_asked && living(now.works).next().is_some(), Vec::new());
    let is_new = |at: &String| described.pods_in_use.contains(at) && recorded.iter().all(|known| !known.contains(at));
    if must_stay && now.edits_containers && described.pods_in_use.iter().any(is_new) {
        withheld.push("overrides leave its containers alone");
        note.pods.iter_mut().for_each(|pods| pods.retain(|at| !is_new(at)));
    }
    if let Some(recorded) = recorded {
        // A CRD that loses a pod template must not take the overrides off it.
        note.pods.get_or_insert_default().extend(recorded);
    } else if must_stay {
        let names = |all: &[Dependency]| BTreeSet::from_iter(all.iter().map(|it| (it.kind.clone(), it.name.clone())));
        let follows = wanted.spec.propagate_deps == Some(true) || wanted.metadata.annotation(STRATEGY).is_some();
        if follows
            && described.dependencies.as_ref().is_some_and(|it| names(it) != names(&dependency::recorded(wanted)))
        {
            withheld.push("its dependencies are not the ones that it names");
        }
        note.pods = note.pods.filter(|_| withheld.is_empty());
    }
    note.put_on(&mut wanted.metadata);
    withheld
}

/// Whether its requests have only now been read, though it runs with them. No quota can refuse those.
pub fn is_newly_measured(now: &Situation, wanted: &Binding, generation: i64) -> bool {
    let has_requests =
        |binding: &Binding| binding.spec.replica_requirements.is_some() || !binding.spec.components.is_empty();
    let mut works = living(now.works).peekable();
    now.current.is_some_and(|current| !has_requests(current))
        && has_requests(wanted)
        && works.peek().is_some()
        && works.all(|(_, work)| work.template_generation == generation)
}

/// A cluster that was sent a workload before anything could count it runs the whole count.
pub fn count_clusters(wanted: &mut Binding, works: &[Arc<WorkSummary>]) {
    let whole: BTreeSet<_> =
        living(works).filter(|(_, work)| work.is_uncounted()).map(|(cluster, _)| cluster).collect();
    for target in wanted.spec.clusters.iter_mut().filter(|target| whole.contains(&*target.name)) {
        target.replicas = target.replicas.or(wanted.spec.replicas);
    }
}

/// The same for its Works, so that a move keeps what they run.
pub fn count_works(works: &mut [Arc<WorkSummary>], count: i32) {
    for work in works.iter_mut().filter(|work| work.replicas.is_none() && work.is_uncounted()) {
        Arc::make_mut(work).replicas = Some(count);
    }
}

impl WorkSummary {
    /// Neither its kind nor its Work says how many replicas it runs.
    pub fn is_uncounted(&self) -> bool {
        !interpret::is_counted(&self.template) && self.meta.annotation(crate::api::marks::SHARE).is_none()
    }
}

#[cfg(test)]
mod tests;
