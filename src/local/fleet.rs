//! One etcd, and an API server and a controller manager for the hub and for each member.

use std::{
    collections::BTreeSet,
    fs,
    net::{Ipv4Addr, TcpListener},
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, Result};
use base64::{Engine, prelude::BASE64_STANDARD};
use kube::config::Kubeconfig;
use parking_lot::Mutex;
use serde_json::json;
use tokio::task::JoinSet;
use uuid::Uuid;

use super::{binaries::Binaries, metrics, node, pki, processes::Processes};
use crate::runtime::{client::Client, poll};

const HUB_CONTROLLERS: &str =
    "namespace,garbagecollector,serviceaccount-token,ttl-after-finished,clusterrole-aggregation";
const WORKLOAD_CONTROLLERS: &str = "serviceaccount,deployment,replicaset,statefulset,daemonset,job,cronjob,disruption,resourcequota,pvc-protection,pv-protection";
const STARTUP: Duration = Duration::from_secs(180);

#[derive(Clone, Copy, PartialEq)]
pub enum Nodes {
    /// Members run the workload controllers, and a stand-in for a kubelet.
    Simulated,
    /// The same with four nodes each, simulated metrics, and Kubernetes' autoscaler.
    Several,
    /// Members only store what they are sent.
    None,
}

pub struct Server {
    pub name: String,
    pub port: u16,
    pub token: String,
    pub kubeconfig: PathBuf,
}

pub struct Fleet {
    _nodes: JoinSet<()>,
    pub processes: Processes,
    /// The hub comes first.
    servers: Vec<Server>,
    etcd: String,
}

/// Picked below the range that outgoing connections use, so that none of those takes it before its server does.
pub fn free_port() -> Result<u16> {
    static HANDED_OUT: Mutex<BTreeSet<u16>> = Mutex::new(BTreeSet::new());
    let is_free =
        |port: &u16| HANDED_OUT.lock().insert(*port) && TcpListener::bind((Ipv4Addr::LOCALHOST, *port)).is_ok();
    (0..1000).map(|_| fastrand::u16(22_000..32_000)).find(is_free).context("cannot find a free port on 127.0.0.1")
}

impl Fleet {
    pub async fn start(binaries: &Binaries, members: usize, nodes: Nodes) -> Result<Self> {
        Self::start_mixed(binaries, &vec![binaries; members], nodes).await
    }

    /// Each server has a version of its own.
    pub async fn start_mixed(hub: &Binaries, members: &[&Binaries], nodes: Nodes) -> Result<Self> {
        let binaries = [&[hub], members].concat();
        let processes = Processes::new()?;
        let dir = processes.dir();
        pki::generate(dir)?;
        let etcd = start_etcd(&processes, &hub.etcd)?;
        let mut servers = Vec::new();
        for name in std::iter::once("hub".into()).chain((1..=members.len()).map(|number| format!("member{number}"))) {
            let (kubeconfig, token) = (dir.join(format!("{name}.kubeconfig")), Uuid::new_v4().simple().to_string());
            let server = Server { name, port: free_port()?, token, kubeconfig };
            write_kubeconfig(&server.kubeconfig, dir, std::slice::from_ref(&server))?;
            start_api_server(&processes, &binaries[servers.len()].api_server, &server, &etcd)?;
            servers.push(server);
        }
        write_kubeconfig(&dir.join("kubeconfig"), dir, &servers)?;

        let mut node_tasks = JoinSet::new();
        for (index, server) in servers.iter().enumerate() {
            let config =
                kube::Config::from_custom_kubeconfig(Kubeconfig::read_from(&server.kubeconfig)?, &Default::default())
                    .await?;
            let client = Client::unlimited(config)?;
            tokio::select! {
                ready = poll(STARTUP, async || client.probe("/readyz").await) => {
                    ready.with_context(|| format!("{} did not start. {}", server.name, processes.log_tail(&server.name)))?;
                }
                failure = processes.first_exit(|_| true) => return Err(failure),
            }
            let nodes = if index > 0 { nodes } else { Nodes::None };
            let names = match nodes {
                Nodes::Simulated => vec!["simulated".to_owned()],
                Nodes::Several => (1..=4).map(|number| format!("simulated{number}")).collect(),
                Nodes::None => Vec::new(),
            };
            if nodes == Nodes::Several {
                metrics::register(&client).await?;
                node_tasks.spawn(metrics::run(client.clone()));
            }
            start_controllers(&processes, &binaries[index].controller_manager, server, nodes)?;
            if nodes != Nodes::None {
                node::register(&client, &names).await?;
                node_tasks.spawn(node::run(client, names));
            }
        }
        Ok(Self { _nodes: node_tasks, processes, servers, etcd })
    }

