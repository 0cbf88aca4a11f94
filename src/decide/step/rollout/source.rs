//! What each cluster's Work is rendered from: the template, a revision, or nothing new.

use std::sync::Arc;

use serde_json::Value;

use super::{
    evidence::{Lag, is_reachable, lagging, require_copies},
    reads_of_own,
};
use crate::{
    api::{
        binding::Binding,
        cluster::Cluster,
        json,
        marks::{REVISION, TEMPLATE_GENERATION},
        object::{Meta, Name, ObjectKey},
        rollout::RevisionRecord,
        work::Work,
    },
    decide::{
        aggregate::WorkSummary,
        dependency::Parent,
        render::{Renderer, Unrenderable, overrides::Overrides},
        rollout::{
            Sight,
            dependency::{Wanted, is_kept_in, wanted},
            is_never_rolled_back,
            revision::{Content, claim_marks, set_configuration},
        },
        step::{
            Progress,
            batch::{About, Read, version},
            facts::{Facts, Need},
            wait::Wait,
        },
    },
};

/// In milliseconds. How long a cluster that is to get a proven revision waits for a dependency that is not being sent.
const LONGEST_WAIT_FOR_DEPENDENCY: i64 = 10_000;

pub enum Source {
    /// The template as it is now.
    Template,
    Stored(Stored),
    /// Its content stays as it is, and only its count follows.
    AsItIs(Wait),
}

pub struct Stored {
    pub content: Arc<Content>,
    /// What its manifest is marked with.
    pub revision: String,
    pub configuration: Option<String>,
    /// It is what the hub has now.
    pub is_latest: bool,
}

/// What is the same for every cluster, worked out once.
pub struct Sources<'a> {
    facts: &'a Facts,
    /// The template as a dependency's content, if it is one.
    content: Option<Result<Arc<Content>, String>>,
    /// The name of `Progress::latest`.
    latest: Option<String>,
    /// Some cluster waits for a dependency, and will not for ever.
    is_timed: bool,
}

/// Whether a workload that may need the template runs a revision, and nothing says now what is in that.
pub fn lacks_record(facts: &Facts, cluster: &str, current: Option<&WorkSummary>) -> bool {
    let (rollouts, has_revision) = (&facts.rollouts, current.is_some_and(|work| work.revision().is_some()));
    let is_recorded = |parent: &Parent| rollouts.dependents.iter().any(|it| it.rollout.metadata.name == parent.name);
    let is_staged_there = |parent: &Parent| match parent.living() {
        Some(binding) => binding.edges.is_staged && !parent.works.is_empty() && binding.edges.has_copy_in(cluster),
        None => false,
    };
    match rollouts.sight {
        Sight::Ignored => false,
        Sight::Unlisted => has_revision || facts.parents.iter().any(is_staged_there),
        Sight::Listed => {
            (has_revision && rollouts.has_unrecorded_neighbour)
                || facts.parents.iter().any(|parent| is_staged_there(parent) && !is_recorded(parent))
        }
    }
}

/// What a change to a Work rests on, where a rollout has a say in it or had.
pub fn grounds(facts: &Facts) -> Vec<Read> {
    let rollouts = &facts.rollouts;
    let staged = facts.parents.iter().filter(|parent| parent.binding.iter().any(|it| it.edges.is_staged)).count();
    let had_say = staged > 0 || facts.works.iter().any(|work| work.revision().is_some());
    if rollouts.sight != Sight::Listed || (rollouts.own.is_none() && rollouts.dependents.is_empty() && !had_say) {
        return Vec::new();
    }
    let of_dependents = rollouts.dependents.iter().map(|dependent| &dependent.rollout.metadata);
    let mut reads: Vec<_> = of_dependents.map(|seen| Read::Rollout(seen.key(), version(Some(seen)))).collect();
    if rollouts.own.is_some() {
        reads.extend(reads_of_own(facts));
    }
    if reads.is_empty() || staged > rollouts.dependents.len() {
        reads.push(Read::AllRollouts);
    }
    // Their bindings say in which clusters their revisions count.
    let binding = |parent: &Parent| {
        let name = Name::new(&facts.key.name.namespace, &parent.name);
        Read::Binding(name, version(parent.binding.as_ref().map(|binding| &binding.meta)))
    };
    let mut clusters = facts.binding.iter().flat_map(|binding| binding.spec.destinations());
    if clusters.any(|cluster| wanted(&rollouts.dependents, &facts.key, cluster) == Wanted::Anything) {
        reads.extend(facts.parents.iter().map(binding));
    }
    reads
}

