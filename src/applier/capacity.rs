//! Follows a member's nodes, pods and ResourceQuotas, and reports its room: in sum, and node by node.

use std::{sync::Arc, time::Duration};

use serde_json::json;
use tokio::time::Instant;

use super::{member::Member, tally::Tally, troubles::Pods};
use crate::{
    api::{
        capacity::{QuotaLeft, Report},
        cluster::{Cluster, ClusterStatus, NodeSummary, ResourceSummary},
        json::fingerprint,
        names::execution_namespace,
        object::{Meta, Name},
        quantity::quantities,
        resource::{CAPACITIES, NODES, PODS, RESOURCE_QUOTAS},
    },
    decide::{
        capacity::{node_share, pod_share},
        nodes::survey::{Traits, grades, node_of, quota_left, survey},
    },
    runtime::{
        client::Selection,
        error::Result,
        gzip,
        store::{Store, no_terms},
        watch::start_watcher,
    },
};

/// The ClusterCapacity is read again this often, in case someone has changed it or the hub has lost it.
const REREAD: Duration = Duration::from_secs(600);

pub struct Room {
    nodes: Arc<Tally<Traits>>,
    pods: Arc<Tally<Option<u64>>>,
    quotas: Arc<Store<Option<QuotaLeft>>>,
    stored: Option<Stored>,
    /// Of the nodes and the models, as last reported.
    shape: Option<u64>,
    /// When pods last caused a write, and whether that was of the ClusterCapacity.
    last_write: Option<(Instant, bool)>,
}

struct Stored {
    /// None if there is no ClusterCapacity.
    meta: Option<Meta>,
    report: u64,
    read_at: Instant,
}

impl Room {
    pub fn watching(member: &Arc<Member>) -> Self {
        let (bell, actors) = (&member.look_again, &member.actors);
        let nodes = Tally::new(|node| (node_share(node), Traits::of(node)), bell.clone());
        let pods = Tally::new(|pod| (pod_share(pod), node_of(pod)), bell.clone());
        let quotas = Store::silent(&RESOURCE_QUOTAS, |quota| Ok(quota_left(quota)), no_terms);
        if let Ok(client) = &member.client {
            let unfinished = Selection::all(&PODS).with_fields("status.phase!=Succeeded,status.phase!=Failed");
            start_watcher(actors, client, Selection::all(&RESOURCE_QUOTAS), quotas.clone());
            start_watcher(actors, client, Selection::all(&NODES), nodes.clone());
            start_watcher(actors, client, unfinished, Arc::new(Pods { member: member.clone(), tally: pods.clone() }));
        }
        Self { nodes, pods, quotas, stored: None, shape: None, last_write: None }
    }

    /// Writes the ClusterCapacity, or puts the sums into `status`. They take turns, so that however much the pods
    /// change, that costs the hub one write in a period. A change to the nodes goes into both at once.
    pub async fn report(&mut self, member: &Member, cluster: &Cluster, status: &mut ClusterStatus) {
        let Some((report, of_nodes)) = self.survey() else { return };
        let Some((node_summary, mut summary)) = self.sums() else { return };
        let models = &cluster.spec.resource_models;
        summary.allocatable_modelings = grades(&report, models);
        status.node_summary = Some(node_summary);
        let shape = Some(fingerprint(&(of_nodes, json!(models))));
        let is_urgent = self.shape != shape || status.resource_summary.is_none();
        let period = member.context.settings.status_period;
        if !is_urgent && self.last_write.is_some_and(|(at, _)| at.elapsed() < period) {
            return;
        }
        let has_new_sums = status.resource_summary.as_ref() != Some(&summary);
        let is_turn_of_sums = has_new_sums && self.last_write.is_some_and(|(_, was_capacity)| was_capacity);
        let mut has_written = false;
        if is_urgent || !is_turn_of_sums {
            match self.store(member, &report).await {
                Ok(wrote) => has_written = wrote,
                Err(error) => {
                    tracing::debug!(cluster = member.name, %error, "cannot write the ClusterCapacity");
                    self.stored = None;
                }
            }
        }
        if is_urgent || !has_written {
            status.resource_summary = Some(summary);
        }
        self.shape = shape;
        if has_written || has_new_sums {
            self.last_write = Some((Instant::now(), has_written && !is_urgent));
        }
    }

    /// With a fingerprint of the nodes alone. None while they or the pods are being listed.
    fn survey(&self) -> Option<(Report, u64)> {
        let surveyed = self.nodes.with_all(|nodes| {
            let nodes: Vec<_> = nodes.collect();
            let shape = nodes.iter().fold(0, |all, node| all ^ fingerprint(node));
            self.pods.with_all(|pods| (survey(nodes, pods.map(|(node, requests)| (*node, requests))), shape))
        });
        let (mut report, shape) = surveyed??;
        for name in self.quotas.names() {
            if let Some(left) = self.quotas.get(&name).and_then(|left| Option::clone(&left)) {
                report.quotas.entry(name.namespace).or_default().push(left);
            }
        }
        Some((report, shape))
    }

    fn sums(&self) -> Option<(NodeSummary, ResourceSummary)> {
        let ((total, offered), (ready, _)) = (self.nodes.sum(|_| true)?, self.nodes.sum(|node| node.is_active)?);
        let (placed, waiting) = (self.pods.sum(|pod| pod.is_active)?.1, self.pods.sum(|pod| !pod.is_active)?.1);
        let [allocatable, allocated, allocating] = [offered, placed, waiting].map(|amounts| quantities(&amounts));
        let nodes = NodeSummary { total_num: total.try_into().ok(), ready_num: ready.try_into().ok() };
        Some((nodes, ResourceSummary { allocatable, allocated, allocating, ..Default::default() }))
    }

    /// Says whether it wrote.
    async fn store(&mut self, member: &Member, report: &Report) -> Result<bool> {
        let (hub, name) = (&member.context.hub, Name::new(execution_namespace(&member.name), &member.name));
        // Without a report, as for one that is too large, the engine goes by the sums.
        let packed = (!report.pools.is_empty()).then(|| gzip::pack(report).ok()).flatten().unwrap_or_default();
        let stored = match self.stored.take().filter(|stored| stored.read_at.elapsed() < REREAD) {
            Some(stored) => stored,
            None => {
                let live = hub.get(&CAPACITIES, &name).await?;
                let report = live.as_ref().and_then(|it| it["spec"]["report"].as_str()).unwrap_or_default();
                Stored { report: fingerprint(&report), meta: live.as_ref().map(Meta::of), read_at: Instant::now() }
            }
        };
        let (stored, report) = (self.stored.insert(stored), fingerprint(&packed.as_str()));
        if stored.report == report {
            return Ok(false);
        }
        let object = json!({"metadata": Meta::named(name), "spec": {"report": packed}});
        let reply = match &stored.meta {
            Some(seen) => hub.replace(&CAPACITIES, seen, object).await?,
            None => hub.create(&CAPACITIES, object).await?,
        };
        (stored.meta, stored.report) = (Some(Meta::of(&reply)), report);
        Ok(true)
    }
}
