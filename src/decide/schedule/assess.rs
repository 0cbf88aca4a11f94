//! What the scheduler makes of every cluster for one binding, for people to read.

use std::collections::BTreeMap;

use super::{
    candidate,
    choose::Mode,
    fleet::{Site, Snapshot},
    groups_to_try, held_by,
    plugin::{Filter, Request, Verdict},
    profile, tiers,
};
use crate::{api::binding::Binding, decide::capacity};

pub struct Assessment<'a> {
    pub site: &'a Site,
    pub verdict: Verdict,
    pub filter: Option<&'static Filter>,
    /// Each already multiplied by its weight. A cluster that was filtered out has none.
    pub scores: BTreeMap<String, i32>,
    /// How many more replicas fit, if it is a workload.
    pub room: Option<i64>,
}

/// For the group of clusters that is in use. Also returns each score's name and what it means.
pub fn assess<'a>(binding: &Binding, fleet: Snapshot<'a>) -> (Vec<Assessment<'a>>, BTreeMap<String, &'static str>) {
    let Some(placement) = &binding.spec.placement else { return Default::default() };
    let (held, unit) = (held_by(binding), capacity::unit_with_pods(&binding.spec));
    let in_use: Vec<_> = fleet.sites.iter().filter(|site| held.contains_key(site.name())).map(|site| &**site).collect();
    let group =
        groups_to_try(binding, placement, &in_use, Mode { is_fresh: false, is_firm: true, is_same_placement: true })[0];
    let request = Request { binding, placement, tiers: tiers(placement, group), held: &held, fleet };
    let assess = |(site, (_, verdict, filter)): (&'a std::sync::Arc<Site>, _)| {
        let room = (!unit.is_empty()).then(|| site.room_for(&unit, fleet.loads.0.get(site.name())));
        Assessment { site, verdict, filter, scores: BTreeMap::new(), room }
    };
    let mut all: Vec<_> = fleet.sites.iter().zip(candidate::verdicts(&request)).map(assess).collect();
    let mut passed: Vec<_> =
        all.iter_mut().filter(|one| one.verdict.admits(held.contains_key(one.site.name()))).collect();
    let (sites, mut legend): (Vec<_>, _) = (passed.iter().map(|one| one.site).collect(), BTreeMap::new());
    for weighted in profile::weights(fleet.profile) {
        let name = format!("{} {}", weighted.scorer.name, weighted.argument).trim_end().to_owned();
        for (one, value) in passed.iter_mut().zip((weighted.scorer.score)(&request, &sites, weighted.argument).values) {
            *one.scores.entry(name.clone()).or_default() += value * weighted.weight;
        }
        legend.insert(name, weighted.scorer.description);
    }
    (all, legend)
}
