//! The metrics, and the dashboards and alerts that are made of them, as a real Prometheus sees them.

use std::{
    collections::BTreeSet,
    path::{Path, PathBuf},
};

use serde_json::{Value, json};

use crate::harness::{collector::Collector, eventually, objects::*, prometheus::Prometheus, world::World};

fn chart(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("charts/fairlead").join(path)
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().unwrap().iter()
}

/// Each panel's PromQL, and whether it asks for exemplars.
fn panel_queries() -> Vec<(String, bool)> {
    let mut queries = Vec::new();
    for file in chart("dashboards").read_dir().unwrap() {
        let dashboard: Value = std::fs::read_to_string(file.unwrap().path()).unwrap().parse().unwrap();
        let panels = items(&dashboard["panels"]).filter(|panel| panel["datasource"]["type"] != "tempo");
        let before = queries.len();
        queries.extend(panels.flat_map(|panel| items(&panel["targets"])).map(|target| {
            (target["expr"].as_str().unwrap().replace("$__rate_interval", "5m"), target["exemplar"] == true)
        }));
        assert!(queries.len() > before, "{} has no PromQL", dashboard["title"]);
    }
    queries
}

/// What each alert looks at: its expression without the threshold, or the series whose absence it reports.
fn alert_queries() -> Vec<String> {
    let rules: Value = serde_saphyr::from_str(&std::fs::read_to_string(chart("rules/alerts.yaml")).unwrap()).unwrap();
    let watched = |rule: &Value| {
        let expression = rule["expr"].as_str().unwrap().trim();
        let series = expression.strip_prefix("absent");
        series.unwrap_or_else(|| expression.rsplit_once(['<', '>']).expect(expression).0).to_owned()
    };
    items(&rules["groups"]).flat_map(|group| items(&group["rules"])).map(watched).collect()
}

fn exposition(world: &World) -> String {
    world.ask("a", "/metrics").1.as_str().unwrap().into()
}

fn series(world: &World) -> BTreeSet<String> {
    let text = exposition(world);
    text.lines().filter(|line| !line.starts_with('#')).map(|line| line.split(' ').next().unwrap().into()).collect()
}

#[test]
fn the_runbook_has_an_entry_for_each_alert() {
    let (rules, runbook) =
        (std::fs::read_to_string(chart("rules/alerts.yaml")).unwrap(), include_str!("../../docs/guides/runbook.md"));
    let alerts: Vec<_> = rules.lines().filter_map(|line| line.trim().strip_prefix("- alert: ")).collect();
    let missing: Vec<_> = alerts.iter().filter(|alert| !runbook.contains(&format!("`{alert}`"))).collect();
    assert!(!alerts.is_empty() && missing.is_empty(), "{missing:?}");
}

/// `.ci/run` has promtool run those cases.
#[test]
fn each_alert_has_a_case_in_which_it_fires_and_one_in_which_it_does_not() {
    let [rules, cases] = [include_str!("../../charts/fairlead/rules/alerts.yaml"), include_str!("alerts.yaml")]
        .map(|text| serde_saphyr::from_str::<Value>(text).unwrap());
    let alerts = items(&rules["groups"]).flat_map(|group| items(&group["rules"]));
    let wanted = alerts.flat_map(|rule| [true, false].map(|fires| (rule["alert"].as_str(), fires)));
    let cases = items(&cases["tests"]).flat_map(|test| items(&test["alert_rule_test"]));
    let covered = cases.map(|case| (case["alertname"].as_str(), case["exp_alerts"][0].is_object()));
    assert_eq!(BTreeSet::from_iter(covered), BTreeSet::from_iter(wanted));
}

