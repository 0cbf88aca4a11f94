//! Traces, as a collector gets them from two processes: the engine's over gRPC, and the applier's over HTTP.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::TcpListener,
    time::{Duration, Instant},
};

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Value, json};

use crate::harness::{
    collector::{Collector, Span},
    eventually,
    objects::*,
    world::{Space, World},
};

/// Each replica is named after its role.
const REPLICAS: [(&str, &str); 2] = [("decision-engine", "grpc"), ("applier", "http/protobuf")];

/// An empty endpoint turns traces off.
fn start(world: &World, endpoint: &str) {
    for (role, protocol) in REPLICAS {
        let variables = [
            ("OTEL_EXPORTER_OTLP_ENDPOINT", endpoint),
            ("OTEL_EXPORTER_OTLP_PROTOCOL", protocol),
            ("OTEL_EXPORTER_OTLP_HEADERS", "tenant=shop"),
            ("OTEL_EXPORTER_OTLP_COMPRESSION", "gzip"),
            // Longer than any test, so that whatever waits for a collector fails.
            ("OTEL_EXPORTER_OTLP_TIMEOUT", "600000"),
            ("OTEL_BSP_SCHEDULE_DELAY", "50"),
            ("RUST_LOG", "warn,fairlead=debug"),
        ];
        world.launch_with(role, &[&format!("--roles={role}"), "--log-format=json"], &variables);
    }
    REPLICAS.iter().for_each(|(role, _)| world.expect_ready(role, true));
    world.settle();
}

fn stop(world: &World) {
    for (role, _) in REPLICAS {
        let began = Instant::now();
        world.stop(role);
        assert!(began.elapsed() < Duration::from_secs(15), "{role} took {:?} to end", began.elapsed());
    }
}

#[test]
fn a_change_is_one_trace_and_costs_nothing_more() {
    let (world, collector) = (World::joined(1), Collector::start());
    start(&world, "");
    world.await_clusters();
    let space = world.space();
    ["ConfigMap", "Deployment", "Secret"]
        .iter()
        .for_each(|kind| drop(space.create(policy(&kind.to_lowercase(), kind, &[]))));
    space.create(config_map("settings", "first"));
    await_settings(&world, &space, "first");
    let untraced = writes_of_an_edit(&world, &space, "untraced");
    assert_eq!(untraced.get("hub PATCH works/"), Some(&1), "{untraced:?}");

    let restart = writes_during(&world, || {
        stop(&world);
        start(&world, &collector.url);
    });
    assert_eq!(restart, BTreeMap::new(), "turning traces on wrote something");
    assert_eq!(writes_of_an_edit(&world, &space, "traced"), untraced);

    let trace = a_deployment_is_followed_there_and_back(&world, &space, &collector);
    assert_eq!(Vec::from_iter(collector.header("tenant")), ["grpc shop", "http/protobuf shop"]);
    assert!(collector.header("grpc-encoding").contains("grpc gzip"));
    assert!(collector.header("content-encoding").contains("http/protobuf gzip"));
    logs_carry_the_id(&world, &trace);
    exemplars_name_traces_that_were_sent(&world, &collector);
    a_pipeline_gets_the_change_that_it_made_and_no_later_one(&world, &space, &collector);
    a_refused_secret_is_a_failed_span_without_its_content(&space, &collector);
    a_removal_has_its_reason(&space, &collector);
    stop(&world);
    a_broken_collector_holds_nothing_up(&world, &space);
}

fn a_removal_has_its_reason(space: &Space, collector: &Collector) {
    space.create(config_map("brief", "hub"));
    space.expect_data("brief", json!(["hub"]));
    space.delete("ConfigMap/brief");
    for (name, reason) in [("remove copy", "TemplateDeleted"), ("delete copy", "WorkDeleted")] {
        let says_why = |span: &Span| span.name == name && span.attribute("fairlead.reason") == reason;
        eventually(&format!("the span {name}"), true, || collector.spans().iter().any(says_why));
    }
}

fn await_settings(world: &World, space: &Space, value: &str) {
    space.expect_data("settings", json!([value]));
    let binding = "ResourceBinding/settings-configmap";
    space.expect(binding, "/status/schedulerObservedGeneration", space.read(binding, "/metadata/generation"));
    space.expect(binding, "/status/conditions/type=FullyApplied/status", "True");
    world.settle();
}

/// As the servers count them.
fn writes_during(world: &World, act: impl FnOnce()) -> BTreeMap<String, u64> {
    let before = world.writes();
    act();
    let mut made = BTreeMap::new();
    for ((server, before), after) in ["hub", "member"].iter().zip(before).zip(world.writes()) {
        made.extend(
            after.iter().map(|(what, count)| (format!("{server} {what}"), count - before.get(what).unwrap_or(&0))),
        );
    }
    made.retain(|_, count| *count > 0);
    made
}

fn writes_of_an_edit(world: &World, space: &Space, value: &str) -> BTreeMap<String, u64> {
    writes_during(world, || {
        space.patch("ConfigMap/settings", data(value));
        await_settings(world, space, value);
    })
}

