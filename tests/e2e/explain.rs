//! `fairlead explain`

use std::{fs, process::Command};

use serde_json::{Value, json};

use crate::harness::{
    eventually,
    objects::*,
    world::{FAIRLEAD, Space, shared},
};

fn explain(space: &Space, object: &str) -> Value {
    shared().succeed(&["explain", object, "-n", &space.namespace, "-o", "json"]).parse().unwrap()
}

#[track_caller]
fn expect_problem(space: &Space, object: &str, cause: &str, fix: &str) {
    eventually(&format!("the problem of {object}"), json!(true), || {
        let problems = explain(space, object)["problems"].clone();
        let says = |field: &str, words| problems[0][field].as_str().is_some_and(|text| text.contains(words));
        if says("cause", cause) && says("fix", fix) { json!(true) } else { problems }
    });
}

#[test]
fn it_shows_the_winner_the_losers_and_every_cluster() {
    let space = shared().space();
    let rules = json!([{"targetCluster": {"clusterNames": ["member2"]}, "overriders": {"labelsOverrider": [{"operator": "add", "value": {"a": "b"}}]}}]);
    space.create(
        object("OverridePolicy", "local")
            .with(selecting(&[selector("Deployment")]))
            .with(spec(json!({"overrideRules": rules}))),
    );
    space.create(
        policy("by-name", "Deployment/web", &[1, 2])
            .with(weighted(&[(1, 1), (2, 2)]))
            .with(spec(json!({"propagateDeps": true}))),
    );
    space.create(policy("by-kind", "Deployment", &[3]));
    space.create(config_map("settings", "1"));
    space.catch_up();
    let volumes = json!({"template": {"spec": {"volumes": [{"name": "v", "configMap": {"name": "settings"}}]}}});
    space.create(deployment("web", 3).with(spec(volumes)));
    eventually("the summary", "is applied in all 2 of its clusters, but not healthy in 2", || {
        explain(&space, "deploy/web")["summary"].clone()
    });
    space.roll_out(1, "web", 1);
    space.roll_out(2, "web", 2);
    eventually("the summary", "is applied in all 2 of its clusters", || {
        explain(&space, "deploy/web")["summary"].clone()
    });
    eventually("the dependency", "applied", || explain(&space, "deploy/web")["dependencies"][0]["state"].clone());

    let found = explain(&space, "deployments.v1.apps/web");
    assert_eq!((&found["policy"]["name"], &found["problems"]), (&json!("by-name"), &json!([])));
    assert!(found["nearMisses"].as_array().unwrap().iter().any(|miss| miss["policy"]["name"] == "by-kind"), "{found}");
    let row = |row: &Value| json!(["name", "verdict", "replicas", "overrides"].map(|field| &row[field]));
    let expected = json!([
        ["member1", "fits", 1, []],
        ["member2", "fits", 2, ["OverridePolicy local"]],
        ["member3", "refused", null, []]
    ]);
    assert_eq!(found["clusters"].as_array().unwrap().iter().map(row).collect::<Value>(), expected);
    assert!(found["clusters"][0]["scores"]["Steady"].as_i64() > Some(0) && found["replica"].is_string(), "{found}");
    let text = shared().succeed(&["explain", "Deployment", "web", "-n", &space.namespace]);
    assert!(
        ["by-name", "by-kind", "member3", "OverridePolicy local", "ConfigMap settings: applied"]
            .iter()
            .all(|part| text.contains(part)),
        "{text}"
    );
    assert_eq!(explain(&space, "cm/settings")["requiredBy"], json!(["web-deployment"]));

    let (dir, hub) = (tempfile::tempdir().unwrap(), &shared().hub);
    let cluster = json!({"server": hub.url, "certificate-authority": shared().fleet.processes.dir().join("ca.crt")});
    let kubeconfig = json!({
        "clusters": [{"name": "hub", "cluster": cluster}],
        "users": [{"name": "reader", "user": {"token": space.reader_token()}}],
        "contexts": [{"name": "own", "context": {"cluster": "hub", "user": "reader", "namespace": space.namespace}}],
        "current-context": "own",
    });
    let path = dir.path().join("kubeconfig");
    fs::write(&path, kubeconfig.to_string()).unwrap();
    let limited: Value = shared()
        .succeed(&["explain", "deploy/web", "-o", "json", "--kubeconfig", path.to_str().unwrap()])
        .parse()
        .unwrap();
    assert_eq!(
        ["summary", "policy", "problems"].map(|field| &limited[field]),
        ["summary", "policy", "problems"].map(|field| &found[field])
    );
    assert!(limited["unreadable"].as_array().unwrap().contains(&json!("clusters")), "{limited}");

    let fleet_wide = selector("ConfigMap/held").with(json!({"namespace": space.namespace}));
    space.create(cluster_policy(&space.namespace, fleet_wide, &[1]));
    space.create(config_map("held", "1"));
    space.expect("ResourceBinding/held-configmap", "/status/aggregatedStatus/0/applied", true);
    space.create(policy("late", "ConfigMap/held", &[2]));
    let limited: Value = shared()
        .succeed(&["explain", "cm/held", "-o", "json", "--kubeconfig", path.to_str().unwrap()])
        .parse()
        .unwrap();
    assert_eq!((&limited["policy"]["kind"], &limited["problems"]), (&json!("ClusterPropagationPolicy"), &json!([])));
}

