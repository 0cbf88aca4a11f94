//! The Works of a FederatedResourceQuota: a ResourceQuota for each of its assignments.

use std::collections::BTreeMap;

use super::{
    batch::{About, Batch, Read, Removal, Write, version},
    facts::{Destination, Facts, Need},
    removal::deletions,
};
use crate::{
    api::{object::Meta, operations::Quota, resource::QUOTAS},
    decide::quota,
};

/// `facts` are those of the ResourceQuota, with the quota's Works. `stored` is None if the quota is gone.
pub fn assign(facts: &Facts, stored: Option<&Quota>) -> Result<Batch, Need> {
    let verify = vec![Read::Quota(facts.key.name.clone(), version(stored.map(|quota| &quota.metadata)))];
    let Some(quota) = stored.filter(|quota| !quota.metadata.is_deleting()) else {
        return Ok(Batch { verify, writes: deletions(facts, &facts.works, Removal::Unassigned), ..Batch::default() });
    };
    // The first assignment for a cluster counts, so it goes in last.
    let assignments: BTreeMap<_, _> =
        quota.spec.static_assignments.iter().rev().map(|one| (one.cluster_name.as_str(), one)).collect();
    facts.require_destinations(assignments.keys().copied())?;
    let about = About::other(&QUOTAS, &quota.metadata);
    let mut batch = Batch { verify, if_refused: vec![about.clone().warning("SyncWorkFailed", "")], ..Batch::default() };
    for (cluster, assignment) in &assignments {
        let Destination::Open(name) = &facts.answers.destinations[*cluster] else { continue };
        let current = facts.work_in(cluster);
        match current.map(|work| work.meta.clone()).or_else(|| name.clone().map(Meta::named)) {
            Some(meta) if meta.is_deleting() => {}
            Some(meta) => batch.writes.extend(Write::work(
                cluster,
                &quota::work(&quota.metadata, assignment, &meta),
                None,
                current,
            )),
            None => {
                let message = format!("every name that its Work for {cluster} could have is taken");
                batch.events.push(about.clone().warning("SyncWorkFailed", message));
            }
        }
    }
    if !batch.writes.is_empty() {
        batch.events.push(about.normal("SyncWorkSucceed", "its assignments are on their way"));
    }
    let surplus = facts.works.iter().filter(|work| !assignments.contains_key(work.cluster()));
    batch.writes.extend(deletions(facts, surplus, Removal::Unassigned));
    Ok(batch)
}
