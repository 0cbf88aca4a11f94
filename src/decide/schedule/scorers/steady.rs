use crate::decide::schedule::{
    fleet::Site,
    plugin::{Request, Scorer, Scores},
};

pub static PLUGIN: Scorer =
    Scorer { name: "Steady", description: "Prefers the clusters that the workload is in.", default_weight: 1, score };

fn score(request: &Request, sites: &[&Site], _: &str) -> Scores {
    sites.iter().map(|site| if request.holds(site) { 100 } else { 0 }).collect()
}