/// Each span of a trace, as the names from the root down to it. A parent that was not sent shows as its id.
fn paths(spans: &[Span], trace: &str) -> BTreeSet<String> {
    fn path(spans: &[Span], span: &Span) -> String {
        let name = format!("{} {}", span.attribute("fairlead.server"), span.name).trim().to_owned();
        match spans.iter().find(|parent| parent.id == span.parent && parent.trace == span.trace) {
            Some(parent) => format!("{} > {name}", path(spans, parent)),
            None if span.parent.is_empty() => name,
            None => format!("{} > {name}", span.parent),
        }
    }
    spans.iter().filter(|span| span.trace == trace).map(|span| path(spans, span)).collect()
}

#[track_caller]
fn expect_paths(collector: &Collector, trace: &str, expected: &[&str]) {
    eventually("the trace's missing and present spans", Ok(()), || {
        let present = paths(&collector.spans(), trace);
        let missing: Vec<_> = expected.iter().filter(|path| !present.contains(**path)).collect();
        if missing.is_empty() { Ok(()) } else { Err((missing, present)) }
    });
}

/// The trace that a template's Work was last written for.
fn last_trace(world: &World, template: &str) -> String {
    let works = world.hub.within("karmada-es-member1").list("Work");
    let work = works.iter().find(|work| work["spec"]["workload"]["manifests"][0]["metadata"]["name"] == template);
    let note = work.unwrap()["metadata"]["annotations"]["fairlead.dev/change"].as_str().unwrap();
    note.parse::<Value>().unwrap()["parent"].as_str().unwrap().split('-').nth(1).unwrap().into()
}

fn a_deployment_is_followed_there_and_back(world: &World, space: &Space, collector: &Collector) -> String {
    space.create(deployment("web", 2));
    space.expect("ResourceBinding/web-deployment", "/status/conditions/type=FullyApplied/status", "True");
    space.roll_out(1, "web", 2);
    space.expect("Deployment/web", "/status/readyReplicas", 2);
    world.settle();
    let trace = last_trace(world, "web");
    let expected = [
        "propagate > watch",
        "propagate > queue wait",
        "propagate > claim",
        "propagate > schedule",
        "propagate > hub POST resourcebindings",
        "propagate > hub PATCH deployments",
        "propagate > render",
        "propagate > hub POST works",
        "propagate > apply > watch",
        "propagate > apply > queue wait",
        "propagate > apply > member POST deployments",
        "propagate > apply > hub PATCH works",
        "propagate > follow copy > hub PATCH works",
        "propagate > follow copy > healthy",
        "propagate > status back > hub PATCH resourcebindings",
        "propagate > status back > hub PATCH deployments",
    ];
    expect_paths(collector, &trace, &expected);

    let spans = collector.spans();
    let about_web = spans.iter().filter(|span| span.attribute("fairlead.object").contains("web"));
    assert_eq!(BTreeSet::from_iter(about_web.map(|span| &span.trace)), [&trace].into(), "{spans:#?}");
    let spans: Vec<_> = spans.iter().filter(|span| span.trace == trace).collect();
    assert_eq!(spans.iter().filter(|span| span.parent.is_empty()).count(), 1);
    assert!(spans.iter().all(|span| span.began <= span.ended && span.failure.is_none()), "{spans:#?}");
    let first = |name: &str| spans.iter().filter(|span| span.name == name).min_by_key(|span| span.began).unwrap();
    let stages = ["watch", "queue wait", "claim", "schedule", "render", "POST works", "POST deployments"];
    assert!(stages.map(|name| first(name).began).is_sorted(), "{spans:#?}");
    for (pass, (role, protocol)) in ["propagate", "apply"].map(first).into_iter().zip(REPLICAS) {
        let process = world.fleet.processes.id(role).unwrap().to_string();
        let sender = [pass.protocol, pass.attribute("process.pid"), pass.attribute("service.name")];
        assert_eq!(sender, [protocol, &process, "fairlead"]);
        assert_eq!(pass.attribute("fairlead.namespace"), space.namespace);
    }
    let asked = ["trace", "deploy/web", "-n", &space.namespace, "--trace-url=https://traces.example/{}"];
    assert!(world.succeed(&asked).ends_with(&format!("https://traces.example/{trace}\n")));
    trace
}

fn logs_carry_the_id(world: &World, trace: &str) {
    for ((role, _), resource) in REPLICAS.into_iter().zip(["resourcebindings", "deployments"]) {
        let log = world.log(role);
        let lines: Vec<Value> = log.lines().map(|line| line.parse().expect(line)).collect();
        assert!(lines.iter().any(|line| line["span"]["trace_id"] == trace && line["resource"] == resource), "{log}");
        assert!(!log.contains("opentelemetry"), "the exporter complained: {log}");
    }
}

