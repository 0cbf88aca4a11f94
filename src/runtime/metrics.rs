//! What /metrics shows. Names and labels are public, so they cannot change.

use prometheus_client::{
    metrics::{counter::Counter, family::Family, gauge::Gauge},
    registry::Registry,
};

type Labels<const N: usize> = [(&'static str, &'static str); N];

pub struct Metrics {
    registry: Registry,
    passes: Family<Labels<2>, Counter>,
    depths: Family<Labels<1>, Gauge>,
    shards: Family<Labels<1>, Gauge>,
    preemptions: Family<Labels<1>, Counter>,
    evictions: Family<Labels<1>, Counter>,
}

impl Default for Metrics {
    fn default() -> Self {
        let mut registry = Registry::with_prefix("fairlead");
        let (passes, depths, shards) = (Family::default(), Family::default(), Family::default());
        registry.register("passes", "Passes by queue and result: done, conflict, error or panic", passes.clone());
        registry.register(
            "queue_depth",
            "Keys that await or are in a pass, apart from those that are failing",
            depths.clone(),
        );
        registry.register("shards_held", "Shards that this replica serves, by role", shards.clone());
        let preemptions = Family::default();
        registry.register("policy_preemptions", "Claims taken from another policy, by result", preemptions.clone());
        let evictions = Family::default();
        registry.register("evictions", "Evictions begun, by reason", evictions.clone());
        Self { registry, passes, depths, shards, preemptions, evictions }
    }
}

impl Metrics {
    pub fn count_pass(&self, queue: &'static str, result: &'static str) {
        self.passes.get_or_create(&[("queue", queue), ("result", result)]).inc();
    }

    pub fn count_preemption(&self, result: &'static str) {
        self.preemptions.get_or_create(&[("result", result)]).inc();
    }

    pub fn count_eviction(&self, reason: &'static str) {
        self.evictions.get_or_create(&[("reason", reason)]).inc();
    }

    pub fn queue_depth(&self, queue: &'static str) -> Gauge {
        self.depths.get_or_create(&[("queue", queue)]).clone()
    }

    pub fn set_shards_held(&self, role: &'static str, count: usize) {
        self.shards.get_or_create(&[("role", role)]).set(count as i64);
    }

    pub fn render(&self) -> String {
        let mut text = String::new();
        // Writing to a String cannot fail.
        let _ = prometheus_client::encoding::text::encode(&mut text, &self.registry);
        text
    }
}
