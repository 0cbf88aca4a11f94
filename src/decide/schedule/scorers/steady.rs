use crate::decide::schedule::{
    fleet::ClusterInfo,
    plugin::{Request, Scorer, Scores},
};

pub static PLUGIN: Scorer =
    Scorer { name: "Steady", description: "Prefers the clusters that the workload is in.", default_weight: 1, score };

fn score(request: &Request, members: &[&ClusterInfo], _: &str) -> Scores {
    members.iter().map(|member| if request.holds(member) { 100 } else { 0 }).collect()
}
