//! A small Kubernetes client that shares no code with the product.

use std::{
    collections::BTreeMap,
    io::{BufRead, BufReader},
    path::Path,
    sync::Arc,
};

use fairlead::local::{Fleet, Server};
use serde_json::{Value, json};
use ureq::tls::{Certificate, ClientCert, PrivateKey, RootCerts, TlsConfig};

use super::eventually;

/// Kind, apiVersion, plural, and whether it is namespaced.
const KINDS: &[(&str, &str, &str, bool)] = &[
    ("APIService", "apiregistration.k8s.io/v1", "apiservices", false),
    ("Cluster", "cluster.karmada.io/v1alpha1", "clusters", false),
    ("ClusterCapacity", "fairlead.dev/v1alpha1", "clustercapacities", true),
    ("ClusterOverridePolicy", "policy.karmada.io/v1alpha1", "clusteroverridepolicies", false),
    ("ClusterPropagationPolicy", "policy.karmada.io/v1alpha1", "clusterpropagationpolicies", false),
    ("ClusterResourceBinding", "work.karmada.io/v1alpha2", "clusterresourcebindings", false),
    ("ClusterRole", "rbac.authorization.k8s.io/v1", "clusterroles", false),
    ("ClusterRoleBinding", "rbac.authorization.k8s.io/v1", "clusterrolebindings", false),
    ("ClusterScore", "fairlead.dev/v1alpha1", "clusterscores", false),
    ("ClusterTaintPolicy", "policy.karmada.io/v1alpha1", "clustertaintpolicies", false),
    ("ConfigMap", "v1", "configmaps", true),
    ("CronFederatedHPA", "autoscaling.karmada.io/v1alpha1", "cronfederatedhpas", true),
    ("CronJob", "batch/v1", "cronjobs", true),
    ("CustomResourceDefinition", "apiextensions.k8s.io/v1", "customresourcedefinitions", false),
    ("DaemonSet", "apps/v1", "daemonsets", true),
    ("Deployment", "apps/v1", "deployments", true),
    ("Event", "v1", "events", true),
    ("FederatedHPA", "autoscaling.karmada.io/v1alpha1", "federatedhpas", true),
    ("FederatedResourceQuota", "policy.karmada.io/v1alpha1", "federatedresourcequotas", true),
    ("FleetQuery", "fairlead.dev/v1alpha1", "fleetqueries", true),
    ("FleetRollout", "fairlead.dev/v1alpha1", "fleetrollouts", true),
    ("HorizontalPodAutoscaler", "autoscaling/v2", "horizontalpodautoscalers", true),
    ("Ingress", "networking.k8s.io/v1", "ingresses", true),
    ("IngressClass", "networking.k8s.io/v1", "ingressclasses", false),
    ("Job", "batch/v1", "jobs", true),
    ("Lease", "coordination.k8s.io/v1", "leases", true),
    ("MetricReport", "fairlead.dev/v1alpha1", "metricreports", true),
    ("MutatingWebhookConfiguration", "admissionregistration.k8s.io/v1", "mutatingwebhookconfigurations", false),
    ("Namespace", "v1", "namespaces", false),
    ("Node", "v1", "nodes", false),
    ("OverridePolicy", "policy.karmada.io/v1alpha1", "overridepolicies", true),
    ("PersistentVolume", "v1", "persistentvolumes", false),
    ("PersistentVolumeClaim", "v1", "persistentvolumeclaims", true),
    ("Pod", "v1", "pods", true),
    ("PodDisruptionBudget", "policy/v1", "poddisruptionbudgets", true),
    ("PodMetrics", "metrics.k8s.io/v1beta1", "pods", true),
    ("PriorityClass", "scheduling.k8s.io/v1", "priorityclasses", false),
    ("PropagationPolicy", "policy.karmada.io/v1alpha1", "propagationpolicies", true),
    ("ReplicaSet", "apps/v1", "replicasets", true),
    ("ResourceBinding", "work.karmada.io/v1alpha2", "resourcebindings", true),
    ("ResourceInterpreterCustomization", "config.karmada.io/v1alpha1", "resourceinterpretercustomizations", false),
    (
        "ResourceInterpreterWebhookConfiguration",
        "config.karmada.io/v1alpha1",
        "resourceinterpreterwebhookconfigurations",
        false,
    ),
    ("ResourceQuota", "v1", "resourcequotas", true),
    ("Role", "rbac.authorization.k8s.io/v1", "roles", true),
    ("RoleBinding", "rbac.authorization.k8s.io/v1", "rolebindings", true),
    ("RolloutApproval", "fairlead.dev/v1alpha1", "rolloutapprovals", true),
    ("RolloutStrategy", "fairlead.dev/v1alpha1", "rolloutstrategies", false),
    ("SchedulingProfile", "fairlead.dev/v1alpha1", "schedulingprofiles", false),
    ("Secret", "v1", "secrets", true),
    ("Service", "v1", "services", true),
    ("ServiceAccount", "v1", "serviceaccounts", true),
    ("StatefulSet", "apps/v1", "statefulsets", true),
    ("StorageClass", "storage.k8s.io/v1", "storageclasses", false),
    ("TFJob", "kubeflow.org/v1", "tfjobs", true),
    ("ValidatingAdmissionPolicy", "admissionregistration.k8s.io/v1", "validatingadmissionpolicies", false),
    ("ValidatingAdmissionPolicyBinding", "admissionregistration.k8s.io/v1", "validatingadmissionpolicybindings", false),
    ("ValidatingWebhookConfiguration", "admissionregistration.k8s.io/v1", "validatingwebhookconfigurations", false),
    ("Work", "work.karmada.io/v1alpha1", "works", true),
    ("WorkloadRebalancer", "apps.karmada.io/v1alpha1", "workloadrebalancers", false),
];

