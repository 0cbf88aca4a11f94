//! `fairlead plan`

use std::{collections::BTreeMap, path::PathBuf, process::ExitCode};

use anyhow::Result;

use super::{
    kubeconfig::{Hub, require_installed},
    output::Output,
};
use crate::inspect::{
    manifests,
    plan::{Action, Command, CopyPlan, ObjectPlan, Plan, ServerSide, StagePlan, plan},
};
use crate::{api::rollout::CountOrPercent, decide::rollout::stages::some_of};

/// As in `kubectl diff`.
pub const DIFFERS: u8 = 1;
pub const FAILED: u8 = 2;
const NAMES: usize = 10;
const LIST_LINES: usize = 30;
const DETAIL_LINES: usize = 200;

#[derive(clap::Args)]
pub struct Args {
    /// Files or folders of manifests; - is standard input
    #[arg(long, short, value_name = "FILE", required = true, num_args = 1..)]
    filename: Vec<PathBuf>,
    /// Read the folders in those folders too
    #[arg(long, short = 'R')]
    recursive: bool,
    /// The namespace of objects that name none [default: the context's]
    #[arg(long, short)]
    namespace: Option<String>,
    /// Plan the removal of these objects
    #[arg(long, conflicts_with = "offline")]
    delete: bool,
    /// Use no hub: the fleet is the Clusters among the files
    #[arg(long)]
    offline: bool,
    /// Plan `kubectl apply --server-side`, which GitOps tools use
    #[arg(long, conflicts_with_all = ["offline", "delete"])]
    server_side: bool,
    /// Who applies it server-side
    #[arg(long, value_name = "NAME", default_value = "kubectl")]
    field_manager: String,
    /// Take fields over from other managers
    #[arg(long, requires = "server_side")]
    force_conflicts: bool,
    /// Also delete the objects that match --selector and are not in the files
    #[arg(long, requires = "selector", conflicts_with_all = ["offline", "delete"])]
    prune: bool,
    /// The label selector for --prune
    #[arg(long, short = 'l', value_parser = clap::builder::NonEmptyStringValueParser::new())]
    selector: Option<String>,
    /// Show every object, however many change
    #[arg(long)]
    full: bool,
    #[command(flatten)]
    hub: Hub,
    #[command(flatten)]
    output: Output,
}

pub async fn run(args: Args) -> Result<ExitCode> {
    let mut manifests = manifests::read(&args.filename, args.recursive)?;
    let (hub, namespace) = match args.offline {
        true => (None, args.namespace.unwrap_or_else(|| "default".into())),
        false => (Some(args.hub.connect().await?), args.hub.namespace(args.namespace).await),
    };
    let hub = hub.as_ref().map(|(client, catalog)| (client, catalog));
    hub.map(|(_, catalog)| require_installed(catalog)).transpose()?;
    manifests::prepare(&mut manifests, &namespace, hub.map(|(_, catalog)| catalog))?;
    let has_cluster = manifests.iter().any(|manifest| manifest.object["kind"] == "Cluster");
    let server_side = ServerSide { manager: args.field_manager, forces_conflicts: args.force_conflicts };
    let prune = args.selector.filter(|_| args.prune);
    let command = Command { is_deletion: args.delete, server_side: args.server_side.then_some(server_side), prune };
    let plan = plan(&manifests, hub, &command).await?;
    anyhow::ensure!(hub.is_some() || has_cluster, "--offline needs at least one Cluster among the files");
    args.output.print(&plan, |plan| to_text(plan, args.full))?;
    Ok(if plan.has_changes() { DIFFERS.into() } else { ExitCode::SUCCESS })
}

