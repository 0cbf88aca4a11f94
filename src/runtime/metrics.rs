//! What /metrics shows. Names and labels are public, so they cannot change.
//!
//! Every label's value is a constant of the program, so the number of series does not grow with the fleet.

use std::time::{Duration, SystemTime};

use prometheus_client::{
    metrics::{
        counter::Counter, exemplar::HistogramWithExemplars, family::Family, gauge::Gauge,
        histogram::exponential_buckets,
    },
    registry::{Metric, Registry},
};

use crate::api::rollout::Phase;

type Labels<const N: usize> = [(&'static str, &'static str); N];
type Histogram = HistogramWithExemplars<[(&'static str, String); 1]>;

/// Series that differ in their labels' values.
pub struct Series<M, const N: usize> {
    labels: [&'static str; N],
    family: Family<Labels<N>, M, fn() -> M>,
}

impl<M: Clone, const N: usize> Series<M, N> {
    fn new(registry: &mut Registry, name: &str, labels: [&'static str; N], help: &str, make: fn() -> M) -> Self
    where
        Family<Labels<N>, M, fn() -> M>: Metric,
    {
        let family = Family::new_with_constructor(make);
        registry.register(name, help, family.clone());
        Self { labels, family }
    }

    pub fn of(&self, values: [&'static str; N]) -> M {
        self.family.get_or_create(&std::array::from_fn(|index| (self.labels[index], values[index]))).clone()
    }

    /// Shows a series at zero, since a rate over one that starts at one would miss the first.
    fn start(&self, values: [&'static str; N]) {
        self.of(values);
    }
}

impl<M: Clone> Series<M, 1> {
    fn starting_with(self, values: &[&'static str]) -> Self {
        values.iter().for_each(|value| self.start([value]));
        self
    }
}

impl<const N: usize> Series<Histogram, N> {
    pub fn observe(&self, values: [&'static str; N], took: Duration, trace_id: Option<String>) {
        let time = trace_id.is_some().then(SystemTime::now);
        self.of(values).observe(took.as_secs_f64(), trace_id.map(|id| [("trace_id", id)]), time);
    }
}

fn single<M: Metric + Clone + Default>(registry: &mut Registry, name: &str, help: &str) -> M {
    let metric = M::default();
    registry.register(name, help, metric.clone());
    metric
}

pub struct Metrics {
    registry: Registry,
    pub passes: Series<Counter, 2>,
    pub pass_time: Series<Histogram, 1>,
    pub queue_depth: Series<Gauge, 1>,
    pub queue_wait: Series<Histogram, 1>,
    pub retries: Series<Counter, 1>,
    pub propagation: Series<Histogram, 1>,
    pub matches: Series<Counter, 1>,
    pub applies: Series<Counter, 1>,
    pub preemptions: Series<Counter, 1>,
    pub schedules: Series<Counter, 1>,
    pub evictions: Series<Counter, 1>,
    pub rollouts: Series<Gauge, 1>,
    pub rollouts_stalled: Gauge,
    pub rollout_results: Series<Counter, 1>,
    pub drift_repairs: Counter,
    pub drifted_copies: Gauge,
    pub unhealthy_copies: Family<[(&'static str, String); 1], Gauge>,
    pub findings: Family<[(&'static str, String); 1], Gauge>,
    pub removals_held: Gauge,
    broken_promises: Series<Counter, 1>,
    pub requests: Series<Counter, 3>,
    pub request_time: Series<Histogram, 1>,
    pub shards_held: Series<Gauge, 1>,
    pub handovers: Series<Counter, 1>,
    pub clusters: Series<Gauge, 1>,
}

impl Default for Metrics {
    fn default() -> Self {
        let mut registry = Registry::with_prefix("fairlead");
        let (r, count, gauge) = (&mut registry, Counter::default, Gauge::default);
        // From a millisecond to over two minutes.
        let time = || Histogram::new(exponential_buckets(0.001, 2.5, 14));
        let metrics = Self {
            passes: Series::new(r, "passes", ["queue", "result"], "Passes: done, conflict, error or panic", count),
            pass_time: Series::new(r, "pass_duration_seconds", ["queue"], "How long a pass takes", time),
            queue_depth: Series::new(
                r,
                "queue_depth",
                ["queue"],
                "Keys that await or are in a pass, unless failing",
                gauge,
            ),
            queue_wait: Series::new(
                r,
                "queue_wait_seconds",
                ["queue"],
                "How long a woken key waits for its pass",
                time,
            ),
            retries: Series::new(r, "queue_retries", ["queue"], "Passes that follow a failed one", count),
            propagation: Series::new(
                r,
                "propagation_seconds",
                ["result"],
                "From hearing of a change to a member's answer",
                time,
            )
            .starting_with(&["applied", "failed"]),
            matches: Series::new(r, "policy_matches", ["result"], "Searches for a template's policy", count)
                .starting_with(&["matched", "unmatched"]),
            applies: Series::new(r, "policy_applies", ["result"], "Writes of a binding's spec", count)
                .starting_with(&["created", "updated", "error"]),
            preemptions: Series::new(r, "policy_preemptions", ["result"], "Claims taken from another policy", count)
                .starting_with(&["success", "error"]),
            schedules: Series::new(
                r,
                "scheduling_results",
                ["result"],
                "New placements, and new failures by reason",
                count,
            )
            .starting_with(&["Success", "NoClusterFit", "Unschedulable", "QuotaExceeded"]),
            evictions: Series::new(r, "evictions", ["reason"], "Evictions begun", count).starting_with(&[
                "TaintUntolerated",
                "ApplicationFailure",
                "Outscored",
                "Displaced",
            ]),
            rollouts: Series::new(r, "rollouts", ["phase"], "FleetRollouts, among this replica's templates", gauge)
                .starting_with(&Phase::ALL.map(Phase::name)),
            rollouts_stalled: single(r, "rollouts_stalled", "Those of them that will not go on without a person"),
            rollout_results: Series::new(
                r,
                "rollout_results",
                ["result"],
                "Rollouts that have ended or stopped",
                count,
            )
            .starting_with(&["completed", "failed", "aborted"]),
            drift_repairs: single(r, "drift_repairs", "Writes to a copy that undid drift"),
            drifted_copies: single(r, "drifted_copies", "Copies with drift that stays, among this replica's templates"),
            unhealthy_copies: single(
                r,
                "unhealthy_copies",
                "Copies that are not healthy, among this replica's templates",
            ),
            findings: single(r, "findings", "Workloads, clusters, namespaces and rollouts that are not fine"),
            removals_held: single(r, "removals_held", "Copies whose removal the deletion brake holds"),
            broken_promises: Series::new(
                r,
                "writes_withheld",
                ["role"],
                "Writes that would have broken a promise",
                count,
            )
            .starting_with(&crate::api::names::ROLES),
            requests: Series::new(
                r,
                "requests",
                ["server", "method", "result"],
                "Requests to the hub and to members",
                count,
            ),
            request_time: Series::new(r, "request_duration_seconds", ["server"], "How long a request takes", time),
            shards_held: Series::new(r, "shards_held", ["role"], "Shards that this replica serves", gauge),
            handovers: Series::new(r, "shard_handovers", ["role"], "Shards that this replica has been given", count),
            clusters: Series::new(r, "clusters", ["state"], "Clusters whose applier is this replica", gauge)
                .starting_with(&["ready", "not_ready"]),
            registry,
        };
        for server in ["hub", "member"] {
            metrics.request_time.start([server]);
            for method in ["GET", "POST", "PUT", "PATCH", "DELETE"] {
                for result in ["ok", "not_found", "conflict", "throttled", "refused", "server_error", "unreachable"] {
                    metrics.requests.start([server, method, result]);
                }
            }
        }
        metrics
    }
}

impl Metrics {
    pub fn add_queue(&self, queue: &'static str) {
        ["done", "conflict", "error", "panic"].into_iter().for_each(|result| self.passes.start([queue, result]));
        self.pass_time.start([queue]);
        self.queue_wait.start([queue]);
        self.retries.start([queue]);
    }

    /// For the check that runs before every write. Its error is the promise that would be broken, which is a bug.
    pub fn note_verdict(&self, role: &'static str, verdict: Result<(), &'static str>) {
        if let Err(promise) = verdict {
            tracing::error!(promise, "withholding a write that would break a promise");
            self.broken_promises.of([role]).inc();
        }
    }

    pub fn set_shards_held(&self, role: &'static str, count: usize) {
        let gained = count as i64 - self.shards_held.of([role]).set(count as i64);
        self.handovers.of([role]).inc_by(gained.max(0).unsigned_abs());
    }

    pub fn render(&self) -> String {
        let mut text = String::new();
        // Writing to a String cannot fail.
        let _ = prometheus_client::encoding::text::encode(&mut text, &self.registry);
        text
    }
}
