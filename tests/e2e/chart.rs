//! The Helm chart, installed for real, with the binary run as its manifests say.

pub mod helm;
mod image;
pub mod kubelet;
pub mod rights;

use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use self::{
    helm::Release,
    kubelet::{Kubelet, decoded, items, text},
    rights::metric,
};
use crate::harness::{api::Api, collector::Collector, eventually, objects::*, programs::program, world::World};

const ROLES: [&str; 3] = ["api", "decision-engine", "applier"];
const MONITORING: &str = "/apis/monitoring.coreos.com/v1/namespaces/ops";

fn bundled() -> Value {
    json!({"hub": {"bundled": {"enabled": true}}})
}

#[test]
fn values_that_are_misspelt_or_contradict_each_other_are_refused() {
    let chart = Release::new("fairlead", "fairlead", "ops", Path::new("no-cluster"));
    let valid = || json!({"hub": {"kubeconfigSecret": "hub"}});
    chart.succeed("lint", valid());
    for (values, complaint) in [
        (json!({"replica": 2}), "replica"),
        (json!({"hub": {"bundled": {"etcd": {"storge": "1Gi"}}}}), "storge"),
        (json!({"roles": {"separate": true, "applier": {"autoscaling": {"max": 3}}}}), "max"),
        (json!({"otlp": {"protocol": "udp"}}), "protocol"),
        (json!({"image": {"repository": ""}}), "no image is published"),
        (json!({"hub": {"kubeconfigSecret": ""}}), "set either"),
        (bundled(), "set either"),
        (json!({"roles": {"api": {"replicas": 1}}}), "roles.api has no effect"),
    ] {
        chart.refuse(valid().with(values), complaint);
    }
    let awkward = "--trace-url=https://t.example/{}?a: b #c\n- --roles=api";
    let rendered = chart.succeed("template", valid().with(json!({"args": [awkward], "replicas": 0})));
    let objects: Vec<Value> = serde_saphyr::from_multiple(&rendered).unwrap();
    let spec = &objects.iter().find(|object| object["kind"] == "Deployment").unwrap()["spec"];
    assert_eq!(items(&spec["template"]["spec"]["containers"][0]["args"]).last().unwrap(), awkward);
    assert_eq!(spec["replicas"], 0);

    let operator = Release::new("fairlead-operator", "fairlead-operator", "ops", Path::new("no-cluster"));
    operator.succeed("lint", json!({}));
    operator.refuse(json!({"image": {"tags": "1"}}), "tags");
}

#[test]
fn a_bundled_hub_can_be_kept_private_run_on_openshift_and_rendered_again() {
    let chart = Release::new("fairlead", "fairlead", "ops", Path::new("no-cluster"));
    let with = |values| bundled().with(json!({"hub": {"bundled": values}}));
    let private = json!({"serviceAnnotations": {"internal": "true"}, "loadBalancerSourceRanges": ["10.0.0.0/8"]});
    chart.refuse(with(private.clone()), "unless hub.bundled.serviceType is LoadBalancer");
    let values = with(private.clone().with(json!({"serviceType": "LoadBalancer", "renderSecrets": false})));
    let objects = chart.render(values.clone(), &["--kube-version=1.29.0"]);
    assert_eq!(objects, chart.render(values.clone(), &[]));
    let service = objects.iter().find(|object| object["spec"]["type"] == "LoadBalancer").unwrap();
    assert_eq!(service["metadata"]["annotations"], private["serviceAnnotations"]);
    assert_eq!(service["spec"]["loadBalancerSourceRanges"], private["loadBalancerSourceRanges"]);
    let names_ids =
        |objects: &[Value]| ["runAsUser", "runAsGroup", "fsGroup"].map(|id| json!(objects).to_string().contains(id));
    assert_eq!(names_ids(&objects), [true; 3]);
    assert_eq!(names_ids(&chart.render(values, &["--api-versions=security.openshift.io/v1"])), [false; 3]);
}

#[test]
fn actionlint_accepts_the_release_workflow() {
    let workflow = concat!(env!("CARGO_MANIFEST_DIR"), "/.github/workflows/release.yaml");
    let output = std::process::Command::new(program("actionlint")).arg(workflow).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stdout));
}

