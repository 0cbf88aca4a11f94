//! What holds of every placement, over seeded random fleets and policies.

use std::collections::HashSet;

use fastrand::Rng;

use super::{spread::groups_of, tests::*, *};
use crate::{
    api::placement::{SpreadConstraint, SpreadField},
    decide::{
        edges::Edges,
        fixtures::{binding, divided, merged},
    },
};

const SEEDS: u64 = 1500;

fn random_fleet(random: &mut Rng) -> Fleet {
    let count = random.usize(1..8);
    Fleet::of((0..count).map(|_| {
        let zones: Vec<_> = (0..random.u8(1..3)).map(|_| random.u8(..4).to_string()).collect();
        let traits = json!({"spec": {"provider": random.u8(..2).to_string(), "region": random.u8(..3).to_string(), "zones": zones}});
        merged(merged(room(random.i64(0..12)), traits), if random.u8(..8) == 0 { tainted("NoSchedule") } else { json!({}) })
    }))
}

fn random_binding(random: &mut Rng, fields: &[&str]) -> Binding {
    let strategies = [json!({}), weighted(&[("a", 1), ("b", 2), ("c", 2)]), dynamic(), dynamic(), aggregated()];
    let mut placement = random.choice(strategies).unwrap();
    let mut constraints = vec![("cluster", random.i64(1..4), 0)];
    for field in fields {
        if random.bool() {
            constraints.push((field, random.i64(1..3), 0));
        }
    }
    constraints.iter_mut().for_each(|(_, min, max)| *max = *min + random.i64(0..3));
    if random.u8(..4) > 0 {
        placement = merged(placement, spread(&constraints));
    }
    binding(
        json!({"spec": {"placement": placement, "replicas": random.i32(1..25), "resource": {"uid": random.u32(..).to_string()}}}),
    )
}

/// Each case has been placed once on another fleet, so that it starts from clusters that may no longer suit it.
fn cases() -> impl Iterator<Item = (u64, Fleet, Binding, Rng)> {
    (0..SEEDS).map(|seed| {
        let mut random = Rng::with_seed(seed);
        let mut binding = random_binding(&mut random, &["region", "zone", "provider"]);
        if random.bool() {
            random_fleet(&mut random).schedule(&mut binding);
            binding.metadata.annotations.clear();
            binding.spec.replicas = Some(random.i32(1..25));
        }
        (seed, random_fleet(&mut random), binding, random)
    })
}

fn meets(constraints: &[SpreadConstraint], members: &[&Arc<ClusterInfo>]) -> bool {
    let regions = constraints.iter().find(|constraint| constraint.spread_by_field == Some(SpreadField::Region));
    constraints.iter().all(|constraint| {
        let needed_by_regions = regions.filter(|_| constraint.is_by_cluster()).and_then(|regions| regions.min_groups);
        let groups: HashSet<_> = members.iter().flat_map(|member| groups_of(constraint, member)).collect();
        (constraint.min_groups..=constraint.max_groups.max(needed_by_regions)).contains(&Some(groups.len() as i64))
    })
}

#[test]
fn replicas_add_up_and_constraints_are_met_or_the_reason_is_given() {
    let mut outcomes = [0; 3];
    for (seed, fleet, mut binding, _) in cases() {
        let before = binding.clone();
        let scheduling = fleet.schedule(&mut binding);
        let (spec, placement) = (&binding.spec, binding.spec.placement.as_ref().unwrap());
        let Scheduling::Placed { caveat, .. } = scheduling else {
            assert!(matches!(&scheduling, Scheduling::Failed { message, .. } if !message.is_empty()), "seed {seed}");
            assert_eq!(binding, before, "seed {seed}");
            outcomes[0] += 1;
            continue;
        };
        outcomes[1 + usize::from(caveat.is_some())] += 1;
        let copies = if placement.division().is_some() { 1 } else { spec.clusters.len() as i32 };
        assert_eq!(shares_of(&binding).values().sum::<i32>(), spec.replicas.unwrap() * copies, "seed {seed}");
        let used: Vec<_> = fleet.members.iter().filter(|member| spec.targets(member.name())).collect();
        assert!(caveat.is_some() || meets(&placement.spread_constraints, &used), "seed {seed}");
        for member in used {
            let growth = shares_of(&binding)[member.name()] - shares_of(&before).get(member.name()).unwrap_or(&0);
            assert!(
                !Strategy::of(placement).counts_room() || i128::from(growth) * 1000 <= member.free.get("pods"),
                "seed {seed}"
            );
            assert!(member.spec.taints.is_empty() || before.spec.targets(member.name()), "seed {seed}");
        }
    }
    assert!(outcomes.iter().all(|count| *count > 100), "{outcomes:?}");
}

