use crate::decide::schedule::{
    fleet::Site,
    plugin::{Scorer, Scores},
};

pub static PLUGIN: Scorer = Scorer {
    name: "ResourceAllocatableCPU",
    description: "Prefers the clusters whose nodes offer the most CPU.",
    default_weight: 0,
    score: |_, sites, _| by_allocatable("cpu", sites),
};

pub fn by_allocatable(resource: &str, sites: &[&Site]) -> Scores {
    let amounts: Vec<_> = sites.iter().map(|site| site.allocatable.get(resource).copied()).collect();
    let (least, most) = (amounts.iter().flatten().min().unwrap_or(&0), amounts.iter().flatten().max().unwrap_or(&0));
    let score = |amount: &Option<i128>| match (amount, most - least) {
        (None, _) => 0,
        (Some(_), 0) => 100,
        (Some(amount), span) => ((200 * (amount - least) - 100 * span) / span) as i32,
    };
    amounts.iter().map(score).collect()
}
