//! Reads in a member what a FleetQuery asks for. The hub has checked the rights of whoever asked.

use std::{sync::Arc, time::Duration};

use futures::FutureExt;
use serde_json::Value;

use super::{Context, connect::other_cluster, identity_of, stored_config};
use crate::{
    api::{
        cluster::PUSH,
        object::Name,
        query::{LOG_PART, ListQuery, LogQuery, QuerySpec},
        resource::{Resource, SECRETS},
    },
    runtime::{
        actors::Actors,
        client::{Client, Selection},
        error::{Error, Result},
        queries::{self, Duty},
        shard::Ownership,
    },
};

const DEADLINE: Duration = Duration::from_secs(5);

pub(super) fn start(actors: &Actors, context: &Context, ownership: Arc<Ownership>) {
    let shared = context.clone();
    queries::answer(actors, &context.hub, ownership, Duty::Members, move |spec| read(shared.clone(), spec).boxed());
}

async fn read(context: Context, QuerySpec { within, cluster, list, log }: QuerySpec) -> Result<Value> {
    let refuse = |why: &str| Error::Invalid(why.into());
    if list.as_ref().is_some_and(|list| list.api_version == SECRETS.api_version && list.resource == SECRETS.plural) {
        return Err(refuse("Secrets in members are never shown"));
    }
    let (member, namespace) = (connect(&context, &cluster.unwrap_or_default()).await?, within.unwrap_or_default());
    match (list, log) {
        (Some(list), None) => read_list(&member, &namespace, list).await,
        (None, Some(log)) if !namespace.is_empty() => read_log(&member, namespace, log).await,
        _ => Err(refuse("spec: must have either list, or log and within")),
    }
}

/// A connection of its own, so that no query takes from the rate that Works have.
async fn connect(context: &Context, name: &str) -> Result<Client> {
    let refuse = |why: &str| Error::Invalid(why.into());
    let cluster = context.clusters.get(&Name::global(name)).ok_or_else(|| refuse("there is no such cluster"))?;
    if cluster.spec.sync_mode != PUSH {
        return Err(refuse("it is a pull member, which the hub cannot reach"));
    } else if cluster.is_lost() {
        return Err(refuse("it is not Ready"));
    }
    let member = Client::new(stored_config(&context.hub, &cluster).await?, None, DEADLINE)?;
    match other_cluster(&cluster.spec, &identity_of(&member).await?) {
        Some(_) => Err(refuse("its endpoint leads to another cluster")),
        None => Ok(member),
    }
}

async fn read_list(member: &Client, namespace: &str, list: ListQuery) -> Result<Value> {
    let resource = Resource {
        api_version: list.api_version.into(),
        kind: "".into(),
        plural: list.resource.into(),
        namespaced: true,
    };
    let selection = Selection::all(&resource).within(namespace);
    let selection =
        selection.with_labels(&list.labels.unwrap_or_default()).with_fields(&list.fields.unwrap_or_default());
    member.page_to_show(&selection, list.next.as_deref(), list.as_table == Some(true)).await
}

async fn read_log(member: &Client, namespace: String, log: LogQuery) -> Result<Value> {
    let parameters = [
        ("container", Some(log.container)),
        ("timestamps", Some("true".into())),
        ("limitBytes", Some(LOG_PART.to_string())),
        ("tailLines", log.tail_lines.map(|count| count.to_string())),
        ("sinceTime", log.since_time),
        ("previous", log.previous.map(|flag| flag.to_string())),
    ];
    let given = parameters.into_iter().filter_map(|(name, value)| Some((name, value?)));
    member.log(&Name::new(namespace, log.pod), given).await.map(Value::String)
}
