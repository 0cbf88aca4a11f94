//! CronFederatedHPA: counts and bounds that follow the clock.

use super::{autoscaling::TargetReference, object::Object};

pub type CronAutoscaler = Object<CronSpec, CronStatus>;

objects! {
    pub struct CronSpec {
        /// A FederatedHPA, or a template that has a scale subresource.
        pub scale_target_ref: TargetReference,
        /// What to set, and when.
        #[serde_with(skip_apply)]
        #[schemars(length(max = 100))]
        pub rules: Vec<CronRule>,
    }

    pub struct CronRule {
        /// Its name in the status.
        #[schemars(length(min = 1, max = 32))]
        pub name: String,
        /// Minute, hour, day of the month, month and day of the week, as in a CronJob.
        #[schemars(length(max = 1000))]
        pub schedule: String,
        /// A template's new count.
        #[schemars(range(min = 0))]
        pub target_replicas: Option<i32>,
        /// A FederatedHPA's new minReplicas.
        #[schemars(range(min = 1))]
        pub target_min_replicas: Option<i32>,
        /// A FederatedHPA's new maxReplicas.
        #[schemars(range(min = 1))]
        pub target_max_replicas: Option<i32>,
        /// While true, it does not run. What it misses is not made up for.
        #[schemars(extend("default" = false))]
        pub suspend: Option<bool>,
        /// A name such as Europe/Paris. Unset means UTC.
        pub time_zone: Option<String>,
        /// How many runs that succeeded the status keeps.
        #[schemars(range(min = 1, max = 32), extend("default" = 3))]
        pub successful_history_limit: Option<i32>,
        /// How many that failed.
        #[schemars(range(min = 0, max = 32), extend("default" = 3))]
        pub failed_history_limit: Option<i32>,
    }

    pub struct CronStatus {
        /// One for each rule.
        pub execution_histories: Vec<RuleHistory>,
    }

    pub struct RuleHistory {
        /// The rule.
        pub rule_name: String,
        /// When it runs next.
        #[schemars(extend("format" = "date-time"))]
        pub next_execution_time: Option<String>,
        /// The latest comes first.
        pub successful_executions: Vec<Success>,
        /// The latest comes first.
        pub failed_executions: Vec<Failure>,
    }

    pub struct Success {
        /// When it was due.
        #[schemars(extend("format" = "date-time"))]
        pub schedule_time: String,
        /// When it ran.
        #[schemars(extend("format" = "date-time"))]
        pub execution_time: String,
        /// The count that it set.
        pub applied_replicas: Option<i32>,
        /// The maxReplicas that it set.
        pub applied_max_replicas: Option<i32>,
        /// The minReplicas that it set.
        pub applied_min_replicas: Option<i32>,
    }

    pub struct Failure {
        /// When it was due.
        #[schemars(extend("format" = "date-time"))]
        pub schedule_time: String,
        /// When it ran.
        #[schemars(extend("format" = "date-time"))]
        pub execution_time: String,
        /// Why it failed.
        pub message: String,
    }
}
