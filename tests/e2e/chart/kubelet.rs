//! Stands in for a cluster's workload controllers, kubelet and DNS: it runs a pod's program as a process on loopback.
//!
//! The arguments, the environment and the mounted Secrets are the pod's own, with only paths and addresses remapped.

use std::{
    collections::BTreeMap,
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use base64::{Engine, prelude::BASE64_STANDARD};
use fairlead::local::free_port;
use parking_lot::Mutex;
use regex::{Captures, Regex};
use serde_json::{Value, json};

use super::image::Image;
use crate::harness::{
    api::Api,
    eventually,
    objects::{With, labelled, object},
    world::{FAIRLEAD, World},
};

const ACCOUNT: &str = "/var/run/secrets/kubernetes.io/serviceaccount";

pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_else(|| panic!("{value} is no string"))
}

pub fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

pub fn decoded(value: &Value) -> String {
    String::from_utf8(BASE64_STANDARD.decode(text(value)).unwrap()).unwrap()
}

/// The program of one of the fleet's own processes.
pub fn program_of(world: &World, process: &str) -> PathBuf {
    fs::read_link(format!("/proc/{}/exe", world.fleet.processes.id(process).unwrap())).unwrap()
}

/// One namespace, which admits only pods that meet the restricted Pod Security level.
pub struct Kubelet<'a> {
    world: &'a World,
    pub api: Api,
    /// By pod and container port.
    ports: Mutex<BTreeMap<(String, String), u16>>,
    started: Mutex<Vec<String>>,
    image: Option<Image>,
}

struct Launch {
    program: PathBuf,
    args: Vec<String>,
    env: Vec<(String, String)>,
}

impl<'a> Kubelet<'a> {
    pub fn new(world: &'a World, host: &Api, namespace: &str) -> Self {
        let level = |mode| labelled(&format!("pod-security.kubernetes.io/{mode}"), "restricted");
        host.try_create(object("Namespace", namespace));
        host.patch(&format!("Namespace/{namespace}"), level("enforce").with(level("warn")));
        Self { world, api: host.within(namespace), ports: Mutex::default(), started: Mutex::default(), image: None }
    }

    /// Runs Fairlead's pods in a sandbox with the image's files, and with their own paths.
    pub fn with_image(mut self) -> Self {
        self.image = Some(Image::assemble(&self.world.fleet.processes.dir().join("image")));
        self
    }

    /// Starts one pod of "Deployment/name" or "StatefulSet/name", and returns its name.
    #[track_caller]
    pub fn start(&self, workload: &str, ordinal: u32) -> String {
        self.api.uid(workload);
        let workload = self.api.read(workload, "");
        let pod = format!("{}-{ordinal}", text(&workload["metadata"]["name"]));
        let Launch { program, args, env } = self.prepare(&workload, &pod);
        let env: Vec<_> = env.iter().map(|(name, value)| (name.as_str(), value.as_str())).collect();
        self.world.fleet.processes.start_with(&pod, &program, &args, &env).unwrap();
        self.started.lock().push(pod.clone());
        pod
    }

    /// Starts a pod, and waits until it passes its probes.
    #[track_caller]
    pub fn run(&self, workload: &str, ordinal: u32) -> String {
        let pod = self.start(workload, ordinal);
        self.await_probes(workload, &pod);
        pod
    }