impl<'a> Sources<'a> {
    pub fn new(facts: &'a Facts, progress: &Progress) -> Self {
        let template = facts.template().filter(|it| !facts.rollouts.dependents.is_empty() && !it.body.is_null());
        let content = template.map(|template| Content::of(&template.body, &facts.overrides).map(Arc::new));
        Self { facts, content, latest: progress.latest.as_ref().map(|latest| latest.name()), is_timed: false }
    }

    pub fn of(
        &mut self,
        progress: &mut Progress,
        cluster: &str,
        current: Option<&WorkSummary>,
    ) -> Result<Source, Need> {
        let facts = self.facts;
        let hold = |cause: String| Ok(Source::AsItIs(Wait::Rollout { cluster: cluster.into(), cause }));
        let is_unlisted = progress.is_staged && facts.rollouts.sight == Sight::Unlisted;
        if is_unlisted || (!(progress.is_staged && progress.is_workload) && lacks_record(facts, cluster, current)) {
            return Ok(Source::AsItIs(Wait::Rollouts));
        }
        let latest = self.content.as_ref().and_then(|content| content.as_ref().ok());
        match wanted(&facts.rollouts.dependents, &facts.key, cluster) {
            Wanted::Content { digest, workload, revision } => match latest.filter(|latest| latest.digest == digest) {
                Some(latest) => Ok(Stored::of(latest, true)),
                None if current.is_some() && is_never_rolled_back(&facts.key) => hold("it is never rolled back".into()),
                None => match facts.revision(&workload, revision)?.and_then(|it| it.content_of(&facts.key)) {
                    Some(content) => Ok(Stored::of(content, false)),
                    None => hold(missing(progress, &workload, revision)),
                },
            },
            Wanted::Nothing | Wanted::Unrecorded => hold("its workload's rollout has not admitted the cluster".into()),
            // The workload is on its way out, and may be left running.
            Wanted::Anything if current.is_some() && has_lost_staged_parent(facts, cluster) => {
                hold("its workload's rollout is gone".into())
            }
            // Pods from another revision may still read it.
            Wanted::Anything if current.is_some() && is_kept_in(&facts.rollouts.dependents, &facts.key, cluster) => {
                hold("its workload's revision there does not name it".into())
            }
            Wanted::Anything if progress.is_staged => self.of_own(progress, cluster, current),
            Wanted::Anything => Ok(latest.map_or(Source::Template, |latest| Stored::of(latest, true))),
        }
    }

    fn of_own(
        &mut self,
        progress: &mut Progress,
        cluster: &str,
        current: Option<&WorkSummary>,
    ) -> Result<Source, Need> {
        let facts = self.facts;
        let hold = |cause: String| Ok(Source::AsItIs(Wait::Rollout { cluster: cluster.into(), cause }));
        let Some((status, record)) = facts.rollouts.status().and_then(|it| Some((it, it.revision_for(cluster)?)))
        else {
            return hold("it has not been admitted to a revision".into());
        };
        if progress.is_bound_as_stable && record.outcome.is_none() {
            progress.revisit_after(0);
            return hold("its binding has yet to ask for what the new revision requests".into());
        }
        let present = current.and_then(WorkSummary::revision);
        // A Work that has no revision yet runs this one already.
        let is_adopted = current.is_some() && present.is_none() && record.outcome.is_some();
        if present != Some(&record.name) && !is_adopted {
            require_copies(facts, Some(status))?;
            let from = present.and_then(|present| status.revision(present));
            // Only its Work says which dependencies a cluster that is away still needs.
            if current.is_some()
                && !is_reachable(facts, cluster)
                && from.is_some_and(|it| it.dependencies != record.dependencies)
            {
                return hold("its dependencies go first, once it is in reach".into());
            }
            if let Some(dependency) = self.awaited(progress, cluster, current.is_some(), from, record) {
                return hold(format!("{} {} goes first", dependency.kind, dependency.name.name));
            }
        }
        let is_latest = self.latest.as_ref() == Some(&record.name);
        let revision = if is_latest { progress.latest.as_ref() } else { facts.revision(&facts.key, &record.name)? };
        let Some(revision) = revision.cloned() else { return hold(missing(progress, &facts.key, &record.name)) };
        let (content, configuration) = (revision.workload.clone(), revision.configuration.clone());
        Ok(Source::Stored(Stored { content, revision: record.name.clone(), configuration, is_latest }))
    }

