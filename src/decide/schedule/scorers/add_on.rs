use std::collections::HashMap;

use crate::api::time;
use crate::decide::schedule::{
    fleet::ClusterInfo,
    plugin::{Request, Scorer, Scores},
};

pub static PLUGIN: Scorer = Scorer {
    name: "AddOn",
    description: "Takes a score that an outside tool reports in a ClusterScore.",
    default_weight: 0,
    score,
};

/// If several report the same score for a cluster, the one whose name sorts first counts.
fn score(request: &Request, members: &[&ClusterInfo], name: &str) -> Scores {
    let (mut reported, mut expiries) = (HashMap::new(), Vec::new());
    for report in request.fleet.scores {
        let Some(score) = report.spec.scores.iter().find(|score| score.name == name) else { continue };
        let expiry = report.spec.valid_until.as_deref().map(|until| time::parse(until).unwrap_or_default());
        if expiry.is_none_or(|expiry| request.fleet.now < expiry) {
            reported.entry(report.spec.cluster_name.as_str()).or_insert(score.value.clamp(-100, 100));
            expiries.extend(expiry);
        }
    }
    let values = members.iter().map(|member| reported.get(member.name()).copied().unwrap_or(0)).collect();
    Scores { values, look_again: expiries.into_iter().min() }
}