/// Any other kind is one of the tests' own.
fn kind_named(kind: &str) -> (&'static str, String, bool) {
    match KINDS.iter().find(|known| known.0 == kind) {
        Some((_, api_version, plural, namespaced)) => (api_version, (*plural).into(), *namespaced),
        None => ("test.example/v1", format!("{}s", kind.to_lowercase()), true),
    }
}

pub fn api_version(kind: &str) -> &'static str {
    kind_named(kind).0
}

/// One server, and a namespace in it. Objects are written "Kind/name".
#[derive(Clone)]
pub struct Api {
    agent: ureq::Agent,
    pub name: String,
    pub url: String,
    pub token: String,
    pub namespace: String,
}

impl Api {
    pub fn of(server: &Server, dir: &Path) -> Self {
        Self::new(&server.name, &format!("https://127.0.0.1:{}", server.port), &server.token, dir)
    }

    /// The JSON gateway of the fleet's etcd.
    pub fn of_etcd(fleet: &Fleet) -> Self {
        let read = |name| std::fs::read(fleet.processes.dir().join(name)).unwrap();
        let (chain, key) = ([Certificate::from_pem(&read("tls.crt")).unwrap()], PrivateKey::from_pem(&read("tls.key")));
        let identity = ClientCert::new_with_certs(&chain, key.unwrap());
        Self::with_identity("etcd", fleet.etcd(), "", fleet.processes.dir(), Some(identity))
    }

    pub fn new(name: &str, url: &str, token: &str, dir: &Path) -> Self {
        Self::with_identity(name, url, token, dir, None)
    }

    fn with_identity(name: &str, url: &str, token: &str, dir: &Path, identity: Option<ClientCert>) -> Self {
        let authority = Certificate::from_pem(&std::fs::read(dir.join("ca.crt")).unwrap()).unwrap();
        #[allow(deprecated)]
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let tls = TlsConfig::builder().root_certs(RootCerts::new_with_certs(&[authority]));
        let tls = tls.client_cert(identity).unversioned_rustls_crypto_provider(provider).build();
        let config = ureq::Agent::config_builder().tls_config(tls).proxy(None).http_status_as_error(false);
        let agent = config.max_idle_connections_per_host(10).build().into();
        Self { agent, name: name.into(), url: url.into(), token: token.into(), namespace: String::new() }
    }

    pub fn within(&self, namespace: &str) -> Self {
        Self { namespace: namespace.into(), ..self.clone() }
    }

    pub fn path(&self, object: &str) -> String {
        let (kind, name) = object.split_once('/').unwrap_or((object, ""));
        let (api_version, plural, namespaced) = kind_named(kind);
        let root = if api_version == "v1" { "api" } else { "apis" };
        let scope = if namespaced && !self.namespace.is_empty() {
            format!("/namespaces/{}", self.namespace)
        } else {
            "".into()
        };
        format!("/{root}/{api_version}{scope}/{plural}/{name}").trim_end_matches('/').into()
    }

