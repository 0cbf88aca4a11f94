//! The profiles. Each drives a stage and notes figures; the outcome of every one is then checked.

mod autoscaling;
mod burst;
mod bystanders;
mod cold_start;
mod commands;
mod crashes;
mod fan_out;
mod flood;
mod floor;
mod handover;
mod lifecycle;
mod page;
mod policies;
mod rollouts;
mod scale_out;
mod steady;

use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use clap::ValueEnum;

pub(crate) use self::burst::Population;
use crate::{
    check,
    options::Options,
    report::{Outcome, Report},
    say,
    stage::Stage,
    usage::Usage,
};

const SAMPLE_EVERY: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
pub enum Profile {
    /// Templates wait, and then their policies arrive
    Burst,
    /// A second burst on top of the first
    Growth,
    /// New templates at a steady rate
    Trickle,
    /// The writes for create-to-Ready, update and delete
    Lifecycle,
    /// Edits, deletes and creates, with memory over time
    Churn,
    /// Writes and CPU while nothing changes
    Idle,
    /// kill -9 of all replicas, and a new start
    Restart,
    /// kill -9 of one replica, during edits
    Kill,
    /// SIGTERM to all replicas, and a new start
    ColdStart,
    /// A replica joins and leaves, during edits and without any
    Handover,
    /// The time and memory of `fairlead status`, and of a plan that changes every copy
    Commands,
    /// One namespace's delay while another is flooded
    Flood,
    /// The cost of matching among few and many policies, and of editing one
    Policies,
    /// The writes of a burst, sent blind with no controller
    Floor,
    /// Templates on hundreds of simulated members
    FanOut,
    /// Staged rollouts over simulated members, beside the same edits with no strategy
    Rollouts,
    /// One replica against several, each with a capped request rate
    ScaleOut,
    /// The memory for objects that no policy names, and for pods
    Bystanders,
    /// The cost of a member with many nodes, and of FederatedHPAs at rest
    Autoscaling,
}

impl std::fmt::Display for Profile {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        self.to_possible_value().map_or(Ok(()), |value| out.write_str(value.get_name()))
    }
}

impl Profile {
    pub fn shares_a_fleet(self) -> bool {
        !matches!(
            self,
            Self::Floor | Self::FanOut | Self::Rollouts | Self::ScaleOut | Self::Bystanders | Self::Autoscaling
        )
    }

    /// Fails before anything has started, if the profile could not run.
    pub fn require_means(self, options: &Options) -> Result<()> {
        let is_foreign = options.kubeconfig.is_some();
        let need = match self {
            Self::Growth if options.grow_to <= options.templates => "--grow-to above --templates",
            Self::Policies if options.policies <= policies::FEW => "--policies above 10",
            Self::FanOut if options.fan_out_copies.is_some_and(|n| !options.fan_out_members.is_multiple_of(n)) => {
                "--fan-out-copies to divide --fan-out-members"
            }
            Self::FanOut if !is_foreign => return fan_out::require_open_files(options),
            _ if !is_foreign => return Ok(()),
            Self::Floor => "a hub with no controller, so it cannot run with --kubeconfig",
            Self::FanOut | Self::Rollouts | Self::Bystanders | Self::Autoscaling => {
                "to join simulated members, so it cannot run with --kubeconfig"
            }
            Self::ScaleOut => "to start replicas and cap their request rate, so it cannot run with --kubeconfig",
            Self::Commands => "Fairlead's own binary, so it cannot run with --kubeconfig",
            Self::ColdStart | Self::Handover => "to start and stop replicas, so it cannot run with --kubeconfig",
            Self::Restart if options.restart_command.is_none() => {
                "--restart-command, to kill and start the controllers"
            }
            Self::Restart if options.pid.iter().any(|id| id.parse::<u32>().is_ok()) => {
                "files for --pid, since ids change"
            }
            Self::Kill if options.kill_command.is_none() => "--kill-command, and a replica that can take over",
            Self::Policies | Self::Churn if options.pid.is_empty() => "--pid, to measure the controllers",
            _ => return Ok(()),
        };
        bail!("{self} needs {need}")
    }
}

