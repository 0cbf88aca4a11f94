//! What the rollouts of the workloads that name a dependency mean for its copies.

use std::{collections::BTreeSet, sync::Arc};

use crate::{
    api::{
        object::ObjectKey,
        rollout::{RevisionRecord, Rollout},
    },
    decide::edges::Edges,
};

/// A workload with a rollout, which needs the template or used to.
pub struct Dependent {
    pub rollout: Arc<Rollout>,
    /// Where it is placed, or still has a Work.
    pub clusters: BTreeSet<String>,
    /// Its binding's, if its dependencies follow it. Otherwise only a policy of their own sends them.
    pub edges: Option<Arc<Edges>>,
}

/// What a cluster's copy of the dependency is to hold.
#[derive(Debug, PartialEq)]
pub enum Wanted<'a> {
    /// The content with this digest, which is stored in that revision of that workload.
    Content { digest: &'a str, workload: ObjectKey, revision: &'a str },
    /// A revision there names it, and was made while the hub did not propagate it.
    Nothing,
    /// A workload there runs content from before its first revision.
    Unrecorded,
    /// No revision there names it.
    Anything,
}

impl Dependent {
    fn digest_in<'a>(revision: &'a RevisionRecord, key: &ObjectKey) -> Option<&'a str> {
        revision.dependency(key)?.digest.as_deref()
    }

    /// Whether a revision that may have pods, or is yet to, has the dependency's content.
    fn holds(&self, key: &ObjectKey) -> bool {
        self.rollout.status.revisions.iter().any(|it| !it.is_retired() && Self::digest_in(it, key).is_some())
    }
}

/// Where workloads differ, the revision that was made last prevails, so the first rollout to admit a cluster moves it.
pub fn wanted<'a>(dependents: &'a [Dependent], key: &ObjectKey, cluster: &str) -> Wanted<'a> {
    let (mut newest, mut otherwise) = (None, Wanted::Anything);
    for Dependent { rollout, .. } in dependents.iter().filter(|it| it.clusters.contains(cluster)) {
        let Some(revision) = rollout.status.revision_for(cluster) else {
            otherwise = Wanted::Unrecorded;
            continue;
        };
        match revision.dependency(key).map(|named| named.digest.as_deref()) {
            Some(Some(digest)) => {
                let rank = (&revision.seen_at, revision.outcome.is_none());
                newest = newest.max(Some((rank, digest, rollout.template(), &*revision.name)));
            }
            Some(None) if otherwise == Wanted::Anything => otherwise = Wanted::Nothing,
            _ => {}
        }
    }
    newest.map_or(otherwise, |(_, digest, workload, revision)| Wanted::Content { digest, workload, revision })
}

/// Whether the cluster's copy has to outlive its template: for a revision there, for old pods, or for an abort.
pub fn is_kept_in(dependents: &[Dependent], key: &ObjectKey, cluster: &str) -> bool {
    match wanted(dependents, key, cluster) {
        Wanted::Content { .. } | Wanted::Unrecorded => true,
        Wanted::Nothing => false,
        Wanted::Anything => dependents.iter().any(|it| it.clusters.contains(cluster) && it.holds(key)),
    }
}
