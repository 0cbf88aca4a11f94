//! `fairlead rebalance`

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde_json::json;

use super::Common;
use crate::{
    api::{
        binding::Binding,
        object::{Name, decode},
        operations::WorkloadReference,
        resource::{BINDINGS, REBALANCERS},
    },
    cli::{say, target::Target},
    inspect::rollout::binding_of,
    runtime::{client::Selection, poll},
};

const PATIENCE: Duration = Duration::from_secs(30);

#[derive(clap::Args)]
pub struct Args {
    /// The workloads
    #[arg(value_name = "KIND/NAME", required_unless_present = "all", conflicts_with = "all")]
    objects: Vec<String>,
    /// Every workload in the namespace
    #[arg(long)]
    all: bool,
    /// Their namespace [default: the context's]
    #[arg(long, short)]
    namespace: Option<String>,
    #[command(flatten)]
    common: Common,
}

pub async fn run(Args { objects, all, namespace, common }: Args) -> Result<()> {
    let (session, namespace) = (common.connect().await?, common.hub.namespace(namespace).await);
    let (hub, mut bindings) = (&session.hub, Vec::<Binding>::new());
    if all {
        let visit = |object| bindings.extend(decode::<Binding>(&object).ok().filter(|it| it.spec.replicas.is_some()));
        hub.for_each(&Selection::all(&BINDINGS.namespaced).within(&namespace), visit).await?;
        ensure!(!bindings.is_empty(), "no workload in namespace {namespace} is propagated");
    }
    for object in &objects {
        let (resource, name) = Target::named(object, None)?.find(&session.catalog, "the hub", namespace.clone())?;
        let key = resource.key(name);
        bindings.push(binding_of(hub, &key).await?.with_context(|| format!("{key} is not propagated"))?);
    }
    let reference = |binding: Binding| {
        let it = binding.spec.resource;
        WorkloadReference { api_version: it.api_version, kind: it.kind, name: it.name, namespace: it.namespace }
    };
    let workloads: Vec<_> = bindings.into_iter().map(reference).collect();
    let name = Name::global(format!("rebalance-{}", uuid::Uuid::new_v4()));
    let rebalancer = json!({
        "apiVersion": REBALANCERS.api_version,
        "kind": REBALANCERS.kind,
        "metadata": {"name": name.name},
        "spec": {"workloads": workloads, "ttlSecondsAfterFinished": 600},
    });
    if common.dry_run {
        return common.show(&session.plan([rebalancer]).await?);
    }
    hub.create(&REBALANCERS, rebalancer).await.context("cannot create a WorkloadRebalancer")?;
    let is_done = async || {
        let stored = hub.get(&REBALANCERS, &name).await?.unwrap_or_default();
        ensure!(stored["status"]["finishTime"].is_string(), "no replica has acted on WorkloadRebalancer {name} yet");
        Ok(())
    };
    poll(PATIENCE, is_done).await?;
    say(format!("{} workloads are being placed afresh; `fairlead status` shows the moves that wait", workloads.len()));
    Ok(())
}
