//! Data is never deleted as a side effect, and the deletion brake holds a mass removal. The stories share one fleet.

use std::thread;

use serde_json::{Value, json};

use crate::harness::{
    api::Api,
    eventually,
    objects::*,
    world::{Space, World},
};

const FLAGS: [&str; 3] =
    ["--deletion-brake=until-approved", "--unjoin-grace-period=5s", "--cluster-status-update-frequency=1s"];
const CLAIM: &str = "PersistentVolumeClaim/data";
const RELEASED: &str = "/metadata/labels/fairlead.dev~1released";
const COPIES: usize = 40;

fn copies(member: &Api) -> Vec<Value> {
    let maps = member.list("ConfigMap").into_iter().filter(|map| map["data"]["key"] == "many");
    maps.map(|map| map["metadata"]["uid"].clone()).collect()
}

/// Waits for the only hold to have this many copies, and returns it.
#[track_caller]
fn expect_hold(world: &World, count: usize) -> Value {
    let counts =
        || world.status()["holds"].as_array().unwrap().iter().map(|hold| hold["copies"].clone()).collect::<Vec<_>>();
    eventually("the copies that are held", Vec::from_iter((count > 0).then_some(count)), counts);
    world.status()["holds"][0].clone()
}

/// A hold is forgotten a while after it has ended, and only then has its cause a new allowance.
fn await_calm(world: &World) {
    let ledger =
        || world.hub.within("karmada-system").read("Lease/fairlead-brake", "/metadata/annotations").to_string();
    eventually("whether the ledger has a hold", false, || ledger().contains("hold"));
}

#[test]
fn data_stays_and_a_mass_removal_waits() {
    let world = &World::running(2, &["a", "b"], &FLAGS);
    let (space, store) = (&world.space(), &world.space());
    thread::scope(|scope| {
        scope.spawn(|| data_is_released_adopted_again_and_purged(world, store));
        a_mistyped_label_is_held_across_restarts_and_mending_it_restarts_nothing(world, space);
    });
    a_wide_policy_is_planned_held_and_approved(world, space);
    dependencies_that_are_cut_off_are_held_even_if_another_workload_shares_them(world);
    a_hub_that_has_lost_its_works_keeps_the_copies(world, space);
    a_copy_goes_with_a_template_that_lost_its_protection_unseen(world);
    an_unjoin_waits_unless_forced_and_a_member_that_joins_again_is_adopted(world, space, store);
    assert_eq!(world.metric("a", &["writes_withheld"]), 0);
}

fn data_is_released_adopted_again_and_purged(world: &World, space: &Space) {
    let (member, crd) = (space.member(1), "CustomResourceDefinition/gadgets.test.example");
    let kinds = [selector("PersistentVolumeClaim"), selector("Secret")];
    space.create(policy("p", "Secret", &[1, 2]).with(selecting(&kinds)));
    space.create(cluster_policy("crd", selector(crd), &[1, 2]));
    ["data", "unbound"].iter().for_each(|name| drop(space.create(volume_claim(name))));
    space.create(object("Secret", "key"));
    space.create(definition("Gadget"));
    (1..=2).for_each(|number| bind_claim(space.member(number), "data"));
    member.uid("Secret/key");
    member.patch("Secret/key", labelled("resourcetemplate.karmada.io/deletion-protected", "Always"));
    eventually("the member's own object", 201, || member.try_create(object("Gadget", "own")).0);
    let (kept, uids) =
        ([CLAIM, "Secret/key", crd], || [CLAIM, "Secret/key", crd, "Gadget/own"].map(|it| member.uid(it)));
    let before = uids();
    let place =
        |members| ["PropagationPolicy/p", "ClusterPropagationPolicy/crd"].map(|it| space.patch(it, placed_on(members)));

    place(&[2]);
    kept.iter().for_each(|object| member.expect(object, RELEASED, "true"));
    member.expect_gone("PersistentVolumeClaim/unbound");
    let listed = world.succeed(&["released", "member1"]);
    assert!(
        ["it is bound", "it is protected", "there are objects of its kind"].iter().all(|it| listed.contains(it)),
        "{listed}"
    );
    eventually("the status", true, || world.succeed(&["status"]).contains("3 left running, unmanaged"));
    place(&[1, 2]);
    kept.iter().for_each(|object| member.expect(object, "/metadata/labels/karmada.io~1managed", "true"));
    assert_eq!((uids(), member.read(CLAIM, RELEASED)), (before.clone(), Value::Null));
    world.fail(&["purge", "member1", "pvc/data", "-n", &space.namespace], "is not a released copy");

    place(&[2]);
    kept.iter().for_each(|object| member.expect(object, RELEASED, "true"));
    assert!(world.succeed(&["purge", "member1", "--all", "--dry-run"]).contains("would delete PersistentVolumeClaim"));
    assert_eq!(uids(), before);
    world.succeed(&["purge", "member1", "--all"]);
    assert_eq!(kept.map(|object| member.read(object, "/kind").is_string()), [false, true, true]);
    let protect =
        |value: Value| member.patch("Gadget/own", labelled("resourcetemplate.karmada.io/deletion-protected", value));
    protect("Always".into());
    world.fail(&["purge", "member1", "crd/gadgets.test.example"], "/own would go with");
    protect(Value::Null);
    world.succeed(&["purge", "member1", "crd/gadgets.test.example"]);
    member.expect_gone(crd);

    // A synced namespace's Work is lost as it would be to a restore, and later the namespace is deleted.
    let (other, works) = (world.space(), world.hub.within("karmada-es-member1"));
    let namespace = format!("Namespace/{}", other.namespace);
    let own = other.member(1).create(config_map("own", "local"));
    let work = member.read(&namespace, "/metadata/annotations/work.karmada.io~1name");
    let work = format!("Work/{}", work.as_str().unwrap());
    works.await_replacement(&work, || works.delete(&work));
    works.expect(&work, "/status/conditions/type=Applied/status", "True");
    assert_eq!(other.member(1).read("ConfigMap/own", ""), own);
    other.delete(&namespace);
    member.expect_gone(&namespace);

    // To delete the template is to ask for its data to go.
    space.create(volume_claim("scratch"));
    bind_claim(space.member(2), "scratch");
    space.delete("PersistentVolumeClaim/scratch");
    space.member(2).expect_gone("PersistentVolumeClaim/scratch");
}

