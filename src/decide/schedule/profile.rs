//! Which scorers count, and how much.

use super::{
    plugin::Scorer,
    scorers::{self, steady},
};
use crate::api::scoring::{Profile, ProfileMode};

pub struct Weighted<'a> {
    pub scorer: &'static Scorer,
    pub argument: &'a str,
    pub weight: i32,
}

fn is_steady(name: &str) -> bool {
    name == steady::PLUGIN.name
}

/// Whether Steady is one vote among others. By default it comes before them all.
pub fn lets_scores_move(profile: &Profile) -> bool {
    profile.spec.mode == ProfileMode::Exact || profile.spec.scorers.iter().any(|listed| is_steady(&listed.name))
}

pub fn weights(profile: Option<&Profile>) -> Vec<Weighted<'_>> {
    let listed = profile.map_or(&[][..], |profile| &profile.spec.scorers);
    let is_additive = profile.is_none_or(|profile| profile.spec.mode == ProfileMode::Additive);
    let mut all = Vec::new();
    for &scorer in scorers::ALL {
        let own: Vec<_> = listed.iter().filter(|listed| listed.name == scorer.name).collect();
        if own.is_empty() && is_additive {
            all.push(Weighted { scorer, argument: "", weight: scorer.default_weight });
        }
        // To prefer wherever it is not would keep a workload moving for ever.
        let lowest = if is_steady(scorer.name) { 0 } else { -10 };
        all.extend(own.iter().map(|one| Weighted {
            scorer,
            argument: one.score.as_deref().unwrap_or_default(),
            weight: one.weight.clamp(lowest, 10),
        }));
    }
    all.retain(|weighted| weighted.weight != 0);
    all
}

pub fn faults(profile: &Profile) -> Vec<String> {
    let known: Vec<_> = scorers::ALL.iter().map(|scorer| scorer.name).collect();
    let unknown = profile.spec.scorers.iter().enumerate().filter(|(_, listed)| !known.contains(&listed.name.as_str()));
    unknown
        .map(|(index, _)| format!("spec.scorers[{index}].name: is ignored, since it is none of {}", known.join(", ")))
        .collect()
}

impl Weighted<'_> {
    pub fn is_steady(&self) -> bool {
        is_steady(self.scorer.name)
    }
}