fn exemplars_name_traces_that_were_sent(world: &World, collector: &Collector) {
    for (role, metric) in [
        ("decision-engine", "fairlead_pass_duration_seconds"),
        ("decision-engine", "fairlead_request_duration_seconds"),
        ("applier", "fairlead_pass_duration_seconds"),
        ("applier", "fairlead_propagation_seconds"),
    ] {
        let (_, text) = world.ask(role, "/metrics");
        let buckets = text.as_str().unwrap().lines().filter(|line| line.starts_with(metric));
        let ids: Vec<_> = buckets.filter_map(|line| line.split("trace_id=\"").nth(1)?.split('"').next()).collect();
        assert!(!ids.is_empty(), "{metric} of {role} has no exemplar");
        ids.iter().for_each(|id| eventually(id, true, || collector.spans().iter().any(|span| span.trace == *id)));
    }
}

fn a_pipeline_gets_the_change_that_it_made_and_no_later_one(world: &World, space: &Space, collector: &Collector) {
    let edit = |value: &str, traceparent: &str| {
        let annotated = json!({"metadata": {"annotations": {"traceparent": traceparent}}});
        space.patch("ConfigMap/settings", data(value).with(annotated));
        await_settings(world, space, value);
        last_trace(world, "settings")
    };
    let (pipeline, step) = ("0af7651916cd43dd8448eb211c80319c", "b7ad6b7169203331");
    let traceparent = format!("00-{pipeline}-{step}-01");
    assert_eq!(edit("deployed", &traceparent), pipeline);
    expect_paths(collector, pipeline, &[&format!("{step} > propagate > apply > hub PATCH works")]);
    assert_ne!(edit("by hand", &traceparent), pipeline);

    let unsampled = "4bf92f3577b34da6a3ce929d0e0e4736";
    assert_eq!(edit("unsampled", &format!("00-{unsampled}-{step}-00")), unsampled);
    let next = edit("malformed", "not a traceparent");
    assert_ne!(next, pipeline);
    expect_paths(collector, &next, &["propagate > apply > hub PATCH works"]);
    assert_eq!(paths(&collector.spans(), unsampled), BTreeSet::new());
}

fn a_refused_secret_is_a_failed_span_without_its_content(space: &Space, collector: &Collector) {
    let (content, member) = ("correct-horse-battery", space.member(1));
    let encoded = BASE64_STANDARD.encode(content);
    let secret = |name: &str| object("Secret", name).with(data(&encoded));
    let rule = json!({"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["secrets"]});
    let quoting =
        json!({"expression": "object.metadata.name != 'refused'", "messageExpression": "string(object.data.key)"});
    let rules = json!({"matchConstraints": {"resourceRules": [rule]}, "validations": [quoting]});
    member.create(object("ValidatingAdmissionPolicy", "quote").with(spec(rules)));
    let binding = json!({"policyName": "quote", "validationActions": ["Deny"]});
    member.create(object("ValidatingAdmissionPolicyBinding", "quote").with(spec(binding)));
    eventually("the member's refusal, which quotes the Secret", true, || {
        let (status, reply) = member.call("POST", &format!("{}?dryRun=All", member.path("Secret")), &secret("refused"));
        status != 201 && reply.to_string().contains(&encoded)
    });

    ["accepted", "refused"].iter().for_each(|name| drop(space.create(secret(name))));
    space.expect_copies("Secret/accepted", "/data/key", json!([encoded]));
    let is_of = |span: &Span, template: &str| span.attribute("fairlead.object").contains(template);
    eventually("the failed apply", true, || {
        collector.spans().iter().any(|span| span.name == "apply" && is_of(span, "refused") && span.failure.is_some())
    });
    // A quick member's answer is reported by the pass that sent the Work, and a slow one's by a later pass.
    for template in ["accepted", "refused"] {
        eventually(&format!("the status of {template}"), true, || {
            let spans = collector.spans();
            let mut writes = spans.iter().filter(|span| span.name == "PATCH resourcebindings");
            writes.any(|write| {
                spans.iter().any(|pass| pass.id == write.parent && is_of(pass, template) && pass.failure.is_none())
            })
        });
    }
    assert!(!collector.was_sent(content) && !collector.was_sent(&encoded));
    space.delete("Secret/refused");
    space.expect_gone("ResourceBinding/refused-secret");
}

fn a_broken_collector_holds_nothing_up(world: &World, space: &Space) {
    for hangs in [true, false] {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        listener.set_nonblocking(true).unwrap();
        start(world, &format!("http://{}", listener.local_addr().unwrap()));
        let (mut calls, mut unanswered) = (0, Vec::new());
        let edit = |value: String| {
            space.patch("ConfigMap/settings", data(&value));
            space.expect_data("settings", json!([value]));
        };
        edit(format!("before {hangs}"));
        eventually("whether the collector was called twice", true, || {
            if let Ok((socket, _)) = listener.accept() {
                calls += 1;
                unanswered.extend(hangs.then_some(socket));
            }
            calls >= REPLICAS.len()
        });
        (0..5).for_each(|count| edit(format!("after {count}")));
        stop(world);
    }
}