fn a_mistyped_label_is_held_across_restarts_and_mending_it_restarts_nothing(world: &World, space: &Space) {
    let label = |cluster: &str, env| world.hub.patch(&format!("Cluster/{cluster}"), labelled("env", env));
    ["member1", "member2"].iter().for_each(|cluster| drop(label(cluster, "prod")));
    let placement = json!({"clusterAffinity": {"labelSelector": {"matchLabels": {"env": "prod"}}}});
    space.create(policy("wide", "ConfigMap", &[]).with(spec(json!({"placement": placement}))));
    (0..COPIES).for_each(|number| drop(space.create(config_map(&format!("c{number}"), "many"))));
    eventually("the copies", [COPIES; 2], || [1, 2].map(|number| copies(space.member(number)).len()));

    label("member1", "prdo");
    let hold = expect_hold(world, COPIES - 10);
    assert_eq!(hold["cause"], "the labels or other traits of Cluster member1 changed");
    eventually("the copies that stay", COPIES - 10, || copies(space.member(1)).len());
    let (stayed, name) = (copies(space.member(1)), space.member(1).list("ConfigMap")[0]["metadata"]["name"].clone());
    let object = format!("ConfigMap/{}", name.as_str().unwrap());
    space.expect_event(&object, "RemovalHeld: the deletion brake keeps its copies. Cause: the labels");
    world
        .hub
        .within("karmada-system")
        .expect_event("Lease/fairlead-brake", "RemovalsHeld: the deletion brake holds the removal of 30 copies");
    let explained = world.succeed(&["explain", &object, "-n", &space.namespace]);
    assert!(explained.contains("among 30 in all, until approved. Cause: the labels"), "{explained}");
    world.stop("b");
    world.stop("a");
    world.start("a", &FLAGS);
    eventually("the gauge", 30, || world.metric("a", &["removals_held"]));
    world.settle();
    assert_eq!(copies(space.member(1)), stayed);

    label("member1", "prod");
    expect_hold(world, 0);
    eventually("the copies", COPIES, || copies(space.member(1)).len());
    assert!(stayed.iter().all(|uid| copies(space.member(1)).contains(uid)));
}

fn a_wide_policy_is_planned_held_and_approved(world: &World, space: &Space) {
    let narrowed = space
        .read("PropagationPolicy/wide", "")
        .with(placed_on(&[2]))
        .with(json!({"metadata": {"managedFields": null}}));
    let file = world.fleet.processes.dir().join("narrowed.json");
    std::fs::write(&file, narrowed.to_string()).unwrap();
    let plan = String::from_utf8(world.command(&["plan", "-f", file.to_str().unwrap()]).stdout).unwrap();
    assert!(plan.contains("would hold 30 of the removals until approved") && plan.contains("40 to DELETE"), "{plan}");

    await_calm(world);
    space.patch("PropagationPolicy/wide", placed_on(&[2]));
    let hold = expect_hold(world, COPIES - 10);
    let is_held = |it: &Value| it["cause"] == "RemovalHeld";
    eventually("a held removal among the stuck", true, || {
        world.status()["stuck"].as_array().unwrap().iter().any(is_held)
    });
    world.fail(&["approve-removals", "00000000"], "has no hold 00000000");
    assert!(world.succeed(&["approve-removals", hold["id"].as_str().unwrap()]).contains("30 copies"));
    eventually("the copies", 0, || copies(space.member(1)).len());
    expect_hold(world, 0);
}

