//! The command line.

use std::{path::PathBuf, time::Duration};

use crate::profiles::Profile;

const OWN: &str = "A fleet of its own";
const FOREIGN: &str = "A control plane that is already running";
const SIZES: &str = "Sizes";
const TIMES: &str = "Rates and times";

/// Drives a control plane with Karmada's API, checks the outcome, and measures it from outside
#[derive(Clone, Debug, clap::Parser)]
#[command(name = "loadtest")]
pub struct Options {
    /// They run in this order on one fleet, and then those that need a fleet to themselves
    #[arg(value_name = "PROFILE", default_values = ["burst", "trickle", "lifecycle", "floor"])]
    pub profiles: Vec<Profile>,
    /// Where to write report.json, report.md and the plots
    #[arg(long, value_name = "DIR", default_value = "target/loadtest")]
    pub out: PathBuf,

    /// The binary to measure [default: build this tree's]
    #[arg(long, value_name = "PATH", conflicts_with = "kubeconfig", help_heading = OWN)]
    pub fairlead: Option<PathBuf>,
    /// How many replicas to run
    #[arg(long, value_name = "N", default_value = "1", value_parser = replicas, conflicts_with = "kubeconfig", help_heading = OWN)]
    pub replicas: usize,
    /// A flag for `fairlead run`; may be repeated
    #[arg(long, value_name = "FLAG", allow_hyphen_values = true, conflicts_with = "kubeconfig", help_heading = OWN)]
    pub run_flag: Vec<String>,

    /// Has a context for the hub and one for each member
    #[arg(long, value_name = "FILE", requires = "member", help_heading = FOREIGN)]
    pub kubeconfig: Option<PathBuf>,
    /// The hub's context [default: the current one]
    #[arg(long, value_name = "NAME", requires = "kubeconfig", help_heading = FOREIGN)]
    pub context: Option<String>,
    /// A Cluster to propagate to, and its context if that has another name; may be repeated
    #[arg(long, value_name = "CLUSTER[=CONTEXT]", requires = "kubeconfig", help_heading = FOREIGN)]
    pub member: Vec<String>,
    /// The controllers' process ids, or files that hold them, for CPU and memory
    #[arg(long, value_name = "ID|FILE", num_args = 1.., requires = "kubeconfig", help_heading = FOREIGN)]
    pub pid: Vec<String>,
    /// For restart: a shell command that kills the controllers and starts them again
    #[arg(long, value_name = "COMMAND", requires = "kubeconfig", help_heading = FOREIGN)]
    pub restart_command: Option<String>,
    /// For kill: a shell command that kills one replica of several
    #[arg(long, value_name = "COMMAND", requires = "kubeconfig", help_heading = FOREIGN)]
    pub kill_command: Option<String>,