/// No adapter serves the metric, and no autoscaler runs.
#[test]
fn autoscaling_on_queue_delay_is_off_by_default_and_turning_it_on_keeps_the_replicas() {
    let world = World::bare(0);
    let kubelet = Kubelet::new(&world, &world.hub, "ops");
    let (ops, release) = (&kubelet.api, Release::new("fairlead", "fairlead", "ops", &world.fleet.hub().kubeconfig));
    let off = || json!({"hub": {"kubeconfigSecret": "hub"}});
    let on = || off().with(json!({"autoscaling": {"enabled": true, "queueDelay": "500m"}}));
    for (autoscaling, complaint) in [
        (json!({"minReplicas": 11}), "autoscaling.minReplicas is 11"),
        (json!({"maxReplicas": 65}), "autoscaling.maxReplicas is 65"),
        (json!({"queueDelay": "500ms"}), "autoscaling.queueDelay is"),
        (json!({"queueDelay": 0}), "autoscaling.queueDelay is"),
        (json!({"queueDelay": -1}), "autoscaling.queueDelay is"),
        (json!({"queueDelayMetric": "a/b"}), "queueDelayMetric"),
    ] {
        release.refuse(on().with(json!({"autoscaling": autoscaling})), complaint);
    }
    let separate = |role: &str, own: Value| on().with(json!({"roles": {"separate": true, role: {"autoscaling": own}}}));
    release.refuse(separate("applier", json!({"maxReplicas": 2})), "minReplicas for the role applier");
    release.refuse(separate("api", json!({"queueDelay": 1})), "roles.api.autoscaling.queueDelay");

    release.succeed("install", off());
    assert!(ops.list("HorizontalPodAutoscaler").is_empty());
    release.refuse_to("upgrade", on(), "kubectl -n ops scale deployment fairlead --replicas 4");
    let scale = format!("{}/scale?fieldManager=kubectl", ops.path("Deployment/fairlead"));
    ops.must("PATCH", &scale, &json!({"spec": {"replicas": 4}}));
    for _ in 0..2 {
        release.succeed("upgrade", on());
        assert_eq!(ops.read("Deployment/fairlead", "/spec/replicas"), 4);
    }
    let scaler = |name: &str, pointer: &str| ops.read(&format!("HorizontalPodAutoscaler/{name}"), pointer);
    let on_delay = |name: &str, delay: &str| {
        let target = json!({"type": "AverageValue", "averageValue": delay});
        json!([{"type": "Pods", "pods": {"metric": {"name": name}, "target": target}}])
    };
    assert_eq!(scaler("fairlead", "/spec/scaleTargetRef/name"), "fairlead");
    assert_eq!(scaler("fairlead", "/spec/metrics"), on_delay("fairlead_queue_delay_seconds", "500m"));
    assert_eq!(scaler("fairlead", "/spec/behavior/scaleDown/stabilizationWindowSeconds"), 1800);
    assert_eq!(ops.read("PodDisruptionBudget/fairlead", "/spec/maxUnavailable"), 1);

    release.succeed("upgrade", separate("applier", json!({"queueDelay": 1.5, "queueDelayMetric": "work_delay"})));
    assert_eq!(scaler("fairlead-api", "/spec/metrics/0/resource/name"), "cpu");
    assert_eq!(scaler("fairlead-decision-engine", "/spec/metrics"), on_delay("fairlead_queue_delay_seconds", "500m"));
    assert_eq!(scaler("fairlead-applier", "/spec/metrics"), on_delay("work_delay", "1500m"));
}

/// The hub that the chart brings, as its administrator sees it.
struct BundledHub {
    api: Api,
    kubeconfig: PathBuf,
    pods: Vec<String>,
}

impl BundledHub {
    fn start(world: &World, kubelet: &Kubelet) -> Self {
        let etcd = "StatefulSet/fairlead-hub-etcd";
        let members = kubelet.api.read(etcd, "/spec/replicas").as_u64().unwrap() as u32;
        let mut pods: Vec<_> = (0..members).map(|ordinal| kubelet.start(etcd, ordinal)).collect();
        pods.iter().for_each(|pod| kubelet.await_probes(etcd, pod));
        pods.push(kubelet.run("Deployment/fairlead-hub", 0));

        let kubeconfig = kubelet.kubeconfig_in("fairlead-hub-admin");
        let config: Value = std::fs::read_to_string(&kubeconfig).unwrap().parse().unwrap();
        let (cluster, trusted) = (&config["clusters"][0]["cluster"], world.fleet.processes.dir().join("trusted"));
        std::fs::create_dir_all(&trusted).unwrap();
        std::fs::write(trusted.join("ca.crt"), decoded(&cluster["certificate-authority-data"])).unwrap();
        let api =
            Api::new("the bundled hub", text(&cluster["server"]), text(&config["users"][0]["user"]["token"]), &trusted);
        Self { api, kubeconfig, pods }
    }
}

