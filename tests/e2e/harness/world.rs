//! A fleet with Fairlead on it.

use std::{
    collections::BTreeMap,
    ops::Deref,
    path::Path,
    process::{Command, Output},
    sync::{
        LazyLock,
        atomic::{AtomicU32, Ordering},
    },
};

use fairlead::local::{Fleet, Nodes, free_port};
use parking_lot::Mutex;
use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};
use tokio::sync::{Semaphore, SemaphorePermit};

use super::{
    RUNTIME,
    api::Api,
    eventually,
    objects::{With, config_map, data, definition, labelled, object, policy},
    programs::Kubernetes::{self, OldestHub, OldestMember, Usual},
};

pub const FAIRLEAD: &str = env!("CARGO_BIN_EXE_fairlead");
/// Each fleet takes about a gigabyte, so a machine with many cores must not start one for every test.
static FLEETS: Semaphore = Semaphore::const_new(3);

pub fn room_for_a_fleet() -> SemaphorePermit<'static> {
    RUNTIME.block_on(FLEETS.acquire()).unwrap()
}

pub struct World {
    pub fleet: Fleet,
    pub hub: Api,
    pub members: Vec<Api>,
    /// The port of each replica that is meant to be running.
    replicas: Mutex<BTreeMap<String, u16>>,
    _room: SemaphorePermit<'static>,
}

/// For tests that disturb no other: three members and two replicas. The hub and member1 are as old as they may be.
pub fn shared() -> &'static World {
    static WORLD: LazyLock<World> = LazyLock::new(|| {
        let world = World::of(OldestHub, &[OldestMember, Usual, Usual], Nodes::None).join_all();
        let checked = json!({"matchExpressions": [{"key": "unchecked", "operator": "DoesNotExist"}]});
        for guard in ["propagation-policies", "override-policies"] {
            let binding = format!("ValidatingAdmissionPolicyBinding/{guard}.fairlead.dev");
            world.hub.patch(&binding, json!({"spec": {"matchResources": {"objectSelector": checked}}}));
        }
        for name in ["a", "b"] {
            world.start(name, &["--cluster-status-update-frequency=1s", "--rate-limiter-max-delay=2s"]);
        }
        for (name, env, provider, zone) in
            [("1", "prod", "aws", "east"), ("2", "prod", "gcp", "west"), ("3", "test", "aws", "west")]
        {
            let traits = json!({"spec": {"provider": provider, "zones": [zone]}});
            world.hub.patch(&format!("Cluster/member{name}"), labelled("env", env).with(traits));
        }
        world.await_clusters();
        world.settle();
        world
    });
    &WORLD
}

impl World {
    /// Only the servers.
    pub fn bare(members: usize) -> Self {
        Self::of(Usual, &vec![Usual; members], Nodes::None)
    }

    pub fn of(hub: Kubernetes, members: &[Kubernetes], nodes: Nodes) -> Self {
        let (hub, members): (_, Vec<_>) = (hub.binaries(), members.iter().map(|it| it.binaries()).collect());
        let room = room_for_a_fleet();
        let fleet = RUNTIME.block_on(Fleet::start_mixed(&hub, &Vec::from_iter(&members), nodes)).unwrap();
        let hub = Api::of(fleet.hub(), fleet.processes.dir());
        let members = fleet.members().iter().map(|server| Api::of(server, fleet.processes.dir())).collect();
        Self { fleet, hub, members, replicas: Mutex::default(), _room: room }
    }

    /// Installed and joined, with no replica running.
    pub fn joined(members: usize) -> Self {
        Self::bare(members).join_all()
    }

    /// The same, with members that run Kubernetes' workload controllers and report every pod ready.
    pub fn with_pods(members: usize) -> Self {
        Self::of(Usual, &vec![Usual; members], Nodes::Simulated).join_all()
    }

    pub fn join_all(self) -> Self {
        self.succeed(&["install"]);
        for member in self.fleet.members() {
            self.succeed(&["join", &member.name, "--cluster-kubeconfig", member.kubeconfig.to_str().unwrap()]);
        }
        self
    }

    pub fn running(members: usize, replicas: &[&str], flags: &[&str]) -> Self {
        let world = Self::joined(members);
        replicas.iter().for_each(|name| world.start(name, flags));
        world.await_clusters();
        world
    }

