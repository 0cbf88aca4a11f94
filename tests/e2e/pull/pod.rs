//! Stands in for a kubelet: runs an agent as its Deployment says, with its Secret and its service account.

use std::{fs, path::Path};

use base64::{Engine, prelude::BASE64_STANDARD};
use fairlead::local::free_port;
use serde_json::{Value, json};

use crate::harness::{
    api::Api,
    eventually,
    proxy::Proxy,
    world::{FAIRLEAD, World},
};

pub const DEPLOYMENT: &str = "Deployment/fairlead-agent";

pub fn home(member: &Api) -> Api {
    member.within(&format!("fairlead-agent-{}", member.name))
}

/// The name and the content of the one file in the pod's volume.
pub fn mounted(member: &Api) -> (String, Value) {
    let secret = home(member).read(DEPLOYMENT, "/spec/template/spec/volumes/0/secret/secretName");
    let data = home(member).read(&format!("Secret/{}", secret.as_str().unwrap()), "/data");
    let (file, content) = data.as_object().unwrap().iter().next().unwrap();
    (file.clone(), serde_json::from_slice(&BASE64_STANDARD.decode(content.as_str().unwrap()).unwrap()).unwrap())
}

/// A proxy before the hub, and its address.
pub fn proxy(world: &World) -> (Proxy, Value) {
    let (proxy, flag) = Proxy::before_hub(world);
    let config: Value = fs::read_to_string(flag.split_once('=').unwrap().1).unwrap().parse().unwrap();
    (proxy, config["clusters"][0]["cluster"]["server"].clone())
}

pub struct Pod<'a> {
    world: &'a World,
    pub name: &'static str,
    http: Api,
}

impl<'a> Pod<'a> {
    /// Only paths, the address to listen on and timings differ from a real pod's.
    /// `route` replaces the hub's address, for a pod that is to meet faults and so gets a short Lease.
    pub fn start(world: &'a World, name: &'static str, member: &Api, route: Option<&Value>) -> Self {
        let (home, processes) = (home(member), &world.fleet.processes);
        let pod = home.read(DEPLOYMENT, "/spec/template/spec");
        let (container, volume) = (&pod["containers"][0], processes.dir().join(format!("{name}.volume")));
        let (file, mut kubeconfig) = mounted(member);
        route.into_iter().for_each(|url| kubeconfig["clusters"][0]["cluster"]["server"] = url.clone());
        fs::create_dir_all(&volume).unwrap();
        fs::write(volume.join(file), kubeconfig.to_string()).unwrap();

        let account = home.path(&format!("ServiceAccount/{}/token", pod["serviceAccountName"].as_str().unwrap()));
        let token = home.must("POST", &account, &json!({"spec": {}}))["status"]["token"].take();
        let in_cluster = json!({
            "current-context": "pod",
            "contexts": [{"name": "pod", "context": {"cluster": "pod", "user": "pod"}}],
            "clusters": [{"name": "pod", "cluster": {"server": member.url, "certificate-authority": "ca.crt"}}],
            "users": [{"name": "pod", "user": {"token": token}}],
        });
        let own = processes.dir().join(format!("{name}.account"));
        fs::write(&own, in_cluster.to_string()).unwrap();

        let address = format!("127.0.0.1:{}", free_port().unwrap());
        let moved = |variable: &Value| {
            let value = variable["value"].as_str().unwrap();
            let value =
                value.replace(container["volumeMounts"][0]["mountPath"].as_str().unwrap(), volume.to_str().unwrap());
            let value = value.replace(&format!("[::]:{}", container["ports"][0]["containerPort"]), &address);
            (variable["name"].as_str().unwrap().to_owned(), value)
        };
        let declared: Vec<_> = container["env"].as_array().unwrap().iter().map(moved).collect();
        let mut variables = vec![
            ("FAIRLEAD_CLUSTER_KUBECONFIG", own.to_str().unwrap()),
            ("FAIRLEAD_CLUSTER_STATUS_UPDATE_FREQUENCY", "1s"),
            ("FAIRLEAD_CLUSTER_SUCCESS_THRESHOLD", "1ms"),
            ("FAIRLEAD_RATE_LIMITER_MAX_DELAY", "500ms"),
        ];
        variables.extend(route.map(|_| ("FAIRLEAD_LEASE_DURATION", "4s")));
        variables.extend(declared.iter().map(|(name, value)| (name.as_str(), value.as_str())));
        let args: Vec<String> = serde_json::from_value(container["args"].clone()).unwrap();
        processes.start_with(name, Path::new(FAIRLEAD), &args, &variables).unwrap();
        Self { world, name, http: Api::new(name, &format!("http://{address}"), "", processes.dir()) }
    }

    #[track_caller]
    pub fn expect(&self, path: &str, status: u16) {
        eventually(&format!("{path} of {}", self.name), status, || self.http.call("GET", path, &Value::Null).0);
    }

    /// How many writes it has sent to its member, whatever came of them.
    pub fn writes_to_member(&self) -> usize {
        let metrics = self.http.must("GET", "/metrics", &Value::Null);
        let is_write =
            |line: &&str| line.starts_with(r#"fairlead_requests_total{server="member""#) && !line.contains(r#""GET""#);
        let series = metrics.as_str().unwrap().lines().filter(is_write);
        series.map(|line| line.rsplit(' ').next().unwrap().parse::<usize>().unwrap()).sum()
    }

    pub fn is(&self, identity: &Value) -> bool {
        let process = format!("-{}-", self.world.fleet.processes.id(self.name).unwrap());
        identity.as_str().is_some_and(|identity| identity.contains(&process))
    }
}

impl Drop for Pod<'_> {
    fn drop(&mut self) {
        self.world.fleet.processes.kill(self.name);
        if std::thread::panicking() {
            eprintln!("{}", self.world.fleet.processes.log_tail(self.name));
        }
    }
}
