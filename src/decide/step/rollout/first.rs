//! The first status of a FleetRollout, for a new workload and for one that runs already.

use std::{collections::BTreeMap, sync::Arc};

use crate::{
    api::rollout::{DependencyRecord, Outcome, Phase, RevisionRecord, RolloutStatus},
    decide::{
        moves::living,
        rollout::revision::Revision,
        step::{
            Progress,
            facts::{Facts, Need},
            works::is_up_to_date,
        },
    },
};

/// Also returns the revisions that have to be stored for it. It has no stable one if nothing says what the clusters run.
pub fn status(
    facts: &Facts,
    progress: &mut Progress,
    latest: &Arc<Revision>,
) -> Result<(RolloutStatus, Vec<Arc<Revision>>), Need> {
    let mut clusters = BTreeMap::<_, Vec<String>>::new();
    living(&facts.works).for_each(|(cluster, work)| clusters.entry(work.revision()).or_default().push(cluster.into()));
    let mut status = RolloutStatus { phase: Some(Phase::Complete), ..RolloutStatus::default() };
    let record =
        |revision: &Revision, outcome| RevisionRecord { outcome: Some(outcome), ..revision.record(facts.now()) };

    // Its FleetRollout was deleted.
    let mut found = Vec::new();
    for (name, clusters) in clusters.iter().filter_map(|(name, clusters)| Some(((*name)?, clusters))) {
        let stored = if name == latest.name() { Some(latest) } else { facts.revision(&facts.key, name)? };
        found.extend(stored.map(|revision| (revision.clone(), clusters.clone())));
    }
    let stable = match (&found[..], clusters.len()) {
        ([], 0) => Some(latest.clone()),
        ([(only, _)], 1) => Some(only.clone()),
        ([], 1) if clusters.contains_key(&None) => adopted(facts, progress, latest)?,
        _ => None,
    };
    // A Work that the watch has yet to bring would show that this is no first release.
    let destinations = facts.binding.iter().flat_map(|binding| binding.spec.destinations());
    progress.reads.extend(destinations.take(super::WITNESSES_VERIFIED).map(|name| facts.read_of_work_in(name)));
    if let Some(stable) = stable {
        (status.stable, status.revisions) = (Some(stable.name()), vec![record(&stable, Outcome::Released)]);
        return Ok((status, vec![stable]));
    }
    let replaced = |(revision, clusters): &(Arc<Revision>, Vec<String>)| RevisionRecord {
        clusters: clusters.clone(),
        ..record(revision, Outcome::Replaced)
    };
    status.revisions = found.iter().map(replaced).collect();
    Ok((status, found.into_iter().map(|(revision, _)| revision).collect()))
}

/// What the clusters run, if that is what the hub has. Their pod templates stay as they are, so that nothing restarts.
fn adopted(facts: &Facts, progress: &Progress, latest: &Revision) -> Result<Option<Arc<Revision>>, Need> {
    let is_placed = |cluster: &str| facts.binding.iter().any(|binding| binding.spec.destinations().contains(cluster));
    super::evidence::require_copies_of(facts, latest.dependencies.iter().map(|(record, _)| record))?;
    // Another workload's rollout may be holding an edit of a dependency, which must not pass for stable here.
    let is_held = |record: &DependencyRecord| {
        let works = &facts.answers.copies_of[&record.key(&facts.key.name.namespace)].works;
        let mut marks = works.values().filter(|work| is_placed(work.cluster())).filter_map(|work| work.revision());
        marks.any(|mark| Some(mark) != record.digest.as_deref())
    };
    if latest.dependencies.iter().any(|(record, _)| is_held(record)) {
        return Ok(None);
    }
    let mut configuration = None;
    for (index, (_, work)) in living(&facts.works).filter(|(cluster, _)| is_placed(cluster)).enumerate() {
        if !is_up_to_date(facts, progress, work)? || (index > 0 && work.configuration() != configuration) {
            return Ok(None);
        }
        configuration = work.configuration();
    }
    Ok(Some(Arc::new(Revision { configuration: configuration.map(Into::into), ..latest.clone() })))
}
