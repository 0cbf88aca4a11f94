use std::{path::PathBuf, process::ExitCode};

use anyhow::{Context, Result, anyhow, ensure};
use clap::Parser;
use loadtest::{
    options::Options,
    profiles::{self, Profile},
    report::Report,
    say,
    stage::{Layout, Stage},
};
use tokio::signal::unix::{SignalKind, signal};

#[tokio::main]
async fn main() -> ExitCode {
    match run(Options::parse()).await {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}

async fn run(mut options: Options) -> Result<()> {
    options.profiles.iter().try_for_each(|profile| profile.require_means(&options))?;
    if options.kubeconfig.is_none() {
        let program = options.fairlead.take().map_or_else(build_fairlead, Ok)?;
        options.fairlead = Some(program.canonicalize().with_context(|| format!("cannot find {}", program.display()))?);
    }
    let mut report = Report::new(&options)?;
    let (sharing, apart): (Vec<Profile>, _) = options.profiles.iter().partition(|profile| profile.shares_a_fleet());
    if !sharing.is_empty() {
        let stage = match &options.kubeconfig {
            Some(kubeconfig) => Stage::attach(&options, kubeconfig).await?,
            None => unless_interrupted(Stage::start(&options, Layout::usual(&options))).await?,
        };
        let all = async {
            for profile in sharing {
                report.add(profiles::run_on(&stage, profile).await?)?;
            }
            Ok(())
        };
        let outcome = unless_interrupted(all).await;
        let cleaned = unless_interrupted(stage.clean_up()).await;
        outcome.and(cleaned.inspect_err(|error| say(format_args!("cannot clean up: {error:#}"))))?;
    }
    for profile in apart {
        unless_interrupted(profiles::run_apart(&options, profile, &mut report)).await?;
    }
    println!("{}", report.table());
    say(format_args!("wrote {}", options.out.join("report.md").display()));
    ensure!(report.is_correct(), "the outcome was not correct");
    Ok(())
}

async fn unless_interrupted<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    tokio::select! {
        outcome = work => outcome,
        _ = interrupt.recv() => Err(anyhow!("interrupted")),
        _ = terminate.recv() => Err(anyhow!("terminated")),
    }
}

/// Builds the binary that users run, in the profile that this one was built in.
fn build_fairlead() -> Result<PathBuf> {
    say("building fairlead");
    let mut cargo = std::process::Command::new(env!("CARGO"));
    cargo.args(["build", "--bin=fairlead", "--message-format=json-render-diagnostics"]);
    cargo.args((!cfg!(debug_assertions)).then_some("--release"));
    // `cargo run` sets these, and build scripts that watch them would run again.
    for (name, _) in std::env::vars_os() {
        if ["CARGO_PKG_", "CARGO_MANIFEST_"].iter().any(|prefix| name.to_string_lossy().starts_with(prefix)) {
            cargo.env_remove(name);
        }
    }
    cargo.current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/..")).stderr(std::process::Stdio::inherit());
    let output = cargo.output().context("cannot run cargo; name a binary with --fairlead")?;
    let messages = serde_json::Deserializer::from_slice(&output.stdout).into_iter::<serde_json::Value>();
    let built = messages.flatten().find_map(|message| message["executable"].as_str().map(PathBuf::from));
    built.filter(|_| output.status.success()).context("cannot build fairlead; name a binary with --fairlead")
}
