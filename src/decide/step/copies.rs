//! The table of what each cluster is to have. It is the only source of writes to a living binding's Works.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use super::{
    Progress, Role,
    batch::{Read, Removal},
    facts::Facts,
    wait::Wait,
};
use crate::{
    api::{binding::Binding, marks::APPLIED_PLACEMENT},
    decide::{
        aggregate::{WorkSummary, finished_copy},
        failover::{copies::Copies, tasks},
        interpret,
        moves::{Move, breaks_before_making, living, order},
        schedule::shares_of,
        selector::allows,
    },
};

/// How many of the copies that stay are read live before another goes. That many being there is proof enough.
const SUCCESSORS_VERIFIED: usize = 16;

#[derive(Clone, Debug, PartialEq)]
pub enum CopyIntent {
    /// It gets the template as it is now, with this share if it is a workload.
    Run {
        share: Option<i32>,
    },
    /// The same, but only after this cluster has stopped what it gives up.
    RunAfter {
        share: Option<i32>,
        loser: String,
    },
    /// Its content stays as it is. With a share, it is scaled down to that.
    Keep {
        share: Option<i32>,
    },
    Remove(Removal),
}

/// By cluster. One that is not listed stays as it is.
#[derive(Default)]
pub struct Table {
    pub rows: BTreeMap<String, CopyIntent>,
    pub waits: Vec<Wait>,
    /// What any row that takes something away rests on.
    pub grounds: Vec<Read>,
}

/// The clusters whose Works this pass may create or update.
fn due<'a>(facts: &'a Facts, progress: &Progress) -> BTreeSet<&'a str> {
    let mut due = match (progress.role, &facts.binding) {
        (Role::Synced, _) => facts.members.iter().map(|member| member.name()).collect(),
        (Role::Owned, Some(binding)) if !progress.is_over_quota => binding.spec.destinations(),
        // Where it was placed by a policy that is not acting now, it stays as it is.
        (Role::Dependency, Some(binding)) => binding.spec.required_in(),
        _ => BTreeSet::new(),
    };
    let has_finished = facts.template().is_some_and(|it| interpret::has_finished(&facts.key, &it.body["status"]));
    let is_deleting: HashMap<_, _> = facts.works.iter().map(|work| (work.cluster(), work.meta.is_deleting())).collect();
    due.retain(|cluster| match is_deleting.get(cluster) {
        // A Work that is being deleted has to go first, and wakes the template when it has.
        Some(is_deleting) => !is_deleting,
        None => !has_finished && facts.binding.as_ref().is_none_or(|it| finished_copy(it, cluster).is_none()),
    });
    due
}

pub fn table(facts: &Facts, progress: &Progress) -> Table {
    let (mut table, binding) = (Table::default(), facts.binding.as_ref());
    let shares = binding.map(shares_of).unwrap_or_default();
    for cluster in due(facts, progress).into_iter().filter(|cluster| !facts.is_leaving(cluster)) {
        let share = shares.get(cluster).copied().filter(|_| progress.is_workload);
        table.rows.insert(cluster.into(), CopyIntent::Run { share });
    }
    if let Some(binding) = binding {
        table.order_move(facts, progress, binding, &shares);
    }
    // These have not been placed elsewhere, and their cluster will not be there for long.
    let stranded = living(&facts.works).filter(|(cluster, _)| binding.is_none() || shares.contains_key(cluster));
    for (cluster, _) in stranded.filter(|(cluster, _)| facts.is_leaving(cluster) && !is_needed_in(facts, cluster)) {
        if may_yet_be_placed(facts, progress, cluster) {
            table.waits.push(Wait::Stranded { cluster: cluster.into() });
        } else {
            table.rows.insert(cluster.into(), CopyIntent::Remove(Removal::ClusterLeft));
        }
    }
    table
}

/// Whether a workload in that cluster needs the template, or may.
fn is_needed_in(facts: &Facts, cluster: &str) -> bool {
    facts.binding.as_ref().is_some_and(|binding| binding.spec.required_in().contains(cluster))
        || facts.living_parents().any(|parent| parent.has_work_in(cluster))
}

/// Whether a policy owns the template and allows some cluster that stays in the fleet, however unfit that is today.
fn may_yet_be_placed(facts: &Facts, progress: &Progress, cluster: &str) -> bool {
    let Some(binding) = &facts.binding else { return progress.claim.is_some() };
    let is_unknown = facts.template().is_none() && progress.waits.iter().any(|wait| matches!(wait, Wait::Unknown(_)));
    let mut staying = facts.members.iter().filter(|member| !member.metadata.is_deleting());
    (progress.claim.is_some() || is_unknown)
        && !Copies::new(&facts.works, &[]).has_finished(binding, cluster)
        && staying.any(|member| allows(binding.spec.placement.as_ref(), member))
}

/// An empty list of clusters may only mean that no decision was made.
fn is_decided(Binding { metadata, spec, .. }: &Binding) -> bool {
    !spec.clusters.is_empty()
        || metadata.annotation(APPLIED_PLACEMENT).is_some()
        || (spec.placement.is_none() && !spec.required_by.is_empty())
}

