//! Webhooks and APIServices that are meant for members.

use serde_json::{Value, json};

use crate::harness::{eventually, objects::*, world::World};

const WEBHOOKS: &str = "ValidatingWebhookConfiguration/ingress";
const METRICS: &str = "APIService/v1.metrics.example";

#[test]
fn the_hub_bypasses_them_and_members_get_them_as_written() {
    let world = World::running(1, &["a"], &[]);
    let (hub, member, space) = (&world.hub, &world.members[0], world.space());
    let service = json!({"namespace": space.namespace, "name": "controller"});
    let rule =
        json!({"operations": ["CREATE"], "apiGroups": ["networking.k8s.io"], "apiVersions": ["*"], "resources": ["*"]});
    let hook = json!({
        "name": "ingress.example.com", "rules": [rule], "clientConfig": {"service": service},
        "sideEffects": "None", "admissionReviewVersions": ["v1"],
    });
    let hooks =
        hub.create(object("ValidatingWebhookConfiguration", "ingress").with(json!({"webhooks": [hook]})))["webhooks"]
            .take();
    let api = json!({"group": "metrics.example", "version": "v1", "groupPriorityMinimum": 100, "versionPriority": 100, "service": service, "insecureSkipTLSVerify": true});
    let api = hub.create(object("APIService", "v1.metrics.example").with(spec(api)))["spec"].take();
    let ingress = json!({"apiVersion": "networking.k8s.io/v1"})
        .with(object("Ingress", "web"))
        .with(spec(json!({"defaultBackend": {"service": {"name": "web", "port": {"number": 80}}}})));
    let try_ingress = || space.call("POST", &format!("{}?dryRun=All", space.path("Ingress")), &ingress).0;
    eventually("an Ingress, while the webhook is the hub's own", 500, try_ingress);

    hub.create(
        cluster_policy("add-ons", selector(WEBHOOKS), &[]).with(selecting(&[selector(WEBHOOKS), selector(METRICS)])),
    );
    eventually("an Ingress", 201, try_ingress);
    hub.expect(METRICS, "/status/conditions/type=Available/status", "True");
    hub.within("default").expect_event(WEBHOOKS, "BypassedOnHub");
    // An API that is down would keep this from finishing.
    hub.create(object("Namespace", "kube-passing"));
    hub.delete("Namespace/kube-passing");
    hub.expect_gone("Namespace/kube-passing");
    for object in [WEBHOOKS, METRICS] {
        hub.patch(object, labelled("edited", "true"));
        member.expect(object, "/metadata/labels/edited", "true");
    }
    assert_eq!([member.read(WEBHOOKS, "/webhooks"), member.read(METRICS, "/spec")], [hooks.clone(), api.clone()]);

    // Going back to a release that knows no bypass.
    world.start("b", &["--no-shard-labels"]);
    hub.expect(WEBHOOKS, "/webhooks", hooks);
    hub.expect(METRICS, "/spec", api);
    assert_eq!(hub.read(METRICS, "/metadata/annotations/fairlead.dev~1for-members"), Value::Null);
}
