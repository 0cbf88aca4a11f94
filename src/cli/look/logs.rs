//! `fairlead logs`

use std::{collections::BTreeMap, io::Write, process::ExitCode, time::Duration};

use anyhow::{Result, ensure};
use futures::future::join_all;
use serde_json::Value;

use super::{Look, Scope, list_of, pods_of};
use crate::{
    api::{
        json,
        object::Name,
        query::{LOG_PART, ListQuery, LogQuery, QuerySpec},
        resource::PODS,
        time,
    },
    cli::{output::printable, run::duration},
    runtime::{error::Error, queries::ask},
};

/// Each look at a followed log costs the hub three writes.
const PERIOD: Duration = Duration::from_secs(2);
const PERIODS_BETWEEN_LISTS: u32 = 5;

#[derive(clap::Args)]
pub struct Args {
    /// A pod, or a workload for all of its pods
    #[arg(value_name = "POD | KIND/NAME", required_unless_present = "selector")]
    object: Option<String>,
    /// The pods with these labels
    #[arg(long, short = 'l', conflicts_with = "object")]
    selector: Option<String>,
    /// The container [default: the pod's default one, or its first]
    #[arg(long, short)]
    container: Option<String>,
    /// Go on printing new lines, also those of new pods
    #[arg(long, short)]
    follow: bool,
    /// The log of the container's last run
    #[arg(long, short, conflicts_with = "follow")]
    previous: bool,
    /// Only this many of each pod's last lines
    #[arg(long, value_name = "LINES")]
    tail: Option<u32>,
    /// Only lines that are younger than this, up to 24h
    #[arg(long, value_name = "DURATION", value_parser = duration)]
    since: Option<Duration>,
    /// Begin each line with its time
    #[arg(long)]
    timestamps: bool,
    /// The most pods to follow in one member
    #[arg(long, value_name = "N", default_value = "5")]
    max_log_requests: usize,
    #[command(flatten)]
    scope: Scope,
}

/// How far a log has been printed. A server takes only whole seconds, so it sends some lines again.
#[derive(Default)]
struct Position {
    time: Option<jiff::Timestamp>,
    /// How many lines had exactly that time.
    lines: usize,
}

impl Position {
    /// The new lines, each split into its time and its text.
    fn advance<'a>(&mut self, log: &'a str) -> Vec<(&'a str, &'a str)> {
        // The last line of a full part was cut, and comes whole with the next.
        let whole = log.rsplit_once('\n').filter(|_| log.len() >= LOG_PART).map_or(log, |(whole, _)| whole);
        let (from, mut repeated, mut new) = (self.time, self.lines, Vec::new());
        for (stamp, text) in whole.lines().map(|line| line.split_once(' ').unwrap_or((line, ""))) {
            let time = stamp.parse().ok().or(self.time);
            if time == from && repeated > 0 {
                repeated -= 1;
            } else if time >= from {
                if time >= self.time {
                    (self.lines, self.time) = (if time == self.time { self.lines + 1 } else { 1 }, time);
                }
                new.push((stamp, text));
            }
        }
        new
    }
}

/// What is the same for every pod.
struct Reader<'a> {
    look: &'a Look,
    labels: Option<String>,
    container: Option<String>,
    first: LogQuery,
    timestamps: bool,
}

pub async fn run(args: Args) -> Result<ExitCode> {
    let object = args.object.map_or("pods".into(), |it| if it.contains('/') { it } else { format!("pods/{it}") });
    let look = args.scope.look_at(&object, None, false).await?;
    let first = LogQuery {
        tail_lines: args.tail.map(Into::into),
        since_time: args.since.map(|since| time::format(look.hub.now() - since.as_secs().cast_signed())),
        previous: args.previous.then_some(true),
        ..LogQuery::default()
    };
    let reader =
        Reader { look: &look, labels: args.selector, container: args.container, first, timestamps: args.timestamps };
    if !args.follow {
        let read = async |cluster: &str| {
            let pods = reader.pods(cluster).await?;
            for pod in &pods {
                match reader.print(cluster, pod, &mut Position::default()).await {
                    Err(error) if error.code().is_none() => {
                        look.complain(&format!("{cluster}/{}", Name::of(pod).name), &error)
                    }
                    printed => printed?,
                }
            }
            Ok(pods.len())
        };
        return look.finish(look.in_each(read).await?.iter().map(|(_, count)| count).sum());
    }
    let found = look.in_each(async |cluster| reader.pods(cluster).await).await?;
    for (cluster, pods) in &found {
        ensure!(
            pods.len() <= args.max_log_requests,
            "{cluster} has {} such pods; raise --max-log-requests",
            pods.len()
        );
    }
    if found.iter().all(|(_, pods)| pods.is_empty()) {
        return look.finish(0);
    }
    join_all(found.into_iter().map(|(cluster, pods)| reader.follow(cluster, pods, args.max_log_requests))).await;
    Ok(ExitCode::SUCCESS)
}