#[test]
fn what_goes_nowhere_has_a_cause_and_a_fix() {
    let space = shared().space();
    space.create(deployment("web", 1));
    expect_problem(&space, "deploy/web", "no policy selects it", "create a PropagationPolicy");
    let outdated = selector("Deployment").with(json!({"apiVersion": "apps/v1beta1"}));
    space.create(policy("old", "Deployment", &[1]).with(selecting(&[outdated])));
    expect_problem(&space, "deploy/web", "no policy selects it", "apps/v1");
    space.create(policy("nowhere", "Deployment", &[9]));
    expect_problem(&space, "deploy/web", "outside the cluster affinity", "widen the policy's placement");

    space.member(1).create(config_map("taken", "theirs"));
    space.create(policy("maps", "ConfigMap/taken", &[1]));
    space.create(config_map("taken", "ours"));
    expect_problem(&space, "configmap/taken", "in member1", "set conflictResolution to Overwrite");

    let system = shared().existing_space("kube-system");
    system.create(config_map(&space.namespace, "1"));
    expect_problem(
        &system,
        &format!("cm/{}", space.namespace),
        "nothing propagates from namespace",
        "--skipped-propagating-namespaces",
    );

    let namespace = format!("ns/{}", space.namespace);
    eventually("the namespace in member3", "applied", || explain(&space, &namespace)["clusters"][2]["state"].clone());

    shared().fail(&["explain", "deploy/web/scale", "-n", &space.namespace], "the hub has no Deployment");
    shared().fail(&["explain", "deploy/absent", "-n", &space.namespace], "the hub has no Deployment");
    shared().fail(&["explain", "gadget/web"], "the hub has no kind gadget");
    shared().fail(&["explain", "web"], "as in deployment/web");
}

#[test]
fn it_runs_as_a_kubectl_plugin_and_completes_in_a_shell() {
    let dir = tempfile::tempdir().unwrap();
    let plugin = dir.path().join("kubectl-fairlead");
    std::os::unix::fs::symlink(FAIRLEAD, &plugin).unwrap();
    let printed = |args: &[&str]| String::from_utf8(Command::new(&plugin).args(args).output().unwrap().stdout).unwrap();
    assert!(printed(&["explain", "--help"]).contains("kubectl fairlead explain deployment/web"));
    assert!(printed(&["--version"]).contains(env!("CARGO_PKG_VERSION")));
    fs::write(dir.path().join("script"), printed(&["completions", "bash"])).unwrap();
    let ask =
        "source ./script; COMP_WORDS=(fairlead expl) COMP_CWORD=1; _fairlead fairlead expl fairlead; echo $COMPREPLY";
    assert_eq!(Command::new("/bin/bash").args(["-c", ask]).current_dir(&dir).output().unwrap().stdout, b"explain\n");
}
