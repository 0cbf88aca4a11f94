//! The command line, one file a command.

mod act;
mod approve;
mod drift;
mod explain;
mod install;
mod interpret;
mod join;
mod kubeconfig;
mod local;
mod look;
mod operator;
mod output;
mod pause;
mod plan;
mod released;
mod rollout;
mod run;
mod skips;
mod status;
mod switch;
mod target;
mod trace;
mod unjoin;
mod up;

use std::{
    io::{IsTerminal, Write},
    process::ExitCode,
};

use anyhow::Result;
use clap::{CommandFactory, FromArgMatches, Parser};
use tokio::signal::unix::{SignalKind, signal};
use tracing_subscriber::EnvFilter;

/// Runs one set of Kubernetes manifests across a fleet of clusters
#[derive(Parser)]
#[command(name = "fairlead", version)]
enum Command {
    /// Start a throw-away fleet on this machine, with Fairlead and an example running on it
    #[command(after_help = examples(&["up", "up --members 5 --replicas 3"]))]
    Up(up::Args),
    /// Stop, freeze or start a server or a replica of the fleet that `up` runs
    #[command(after_help = examples(&["local stop member3", "local freeze fairlead1", "local start member3"]))]
    Local(local::Args),
    /// Put the CRDs and system namespaces on a hub; safe to repeat
    #[command(after_help = examples(&["install --kubeconfig hub.kubeconfig"]))]
    Install(install::Args),
    /// Run one replica of the control plane
    #[command(after_help = examples(&["run --listen 127.0.0.1:8080", "run --roles applier --log-format json"]))]
    Run(Box<run::Args>),
    /// Add a member cluster to the fleet, or renew its credentials
    #[command(after_help = examples(&["join member1 --cluster-kubeconfig member1.kubeconfig"]))]
    Join(join::Args),
    /// Take a member out of the fleet, and Fairlead's copies out of the member
    #[command(after_help = examples(&["unjoin member1 --cluster-kubeconfig member1.kubeconfig"]))]
    Unjoin(unjoin::Args),
    /// Show replicas, shards, clusters and whatever is stuck
    #[command(after_help = examples(&["status", "status -n shop --exit-code -o json"]))]
    Status(status::Args),
    /// Say why an object is where it is, or what a policy or a cluster has
    #[command(after_help = examples(&["explain deployment/web -n shop", "explain cluster/member1", "explain pp/web -n shop -o json"]))]
    Explain(explain::Args),
    /// Show the trace of an object's last change
    #[command(after_help = examples(&["trace deployment/web -n shop"]))]
    Trace(trace::Args),
    /// Show what applying some manifests would do to the fleet, and write nothing
    #[command(after_help = examples(&["plan -f policy.yaml", "plan --delete -f web.yaml", "plan --offline -R -f clusters.yaml -f apps/"]))]
    Plan(plan::Args),
    /// Show what Fairlead makes of an object, and which script or webhook says so
    #[command(after_help = examples(&["interpret deploy/web -n shop", "interpret --offline -f script.yaml -f pool.yaml --replicas 2"]))]
    Interpret(interpret::Args),
    /// List objects in the members
    #[command(after_help = examples(&["get pods -n shop -l app=web", "get deploy/web -n shop --cluster member1 -o yaml"]))]
    Get(look::get::Args),
    /// Show objects in the members, with their pods and events
    #[command(after_help = examples(&["describe deploy/web -n shop"]))]
    Describe(look::describe::Args),
    /// List events in the members
    #[command(after_help = examples(&["events -n shop", "events deploy/web -n shop"]))]
    Events(look::events::Args),
    /// Print the logs of pods in the members
    #[command(after_help = examples(&["logs deploy/web -n shop --tail 20", "logs -f -l app=web -n shop --cluster member1"]))]
    Logs(look::logs::Args),
    /// Keep new workloads off a cluster
    #[command(after_help = examples(&["cordon member1"]))]
    Cordon(act::taint::Args),
    /// End a cordon or a drain
    #[command(after_help = examples(&["uncordon member1 --dry-run"]))]
    Uncordon(act::taint::Args),
    /// Add taints to a cluster, or take them off
    #[command(after_help = examples(&["taint member1 gpu=true:NoSchedule", "taint member1 gpu-"]))]
    Taint(act::taint::TaintArgs),
    /// Move the workloads off a cluster, each once its replacement serves
    #[command(after_help = examples(&["drain member1 --dry-run", "drain member1 --timeout 30m"]))]
    Drain(act::drain::Args),
    /// Place workloads afresh
    #[command(after_help = examples(&["rebalance deploy/web -n shop --dry-run", "rebalance --all -n shop"]))]
    Rebalance(act::rebalance::Args),
    /// Bring an object that runs in a member under the hub, without restarting it
    #[command(after_help = examples(&["promote deploy/legacy -n shop --cluster member1 --dry-run"]))]
    Promote(act::promote::Args),
    /// Follow and steer the staged rollout of an edit
    #[command(subcommand, after_help = examples(&["rollout status deploy/web -n shop --watch", "rollout approve deploy/web -n shop"]))]
    Rollout(rollout::Command),
    /// List what was changed in the members' copies, by whom and when
    #[command(after_help = examples(&["drift", "drift -n shop --cluster member1 -o json"]))]
    Drift(drift::Args),
    /// Stop repairing drift in one copy or one cluster, for a while
    #[command(after_help = examples(&["pause-repair member1 --for 2h", "pause-repair member1 deployment/web -n shop"]))]
    PauseRepair(pause::PauseArgs),
    /// End a pause of repair early
    #[command(after_help = examples(&["resume-repair member1", "resume-repair member1 deployment/web -n shop"]))]
    ResumeRepair(pause::Args),
    /// Let the removals that the deletion brake holds go ahead
    #[command(after_help = examples(&["approve-removals 3fa1c09e"]))]
    ApproveRemovals(approve::Args),
    /// List the copies that were left running in a member when their Works went
    #[command(after_help = examples(&["released member1", "released member1 --cluster-kubeconfig member1.kubeconfig"]))]
    Released(released::ListArgs),
    /// Delete released copies from a member, with their data
    #[command(after_help = examples(&["purge member1 pvc/data -n shop", "purge member1 --all --dry-run"]))]
    Purge(released::PurgeArgs),
    /// Take a live hub over from Karmada, moving and restarting nothing
    #[command(after_help = examples(&["takeover --dry-run", "takeover --accept 0123456789abcdef"]))]
    Takeover(switch::TakeoverArgs),
    /// Undo a takeover, and give the hub back to Karmada
    #[command(after_help = examples(&["handback --dry-run", "handback"]))]
    Handback(switch::Args),
    /// Keep Fairlead running in this cluster, as its Fairlead resources describe
    #[command(after_help = examples(&["operator --listen 0.0.0.0:8080"]))]
    Operator(operator::Args),
    /// Print a script that completes commands and flags in a shell
    #[command(after_help = examples(&["completions bash > ~/.local/share/bash-completion/completions/fairlead"]))]
    Completions { shell: clap_complete::Shell },
}

