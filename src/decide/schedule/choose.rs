//! Filter, score, select and assign, within one group of clusters.

use std::cmp::Reverse;

use super::{
    assign::{self, Division, Strategy},
    candidate::{self, Alarm, Candidate},
    plugin::Request,
    spread::Spread,
};
use crate::{
    api::{binding::TargetCluster, marks::AUTOSCALING},
    decide::nodes::fit::Demand,
};

pub const NO_CLUSTER_FIT: &str = "NoClusterFit";
pub const UNSCHEDULABLE: &str = "Unschedulable";

#[derive(Clone, Copy)]
pub struct Mode {
    /// Asked for by a rebalance.
    pub is_fresh: bool,
    /// No score can outvote Steady.
    pub is_firm: bool,
    pub is_same_placement: bool,
}

pub struct Choice {
    pub targets: Vec<TargetCluster>,
    /// Why it does not meet the spread constraints.
    pub caveat: Option<&'static str>,
}

/// The error is a condition's reason and message.
pub fn choose(request: &Request, mode: Mode, alarm: &mut Alarm) -> Result<Choice, (&'static str, String)> {
    let (spec, constraints) = (&request.binding.spec, &request.placement.spread_constraints);
    let strategy = if spec.replicas.is_some() { Strategy::of(request.placement) } else { Strategy::Duplicated };
    let is_static = matches!(Strategy::of(request.placement), Strategy::Static(_));
    let spreads = !constraints.is_empty() && !is_static;
    let mut candidates = candidate::filter(request, alarm).map_err(|why| (NO_CLUSTER_FIT, why))?;
    let follows_scores = strategy == Strategy::Aggregated && request.fleet.profile.is_some();
    let is_whole = spec.replicas.is_none() && !spec.components.is_empty();
    let picks_few = is_whole && request.placement.division().is_some();
    if spreads || follows_scores || picks_few {
        let mut rescore = Alarm::default();
        candidate::score(request, &mut candidates, mode.is_fresh, &mut rescore);
        alarm.set(rescore.0.filter(|_| !mode.is_firm));
    }

    let replicas = i64::from(spec.replicas.unwrap_or(0));
    let (mut chosen, mut spread): (Vec<_>, _) = ((0..candidates.len()).collect(), None);
    if spreads {
        // One replica will do for a share, but a duplicate needs them all.
        let needs = if strategy.counts_room() || is_whole { 1 } else { replicas };
        let needed = if strategy.counts_room() { replicas } else { 0 };
        let mut ranked = chosen;
        ranked.sort_by_cached_key(|index| candidates[*index].rank(mode.is_firm, needs));
        let mut roomy = ranked.clone();
        roomy.retain(|index| {
            (needed == 0 && !is_whole) || candidates[*index].assigned.is_some() || candidates[*index].room > 0
        });
        let spread = spread.insert(Spread::new(constraints, &candidates));
        let only_grows = mode.is_firm
            && mode.is_same_placement
            && spec.graceful_eviction_tasks.is_empty()
            && (1..needed).contains(&request.assigned.values().map(|assigned| i64::from(*assigned)).sum())
            && candidates.iter().filter(|candidate| candidate.assigned.is_some()).count() == request.assigned.len();
        chosen = spread.select(&roomy, mode.is_firm, only_grows, needed).ok_or_else(|| {
            match spread.select(&ranked, false, false, 0) {
                Some(_) if only_grows => {
                    (UNSCHEDULABLE, "within the spread constraints, it has no room to grow where it is".to_owned())
                }
                Some(_) => {
                    let full: Vec<_> = candidates.iter().filter(|it| needed > 0 || it.room == 0).collect();
                    let needs = shortages(request, &full, |it| (needed - it.capacity()).max(1));
                    (UNSCHEDULABLE, format!("no clusters within the spread constraints have room for it{needs}"))
                }
                None => (
                    NO_CLUSTER_FIT,
                    format!("the {} clusters that fit cannot meet the spread constraints", ranked.len()),
                ),
            }
        })?;
        if picks_few {
            // Each cluster runs all of it, so it gets no more of them than it has or the constraints ask for.
            let stays = |index: &usize| !mode.is_fresh && candidates[*index].assigned.is_some();
            chosen.sort_by_cached_key(|index| (!stays(index), candidates[*index].rank(mode.is_firm, needs)));
            let needed = spread.core(&chosen);
            chosen.retain(|index| stays(index) || needed.contains(index));
        }
        chosen.sort_unstable();
    } else if picks_few {
        chosen = pick_one(request, &candidates, mode)?;
    }
    let target = |index: usize, replicas| TargetCluster { name: candidates[index].member.name().into(), replicas };
    let mut caveat =
        (is_static && !constraints.is_empty()).then_some("static weights take no notice of spread constraints");
    let Some(count) = spec.replicas else {
        return Ok(Choice { targets: chosen.into_iter().map(|index| target(index, None)).collect(), caveat });
    };

    let division = Division {
        strategy,
        replicas: count,
        uid: request.binding.template_uid(),
        is_fresh: mode.is_fresh,
        is_same_placement: mode.is_same_placement,
        may_force: spec.graceful_eviction_tasks.is_empty(),
        follows_scores,
        is_autoscaled: request.binding.metadata.annotation(AUTOSCALING).is_some(),
    };
    let selected: Vec<&Candidate> = chosen.iter().map(|index| &candidates[*index]).collect();
    let divided = division.shares(&selected).map_err(|short| {
        let needs = shortages(request, &selected, |_| short);
        (UNSCHEDULABLE, format!("there is no room for {short} of its {count} replicas{needs}"))
    })?;
    let mut shares = vec![0; candidates.len()];
    chosen.iter().zip(divided).for_each(|(index, share)| shares[*index] = share);
    let is_met =
        |spread: &Spread, shares: &[i32]| spread.is_met_by(chosen.iter().copied().filter(|index| shares[*index] > 0));
    if let Some(spread) = spread.filter(|spread| !is_met(spread, &shares)) {
        let mut order: Vec<_> = chosen.clone();
        order.retain(|index| shares[*index] > 0 || (candidates[*index].is_open && candidates[*index].capacity() > 0));
        order.sort_by_key(|index| {
            (Reverse((shares[*index], candidates[*index].replicas())), candidates[*index].rank(true, 1))
        });
        let is_scaling_up = mode.is_same_placement
            && !mode.is_fresh
            && request.assigned.values().map(|assigned| i64::from(*assigned)).sum::<i64>() <= replicas;
        assign::seed(&mut shares, &candidates, &spread.core(&order), !is_scaling_up);
        caveat = (!is_met(&spread, &shares)).then_some("it has too few replicas to spare for the spread constraints");
    }
    let targets = chosen.iter().filter(|index| shares[**index] > 0).map(|index| target(*index, Some(shares[*index])));
    Ok(Choice { targets: targets.collect(), caveat })
}

