//! Finding, seeing and mending trouble with only the hub's kubeconfig.

mod act;
mod look;
mod tenants;
mod verdict;

use serde_json::{Value, json};

use crate::harness::{
    eventually,
    objects::*,
    world::{Space, World, shared},
};

const WEB: &str = "Deployment/web";

/// The exit code, and all that it printed.
fn run(world: &World, space: &Space, line: &str) -> (i32, String) {
    let output = world.command(&line.split(' ').chain(["-n", &space.namespace]).collect::<Vec<_>>());
    (output.status.code().unwrap(), String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
}

/// Waits until a command prints all of these parts, and returns its exit code.
#[track_caller]
fn expect_said(world: &World, space: &Space, line: &str, parts: &[&str]) -> i32 {
    let mut code = 0;
    eventually(line, "as expected".to_owned(), || {
        let text;
        (code, text) = run(world, space, line);
        if parts.iter().all(|part| text.contains(part)) { "as expected".into() } else { text }
    });
    code
}

/// The causes that `status` has for the namespace, as `stuck` and `suspended`.
#[track_caller]
pub fn expect_causes(world: &World, space: &Space, expected: Value) {
    eventually("the causes", expected, || {
        let status: Value = run(world, space, "status -ojson").1.parse().unwrap();
        let causes =
            |list: &str| status[list].as_array().unwrap().iter().map(|it| it["cause"].clone()).collect::<Value>();
        json!([causes("stuck"), causes("suspended")])
    });
}

/// Members whose workload controllers are real.
fn world_with_pods(members: usize) -> World {
    let world = World::with_pods(members);
    world.start("a", &["--cluster-status-update-frequency=1s", "--cluster-failure-threshold=1s"]);
    for member in &world.members {
        world.hub.expect(&format!("Cluster/{}", member.name), "/status/nodeSummary/readyNum", 1);
    }
    world
}

fn image(name: &str) -> Value {
    spec(json!({"template": {"spec": {"containers": [{"name": "app", "image": name}]}}}))
}