    /// The dependency that the workload waits for. An abort or a failover is not held up for long by one that is stuck.
    fn awaited(
        &mut self,
        progress: &mut Progress,
        cluster: &str,
        has_work: bool,
        from: Option<&RevisionRecord>,
        to: &RevisionRecord,
    ) -> Option<ObjectKey> {
        let (facts, is_target) = (self.facts, to.outcome.is_none());
        let lags =
            lagging(facts, cluster, from, to).filter(|(key, _)| is_target || !has_work || !is_never_rolled_back(key));
        let (dependency, lag) = lags.max_by_key(|(_, lag)| *lag == Lag::Unanswered)?;
        if !is_reachable(facts, cluster) {
            return has_work.then_some(dependency);
        }
        if lag == Lag::Unanswered || (is_target && has_work) {
            return Some(dependency);
        }
        self.is_timed = true;
        let since = *progress.timers.dependency.get_or_insert(facts.now_millis);
        let left = since + LONGEST_WAIT_FOR_DEPENDENCY - facts.now_millis;
        (left > 0).then(|| progress.revisit_after(left)).map(|()| dependency)
    }

    pub fn finish(self, progress: &mut Progress) {
        progress.timers.dependency.take_if(|_| !self.is_timed);
    }
}

fn has_lost_staged_parent(facts: &Facts, cluster: &str) -> bool {
    let mut works = facts.parents.iter().filter(|parent| parent.living().is_none()).flat_map(|parent| &parent.works);
    facts.rollouts.sight != Sight::Ignored && works.any(|work| work.cluster() == cluster && work.revision().is_some())
}

fn missing(progress: &mut Progress, workload: &ObjectKey, revision: &str) -> String {
    let cause = format!("revision {revision} of {} {} is no longer stored", workload.kind, workload.name.name);
    if progress.events.iter().all(|event| event.message != cause) {
        progress.events.push(About::Template.warning("RolloutBlocked", &cause));
    }
    cause
}

impl Stored {
    pub(super) fn of(content: &Arc<Content>, is_latest: bool) -> Source {
        let revision = content.digest.clone();
        Source::Stored(Self { content: content.clone(), revision, configuration: None, is_latest })
    }

    /// The Work. `revised` is the content's template with the cluster's `share`, and `owner` has the template's uid.
    pub fn render(
        &self,
        facts: &Facts,
        (owner, binding): (&Meta, &Binding),
        (revised, share): (&Value, Option<i32>),
        (cluster, current, meta): (&Cluster, Option<&WorkSummary>, &Meta),
    ) -> Result<Work, Unrenderable> {
        let (mut revised, template) = (revised.clone(), &self.content.template);
        for path in claim_marks() {
            facts.template().iter().for_each(|template| json::copy(&template.body, &mut revised, &path));
        }
        json::remove(&mut revised, &["metadata", "annotations", TEMPLATE_GENERATION]);
        // A cluster that waits keeps the number that it has, so an edit which it does not get costs it no write.
        let generation = match current.filter(|work| work.revision() == Some(&self.revision)) {
            _ if self.is_latest => owner.generation,
            Some(work) => work.template_generation,
            None => self.content.generation,
        };
        let identity = Meta { uid: owner.uid.clone(), generation, ..Meta::of(template) };
        let overrides = Overrides::in_order(self.content.overrides.clone());
        let renderer = Renderer::new(&identity, Some(binding), &overrides).dividing_completions(template, &facts.works);
        let mut work = renderer.render(&revised, share, cluster, meta)?;
        for manifest in work.spec.manifests_mut() {
            json::set_annotation(manifest, REVISION, &self.revision);
            self.configuration.iter().for_each(|digest| set_configuration(manifest, digest));
        }
        Ok(work)
    }
}