    #[track_caller]
    pub fn await_probes(&self, workload: &str, pod: &str) {
        let container = self.api.read(workload, "/spec/template/spec/containers/0");
        // As the kubelet does, since a probe's certificate may be self-signed.
        #[allow(deprecated)]
        let provider = std::sync::Arc::new(rustls::crypto::ring::default_provider());
        let tls =
            ureq::tls::TlsConfig::builder().disable_verification(true).unversioned_rustls_crypto_provider(provider);
        let agent: ureq::Agent = ureq::Agent::config_builder().tls_config(tls.build()).proxy(None).build().into();
        let probes = ["startupProbe", "livenessProbe", "readinessProbe"].map(|probe| &container[probe]["httpGet"]);
        assert!(probes.iter().any(|probe| probe.is_object()), "{workload} has no probe");
        for probe in probes.into_iter().filter(|probe| probe.is_object()) {
            let (scheme, port) =
                (text(&probe["scheme"]).to_lowercase(), self.named_port(pod, &container, &probe["port"]));
            let url = format!("{scheme}://127.0.0.1:{port}{}", text(&probe["path"]));
            eventually(&format!("{url} of {pod}"), Ok(()), || {
                assert!(self.world.fleet.processes.id(pod).is_some(), "{pod} has ended");
                agent.get(&url).call().map(drop).map_err(|error| error.to_string())
            });
        }
    }

    /// Waits for the one Job that has not run, runs it to success, and returns what it printed.
    #[track_caller]
    pub fn finish_job(&self) -> String {
        let waiting = || -> Vec<_> {
            self.api.list("Job").into_iter().filter(|job| job["status"]["succeeded"].is_null()).collect()
        };
        eventually("the Jobs that are waiting", 1, || waiting().len());
        let job = waiting().remove(0);
        let name = text(&job["metadata"]["name"]);
        let Launch { program, args, env } = self.prepare(&job, name);
        let run = || Command::new(&program).args(&args).env_clear().envs(env.clone()).output().unwrap();
        // As the Job controller would, for a hub that has only just started.
        let output = Some(run()).filter(|output| output.status.success()).unwrap_or_else(run);
        assert!(output.status.success(), "Job {name}: {}", String::from_utf8_lossy(&output.stderr));
        let now = &job["metadata"]["creationTimestamp"];
        let conditions = ["SuccessCriteriaMet", "Complete"].map(|type_| json!({"type": type_, "status": "True"}));
        let status = json!({"succeeded": 1, "startTime": now, "completionTime": now, "conditions": conditions});
        self.api.patch(&format!("Job/{name}/status"), json!({"status": status}));
        String::from_utf8(output.stdout).unwrap()
    }

    /// What a pod serves on its port 8080.
    pub fn http(&self, pod: &str, token: &str) -> Api {
        Api::new(pod, &format!("http://127.0.0.1:{}", self.port(pod, "8080")), token, self.world.fleet.processes.dir())
    }

    /// A file with the kubeconfig that a Secret has, for use outside the cluster.
    pub fn kubeconfig_in(&self, secret: &str) -> PathBuf {
        let content = decoded(&self.api.read(&format!("Secret/{secret}"), "/data/kubeconfig"));
        let path = self.world.fleet.processes.dir().join(format!("{secret}.kubeconfig"));
        fs::write(&path, self.reachable(&content)).unwrap();
        path
    }

