//! Switching a hub from Karmada, and back.

mod karmada;

use std::{
    collections::HashSet,
    process::{Command, Output, Stdio},
    sync::Arc,
};

use parking_lot::Mutex;
use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};

use self::karmada::{BINDING_ID, BINDINGS, LEASES, POLICY_ID, ROUTE};
use crate::harness::{
    eventually,
    guide::Terminal,
    objects::*,
    proxy::{Fault, Proxy},
    world::{FAIRLEAD, Space, World},
};
use crate::rollouts::{STRATEGY, strategy};

/// Runs the command, and kills it after the first write for whose method and path `is_fatal` holds.
fn run_until(world: &World, args: &[&str], is_fatal: impl Fn(&str, &str) -> bool + Send + Sync + 'static) -> Output {
    let ((proxy, through), child) = (Proxy::before_hub(world), Arc::new(Mutex::new(None::<Pid>)));
    let (mut slot, victim) = (child.lock(), child.clone());
    proxy.inject(move |request| {
        if request.method == "GET" || request.uri.contains("dryRun") || !is_fatal(&request.method, &request.uri) {
            return Fault::None;
        }
        let victim = victim.lock().unwrap();
        Fault::Then(Box::new(move || kill_process(victim, Signal::KILL).unwrap()))
    });
    let running = Command::new(FAIRLEAD).args(args).arg(&through).stderr(Stdio::piped()).spawn().unwrap();
    *slot = Some(Pid::from_child(&running));
    drop(slot);
    running.wait_with_output().unwrap()
}

/// Kills the command after each write to these that it has not made before, until it gets to its end.
fn run_with_crashes(world: &World, args: &[&str], between: impl Fn()) {
    const RISKY: [&str; 5] =
        ["/karmada-controller-manager", "/secrets/member1", "/mutatingwebhook", "/apiservices", "/clusters/member1"];
    let seen = Arc::new(Mutex::new(HashSet::new()));
    for crashes in 0.. {
        let seen = seen.clone();
        let output = run_until(world, args, move |method, path| {
            RISKY.iter().any(|part| path.contains(part)) && seen.lock().insert(format!("{method} {path}"))
        });
        if output.status.code().is_some() {
            let said = String::from_utf8_lossy(&output.stderr);
            return assert!(output.status.success() && crashes >= 4, "after {crashes}: {said}");
        }
        between();
    }
}

fn findings(world: &World, command: &str) -> (Vec<String>, String) {
    let output = world.command(&[command, "--dry-run", "-o", "json"]);
    let report: Value = serde_json::from_slice(&output.stdout).unwrap_or_else(|_| panic!("{output:?}"));
    let line = |it: &Value| format!("{} {}: {}", it["type"], it["object"]["name"], it["message"]).replace('"', "");
    let lines: Vec<_> = report["findings"].as_array().unwrap().iter().map(line).collect();
    assert_eq!(output.status.code(), Some((!lines.is_empty()).into()));
    (lines, report["digest"].as_str().unwrap().into())
}

fn copies(space: &Space) -> Vec<[Value; 3]> {
    let look = |member| {
        [("Deployment/web", "/metadata/uid"), ("Deployment/web", "/spec"), ("ConfigMap/settings", "/metadata/uid")]
            .map(|(object, field)| space.member(member).read(object, field))
    };
    vec![look(1), look(2)]
}

fn assert_clusters_own_their_secrets(world: &World) {
    for name in ["member1", "member2"] {
        let owners = world.hub.within("karmada-cluster").read(&format!("Secret/{name}"), "/metadata/ownerReferences");
        assert_eq!(owners[0]["uid"], world.hub.uid(&format!("Cluster/{name}")), "{owners}");
    }
}