    pub fn await_clusters(&self) {
        for member in &self.members {
            self.hub.expect(&format!("Cluster/{}", member.name), "/status/conditions/type=Ready/status", "True");
            self.hub.expect(&format!("Cluster/{}", member.name), "/status/nodeSummary/totalNum", 0);
        }
    }

    /// Gives a member's one node this much CPU, and waits until the hub knows.
    pub fn resize(&self, member: usize, cpu: u32) {
        let (api, status) =
            (&self.members[member - 1], json!({"status": {"allocatable": {"cpu": cpu, "pods": 10_000}}}));
        api.try_create(object("Node", "node"));
        api.patch("Node/node/status", status);
        self.hub.expect(&format!("Cluster/{}", api.name), "/status/resourceSummary/allocatable/cpu", cpu.to_string());
    }

    /// Defines a custom kind in every cluster.
    pub fn define(&self, kind: &str) {
        for server in std::iter::once(&self.hub).chain(&self.members) {
            server.create(definition(kind));
            eventually("the new kind's list", 200, || server.call("GET", &server.path(kind), &Value::Null).0);
        }
        let listed = format!("/status/apiEnablements/groupVersion=test.example~1v1/resources/kind={kind}/kind");
        self.members.iter().for_each(|member| self.hub.expect(&format!("Cluster/{}", member.name), &listed, kind));
    }

    pub fn command(&self, args: &[&str]) -> Output {
        Command::new(FAIRLEAD).args(args).env("KUBECONFIG", self.fleet.kubeconfig()).output().unwrap()
    }