    /// Templates in burst and floor
    #[arg(long, value_name = "N", default_value = "2000", value_parser = count, help_heading = SIZES)]
    pub templates: usize,
    /// Namespaces that they are spread over
    #[arg(long, value_name = "N", default_value = "20", value_parser = count, help_heading = SIZES)]
    pub namespaces: usize,
    /// Make each template a different manifest of 2 to 20 KB
    #[arg(long, help_heading = SIZES)]
    pub unlike: bool,
    /// Templates in trickle and lifecycle
    #[arg(long, value_name = "N", default_value = "100", value_parser = count, help_heading = SIZES)]
    pub samples: usize,
    /// Templates in all after growth
    #[arg(long, value_name = "N", default_value = "20000", value_parser = count, help_heading = SIZES)]
    pub grow_to: usize,
    /// Templates in the flooded namespace
    #[arg(long, value_name = "N", default_value = "10000", value_parser = count, help_heading = SIZES)]
    pub flood_templates: usize,
    /// Policies to compare with 10
    #[arg(long, value_name = "N", default_value = "10000", value_parser = count, help_heading = SIZES)]
    pub policies: usize,
    /// Templates that match a policy in each round of policies; four times as many match none
    #[arg(long, value_name = "N", default_value = "300", value_parser = count, help_heading = SIZES)]
    pub policy_templates: usize,
    /// Simulated members in fan-out
    #[arg(long, value_name = "N", default_value = "500", value_parser = count, help_heading = SIZES)]
    pub fan_out_members: usize,
    /// Templates in fan-out
    #[arg(long, value_name = "N", default_value = "50", value_parser = count, help_heading = SIZES)]
    pub fan_out_templates: usize,
    /// Members that each of them goes to; must divide --fan-out-members [default: all]
    #[arg(long, value_name = "N", value_parser = count, help_heading = SIZES)]
    pub fan_out_copies: Option<usize>,
    /// After fan-out, also measure the views of Fairlead's fleet page
    #[arg(long, help_heading = SIZES)]
    pub page: bool,
    /// Make simulated members report each Deployment ready, a second after they get it
    #[arg(long, help_heading = SIZES)]
    pub rollouts: bool,
    /// Simulated members in rollouts
    #[arg(long, value_name = "N", default_value = "100", value_parser = count, help_heading = SIZES)]
    pub rollout_members: usize,
    /// Templates in rollouts, each on every member
    #[arg(long, value_name = "N", default_value = "100", value_parser = count, help_heading = SIZES)]
    pub rollout_templates: usize,
    /// Replicas to compare with one in scale-out
    #[arg(long, value_name = "N", default_value = "4", value_parser = replicas, help_heading = SIZES)]
    pub scale_replicas: usize,
    /// Templates in each round of scale-out
    #[arg(long, value_name = "N", default_value = "1000", value_parser = count, help_heading = SIZES)]
    pub scale_templates: usize,
    /// Pairs of simulated members in scale-out
    #[arg(long, value_name = "N", default_value = "32", value_parser = count, help_heading = SIZES)]
    pub scale_pairs: usize,
    /// ConfigMaps that no policy names, in bystanders
    #[arg(long, value_name = "N", default_value = "50000", value_parser = count, help_heading = SIZES)]
    pub bystanders: usize,
    /// Pods in a simulated member, in bystanders and autoscaling
    #[arg(long, value_name = "N", default_value = "100000", value_parser = count, help_heading = SIZES)]
    pub pods: usize,
    /// Nodes in that member, in autoscaling
    #[arg(long, value_name = "N", default_value = "5000", value_parser = count, help_heading = SIZES)]
    pub nodes: usize,
    /// FederatedHPAs in autoscaling
    #[arg(long, value_name = "N", default_value = "1000", value_parser = count, help_heading = SIZES)]
    pub autoscalers: usize,
    /// Templates in flight in floor
    #[arg(long, value_name = "N", default_value = "32", value_parser = count, help_heading = SIZES)]
    pub floor_concurrency: usize,

    /// Changes a second in trickle, churn, kill and handover
    #[arg(long, value_name = "N", default_value = "5", value_parser = count, help_heading = TIMES)]
    pub rate: usize,
    /// Each replica's cap on requests a second to the hub, in scale-out
    #[arg(long, value_name = "N", default_value = "50", value_parser = count, help_heading = TIMES)]
    pub scale_qps: usize,
    /// How long churn lasts
    #[arg(long, value_name = "DURATION", default_value = "20m", value_parser = duration, help_heading = TIMES)]
    pub churn_for: Duration,
    /// How long idle, restart, cold-start and kill watch
    #[arg(long, value_name = "DURATION", default_value = "60s", value_parser = duration, help_heading = TIMES)]
    pub watch_for: Duration,
    /// The hub is quiet once it takes fewer than five writes in this time
    #[arg(long, value_name = "DURATION", default_value = "3s", value_parser = duration, help_heading = TIMES)]
    pub quiet_for: Duration,
    /// Give up after this long without progress
    #[arg(long, value_name = "DURATION", default_value = "3m", value_parser = duration, help_heading = TIMES)]
    pub patience: Duration,
}

fn up_to(most: usize, text: &str) -> Result<usize, String> {
    text.parse().ok().filter(|n| (1..=most).contains(n)).ok_or(format!("use a whole number from 1 to {most}"))
}

fn count(text: &str) -> Result<usize, String> {
    up_to(10_000_000, text)
}

fn replicas(text: &str) -> Result<usize, String> {
    up_to(32, text)
}

fn duration(text: &str) -> Result<Duration, String> {
    let range = Duration::from_millis(100)..=Duration::from_secs(7 * 24 * 3600);
    let value = humantime::parse_duration(text).map_err(|error| error.to_string())?;
    range.contains(&value).then_some(value).ok_or("use a duration from 100ms to 7 days".into())
}

#[cfg(test)]
mod tests {
    use clap::{CommandFactory, ValueEnum};

    use super::*;

    #[test]
    fn every_profile_and_flag_is_documented() {
        let page = include_str!("../../docs/design/performance.md");
        let command = Options::command();
        let flags = command.get_arguments().filter_map(|arg| Some(format!("`--{}", arg.get_long()?)));
        for term in Profile::value_variants().iter().map(|profile| format!("`{profile}`")).chain(flags) {
            assert!(page.contains(&term), "{term} is not in docs/design/performance.md");
        }
    }
}