impl Reader<'_> {
    async fn pods(&self, cluster: &str) -> Result<Vec<Value>, Error> {
        let found = self.look.list(cluster, self.look.subject(self.labels.clone())).await?;
        match found.first().filter(|_| self.look.resource != PODS).map(pods_of) {
            None => Ok(found),
            Some(None) => Err(Error::Invalid("it selects no pods".into())),
            Some(labels) => self.look.list(cluster, ListQuery { labels, ..list_of(&PODS) }).await,
        }
    }

    async fn print(&self, cluster: &str, pod: &Value, position: &mut Position) -> Result<(), Error> {
        let usual = json::annotation(pod, "kubectl.kubernetes.io/default-container")
            .or(pod["spec"]["containers"][0]["name"].as_str());
        let (name, container) = (Name::of(pod).name, self.container.as_deref().or(usual).unwrap_or_default());
        loop {
            let mut log = LogQuery { pod: name.clone(), container: container.into(), ..self.first.clone() };
            if let Some(time) = position.time {
                (log.tail_lines, log.since_time) = (None, Some(time::format(time.as_second())));
            }
            // With no line to start from, the next look would miss what was written in between.
            let asked_at = jiff::Timestamp::from_second(self.look.hub.now()).ok();
            let answer = ask(&self.look.hub, &QuerySpec { log: Some(log), ..self.look.query(cluster) }).await?;
            let part = answer.as_str().unwrap_or_default();
            let lines = position.advance(part);
            position.time = position.time.or(asked_at);
            for (stamp, text) in &lines {
                let stamp = if self.timestamps { format!("{stamp} ") } else { String::new() };
                // A reader such as `head` has had enough.
                if writeln!(std::io::stdout(), "{}", printable(format!("[{cluster}/{name}] {stamp}{text}"))).is_err() {
                    std::process::exit(0);
                }
            }
            match (part.len() >= LOG_PART, lines.is_empty()) {
                (false, _) => return Ok(()),
                (true, false) => {}
                (true, true) => {
                    eprintln!(
                        "warning: {cluster}/{}: lines are left out, since one second has too many",
                        printable(&name)
                    );
                    *position = Position {
                        time: position.time.and_then(|it| jiff::Timestamp::from_second(it.as_second() + 1).ok()),
                        lines: 0,
                    };
                }
            }
        }
    }

    /// It ends with the process. An error is told once, until it changes.
    async fn follow(&self, cluster: &str, mut pods: Vec<Value>, most: usize) {
        let mut known = BTreeMap::<String, (Position, Option<String>)>::new();
        for period in 1.. {
            for pod in pods.iter().take(most) {
                let (position, told) = known.entry(Name::of(pod).name).or_default();
                let error = self.print(cluster, pod, position).await.err();
                if std::mem::replace(told, error.as_ref().map(ToString::to_string)) != *told {
                    error
                        .iter()
                        .for_each(|error| self.look.complain(&format!("{cluster}/{}", Name::of(pod).name), error));
                }
            }
            tokio::time::sleep(PERIOD).await;
            if period % PERIODS_BETWEEN_LISTS == 0 {
                pods = self.pods(cluster).await.unwrap_or(pods);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_line_is_printed_once_though_the_server_sends_a_whole_second_again() {
        let log = |lines: &[(u8, &str)]| {
            lines.iter().map(|(tenth, text)| format!("2026-01-01T00:00:00.{tenth}Z {text}\n")).collect::<String>()
        };
        let mut position = Position::default();
        for (sent, expected) in [
            (&[(1, "a"), (2, "b"), (2, "c")][..], "a b c"),
            (&[(1, "a"), (2, "b"), (2, "c")], ""),
            (&[(1, "a"), (2, "b"), (2, "c"), (2, "d"), (3, "e")], "d e"),
        ] {
            let sent = log(sent);
            assert_eq!(position.advance(&sent).iter().map(|(_, text)| *text).collect::<Vec<_>>().join(" "), expected);
        }
    }
}