    fn open(&self, method: &str, path: &str, body: &Value) -> Result<http::Response<ureq::Body>, ureq::Error> {
        let (method, content_type) = match method {
            "APPLY" => ("PATCH", "application/apply-patch+yaml"),
            "PATCH" => (method, "application/merge-patch+json"),
            _ => (method, "application/json"),
        };
        let request = http::Request::builder().method(method).uri(format!("{}{path}", self.url));
        let mut request = request.header("Content-Type", content_type);
        if !self.token.is_empty() {
            request = request.header("Authorization", format!("Bearer {}", self.token));
        }
        self.agent.run(request.body(if body.is_null() { String::new() } else { body.to_string() }).unwrap())
    }

    /// The status and the body. Status 0 means that there was no answer.
    pub fn call(&self, method: &str, path: &str, body: &Value) -> (u16, Value) {
        let reply = self.open(method, path, body).and_then(|mut reply| {
            let text = reply.body_mut().with_config().limit(u64::MAX).read_to_string()?;
            Ok((reply.status().as_u16(), text.parse().unwrap_or(Value::String(text))))
        });
        reply.unwrap_or_else(|error| (0, error.to_string().into()))
    }

    #[track_caller]
    pub fn must(&self, method: &str, path: &str, body: &Value) -> Value {
        let (status, reply) = self.call(method, path, body);
        assert!((200..300).contains(&status), "{method} {path} in {}: {status} {reply}", self.name);
        reply
    }

    fn typed(mut object: Value) -> (String, Value) {
        let kind = object["kind"].as_str().unwrap().to_owned();
        object["apiVersion"] = api_version(&kind).into();
        (kind, object)
    }

    pub fn try_create(&self, object: Value) -> (u16, Value) {
        let (kind, object) = Self::typed(object);
        self.call("POST", &format!("{}?fieldValidation=Strict", self.path(&kind)), &object)
    }

    #[track_caller]
    pub fn create(&self, object: Value) -> Value {
        let (status, reply) = self.try_create(object);
        assert_eq!(status, 201, "{reply}");
        reply
    }

    #[track_caller]
    pub fn replace(&self, object: Value) -> Value {
        let (kind, object) = Self::typed(object);
        self.must("PUT", &self.path(&format!("{kind}/{}", object["metadata"]["name"].as_str().unwrap())), &object)
    }

    pub fn try_patch(&self, object: &str, patch: Value) -> (u16, Value) {
        self.call("PATCH", &self.path(object), &patch)
    }

    #[track_caller]
    pub fn patch(&self, object: &str, patch: Value) -> Value {
        self.must("PATCH", &self.path(object), &patch)
    }

    /// A merge patch under a field manager's name.
    #[track_caller]
    pub fn patch_as(&self, manager: &str, object: &str, patch: Value) -> Value {
        self.must("PATCH", &format!("{}?fieldManager={manager}", self.path(object)), &patch)
    }

    #[track_caller]
    pub fn delete(&self, object: &str) {
        self.delete_with(object, "Background");
    }

    #[track_caller]
    pub fn delete_with(&self, object: &str, cascade: &str) {
        self.must("DELETE", &self.path(object), &json!({"propagationPolicy": cascade}));
    }

    /// Null if the object or the field does not exist. In the pointer, `key=value` picks an item of a list.
    #[track_caller]
    pub fn read(&self, object: &str, pointer: &str) -> Value {
        let (status, reply) = self.call("GET", &self.path(object), &Value::Null);
        assert!(status == 200 || status == 404, "GET {object} in {}: {status} {reply}", self.name);
        let steps = pointer.split('/').skip(1);
        steps.fold(if status == 200 { reply } else { Value::Null }, |value, step| match step.split_once('=') {
            Some((key, wanted)) => value
                .as_array()
                .into_iter()
                .flatten()
                .find(|item| item[key] == wanted.replace("~1", "/"))
                .cloned()
                .into(),
            None => value.pointer(&format!("/{step}")).cloned().into(),
        })
    }

    #[track_caller]
    pub fn list(&self, kind: &str) -> Vec<Value> {
        serde_json::from_value(self.must("GET", &self.path(kind), &Value::Null)["items"].take()).unwrap()
    }

    #[track_caller]
    pub fn expect(&self, object: &str, pointer: &str, expected: impl serde::Serialize) {
        eventually(&format!("{object} {pointer} in {}", self.name), json!(expected), || self.read(object, pointer));
    }

