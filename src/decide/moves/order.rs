//! Make before break: what a cluster keeps until those that gain from it serve. And the reverse, for those who ask.

use std::{cmp::Reverse, collections::BTreeMap, fmt, sync::Arc};

use super::Move;
use crate::{
    api::{
        binding::{Binding, TargetCluster},
        common::Health,
    },
    decide::{aggregate::WorkSummary, failover::copies::Copies, schedule::shares_of},
};

/// Why a cluster that gains cannot be relied on yet.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Shortfall {
    Unsent,
    Leaving,
    OutOfTouch,
    Suspended,
    Unanswered,
    Refused,
    /// It has applied its share, which is enough to replace a copy that does not serve either.
    Unready,
}

/// A cluster that a move waits for.
#[derive(Clone, Debug, PartialEq)]
pub struct Awaited {
    pub cluster: String,
    pub share: i32,
    pub shortfall: Shortfall,
}

impl fmt::Display for Awaited {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let what = if self.share > 0 { format!("share of {}", self.share) } else { "copy".into() };
        let cluster = &self.cluster;
        match self.shortfall {
            Shortfall::Unsent => write!(f, "{cluster}, which has not been sent its {what}"),
            Shortfall::Leaving => write!(f, "another place than {cluster}, which is leaving the fleet"),
            Shortfall::OutOfTouch => write!(f, "{cluster}, which is not Ready"),
            Shortfall::Suspended => write!(f, "{cluster}, to which changes are suspended"),
            Shortfall::Unanswered => write!(f, "{cluster} to apply its {what}"),
            Shortfall::Refused => write!(f, "{cluster}, which cannot apply its {what}"),
            Shortfall::Unready => write!(f, "{cluster} to have its {what} ready"),
        }
    }
}

/// What a cluster keeps for now, beyond what the binding gives it.
#[derive(Debug, PartialEq)]
pub struct Hold {
    /// None if it has no replicas.
    pub replicas: Option<i32>,
    pub awaited: Awaited,
}

/// None if the cluster has its share, and it is ready.
pub fn awaited(binding: &Binding, copies: &Copies, target: &TargetCluster) -> Option<Awaited> {
    let (name, share) = (target.name.as_str(), target.replicas.unwrap_or(0));
    let counts_replicas = |work: &WorkSummary| binding.spec.is_divided() || work.reported("replicas") > 0;
    let shortfall = match copies.works.get(name) {
        _ if copies.has_finished(binding, name) => return None,
        _ if copies.members.get(name).is_some_and(|member| member.metadata.is_deleting()) => Shortfall::Leaving,
        _ if !copies.is_in_touch(name) => Shortfall::OutOfTouch,
        None => Shortfall::Unsent,
        Some(work) if work.replicas.unwrap_or(0) < share => Shortfall::Unsent,
        // A suspended Work follows the binding, so only the member's report says what is there.
        Some(work) if work.is_suspended => match work.has_copy {
            true if counts_replicas(work) && work.reported("replicas") < share.into() => Shortfall::Suspended,
            true if work.health == Health::Healthy => return None,
            true => Shortfall::Unready,
            false => Shortfall::Suspended,
        },
        Some(work) => match &work.outcome {
            None => Shortfall::Unanswered,
            Some(Err(_)) => Shortfall::Refused,
            Some(Ok(())) if work.health == Health::Healthy => return None,
            Some(Ok(())) => Shortfall::Unready,
        },
    };
    Some(Awaited { cluster: name.into(), share, shortfall })
}

/// By cluster, for make before break. `losers` are the Works that have more than the binding gives them.
pub fn holds(binding: &Binding, moving: &Move, copies: &Copies, losers: &[&WorkSummary]) -> BTreeMap<String, Hold> {
    let gainers = binding.spec.clusters.iter().filter(|target| moving.to.contains(&target.name));
    let mut pending: Vec<_> = gainers.filter_map(|target| awaited(binding, copies, target)).collect();
    pending.sort_by_key(|awaited| awaited.shortfall == Shortfall::Unready);
    if binding.spec.is_divided() {
        hold_shares(binding, &pending, copies, losers)
    } else {
        hold_copies(binding, &pending, copies, losers)
    }
}