    #[track_caller]
    pub fn succeed(&self, args: &[&str]) -> String {
        let output = self.command(args);
        assert!(output.status.success(), "fairlead {args:?}: {}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap()
    }

    #[track_caller]
    pub fn fail(&self, args: &[&str], complaint: &str) {
        let output = self.command(args);
        let said = String::from_utf8_lossy(&output.stderr);
        assert!(!output.status.success() && said.contains(complaint), "fairlead {args:?}: {}, {said}", output.status);
    }

    pub fn status(&self) -> Value {
        self.succeed(&["status", "-o", "json"]).parse().unwrap()
    }

    /// Starts a replica and does not wait for it.
    pub fn launch(&self, name: &str, flags: &[&str]) {
        self.launch_with(name, flags, &[]);
    }

    pub fn launch_with(&self, name: &str, flags: &[&str], variables: &[(&str, &str)]) {
        let port = free_port().unwrap();
        let mut args = vec!["run".to_owned(), format!("--listen=127.0.0.1:{port}")];
        args.extend(flags.iter().map(ToString::to_string));
        for default in
            ["--kubeconfig=hub.kubeconfig", "--cluster-failure-threshold=1s", "--cluster-success-threshold=1s"]
        {
            if !flags.iter().any(|flag| flag.split('=').next() == default.split('=').next()) {
                args.push(default.into());
            }
        }
        self.fleet.processes.start_with(name, Path::new(FAIRLEAD), &args, variables).unwrap();
        self.replicas.lock().insert(name.into(), port);
    }

    #[track_caller]
    pub fn start(&self, name: &str, flags: &[&str]) {
        self.launch(name, flags);
        self.expect_ready(name, true);
    }

    #[track_caller]
    pub fn expect_ready(&self, name: &str, ready: bool) {
        eventually(&format!("/readyz of {name}"), if ready { 200 } else { 503 }, || self.ask(name, "/readyz").0);
    }

    pub fn address(&self, replica: &str) -> String {
        format!("127.0.0.1:{}", self.replicas.lock()[replica])
    }

    pub fn ask(&self, replica: &str, path: &str) -> (u16, Value) {
        let url = format!("http://{}", self.address(replica));
        Api::new(replica, &url, "", self.fleet.processes.dir()).call("GET", path, &Value::Null)
    }

    /// The sum of a replica's series that contain every one of `parts`.
    pub fn metric(&self, replica: &str, parts: &[&str]) -> i64 {
        let (_, text) = self.ask(replica, "/metrics");
        let series = text
            .as_str()
            .unwrap()
            .lines()
            .filter(|line| !line.starts_with('#') && parts.iter().all(|part| line.contains(part)));
        series.map(|line| line.rsplit(' ').next().unwrap().parse::<i64>().unwrap()).sum()
    }

    pub fn signal(&self, name: &str, signal: Signal) {
        let id = self.fleet.processes.id(name).unwrap_or_else(|| panic!("{name} is not running"));
        kill_process(Pid::from_raw(id.try_into().unwrap()).unwrap(), signal).unwrap();
    }

    pub fn kill(&self, name: &str) {
        self.replicas.lock().remove(name);
        self.fleet.processes.kill(name);
    }

    /// Sends SIGTERM, and waits for the replica to end.
    pub fn stop(&self, name: &str) {
        self.signal(name, Signal::TERM);
        eventually(&format!("the process id of {name}"), None, || self.fleet.processes.id(name));
        self.replicas.lock().remove(name);
    }

    pub fn restart_server(&self, server: &Api) {
        self.fleet.processes.restart(&server.name).unwrap();
        eventually("the server's readiness", 200, || server.call("GET", "/readyz", &Value::Null).0);
    }

    /// The later of two flags wins.
    pub fn restart_server_with(&self, server: &Api, flags: &[&str]) {
        let id = self.fleet.processes.id(&server.name).unwrap();
        let line = std::fs::read_to_string(format!("/proc/{id}/cmdline")).unwrap();
        let words: Vec<_> = line.split_terminator('\0').chain(flags.iter().copied()).map(String::from).collect();
        self.fleet.processes.start(&server.name, Path::new(&words[0]), &words[1..]).unwrap();
    }

    /// A server's kubeconfig with changes to its cluster, and perhaps another user. Returns its path.
    pub fn kubeconfig(&self, server: &Api, cluster: Value, user: Option<Value>) -> String {
        let config = json!({
            "current-context": "it",
            "contexts": [{"name": "it", "context": {"cluster": "it", "user": "it"}}],
            "clusters": [{"name": "it", "cluster": json!({"server": server.url, "certificate-authority": "ca.crt"}).with(cluster)}],
            "users": [{"name": "it", "user": user.unwrap_or(json!({"token": server.token}))}],
        });
        self.write(&format!("{}.kubeconfig", fastrand::u64(..)), &config.to_string())
    }

    /// Writes a file in the fleet's folder in one step, and returns its path.
    pub fn write(&self, name: &str, content: &str) -> String {
        let path = self.fleet.processes.dir().join(name);
        std::fs::write(path.with_added_extension("new"), content).unwrap();
        std::fs::rename(path.with_added_extension("new"), &path).unwrap();
        path.display().to_string()
    }

    /// What `fairlead status` says of a replica.
    pub fn replica_in(&self, status: &Value, name: &str) -> Value {
        let process = format!("-{}-", self.fleet.processes.id(name).unwrap());
        let mut replicas = status["replicas"].as_array().unwrap().iter();
        replicas.find(|replica| replica["name"].as_str().unwrap().contains(&process)).cloned().into()
    }

    /// Waits until just the running replicas hold all the shards, and have nothing left to do but retry failures.
    #[track_caller]
    pub fn settle(&self) {
        let names: Vec<_> = self.replicas.lock().keys().cloned().collect();
        let passes = |name: &String| self.metric(name, &["passes_total", "done"]);
        let mut last = Vec::new();
        eventually("the replicas' state", "settled", || {
            let (status, before) = (self.status(), std::mem::replace(&mut last, names.iter().map(passes).collect()));
            let is_even = |role: &str| {
                let replicas = names.iter().map(|name| self.replica_in(&status, name));
                let shares: Vec<_> =
                    replicas.filter_map(|replica| Some(replica["shards"][role].as_array()?.len())).collect();
                let held: i64 = names.iter().map(|name| self.metric(name, &["shards_held", role])).sum();
                held == 64
                    && shares.iter().sum::<usize>() == 64
                    && shares.iter().all(|share| share.abs_diff(64 / shares.len()) <= 1)
            };
            if !is_even("decision-engine") || !is_even("applier") {
                format!("uneven: {status}")
            } else if names.iter().any(|name| self.metric(name, &["queue_depth"]) > 0) || before != last {
                "busy".into()
            } else {
                "settled".into()
            }
        });
    }

    /// A namespace of its own, synced to every member.
    pub fn space(&self) -> Space<'_> {
        static COUNT: AtomicU32 = AtomicU32::new(0);
        self.space_named(&format!("test-{}", COUNT.fetch_add(1, Ordering::Relaxed)))
    }

