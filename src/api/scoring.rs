//! Fairlead's own kinds: SchedulingProfile, which weighs the scorers, and ClusterScore, which feeds one of them.

use super::object::Object;

pub type Profile = Object<ProfileSpec>;
pub type ClusterScore = Object<ClusterScoreSpec>;

choices! {
    pub enum ProfileMode { #[default] Additive, Exact }
}

objects! {
    pub struct ProfileSpec {
        /// Additive starts from the default weights. Exact uses only the scorers listed.
        #[serde(default)]
        pub mode: ProfileMode,
        /// The scorers' weights. To list Steady, or to leave it out in Exact mode, lets scores move workloads.
        #[schemars(length(max = 64))]
        pub scorers: Vec<ScorerWeight>,
        /// After scores have moved a workload, they do not move it again for one to two times this long.
        #[serde(default = "default_hold_seconds")]
        #[schemars(range(min = 1))]
        pub hold_seconds: i32,
    }

    pub struct ScorerWeight {
        /// The scorer, such as Steady, Balance or AddOn.
        pub name: String,
        /// For AddOn, the name of the score in the clusters' ClusterScores.
        pub score: Option<String>,
        /// What its scores are multiplied by. Zero turns it off.
        #[schemars(range(min = -10, max = 10))]
        pub weight: i32,
    }

    pub struct ClusterScoreSpec {
        /// The cluster.
        pub cluster_name: String,
        /// Its scores.
        #[serde_with(skip_apply)]
        pub scores: Vec<NamedScore>,
        /// When they stop counting. Unset means never.
        #[schemars(extend("format" = "date-time"))]
        pub valid_until: Option<String>,
    }

    pub struct NamedScore {
        /// The name by which a profile asks for it.
        pub name: String,
        /// Higher is better.
        #[schemars(range(min = -100, max = 100))]
        pub value: i32,
    }
}

fn default_hold_seconds() -> i32 {
    20
}
