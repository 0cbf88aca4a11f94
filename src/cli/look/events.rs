//! `fairlead events`

use std::process::ExitCode;

use anyhow::Result;
use serde_json::Value;

use super::{
    Look, Scope,
    get::{Format, print_objects},
    list_of,
};
use crate::{
    api::{
        object::Name,
        query::ListQuery,
        resource::{EVENTS, PODS, REPLICA_SETS},
    },
    cli::output::{print_text, table},
    runtime::error::Error,
};

#[derive(clap::Args)]
pub struct Args {
    /// Only those about this object, its ReplicaSets and its pods
    #[arg(value_name = "KIND/NAME")]
    object: Option<String>,
    /// Only those about the pods with these labels
    #[arg(long, short = 'l', conflicts_with = "object")]
    selector: Option<String>,
    /// Every namespace
    #[arg(long, short = 'A')]
    all_namespaces: bool,
    /// How to print them
    #[arg(long, short, default_value = "text")]
    output: Format,
    #[command(flatten)]
    scope: Scope,
}

pub async fn run(args: Args) -> Result<ExitCode> {
    let is_narrowed = args.object.is_some() || args.selector.is_some();
    let mut look = args.scope.look_at(args.object.as_deref().unwrap_or("pods"), None, args.all_namespaces).await?;
    let read = async |cluster: &str| {
        let mut events = look.list(cluster, list_of(&EVENTS)).await?;
        if is_narrowed {
            let mut objects = look.list(cluster, look.subject(args.selector.clone())).await?;
            for workload in objects.clone() {
                objects.extend(look.made_for(cluster, &workload).await?);
            }
            events.retain(|event| is_about_any(event, &objects));
        }
        Ok(events)
    };
    let found: Vec<_> = look.in_each(read).await?;
    let count = found.iter().map(|(_, events)| events.len()).sum();
    match args.output {
        Format::Text | Format::Wide if count == 0 => {}
        Format::Text | Format::Wide => {
            print_text(&to_table(found.iter().flat_map(|(cluster, events)| events.iter().map(|it| (*cluster, it)))))
        }
        format => print_objects(&found, format)?,
    }
    drop(found);
    look.name = None;
    look.finish(count)
}

impl Look {
    /// A workload's pods, and a Deployment's ReplicaSets.
    pub(super) async fn made_for(&self, cluster: &str, workload: &Value) -> Result<Vec<Value>, Error> {
        let (Some(labels), mut made) = (super::pods_of(workload), Vec::new()) else { return Ok(Vec::new()) };
        for resource in [&PODS].into_iter().chain((workload["kind"] == "Deployment").then_some(&REPLICA_SETS)) {
            made.extend(self.list(cluster, ListQuery { labels: Some(labels.clone()), ..list_of(resource) }).await?);
        }
        Ok(made)
    }
}

pub(super) fn is_about_any(event: &Value, objects: &[Value]) -> bool {
    objects.iter().any(|object| object["metadata"]["uid"] == event["involvedObject"]["uid"])
}

/// The latest comes last.
pub(super) fn to_table<'a>(events: impl Iterator<Item = (&'a str, &'a Value)>) -> String {
    let row = |(cluster, event): (&str, &Value)| {
        let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
        let times = [
            &event["series"]["lastObservedTime"],
            &event["lastTimestamp"],
            &event["eventTime"],
            &event["metadata"]["creationTimestamp"],
        ];
        let (time, about) = (times.into_iter().find(|time| time.is_string()).map(text), &event["involvedObject"]);
        let object = format!("{} {}", text(&about["kind"]), Name::new(text(&about["namespace"]), text(&about["name"])));
        [
            time.unwrap_or_default(),
            cluster.into(),
            text(&event["type"]),
            text(&event["reason"]),
            object,
            text(&event["message"]),
        ]
    };
    let mut rows: Vec<_> = events.map(row).collect();
    rows.sort();
    table(["LAST SEEN", "CLUSTER", "TYPE", "REASON", "OBJECT", "MESSAGE"], rows)
}
