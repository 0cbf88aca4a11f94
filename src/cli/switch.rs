//! `fairlead takeover` and `fairlead handback`

use std::process::ExitCode;

use anyhow::{Context, Result, bail, ensure};

use super::{
    install::{install, try_install},
    kubeconfig::Hub,
    output::Output,
    plan::DIFFERS,
    skips::SkipArgs,
};
use crate::takeover::{
    Stage, Switch,
    findings::{Report, before_handback, before_takeover},
};

#[derive(clap::Args)]
pub struct Args {
    /// Only report what would go differently, and write nothing
    #[arg(long)]
    dry_run: bool,
    /// Go ahead despite the findings that have this digest
    #[arg(long, value_name = "DIGEST", conflicts_with = "dry_run")]
    accept: Option<String>,
    #[command(flatten)]
    hub: Hub,
    #[command(flatten)]
    output: Output,
}

#[derive(clap::Args)]
pub struct TakeoverArgs {
    #[command(flatten)]
    common: Args,
    #[command(flatten)]
    skips: SkipArgs,
}

pub async fn take_over(TakeoverArgs { common: args, skips }: TakeoverArgs) -> Result<ExitCode> {
    let (hub, skips) = (args.hub.connect().await?.0, skips.flags());
    let switch = Switch { hub: &hub, tell: &tell };
    let stage = switch.stage().await?;
    let look_ahead = async || {
        let report = before_takeover(&hub, &skips).await?;
        if stage.is_none() {
            let steps = async { try_install(&hub).await.and(switch.try_steps().await) };
            steps.await.context("a takeover would fail, so nothing was changed")?;
        }
        anyhow::Ok(report)
    };
    match stage {
        _ if args.dry_run => return args.show(&look_ahead().await?),
        None => args.approve(&look_ahead().await?)?,
        Some(Stage::TakenOver) => return finish("the hub is Fairlead's already"),
        Some(_) => tell("carrying on from where an earlier run stopped"),
    }
    switch.take_over(&skips, |report| args.approve(report), async || install(&args.hub).await.map(drop)).await?;
    finish("the hub is Fairlead's; its replicas can start, and `fairlead handback` undoes this")
}

pub async fn hand_back(args: Args) -> Result<ExitCode> {
    let hub = args.hub.connect().await?.0;
    let switch = Switch { hub: &hub, tell: &tell };
    match switch.stage().await? {
        None => bail!("there is nothing to hand back: `fairlead takeover` does not hold this hub"),
        _ if args.dry_run => return args.show(&before_handback(&hub).await?),
        Some(Stage::TakenOver) => args.approve(&before_handback(&hub).await?)?,
        Some(_) => tell("carrying on from where an earlier run stopped"),
    }
    switch.hand_back(|report| args.approve(report)).await?;
    finish("the hub is Karmada's; its controllers can take their Leases")
}

fn tell(step: &str) {
    eprintln!("{step}");
}

fn finish(outcome: &str) -> Result<ExitCode> {
    tell(outcome);
    Ok(ExitCode::SUCCESS)
}

impl Args {
    fn show(&self, report: &Report) -> Result<ExitCode> {
        self.output.print(report, to_text)?;
        Ok(if report.findings.is_empty() { ExitCode::SUCCESS } else { DIFFERS.into() })
    }

    fn approve(&self, report: &Report) -> Result<()> {
        let is_approved = report.findings.is_empty() || self.accept.as_ref() == Some(&report.digest);
        if !is_approved {
            self.show(report)?;
        }
        let why = if self.accept.is_some() { "are not the ones that were accepted" } else { "have not been accepted" };
        ensure!(is_approved, "these findings {why}; deal with them, or add --accept {}", report.digest);
        Ok(())
    }
}

fn to_text(Report { findings, digest }: &Report) -> String {
    let mut lines = Vec::new();
    for finding in findings {
        lines.push(format!("{}: {}", finding.object, finding.message));
        lines.extend(finding.diff.lines().map(|line| format!("    {line}")));
    }
    lines.push(match findings.len() {
        0 => "No findings.".into(),
        count => format!("\nFindings: {count}. Digest: {digest}"),
    });
    lines.join("\n")
}
