//! The task guides, with their own commands.

use std::{fs, path::Path};

use fairlead::local::{Fleet, Nodes};
use serde_json::{Value, json};

use crate::{
    chart::kubelet::{Kubelet, decoded},
    harness::{
        RUNTIME,
        api::Api,
        eventually,
        guide::Terminal,
        objects::*,
        programs::Kubernetes::{OldestHub, OldestMember, Usual},
        proxy::{Fault, Proxy},
        world::World,
    },
};

/// The pods run in the image's files, on a host that is as old as it may be.
#[test]
fn fairlead_is_installed_given_members_and_upgraded() {
    let world = World::of(Usual, &[OldestMember, Usual], Nodes::None);
    world.fail(&["install", "--context=member1"], "the hub has Kubernetes 1.29, and Fairlead needs 1.30");
    assert_eq!(world.members[0].read("Namespace/karmada-system", ""), Value::Null);
    let [east, west] = [0, 1].map(|at| &*world.fleet.members()[at].kubeconfig);
    let files = [("hub.yaml", &*world.fleet.hub().kubeconfig), ("east.yaml", east), ("west.yaml", west)];
    let mut terminal = Terminal::new(east, &files);
    let west_endpoint = world.members[1].url.replace("127.0.0.1", "localhost");
    terminal
        .variables
        .extend([("WEST_ENDPOINT", west_endpoint.clone()), ("HUB_ENDPOINT", "https://hub.example".into())]);

    let mut install = terminal.open("install");
    install.step();
    let kubelet = Kubelet::new(&world, &world.members[0], "fairlead").with_image();
    kubelet.finish_job();
    let pod = kubelet.run("Deployment/fairlead", 0);
    assert!(install.step().contains(&pod));

    let mut join = terminal.open("join");
    join.step();
    join.step();
    assert_eq!(world.hub.read("Cluster/west", "/spec/apiEndpoint"), west_endpoint);
    let space = world.space();
    space.create(policy("p", "ConfigMap", &[]));
    space.create(config_map("settings", "1"));
    space.expect_data("settings", json!(["1", "1"]));
    join.step();
    space.expect_data("settings", json!(["1", null]));
    join.step();
    let agent = world.members[1].within("fairlead-agent-west").read("Secret/fairlead-agent", "/data/hub.kubeconfig");
    let route = &decoded(&agent).parse::<Value>().unwrap()["clusters"][0]["cluster"];
    assert_eq!([&route["server"], &route["proxy-url"]], ["https://hub.example", "http://proxy.example:3128"]);

    let (mut upgrade, copy) = (terminal.open("upgrade"), space.member(1).read("ConfigMap/settings", "/metadata"));
    upgrade.step();
    assert!(
        kubelet.api.read("Deployment/fairlead", "/spec/template/spec/containers/0/image").to_string().contains("0.2.0")
    );
    kubelet.finish_job();
    kubelet.run("Deployment/fairlead", 1);
    world.kill(&pod);
    space.catch_up();
    assert_eq!(space.member(1).read("ConfigMap/settings", "/metadata"), copy);
    assert!(upgrade.step().contains("configmap/settings"));
}

#[test]
fn helm_and_kubectl_wait_for_every_copy_on_the_oldest_servers() {
    let world = World::of(OldestHub, &[OldestMember; 2], Nodes::Simulated).join_all();
    world.start("a", &[]);
    let terminal = Terminal::new(&world.fleet.members()[0].kubeconfig, &[("hub.yaml", &world.fleet.hub().kubeconfig)]);
    let shop = world.space_named("shop");
    shop.member(2).create(object("ResourceQuota", "one").with(spec(json!({"hard": {"pods": 0}}))));
    shop.member(2).expect("ResourceQuota/one", "/status/hard/pods", "0");
    let fails = |script: &str| {
        let output = terminal.try_to(&format!("export KUBECONFIG=hub.yaml; {script}"));
        assert!(!output.status.success(), "{script}");
        String::from_utf8(output.stderr).unwrap()
    };
    fails("helm install shop examples/shop -n shop --wait --timeout 2s");
    let workloads =
        [("Deployment/web", "readyReplicas"), ("StatefulSet/db", "readyReplicas"), ("DaemonSet/logs", "numberReady")];
    for (workload, ready) in workloads {
        let (kind, name) = workload.split_once('/').unwrap();
        let binding = format!("ResourceBinding/{name}-{}", kind.to_lowercase());
        shop.expect(&binding, "/status/aggregatedStatus/clusterName=member1/health", "Healthy");
        shop.expect(workload, &format!("/status/{ready}"), 1);
        assert!(fails(&format!("kubectl -n shop rollout status {workload} --timeout 1s")).contains("timed out"));
    }
    let said = fails("helm upgrade shop examples/shop -n shop --wait --timeout 5s");
    assert!(workloads.iter().all(|(workload, _)| said.contains(&workload.replace('/', "/shop/"))), "{said}");

    shop.member(2).patch("ResourceQuota/one", spec(json!({"hard": {"pods": 10}})));
    let mut guide = terminal.open("gitops");
    guide.step();
    shop.expect_copies("Deployment/web", "/status/readyReplicas", json!([2, 2]));
    shop.expect_copies("StatefulSet/db", "/status/readyReplicas", json!([2, 2]));
    assert_eq!(shop.read("Deployment/web", "/status/readyReplicas"), 2);
    guide.step();
    shop.expect("Deployment/web", "/status/readyReplicas", 4);
    guide.step();
    let secrets = world.members[0].within("fairlead");
    assert!(
        ["pki", "admin"]
            .iter()
            .all(|name| secrets.read(&format!("Secret/fairlead-hub-{name}"), "/data/kubeconfig").is_string())
    );
}

