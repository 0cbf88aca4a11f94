//! Reads a member's metrics for the FederatedHPAs that ask, and reports them when they have changed.

use std::{collections::HashMap, sync::Arc, time::Duration};

use futures::{StreamExt, stream};
use serde_json::{Value, json};
use tokio::{
    sync::watch,
    time::{Instant, sleep_until},
};

use super::member::Member;
use crate::{
    api::{
        autoscaling::{Metric, MetricAnswer, MetricName, MetricQuestion, MetricReport, MetricType, Reading},
        json::items,
        names::execution_namespace,
        object::{decode, split_api_version},
        resource::{METRIC_REPORTS, POD_METRICS, PODS},
    },
    decide::autoscale::measure,
    runtime::{
        actors::Actors,
        client::{Client, Part, Selection},
        discovery::Catalog,
        error::{Error, Result},
        store::{Change, Store, no_terms},
        watch::start_watcher,
    },
};

/// As in Kubernetes.
const PERIOD: Duration = Duration::from_secs(15);
const RETRY: Duration = Duration::from_secs(1);
const IN_FLIGHT: usize = 8;
const CUSTOM: &str = "custom.metrics.k8s.io";

/// One watch serves all members.
#[derive(Clone)]
pub struct Reports {
    store: Arc<Store<MetricReport>>,
    asked: watch::Sender<()>,
}

impl Reports {
    /// An agent may see only its own `cluster`'s.
    pub fn watching(actors: &Actors, hub: &Client, cluster: Option<&str>) -> Self {
        let asked = watch::Sender::new(());
        let bell = asked.clone();
        let store = Store::new(&METRIC_REPORTS, decode, no_terms, move |change: Change<MetricReport>| {
            if change.new.is_some_and(|report| !report.is_answered() || change.old.is_none()) {
                bell.send_replace(());
            }
        });
        let namespace = cluster.map(execution_namespace).unwrap_or_default();
        start_watcher(actors, hub, Selection::all(&METRIC_REPORTS).within(&namespace), store.clone());
        Self { store, asked }
    }
}

pub async fn follow(member: Arc<Member>) {
    let Reports { store, asked } = &member.context.reports;
    let (mut asked, namespace) = (asked.subscribe(), execution_namespace(&member.name));
    // By a report's uid: the generation that was last measured, and when to measure again.
    let mut due = HashMap::<String, (i64, Instant)>::new();
    loop {
        asked.mark_unchanged();
        let (mut known, mut waiting) = (std::mem::take(&mut due), Vec::new());
        for report in store.within(&namespace) {
            match known.remove_entry(&report.metadata.uid) {
                Some((uid, (generation, at))) if generation == report.metadata.generation && Instant::now() < at => {
                    due.insert(uid, (generation, at));
                }
                _ => waiting.push(member.clone().answer(report)),
            }
        }
        due.extend(stream::iter(waiting).buffer_unordered(IN_FLIGHT).collect::<Vec<_>>().await);
        let next = due.values().map(|(_, at)| *at).min();
        tokio::select! {
            _ = asked.changed() => {}
            () = sleep_until(next.unwrap_or_else(Instant::now)), if next.is_some() => {}
        }
    }
}

impl Member {
    async fn answer(self: Arc<Self>, report: Arc<MetricReport>) -> (String, (i64, Instant)) {
        let (meta, question) = (&report.metadata, &report.spec);
        let all_failed = |error: Error| vec![measure::failed(error.to_string()); question.metrics.len()];
        let readings = self.read(question).await.unwrap_or_else(all_failed);
        let mut compared = question.metrics.iter().zip(&report.status.readings).zip(&readings);
        let mut wait = PERIOD;
        if !report.is_answered() || compared.any(|((metric, old), new)| measure::is_news(metric, old, new)) {
            let patch = json!({"status": MetricAnswer { observed_generation: Some(meta.generation), readings }});
            if let Err(error) = self.context.reports.store.patch(&self.context.hub, meta, Part::Status, patch).await {
                tracing::debug!(cluster = self.name, %error, "cannot report metrics");
                wait = if error.is_race() { RETRY } else { PERIOD };
            }
        }
        (meta.uid.clone(), (meta.generation, Instant::now() + wait))
    }

    async fn read(&self, question: &MetricQuestion) -> Result<Vec<Reading>> {
        let (client, catalog) = self.reach().await?;
        let pods =
            client.list(&Selection::all(&PODS).within(&question.namespace).with_labels(&question.selector)).await?;
        let mut readings = Vec::new();
        for metric in &question.metrics {
            readings.push(match samples(client, &catalog, question, metric).await {
                Ok(list) => measure::reading(metric, &pods, items(&list["items"]), client.now()),
                Err(error) if error.code() == Some(404) => measure::failed(format!("no metrics API has it ({error})")),
                Err(error) => measure::failed(error.to_string()),
            });
        }
        Ok(readings)
    }
}

async fn samples(member: &Client, catalog: &Catalog, question: &MetricQuestion, metric: &Metric) -> Result<Value> {
    let get = async |[group, version]: [&str; 2], path: &[&str], parameters: &[(&str, &str)]| {
        member
            .get_segments(&[&["apis", group, version, "namespaces", &question.namespace], path].concat(), parameters)
            .await
    };
    let has_v1beta2 = catalog.versions.contains_key(&format!("{CUSTOM}/v1beta2"));
    let (custom, pods) =
        ([CUSTOM, if has_v1beta2 { "v1beta2" } else { "v1beta1" }], ("labelSelector", &*question.selector));
    let series = |metric: &MetricName| measure::selector_text(metric.selector.as_ref());
    match metric {
        Metric { type_: MetricType::Pods, pods: Some(it), .. } => {
            get(custom, &["pods", "*", &it.metric.name], &[pods, ("metricLabelSelector", &series(&it.metric))]).await
        }
        Metric { type_: MetricType::Object, object: Some(it), .. } => {
            let (object, series) = (&it.described_object, series(&it.metric));
            let served = catalog.find_any_version(split_api_version(object.api_version()).0, &object.kind);
            let kind = &served.ok_or_else(|| format!("the member has no kind {}", object.kind))?.resource;
            let plural = format!("{}.{}", kind.plural, kind.group());
            let path = match (kind.group(), &*kind.kind) {
                // As in Kubernetes, it is the autoscaler's own namespace, whichever is named.
                ("", "Namespace") => vec!["metrics", &it.metric.name],
                _ => vec![plural.trim_end_matches('.'), &object.name, &it.metric.name],
            };
            get(custom, &path, &[("metricLabelSelector", &series)]).await
        }
        Metric { type_: MetricType::External, external: Some(it), .. } => {
            get(["external.metrics.k8s.io", "v1beta1"], &[&it.metric.name], &[("labelSelector", &series(&it.metric))])
                .await
        }
        _ => get([POD_METRICS.group(), POD_METRICS.version()], &[&POD_METRICS.plural], &[pods]).await,
    }
}