    #[track_caller]
    fn prepare(&self, workload: &Value, pod: &str) -> Launch {
        let (spec, root) = (&workload["spec"]["template"]["spec"], self.world.fleet.processes.dir().join(pod));
        let container = &spec["containers"][0];
        self.admit(workload, pod);
        let inside = |path: &str| format!("{}{path}", root.display());
        let mounts: Vec<_> =
            items(&container["volumeMounts"]).iter().map(|it| (&it["name"], text(&it["mountPath"]))).collect();
        fs::create_dir_all(&root).unwrap();
        for (name, path) in &mounts {
            fs::create_dir_all(inside(path)).unwrap();
            if let Some(volume) = items(&spec["volumes"]).iter().find(|volume| volume["name"] == **name) {
                self.mount(&volume["secret"], Path::new(&inside(path)));
            }
        }
        let mut env: Vec<_> =
            items(&container["env"]).iter().map(|it| (text(&it["name"]).into(), self.value_of(it, pod))).collect();
        let remapped = |arg: &Value| {
            let expand = |arg: String, (name, value): &(String, String)| arg.replace(&format!("$({name})"), value);
            let arg = env.iter().fold(text(arg).to_owned(), expand).replace("$$", "$").replace("[::]", "0.0.0.0");
            let arg = mounts
                .iter()
                .fold(arg, |arg, (_, path)| arg.replace(&format!("={path}/"), &format!("={}/", inside(path))));
            let own = Regex::new(r"(0\.0\.0\.0:|--secure-port=)(\d+)").unwrap();
            let arg = own.replace_all(&arg, |found: &Captures| format!("{}{}", &found[1], self.port(pod, &found[2])));
            self.resolved(&arg).replace("0.0.0.0", "127.0.0.1")
        };
        let mut args: Vec<_> = items(&container["args"]).iter().map(remapped).collect();
        // Three of them share one disk here, and a slow sync would cost an election.
        args.extend((container["command"][0] == "etcd").then(|| "--unsafe-no-fsync".into()));
        // Nothing would start it again after it lost its Lease.
        args.extend((container["command"][0] == "kube-controller-manager").then(|| "--leader-elect=false".into()));
        if let Some(image) = self.image.as_ref().filter(|_| container["command"].is_null()) {
            let mut mounts: Vec<_> = mounts.iter().map(|(_, path)| (inside(path), *path)).collect();
            if spec["automountServiceAccountToken"] != false {
                env.extend(self.mount_account(text(&spec["serviceAccountName"]), Path::new(&inside(ACCOUNT))));
                mounts.push((inside(ACCOUNT), ACCOUNT));
            }
            let args: Vec<_> = args.iter().map(|arg| arg.replace(&inside(""), "")).collect();
            env.push(("HOSTNAME".into(), pod.into()));
            return Launch {
                program: image.sandbox(),
                args: image.flags(container, &mounts, &env, &args),
                env: Vec::new(),
            };
        }
        // The path of a pod's own token is fixed, so its account comes by a kubeconfig, which Fairlead tries first.
        let account = root.join("account.kubeconfig");
        if spec["automountServiceAccountToken"] != false {
            fs::write(&account, self.kubeconfig_of(text(&spec["serviceAccountName"])).to_string()).unwrap();
        }
        env.extend([("KUBECONFIG".into(), account.display().to_string()), ("HOSTNAME".into(), pod.into())]);
        let program = match container["command"][0].as_str() {
            None => FAIRLEAD.into(),
            Some("etcd") => program_of(self.world, "etcd"),
            Some("kube-apiserver") => program_of(self.world, "hub"),
            Some("kube-controller-manager") => program_of(self.world, "hub-controllers"),
            Some(other) => panic!("no image has {other}"),
        };
        Launch { program, args, env }
    }

    #[track_caller]
    fn admit(&self, workload: &Value, pod: &str) {
        let mut manifest =
            workload["spec"]["template"].clone().with(object("Pod", pod)).with(json!({"apiVersion": "v1"}));
        for claim in items(&workload["spec"]["volumeClaimTemplates"]) {
            let volume = json!({"name": claim["metadata"]["name"], "persistentVolumeClaim": {"claimName": pod}});
            manifest["spec"]["volumes"].as_array_mut().unwrap().push(volume);
        }
        self.api.must("POST", &format!("{}?dryRun=All", self.api.path("Pod")), &manifest);
    }

    #[track_caller]
    fn mount(&self, source: &Value, dir: &Path) {
        let data = self.api.read(&format!("Secret/{}", text(&source["secretName"])), "/data");
        for item in items(&source["items"]) {
            let content = decoded(&data[text(&item["key"])]);
            let content = if item["key"] == "kubeconfig" { self.reachable(&content) } else { content };
            fs::write(dir.join(text(&item["path"])), content).unwrap();
        }
    }

    fn value_of(&self, variable: &Value, pod: &str) -> String {
        let (field, secret) = (&variable["valueFrom"]["fieldRef"]["fieldPath"], &variable["valueFrom"]["secretKeyRef"]);
        match field.as_str() {
            Some("metadata.name") => pod.into(),
            Some("status.podIP") => "127.0.0.1".into(),
            _ if secret.is_object() => {
                decoded(&self.api.read(&format!("Secret/{}", text(&secret["name"])), "/data")[text(&secret["key"])])
            }
            _ => text(&variable["value"]).into(),
        }
    }

