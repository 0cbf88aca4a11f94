use crate::decide::schedule::{
    fleet::ClusterInfo,
    plugin::{Scorer, Scores},
};

pub static PLUGIN: Scorer = Scorer {
    name: "ResourceAllocatableCPU",
    description: "Prefers the clusters whose nodes offer the most CPU.",
    default_weight: 0,
    score: |_, members, _| by_allocatable("cpu", members),
};

pub fn by_allocatable(resource: &str, members: &[&ClusterInfo]) -> Scores {
    let amounts: Vec<_> = members.iter().map(|member| member.allocatable.get(resource).copied()).collect();
    let (least, most) = (amounts.iter().flatten().min().unwrap_or(&0), amounts.iter().flatten().max().unwrap_or(&0));
    let score = |amount: &Option<i128>| match (amount, most - least) {
        (None, _) => 0,
        (Some(_), 0) => 100,
        (Some(amount), span) => ((200 * (amount - least) - 100 * span) / span) as i32,
    };
    amounts.iter().map(score).collect()
}
