//! `fairlead explain`

use std::collections::BTreeMap;

use anyhow::Result;

use super::{
    kubeconfig::Hub,
    output::{Output, table},
    target::Target,
};
use crate::inspect::{
    explain::{
        ClusterReport, Explanation, explain,
        others::{self, Item, Overview},
        read,
    },
    rollout::Report,
};

/// More clusters than this are summed up.
const ROWS: usize = 20;
const NAMES: usize = 5;

#[derive(clap::Args)]
pub struct Args {
    /// KIND/NAME, with the kind spelt in any way that kubectl accepts
    #[arg(value_name = "KIND/NAME")]
    object: String,
    /// The name, if it is given apart from the kind
    name: Option<String>,
    /// The object's namespace [default: the context's]
    #[arg(long, short)]
    namespace: Option<String>,
    /// List every cluster, however many there are
    #[arg(long)]
    all_clusters: bool,
    #[command(flatten)]
    hub: Hub,
    #[command(flatten)]
    output: Output,
}

pub async fn run(args: Args) -> Result<()> {
    let target = Target::named(&args.object, args.name.as_deref())?;
    let (hub, catalog) = args.hub.connect().await?;
    super::kubeconfig::require_installed(&catalog)?;
    let (resource, name) = target.find(&catalog, "the hub", args.hub.namespace(args.namespace).await)?;
    let most_rows = if args.all_clusters { usize::MAX } else { ROWS };
    if others::is_explained_here(resource) {
        return args.output.print(&others::explain(&hub, &catalog, resource, &name).await?, overview);
    }
    let template = read::template(&hub, resource, &name).await?;
    let explanation = explain(&hub, &catalog, resource, &template, &read::Watched::default()).await?;
    args.output.print(&explanation, |it| to_text(it, most_rows))
}

fn list(title: &str, lines: Vec<String>) -> String {
    let indented: String = lines.iter().flat_map(|line| line.lines()).map(|line| format!("\n  {line}")).collect();
    if lines.is_empty() { String::new() } else { format!("{title}:{indented}") }
}

fn overview(it: &Overview) -> String {
    let items = |title, all: &[Item]| {
        let line =
            |item: &Item| item.note.iter().fold(item.object.to_string(), |object, note| format!("{object}: {note}"));
        let more = (all.len() > ROWS).then(|| format!("and {} more; -o json lists all", all.len() - ROWS));
        list(title, all.iter().take(ROWS).map(line).chain(more).collect())
    };
    let sections = [
        format!("{} {}.", it.object, it.summary),
        list("Notes", it.notes.clone()),
        items("Objects", &it.objects),
        items("Lost", &it.lost),
        list("Not readable by you", it.unreadable.clone()),
    ];
    sections.into_iter().filter(|section| !section.is_empty()).collect::<Vec<_>>().join("\n\n")
}

fn to_text(it: &Explanation, most_rows: usize) -> String {
    let with_fix =
        |cause: String, fix: Option<&String>| fix.map_or(cause.clone(), |fix| format!("{cause}\n  Fix: {fix}"));
    let facts = [
        ("Policy", it.policy.as_ref().map(ToString::to_string)),
        ("Binding", it.binding.as_ref().map(ToString::to_string)),
        ("Needed by", Some(it.required_by.join(", "))),
        ("Replica", it.replica.clone()),
        ("Trace", it.trace_id.clone()),
        ("Not readable by you", Some(it.unreadable.join(", "))),
    ];
    let facts = facts
        .into_iter()
        .filter_map(|(label, value)| Some(format!("{:9} {}", format!("{label}:"), value.filter(|v| !v.is_empty())?)));
    let sections = [
        format!("{} {}.", it.object, it.summary),
        list(
            "Problems",
            it.problems.iter().map(|problem| with_fix(problem.cause.clone(), Some(&problem.fix))).collect(),
        ),
        list("Waiting by choice", it.suspended.clone()),
        list("Notes", it.notes.clone()),
        facts.collect::<Vec<_>>().join("\n"),
        list(
            "Policies that lost",
            it.near_misses
                .iter()
                .map(|miss| with_fix(format!("{}: {}", miss.policy, miss.reason), miss.fix.as_ref()))
                .collect(),
        ),
        clusters(&it.clusters, most_rows),
        list("Scaling", it.scaling.clone()),
        list("Rollouts", it.rollouts.iter().map(Report::headline).collect()),
        list("Drift", it.drift.iter().map(|it| format!("in {}, {}", it.cluster, it.drift)).collect()),
        list("Dependencies", it.dependencies.iter().map(ToString::to_string).collect()),
        list("Recent warnings", it.warnings.clone()),
    ];
    sections.into_iter().filter(|section| !section.is_empty()).collect::<Vec<_>>().join("\n\n")
}

fn clusters(all: &[ClusterReport], most_rows: usize) -> String {
    let (shown, rest) = all.split_at(most_rows.min(all.len()));
    let row = |it: &ClusterReport| {
        let cells = [
            it.name.clone(),
            it.replicas.map(|count| count.to_string()).unwrap_or_default(),
            it.revision.iter().fold(it.condition(), |condition, revision| format!("{condition}, revision {revision}")),
            it.room.map(|count| count.to_string()).unwrap_or_default(),
            it.scoring(),
            it.overrides.join(", "),
            it.remark(),
        ];
        cells.map(|cell| if cell.is_empty() { "-".into() } else { cell })
    };
    let header = ["CLUSTER", "REPLICAS", "COPY", "ROOM", "SCORE", "OVERRIDES", "NOTE"];
    let mut lines = Vec::from_iter((!all.is_empty()).then(|| table(header, shown.iter().map(row))));
    let mut alike = BTreeMap::<_, Vec<&str>>::new();
    rest.iter()
        .for_each(|it| alike.entry(it.objection().unwrap_or_else(|| it.condition())).or_default().push(&it.name));
    for (why, names) in alike {
        let more = if names.len() > NAMES { ", ..." } else { "" };
        lines.push(format!("and {} more: {why}: {}{more}", names.len(), names[..names.len().min(NAMES)].join(", ")));
    }
    lines.extend((!rest.is_empty()).then(|| "--all-clusters lists them all".into()));
    lines.join("\n")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_thousand_clusters_fit_on_a_screen() {
        let report = |n: usize| {
            let (state, reason) = if n < 400 { (Some("applied"), None) } else { (None, Some("tainted")) };
            ClusterReport { name: format!("c{n}"), state, reason, ..Default::default() }
        };
        let all: Vec<_> = (0..1000).map(report).collect();
        let text = clusters(&all, ROWS);
        assert_eq!(text.lines().count(), 24);
        assert!(
            text.contains("and 380 more: applied: c20, c21") && text.contains("and 600 more: tainted: c400"),
            "{text}"
        );
        assert_eq!(clusters(&all, usize::MAX).lines().count(), 1001);
    }
}
