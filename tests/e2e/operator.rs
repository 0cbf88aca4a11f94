//! The operator, run with its chart's arguments and service account.

use std::process::Command;

use fairlead::local::Binaries;
use serde_json::{Value, json};

use crate::{
    chart::{
        helm::Release,
        kubelet::{Kubelet, decoded, items, program_of, text},
        rights::metric,
    },
    harness::{RUNTIME, api::Api, eventually, objects::*, world::World},
};

const GROUP: &str = "operator.fairlead.dev";
const ROLES: [&str; 3] = ["api", "decision-engine", "applier"];
const PARENT: &str = "fairleads/fairlead";
const ENGINE: &str = "fairleaddecisionengines/fairlead-decision-engine";
const APPLIER: &str = "fairleadappliers/fairlead-applier";
const IMAGE: &str = "/spec/template/spec/containers/0/image";

/// The fleet's member is also the cluster that runs the operator.
struct Scene<'a> {
    world: &'a World,
    kubelet: Kubelet<'a>,
    ops: Api,
}

#[test]
fn the_operator_runs_fairlead_as_its_resource_says_and_removes_no_workload() {
    let world = World::bare(1);
    let (host, kubeconfig) = (&world.members[0], &world.fleet.members()[0].kubeconfig);
    let scene = Scene { world: &world, kubelet: Kubelet::new(&world, host, "ops"), ops: host.within("ops") };
    let Scene { kubelet, ops, .. } = &scene;
    let release = Release::new("fairlead-operator", "fairlead-operator", "ops", kubeconfig);
    release.succeed("install", json!({}));
    let first = kubelet.run("Deployment/fairlead-operator", 0);
    scene.expect_active(&first);
    let second = kubelet.run("Deployment/fairlead-operator", 1);

    let pods = scene.it_installs_and_then_starts_each_role();
    world.succeed(&["join", "member1", "--cluster-kubeconfig", kubeconfig.to_str().unwrap()]);
    let shop = world.space_named("shop");
    shop.create(deployment("web", 2));
    shop.create(policy("web", "Deployment/web", &[]));
    let copy = shop.member(1).uid("Deployment/web");

    scene.its_pods_are_the_charts();
    scene.a_token_is_rotated();
    scene.drift_is_repaired();
    scene.scaling_a_child_sticks();
    scene.a_release_waits_for_its_job();
    scene.each_kind_has_an_admin_an_editor_and_a_viewer();
    assert_eq!(metric(&kubelet.http(&first, ""), &["requests_total", "refused"]), 0.0);
    scene.a_faulty_spec_is_reported_and_changes_nothing();

    assert!(metric(&kubelet.http(&first, ""), &["requests_total"]) > 0.0);
    assert_eq!(metric(&kubelet.http(&second, ""), &["requests_total"]), 0.0);
    world.kill(&first);
    ops.await_replacement("Deployment/fairlead-api", || ops.delete("Deployment/fairlead-api"));
    scene.expect_active(&second);

    ops.must("DELETE", &path(PARENT), &Value::Null);
    for kind in ["Deployment", "Service", "Secret"] {
        ROLES.iter().for_each(|role| ops.expect_gone(&format!("{kind}/fairlead-{role}")));
    }
    pods.iter().for_each(|pod| world.stop(pod));
    world.stop(&second);
    assert_eq!(ops.read("Lease/fairlead-operator", "/spec/holderIdentity"), "");
    release.succeed("upgrade", json!({"replicas": 1}));
    release.uninstall();
    ops.expect_gone("Deployment/fairlead-operator");
    ops.uid(&format!("CustomResourceDefinition/fairleads.{GROUP}"));
    assert_eq!(shop.member(1).read("Deployment/web", "/metadata/uid"), copy);
    assert_eq!(shop.list("ResourceBinding").len(), 1);
}

/// Of "plural/name".
fn path(object: &str) -> String {
    format!("/apis/{GROUP}/v1alpha1/namespaces/ops/{object}")
}

fn example() -> Value {
    let mut blocks =
        include_str!("../../docs/reference/charts.md").split("```yaml\n").filter_map(|it| it.split("```").next());
    serde_saphyr::from_str(blocks.find(|block| block.starts_with("apiVersion: operator.")).unwrap()).unwrap()
}

fn store_hub_kubeconfig(world: &World, host: &Api) {
    let kubeconfig = std::fs::read_to_string(&world.fleet.hub().kubeconfig).unwrap();
    host.create(object("Secret", "hub").with(json!({"stringData": {"kubeconfig": kubeconfig}})));
}