#[test]
fn a_hub_goes_from_karmada_and_back_through_crashes_and_no_copy_changes() {
    let world = karmada::hub();
    let (hub, system, space) = (&world.hub, world.hub.within("karmada-system"), world.existing_space("default"));
    karmada::propagate(&space);
    assert_eq!(findings(&world, "takeover").0, [""; 0]);
    // Karmada leaves a Work behind if its binding's finalizer is taken off by hand.
    karmada::deliver(&space, 1, &space.create(config_map("orphan", "1")));
    // Or if it has yet to see that a template was deleted and made again.
    karmada::deliver(&space, 1, &space.create(config_map("reborn", "1")));
    space.delete("ConfigMap/reborn");
    space.create(config_map("reborn", "2"));
    space.create(policy("reborn", "ConfigMap/reborn", &[1]));
    karmada::add_webhooks(&world);
    let (before, first_life) = (copies(&space), space.member(1).uid("ConfigMap/reborn"));
    let karmadas = || {
        let webhooks =
            ["MutatingWebhookConfiguration/mutating-config", "ValidatingWebhookConfiguration/validating-config"];
        (webhooks.map(|name| hub.read(name, "/webhooks")), [ROUTE, BINDINGS].map(|name| hub.read(name, "/spec")))
    };
    let holder = |(namespace, name)| hub.within(namespace).read(&format!("Lease/{name}"), "/spec/holderIdentity");
    let (as_it_was, holders) = (karmadas(), || LEASES.map(holder));

    world.launch("a", &[]);
    eventually("the replica's log", true, || world.log("a").contains("this hub is Karmada's"));
    let (found, digest) = findings(&world, "takeover");
    let expected = [
        "copy orphan: its copy in member1 would be DELETED",
        "claim reborn: it would pass from no policy to PropagationPolicy default/reborn",
        "copy reborn: its copy in member1 would be updated",
        "frozen reborn: its copies are those of an earlier object of this name, and would be DELETED first",
    ];
    assert_eq!(found, expected);
    world.fail(&["takeover"], &format!("--accept {digest}"));
    world.fail(&["takeover", "--accept", "0000"], "not the ones that were accepted");
    world.fail(&["handback"], "nothing to hand back");
    assert_eq!((karmadas(), holders()), (as_it_was.clone(), [json!("karmada-0"), json!("karmada-0")]));

    let (proxy, through) = Proxy::before_hub(&world);
    for part in ["/validatingadmissionpolicies", "/apiservices", "/mutatingwebhook", "/karmada-scheduler", "/secrets"] {
        proxy.inject(
            move |seen| if seen.method != "GET" && seen.uri.contains(part) { Fault::Refuse(403) } else { Fault::None },
        );
        for flags in [&["--dry-run"][..], &["--accept", &digest]] {
            world.fail(&[&["takeover", &through], flags].concat(), "a takeover would fail");
        }
    }
    assert_eq!((karmadas(), holders()), (as_it_was.clone(), [json!("karmada-0"), json!("karmada-0")]));
    assert_eq!(system.list("Secret"), [Value::Null; 0]);
    proxy.inject(
        |seen| if seen.is_write() && seen.uri.contains("/clusterroles") { Fault::Refuse(403) } else { Fault::None },
    );
    world.fail(&["takeover", &through, "--accept", &digest], "the takeover is undone, and Karmada has the hub");
    assert_eq!((karmadas(), holders()), (as_it_was.clone(), [json!(""), json!("")]));
    assert_clusters_own_their_secrets(&world);

    let is_alone = || {
        assert_eq!(
            system.list("Lease").iter().filter(|it| it["metadata"]["labels"]["fairlead.dev/lease"] == "shards").count(),
            0
        )
    };
    run_with_crashes(&world, &["takeover", "--accept", &digest], is_alone);
    let assert_taken_over = || {
        assert_eq!(holders(), ["fairlead", "fairlead"]);
        assert_eq!(hub.read(ROUTE, "/spec/service"), Value::Null);
        assert_eq!(hub.read(BINDINGS, "/spec/conversion"), json!({"strategy": "None"}));
        assert_eq!(karmadas().0, [Value::Null, json!([as_it_was.0[1][0]])], "a webhook that is not Karmada's stays");
        assert_clusters_own_their_secrets(&world);
    };
    assert_taken_over();

    world.expect_ready("a", true);
    space.member(1).expect_gone("ConfigMap/orphan");
    space.expect_data("reborn", json!(["2", null]));
    assert_ne!(space.member(1).uid("ConfigMap/reborn"), first_life);
    for (member, object) in
        [(1, "Deployment/web"), (2, "Deployment/web"), (1, "ConfigMap/settings"), (2, "ConfigMap/settings")]
    {
        eventually("the copy's stamp", true, || {
            space.member(member).read(object, "/metadata/annotations/fairlead.dev~1stamp").is_string()
        });
    }
    assert_eq!(copies(&space), before);
    let kept = space.read("ResourceBinding/web-deployment", "/metadata");
    assert_eq!([&kept["labels"][POLICY_ID], &kept["labels"][BINDING_ID]], ["policy-id", "binding-id"]);
    assert!(kept["annotations"]["policy.karmada.io/applied-placement"].is_string());

    space.patch("ConfigMap/settings", data("2"));
    space.expect_data("settings", json!(["2", "2"]));
    space.delete("Deployment/web");
    space.expect_gone("ResourceBinding/web-deployment");
    space.expect_data("settings", json!([null, null]));
    space.expect_replicas("web", json!([null, null]));
    space.create(policy("late", "Deployment/late", &[]).with(weighted(&[(1, 1), (2, 2)])));
    // Else the policy for every Deployment may be the only one that is known yet.
    space.expect("PropagationPolicy/late", "/metadata/finalizers/0", "karmada.io/propagation-policy-controller");
    space.create(deployment("late", 3));
    space.expect_replicas("late", json!([1, 2]));
    hub.patch("Cluster/member2", labelled("env", "prod"));

    a_handback_is_refused_in_the_middle_of_a_rollout(&world, &space);
    assert_eq!(findings(&world, "handback").0, [""; 0]);
    let uids = space.uids("Deployment/late");
    // A handback that is cut short can be turned round.
    for last_write in ["/apiservices", "/mutatingwebhook"] {
        let output = run_until(&world, &["handback"], move |_, path| path.contains(last_write));
        assert_eq!(output.status.code(), None, "{output:?}");
        eventually("the replica's process", None, || world.fleet.processes.id("a"));
        world.succeed(&["takeover"]);
        assert_taken_over();
        assert_eq!(hub.read("Cluster/member2", "/metadata/labels/env"), "prod");
    }
    run_with_crashes(&world, &["handback"], || assert_eq!(holders(), ["fairlead", "fairlead"]));
    assert_eq!((karmadas(), holders()), (as_it_was, [json!(""), json!("")]));
    assert_eq!(world.members[1].read("Cluster/member2", "/metadata/labels/env"), "prod");
    assert_clusters_own_their_secrets(&world);
    assert_eq!(space.uids("Deployment/late"), uids);
    assert_eq!(
        space.read("PropagationPolicy/late", "/spec/placement/replicaScheduling/replicaDivisionPreference"),
        "Weighted"
    );
    assert_eq!(space.read("Deployment/late", "/metadata/labels/fairlead.dev~1shard"), Value::Null);
    let works = hub.within("karmada-es-member1").list("Work");
    assert_eq!(works[0]["spec"]["workload"]["manifests"][0]["metadata"]["labels"]["karmada.io/managed"], "true");
    assert_eq!(system.list("Secret"), [Value::Null; 0]);

    let terminal = Terminal::new(&world.fleet.kubeconfig(), &[("hub.yaml", &world.fleet.hub().kubeconfig)]);
    let mut guide = terminal.open("migrate");
    for holder in ["", "fairlead", ""] {
        guide.step();
        assert_eq!(holders(), [holder; 2]);
    }
}

fn a_handback_is_refused_in_the_middle_of_a_rollout(world: &World, space: &Space) {
    let rollout = "FleetRollout/late-deployment";
    space.create(strategy("careful", json!({"approval": true}), json!({})));
    space.patch("PropagationPolicy/late", annotated(STRATEGY, "careful"));
    space.expect(rollout, "/status/phase", "Complete");
    assert_eq!(findings(world, "handback").0, ["feature late: Karmada takes no notice of its rollout strategy"]);
    space.patch("Deployment/late", spec(json!({"minReadySeconds": 1})));
    space.expect(rollout, "/status/phase", "AwaitingApproval");
    world.fail(&["handback"], "Karmada would send it there at once");
    space.patch("PropagationPolicy/late", annotated(STRATEGY, Value::Null));
    space.expect_gone(rollout);
    space.expect_copies("Deployment/late", "/spec/minReadySeconds", json!([1, 1]));
}