/// A whole copy stays for every cluster that gains one, and in any case until some other copy can stand in for it.
fn hold_copies(
    binding: &Binding,
    pending: &[Awaited],
    copies: &Copies,
    losers: &[&WorkSummary],
) -> BTreeMap<String, Hold> {
    let others: Option<Vec<_>> = binding.spec.clusters.iter().map(|target| awaited(binding, copies, target)).collect();
    let nearest = others.and_then(|all| all.into_iter().min_by_key(|other| other.shortfall != Shortfall::Unready));
    let hold = |work: &&WorkSummary| {
        let matters = |awaited: &&Awaited| awaited.shortfall != Shortfall::Unready || work.serves();
        let awaited = pending.iter().chain(&nearest).find(matters)?.clone();
        let replicas = work.replicas.map(|has| has.min(binding.spec.replicas.unwrap_or(0)));
        Some((work.cluster().to_owned(), Hold { replicas, awaited }))
    };
    losers.iter().filter_map(hold).collect()
}

/// The losers keep, between them, as many replicas as the clusters that they wait for are to have. Ready ones first.
fn hold_shares(
    binding: &Binding,
    pending: &[Awaited],
    copies: &Copies,
    losers: &[&WorkSummary],
) -> BTreeMap<String, Hold> {
    let shares = shares_of(binding);
    let share_of = |work: &WorkSummary| i64::from(shares.get(work.cluster()).copied().unwrap_or(0));
    let has = |work: &WorkSummary| i64::from(work.replicas.unwrap_or(0));
    let reported = |work: &WorkSummary| work.ready().min(has(work));
    // One whose report may be out of date is kept like any other, but nothing is given up on the strength of it.
    let is_known = |work: &WorkSummary| copies.is_in_touch(work.cluster()) && (work.is_applied() || work.is_suspended);
    let ready = |work: &WorkSummary| if is_known(work) { reported(work) } else { 0 };
    let mut kept: Vec<_> = losers.iter().map(|work| (*work, share_of(work))).collect();
    kept.sort_by_key(|(work, share)| (is_known(work), Reverse(ready(work) - share), work.cluster()));

    let unapplied = pending.iter().filter(|awaited| awaited.shortfall != Shortfall::Unready);
    let unapplied: i64 = unapplied.map(|awaited| i64::from(awaited.share)).sum();
    let unready: i64 = pending.iter().map(|awaited| i64::from(awaited.share)).sum();
    let (mut covered, awaited): (_, BTreeMap<_, _>) = (0, pending.iter().map(|it| (&*it.cluster, it.share)).collect());
    for only_ready in [true, false] {
        for (work, keeps) in &mut kept {
            // A cluster that is itself waited for cannot stand in for its own share, and only with ready replicas.
            let own = awaited.get(work.cluster()).copied();
            let most = match own {
                _ if only_ready => ready(work),
                Some(_) => reported(work),
                None => has(work),
            };
            let needed = if work.serves() { unready } else { unapplied } - i64::from(own.unwrap_or(0));
            let more = (most - *keeps).min(needed - covered).max(0);
            *keeps += more;
            covered += if is_known(work) { more } else { 0 };
        }
    }
    let hold = |(work, keeps): (&WorkSummary, i64)| {
        let awaited = pending.iter().find(|awaited| awaited.cluster != work.cluster())?.clone();
        (keeps > share_of(work)).then(|| (work.cluster().into(), Hold { replicas: keeps.try_into().ok(), awaited }))
    };
    kept.into_iter().filter_map(hold).collect()
}

/// For break before make: a cluster that still runs what it is to give up.
pub fn still_running<'a>(moving: &Move, works: &'a [Arc<WorkSummary>]) -> Option<&'a str> {
    let runs_too_much = |work: &&Arc<WorkSummary>| match moving.from.get(work.cluster()) {
        Some(Some(kept)) => work.replicas > Some(*kept) || !work.has_shrunk(),
        Some(None) => true,
        None => false,
    };
    works.iter().find(runs_too_much).map(|work| work.cluster())
}
