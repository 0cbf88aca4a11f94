//! Members as they are outside a laboratory: far away, behind a NAT, draining, busy, or about to be upgraded.

use base64::{Engine, prelude::BASE64_STANDARD};
use fairlead::local::Nodes;
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::harness::{
    eventually,
    link::Link,
    objects::*,
    programs::Kubernetes::{OldestMember, Usual},
    proxy::{Fault, Proxy},
    world::World,
};

const OFTEN: &str = "--cluster-status-update-frequency=1s";

#[track_caller]
fn assert_never_lost(world: &World) {
    assert!(!world.log("a").contains("lost the member"), "{}", world.log("a"));
    assert_eq!(world.hub.read("Cluster/member1", "/status/conditions/type=Ready/status"), "True");
}

#[test]
fn a_distant_member_is_listed_and_kept_in_step_though_its_nat_forgets() {
    let world = World::bare(1);
    let (member, link) = (world.members[0].within("default"), Link::to(&world.members[0]));
    world.succeed(&["install"]);
    let join = |kubeconfig: &str| {
        world.command(&["join", "member1", "--cluster-kubeconfig", kubeconfig, "--cluster-endpoint", &link.url])
    };
    let said = String::from_utf8(join(&world.kubeconfig(&member, json!({}), None)).stderr).unwrap();
    assert!(said.contains("set tls-server-name") && said.contains("What it had made is removed"), "{said}");
    let output = join(&world.kubeconfig(&member, json!({"tls-server-name": "localhost"}), None));
    assert!(output.status.success() && String::from_utf8_lossy(&output.stderr).contains("loopback"), "{output:?}");
    assert_eq!(world.hub.read("Cluster/member1", "/spec/apiEndpoint"), link.url);

    // Even compressed, the first page takes the link longer than a request's deadline of 15 s.
    let mut random = fastrand::Rng::with_seed(1);
    for number in 0..2000 {
        let noise: Vec<_> = (0..if number < 500 { 21_000 } else { 0 }).map(|_| random.u8(..)).collect();
        let pod = pod_template("pod").with(object("Pod", &format!("pod-{number:04}")));
        member.create(pod.with(annotated("noise", BASE64_STANDARD.encode(noise))));
    }
    world.start("a", &[OFTEN]);
    let space = world.space();
    space.create(policy("p", "ConfigMap", &[]));
    (0..100).for_each(|number| drop(space.create(config_map(&format!("map{number}"), "1"))));
    world.hub.expect("Cluster/member1", "/status/resourceSummary/allocating/pods", "2000");
    eventually("the copies", 100, || space.member(1).list("ConfigMap").len());

    link.forget_connections();
    space.member(1).delete("ConfigMap/map0");
    member.delete("Pod/pod-0000");
    space.patch("ConfigMap/map1", data("2"));
    space.expect_data("map0", json!(["1"]));
    space.expect_data("map1", json!(["2"]));
    world.hub.expect("Cluster/member1", "/status/resourceSummary/allocating/pods", "1999");
    assert_never_lost(&world);
}

#[test]
fn an_old_member_is_asked_for_nothing_deprecated_and_stays_ready_while_busy_or_draining() {
    let world = World::of(Usual, &[OldestMember], Nodes::None).join_all();
    let member = &world.members[0];
    world.restart_server_with(member, &["--shutdown-delay-duration=10m"]);
    eventually("the member's readiness", 200, || member.call("GET", "/readyz", &Value::Null).0);
    let mut relics = definition("Relic");
    relics["spec"]["versions"][0]["deprecated"] = true.into();
    member.create(relics);
    let proxy = Proxy::before_member(&world, 1);
    world.start("a", &[OFTEN, "--cluster-failure-threshold=2s"]);
    world.define("Pool");
    let space = world.space();
    space.create(policy("p", "Pool", &[]));
    space.create(object("Pool", "pool"));
    space.member(1).uid("Pool/pool");
    space.catch_up();

    let mut log = Vec::new();
    let mut await_more = |part: &str, count: usize| {
        log.extend(proxy.take_log().into_iter().map(|seen| seen.uri));
        let from = log.len();
        eventually(part, true, || {
            log.extend(proxy.take_log().into_iter().map(|seen| seen.uri));
            log[from..].iter().filter(|uri| uri.contains(part)).count() >= count
        });
        (log.clone(), from)
    };
    proxy.inject(|seen| if seen.uri.starts_with("/readyz") { Fault::None } else { Fault::Throttle(1) });
    await_more("/readyz", 4);
    world.hub.expect("Cluster/member1", "/status/conditions/type=Busy/status", "True");
    proxy.heal();
    world.hub.expect("Cluster/member1", "/status/conditions/type=Busy", Value::Null);
    assert_never_lost(&world);

    world.signal("member1", Signal::TERM);
    eventually("the member's readiness", 500, || member.call("GET", "/readyz", &Value::Null).0);
    await_more("/readyz", 4);
    space.catch_up();
    assert_never_lost(&world);

    space.delete("Pool/pool");
    space.member(1).expect_gone("Pool/pool");
    member.delete("CustomResourceDefinition/pools.test.example");
    world.hub.expect(
        "Cluster/member1",
        "/status/apiEnablements/groupVersion=test.example~1v1/resources/kind=Pool",
        Value::Null,
    );
    await_more("/readyz", 1);
    let (seen, from) = await_more("/readyz", 6);
    assert_eq!(seen[from..].iter().find(|uri| uri.contains("/pools") && uri.contains("watch=1")), None);
    assert_eq!(seen[from..].iter().find(|uri| uri.contains("/pools?") && !uri.contains("released")), None);

    // A new replica searches every kind soon, and that of this name is among the last.
    world.stop("a");
    world.start("a", &[OFTEN]);
    let (seen, _) = await_more("/volumeattachments?labelSelector=karmada.io%2Fmanaged", 1);
    let is_unwanted = |uri: &&String| {
        ["/v1beta", "/endpoints?", "/relics?"].iter().any(|part| uri.contains(part)) || *uri == "/apis/apps/v1"
    };
    assert_eq!(seen.iter().find(is_unwanted), None);
}
