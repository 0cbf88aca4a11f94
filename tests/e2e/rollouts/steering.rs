//! Approvals, the commands, and bad input.

use serde_json::{Value, json};

use super::*;

fn approval(name: &str, revision: &Value, stage: &str) -> Value {
    object("RolloutApproval", name)
        .with(spec(json!({"rollout": "web-deployment", "revision": revision, "stage": stage})))
}

#[test]
fn an_approval_is_for_one_revision_and_one_stage_and_is_no_editors_to_give() {
    let space = space_with_approval();
    space.create(staged(&space, &[1, 2]));
    release(&space, deployment("web", 1), &[1, 2]);
    let await_approval = |name: &str| {
        space.patch(WEB, image(name));
        space.member(1).expect(WEB, IMAGE, name);
        prove(&space, 1);
        expect_phase(&space, "AwaitingApproval");
        space.read(ROLLOUT, "/status/target")
    };
    let (replaced, target) = (await_approval("app:2"), await_approval("app:3"));
    space.create(approval("late", &replaced, "production"));
    let why = format!("revision {} is not the target; {} is", replaced.as_str().unwrap(), target.as_str().unwrap());
    space.expect("RolloutApproval/late", "/status", json!({"state": "Ignored", "message": why}));
    shared().fail(&command(&space, "approve", &["--revision", replaced.as_str().unwrap()]), &why);
    shared().fail(&command(&space, "approve", &["--stage", "prod"]), "the strategy has no stage prod");
    space.create(approval("other-stage", &target, "canary"));
    space.expect("RolloutApproval/other-stage", "/status/state", "Accepted");
    let (status, reply) = space.try_patch("RolloutApproval/other-stage", spec(json!({"stage": "production"})));
    assert!(status == 422 && reply["message"].as_str().unwrap().contains("cannot change"), "{reply}");

    let mut editor = space.within(&space.namespace);
    editor.token = space.reader_token();
    let may_edit = json!({"apiGroups": ["", "apps", "policy.karmada.io"], "resources": ["*"], "verbs": ["*"]});
    let may_steer = json!({"apiGroups": ["fairlead.dev"], "resources": ["fleetrollouts"], "verbs": ["get", "patch"]});
    space.patch("Role/reader", json!({"rules": [may_edit, may_steer]}));
    eventually("the editor's rights", 200, || editor.try_patch(ROLLOUT, spec(json!({"paused": false}))).0);
    assert_eq!(editor.try_create(approval("own", &target, "production")).0, 403);
    assert_eq!(editor.try_patch(&format!("{ROLLOUT}/status"), json!({"status": {"stable": target}})).0, 403);
    space.catch_up();
    assert_eq!(space.member(2).read(WEB, IMAGE), FIRST);

    // An approval does not come back to life with its revision.
    steer(&space, "pause");
    expect_phase(&space, "Paused");
    shared().succeed(&command(&space, "approve", &["--stage", "production"]));
    steer(&space, "abort");
    space.member(1).expect(WEB, IMAGE, FIRST);
    steer(&space, "resume");
    steer(&space, "retry");
    prove(&space, 1);
    expect_phase(&space, "AwaitingApproval");
    assert_eq!(space.member(2).read(WEB, IMAGE), FIRST);
    steer(&space, "approve");
    space.member(2).expect(WEB, IMAGE, "app:3");
}

