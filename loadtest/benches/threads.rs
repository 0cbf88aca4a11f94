//! Times a burst of passes on one worker thread and on more, against a hub in memory: `cargo bench --bench threads`.

#![allow(unused, reason = "the benchmark needs only workers and passes")]

// Built here, so that none of them has to be public.
#[path = "../../src/api/mod.rs"]
mod api;
#[path = "../../src/decide/mod.rs"]
mod decide;
#[path = "../../src/interpreter/mod.rs"]
mod interpreter;
#[path = "../src/objects.rs"]
mod objects;
#[path = "../../src/pass/mod.rs"]
mod pass;
#[path = "../../src/runtime/mod.rs"]
mod runtime;
#[path = "../../src/inspect/sandbox.rs"]
mod sandbox;
#[path = "../src/unlike.rs"]
mod unlike;
#[path = "../../src/inspect/view.rs"]
mod view;

use std::{
    num::NonZeroU32,
    sync::Arc,
    time::{Duration, Instant},
};

use api::{
    object::ObjectKey,
    resource::{CLUSTERS, POLICIES, WORKS},
    shard::shard_of_template,
};
use decide::skip::Skips;
use interpreter::Interpreter;
use pass::Pass;
use runtime::{
    actors::Actors,
    client::Rate,
    queue::{Backoff, Job, Lane},
    workers::{RetryLimits, Workers},
};
use sandbox::Sandbox;
use serde_json::{Value, json};
use tokio::sync::Semaphore;
use view::View;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const TEMPLATES: u32 = 4000;
const MEMBERS: [&str; 2] = ["east", "west"];
const RUNS: usize = 7;
const PASSES_IN_FLIGHT: usize = 32;

fn hub(templates: &[Value]) -> Sandbox<'static> {
    let mut view = View::default();
    let ready = json!({"type": "Ready", "status": "True", "reason": "", "message": "", "lastTransitionTime": ""});
    let apis = json!([{"groupVersion": "apps/v1", "resources": [{"name": "deployments", "kind": "Deployment"}]}]);
    for name in MEMBERS {
        view.insert(json!({
            "apiVersion": CLUSTERS.api_version, "kind": CLUSTERS.kind, "metadata": {"name": name},
            "spec": {"syncMode": "Push"}, "status": {"conditions": [ready], "apiEnablements": apis},
        }));
    }
    view.insert(json!({
        "apiVersion": POLICIES.cluster.api_version, "kind": POLICIES.cluster.kind, "metadata": {"name": "all", "uid": "u"},
        "spec": {
            "resourceSelectors": [{"apiVersion": "apps/v1", "kind": "Deployment"}],
            "placement": {"replicaScheduling": {"replicaSchedulingType": "Divided", "replicaDivisionPreference": "Weighted"}},
        },
    }));
    let interpreter = Interpreter::of(Vec::new(), Vec::new(), None);
    let hub = Sandbox::of(&view, Skips::default(), interpreter, Box::new(|_, _| true), 1_800_000_000);
    templates.iter().for_each(|template| hub.add_template(template));
    hub
}

/// Until every template has been claimed, bound, placed and given its Works.
async fn burst(threads: usize, templates: &[Value]) -> Duration {
    let (hub, ended) = (Arc::new(hub(templates)), Arc::new(Semaphore::new(0)));
    let (actors, _stop) = Actors::with_threads(threads).group();
    let workers = Workers::for_threads(threads, "templates", PASSES_IN_FLIGHT, shard_of_template);
    templates.iter().for_each(|template| workers.add(ObjectKey::of(template), Lane::Live));
    let backoff = Backoff { base: Duration::from_millis(5), max: Duration::from_secs(1) };
    let limits = RetryLimits { backoff, rate: Rate { per_second: 100.0, burst: NonZeroU32::MIN } };
    let (shared, count, began) = ((hub.clone(), ended.clone()), TEMPLATES, Instant::now());
    workers.start(&actors, limits, move |job: Job<ObjectKey>| {
        let (hub, ended) = shared.clone();
        async move {
            let result = async { Pass::begin(&*hub, &job.key).await?.run(&mut None).await }.await;
            ended.add_permits(1);
            result.map(|_| None)
        }
    });
    ended.acquire_many(count).await.unwrap().forget();
    let took = began.elapsed();
    assert_eq!(hub.server.objects(&WORKS, "").len(), templates.len() * MEMBERS.len());
    took
}

fn main() {
    let template = |index| {
        let mut template = objects::deployment(&format!("app-{index}"), None, 4, true);
        let head = json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"namespace": format!("team-{}", index % 20)}});
        json_patch::merge(&mut template, &head);
        template
    };
    let templates: Vec<_> = (0..TEMPLATES).map(template).collect();
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    let counts: Vec<_> = (0..).map(|power| 1 << power).take_while(|threads| *threads <= cores).collect();
    let mut times = vec![Vec::new(); counts.len()];
    // In turns, so that a machine whose speed drifts favours no count.
    for _ in 0..RUNS {
        for (threads, times) in counts.iter().zip(&mut times) {
            times.push(actix::System::new().block_on(burst(*threads, &templates)));
        }
    }
    times.iter_mut().for_each(|times| times.sort());
    println!("| worker threads | templates a second | against one |\n|---|---|---|");
    for (threads, own) in counts.iter().zip(&times) {
        let (median, alone) = (own[RUNS / 2].as_secs_f64(), times[0][RUNS / 2].as_secs_f64());
        println!("| {threads} | {:.0} | {:.2}× |", f64::from(TEMPLATES) / median, alone / median);
    }
}