/// Components cannot be divided, so a policy that divides gives them to one cluster. What runs stays until a rebalance.
fn pick_one(request: &Request, candidates: &[Candidate], mode: Mode) -> Result<Vec<usize>, (&'static str, String)> {
    let rules = if let Strategy::Static(rules) = Strategy::of(request.placement) { rules } else { &[] };
    let weights = assign::static_weights(rules, &Vec::from_iter(candidates));
    let is_unweighted = weights.iter().all(|weight| *weight <= 0);
    // It may have been placed before it was known to have components, when weights did not count.
    let stays = |index: &usize| mode.is_same_placement && !mode.is_fresh && candidates[*index].assigned.is_some();
    let allowed = (0..candidates.len()).filter(|index| is_unweighted || weights[*index] > 0 || stays(index));
    let (held, others): (Vec<_>, Vec<_>) = allowed.partition(|index| candidates[*index].assigned.is_some());
    if !held.is_empty() && !mode.is_fresh {
        return Ok(held);
    }
    let roomy = others.iter().filter(|index| candidates[**index].room > 0);
    let best = held
        .iter()
        .chain(roomy)
        .min_by_key(|index| (candidates[**index].tier, Reverse(weights[**index]), candidates[**index].rank(false, 1)));
    best.map(|index| vec![*index]).ok_or_else(|| {
        let full: Vec<_> = others.iter().map(|index| &candidates[*index]).collect();
        (UNSCHEDULABLE, format!("no cluster has room for all of its components{}", shortages(request, &full, |_| 1)))
    })
}

/// What each of a few clusters lacks for `short` more replicas.
fn shortages(request: &Request, candidates: &[&Candidate], short: impl Fn(&Candidate) -> i64) -> String {
    const NAMED: usize = 3;
    let demand = Demand::of(&request.binding.spec);
    let describe = |candidate: &&Candidate| {
        let (member, load) = (candidate.member, request.fleet.loads.0.get(candidate.member.name()));
        format!(
            "{} in {}",
            member.lack(&demand, load, member.room_for(&demand, load) + short(candidate)),
            member.name()
        )
    };
    let open = candidates.iter().filter(|candidate| candidate.is_open && !demand.unit.is_empty());
    let places: Vec<_> = open.take(NAMED).map(describe).collect();
    if places.is_empty() { String::new() } else { format!("; that takes up to {}", places.join(", or ")) }
}