/// The summary, then the deletions, and then as much of the rest as fits in a few screens.
pub fn to_text(plan: &Plan, is_full: bool) -> String {
    let count =
        |action| plan.objects.iter().flat_map(|object| &object.copies).filter(|copy| copy.action == action).count();
    let rare = [(Action::Evict, "to DELETE once replaced"), (Action::Release, "to leave running, unmanaged")];
    let rare = rare.into_iter().filter(|(action, _)| count(*action) > 0);
    let usual = [(Action::Create, "to create"), (Action::Update, "to update"), (Action::Delete, "to DELETE")];
    let totals: Vec<_> =
        usual.into_iter().chain(rare).map(|(action, words)| format!("{} {words}", count(action))).collect();
    let claims = plan.objects.iter().filter(|object| object.claim.is_some()).count();
    let summary = match plan.has_changes() {
        true => format!("Copies: {}. Claims that change: {claims}.", totals.join(", ")),
        false => "No changes to the fleet.".into(),
    };
    let list = |title: &str, lines: Vec<String>| {
        let shown = lines.len().min(if is_full { usize::MAX } else { LIST_LINES });
        let more = (shown < lines.len()).then(|| format!("and {} more", lines.len() - shown));
        (shown > 0)
            .then(|| lines[..shown].iter().chain(&more).fold(format!("{title}:"), |text, line| text + "\n  " + line))
    };
    let deletion = |it: &ObjectPlan| {
        Some(format!("{}, from {}", it.object, some_of(&Some(losers(it)).filter(|it| !it.is_empty())?)))
    };
    let mut sections = vec![summary];
    sections.extend(list("Copies to DELETE", plan.objects.iter().filter_map(deletion).collect()));
    sections.extend(list("Pruned from the hub", plan.pruned.iter().map(ToString::to_string).collect()));
    sections.extend(list("Warnings", plan.warnings.clone()));
    sections.extend(list("Notes", plan.notes.iter().cloned().collect()));
    let (mut objects, mut lines): (Vec<_>, _) = (plan.objects.iter().collect(), 0);
    objects.sort_by_cached_key(|it| (losers(it).is_empty(), it.notes.is_empty()));
    for (index, object) in objects.iter().enumerate() {
        if lines > DETAIL_LINES && !is_full {
            sections.push(format!("and {} more objects; --full shows them all", objects.len() - index));
            break;
        }
        sections.push(describe(object));
        lines += sections.last().map_or(0, |section| section.lines().count());
    }
    sections.join("\n\n")
}

/// The clusters whose copy is deleted.
fn losers(object: &ObjectPlan) -> Vec<&str> {
    let deleted = object.copies.iter().filter(|copy| matches!(copy.action, Action::Delete | Action::Evict));
    deleted.map(|copy| copy.cluster.as_str()).collect()
}

fn describe(it: &ObjectPlan) -> String {
    let mut lines = vec![it.object.to_string()];
    if let Some(claim) = &it.claim {
        let [from, to] =
            [&claim.from, &claim.to].map(|policy| policy.as_ref().map_or("no policy".into(), ToString::to_string));
        lines.push(format!("  claim: {from} -> {to}"));
    }
    lines.extend(it.notes.iter().map(|note| format!("  note: {note}")));
    lines.extend(it.stages.iter().map(describe_stage));
    let mut alike = BTreeMap::<_, Vec<&str>>::new();
    for CopyPlan { cluster, action, replicas, diff, braked } in &it.copies {
        alike.entry((*action, replicas.from, replicas.to, diff.to_string(), *braked)).or_default().push(cluster);
    }
    for ((action, from, to, diff, braked), clusters) in alike {
        let verb = match action {
            Action::Create => "create in",
            Action::Update => "update in",
            Action::Delete if braked => "DELETE, after the deletion brake, from",
            Action::Delete => "DELETE from",
            Action::Evict => "DELETE, once replaced, from",
            Action::Release => "leave running in",
        };
        let more = if clusters.len() > NAMES { format!(" and {} more", clusters.len() - NAMES) } else { String::new() };
        let moves = if from == to {
            String::new()
        } else {
            format!(" (replicas {} -> {})", from.unwrap_or(0), to.unwrap_or(0))
        };
        lines.push(format!("  {verb} {}{more}{moves}", clusters[..clusters.len().min(NAMES)].join(", ")));
        lines.extend(diff.lines().map(|line| format!("    {line}")));
    }
    lines.join("\n")
}

fn describe_stage(stage: &StagePlan) -> String {
    let pace = stage.max_concurrent.as_ref().map(|most| match most {
        CountOrPercent::Count(count) => format!("{count} at a time"),
        CountOrPercent::Percent(percent) => format!("{percent} at a time"),
    });
    let soak = stage.soak_seconds.filter(|seconds| *seconds > 0).map(|seconds| format!("then a soak of {seconds} s"));
    let terms = [stage.approval.then(|| "after an approval".into()), pace, soak].into_iter().flatten();
    let clusters = some_of(&stage.clusters.iter().map(String::as_str).collect::<Vec<_>>());
    terms.fold(format!("  stage {}: {clusters}", stage.name), |line, term: String| format!("{line}; {term}"))
}