fn dependencies_that_are_cut_off_are_held_even_if_another_workload_shares_them(world: &World) {
    let space = world.space();
    let names: Vec<_> = (0..12).map(|number| format!("s{number}")).collect();
    let secrets: Vec<_> = names.iter().map(|name| json!({"name": name})).collect();
    names.iter().for_each(|name| drop(space.create(object("Secret", name))));
    for (name, member) in [("web", 1), ("job", 2)] {
        space.create(policy(name, &format!("Deployment/{name}"), &[member]).with(spec(json!({"propagateDeps": true}))));
        space.create(deployment(name, 1).with(spec(json!({"template": {"spec": {"imagePullSecrets": secrets}}}))));
    }
    eventually("the Secrets", [12, 12], || [1, 2].map(|member| space.member(member).list("Secret").len()));
    await_calm(world);
    space.patch("PropagationPolicy/web", spec(json!({"propagateDeps": false})));
    assert_eq!(expect_hold(world, 2)["cause"], "dependencies no longer follow their workloads");
    space.patch("PropagationPolicy/web", spec(json!({"propagateDeps": true})));
    expect_hold(world, 0);
    space.delete(&format!("Namespace/{}", space.namespace));
    space.member(2).expect_gone("Deployment/job");
}

fn a_copy_goes_with_a_template_that_lost_its_protection_unseen(world: &World) {
    let (space, label) = (world.space(), "resourcetemplate.karmada.io/deletion-protected");
    space.create(policy("p", "ConfigMap/c", &[1]));
    space.create(config_map("c", "hub").with(labelled(label, "Always")));
    space.member(1).uid("ConfigMap/c");
    world.stop("a");
    space.patch("ConfigMap/c", labelled(label, Value::Null));
    space.delete("ConfigMap/c");
    world.start("a", &FLAGS);
    space.member(1).expect_gone("ConfigMap/c");
}

/// A backup has none of the templates, bindings and Works that were made after it.
fn a_hub_that_has_lost_its_works_keeps_the_copies(world: &World, space: &Space) {
    await_calm(world);
    world.stop("a");
    let works = world.hub.within("karmada-es-member2");
    let forget = |server: &Api, kind: &str, object: &Value| {
        let name = format!("{kind}/{}", object["metadata"]["name"].as_str().unwrap());
        server.try_patch(&name, json!({"metadata": {"finalizers": null}}));
        server.call("DELETE", &server.path(&name), &Value::Null);
    };
    let is_lost = |work: &&Value| work["spec"]["workload"]["manifests"][0]["data"]["key"] == "many";
    works.list("Work").iter().filter(is_lost).for_each(|work| forget(&works, "Work", work));
    for kind in ["ResourceBinding", "ConfigMap"] {
        space
            .list(kind)
            .iter()
            .filter(|it| it["metadata"]["name"].as_str().unwrap().starts_with('c'))
            .for_each(|it| forget(space, kind, it));
    }
    world.start("a", &FLAGS);
    assert_eq!(expect_hold(world, COPIES - 10)["cause"], "copies have no Work, as after a restore of the hub");
    let stayed = copies(space.member(2));
    (0..COPIES).for_each(|number| drop(space.create(config_map(&format!("c{number}"), "many"))));
    eventually("the copies", COPIES, || copies(space.member(2)).len());
    assert!(stayed.len() == COPIES - 10 && stayed.iter().all(|uid| copies(space.member(2)).contains(uid)));
    expect_hold(world, 0);
}

fn an_unjoin_waits_unless_forced_and_a_member_that_joins_again_is_adopted(world: &World, space: &Space, store: &Space) {
    let namespace = format!("Namespace/{}", space.namespace);
    let kept = || [space.member(2).uid(&namespace), store.member(2).uid(CLAIM)];
    let (before, kubeconfig) = (kept(), world.fleet.members()[1].kubeconfig.to_str().unwrap());
    // It outlasts the grace period, which is for a member that does not answer, and not for the brake.
    let waited = world.command(&["unjoin", "member2", "--wait=10s"]);
    assert!(
        !waited.status.success()
            && String::from_utf8_lossy(&waited.stdout).contains("Cluster member2 is being unjoined"),
        "{waited:?}"
    );
    assert!(copies(space.member(2)).len() >= COPIES - 10);
    world.succeed(&["unjoin", "member2", "--force"]);
    assert_eq!((copies(space.member(2)).len(), kept()), (0, before.clone()));
    world.fail(&["released", "member2"], "give --cluster-kubeconfig");
    assert!(
        world
            .succeed(&["released", "member2", "--cluster-kubeconfig", kubeconfig])
            .contains(&namespace.replace('/', " "))
    );

    world.succeed(&["join", "member2", "--cluster-kubeconfig", kubeconfig]);
    space.patch(&namespace, labelled("team", "a"));
    space.member(2).expect(&namespace, "/metadata/labels/team", "a");
    store.member(2).expect(CLAIM, "/metadata/labels/karmada.io~1managed", "true");
    assert_eq!(kept(), before);
}