#[test]
fn a_missing_strategy_holds_content_and_a_missed_deadline_waits_for_a_person() {
    let (space, world) = (shared().space(), shared());
    let status = || {
        let output = world.command(&command(&space, "status", &[]));
        (output.status.code().unwrap(), String::from_utf8(output.stdout).unwrap())
    };
    assert_eq!(status().0, 2);
    space.create(staged(&space, &[1, 2]));
    release(&space, deployment("web", 1), &[1, 2]);
    space.expect_event(WEB, "RolloutBlocked: edits are held: there is no RolloutStrategy");
    space.patch(WEB, image("app:2").with(spec(json!({"replicas": 2}))));
    assert_ne!(status().0, 0, "the status of the last edit passed for this one's");
    expect_phase(&space, "Blocked");
    space.expect_replicas("web", json!([2, 2, null]));
    space.expect_copies(WEB, IMAGE, json!([FIRST, FIRST, null]));
    let (code, said) = status();
    assert!(code == 1 && said.contains("there is no RolloutStrategy"), "{code} {said}");

    let careful = strategy(&space.namespace, json!({"deadlineSeconds": 2}), json!({}));
    space.create(careful.clone());
    expect_phase(&space, "Failed");
    let is_ours =
        |it: &Value| it["name"] == format!("{}/web-deployment", space.namespace) && it["kind"] == "FleetRollout";
    assert!(world.status()["stuck"].as_array().unwrap().iter().any(is_ours));
    prove(&space, 1);
    space.catch_up();
    assert_eq!(space.member(2).read(WEB, IMAGE), FIRST);
    space.delete(&format!("RolloutStrategy/{}", space.namespace));
    expect_phase(&space, "Blocked");
    space.catch_up();
    space.expect_copies(WEB, IMAGE, json!(["app:2", FIRST, null]));

    space.create(careful);
    expect_phase(&space, "Failed");
    steer(&space, "resume");
    prove(&space, 2);
    eventually("the exit code", 0, || status().0);
    world.fail(&command(&space, "abort", &[]), "is being rolled out");
    world.fail(&command(&space, "retry", &[]), "has no revision that has failed");
    space.patch(WEB, annotated("fairlead.dev/restart-on-change", "yes"));
    space.expect_event(WEB, "RolloutBlocked: edits are held: metadata.annotations[fairlead.dev/restart-on-change]");
}

#[test]
fn the_hub_refuses_a_faulty_strategy_and_names_the_field() {
    let hub = &shared().hub;
    let selector = json!({"labelSelector": {"matchExpressions": [{"key": "env", "operator": "Is"}]}});
    for (second, field) in [
        (json!({"name": "canary"}), "spec.stages[1]: Duplicate value: map[string]interface {}{\"name\":\"canary\"}"),
        (json!({"name": "Two words"}), "spec.stages[1].name"),
        (json!({"soakSeconds": -1}), "spec.stages[1].soakSeconds"),
        (json!({"deadlineSeconds": -1}), "spec.stages[1].deadlineSeconds"),
        (json!({"maxConcurrent": 0}), "spec.stages[1].maxConcurrent"),
        (json!({"maxConcurrent": "0%"}), "spec.stages[1].maxConcurrent"),
        (json!({"maxConcurrent": "101%"}), "spec.stages[1].maxConcurrent"),
        (json!({"maxConcurrent": "half"}), "spec.stages[1].maxConcurrent"),
        (json!({"clusters": selector}), "spec.stages[1].clusters.labelSelector.matchExpressions[0].operator"),
    ] {
        let (status, reply) = hub.try_create(strategy("faulty", json!({}), second));
        assert!(status == 422 && reply["message"].as_str().unwrap().contains(field), "{reply}");
    }
    hub.create(strategy("sound", json!({"maxConcurrent": 2}), json!({"maxConcurrent": "100%"})));
}

#[test]
fn a_plan_shows_the_stages_of_an_edit_and_none_for_a_scale() {
    let space = space_with_approval();
    let volume = spec(json!({"template": {"spec": {"volumes": [{"name": "v", "configMap": {"name": "c"}}]}}}));
    let web = deployment("web", 1).with(volume);
    let plan = |objects: &[Value]| crate::plan::run_plan(shared(), &space, objects, &[]).1;
    let said = plan(&[staged(&space, &[]), web.clone()]);
    assert!(said.contains("a first release goes everywhere at once"), "{said}");
    space.create(staged(&space, &[]));
    space.create(config_map("c", "1"));
    release(&space, web.clone(), &[1, 2, 3]);

    let stages = "  stage canary: member1\n  stage production: member2, member3; after an approval\n";
    assert_eq!(plan(&[web.clone(), config_map("c", "1")]), "No changes to the fleet.\n");
    let said = plan(&[web.clone().with(spec(json!({"replicas": 2})))]);
    assert!(said.contains("replicas 1 -> 2") && !said.contains("stage"), "{said}");
    assert!(plan(&[web.with(image("app:2"))]).contains(stages));
    let said = plan(&[config_map("c", "2")]);
    space.patch("ConfigMap/c", data("2"));
    expect_phase(&space, "Progressing");
    let revision = format!("revision {} would be rolled out", space.read(ROLLOUT, "/status/target").as_str().unwrap());
    assert!(said.contains(stages) && said.contains(&revision), "{said}");
    assert!(plan(&[config_map("c", "1")]).contains("the rollout under way would be aborted"));
}
