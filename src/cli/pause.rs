//! `fairlead pause-repair` and `fairlead resume-repair`

use std::time::Duration;

use anyhow::{Context, Result};
use serde_json::json;

use super::{join::cluster_name, kubeconfig::Hub, output::printable, run::duration, say, target::Target};
use crate::{
    api::{
        marks::REPAIR_PAUSED_UNTIL,
        names::work_names,
        object::{Meta, Name, ObjectKey},
        resource::{CLUSTERS, WORKS},
        time,
    },
    decide::drift::paused_until,
    runtime::{
        client::{Client, Part},
        despite_races,
        error::Error,
    },
};

#[derive(clap::Args)]
pub struct Args {
    /// The member's name
    #[arg(value_parser = cluster_name)]
    cluster: String,
    /// The copy, as KIND/NAME [default: every copy in the member]
    #[arg(value_name = "KIND/NAME")]
    object: Option<String>,
    /// The copy's namespace [default: the context's]
    #[arg(long, short)]
    namespace: Option<String>,
    #[command(flatten)]
    hub: Hub,
}

#[derive(clap::Args)]
pub struct PauseArgs {
    #[command(flatten)]
    target: Args,
    /// How long the pause lasts, up to 24h
    #[arg(long = "for", value_name = "DURATION", default_value = "1h", value_parser = duration)]
    length: Duration,
}

pub async fn pause(args: PauseArgs) -> Result<()> {
    set(args.target, Some(args.length)).await
}

pub async fn resume(args: Args) -> Result<()> {
    set(args, None).await
}

async fn set(args: Args, length: Option<Duration>) -> Result<()> {
    let ((hub, catalog), cluster) = (args.hub.connect().await?, Name::global(&args.cluster));
    let stored = hub.get(&CLUSTERS, &cluster).await?.with_context(|| format!("no cluster has joined as {cluster}"))?;
    let (resource, name, what) = match &args.object {
        None => (&CLUSTERS, cluster.clone(), "every copy".into()),
        Some(object) => {
            let namespace = args.hub.namespace(args.namespace).await;
            let (resource, name) = Target::named(object, None)?.find(&catalog, "the hub", namespace)?;
            let key = resource.key(name);
            let work = work_of(&hub, &key, &args.cluster).await?;
            (&WORKS, work.with_context(|| format!("{cluster} has no copy of {key}"))?, key.to_string())
        }
    };
    let until = length.map(|length| time::format(hub.now() + length.as_secs().max(1).cast_signed()));
    let annotate = async || {
        let seen = Meta::of(&hub.get(resource, &name).await?.ok_or(Error::Stale)?);
        hub.patch(resource, &seen, Part::Main, json!({"metadata": {"annotations": {REPAIR_PAUSED_UNTIL: until}}})).await
    };
    despite_races(annotate).await.with_context(|| format!("cannot annotate {} {name}", resource.kind))?;
    let wider = paused_until(&Meta::of(&stored), hub.now()).filter(|_| args.object.is_some()).map(time::format);
    say(printable(match (&until, wider) {
        (Some(until), _) => {
            format!("repair of {what} in {cluster} is paused until {until}; edits on the hub still arrive")
        }
        (None, Some(until)) => format!("repair of {what} stays paused until {until}, as that of all of {cluster} is"),
        (None, None) => format!("this pause is over: {what} in {cluster}"),
    }));
    Ok(())
}

async fn work_of(hub: &Client, template: &ObjectKey, cluster: &str) -> Result<Option<Name>> {
    for name in work_names(template, cluster) {
        let work = hub.get(&WORKS, &name).await?;
        if work.is_some_and(|work| ObjectKey::of(&work["spec"]["workload"]["manifests"][0]) == *template) {
            return Ok(Some(name));
        }
    }
    Ok(None)
}
