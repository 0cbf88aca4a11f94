//! Asks and answers FleetQueries.

use std::{
    collections::HashMap,
    sync::Arc,
    time::{Duration, Instant},
};

use futures::{FutureExt, StreamExt, future::BoxFuture, stream::FuturesUnordered};
use serde_json::{Value, json};
use tokio::{sync::Notify, time::sleep};

use super::{
    actors::Actors,
    client::{Client, Part, Selection},
    error::{Error, Result},
    gzip,
    shard::{Ownership, Shard},
    store::{Store, no_terms},
    watch::start_watcher,
};
use crate::api::{
    common::abridge,
    names::SYSTEM_NAMESPACE,
    object::{Meta, Name, decode},
    query::{GUARD, Query, QuerySpec, QueryStatus},
    resource::{ADMISSION_BINDINGS, ADMISSION_POLICIES, QUERIES},
};

const PATIENCE: Duration = Duration::from_secs(15);
/// For one whose command was killed before it could delete it.
const LIFETIME: Duration = Duration::from_secs(45);
const RECHECK: Duration = Duration::from_secs(1);
/// For each member, so that a slow one holds up no other.
const AT_ONCE: usize = 8;

/// A replica's refusal or failure is `Error::Invalid`.
pub async fn ask(hub: &Client, spec: &QuerySpec) -> Result<Value> {
    let name = uuid::Uuid::new_v4().to_string();
    let create = |namespace: &str| {
        hub.create(&QUERIES, json!({"metadata": {"namespace": namespace, "name": name}, "spec": spec}))
    };
    let mut query = match create(spec.within.as_deref().unwrap_or(SYSTEM_NAMESPACE)).await {
        // The namespace may be in the members only.
        Err(error) if error.is_missing_namespace() => create(SYSTEM_NAMESPACE).await.map_err(|_| error),
        created => created,
    }?;
    let began = Instant::now();
    while query["status"].is_null() && began.elapsed() < PATIENCE {
        sleep((began.elapsed() / 2).clamp(Duration::from_millis(20), RECHECK / 2)).await;
        query = hub.get(&QUERIES, &Name::of(&query)).await?.ok_or(Error::Stale)?;
    }
    // If this fails, the decision engine does it.
    let _ = hub.delete(&QUERIES, &Meta::of(&query)).await;
    let QueryStatus { answer, error } = decode(&query["status"]).unwrap_or_default();
    let silence = || Error::Unreachable("no replica of Fairlead has answered".into());
    answer.as_deref().and_then(gzip::unpack).ok_or_else(|| error.map_or_else(silence, Error::Invalid))
}

/// An applier answers for the members in its shards. A decision engine answers for the hub, and deletes what is left.
#[derive(Clone, Copy, PartialEq)]
pub enum Duty {
    Members,
    Hub,
}

pub fn answer(
    actors: &Actors,
    hub: &Client,
    ownership: Arc<Ownership>,
    duty: Duty,
    find_out: impl Fn(QuerySpec) -> BoxFuture<'static, Result<Value>> + Send + 'static,
) {
    let (hub, news) = (hub.clone(), Arc::new(Notify::new()));
    let bell = news.clone();
    // Whole queries are kept, so their answers are left out.
    let outline = |object: &Value| {
        let Query { metadata, spec, status } = decode(object)?;
        Ok(Query { metadata, spec, status: QueryStatus { error: status.is_final().then(String::new), answer: None } })
    };
    let queries = Store::new(&QUERIES, outline, no_terms, move |_| bell.notify_one());
    start_watcher(actors, &hub, Selection::all(&QUERIES), queries.clone());
    actors.run("queries", async move {
        // By uid: when each was first seen, and the cluster of each that is being dealt with.
        let (mut seen, mut busy) = (HashMap::new(), HashMap::<String, Option<String>>::new());
        let mut running = FuturesUnordered::new();
        loop {
            let all = queries.all();
            let since = |it: &Arc<Query>| seen.get(&it.metadata.uid).copied().unwrap_or_else(Instant::now);
            seen = all.iter().map(|query| (query.metadata.uid.clone(), since(query))).collect();
            for query in all.into_iter().filter(|query| !query.metadata.is_deleting()) {
                let (uid, cluster) = (query.metadata.uid.clone(), query.spec.cluster.clone());
                let is_left = duty == Duty::Hub && seen[&uid].elapsed() > LIFETIME;
                let is_due = !query.status.is_final() && cluster.is_some() == (duty == Duty::Members);
                let has_room = !busy.contains_key(&uid) && busy.values().filter(|it| **it == cluster).count() < AT_ONCE;
                let fence = ownership.fence(Shard::of(cluster.as_ref().unwrap_or(&uid)));
                let Some(fence) = fence.filter(|_| (is_left || is_due) && has_room) else { continue };
                let (hub, queries, finding) = (hub.fenced(fence), queries.clone(), find_out(query.spec.clone()));
                busy.insert(uid.clone(), cluster);
                let job = async move {
                    let done = match is_left {
                        true => queries.delete(&hub, &query.metadata).await,
                        false => {
                            let patch = json!({"status": status(&hub, finding).await});
                            queries.patch(&hub, &query.metadata, Part::Status, patch).await.map(drop)
                        }
                    };
                    sleep(if done.is_ok() { Duration::ZERO } else { RECHECK }).await;
                    uid
                };
                running.push(job.boxed());
            }
            tokio::select! {
                () = news.notified() => {}
                Some(uid) = running.next() => drop(busy.remove(&uid)),
                () = sleep(RECHECK), if !seen.is_empty() => {}
            }
        }
    });
}

async fn status(hub: &Client, finding: BoxFuture<'static, Result<Value>>) -> QueryStatus {
    let answer = async {
        for resource in [&ADMISSION_POLICIES, &ADMISSION_BINDINGS] {
            let unguarded = || Error::Invalid(format!("the hub has no {} {GUARD} to check your rights", resource.kind));
            hub.get(resource, &Name::global(GUARD)).await?.ok_or_else(unguarded)?;
        }
        gzip::pack(&finding.await?).map_err(|size| Error::Invalid(format!("the answer {size}")))
    };
    match answer.await {
        Ok(answer) => QueryStatus { answer: Some(answer), error: None },
        Err(error) => QueryStatus { answer: None, error: Some(abridge(&error.to_string())) },
    }
}
