//! FederatedResourceQuota.

use serde_json::{Value, json};

use crate::harness::{eventually, objects::*, world::shared};

const QUOTA: &str = "FederatedResourceQuota/q";

#[test]
fn assignments_become_resource_quotas_whose_use_is_reported_until_they_are_taken_back() {
    let space = shared().space();
    let assigning = |members: &[u8]| {
        let list: Vec<_> = members
            .iter()
            .map(|n| json!({"clusterName": format!("member{n}"), "hard": {"pods": n.to_string()}}))
            .collect();
        spec(json!({"overall": {"pods": "9"}, "staticAssignments": list}))
    };
    space.create(object("FederatedResourceQuota", "q").with(assigning(&[1, 2])));
    space.expect_copies("ResourceQuota/q", "/spec/hard/pods", json!(["1", "2", null]));
    for member in [1, 2] {
        space.member(member).patch("ResourceQuota/q/status", json!({"status": {"used": {"pods": "1"}}}));
    }
    space.expect(QUOTA, "/status/overallUsed", json!({"pods": "2"}));
    assert_eq!(
        space.read(QUOTA, "/status/aggregatedStatus/1"),
        json!({"clusterName": "member2", "used": {"pods": "1"}})
    );
    space.patch(QUOTA, assigning(&[2, 3]));
    space.expect_copies("ResourceQuota/q", "/spec/hard/pods", json!([null, "2", "3"]));
    space.delete(QUOTA);
    space.expect_copies("ResourceQuota/q", "/kind", json!([null, null, null]));
}

#[test]
fn overall_holds_against_a_burst_from_every_shard_and_admits_more_as_room_appears() {
    let space = shared().space();
    space.create(object("FederatedResourceQuota", "q").with(spec(json!({"overall": {"cpu": "10"}}))));
    space.expect(QUOTA, "/status", json!({"overall": {"cpu": "10"}}));
    (0..24).for_each(|index| drop(space.create(deployment(&format!("app-{index}"), 1).with(requesting("1")))));
    let copies = space.member(1).watch("Deployment");
    space.create(policy("p", "Deployment", &[1]));
    let refused = || {
        let bindings = space.list("ResourceBinding");
        bindings.iter().filter(|binding| binding["status"]["conditions"][0]["reason"] == "QuotaExceeded").count()
    };
    eventually("the bindings that were refused", 14, refused);
    space.expect(QUOTA, "/status/overallUsed/cpu", "10");
    let admitted: Vec<_> =
        copies.take(10).map(|change| change["object"]["metadata"]["name"].as_str().unwrap().to_owned()).collect();
    space.catch_up();
    assert_eq!(space.member(1).list("Deployment").len(), 10);

    // To ask for more, by count or by size, changes nothing that runs.
    let [scaled, enlarged] = [0, 1].map(|index| format!("Deployment/{}", admitted[index]));
    space.patch(&scaled, spec(json!({"replicas": 2})));
    space.patch(&enlarged, requesting("2"));
    space.expect_event(&scaled, "ScheduleBindingFailed: 1 more cpu would exceed the 10 of FederatedResourceQuota q");
    eventually("the bindings that were refused", 16, refused);
    let cpu = "/spec/template/spec/containers/0/resources/requests/cpu";
    assert_eq!(
        [space.member(1).read(&scaled, "/spec/replicas"), space.member(1).read(&enlarged, cpu)],
        [json!(1), json!("1")]
    );
    space.delete(&format!("Deployment/{}", admitted[2]));
    eventually("the bindings that were refused", 15, refused);
    space.patch(QUOTA, spec(json!({"overall": {"cpu": "25"}})));
    space.member(1).expect(&enlarged, cpu, "2");
    space.expect(QUOTA, "/status/overallUsed/cpu", "25");
    let pending = || {
        space
            .read(QUOTA, "/metadata/annotations/fairlead.dev~1reservations")
            .as_str()
            .unwrap()
            .parse::<Value>()
            .unwrap()["pending"]
            .take()
    };
    eventually("the reservations", json!({}), pending);
}

#[test]
fn what_was_granted_still_fails_over_and_another_schedulers_binding_is_not_held_back() {
    let space = shared().space();
    space.create(object("FederatedResourceQuota", "q").with(spec(json!({"overall": {"cpu": "2"}}))));
    space.expect(QUOTA, "/status", json!({"overall": {"cpu": "2"}}));
    space.create(placing(in_turn(&[1, 2])).with(selecting(&[selector("Deployment/web")])));
    space.create(deployment("web", 2).with(requesting("1")));
    space.expect_replicas("web", json!([2, null, null]));
    space.patch("Deployment/web", spec(json!({"replicas": 3})));
    space.expect_event("Deployment/web", "ScheduleBindingFailed: 1 more cpu");
    let application = json!({"decisionConditions": {"tolerationSeconds": 1}});
    space.patch("PropagationPolicy/p", spec(json!({"propagateDeps": true, "failover": {"application": application}})));
    space.expect_replicas("web", json!([2, 2, null]));
    space.roll_out(2, "web", 2);
    space.expect_replicas("web", json!([null, 2, null]));

    space.create(policy("other", "Deployment/other", &[3]).with(spec(json!({"schedulerName": "elsewhere"}))));
    space.create(deployment("other", 1).with(requesting("1")));
    space.uid("ResourceBinding/other-deployment");
    space.patch("ResourceBinding/other-deployment", spec(json!({"clusters": [{"name": "member3", "replicas": 1}]})));
    space.patch("Deployment/other", requesting("2"));
    space.member(3).expect("Deployment/other", "/spec/template/spec/containers/0/resources/requests/cpu", "2");
}
