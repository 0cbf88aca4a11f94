use crate::decide::schedule::{
    fleet::ClusterInfo,
    plugin::{Request, Scorer, Scores},
};

pub static PLUGIN: Scorer = Scorer {
    name: "Balance",
    description: "Prefers the clusters with the fewest other bindings.",
    default_weight: 1,
    score,
};

/// The counts change with every binding, which must not wake all the others.
const LOOK_AGAIN: i64 = 60;

fn score(request: &Request, members: &[&ClusterInfo], _: &str) -> Scores {
    let loads = &request.fleet.loads.0;
    let others = |name: &str, bindings: i64| bindings - i64::from(request.assigned.contains_key(name));
    let most = loads.iter().map(|(name, load)| others(name, load.bindings)).max().unwrap_or(0);
    let score =
        |member: &&ClusterInfo| match loads.get(member.name()).map_or(0, |load| others(member.name(), load.bindings)) {
            ..=0 => 100,
            count => (2 * ((50 * most - 100 * count) / most)) as i32,
        };
    Scores { look_again: Some(request.fleet.now + LOOK_AGAIN), ..members.iter().map(score).collect() }
}