    pub fn hub(&self) -> &Server {
        &self.servers[0]
    }

    /// The address of the one etcd that all the servers share.
    pub fn etcd(&self) -> &str {
        &self.etcd
    }

    pub fn members(&self) -> &[Server] {
        &self.servers[1..]
    }

    /// Has a context for each server, with the hub's as the current one.
    pub fn kubeconfig(&self) -> PathBuf {
        self.processes.dir().join("kubeconfig")
    }
}

/// Paths in the flags are relative to the fleet's folder, and nothing in them has a space.
fn flags(text: &str) -> Vec<String> {
    text.split_whitespace().map(Into::into).collect()
}

fn start_etcd(processes: &Processes, program: &Path) -> Result<String> {
    let [client, peer] = [free_port()?, free_port()?].map(|port| format!("https://127.0.0.1:{port}"));
    let args = format!(
        "--data-dir=etcd --unsafe-no-fsync --quota-backend-bytes=8000000000
         --listen-client-urls={client} --advertise-client-urls={client}
         --listen-peer-urls={peer} --initial-advertise-peer-urls={peer} --initial-cluster=default={peer}
         --cert-file=tls.crt --key-file=tls.key --trusted-ca-file=ca.crt --client-cert-auth
         --peer-cert-file=tls.crt --peer-key-file=tls.key --peer-trusted-ca-file=ca.crt --peer-client-cert-auth"
    );
    processes.start("etcd", program, &flags(&args)).map(|()| client)
}

fn start_api_server(
    processes: &Processes,
    program: &Path,
    Server { name, port, token, .. }: &Server,
    etcd: &str,
) -> Result<()> {
    fs::write(processes.dir().join(format!("{name}.tokens")), format!("{token},admin,admin,system:masters\n"))?;
    // These admission plugins wait for controllers that the hub does not run.
    let args = format!(
        "--etcd-servers={etcd} --etcd-prefix=/{name} --etcd-cafile=ca.crt --etcd-certfile=tls.crt --etcd-keyfile=tls.key
         --bind-address=127.0.0.1 --advertise-address=127.0.0.1 --secure-port={port} --endpoint-reconciler-type=none
         --tls-cert-file=tls.crt --tls-private-key-file=tls.key --token-auth-file={name}.tokens --authorization-mode=RBAC
         --service-account-issuer=https://{name}.invalid --service-account-key-file=sa.pub
         --service-account-signing-key-file=sa.key --service-cluster-ip-range=10.96.0.0/12 --allow-privileged
         --disable-admission-plugins=StorageObjectInUseProtection,ServiceAccount,TaintNodesByCondition"
    );
    processes.start(name, program, &flags(&args))
}

fn start_controllers(processes: &Processes, program: &Path, Server { name, .. }: &Server, nodes: Nodes) -> Result<()> {
    let more = match nodes {
        Nodes::Simulated => format!(",{WORKLOAD_CONTROLLERS}"),
        Nodes::Several => {
            format!(",{WORKLOAD_CONTROLLERS},horizontalpodautoscaling --horizontal-pod-autoscaler-sync-period=3s")
        }
        Nodes::None => String::new(),
    };
    let args = format!(
        "--kubeconfig={name}.kubeconfig --controllers={HUB_CONTROLLERS}{more} --leader-elect=false --secure-port=0
         --service-account-private-key-file=sa.key --root-ca-file=ca.crt --kube-api-qps=500 --kube-api-burst=1000"
    );
    processes.start(&format!("{name}-controllers"), program, &flags(&args))
}

fn write_kubeconfig(path: &Path, dir: &Path, servers: &[Server]) -> Result<()> {
    let authority = BASE64_STANDARD.encode(fs::read(dir.join("ca.crt"))?);
    let each = |field: &str, body: &dyn Fn(&Server) -> serde_json::Value| -> Vec<_> {
        servers.iter().map(|server| json!({"name": server.name, field: body(server)})).collect()
    };
    let cluster = |server: &Server| json!({"server": format!("https://127.0.0.1:{}", server.port), "certificate-authority-data": authority});
    let config = json!({
        "apiVersion": "v1",
        "kind": "Config",
        "current-context": servers[0].name,
        "clusters": each("cluster", &cluster),
        "users": each("user", &|server| json!({"token": server.token})),
        "contexts": each("context", &|server| json!({"cluster": server.name, "user": server.name})),
    });
    Ok(fs::write(path, serde_json::to_vec_pretty(&config)?)?)
}
