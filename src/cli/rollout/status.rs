//! `fairlead rollout status`

use std::{
    process::ExitCode,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, bail};
use serde::Serialize;

use super::{Subject, Workload};
use crate::{
    api::{cluster::Cluster, resource::CLUSTERS},
    cli::{
        output::{Output, printable, table},
        run::duration,
    },
    decide::step::rollout::QUIET,
    inspect::rollout::{Freshness, Report, binding_of, find, of_dependents, surroundings},
    runtime::error::Error,
};

const STOPPED: u8 = 1;
const UNDER_WAY: u8 = 3;
const PERIOD: Duration = Duration::from_secs(1);
/// An edit that was applied just before the command is recorded by then. One to a kind that the user may not read shows in no other way.
const EARLIEST_END: Duration = Duration::from_millis(QUIET.unsigned_abs() + 2000);
/// A watch gives up on a FleetRollout that does not appear, or a hub that does not answer, after this long.
const PATIENCE: Duration = Duration::from_secs(30);
const ROWS: usize = 20;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    workload: Workload,
    /// Wait until the edit is everywhere or has stopped, through soaks, pauses and approvals
    #[arg(long, short)]
    watch: bool,
    /// Stop watching after this long, up to 24h [default: never]
    #[arg(long, value_name = "DURATION", value_parser = duration, requires = "watch")]
    timeout: Option<Duration>,
    #[command(flatten)]
    output: Output,
}

/// Its JSON form is public.
#[derive(Serialize)]
struct Look {
    #[serde(flatten)]
    report: Report,
    #[serde(flatten)]
    freshness: Freshness,
}

impl Look {
    /// A dependency's edit goes out with its workloads, so the rollout that has the worst news of it is reported.
    async fn at(Subject { hub, catalog, key, .. }: &Subject) -> Result<Option<Self>> {
        let may_be_needed = binding_of(hub, key).await?.is_some_and(|binding| binding.spec.replicas.is_none());
        let mut rollouts =
            if may_be_needed && key.name.is_namespaced() { of_dependents(hub, key).await? } else { Vec::new() };
        rollouts.extend(find(hub, key).await?);
        let (view, mut looks) = (surroundings(hub).await?, Vec::new());
        let clusters: Vec<Cluster> = view.all(&CLUSTERS).collect();
        let clusters = Vec::from_iter(&clusters);
        for rollout in rollouts {
            let (template, freshness) = (rollout.template(), Freshness::of(hub, catalog, &rollout).await?);
            let is_about_others = template != *key && rollout.status.target.is_some() && !rollout.status.changes(key);
            let report = Report::of(&rollout, binding_of(hub, &template).await?.as_ref(), &view, &clusters);
            looks.push((!is_about_others || freshness.doubt.is_some(), Self { report, freshness }));
        }
        let rank = |(matters, look): &(bool, Self)| (*matters, look.code() == STOPPED, look.code());
        Ok(looks.into_iter().max_by_key(rank).map(|(_, look)| look))
    }

    fn code(&self) -> u8 {
        match &self.freshness.doubt {
            None if self.report.is_done() => 0,
            None if self.report.phase.is_trouble() => STOPPED,
            _ => UNDER_WAY,
        }
    }

    fn headline(&self) -> String {
        match &self.freshness.doubt {
            Some(doubt) => format!("{}: waiting, since {doubt}", self.report.workload),
            None if self.code() == UNDER_WAY && self.report.target.is_none() => {
                format!("{}; waiting for healthy copies", self.report.headline())
            }
            None => self.report.headline(),
        }
    }

    fn to_text(&self) -> String {
        let or_dash = |text: &Option<String>| text.clone().unwrap_or_else(|| "-".into());
        let clusters = &self.report.clusters;
        let rows = clusters.iter().take(ROWS).map(|it| {
            [
                it.name.clone(),
                or_dash(&it.stage),
                or_dash(&it.revision),
                format!("{:?}", it.health),
                or_dash(&it.waits_because),
            ]
        });
        let mut sections =
            vec![self.headline(), table(["CLUSTER", "STAGE", "REVISION", "HEALTH", "WAITS BECAUSE"], rows)];
        sections
            .extend((clusters.len() > ROWS).then(|| format!("and {} more; -o json lists all", clusters.len() - ROWS)));
        sections.extend(
            self.report.remedy().filter(|_| self.freshness.doubt.is_none()).map(|remedy| format!("Next: {remedy}.")),
        );
        let unchecked = Vec::from_iter(self.freshness.unchecked.clone()).join(", ");
        sections
            .extend((!unchecked.is_empty()).then(|| format!("Not checked for an edit of a moment ago: {unchecked}.")));
        sections.join("\n\n")
    }
}

pub async fn run(args: Args) -> Result<ExitCode> {
    let subject = args.workload.connect().await?;
    let look = match args.watch {
        true => watch(&subject, args.timeout).await?,
        false => Look::at(&subject).await?.with_context(|| subject.lacks_rollout())?,
    };
    args.output.print(&look, Look::to_text)?;
    Ok(look.code().into())
}

/// Progress goes to standard error, so that the output is one report.
async fn watch(subject: &Subject, timeout: Option<Duration>) -> Result<Look> {
    let (began, mut last_answer, mut said) = (Instant::now(), Instant::now(), String::new());
    loop {
        let is_late = timeout.is_some_and(|timeout| began.elapsed() >= timeout);
        let has_patience = !is_late && last_answer.elapsed() < PATIENCE;
        let is_outage = |error: &anyhow::Error| error.downcast_ref().is_some_and(Error::is_outage);
        match Look::at(subject).await {
            Ok(Some(look)) if look.code() != UNDER_WAY && began.elapsed() >= EARLIEST_END => return Ok(look),
            Ok(Some(mut look)) if is_late => {
                if look.code() != UNDER_WAY {
                    look.freshness.doubt = Some("an edit of a moment ago would not be recorded yet".into());
                }
                return Ok(look);
            }
            Ok(Some(look)) => {
                last_answer = Instant::now();
                if look.code() == UNDER_WAY && look.headline() != said {
                    said = look.headline();
                    eprintln!("{}", printable(&said));
                }
            }
            Ok(None) if !has_patience => bail!(subject.lacks_rollout()),
            Err(error) if !has_patience || !is_outage(&error) => return Err(error),
            Ok(None) | Err(_) => {}
        }
        tokio::time::sleep(PERIOD).await;
    }
}
