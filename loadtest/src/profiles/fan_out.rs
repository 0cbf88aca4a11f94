//! Templates on many simulated members: each on all of them, or on one of several equal groups.

use anyhow::{Result, ensure};

use super::{
    Profile,
    burst::{note_writes, timed},
    checked,
};
use crate::{
    driver::in_bulk,
    ledger::Placement,
    objects::selector,
    options::Options,
    report::Report,
    stage::{Layout, Stage},
    usage::open_file_limit,
};

/// Its watches and the requests in flight, which come to about 11 while the hub sets the pace.
const CONNECTIONS_PER_MEMBER: usize = 20;

pub fn require_open_files(options: &Options) -> Result<()> {
    let needed = options.fan_out_members * CONNECTIONS_PER_MEMBER;
    let is_enough = open_file_limit().is_none_or(|limit| limit >= needed);
    ensure!(is_enough, "fan-out needs more open files: run `ulimit -n {needed}` first");
    Ok(())
}

pub async fn run(options: &Options, report: &mut Report) -> Result<()> {
    let stage = &Stage::start(options, Layout::simulated(options, options.fan_out_members)).await?;
    let outcome = checked(stage, Profile::FanOut, async |outcome| {
        let (namespace, count) = (stage.new_namespace().await?, options.fan_out_templates);
        let copies = options.fan_out_copies.unwrap_or(options.fan_out_members);
        let groups = options.fan_out_members / copies;
        let place = |group: usize| Placement { members: group * copies..(group + 1) * copies, is_divided: false };
        let label = |group: usize| (groups > 1).then_some(group);
        outcome.count("copies of each template", copies);
        outcome.note("controllers' memory before any template", stage.usage()?.unwrap_or_default().resident_mib, "MiB");
        let create =
            async |index: usize| stage.create_placed(&namespace, label(index % groups), &place(index % groups)).await;
        in_bulk("templates", count, create).await?;
        let policy = async |group: usize| {
            let name = label(group).map_or("all".into(), |group| format!("group-{group}"));
            stage.create_policy(&namespace, &name, selector(label(group)), &place(group)).await
        };
        let (_, writes) = timed(stage, outcome, async { in_bulk("policies", groups, policy).await.map(drop) }).await?;
        let statuses = writes.matching("resourcebindings/status ") as f64;
        outcome.note("status writes per binding", statuses / count as f64, "");
        note_writes(outcome, count, writes);
        if options.page { super::page::measure(stage, outcome).await } else { Ok(()) }
    });
    report.add(outcome.await?)
}