#[test]
fn every_query_has_data_and_no_series_comes_with_an_object() {
    let (world, collector) = (World::joined(1), Collector::start());
    let flags = ["--cluster-status-update-frequency=1s"];
    world.launch_with("a", &flags, &[("OTEL_EXPORTER_OTLP_ENDPOINT", &collector.url)]);
    world.expect_ready("a", true);
    world.await_clusters();
    world.settle();
    let prometheus = Prometheus::scraping(&world, &["a"], &chart("rules/alerts.yaml"));
    let alerts = std::fs::read_to_string(chart("rules/alerts.yaml")).unwrap().matches("- alert: ").count();
    eventually("the alerts' health", vec![json!("ok"); alerts], || prometheus.health_of_rules());

    eventually("the cluster's gauge", true, || exposition(&world).contains("unhealthy_copies{cluster=\"member1\"} 0"));
    let when_empty = series(&world);
    fill(&world);
    assert_eq!(series(&world), when_empty);
    for (parts, count) in [
        (["policy_applies_total", "created"], 28),
        (["scheduling_results_total", "Success"], 24),
        (["scheduling_results_total", "NoClusterFit"], 4),
        (["fairlead_clusters", "\"ready\""], 1),
        (["shard_handovers_total", "applier"], 64),
        // The namespaces have Works too.
        (["propagation_seconds_count", "applied"], 28),
    ] {
        assert_eq!(world.metric("a", &parts), count, "{parts:?}");
    }
    the_manual_lists_every_metric(&world);
    for parts in [["unhealthy_copies", "member1"], ["findings", "\"Unhealthy"], ["findings", "NotScheduled"]] {
        eventually(parts[1], 4, || world.metric("a", &parts));
    }

    let panels = panel_queries();
    for query in panels.iter().map(|(query, _)| query.clone()).chain(alert_queries()) {
        // A quantile of nothing is NaN.
        eventually(&query, true, || prometheus.values(&query).iter().any(|value| value.is_finite()));
    }
    let linked: Vec<_> = panels.iter().filter(|(_, has_exemplars)| *has_exemplars).collect();
    assert!(!linked.is_empty());
    for (query, _) in linked {
        eventually(&format!("an exemplar of {query} that the collector has"), true, || {
            let ids = prometheus.exemplars(query);
            collector.spans().iter().any(|span| ids.contains(&span.trace))
        });
    }

    let alert = r#"ALERTS{alertname="FairleadClusterNotReady"}"#;
    assert!(prometheus.values(alert).is_empty());
    world.fleet.processes.kill("member1");
    eventually(alert, [1.0], || prometheus.values(alert));
}

/// Four namespaces, each with six objects that are placed and one that cannot be.
fn fill(world: &World) {
    for _ in 0..4 {
        let space = world.space();
        space.create(policy("settings", "ConfigMap", &[]).with(selecting(
            &(0..5).map(|index| selector(&format!("ConfigMap/settings-{index}"))).collect::<Vec<_>>(),
        )));
        space.create(policy("web", "Deployment/web", &[]));
        space.create(policy("lost", "Deployment/lost", &[9]));
        (0..5).for_each(|index| drop(space.create(config_map(&format!("settings-{index}"), "value"))));
        ["web", "lost"].iter().for_each(|name| drop(space.create(deployment(name, 1))));
        (0..5).for_each(|index| space.expect_data(&format!("settings-{index}"), json!(["value"])));
        space.expect_replicas("web", json!([1]));
        space.expect("ResourceBinding/lost-deployment", "/status/conditions/type=Scheduled/reason", "NoClusterFit");
    }
    world.settle();
}

fn the_manual_lists_every_metric(world: &World) {
    let text = exposition(world);
    let served = text.lines().filter_map(|line| line.strip_prefix("# TYPE ")?.split(' ').next());
    let rows =
        include_str!("../../docs/reference/observability.md").lines().filter(|line| line.starts_with("| `fairlead_"));
    let listed = rows.map(|row| row.split('`').nth(1).unwrap().trim_end_matches("_total"));
    assert_eq!(BTreeSet::from_iter(listed), BTreeSet::from_iter(served));
}
