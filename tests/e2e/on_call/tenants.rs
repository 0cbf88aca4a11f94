//! What the roles `admin` and `view` in one namespace can do, and cannot.

use super::*;
use crate::{harness::api::Api, plan::run_plan};

/// The hub as someone with this role in the namespace, and the flag for their kubeconfig.
fn tenant(world: &World, space: &Space, role: &str) -> (Api, String) {
    space.create(object("ServiceAccount", role));
    let grant = json!({"roleRef": {"kind": "ClusterRole", "name": role}, "subjects": [{"kind": "ServiceAccount", "name": role}]});
    space.create(object("RoleBinding", role).with(grant));
    let reply =
        space.must("POST", &format!("{}/token", space.path(&format!("ServiceAccount/{role}"))), &json!({"spec": {}}));
    let (mut api, dir) = (space.within(&space.namespace), world.fleet.processes.dir());
    api.token = reply["status"]["token"].as_str().unwrap().into();
    eventually("the tenant's rights", 200, || api.call("GET", &space.path("ResourceBinding"), &Value::Null).0);
    let kubeconfig = json!({
        "clusters": [{"name": "hub", "cluster": {"server": api.url, "certificate-authority": dir.join("ca.crt")}}],
        "users": [{"name": role, "user": {"token": api.token}}],
        "contexts": [{"name": "own", "context": {"cluster": "hub", "user": role}}],
        "current-context": "own",
    });
    let path = dir.join(format!("{}-{role}.kubeconfig", space.namespace));
    std::fs::write(&path, kubeconfig.to_string()).unwrap();
    (api, format!("--kubeconfig={}", path.display()))
}

#[test]
fn a_namespaces_admin_propagates_plans_and_looks_there_and_nowhere_else() {
    let (world, space, other) = (shared(), shared().space(), shared().space());
    let ((admin, as_admin), (viewer, as_viewer)) = (tenant(world, &space, "admin"), tenant(world, &space, "view"));
    assert_eq!(viewer.try_create(policy("web", WEB, &[1, 2])).0, 403);
    admin.create(policy("web", WEB, &[1, 2]));
    admin.create(deployment("web", 1));
    assert_eq!(admin.try_patch("ResourceBinding/web-deployment", spec(json!({"clusters": []}))).0, 403);
    for flag in [&as_admin, &as_viewer] {
        assert_eq!(
            expect_said(
                world,
                &space,
                &format!("status --exit-code {flag}"),
                &["member2: it is not healthy", "member1   true"]
            ),
            3
        );
        expect_said(world, &space, &format!("explain deploy/web {flag}"), &["but not healthy in 2"]);
        assert_eq!(expect_said(world, &space, &format!("get deploy {flag}"), &["member1   web", "member2   web"]), 0);
    }
    world.fail(&["status", &as_admin], "give --namespace");

    let moved = [policy("web", WEB, &[2, 3]), deployment("web", 2)];
    let objects = |flags: &[&str]| {
        let text = run_plan(world, &space, &moved, flags).1;
        text.parse::<Value>().unwrap_or_else(|_| panic!("{text}"))["objects"].take()
    };
    let whole = objects(&["-ojson"]);
    assert_eq!((objects(&["-ojson", &as_admin]), &whole[0]["copies"][0]["action"]), (whole.clone(), &json!("delete")));

    let list = |resource: &str| json!({"apiVersion": "v1", "resource": resource});
    let log = json!({"pod": "p", "container": "c"});
    for (status, query) in [
        (201, json!({"within": space.namespace, "cluster": "member1", "list": list("pods")})),
        (201, json!({"within": space.namespace, "cluster": "member1", "log": log})),
        (403, json!({"within": other.namespace, "cluster": "member1", "list": list("pods")})),
        (403, json!({"within": other.namespace, "cluster": "member1", "log": log})),
        (403, json!({"within": other.namespace})),
        (403, json!({"cluster": "member1", "list": list("pods")})),
        (403, json!({"within": space.namespace, "cluster": "member1", "list": list("secrets")})),
        (422, json!({"within": space.namespace, "cluster": "member1", "list": list("pods/p/exec")})),
    ] {
        let asked = json!({"kind": "FleetQuery", "metadata": {"generateName": "q-"}, "spec": query});
        assert_eq!(viewer.try_create(asked).0, status, "{query}");
    }
    assert_eq!(admin.call("GET", &space.path("FleetQuery"), &Value::Null).0, 403, "it could read others' answers");
    assert_eq!(expect_said(world, &other, &format!("get pods --cluster member1 {as_admin}"), &["forbidden"]), 1);
}

#[test]
fn without_its_admission_policy_no_query_is_answered() {
    let world = World::running(1, &["a"], &[]);
    let space = world.space();
    assert_eq!(expect_said(&world, &space, "get pods", &["No resources found."]), 0);
    world.hub.delete("ValidatingAdmissionPolicyBinding/queries.fairlead.dev");
    assert_eq!(expect_said(&world, &space, "get pods", &["to check your rights"]), 1);
}