fn has_name(certificate: &Value, name: &str) -> bool {
    String::from_utf8_lossy(pem::parse(decoded(certificate)).unwrap().contents()).contains(name)
}

/// The fleet's one server is both the cluster that runs the release and the member.
#[test]
fn a_release_is_installed_upgraded_removed_and_installed_again_without_touching_a_workload() {
    let world = World::bare(0);
    let (host, member) = (world.fleet.hub(), world.hub.within("shop"));
    let (kubelet, release) =
        (Kubelet::new(&world, &world.hub, "ops"), Release::new("fairlead", "fairlead", "ops", &host.kubeconfig));
    let (ops, pki) = (&kubelet.api, || kubelet.api.read("Secret/fairlead-hub-pki", "/data"));
    for kind in ["ServiceMonitor", "PrometheusRule"] {
        let name = format!("{}s.monitoring.coreos.com", kind.to_lowercase());
        ops.create(
            definition(kind).with(json!({"metadata": {"name": name}, "spec": {"group": "monitoring.coreos.com"}})),
        );
        ops.expect(&format!("CustomResourceDefinition/{name}"), "/status/conditions/type=Established/status", "True");
    }

    release.succeed("install", bundled());
    let mut hub = BundledHub::start(&world, &kubelet);
    hub.pods.push(kubelet.run("Deployment/fairlead-hub-controllers", 0));
    let printed = kubelet.finish_job();
    assert!(!printed.contains("warning"), "{printed}");
    assert_eq!(ops.read("Deployment/fairlead", "/spec/replicas"), 3);
    let replicas = [0, 1, 2].map(|ordinal| kubelet.run("Deployment/fairlead", ordinal));
    let [hub_flag, member_flag] = [&hub.kubeconfig, &host.kubeconfig].map(|path| path.to_str().unwrap().to_owned());
    world.succeed(&["join", "member1", "--kubeconfig", &hub_flag, "--cluster-kubeconfig", &member_flag]);
    let shop = hub.api.within("shop");
    for object in [object("Namespace", "shop"), deployment("web", 2), policy("web", "Deployment/web", &[])] {
        shop.create(object);
    }
    let (copy, first_pki) = (member.uid("Deployment/web"), pki());
    for ordinal in 0..3 {
        assert!(has_name(&first_pki["etcd.crt"], &format!("fairlead-hub-etcd-{ordinal}.fairlead-hub-etcd.ops.svc")));
    }

    let collector = Collector::start();
    ops.create(object("Secret", "otlp").with(json!({"stringData": {"headers": "x-team=ops"}})));
    let upgraded = bundled().with(json!({
        "hub": {"bundled": {"names": ["hub.example", "192.0.2.1"]}},
        "roles": {
            "separate": true,
            "api": {"replicas": 2},
            "applier": {"autoscaling": {"enabled": true, "maxReplicas": 6}},
        },
        "otlp": {"endpoint": collector.url, "headersSecret": "otlp"},
        "monitoring": {"serviceMonitor": true, "alerts": true, "dashboards": true},
    }));
    release.succeed("lint", upgraded.clone());
    ops.patch("Secret/fairlead-hub-pki", json!({"data": {"controllers.crt": null}}));
    release.succeed("upgrade", upgraded.clone());
    let second_pki = pki();
    let changed: Vec<_> =
        second_pki.as_object().unwrap().keys().filter(|key| second_pki[key] != first_pki[key]).collect();
    assert_eq!(changed, ["api-server.crt", "api-server.key", "controllers.crt", "controllers.key"]);
    assert!(has_name(&second_pki["api-server.crt"], "hub.example"));
    ops.expect_gone("Deployment/fairlead");
    kubelet.finish_job();
    let pods = ROLES.map(|role| kubelet.run(&format!("Deployment/fairlead-{role}"), 0));
    replicas.iter().for_each(|pod| world.stop(pod));
    expect_companions(ops);

    rights::exercise(&shop, &member);
    rights::expect_refusals(&shop, &kubelet, |role| format!("fairlead-{role}"));
    expect_page(&kubelet, &pods[0], &shop);
    eventually("the collector's headers", true, || collector.header("x-team").contains("http/protobuf ops"));
    for pod in &pods {
        assert_eq!(metric(&kubelet.http(pod, ""), &["requests_total", "\"hub\"", "refused"]), 0.0, "{pod}");
    }
    let lease_flow = ["flowcontrol_dispatched_requests_total", "\"fairlead-leases\"", "\"leader-election\""];
    assert!(metric(&hub.api, &lease_flow) > 0.0);
    assert_eq!([shop.list("ReplicaSet"), shop.list("Pod")], [[Value::Null; 0], []]);

    let uids = |api: &Api, kind| api.list(kind).iter().map(|it| it["metadata"]["uid"].clone()).collect::<Vec<_>>();
    let (crds, copies) = (uids(&hub.api, "CustomResourceDefinition"), uids(&member, "Deployment"));
    let retention = ops.read("StatefulSet/fairlead-hub-etcd", "/spec/persistentVolumeClaimRetentionPolicy/whenDeleted");
    assert_eq!(retention, "Retain");
    release.uninstall();
    ["Deployment", "StatefulSet", "Job"].iter().for_each(|kind| eventually(kind, 0, || ops.list(kind).len()));
    pods.iter().for_each(|pod| world.stop(pod));
    hub.pods.iter().for_each(|pod| world.kill(pod));
    assert_eq!(uids(&member, "Deployment"), copies);

    // The same authority and the same volumes make the same hub.
    release.succeed("install", upgraded);
    assert_eq!(pki(), second_pki);
    let hub = BundledHub::start(&world, &kubelet);
    assert_eq!(uids(&hub.api, "CustomResourceDefinition"), crds);
    let printed = kubelet.finish_job();
    assert!(!printed.contains("created") && !printed.contains("updated"), "{printed}");
    for role in ["decision-engine", "applier"] {
        kubelet.run(&format!("Deployment/fairlead-{role}"), 0);
    }
    hub.api.within("shop").patch("Deployment/web", spec(json!({"replicas": 7})));
    member.expect("Deployment/web", "/spec/replicas", 7);
    assert_eq!(member.uid("Deployment/web"), copy);

    // Letting a member go takes rights that nothing else does.
    hub.api.delete("Cluster/member1");
    member.expect_gone("Deployment/web");
    hub.api.expect("Namespace/karmada-es-member1", "/status/phase", "Terminating");
}