    /// Waits for the object, and returns its uid.
    #[track_caller]
    pub fn uid(&self, object: &str) -> Value {
        let mut uid = Value::Null;
        eventually(&format!("whether {} has {object}", self.name), true, || {
            uid = self.read(object, "/metadata/uid");
            uid.is_string()
        });
        uid
    }

    /// Does something, and waits until the object is another of the same name.
    #[track_caller]
    pub fn await_replacement(&self, object: &str, cause: impl FnOnce()) {
        let before = self.uid(object);
        cause();
        eventually(&format!("a new {object}"), true, || self.uid(object) != before);
    }

    #[track_caller]
    pub fn expect_gone(&self, object: &str) {
        self.expect(object, "/kind", Value::Null);
    }

    /// "Reason: message" for each event about the object, sorted.
    pub fn events(&self, object: &str) -> Vec<String> {
        let (kind, name) = object.split_once('/').unwrap();
        let about = |event: &Value| event["involvedObject"]["kind"] == kind && event["involvedObject"]["name"] == name;
        let line =
            |event: Value| format!("{}: {}", event["reason"].as_str().unwrap(), event["message"].as_str().unwrap());
        let mut lines: Vec<_> = self.list("Event").into_iter().filter(about).map(line).collect();
        lines.sort();
        lines
    }

    #[track_caller]
    pub fn expect_event(&self, object: &str, start: &str) {
        eventually(&format!("the events of {object}"), Ok(()), || {
            let events = self.events(object);
            if events.iter().any(|line| line.starts_with(start)) { Ok(()) } else { Err((start, events)) }
        });
    }

    /// The token of a new user who may read this namespace, and nothing else.
    pub fn reader_token(&self) -> String {
        let named = |kind| json!({"kind": kind, "metadata": {"name": "reader"}});
        let (mut role, mut grant) = (named("Role"), named("RoleBinding"));
        role["rules"] = json!([{"apiGroups": ["*"], "resources": ["*"], "verbs": ["get", "list"]}]);
        grant["roleRef"] = json!({"kind": "Role", "name": "reader"});
        grant["subjects"] = json!([{"kind": "ServiceAccount", "name": "reader"}]);
        [named("ServiceAccount"), role, grant].into_iter().for_each(|object| drop(self.create(object)));
        let reply = self.must("POST", &format!("{}/token", self.path("ServiceAccount/reader")), &json!({"spec": {}}));
        let reader = Self { token: reply["status"]["token"].as_str().unwrap().into(), ..self.clone() };
        eventually("the reader's rights", 200, || reader.call("GET", &self.path("Role/reader"), &Value::Null).0);
        reader.token
    }

    /// Every event from now on, after one for each object that exists. It ends when the server does.
    pub fn watch(&self, kind: &str) -> impl Iterator<Item = Value> + use<> {
        let reply = self.open(
            "GET",
            &format!("{}?watch=1&resourceVersion=0&timeoutSeconds=86400", self.path(kind)),
            &Value::Null,
        );
        BufReader::new(reply.unwrap().into_body().into_reader()).lines().map_while(|line| line.ok()?.parse().ok())
    }

    pub fn token_of(&self, account: &str) -> String {
        let path = format!("{}/token", self.path(&format!("ServiceAccount/{account}")));
        self.must("POST", &path, &json!({"spec": {}}))["status"]["token"].as_str().unwrap().into()
    }

    /// The server's own count of the writes that it was sent, by resource and verb, apart from Leases.
    pub fn writes(&self) -> BTreeMap<String, u64> {
        let mut counts = BTreeMap::new();
        let metrics = self.must("GET", "/metrics", &Value::Null);
        for line in metrics.as_str().unwrap().lines().filter(|line| line.starts_with("apiserver_request_total{")) {
            let label = |name: &str| line.split(&format!(",{name}=\"")).nth(1).unwrap().split('"').next().unwrap();
            let is_write =
                ["POST", "PUT", "PATCH", "APPLY", "DELETE"].contains(&label("verb")) && label("dry_run").is_empty();
            if is_write && label("resource") != "leases" {
                let key = format!("{} {}/{}", label("verb"), label("resource"), label("subresource"));
                *counts.entry(key).or_default() += line.rsplit(' ').next().unwrap().parse::<f64>().unwrap() as u64;
            }
        }
        counts
    }
}
