//! What the operator makes. The chart makes the same pods, and a test holds the two together.

use serde_json::{Value, json};

use super::role::Role;
use crate::api::{
    accounts::{KUBECONFIG_KEY, TOKEN_KEY},
    json::without_nulls,
    names::digest,
    operator::{FairleadSpec, Hosting, Program, RoleSpec},
    resource::{ROLE_BINDINGS, ROLES, Resource, SERVICE_ACCOUNTS},
};

pub static JOBS: Resource = Resource::namespaced("batch/v1", "Job", "jobs");
pub static BUDGETS: Resource = Resource::namespaced("policy/v1", "PodDisruptionBudget", "poddisruptionbudgets");

pub const MANAGED_BY: &str = "app.kubernetes.io/managed-by";
pub const OPERATOR: &str = "fairlead-operator";
/// The name of the object's owner.
pub const INSTANCE: &str = "app.kubernetes.io/instance";
const APP: &str = "app.kubernetes.io/name";
const COMPONENT: &str = "app.kubernetes.io/component";
const PORT: u16 = 8080;
const MOUNT: &str = "/etc/fairlead/hub";

fn labels(owner: &str, component: &str) -> Value {
    json!({APP: "fairlead", INSTANCE: owner, COMPONENT: component})
}

pub fn selector(owner: &str, role: &str) -> String {
    format!("{APP}=fairlead,{INSTANCE}={owner},{COMPONENT}={role}")
}

fn metadata(name: &str, component: &str) -> Value {
    json!({"name": name, "labels": {APP: "fairlead", COMPONENT: component}})
}

/// The kubelet starts no pod until its Secret has all of `keys`.
fn pod(program: &Program, hosting: &Hosting, secret: &str, keys: &[&str], container: Value, more: Value) -> Value {
    let mut whole = json!({
        "name": "fairlead",
        "image": program.image,
        "resources": {"requests": {"cpu": "100m", "memory": "256Mi"}},
        "securityContext": {
            "allowPrivilegeEscalation": false,
            "readOnlyRootFilesystem": true,
            "capabilities": {"drop": ["ALL"]},
        },
        "volumeMounts": [{"name": "hub", "mountPath": MOUNT, "readOnly": true}],
    });
    json_patch::merge(&mut whole, &container);
    if let Some(resources) = &hosting.resources {
        whole["resources"] = json!(resources);
    }
    let items: Value = keys.iter().map(|key| json!({"key": key, "path": key})).collect();
    let mut pod = json!({
        "containers": [whole],
        "volumes": [{"name": "hub", "secret": {"secretName": secret, "items": items}}],
        "securityContext": {"runAsNonRoot": true, "seccompProfile": {"type": "RuntimeDefault"}},
        // A Service named fairlead would set FAIRLEAD_* variables, which are flags.
        "enableServiceLinks": false,
        "imagePullSecrets": program.image_pull_secrets.iter().map(|name| json!({"name": name})).collect::<Value>(),
        "nodeSelector": hosting.node_selector,
        "tolerations": hosting.tolerations,
        "priorityClassName": hosting.priority_class_name,
    });
    json_patch::merge(&mut pod, &more);
    without_nulls(&pod)
}