fn reach_etcd(terminal: &mut Terminal, fleet: &Fleet) {
    let file = |name| fleet.processes.dir().join(name).display().to_string();
    terminal.variables.extend([("ETCDCTL_ENDPOINTS", fleet.etcd().into()), ("ETCDCTL_CACERT", file("ca.crt"))]);
    terminal.variables.extend([("ETCDCTL_CERT", file("tls.crt")), ("ETCDCTL_KEY", file("tls.key"))]);
}

/// Starts the fleet's etcd and its one API server again, on the folder that the guide restored.
fn start_on_restored(terminal: &Terminal, fleet: &Fleet) {
    let (processes, server) = (&fleet.processes, Api::of(fleet.hub(), fleet.processes.dir()));
    ["hub-controllers", "hub", "etcd"].iter().for_each(|name| processes.kill(name));
    fs::remove_dir_all(processes.dir().join("etcd")).unwrap();
    fs::rename(terminal.dir().join("restored"), processes.dir().join("etcd")).unwrap();
    ["etcd", "hub"].iter().for_each(|name| processes.restart(name).unwrap());
    eventually("the server's readiness", 200, || server.call("GET", "/readyz", &Value::Null).0);
}

#[test]
fn the_hub_and_then_a_member_are_restored_from_backups() {
    // The member has an etcd of its own.
    let (world, far) = (World::bare(0), RUNTIME.block_on(Fleet::start(&Usual.binaries(), 0, Nodes::None)).unwrap());
    let (hub, member) = (world.hub.within("default"), Api::of(far.hub(), far.processes.dir()).within("default"));
    world.succeed(&["install"]);
    world.succeed(&["join", "east", "--cluster-kubeconfig", far.hub().kubeconfig.to_str().unwrap()]);
    world.start("a", &[]);
    hub.create(policy("p", "ConfigMap", &[]));
    hub.create(config_map("old", "1"));
    let mut terminal = Terminal::new(Path::new("none"), &[("hub.yaml", &world.fleet.hub().kubeconfig)]);
    reach_etcd(&mut terminal, &world.fleet);
    let (old, mut guide) = (member.uid("ConfigMap/old"), terminal.open("backup"));
    guide.step();
    hub.patch("ConfigMap/old", data("2"));
    hub.create(config_map("new", "1"));
    hub.create(config_map("lost", "1"));
    let new = member.uid("ConfigMap/new");
    member.uid("ConfigMap/lost");
    member.expect("ConfigMap/old", "/data/key", "2");

    world.stop("a");
    guide.step();
    start_on_restored(&terminal, &world.fleet);
    hub.patch("ConfigMap/old", data("2"));
    hub.create(config_map("new", "1"));
    world.start("engine", &["--roles=decision-engine"]);
    eventually("the Works", 2, || hub.within("karmada-es-east").list("Work").len());
    assert!(guide.step().contains("new-configmap"));
    let proxy = Proxy::before(&far, &member);
    hub.patch("Cluster/east", spec(json!({"apiEndpoint": proxy.url})));
    world.start("applier", &["--roles=applier", "--cluster-status-update-frequency=1s"]);
    member.expect_gone("ConfigMap/lost");
    hub.patch("ConfigMap/new", data("3"));
    member.expect("ConfigMap/new", "/data/key", "3");
    assert_eq!([member.uid("ConfigMap/old"), member.uid("ConfigMap/new")], [old, new]);

    let mut terminal = Terminal::new(Path::new("none"), &[]);
    reach_etcd(&mut terminal, &far);
    terminal.run("etcdctl snapshot save member.db; etcdctl snapshot restore member.db --data-dir restored");
    (0..300).for_each(|number| drop(member.create(config_map(&format!("filler{number}"), "1"))));
    hub.patch("ConfigMap/new", data("4"));
    member.expect("ConfigMap/new", "/data/key", "4");
    // The member only seems busy meanwhile, so nothing but its versions says that it has gone back.
    proxy.inject(|seen| if seen.uri.starts_with("/readyz") { Fault::Refuse(200) } else { Fault::Throttle(1) });
    start_on_restored(&terminal, &far);
    assert_eq!(member.read("ConfigMap/new", "/data/key"), "3");
    proxy.heal();
    member.expect("ConfigMap/new", "/data/key", "4");
}