    pub fn space_named(&self, name: &str) -> Space<'_> {
        self.hub.create(object("Namespace", name));
        self.members.iter().for_each(|member| drop(member.uid(&format!("Namespace/{name}"))));
        self.existing_space(name)
    }

    pub fn existing_space(&self, name: &str) -> Space<'_> {
        Space {
            hub: self.hub.within(name),
            members: self.members.iter().map(|member| member.within(name)).collect(),
            world: self,
        }
    }

    /// Every server's count of writes.
    pub fn writes(&self) -> Vec<BTreeMap<String, u64>> {
        std::iter::once(&self.hub).chain(&self.members).map(Api::writes).collect()
    }

    pub fn log(&self, name: &str) -> String {
        std::fs::read_to_string(self.fleet.processes.log_path(name)).unwrap()
    }
}

impl Drop for World {
    fn drop(&mut self) {
        if std::thread::panicking() {
            self.replicas.lock().keys().for_each(|name| eprintln!("{}", self.fleet.processes.log_tail(name)));
        }
    }
}

/// One namespace in every cluster. It stands for the hub's.
pub struct Space<'a> {
    hub: Api,
    pub members: Vec<Api>,
    world: &'a World,
}

impl Deref for Space<'_> {
    type Target = Api;

    fn deref(&self) -> &Api {
        &self.hub
    }
}

impl Space<'_> {
    pub fn member(&self, number: usize) -> &Api {
        &self.members[number - 1]
    }

    /// `expected` has a value for each member, and null where there is no copy.
    #[track_caller]
    pub fn expect_copies(&self, object: &str, pointer: &str, expected: Value) {
        let look = || json!(self.members.iter().map(|member| member.read(object, pointer)).collect::<Vec<_>>());
        eventually(&format!("{object} {pointer} in the members"), expected, look);
    }

    #[track_caller]
    pub fn expect_replicas(&self, name: &str, expected: Value) {
        self.expect_copies(&format!("Deployment/{name}"), "/spec/replicas", expected);
    }

    #[track_caller]
    pub fn expect_data(&self, name: &str, expected: Value) {
        self.expect_copies(&format!("ConfigMap/{name}"), "/data/key", expected);
    }

    /// Stands in for a member's controllers, once its copy has `replicas`.
    #[track_caller]
    pub fn roll_out(&self, member: usize, name: &str, replicas: u32) {
        let (member, object) = (self.member(member), format!("Deployment/{name}"));
        member.expect(&object, "/spec/replicas", replicas);
        let counts =
            ["replicas", "updatedReplicas", "readyReplicas", "availableReplicas"].map(|count| (count, replicas));
        let status =
            Value::from_iter(counts).with(json!({"observedGeneration": member.read(&object, "/metadata/generation")}));
        member.patch(&format!("{object}/status"), json!({"status": status}));
    }

    pub fn uids(&self, object: &str) -> Vec<Value> {
        self.members.iter().map(|member| member.read(object, "/metadata/uid")).collect()
    }

    /// Call before checking that something did not happen. It sends a later change all the way through.
    #[track_caller]
    pub fn catch_up(&self) {
        let token = fastrand::u64(..).to_string();
        if self.try_create(config_map("marker", &token)).0 == 201 {
            self.create(policy("marker", "ConfigMap/marker", &[]).with(json!({"spec": {"priority": 1000}})));
        }
        self.patch("ConfigMap/marker", data(&token));
        self.member(1).expect("ConfigMap/marker", "/data/key", token);
        let names: Vec<_> = self.world.replicas.lock().keys().cloned().collect();
        names.iter().for_each(|name| eventually("the queues' depth", 0, || self.world.metric(name, &["queue_depth"])));
    }

    /// Kubernetes' garbage collector takes up to half a minute to learn of a new CRD, and ignores it until then.
    pub fn await_garbage_collector(&self) {
        let owner = json!({"apiVersion": "v1", "kind": "ConfigMap", "name": "gone", "uid": "00000000-0000-0000-0000-000000000000"});
        let resource = json!({"apiVersion": "v1", "kind": "ConfigMap", "name": "gone"});
        self.create(
            object("ResourceBinding", "litter")
                .with(json!({"metadata": {"ownerReferences": [owner]}, "spec": {"resource": resource}})),
        );
        self.expect_gone("ResourceBinding/litter");
    }
}