impl Scene<'_> {
    fn read(&self, object: &str) -> Value {
        self.ops.must("GET", &path(object), &Value::Null)
    }

    fn edit(&self, object: &str, fields: Value) {
        self.ops.must("PATCH", &path(object), &spec(fields));
    }

    /// Waits for a condition about the object's present spec, whose "status reason: message" begins so.
    #[track_caller]
    fn expect(&self, object: &str, type_: &str, start: &str) {
        eventually(&format!("{type_} of {object}"), Ok(()), || {
            let stored = self.read(object);
            let is_wanted = |it: &Value| {
                let line = format!("{} {}: {}", text(&it["status"]), text(&it["reason"]), text(&it["message"]));
                it["type"] == type_
                    && it["observedGeneration"] == stored["metadata"]["generation"]
                    && line.starts_with(start)
            };
            items(&stored["status"]["conditions"])
                .iter()
                .any(is_wanted)
                .then_some(())
                .ok_or(stored["status"].to_string())
        });
    }

    #[track_caller]
    fn expect_active(&self, pod: &str) {
        let holder = || self.ops.read("Lease/fairlead-operator", "/spec/holderIdentity");
        eventually(&format!("whether {pod} is active"), true, || {
            holder().as_str().is_some_and(|it| it.starts_with(pod))
        });
    }

    /// Stands in for the Deployment controller.
    fn report_pods(&self, role: &str, available: u32) {
        let name = format!("Deployment/fairlead-{role}");
        let stored = self.ops.read(&name, "");
        let status = json!({
            "observedGeneration": stored["metadata"]["generation"],
            "replicas": stored["spec"]["replicas"],
            "updatedReplicas": stored["spec"]["replicas"],
            "readyReplicas": available,
            "availableReplicas": available,
        });
        self.ops.patch(&format!("{name}/status"), json!({"status": status}));
    }

    fn it_installs_and_then_starts_each_role(&self) -> [String; 3] {
        let Self { world, kubelet, ops } = self;
        store_hub_kubeconfig(world, ops);
        let create = |object: Value| ops.call("POST", &path("fairleads?fieldValidation=Strict"), &object);
        for (fault, field) in [
            (json!({"metadata": {"name": "a.b"}}), "metadata.name"),
            (spec(json!({"image": null})), "spec.image"),
            (spec(json!({"applier": {"replica": 1}})), "spec.applier.replica"),
        ] {
            let (status, reply) = create(example().with(fault));
            assert!([400, 422].contains(&status) && text(&reply["message"]).contains(field), "{reply}");
        }
        let theirs = ops.create(object("Service", "fairlead-api").with(spec(json!({"ports": [{"port": 80}]}))));
        assert_eq!(create(example()).0, 201);
        self.expect(PARENT, "Ready", "Unknown Installing");
        assert_eq!(self.read("fairleadappliers")["items"], json!([]));

        kubelet.finish_job();
        self.expect(PARENT, "APIReady", "False Failed: Reconciled: Service fairlead-api exists already");
        assert_eq!(
            ops.read("Service/fairlead-api", "/metadata/resourceVersion"),
            theirs["metadata"]["resourceVersion"]
        );
        ops.delete("Service/fairlead-api");
        let pods = ROLES.map(|role| kubelet.run(&format!("Deployment/fairlead-{role}"), 0));
        [("api", 2), ("decision-engine", 3), ("applier", 1)]
            .into_iter()
            .for_each(|(role, count)| self.report_pods(role, count));
        self.expect(PARENT, "Ready", "False RollingOut: ApplierReady: Available: of 3 pods");
        self.report_pods("applier", 3);
        self.expect(PARENT, "Ready", "True");
        pods
    }

    /// This is also the chart's install on a hub that exists already.
    fn its_pods_are_the_charts(&self) {
        let other = Kubelet::new(self.world, &self.world.members[0], "by-chart");
        store_hub_kubeconfig(self.world, &other.api);
        let roles = json!({
            "separate": true,
            "decisionEngine": {"args": ["--skipped-propagating-namespaces=kube-.*,sandbox"]},
            "applier": {"resources": example()["spec"]["applier"]["resources"], "args": ["--concurrent-work-syncs=32"]},
        });
        let release = Release::new("fairlead", "fairlead", "by-chart", &self.world.fleet.members()[0].kubeconfig);
        release.succeed("install", json!({"hub": {"kubeconfigSecret": "hub"}, "roles": roles}));
        other.finish_job();
        let pod = |workload: Value| {
            let mut pod = workload["spec"]["template"]["spec"].clone();
            let container = &mut pod["containers"][0];
            container["args"].as_array_mut().unwrap().sort_by_key(Value::to_string);
            // It has the owner's name, which is the release's in one and the child's in the other.
            for spread in pod["topologySpreadConstraints"].as_array_mut().into_iter().flatten() {
                assert_eq!(spread["labelSelector"].take(), workload["spec"]["selector"]);
            }
            (pod, workload["spec"]["strategy"].clone())
        };
        for role in ROLES {
            let [ours, theirs] = [&self.ops, &other.api].map(|api| {
                (
                    pod(api.read(&format!("Deployment/fairlead-{role}"), "")),
                    api.read(&format!("Secret/fairlead-{role}"), "/data"),
                )
            });
            assert_eq!(ours, theirs, "{role}");
        }
        assert_eq!(pod(self.ops.list("Job").remove(0)), pod(other.api.list("Job").remove(0)));
    }

    fn a_token_is_rotated(&self) {
        let (ops, hub) = (&self.ops, self.world.hub.within("karmada-system"));
        let mounted = || decoded(&ops.read("Secret/fairlead-api", "/data/token"));
        let answer_to = |token: &str| {
            let mut account = hub.clone();
            account.token = token.into();
            account.call("GET", &hub.path("Cluster"), &Value::Null).0
        };
        let old = mounted();
        assert_eq!(answer_to(&old), 200);
        hub.delete("ServiceAccount/fairlead-api");
        eventually("the answer to the old token", 401, || answer_to(&old));
        let job = format!("Job/{}", text(&ops.list("Job")[0]["metadata"]["name"]));
        ops.await_replacement(&job, || ops.delete(&job));
        self.kubelet.finish_job();
        assert_eq!([answer_to(&old), answer_to(&mounted())], [401, 200]);
    }

    fn drift_is_repaired(&self) {
        let (ops, applier) = (&self.ops, "Deployment/fairlead-applier");
        let (before, restart) = (ops.read(applier, "/spec"), json!({"kubectl.kubernetes.io/restartedAt": "now"}));
        let restarted = json!({"template": {"metadata": {"annotations": restart}}});
        let drift = json!({"replicas": 9, "template": {"spec": {"hostname": "added", "enableServiceLinks": true}}});
        ops.patch(applier, spec(drift.with(restarted.clone())).with(labelled("team", "a")));
        ops.expect(applier, "/spec", before.with(restarted));
        assert_eq!(ops.read(applier, "/metadata/labels/team"), "a");

        let address =
            ops.patch("Service/fairlead-applier", spec(json!({"selector": {"a": "b"}})))["spec"]["clusterIP"].take();
        ops.expect("Service/fairlead-applier", "/spec/selector/a", Value::Null);
        assert_eq!(ops.read("Service/fairlead-applier", "/spec/clusterIP"), address);
        ops.await_replacement("PodDisruptionBudget/fairlead-applier", || {
            ops.delete("PodDisruptionBudget/fairlead-applier")
        });
        ops.patch("Role/fairlead-install", json!({"rules": [], "metadata": {"ownerReferences": null}}));
        ops.expect("Role/fairlead-install", "/rules/0/verbs", ["get", "patch"]);
        self.edit(APPLIER, json!({"concurrentWorkSyncs": 1}));
        eventually("the child's setting", 32, || self.read(APPLIER)["spec"]["concurrentWorkSyncs"].take());

        ops.await_replacement("Secret/fairlead-api", || ops.delete("Secret/fairlead-api"));
        self.kubelet.finish_job();
        assert!(ops.read("Secret/fairlead-api", "/data/token").is_string());
        self.expect(PARENT, "Installed", "True");
    }

    fn scaling_a_child_sticks(&self) {
        let (ops, processes) = (&self.ops, &self.world.fleet.processes);
        let mut kubectl = Command::new(RUNTIME.block_on(Binaries::find()).unwrap().kubectl());
        kubectl.args([
            "--kubeconfig=member1.kubeconfig",
            "--cache-dir=kubectl",
            "--namespace=ops",
            "scale",
            ENGINE,
            "--replicas=5",
        ]);
        let output = kubectl.current_dir(processes.dir()).output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));

        // A real autoscaler, which needs no metrics to bring its target up to the minimum.
        let target =
            json!({"apiVersion": format!("{GROUP}/v1alpha1"), "kind": "FairleadApplier", "name": "fairlead-applier"});
        let range = json!({"scaleTargetRef": target, "minReplicas": 6, "maxReplicas": 8});
        ops.create(object("HorizontalPodAutoscaler", "applier").with(spec(range)));
        let flags = "--kubeconfig=member1.kubeconfig --controllers=horizontalpodautoscaling \
            --leader-elect=false --secure-port=0";
        let flags: Vec<_> = flags.split(' ').map(String::from).collect();
        processes.start("autoscaler", &program_of(self.world, "hub-controllers"), &flags).unwrap();
        ops.expect("Deployment/fairlead-applier", "/spec/replicas", 6);
        processes.kill("autoscaler");

        self.edit(PARENT, json!({"nodeSelector": {"pool": "system"}}));
        for (role, count) in [("decision-engine", 5), ("applier", 6)] {
            ops.expect(&format!("Deployment/fairlead-{role}"), "/spec/template/spec/nodeSelector/pool", "system");
            assert_eq!(ops.read(&format!("Deployment/fairlead-{role}"), "/spec/replicas"), count);
        }
        self.kubelet.finish_job();
        self.report_pods("applier", 6);
        let labels = ops.read("Deployment/fairlead-applier", "/spec/selector/matchLabels");
        eventually("the scale's count", 6, || self.read(&format!("{APPLIER}/scale"))["status"]["replicas"].take());
        let selector = self.read(&format!("{APPLIER}/scale"))["status"]["selector"].take();
        assert_eq!(text(&selector).split(',').filter_map(|term| term.split_once('=')).collect::<Value>(), labels);

        self.edit(PARENT, json!({"decisionEngine": {"replicas": 4}}));
        ops.expect("Deployment/fairlead-decision-engine", "/spec/replicas", 4);
    }

    fn a_release_waits_for_its_job(&self) {
        let (ops, newer) = (&self.ops, "registry.example/fairlead:0.2.0");
        self.edit(PARENT, json!({"image": newer}));
        self.expect(PARENT, "Installed", "Unknown Installing");
        assert_eq!(self.read(APPLIER)["spec"]["image"], example()["spec"]["image"]);
        let jobs: Vec<_> = ops.list("Job").iter().map(|job| job.pointer(IMAGE).cloned()).collect();
        assert_eq!(jobs, [Some(json!(newer))]);
        self.kubelet.finish_job();
        ROLES.iter().for_each(|role| ops.expect(&format!("Deployment/fairlead-{role}"), IMAGE, newer));
        self.expect(PARENT, "ApplierReady", "Unknown Pending");
    }

    fn a_faulty_spec_is_reported_and_changes_nothing(&self) {
        let before = self.ops.read("Deployment/fairlead-applier", "/spec");
        self.edit(PARENT, json!({"applier": {"resources": {"limits": {"memory": "1Ki"}}}}));
        self.expect(
            PARENT,
            "ApplierReady",
            "False Failed: Reconciled: Deployment.apps \"fairlead-applier\" is invalid",
        );
        assert_eq!(self.ops.read("Deployment/fairlead-applier", "/spec"), before);
        self.edit(PARENT, json!({"applier": {"resources": {"limits": null}}}));
        self.expect(APPLIER, "Reconciled", "True");
    }

    fn each_kind_has_an_admin_an_editor_and_a_viewer(&self) {
        let may = |user: &str, verb: &str, what: &str, namespace: &str| {
            let (resource, subresource) = what.split_once('/').unwrap_or((what, ""));
            let group = if resource.starts_with("fairlead") { GROUP } else { "" };
            let asked = json!({"group": group, "resource": resource, "subresource": subresource});
            let asked = asked.with(json!({"verb": verb, "namespace": namespace}));
            let review = spec(json!({"user": user, "resourceAttributes": asked}));
            self.ops.must("POST", "/apis/authorization.k8s.io/v1/subjectaccessreviews", &review)["status"]["allowed"]
                == true
        };
        for (role, allowed, refused) in [
            ("fairlead-admin", ("patch", "fairleadapis/status"), ("get", "secrets")),
            ("fairlead-editor", ("create", "fairleads"), ("patch", "fairleads/status")),
            ("fairlead-viewer", ("list", "fairleadappliers"), ("patch", "fairleads")),
            ("fairleadapplier-editor", ("patch", "fairleadappliers/scale"), ("get", "fairleads")),
            ("fairleaddecisionengine-admin", ("delete", "fairleaddecisionengines"), ("get", "fairleadapis")),
            ("fairleadapi-viewer", ("get", "fairleadapis"), ("patch", "fairleadapis/scale")),
        ] {
            let grant =
                json!({"roleRef": {"kind": "Role", "name": role}, "subjects": [{"kind": "User", "name": role}]});
            self.ops.create(object("RoleBinding", role).with(grant));
            eventually(&format!("whether {role} may {allowed:?}"), true, || may(role, allowed.0, allowed.1, "ops"));
            assert!(!may(role, refused.0, refused.1, "ops"), "{role} may {refused:?}");
        }
        let account = |name| format!("system:serviceaccount:ops:{name}");
        assert_eq!(
            ["ops", "karmada-cluster"].map(|it| may(&account("fairlead-operator"), "list", "secrets", it)),
            [true, false]
        );
        assert!(!may(&account("fairlead-install"), "list", "secrets", "ops"));
    }
}
