//! What the scheduler makes of every cluster for one binding, for people to read.

use std::collections::BTreeMap;

use super::{
    candidate,
    choose::Mode,
    fleet::{ClusterInfo, Snapshot},
    groups_to_try,
    plugin::{Filter, Request, Verdict},
    profile, shares_of, tiers,
};
use crate::{api::binding::Binding, decide::nodes::fit::Demand};

pub struct Assessment<'a> {
    pub member: &'a ClusterInfo,
    pub verdict: Verdict,
    pub filter: Option<&'static Filter>,
    /// Each already multiplied by its weight. A cluster that was filtered out has none.
    pub scores: BTreeMap<String, i32>,
    /// How many more replicas fit, if it is a workload.
    pub room: Option<i64>,
    /// What it would take to fit one, if none does.
    pub lack: Option<String>,
}

/// For the group of clusters that is in use. Also returns each score's name and what it means.
pub fn assess<'a>(binding: &Binding, fleet: Snapshot<'a>) -> (Vec<Assessment<'a>>, BTreeMap<String, &'static str>) {
    let Some(placement) = &binding.spec.placement else { return Default::default() };
    let (assigned, demand) = (shares_of(binding), Demand::of(&binding.spec));
    let in_use: Vec<_> =
        fleet.members.iter().filter(|member| assigned.contains_key(member.name())).map(|member| &**member).collect();
    let group =
        groups_to_try(binding, placement, &in_use, Mode { is_fresh: false, is_firm: true, is_same_placement: true })[0];
    let request = Request { binding, placement, tiers: tiers(placement, group), assigned: &assigned, fleet };
    let assess = |(member, (_, verdict, filter)): (&'a std::sync::Arc<ClusterInfo>, _)| {
        let load = fleet.loads.0.get(member.name());
        let room = (!demand.unit.is_empty()).then(|| member.room_for(&demand, load));
        let lack = (room == Some(0)).then(|| member.lack(&demand, load, 1));
        Assessment { member, verdict, filter, scores: BTreeMap::new(), room, lack }
    };
    let mut all: Vec<_> = fleet.members.iter().zip(candidate::verdicts(&request)).map(assess).collect();
    let mut passed: Vec<_> =
        all.iter_mut().filter(|one| one.verdict.admits(assigned.contains_key(one.member.name()))).collect();
    let (members, mut legend): (Vec<_>, _) = (passed.iter().map(|one| one.member).collect(), BTreeMap::new());
    for weighted in profile::weights(fleet.profile) {
        let name = format!("{} {}", weighted.scorer.name, weighted.argument).trim_end().to_owned();
        for (one, value) in passed.iter_mut().zip((weighted.scorer.score)(&request, &members, weighted.argument).values)
        {
            *one.scores.entry(name.clone()).or_default() += value * weighted.weight;
        }
        legend.insert(name, weighted.scorer.description);
    }
    (all, legend)
}