#[test]
fn the_order_of_clusters_does_not_matter_and_scheduling_again_changes_nothing() {
    for (seed, mut fleet, mut first, mut random) in cases() {
        let mut second = first.clone();
        let scheduling = fleet.schedule(&mut first);
        random.shuffle(&mut fleet.members);
        assert_eq!((fleet.schedule(&mut second), &second), (scheduling.clone(), &first), "seed {seed}");
        assert_eq!((fleet.schedule(&mut second).is_placed(), &second), (scheduling.is_placed(), &first), "seed {seed}");
    }
}

/// A replica that places only such bindings does not watch the other shards'.
#[test]
fn other_bindings_change_only_a_placement_that_weighs_clusters() {
    let (mut unweighed, mut changed) = (0, 0);
    for (seed, mut fleet, mut alone, mut random) in cases() {
        let mut crowded = alone.clone();
        fleet.schedule(&mut alone);
        for _ in 0..5 {
            let cluster = fleet.members[random.usize(..fleet.members.len())].name();
            let other = Edges::of(&divided(&[(cluster, random.i32(1..9))]));
            fleet.loads.shift(None, Some(&other));
        }
        fleet.schedule(&mut crowded);
        assert!(weighs_clusters(&alone.spec) || alone == crowded, "seed {seed}");
        unweighed += u32::from(!weighs_clusters(&alone.spec));
        changed += u32::from(alone != crowded);
    }
    assert!(unweighed > 100 && changed > 100, "{unweighed} {changed}");
}

#[test]
fn with_dynamic_weights_scaling_up_takes_from_no_cluster() {
    let mut scaled = 0;
    for (seed, fleet, mut binding, mut random) in cases() {
        let placement = binding.spec.placement.clone().unwrap();
        if Strategy::of(&placement).counts_room() && fleet.schedule(&mut binding).is_placed() {
            let before = binding.clone();
            binding.spec.replicas = binding.spec.replicas.map(|replicas| replicas + random.i32(1..9));
            scaled += u32::from(fleet.schedule(&mut binding).is_placed());
            let after = shares_of(&binding);
            assert!(
                shares_of(&before).iter().all(|(name, assigned)| after.get(name) >= Some(assigned)),
                "seed {seed}: {before:?} to {after:?}"
            );
        }
    }
    assert!(scaled > 200, "{scaled}");
}

#[test]
fn a_spread_by_cluster_and_region_is_found_whenever_there_is_one() {
    for seed in 0..SEEDS {
        let mut random = Rng::with_seed(seed);
        let (fleet, mut binding) = (random_fleet(&mut random), random_binding(&mut random, &["region"]));
        let placement = binding.spec.placement.as_mut().unwrap();
        placement.replica_scheduling = None;
        let open: Vec<_> = fleet.members.iter().filter(|member| member.spec.taints.is_empty()).collect();
        let subset = |bits: u32| {
            open.iter().enumerate().filter(|(at, _)| bits >> at & 1 == 1).map(|(_, member)| *member).collect::<Vec<_>>()
        };
        let exists = (1..1 << open.len()).any(|bits| meets(&placement.spread_constraints, &subset(bits)));
        assert_eq!(fleet.schedule(&mut binding).is_placed(), exists, "seed {seed}");
    }
}