/// kubectl runs a link named `kubectl-fairlead` as its plugin.
fn invocation() -> &'static str {
    let program = std::env::args_os().next().map(std::path::PathBuf::from).unwrap_or_default();
    if program.ends_with("kubectl-fairlead") { "kubectl fairlead" } else { "fairlead" }
}

fn examples(lines: &[&str]) -> String {
    lines.iter().fold("Examples:".into(), |text, line| format!("{text}\n  {} {line}", invocation()))
}

/// Every flag also reads FAIRLEAD_<FLAG>.
fn command_line() -> clap::Command {
    fn with_variables(command: clap::Command) -> clap::Command {
        command.mut_subcommands(with_variables).mut_args(|arg| {
            match arg.get_long().map(|flag| flag.to_uppercase().replace('-', "_")) {
                Some(name) => arg.env(format!("FAIRLEAD_{name}")),
                None => arg,
            }
        })
    }
    with_variables(Command::command().bin_name(invocation()))
}

pub fn main() -> ExitCode {
    let command = Command::from_arg_matches(&command_line().get_matches()).unwrap_or_else(|error| error.exit());
    let level = if matches!(command, Command::Run(_) | Command::Operator(_)) { "warn,fairlead=info" } else { "error" };
    // kube logs every failed request, which we report better ourselves.
    let filter = EnvFilter::try_from_default_env().unwrap_or_else(|_| format!("{level},kube_client=off").into());
    let logs = tracing_subscriber::fmt().with_env_filter(filter).with_writer(std::io::stderr).with_target(false);
    match &command {
        Command::Run(args) if args.log_format == output::Format::Json => {
            logs.json().flatten_event(true).with_span_list(false).init()
        }
        _ => logs.with_ansi(std::io::stderr().is_terminal()).init(),
    }

    let compares =
        matches!(command, Command::Plan(_) | Command::Rollout(_) | Command::Takeover(_) | Command::Handback(_));
    let failure = if compares { ExitCode::from(plan::FAILED) } else { ExitCode::FAILURE };
    execute(command).unwrap_or_else(|error| {
        eprintln!("error: {}", format!("{error:#}").replace(|c: char| c.is_control() && c != '\n', " "));
        failure
    })
}