    /// Returns the variables that go with it.
    fn mount_account(&self, account: &str, dir: &Path) -> [(String, String); 2] {
        fs::create_dir_all(dir).unwrap();
        fs::write(dir.join("token"), self.api.token_of(account)).unwrap();
        fs::write(dir.join("namespace"), &self.api.namespace).unwrap();
        fs::copy(self.world.fleet.processes.dir().join("ca.crt"), dir.join("ca.crt")).unwrap();
        let (host, port) = self.api.url.trim_start_matches("https://").split_once(':').unwrap();
        [("KUBERNETES_SERVICE_HOST".into(), host.into()), ("KUBERNETES_SERVICE_PORT".into(), port.into())]
    }

    fn kubeconfig_of(&self, account: &str) -> Value {
        let token = self.api.token_of(account);
        let cluster =
            json!({"server": self.api.url, "certificate-authority": self.world.fleet.processes.dir().join("ca.crt")});
        let context = json!({"cluster": "host", "user": "pod", "namespace": self.api.namespace});
        json!({
            "current-context": "pod",
            "contexts": [{"name": "pod", "context": context}],
            "clusters": [{"name": "host", "cluster": cluster}],
            "users": [{"name": "pod", "user": {"token": token}}],
        })
    }

    /// The server's certificate is still checked against the name that the kubeconfig had.
    fn reachable(&self, kubeconfig: &str) -> String {
        let mut config: Value = serde_saphyr::from_str(kubeconfig).unwrap();
        let cluster = &mut config["clusters"][0]["cluster"];
        let server: http::Uri = text(&cluster["server"]).parse().unwrap();
        if let Some(host) = server.host().filter(|host| host.ends_with(".svc")) {
            cluster["server"] = self.resolved(text(&cluster["server"])).into();
            cluster["tls-server-name"] = host.into();
        }
        config.to_string()
    }

    /// Follows each SERVICE.NAMESPACE.svc:PORT, or POD.SERVICE.NAMESPACE.svc:PORT, through its Service to a pod's port.
    fn resolved(&self, arg: &str) -> String {
        let address = format!(r"(?:([-a-z0-9]+)\.)?([-a-z0-9]+)\.{}\.svc:(\d+)", self.api.namespace);
        let follow = |found: &Captures| {
            let service = self.api.read(&format!("Service/{}", &found[2]), "/spec");
            let port = items(&service["ports"]).iter().find(|port| port["port"] == found[3].parse::<u16>().unwrap());
            let is_selected =
                |workload: &Value| workload["spec"]["template"]["metadata"]["labels"] == service["selector"];
            let workload =
                ["Deployment", "StatefulSet"].iter().flat_map(|kind| self.api.list(kind)).find(is_selected).unwrap();
            let first = format!("{}-0", text(&workload["metadata"]["name"]));
            let pod = found.get(1).map_or(first.as_str(), |pod| pod.as_str());
            let container = &workload["spec"]["template"]["spec"]["containers"][0];
            format!("127.0.0.1:{}", self.named_port(pod, container, &port.unwrap()["targetPort"]))
        };
        Regex::new(&address).unwrap().replace_all(arg, follow).into()
    }

    fn named_port(&self, pod: &str, container: &Value, name: &Value) -> u16 {
        let port = items(&container["ports"]).iter().find(|port| port["name"] == *name).unwrap();
        self.port(pod, &port["containerPort"].to_string())
    }

    fn port(&self, pod: &str, inside: &str) -> u16 {
        *self.ports.lock().entry((pod.into(), inside.into())).or_insert_with(|| free_port().unwrap())
    }
}

impl Drop for Kubelet<'_> {
    fn drop(&mut self) {
        if std::thread::panicking() {
            self.started.lock().iter().for_each(|pod| eprintln!("{}", self.world.fleet.processes.log_tail(pod)));
        }
    }
}