pub fn deployment<R: Role>(name: &str, spec: &RoleSpec<R>) -> Value {
    let labels = labels(name, R::NAME);
    let fixed = [
        "run".into(),
        format!("--kubeconfig={MOUNT}/{KUBECONFIG_KEY}"),
        format!("--listen=[::]:{PORT}"),
        "--page-requires-token".into(),
        format!("--roles={}", R::NAME),
    ];
    // The kubelet expands $(NAME) in arguments, and a setting is to arrive as it was written.
    let tuning: Vec<_> = spec.tuning.flags().iter().map(|flag| flag.replace('$', "$$")).collect();
    let args = [&fixed[..], &tuning, &spec.program.args].concat();
    let container = json!({
        "args": args,
        "env": spec.program.env,
        "ports": [{"name": "http", "containerPort": PORT}],
        "livenessProbe": {"httpGet": {"path": "/healthz", "port": "http"}, "timeoutSeconds": 5},
        "readinessProbe": {"httpGet": {"path": "/readyz", "port": "http"}, "timeoutSeconds": 5, "periodSeconds": 5},
    });
    let spread = ["kubernetes.io/hostname", "topology.kubernetes.io/zone"].map(|key| {
        let peers = json!({"matchLabels": labels});
        json!({"topologyKey": key, "maxSkew": 1, "whenUnsatisfiable": "ScheduleAnyway", "labelSelector": peers})
    });
    let more = json!({"automountServiceAccountToken": false, "topologySpreadConstraints": spread});
    let pod =
        pod(&spec.program, &spec.hosting, &spec.credentials_secret, &[KUBECONFIG_KEY, TOKEN_KEY], container, more);
    json!({
        "metadata": metadata(name, R::NAME),
        "spec": {
            "replicas": spec.replicas,
            "selector": {"matchLabels": labels},
            "strategy": {"rollingUpdate": {"maxUnavailable": 0, "maxSurge": 1}},
            "template": {"metadata": {"labels": labels}, "spec": pod},
        },
    })
}

pub fn service(name: &str, role: &str) -> Value {
    let ports = json!([{"name": "http", "port": PORT, "targetPort": "http"}]);
    json!({"metadata": metadata(name, role), "spec": {"selector": labels(name, role), "ports": ports}})
}

pub fn budget(name: &str, role: &str) -> Value {
    let selector = json!({"matchLabels": labels(name, role)});
    let spec = json!({"selector": selector, "maxUnavailable": 1, "unhealthyPodEvictionPolicy": "AlwaysAllow"});
    json!({"metadata": metadata(name, role), "spec": spec})
}

/// The name of a Fairlead's child, and of that role's Deployment, Service, budget and Secret.
pub fn name_of(parent: &str, role: &str) -> String {
    format!("{parent}-{role}")
}

/// Empty until the install Job fills it.
pub fn credentials(parent: &str, role: &str) -> Value {
    json!({"metadata": metadata(&name_of(parent, role), role)})
}

/// The install Job's account, which may fill those Secrets and do nothing else.
pub fn installer(parent: &str, namespace: &str, roles: &[&str]) -> [(&'static Resource, Value); 3] {
    let (name, secrets) =
        (name_of(parent, "install"), roles.iter().map(|role| name_of(parent, role)).collect::<Value>());
    let metadata = metadata(&name, "install");
    let rule =
        json!({"apiGroups": [""], "resources": ["secrets"], "resourceNames": secrets, "verbs": ["get", "patch"]});
    let binding = json!({
        "metadata": metadata,
        "roleRef": {"apiGroup": ROLES.group(), "kind": ROLES.kind, "name": name},
        "subjects": [{"kind": SERVICE_ACCOUNTS.kind, "namespace": namespace, "name": name}],
    });
    [
        (&SERVICE_ACCOUNTS, json!({"metadata": metadata})),
        (&ROLES, json!({"metadata": metadata, "rules": [rule]})),
        (&ROLE_BINDINGS, binding),
    ]
}

/// A Job runs once and cannot change, so it is named after its pod and the uids of the Secrets that it fills.
pub fn install_job(parent: &str, spec: &FairleadSpec, roles: &[&str], secret_uids: &[String]) -> Value {
    let account = name_of(parent, "install");
    let deliveries = roles.iter().map(|role| format!("--credentials={role}={}", name_of(parent, role)));
    let args: Value =
        ["install".into(), format!("--kubeconfig={MOUNT}/{KUBECONFIG_KEY}")].into_iter().chain(deliveries).collect();
    let more = json!({"serviceAccountName": account, "restartPolicy": "OnFailure"});
    let pod =
        pod(&spec.program, &spec.hosting, &spec.hub_kubeconfig_secret, &[KUBECONFIG_KEY], json!({"args": args}), more);
    let name = format!("{account}-{}", &digest(json!([pod, secret_uids]).to_string().as_bytes())[..8]);
    let template = json!({"metadata": {"labels": labels(parent, "install")}, "spec": pod});
    json!({"metadata": metadata(&name, "install"), "spec": {"backoffLimit": 20, "template": template}})
}
