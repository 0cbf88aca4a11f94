//! `fairlead describe`

use std::process::ExitCode;

use anyhow::Result;
use serde_json::Value;

use super::{Look, Scope, events, list_of};
use crate::{
    api::marks::LAST_APPLIED,
    api::{
        json,
        object::{Name, ObjectKey},
        resource::EVENTS,
    },
    cli::output::{print_text, table},
    decide::interpret::trouble,
    runtime::error::Error,
};

#[derive(clap::Args)]
pub struct Args {
    /// KIND or KIND/NAME, with the kind spelt in any way that kubectl accepts
    #[arg(value_name = "KIND[/NAME]")]
    object: String,
    /// The name, if it is given apart from the kind
    name: Option<String>,
    /// A label selector
    #[arg(long, short = 'l')]
    selector: Option<String>,
    #[command(flatten)]
    scope: Scope,
}

pub async fn run(args: Args) -> Result<ExitCode> {
    let look = args.scope.look_at(&args.object, args.name.as_deref(), false).await?;
    let read = async |cluster: &str| {
        let (objects, events) =
            tokio::join!(look.list(cluster, look.subject(args.selector.clone())), look.list(cluster, list_of(&EVENTS)));
        let mut texts = Vec::new();
        for object in objects? {
            texts.push(describe(&look, cluster, object, &events).await);
        }
        Ok(texts)
    };
    let texts: Vec<_> = look.in_each(read).await?.into_iter().flat_map(|(_, texts)| texts).collect();
    if !texts.is_empty() {
        print_text(&texts.join("\n\n\n"));
    }
    look.finish(texts.len())
}

/// A user who may not list pods or events still sees the object.
async fn describe(look: &Look, cluster: &str, mut object: Value, events: &Result<Vec<Value>, Error>) -> String {
    let section = |title: &str, text: String| text.lines().fold(format!("{title}:"), |all, line| all + "\n  " + line);
    json::remove(&mut object, &["metadata", "annotations", LAST_APPLIED]);
    let title = format!("{} in {cluster}", ObjectKey::of(&object));
    let mut sections = vec![section(&title, serde_saphyr::to_string(&object).unwrap_or_default())];
    let mut related = look.made_for(cluster, &object).await.unwrap_or_else(|error| {
        sections.push(section("Pods", format!("cannot be listed: {error}")));
        Vec::new()
    });
    let row = |pod: &Value| {
        let ready = json::condition(&pod["status"], "Ready")["status"] == "True";
        let phase = pod["status"]["phase"].as_str().unwrap_or_default().into();
        [Name::of(pod).name, phase, ready.to_string(), trouble::of_pod(pod).map_or("-".into(), |(_, reason)| reason)]
    };
    let pods: Vec<_> = related.iter().filter(|it| it["kind"] == "Pod").map(row).collect();
    sections.extend((!pods.is_empty()).then(|| section("Pods", table(["NAME", "PHASE", "READY", "TROUBLE"], pods))));
    related.push(object);
    let own = |all: &Vec<Value>| {
        events::to_table(all.iter().filter(|it| events::is_about_any(it, &related)).map(|it| (cluster, it)))
    };
    sections.push(section("Events", events.as_ref().map_or_else(|error| format!("cannot be listed: {error}"), own)));
    sections.join("\n")
}
