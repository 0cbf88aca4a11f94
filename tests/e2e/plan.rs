//! `fairlead plan`

use std::{
    collections::BTreeMap,
    fs,
    io::Write,
    process::{Command, Stdio},
};

use serde_json::{Value, json};

use crate::harness::{
    api::api_version,
    eventually,
    objects::*,
    world::{FAIRLEAD, Space, World, shared},
};

const KINDS: [&str; 2] = ["Deployment", "ConfigMap"];

fn typed(object: &Value) -> Value {
    object.clone().with(json!({"apiVersion": api_version(object["kind"].as_str().unwrap())}))
}

fn id(object: &Value) -> String {
    format!("{}/{}", object["kind"].as_str().unwrap(), object["metadata"]["name"].as_str().unwrap())
}

/// The exit code, and all that it printed.
pub fn run_plan(world: &World, space: &Space, objects: &[Value], flags: &[&str]) -> (i32, String) {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(
        &file,
        json!({"apiVersion": "v1", "kind": "List", "items": objects.iter().map(typed).collect::<Value>()}).to_string(),
    )
    .unwrap();
    let output =
        world.command(&[&["plan", "-n", &space.namespace, "-f", file.path().to_str().unwrap()], flags].concat());
    (output.status.code().unwrap(), String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
}

/// By "member Kind/name".
fn copies(space: &Space) -> BTreeMap<String, Value> {
    let mut found = BTreeMap::new();
    for (member, kind) in space.members.iter().flat_map(|member| KINDS.map(|kind| (member, kind))) {
        for copy in
            member.list(kind).into_iter().filter(|copy| copy["metadata"]["labels"]["karmada.io/managed"] == "true")
        {
            let content =
                json!({"spec": copy["spec"], "data": copy["data"], "tier": copy["metadata"]["labels"]["tier"]});
            found.insert(format!("{} {kind}/{}", member.name, copy["metadata"]["name"].as_str().unwrap()), content);
        }
    }
    // `catch_up` sends it.
    found.retain(|key, _| !key.ends_with("/marker"));
    found
}

/// Plans a change, makes it, and waits until the members differ from before in exactly the way that the plan said.
#[track_caller]
fn plan_and_do(space: &Space, objects: &[Value], is_deletion: bool) -> Value {
    let (before, on_hub) =
        (copies(space), || objects.iter().map(|object| space.read(&id(object), "/spec")).collect::<Value>());
    let (untouched, flags) = (on_hub(), if is_deletion { &["-ojson", "--delete"][..] } else { &["-ojson"] });
    let (code, text) = run_plan(shared(), space, objects, flags);
    assert_eq!((code, on_hub()), (1, untouched), "{text}");
    let (plan, mut promised): (Value, _) = (text.parse().unwrap(), BTreeMap::new());
    for object in plan["objects"].as_array().unwrap() {
        for copy in object["copies"].as_array().unwrap() {
            let [cluster, kind, name] = [&copy["cluster"], &object["object"]["kind"], &object["object"]["name"]]
                .map(|part| part.as_str().unwrap());
            promised.insert(format!("{cluster} {kind}/{name}"), json!([copy["action"], copy["replicas"]["to"]]));
        }
    }
    assert!(!promised.is_empty(), "{plan}");
    for object in objects {
        match space.read(&id(object), "/kind") {
            _ if is_deletion => space.delete(&id(object)),
            Value::Null => drop(space.create(object.clone())),
            _ => drop(space.patch(&id(object), object.clone())),
        }
    }
    let happened = || {
        let after = copies(space);
        let changed = before.keys().chain(after.keys()).filter(|key| before.get(*key) != after.get(*key));
        let describe = |key: &String| match (before.get(key), after.get(key)) {
            (_, None) => json!(["delete", null]),
            (was, Some(now)) => json!([if was.is_some() { "update" } else { "create" }, now["spec"]["replicas"]]),
        };
        changed.map(|key| (key.clone(), describe(key))).collect::<BTreeMap<_, _>>()
    };
    eventually("what happened", promised.clone(), happened);
    space.catch_up();
    assert_eq!(happened(), promised);
    if !is_deletion {
        eventually("planning it again", (0, "No changes to the fleet.\n".to_owned()), || {
            run_plan(shared(), space, objects, &[])
        });
    }
    plan
}

#[test]
fn the_plan_is_what_then_happens() {
    let space = shared().space();
    let divided = |name, members: &[u8], weights: &[(u8, u32)]| {
        policy(name, "Deployment", members).with(weighted(weights)).with(spec(json!({"propagateDeps": true})))
    };
    let volumes = spec(json!({"template": {"spec": {"volumes": [{"name": "v", "configMap": {"name": "settings"}}]}}}));
    let web = |replicas| deployment("web", replicas).with(volumes.clone());
    plan_and_do(&space, &[divided("p", &[1, 2], &[(1, 1), (2, 2)]), config_map("settings", "1"), web(6)], false);

    let plan = plan_and_do(&space, &[web(9), config_map("settings", "2")], false);
    let diff = plan["objects"][0]["copies"][0]["diff"].as_str().unwrap();
    assert!(diff.contains("-  key: \"1\"") && diff.contains("+  key: \"2\""), "{diff}");

    let rules = json!([{"targetCluster": {"clusterNames": ["member2"]}, "overriders": {"labelsOverrider": [{"operator": "add", "value": {"tier": "gold"}}]}}]);
    let gold = object("OverridePolicy", "gold")
        .with(selecting(&[selector("Deployment")]))
        .with(spec(json!({"overrideRules": rules})));
    plan_and_do(&space, std::slice::from_ref(&gold), false);

    let usurper = divided("q", &[2, 3], &[(2, 1), (3, 2)]).with(selecting(&[selector("Deployment/web")]));
    let usurper = [usurper.with(spec(json!({"priority": 5, "preemption": "Always"})))];
    let text = run_plan(shared(), &space, &usurper, &[]).1;
    assert!(text.contains("DELETE from member1 (replicas 3 -> 0)") && text.contains("2 to DELETE"), "{text}");
    let claim = plan_and_do(&space, &usurper, false)["objects"][1]["claim"].clone();
    assert_eq!([&claim["from"]["name"], &claim["to"]["name"]], ["p", "q"]);

    plan_and_do(&space, &[gold], true);
    plan_and_do(&space, &usurper, true);
    plan_and_do(&space, &[web(9)], true);
}

#[test]
fn a_secrets_content_is_in_no_plan_and_no_explanation() {
    let space = shared().space();
    let secret = |value: &str| object("Secret", "s").with(json!({"stringData": {"key": value}}));
    space.create(policy("p", "Secret", &[1]));
    space.create(secret("hunter2"));
    space.member(1).uid("Secret/s");
    let explained = shared().succeed(&["explain", "secret/s", "-n", &space.namespace, "-o", "json"]);
    let (changed, deleted) = (
        run_plan(shared(), &space, &[secret("hunter3")], &[]),
        run_plan(shared(), &space, &[secret("hunter2")], &["--delete"]),
    );
    let refused = run_plan(shared(), &space, &[object("Secret", "s").with(data("hunter3 is not base64"))], &[]);
    assert_eq!([changed.0, deleted.0, refused.0], [1, 1, 2], "{changed:?} {deleted:?} {refused:?}");
    for text in [explained, changed.1, deleted.1, refused.1] {
        assert!(!text.contains("hunter") && !text.contains("aHVudGVy"), "{text}");
    }
}

#[test]
fn it_foresees_what_follows_from_rebalancers_taints_and_definitions() {
    let world = World::running(2, &["a"], &[]);
    world.define("Pool");
    let space = world.space();
    let tolerant = json!({"clusterTolerations": [{"key": "slow", "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": 3600}]});
    let mounts = spec(json!({"template": {"spec": {"volumes": [{"name": "v", "configMap": {"name": "settings"}}]}}}));
    let following = spec(json!({"propagateDeps": true, "failover": {"cluster": {}}}));
    space.create(placing(in_turn(&[1, 2]).with(tolerant)).with(following));
    [config_map("settings", "1"), deployment("web", 2).with(mounts)]
        .into_iter()
        .for_each(|object| drop(space.create(object)));
    let held = spec(json!({"suspension": {"dispatchingOnClusters": {"clusterNames": ["member2"]}}}));
    space.create(policy("pools", "Pool", &[]).with(held));
    space.create(object("Pool", "pool"));
    space.member(1).uid("Pool/pool");
    space.member(1).uid("ConfigMap/settings");
    space.expect("ResourceBinding/web-deployment", "/status/aggregatedStatus/0/applied", true);

    let actions = |object: Value, flags: &[&str]| {
        let text = run_plan(&world, &space, &[object], &[&["-ojson"], flags].concat()).1;
        let plan: Value = text.parse().unwrap_or_else(|_| panic!("{text}"));
        let of = |it: &Value| {
            let describe = |copy: &Value| {
                format!("{} {} {}", copy["action"], it["object"]["name"], copy["cluster"]).replace('"', "")
            };
            it["copies"].as_array().unwrap().iter().map(describe).collect::<Vec<_>>()
        };
        plan["objects"].as_array().unwrap().iter().flat_map(of).collect::<Vec<_>>()
    };
    let tainting = |key: &str| {
        let condition = json!({"conditionType": "Ready", "operator": "In", "statusValues": ["True"]});
        let rule = json!({"targetClusters": {"clusterNames": ["member1"]}, "addOnConditions": [condition], "taints": [{"key": key, "effect": "NoExecute"}]});
        object("ClusterTaintPolicy", key).with(spec(rule))
    };
    let moved = ["evict settings member1", "create settings member2", "evict web member1", "create web member2"];
    assert_eq!(actions(tainting("fast"), &[]), moved);
    assert_eq!(actions(tainting("slow"), &[]), moved);
    assert_eq!(actions(definition("Pool"), &["--delete"]), ["delete pool member1"]);
    let resumed = spec(json!({"suspension": {"dispatchingOnClusters": {"clusterNames": ["member9"]}}}));
    assert_eq!(actions(policy("pools", "Pool", &[]).with(resumed), &[]), ["create pool member2"]);

    space.patch("PropagationPolicy/p", spec(json!({"placement": in_turn(&[2, 1])})));
    space.expect("ResourceBinding/web-deployment", "/spec/placement/clusterAffinities/0/affinityName", "group2");
    let web = json!({"apiVersion": "apps/v1", "kind": "Deployment", "namespace": space.namespace, "name": "web"});
    let rebalanced = actions(object("WorkloadRebalancer", "again").with(spec(json!({"workloads": [web]}))), &[]);
    assert!(rebalanced.contains(&"create web member2".into()), "{rebalanced:?}");
}

#[test]
fn offline_it_needs_no_hub_and_names_the_line_of_a_misspelt_field() {
    let cluster = |n| {
        format!(
            "---\napiVersion: cluster.karmada.io/v1alpha1\nkind: Cluster\nmetadata: {{name: member{n}}}\nspec: {{syncMode: Push}}\n"
        )
    };
    let offline = |text: String| {
        let mut command = Command::new(FAIRLEAD);
        command.args(["plan", "--offline", "-f", "-"]).env("KUBECONFIG", "/nonexistent");
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        child.stdin.take().unwrap().write_all(text.as_bytes()).unwrap();
        let output = child.wait_with_output().unwrap();
        (output.status.code().unwrap(), String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
    };
    let example = include_str!("../../examples/web.yaml");
    let fleet = format!("{example}{}", [1, 2, 3].map(cluster).concat());
    let (code, text) = offline(fleet.clone());
    assert!(code == 1 && text.contains("create in member3 (replicas 0 -> "), "{text}");
    for (field, slip) in [("resourceSelectors:", "resourceSelecters:"), ("containers:", "container:")] {
        let line = example.lines().position(|line| line.contains(field)).unwrap() + 1;
        let (code, text) = offline(fleet.replace(field, slip));
        assert!(code == 2 && text.contains(&format!("standard input:{line}: ")) && text.contains(slip), "{text}");
    }
    assert_eq!(offline(example.into()), (2, "error: --offline needs at least one Cluster among the files\n".into()));
}

#[test]
fn a_server_side_apply_that_leaves_out_replicas_shows_its_deletions_first() {
    let space = shared().space();
    space.create(policy("p", "Deployment", &[1, 2, 3]).with(weighted(&[(1, 3), (2, 2), (3, 2)])));
    let apply = |web: &Value| {
        space.must("APPLY", &format!("{}?fieldManager=argocd", space.path("Deployment/web")), &typed(web))
    };
    let (web, without) = (deployment("web", 7), deployment("web", 7).with(spec(json!({"replicas": null}))));
    apply(&web);
    space.expect_replicas("web", json!([3, 2, 2]));
    let plan = |object: &Value, flags: &[&str]| run_plan(shared(), &space, std::slice::from_ref(object), flags);
    assert_eq!(plan(&without, &[]), (0, "No changes to the fleet.\n".into()));
    let (code, text) = plan(&without, &["--server-side", "--field-manager=argocd"]);
    let deletions = format!("Copies to DELETE:\n  Deployment {}/web, from member2, member3", space.namespace);
    assert!(code == 1 && text.split("\n\n").nth(1) == Some(&deletions), "{text}");
    let (code, text) = plan(&deployment("web", 8), &["--server-side"]);
    assert!(code == 2 && text.contains("conflict with \"argocd\""), "{text}");
    assert_eq!(plan(&deployment("web", 8), &["--server-side", "--force-conflicts"]).0, 1);
    apply(&without);
    space.roll_out(1, "web", 1);
    space.expect_replicas("web", json!([1, null, null]));
}

#[test]
fn it_shows_what_is_pruned_warns_of_typos_and_keeps_a_wide_change_short() {
    let space = shared().space();
    let tracked = |name: &str| config_map(name, "1").with(labelled("set", &space.namespace));
    space.create(policy("p", "ConfigMap", &[1]));
    let all: Vec<_> = (0..40).map(|index| tracked(&format!("c{index:02}"))).collect();
    all.iter().cloned().chain([config_map("other", "1")]).for_each(|object| drop(space.create(object)));
    eventually("the copies", 41, || copies(&space).len());
    let (selector_flag, first) = (format!("--selector=set={}", space.namespace), &all[..1]);
    let prune = |flags: &[&str]| run_plan(shared(), &space, first, &[&["--prune", &selector_flag], flags].concat()).1;
    let (short, full) = (prune(&[]), prune(&["--full"]));
    assert!(
        short.starts_with("Copies: 0 to create, 0 to update, 39 to DELETE") && short.contains("--full shows"),
        "{short}"
    );
    assert!(!short.contains("c39") && full.contains("c39, from member1") && !full.contains("other"), "{full}");

    let misspelt = selector("Deployment").with(json!({"kind": "Deploymnet"}));
    let unused = object("OverridePolicy", "o").with(selecting(&[selector("Service/none")]));
    let text =
        run_plan(shared(), &space, &[policy("q", "Deployment", &[9]).with(selecting(&[misspelt])), unused], &[]).1;
    for warning in ["the hub serves no Deploymnet", "there is no cluster member9", "it selects nothing"] {
        assert!(text.contains(warning), "{text}");
    }
}

#[test]
fn a_definition_and_its_first_object_are_planned_together() {
    let (space, crd) = (shared().space(), definition("Flock"));
    let crds = cluster_policy("flocks", selector(&id(&crd)), &[1]);
    let objects = [crd, crds, policy("p", "Flock", &[1, 2]), object("Flock", "f")];
    let text = run_plan(shared(), &space, &objects, &["-ojson"]).1;
    let plan: Value = text.parse().unwrap_or_else(|_| panic!("{text}"));
    let flock = plan["objects"].as_array().unwrap().iter().find(|it| it["object"]["kind"] == "Flock").unwrap();
    let clusters: Vec<_> = flock["copies"].as_array().unwrap().iter().map(|copy| &copy["cluster"]).collect();
    assert_eq!((clusters, &plan["warnings"]), (vec![&json!("member1")], &json!([])), "{plan}");
}
