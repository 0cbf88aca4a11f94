//! A hub, its members and a control plane: a fleet of the load test's own, or one that was running already.

use std::{path::Path, sync::Arc};

use anyhow::{Context, Result, ensure};
use fairlead::local::{Binaries, Fleet, Nodes};
use kube::config::Kubeconfig;
use parking_lot::Mutex;
use tokio::task::JoinSet;

use crate::{
    api::{Api, CLUSTERS, NAMESPACES},
    in_parallel,
    ledger::{Ledger, Source},
    objects::is_true,
    options::Options,
    profiles::Population,
    replicas::Replicas,
    say,
    simulated::Simulator,
    until,
    usage::Usage,
    watch::Watcher,
};

pub struct Layout {
    pub real_members: usize,
    pub simulated_members: usize,
    pub replicas: usize,
    pub flags: Vec<String>,
}

impl Layout {
    pub fn usual(options: &Options) -> Self {
        Self { real_members: 2, simulated_members: 0, replicas: options.replicas, flags: options.run_flag.clone() }
    }

    pub fn simulated(options: &Options, members: usize) -> Self {
        Self { real_members: 0, simulated_members: members, ..Self::usual(options) }
    }
}

pub struct Stage {
    watchers: JoinSet<()>,
    pub options: Options,
    pub hub: Api,
    /// The real ones come first.
    pub members: Vec<Api>,
    pub(crate) real_members: usize,
    /// None on a fleet that is somebody else's.
    pub replicas: Option<Replicas>,
    pub(crate) simulator: Option<Simulator>,
    pub(crate) ledger: Arc<Mutex<Ledger>>,
    /// Those that the load test made. It writes in no other.
    pub namespaces: Mutex<Vec<String>>,
    pub(crate) run_id: String,
    pub(crate) population: Mutex<Population>,
}

impl Stage {
    fn new(options: &Options, hub: Api, members: Vec<Api>) -> Self {
        Self {
            watchers: JoinSet::new(),
            options: options.clone(),
            hub,
            real_members: members.len(),
            members,
            replicas: None,
            simulator: None,
            ledger: Arc::default(),
            namespaces: Mutex::default(),
            run_id: format!("{:08x}", fastrand::u32(..)),
            population: Mutex::default(),
        }
    }

    pub async fn start(options: &Options, layout: Layout) -> Result<Self> {
        let Layout { real_members, simulated_members, replicas: count, flags } = layout;
        say(format_args!("starting a hub with {real_members} real and {simulated_members} simulated members"));
        let fleet = Fleet::start(&Binaries::find().await?, real_members, Nodes::None).await?;
        let kubeconfig = Kubeconfig::read_from(fleet.kubeconfig())?;
        let replicas = Replicas::new(fleet, options.fairlead.clone().context("--fairlead is not set")?, flags);
        replicas.command(&["install"]).await?;
        let mut members = Vec::new();
        for server in replicas.fleet.members() {
            let (name, file) = (&server.name, server.kubeconfig.to_string_lossy());
            replicas.command(&["join", name, "--cluster-kubeconfig", &file]).await?;
            members.push(Api::connect(name, kubeconfig.clone(), Some(name)).await?);
        }
        let mut stage = Self::new(options, Api::connect("hub", kubeconfig, None).await?, members);
        if simulated_members > 0 {
            let simulator = Simulator::start(&stage.hub, replicas.fleet.processes.dir(), options.rollouts).await?;
            for number in 1..=simulated_members {
                stage.members.push(simulator.join(&format!("simulated{number}"), 1, 0).await?);
            }
            stage.simulator = Some(simulator);
        }
        replicas.add(count)?;
        replicas.await_shards(options.patience).await?;
        say(format_args!("its kubeconfig and logs are in {}", replicas.fleet.processes.dir().display()));
        stage.replicas = Some(replicas);
        stage.watching().await
    }

    pub async fn attach(options: &Options, file: &Path) -> Result<Self> {
        // A parse error would quote the file, which holds credentials.
        let kubeconfig = Kubeconfig::read_from(file).ok();
        let kubeconfig = kubeconfig.with_context(|| format!("cannot read {} as a kubeconfig", file.display()))?;
        let hub = Api::connect("hub", kubeconfig.clone(), options.context.as_deref()).await?;
        let mut members = Vec::<Api>::new();
        for member in &options.member {
            let (name, context) = member.split_once('=').unwrap_or((member, member));
            ensure!(members.iter().all(|known| known.name != name), "--member {name} is given twice");
            let cluster = hub.get(CLUSTERS, "", name).await?;
            ensure!(cluster["metadata"]["name"] == name, "--member {member}: the hub has no such Cluster");
            members.push(Api::connect(name, kubeconfig.clone(), Some(context)).await?);
        }
        let stage = Self::new(options, hub, members);
        stage.usage()?;
        stage.watching().await
    }

    async fn watching(mut self) -> Result<Self> {
        for Api { name, .. } in &self.members {
            let is_ready = async || Ok(is_true(&self.hub.get(CLUSTERS, "", name).await?, "Ready"));
            until(&format!("Cluster {name} to be Ready"), self.options.patience, is_ready).await?;
        }
        let members = self.members.iter().enumerate().map(|(index, api)| (api, Source::Member(index)));
        for (api, source) in members.chain([(&self.hub, Source::Binding)]) {
            let watcher = Watcher { api: api.clone(), source, ledger: self.ledger.clone() };
            let version = watcher.list().await?;
            self.watchers.spawn(watcher.follow(version));
        }
        Ok(self)
    }

    pub(crate) fn own_replicas(&self) -> Result<&Replicas> {
        self.replicas.as_ref().context("this profile needs a fleet of the load test's own")
    }

    /// What the controllers use together. None if their processes are not known.
    pub(crate) fn usage(&self) -> Result<Option<Usage>> {
        let ids = match &self.replicas {
            Some(replicas) => replicas.ids()?,
            None => self.options.pid.iter().map(|given| process_id(given)).collect::<Result<_>>()?,
        };
        (!ids.is_empty()).then(|| Usage::of_all(&ids)).transpose()
    }

    /// Deletes the namespaces that it made on somebody's hub, and waits until the members have lost them too.
    pub async fn clean_up(&self) -> Result<()> {
        if self.replicas.is_some() {
            return Ok(());
        }
        let namespaces = self.namespaces.lock().clone();
        say(format_args!("deleting {} namespaces whose names begin with load-{}", namespaces.len(), self.run_id));
        let exists = async |api: &Api, name: &str| anyhow::Ok(!api.get(NAMESPACES, "", name).await?.is_null());
        let delete = async |name: &String| match exists(&self.hub, name).await? {
            true => self.hub.delete(NAMESPACES, "", name).await,
            false => Ok(()),
        };
        // One that fails must not keep the others.
        let deleted = in_parallel(4, namespaces.iter().map(async |name| Ok(delete(name).await))).await?;
        deleted.into_iter().collect::<Result<()>>()?;
        for api in std::iter::once(&self.hub).chain(&self.members) {
            for name in &namespaces {
                let what = format!("namespace {name} to leave {}", api.name);
                until(&what, self.options.patience, async || Ok(!exists(api, name).await?)).await?;
            }
        }
        Ok(())
    }
}

/// A file is read each time, since a restart changes it.
fn process_id(given: &str) -> Result<u32> {
    let in_file = || std::fs::read_to_string(given).ok()?.trim().parse().ok();
    given.parse().ok().or_else(in_file).with_context(|| format!("--pid {given} is no process id, nor a file with one"))
}
