//! Counters for /metrics.

use prometheus_client::{
    metrics::{counter::Counter, family::Family},
    registry::Registry,
};

type Labels<const N: usize> = [(&'static str, &'static str); N];

pub struct Metrics {
    registry: Registry,
    passes: Family<Labels<2>, Counter>,
}

impl Default for Metrics {
    fn default() -> Self {
        let (mut registry, passes) = (Registry::with_prefix("fairlead"), Family::default());
        registry.register("passes", "Passes by queue and result: done, conflict, error or panic", passes.clone());
        Self { registry, passes }
    }
}

impl Metrics {
    pub fn count_pass(&self, queue: &'static str, result: &'static str) {
        self.passes.get_or_create(&[("queue", queue), ("result", result)]).inc();
    }

    pub fn render(&self) -> String {
        let mut text = String::new();
        // Writing to a String cannot fail.
        let _ = prometheus_client::encoding::text::encode(&mut text, &self.registry);
        text
    }
}