fn execute(command: Command) -> Result<ExitCode> {
    let system = actix::System::new();
    let outcome = system.block_on(async {
        match command {
            Command::Up(args) => up::run(args).await,
            Command::Local(args) => local::run(args).await,
            Command::Trace(args) => trace::run(args).await,
            Command::Install(args) => install::run(args).await,
            Command::Run(args) => run::run(*args).await,
            Command::Join(args) => join::run(args).await,
            Command::Unjoin(args) => unjoin::run(args).await,
            Command::Explain(args) => explain::run(args).await,
            Command::Drift(args) => drift::run(args).await,
            Command::PauseRepair(args) => pause::pause(args).await,
            Command::ResumeRepair(args) => pause::resume(args).await,
            Command::ApproveRemovals(args) => approve::run(args).await,
            Command::Released(args) => released::list(args).await,
            Command::Purge(args) => released::purge(args).await,
            Command::Operator(args) => operator::run(args).await,
            Command::Cordon(args) => act::taint::cordon(args).await,
            Command::Uncordon(args) => act::taint::uncordon(args).await,
            Command::Taint(args) => act::taint::run(args).await,
            Command::Drain(args) => act::drain::run(args).await,
            Command::Rebalance(args) => act::rebalance::run(args).await,
            Command::Promote(args) => act::promote::run(args).await,
            Command::Status(args) => return status::run(args).await,
            Command::Get(args) => return look::get::run(args).await,
            Command::Describe(args) => return look::describe::run(args).await,
            Command::Events(args) => return look::events::run(args).await,
            Command::Logs(args) => return look::logs::run(args).await,
            Command::Rollout(command) => return rollout::run(command).await,
            Command::Interpret(args) => return interpret::run(args).await,
            Command::Plan(args) => return plan::run(args).await,
            Command::Takeover(args) => return switch::take_over(args).await,
            Command::Handback(args) => return switch::hand_back(args).await,
            Command::Completions { shell } => print_completions(shell),
        }
        .map(|()| ExitCode::SUCCESS)
    });
    // Dropping it would wait for a download to finish, and report every actor as dead.
    std::mem::forget(system);
    outcome
}

fn print_completions(shell: clap_complete::Shell) -> Result<()> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut command_line(), "fairlead", &mut script);
    say(String::from_utf8(script)?);
    Ok(())
}

/// Prints a line. Unlike println, it does not panic when the reader has gone, as after `| head`.
fn say(line: impl std::fmt::Display) {
    let _ = writeln!(std::io::stdout(), "{line}");
}

/// Starts listening at once, and resolves on Ctrl-C, SIGTERM or a closed terminal.
fn interruption() -> Result<impl Future<Output = ()>> {
    let kinds = [SignalKind::interrupt(), SignalKind::terminate(), SignalKind::hangup()];
    let mut signals = kinds.into_iter().map(signal).collect::<Result<Vec<_>, _>>()?;
    Ok(async move {
        futures::future::select_all(signals.iter_mut().map(|signal| Box::pin(signal.recv()))).await;
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_flag_is_documented_and_reads_the_environment() {
        let reference = include_str!("../../docs/reference/commands.md");
        let top = command_line();
        for command in top.get_subcommands().flat_map(|command| command.get_subcommands().chain([command])) {
            for (arg, flag) in command.get_arguments().filter_map(|arg| Some((arg, arg.get_long()?))) {
                assert!(arg.get_env().is_some_and(|name| name.to_string_lossy().starts_with("FAIRLEAD_")), "--{flag}");
                assert!(reference.contains(&format!("`--{flag}")), "--{flag} is not in docs/reference/commands.md");
            }
        }
    }

    #[test]
    fn values_that_would_stall_the_controller_are_refused() {
        for bad in [
            "--kube-api-qps=0",
            "--kube-api-qps=NaN",
            "--rate-limiter-qps=1e-300",
            "--cluster-api-burst=0",
            "--concurrent-resource-template-syncs=0",
            "--rate-limiter-base-delay=0s",
            "--rate-limiter-max-delay=9999999999years",
            "--lease-duration=1s",
            "--lease-duration=2500ms",
            "--skipped-propagating-namespaces=(",
            "--skipped-propagating-apis=apps/Deployment",
            "--roles=scheduler",
            "--deletion-brake=500ms",
            "--deletion-brake=never",
            "--trace-url=javascript:{}",
        ] {
            let error = command_line().try_get_matches_from(["fairlead", "run", bad]).unwrap_err().to_string();
            assert!(error.contains(bad.split('=').next().unwrap()), "{error}");
        }
    }
}
