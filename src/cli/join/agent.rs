//! What runs a pull agent in its member.

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Value, json};

use super::{grant, system_object};
use crate::api::{
    json,
    names::{APPLIER, agent_namespace, digest},
    resource::{CLUSTER_ROLE_BINDINGS, CLUSTER_ROLES, DEPLOYMENTS, Resource, SECRETS, SERVICE_ACCOUNTS},
};

const NAME: &str = "fairlead-agent";
const MOUNT: &str = "/etc/fairlead";
const FILE: &str = "hub.kubeconfig";
const PORT: u16 = 8080;

pub fn namespace(cluster: &str) -> Value {
    let mut namespace = system_object("", &agent_namespace(cluster), json!({}));
    json::set_label(&mut namespace, "pod-security.kubernetes.io/enforce", "restricted");
    namespace
}

/// The ClusterRole is named like the namespace.
pub fn objects(cluster: &str, image: &str, kubeconfig: &str) -> [(&'static Resource, Value); 4] {
    let space = agent_namespace(cluster);
    [
        (&SERVICE_ACCOUNTS, system_object(&space, NAME, json!({}))),
        (&CLUSTER_ROLE_BINDINGS, system_object("", &space, grant(&CLUSTER_ROLES, &space, &space, NAME))),
        (&SECRETS, system_object(&space, NAME, json!({"data": {FILE: BASE64_STANDARD.encode(kubeconfig)}}))),
        (&DEPLOYMENTS, system_object(&space, NAME, deployment(cluster, image, kubeconfig))),
    ]
}

/// It has no replica count, so that joining again keeps a standby that someone added.
fn deployment(cluster: &str, image: &str, kubeconfig: &str) -> Value {
    let probe = |path| json!({"httpGet": {"path": path, "port": "http"}, "timeoutSeconds": 5});
    let container = json!({
        "name": "agent",
        "image": image,
        "args": ["run", format!("--roles={APPLIER}"), format!("--cluster={cluster}")],
        "env": [
            {"name": "FAIRLEAD_KUBECONFIG", "value": format!("{MOUNT}/{FILE}")},
            {"name": "FAIRLEAD_LISTEN", "value": format!("[::]:{PORT}")},
        ],
        "ports": [{"name": "http", "containerPort": PORT}],
        "livenessProbe": probe("/healthz"),
        "readinessProbe": probe("/readyz"),
        "resources": {"requests": {"cpu": "50m", "memory": "128Mi"}},
        "volumeMounts": [{"name": "hub", "mountPath": MOUNT, "readOnly": true}],
        "securityContext":
            {"allowPrivilegeEscalation": false, "readOnlyRootFilesystem": true, "capabilities": {"drop": ["ALL"]}},
    });
    let pod = json!({
        "serviceAccountName": NAME,
        // They would be variables that start with FAIRLEAD_, as flags do.
        "enableServiceLinks": false,
        // The user is the image's, since OpenShift refuses a pod that names one outside its namespace's range.
        "securityContext": {"runAsNonRoot": true, "seccompProfile": {"type": "RuntimeDefault"}},
        "containers": [container],
        "volumes": [{"name": "hub", "secret": {"secretName": NAME}}],
    });
    let labels = json!({"app.kubernetes.io/name": NAME});
    // The agent reads its kubeconfig once, so a new one needs a new pod.
    let annotations = json!({"fairlead.dev/kubeconfig-digest": digest(kubeconfig.as_bytes())});
    let template = json!({"metadata": {"labels": labels, "annotations": annotations}, "spec": pod});
    json!({"spec": {"selector": {"matchLabels": labels}, "template": template}})
}
