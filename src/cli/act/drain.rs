//! `fairlead drain`

use std::{
    collections::{BTreeMap, BTreeSet},
    time::{Duration, Instant},
};

use anyhow::{Result, bail};

use super::{
    Session,
    taint::{self, Edit},
};
use crate::{
    api::{
        cluster::TaintEffect,
        names::execution_namespace,
        object::{ObjectKey, decode},
        resource::WORKS,
    },
    cli::{output::printable, run::duration, say},
    decide::{
        aggregate::WorkSummary,
        taints::{CORDON, DRAIN},
        verdict,
    },
    inspect::{
        plan::{Action, Plan},
        rollout::binding_of,
    },
    runtime::client::Selection,
};

const PERIOD: Duration = Duration::from_secs(1);
const NAMED: usize = 30;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    target: taint::Args,
    /// Stop waiting after this long; the drain goes on
    #[arg(long, value_name = "DURATION", default_value = "10m", value_parser = duration)]
    timeout: Duration,
}

pub async fn run(Args { target: taint::Args { cluster, common }, timeout }: Args) -> Result<()> {
    let edits = [Edit::adding(CORDON, TaintEffect::NoSchedule), Edit::adding(DRAIN, TaintEffect::NoExecute)];
    let session = common.connect().await?;
    let mut plan = session.plan([session.tainted(&cluster, &edits).await?]).await?;
    let staying = session.staying(&cluster, &plan).await?;
    let stays = |(key, why): (&ObjectKey, &String)| format!("{key} stays in {cluster}: {why}");
    if common.dry_run {
        plan.warnings.extend(staying.iter().map(stays));
        return common.show(&plan);
    }
    session.taint(&cluster, &edits).await?;
    staying.iter().take(NAMED).map(stays).for_each(|line| say(printable(line)));
    let (began, mut said) = (Instant::now(), None);
    let left = loop {
        let left = session.copies_in(&cluster).await?;
        let going: Vec<_> = left.iter().filter(|key| !staying.contains_key(key)).collect();
        if going.is_empty() {
            break left.len();
        } else if began.elapsed() > timeout {
            for key in going.iter().take(NAMED) {
                let findings = binding_of(&session.hub, key).await?.map(|it| verdict::of_binding(&it, |_| false));
                let why = findings.unwrap_or_default().first().map_or("it waits its turn".into(), ToString::to_string);
                say(printable(format!("{key} has yet to leave: {why}")));
            }
            bail!("{} copies have yet to leave {cluster}; the drain goes on", going.len());
        } else if said.replace(going.len()) != Some(going.len()) {
            say(format!("{} copies have yet to leave {cluster}; each goes once its replacement serves", going.len()));
        }
        tokio::time::sleep(PERIOD).await;
    };
    anyhow::ensure!(left == 0, "{left} copies stay in {cluster}, and leave if they get somewhere to go");
    say(format!("{cluster} is drained; `fairlead uncordon {cluster}` lets it take workloads again"));
    Ok(())
}

impl Session {
    /// Namespaces, which go to every member without a binding, are left out.
    async fn copies_in(&self, cluster: &str) -> Result<BTreeSet<ObjectKey>> {
        let (mut copies, works) = (BTreeSet::new(), Selection::all(&WORKS).within(&execution_namespace(cluster)));
        let visit = |work| {
            copies.extend(decode(&work).map(WorkSummary::of).ok().filter(WorkSummary::is_bound).map(|it| it.template))
        };
        self.hub.for_each(&works, visit).await?;
        Ok(copies)
    }

    /// The copies that the plan leaves in the cluster, each with why.
    async fn staying(&self, cluster: &str, plan: &Plan) -> Result<BTreeMap<ObjectKey, String>> {
        let planned: BTreeMap<_, _> =
            plan.objects.iter().map(|it| ((&it.object.kind, &it.object.namespace, &it.object.name), it)).collect();
        let mut staying = BTreeMap::new();
        for key in self.copies_in(cluster).await? {
            let planned = planned.get(&(&key.kind, &key.name.namespace, &key.name.name));
            let mut copies = planned.iter().flat_map(|object| &object.copies);
            if copies.any(|copy| copy.cluster == cluster && copy.action >= Action::Delete) {
                continue;
            }
            // A plan leaves out an eviction that is under way already.
            let Some(binding) =
                binding_of(&self.hub, &key).await?.filter(|it| it.spec.destinations().contains(cluster))
            else {
                continue;
            };
            let usual = match binding.spec.targets(cluster) {
                true => "its policy tolerates the taint or allows no other cluster, or no policy owns it",
                false => "a workload that stays needs it",
            };
            let note = planned.and_then(|object| object.notes.last()).cloned();
            staying.insert(key, note.unwrap_or_else(|| usual.into()));
        }
        Ok(staying)
    }
}
