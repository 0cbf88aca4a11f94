//! The clusters that pass the filters, each with its score and its room.

use std::{cmp::Reverse, collections::BTreeMap};

use super::{
    filters,
    fleet::ClusterInfo,
    memory::Memory,
    plugin::{Filter, Request, Verdict},
    profile, weighs_clusters,
};
use crate::{
    api::{names::fnv1a, time::Seconds},
    decide::{aggregate::finished_copy, nodes::fit::Demand},
};

#[derive(Clone, Debug)]
pub struct Candidate<'a> {
    pub member: &'a ClusterInfo,
    pub tier: usize,
    /// The replicas that it has, if the workload is there.
    pub assigned: Option<i32>,
    pub is_open: bool,
    /// How many more replicas fit, if the placement goes by that.
    pub room: i64,
    pub score: i32,
    /// Breaks ties: fixed for one workload, and different from one to the next.
    pub lot: u32,
}

impl Candidate<'_> {
    pub fn replicas(&self) -> i32 {
        self.assigned.unwrap_or(0)
    }

    pub fn capacity(&self) -> i64 {
        self.room + i64::from(self.replicas())
    }

    /// Lower is better. `is_firm` puts the clusters that hold the workload before any score.
    pub fn rank(&self, is_firm: bool, needs: i64) -> impl Ord + use<> {
        let holds = self.assigned.is_some();
        (
            !(is_firm && holds),
            self.tier,
            !holds && self.room < needs,
            Reverse(self.score),
            !holds,
            Reverse(self.capacity()),
            self.lot,
        )
    }
}

/// The earliest of the times at which plugins want another look.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Alarm(pub Option<Seconds>);

impl Alarm {
    pub fn set(&mut self, time: impl Into<Option<Seconds>>) {
        self.0 = self.0.into_iter().chain(time.into()).min();
    }
}

/// Each cluster's strongest verdict, and the filter that gave it.
pub fn verdicts<'a>(
    request: &'a Request<'a>,
) -> impl Iterator<Item = (&'a ClusterInfo, Verdict, Option<&'static Filter>)> {
    let judges: Vec<_> = filters::ALL.iter().filter_map(|filter| Some((*filter, (filter.prepare)(request)?))).collect();
    let is_job = request.binding.template().is("batch", "Job");
    request.fleet.members.iter().map(move |member| {
        if is_job && request.holds(member) && finished_copy(request.binding, member.name()).is_some() {
            return (&**member, Verdict::Closed("done with its share"), None);
        }
        let mut strongest = (Verdict::Fits, None);
        for (filter, judge) in &judges {
            match (judge(member), strongest.0) {
                (verdict @ Verdict::Refused(_), _) => return (&**member, verdict, Some(*filter)),
                (Verdict::Fits, _) | (_, Verdict::Closed(_)) => {}
                (verdict, _) => strongest = (verdict, Some(*filter)),
            }
        }
        (&**member, strongest.0, strongest.1)
    })
}

/// In the order of their names.
pub fn filter<'a>(request: &'a Request<'a>, alarm: &mut Alarm) -> Result<Vec<Candidate<'a>>, String> {
    let (demand, seed) = (Demand::of(&request.binding.spec), fnv1a(request.binding.template_uid().as_bytes()));
    let (goes_by_room, unusable) =
        (weighs_clusters(&request.binding.spec), Memory::of(&request.binding.metadata).unusable);
    let (mut fitting, mut refusals) = (Vec::with_capacity(request.fleet.members.len()), BTreeMap::<_, usize>::new());
    for (member, verdict, _) in verdicts(request) {
        let assigned = request.assigned.get(member.name()).copied();
        match verdict {
            Verdict::Refused(reason) | Verdict::Closed(reason) if !verdict.admits(assigned.is_some()) => {
                *refusals.entry(reason).or_default() += 1
            }
            _ => {
                if let (Verdict::FitsUntil(time), Some(_)) = (verdict, assigned) {
                    alarm.set(time);
                }
                let load = request.fleet.loads.0.get(member.name());
                let room = if goes_by_room { member.room_for(&demand, load) } else { 0 };
                let room = (room - unusable.get(member.name()).map_or(0, |count| i64::from(*count))).max(0);
                let (tier, is_open) = (request.tier_of(member).unwrap_or(0), !matches!(verdict, Verdict::Closed(_)));
                let lot = (seed ^ fnv1a(member.name().as_bytes())).wrapping_mul(0x9e37_79b1);
                fitting.push(Candidate { member, tier, assigned, is_open, room, score: 0, lot });
            }
        }
    }
    if fitting.is_empty() {
        let reasons: Vec<_> = refusals.iter().map(|(reason, count)| format!("{count} {reason}")).collect();
        let reasons = if reasons.is_empty() { "none has joined".into() } else { reasons.join(", ") };
        return Err(format!("no cluster fits: {reasons}"));
    }
    fitting.sort_by_key(|candidate| candidate.member.name());
    Ok(fitting)
}

/// A placement that is made afresh owes nothing to Steady.
pub fn score(request: &Request, candidates: &mut [Candidate], is_fresh: bool, alarm: &mut Alarm) {
    let members: Vec<_> = candidates.iter().map(|candidate| candidate.member).collect();
    for weighted in
        profile::weights(request.fleet.profile).iter().filter(|weighted| !(is_fresh && weighted.is_steady()))
    {
        let scores = (weighted.scorer.score)(request, &members, weighted.argument);
        candidates
            .iter_mut()
            .zip(scores.values)
            .for_each(|(candidate, value)| candidate.score += value * weighted.weight);
        alarm.set(scores.look_again);
    }
}