impl Table {
    /// Fills in the rows of the clusters that lose replicas or their copy, and holds back those that must wait for that.
    fn order_move(&mut self, facts: &Facts, progress: &Progress, binding: &Binding, shares: &HashMap<&str, i32>) {
        let (spec, destinations) = (&binding.spec, binding.spec.destinations());
        let moving = match progress.role {
            Role::Owned => Move::on(&binding.metadata).unwrap_or_default(),
            _ => Move::next(binding, binding, &facts.works),
        };
        let loses = |cluster: &str, work: &WorkSummary| match shares.get(cluster) {
            Some(share) => spec.is_divided() && work.replicas > Some(*share) && moving.from.contains_key(cluster),
            None => !destinations.contains(cluster) && !is_needed_in(facts, cluster),
        };
        let (first, losers): (Vec<_>, Vec<_>) = living(&facts.works)
            .filter(|(cluster, work)| loses(cluster, work))
            .map(|(_, work)| &**work)
            .partition(|work| goes_first(facts, progress, binding, work.cluster()));
        self.hold_gainers(facts, progress, binding, &moving);
        let reason = |cluster: &str| match &spec.placement {
            _ if facts.is_leaving(cluster) => Removal::ClusterLeft,
            _ if moving.evicted.contains(cluster) => Removal::Evicted,
            None if spec.clusters.is_empty() => Removal::ParentLeft,
            _ => Removal::Unplaced,
        };
        for work in first.into_iter().filter(|work| progress.can_send && !shares.contains_key(work.cluster())) {
            self.rows.insert(work.cluster().into(), CopyIntent::Remove(reason(work.cluster())));
        }
        if losers.is_empty() {
            return;
        }

        let copies = Copies::new(&facts.works, &facts.members);
        let mut holds = order::holds(binding, &moving, &copies, &losers);
        for work in losers {
            let (cluster, hold) = (work.cluster(), holds.remove(work.cluster()));
            let is_staying = !facts.is_leaving(cluster);
            let intent = match (self.rows.get(cluster), &hold) {
                (Some(_), Some(hold)) => Some(CopyIntent::Run { share: hold.replicas }),
                _ if shares.contains_key(cluster) => None,
                _ if is_staying && (spec.suspends_dispatch_to(cluster) || !is_decided(binding)) => continue,
                // While its eviction lasts, it keeps all but what a scale-down takes.
                _ if is_staying && spec.is_leaving(cluster) => {
                    let most = spec.replicas.max(hold.as_ref().and_then(|hold| hold.replicas));
                    Some(CopyIntent::Keep { share: Some(most.unwrap_or(0)) })
                }
                (_, Some(hold)) => Some(CopyIntent::Keep { share: hold.replicas }),
                (_, None) => Some(CopyIntent::Remove(reason(cluster))),
            };
            self.rows.extend(intent.map(|intent| (cluster.to_owned(), intent)));
            // What one loser keeps may be why another can go.
            self.grounds.extend(hold.as_ref().map(|_| facts.read_of_work_in(cluster)));
            self.waits.extend(hold.map(|hold| Wait::Make { cluster: cluster.into(), hold }));
        }
        let is_ready = |target: &&_| order::awaited(binding, &copies, target).is_none();
        let stand_in = spec.clusters.iter().find(is_ready).map(|target| &target.name);
        for (index, (cluster, work)) in living(&facts.works).filter(|(name, _)| shares.contains_key(name)).enumerate() {
            if moving.to.contains(cluster) || stand_in.is_some_and(|name| name == cluster) {
                self.grounds.push(Read::Work(work.clone()));
            } else if index < SUCCESSORS_VERIFIED {
                self.grounds.push(Read::WorkSpec(work.clone()));
            }
        }
    }

    /// For break before make, and for an eviction that purges directly.
    fn hold_gainers(&mut self, facts: &Facts, progress: &Progress, binding: &Binding, moving: &Move) {
        let loser = if breaks_before_making(binding) {
            order::still_running(moving, &facts.works)
        } else {
            // A copy in a member that is out of reach is not waited for, since it may never go.
            let is_purged = |cluster: &&str| {
                goes_first(facts, progress, binding, cluster)
                    && !binding.spec.destinations().contains(cluster)
                    && facts.is_in_touch(cluster)
            };
            let evicted = binding.spec.graceful_eviction_tasks.iter().map(|task| task.from_cluster.as_str());
            evicted.filter(is_purged).find_map(|cluster| facts.work_in(cluster)).map(|work| work.cluster())
        };
        // A purge's move is over once the old Work is being deleted, and its task lasts until that is gone.
        let is_purge = loser.is_some() && !breaks_before_making(binding);
        let gainers = binding.spec.clusters.iter().map(|target| &target.name);
        let gainers = gainers.filter(|name| (is_purge || moving.to.contains(*name)) && Some(name.as_str()) != loser);
        for gainer in gainers {
            let Some(row @ &mut CopyIntent::Run { share }) = self.rows.get_mut(gainer) else { continue };
            if facts.work_in(gainer).is_some_and(|work| work.replicas.unwrap_or(0) >= share.unwrap_or(0)) {
                continue;
            }
            match loser {
                Some(loser) => {
                    *row = CopyIntent::RunAfter { share, loser: loser.into() };
                    self.waits.push(Wait::Break { cluster: loser.into(), gainer: gainer.clone() });
                }
                None if breaks_before_making(binding) && self.grounds.is_empty() => {
                    self.grounds.extend(moving.from.keys().map(|cluster| facts.read_of_work_in(cluster)));
                }
                None => {}
            }
        }
    }
}

/// Whether the cluster gives up what it loses before the others are given it.
fn goes_first(facts: &Facts, progress: &Progress, binding: &Binding, cluster: &str) -> bool {
    let spec = &binding.spec;
    let mut tasks = spec.graceful_eviction_tasks.iter().filter(|task| task.from_cluster == cluster);
    let is_pinned =
        spec.suspends_dispatch_to(cluster) || tasks.clone().any(|task| task.suppress_deletion == Some(true));
    let is_direct =
        tasks.any(|task| task.is_direct() && (progress.is_placed() || tasks::is_made_up_for(binding, task)));
    (is_direct || breaks_before_making(binding))
        && !spec.clusters.is_empty()
        && (!is_pinned || facts.is_leaving(cluster))
}
