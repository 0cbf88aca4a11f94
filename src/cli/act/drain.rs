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
        binding::Binding,
        cluster::TaintEffect,
        names::execution_namespace,
        object::{ObjectKey, decode},
        policy::ClusterPurgeMode,
        resource::{BINDINGS, WORKS},
    },
    cli::{output::printable, run::duration, say},
    decide::{
        aggregate::WorkSummary,
        moves::breaks_before_making,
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
#[group(skip)]
pub struct Args {
    #[command(flatten)]
    target: taint::Args,
    /// Stop waiting after this long; the drain goes on
    #[arg(long, value_name = "DURATION", default_value = "10m", value_parser = duration)]
    timeout: Duration,
    /// Go ahead though some workloads have asked to stop before they start elsewhere
    #[arg(long)]
    force: bool,
}

pub async fn run(Args { target: taint::Args { cluster, common }, timeout, force }: Args) -> Result<()> {
    let edits = [Edit::adding(CORDON, TaintEffect::NoSchedule), Edit::adding(DRAIN, TaintEffect::NoExecute)];
    let session = common.connect().await?;
    let mut plan = session.plan([session.tainted(&cluster, &edits).await?]).await?;
    let staying = session.staying(&cluster, &plan).await?;
    let stays = |(key, why): (&ObjectKey, &String)| format!("{key} stays in {cluster}: {why}");
    let abrupt = session.stopping_first(&cluster, &staying).await?;
    if common.dry_run {
        plan.warnings.extend(abrupt.iter().map(|key| format!("{key} would STOP before it starts elsewhere")));
        plan.warnings.extend(staying.iter().map(stays));
        return common.show(&plan);
    }
    if let Some(key) = abrupt.first().filter(|_| !force) {
        bail!("{} workloads, such as {key}, would stop before they start elsewhere; give --force", abrupt.len());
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
            say(format!("{} copies have yet to leave {cluster}", going.len()));
        }
        tokio::time::sleep(PERIOD).await;
    };
    anyhow::ensure!(left == 0, "{left} copies stay in {cluster}, and leave if they get somewhere to go");
    if session.cluster(&cluster).await?.1.is_lost() {
        say(format!("{cluster} is not Ready, so its old copies are deleted once it is back"));
    }
    say(format!("{cluster} is drained; `fairlead uncordon {cluster}` lets it take workloads again"));
    Ok(())
}

impl Session {
    /// Namespaces, which go to every member without a binding, are left out.
    async fn copies_in(&self, cluster: &str) -> Result<BTreeSet<ObjectKey>> {
        let (mut copies, works) = (BTreeSet::new(), Selection::all(&WORKS).within(&execution_namespace(cluster)));
        // A member that is away cannot finish a deletion.
        let is_away = self.cluster(cluster).await?.1.is_lost();
        let counts = |work: &WorkSummary| work.is_bound() && !(is_away && work.meta.is_deleting());
        let visit = |work| copies.extend(decode(&work).map(WorkSummary::of).ok().filter(counts).map(|it| it.template));
        self.hub.for_each(&works, visit).await?;
        Ok(copies)
    }

    /// Those that leave, and whose policy or template asks for break before make.
    async fn stopping_first(&self, cluster: &str, staying: &BTreeMap<ObjectKey, String>) -> Result<Vec<ObjectKey>> {
        let mut found = Vec::new();
        let mut visit = |object| {
            let Some(binding) = decode::<Binding>(&object).ok().filter(|it| it.spec.targets(cluster)) else { return };
            let rules = binding.spec.failover.as_ref().and_then(|failover| failover.cluster.as_ref());
            let is_direct = rules.is_some_and(|rules| rules.purge_mode == ClusterPurgeMode::Directly);
            let key = Some(binding.template()).filter(|key| !staying.contains_key(key));
            found.extend(key.filter(|_| is_direct || breaks_before_making(&binding)));
        };
        for resource in BINDINGS.both() {
            self.hub.for_each(&Selection::all(resource), &mut visit).await?;
        }
        Ok(found)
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