fn expect_companions(ops: &Api) {
    let monitor = ops.must("GET", &format!("{MONITORING}/servicemonitors/fairlead"), &Value::Null)["spec"].take();
    let scraped = &monitor["selector"]["matchExpressions"][0];
    for role in ROLES {
        let read = |kind, pointer| ops.read(&format!("{kind}/fairlead-{role}"), pointer);
        let (pods, service) = (read("Deployment", "/spec/template/metadata/labels"), read("Service", ""));
        assert_eq!(read("PodDisruptionBudget", "/spec/selector/matchLabels"), pods);
        assert_eq!(service["spec"]["selector"], pods);
        let labels = &service["metadata"]["labels"];
        assert_eq!(&labels.clone().with(monitor["selector"]["matchLabels"].clone()), labels);
        assert!(items(&scraped["values"]).contains(&labels[text(&scraped["key"])]));
        assert_eq!(service["spec"]["ports"][0]["name"], monitor["endpoints"][0]["port"]);
    }
    assert_eq!(ops.read("Deployment/fairlead-api", "/spec/replicas"), 2);
    let scalers = ops.list("HorizontalPodAutoscaler");
    let scalers: Vec<_> =
        scalers.iter().map(|it| json!([it["spec"]["scaleTargetRef"]["name"], it["spec"]["maxReplicas"]])).collect();
    assert_eq!(scalers, [json!(["fairlead-applier", 6])]);
    let alerts: Value = serde_saphyr::from_str(include_str!("../../charts/fairlead/rules/alerts.yaml")).unwrap();
    assert_eq!(ops.must("GET", &format!("{MONITORING}/prometheusrules/fairlead"), &Value::Null)["spec"], alerts);
    let dashboard = ops.read("ConfigMap/fairlead-dashboards", "/data/fairlead-fleet.json");
    assert_eq!(dashboard, include_str!("../../charts/fairlead/dashboards/fleet.json"));
}

fn expect_page(kubelet: &Kubelet, pod: &str, shop: &Api) {
    assert_eq!(kubelet.http(pod, "").call("GET", "/view/fleet", &Value::Null).0, 401);
    let page = kubelet.http(pod, &shop.token);
    for (path, words) in [
        ("/view/fleet", &["web", "member1", "fairlead-applier-0"][..]),
        ("/view/explain?kind=deploy&namespace=shop&name=web", &["PropagationPolicy", "member1"]),
    ] {
        eventually(path, Ok(()), || {
            let html = page.call("GET", path, &Value::Null).1.to_string();
            if words.iter().all(|word| html.contains(word)) { Ok(()) } else { Err(html) }
        });
    }
}