/// For a profile that shares a fleet.
pub async fn run_on(stage: &Stage, profile: Profile) -> Result<Outcome> {
    use Profile::*;
    ensure!(profile.shares_a_fleet(), "{profile} needs a fleet to itself");
    if matches!(profile, Growth | Trickle | Churn | Idle | Restart | Kill | ColdStart | Handover | Commands) {
        burst::populate(stage).await?;
    }
    checked(stage, profile, async |outcome| match profile {
        Growth => burst::grow(stage, outcome).await,
        Trickle => steady::trickle(stage, outcome).await,
        Lifecycle => lifecycle::run(stage, outcome).await,
        Churn => steady::churn(stage, outcome).await,
        Idle => steady::idle(stage, outcome).await,
        Restart => crashes::restart(stage, outcome).await,
        Kill => crashes::kill(stage, outcome).await,
        ColdStart => cold_start::run(stage, outcome).await,
        Handover => handover::run(stage, outcome).await,
        Commands => commands::run(stage, outcome).await,
        Flood => flood::run(stage, outcome).await,
        Policies => policies::run(stage, outcome).await,
        _ => burst::run(stage, outcome).await,
    })
    .await
}

/// For a profile that starts its own fleet.
pub async fn run_apart(options: &Options, profile: Profile, report: &mut Report) -> Result<()> {
    match profile {
        Profile::Floor => floor::run(options, report).await,
        Profile::FanOut => fan_out::run(options, report).await,
        Profile::Rollouts => rollouts::run(options, report).await,
        Profile::ScaleOut => scale_out::run(options, report).await,
        Profile::Bystanders => bystanders::run(options, report).await,
        Profile::Autoscaling => autoscaling::run(options, report).await,
        _ => bail!("{profile} shares a fleet"),
    }
}

/// Samples the controllers' memory while `drive` runs, and checks the fleet afterwards.
async fn checked(
    stage: &Stage,
    profile: Profile,
    drive: impl AsyncFnOnce(&mut Outcome) -> Result<()>,
) -> Result<Outcome> {
    say(format_args!("{profile}"));
    let mut outcome = Outcome {
        profile: profile.to_string(),
        real_members: stage.real_members,
        simulated_members: stage.members.len() - stage.real_members,
        ..Outcome::default()
    };
    let (driven, memory) = with_memory(stage, drive(&mut outcome)).await;
    driven.map_err(|error| error.context(profile))?;
    outcome.plot("controllers' resident memory, MiB", memory);
    outcome.faults.extend(check::faults(stage).await?);
    outcome.faults.iter().take(5).for_each(|fault| say(format_args!("  {fault}")));
    say(format_args!("  checked, with {} faults", outcome.faults.len()));
    Ok(outcome)
}

/// Also returns the controllers' resident MiB for each second.
async fn with_memory<T>(stage: &Stage, work: impl Future<Output = T>) -> (T, Vec<[f64; 2]>) {
    let (began, mut ticks, mut samples) = (Instant::now(), tokio::time::interval(SAMPLE_EVERY), Vec::new());
    let mut work = std::pin::pin!(work);
    loop {
        tokio::select! {
            result = &mut work => return (result, samples),
            _ = ticks.tick() => {
                // A process that is being restarted leaves a gap.
                if let Ok(Some(Usage { resident_mib, .. })) = stage.usage() {
                    samples.push([began.elapsed().as_secs_f64(), resident_mib]);
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use clap::Parser;

    use super::*;

    #[test]
    fn a_profile_that_cannot_run_on_somebodys_hub_says_what_it_needs() {
        let options = Options::parse_from(["loadtest", "--kubeconfig=k", "--member=m"]);
        let needs = |profile: &Profile| profile.require_means(&options).err().map(|error| error.to_string());
        let able: Vec<_> =
            Profile::value_variants().iter().filter(|p| needs(p).is_none()).map(Profile::to_string).collect();
        assert_eq!(able, ["burst", "growth", "trickle", "lifecycle", "idle", "flood"]);
        assert!(needs(&Profile::Restart).unwrap().starts_with("restart needs --restart-command"));
    }

    #[test]
    fn fan_out_refuses_groups_that_would_be_uneven() {
        for (copies, is_even) in [("1", true), ("2", true), ("4", true), ("3", false), ("8", false)] {
            let options = Options::parse_from(["loadtest", "--fan-out-members=4", "--fan-out-copies", copies]);
            assert_eq!(Profile::FanOut.require_means(&options).is_ok(), is_even, "{copies}");
        }
    }
}
