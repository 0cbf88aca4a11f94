//! Keeps Fairlead running in a cluster, as the Fairlead resources of one namespace describe. It never talks to a hub.
//!
//! There are only a few dozen objects, so watches just wake keys, and every pass reads what it needs live.

mod conditions;
mod election;
mod manifests;
mod owner;
mod parent;
mod role;

use std::{num::NonZeroU32, time::Duration};

use serde_json::Value;

use self::{
    manifests::{BUDGETS, JOBS},
    role::Role,
};
use crate::{
    api::{
        object::{Meta, Name},
        operator::{APIS, APPLIERS, ApiTuning, ApplierTuning, ENGINES, EngineTuning, FAIRLEADS},
        resource::{DEPLOYMENTS, ROLE_BINDINGS, ROLES, Resource, SECRETS, SERVICE_ACCOUNTS, SERVICES},
    },
    runtime::{
        actors::Actors,
        client::{Client, Rate, Selection},
        error::Result,
        queue::Backoff,
        shard::shard_of_name,
        store::{Change, Store, no_terms},
        watch::start_watcher,
        workers::{RetryLimits, Workers},
    },
};

const DEADLINE: Duration = Duration::from_secs(30);
const RATE: Rate = Rate { per_second: 100.0, burst: NonZeroU32::new(500).unwrap() };
const RETRIES: RetryLimits =
    RetryLimits { backoff: Backoff { base: Duration::from_millis(100), max: Duration::from_secs(30) }, rate: RATE };
const PASSES_AT_ONCE: usize = 4;

/// Runs the controllers for as long as this process holds the Lease, until `stop`.
pub async fn run(actors: &Actors, config: kube::Config, namespace: &str, stop: impl Future<Output = ()>) -> Result<()> {
    let client = Client::new(config.clone(), Some(RATE), DEADLINE)?.measured(&actors.metrics, "host");
    let lead = |fence| {
        let (group, stops_when_dropped) = actors.group();
        start_controllers(&group, &client.fenced(fence), namespace);
        stops_when_dropped
    };
    election::campaign(actors, config, namespace, lead, stop).await
}

fn start_controllers(actors: &Actors, client: &Client, namespace: &str) {
    let queues = [
        (&FAIRLEADS, controller(actors, client, "fairlead", parent::pass)),
        (&APIS, controller(actors, client, ApiTuning::QUEUE, role::pass::<ApiTuning>)),
        (&ENGINES, controller(actors, client, EngineTuning::QUEUE, role::pass::<EngineTuning>)),
        (&APPLIERS, controller(actors, client, ApplierTuning::QUEUE, role::pass::<ApplierTuning>)),
    ];
    let made = [&DEPLOYMENTS, &SERVICES, &BUDGETS, &JOBS, &SECRETS, &SERVICE_ACCOUNTS, &ROLES, &ROLE_BINDINGS];
    for resource in queues.iter().map(|(resource, _)| *resource).chain(made) {
        let queues = queues.clone();
        let wake = move |change: Change<Meta>| {
            for meta in change.both() {
                for (kind, name) in concerned(resource, meta) {
                    let queue = queues.iter().find(|(served, _)| served.kind == kind);
                    queue.inspect(|(_, queue)| queue.add(Name::new(&meta.namespace, name), change.lane));
                }
            }
        };
        let store = Store::new(resource, |object: &Value| Ok(Meta::of(object)), no_terms, wake);
        start_watcher(actors, client, Selection::all(resource).within(namespace).metadata_only(), store);
    }
}

/// The kinds and names of an object and its owners.
fn concerned<'a>(resource: &'a Resource, meta: &'a Meta) -> impl Iterator<Item = (&'a str, &'a str)> {
    let owners = meta.owner_references.iter().map(|owner| (owner.kind.as_str(), owner.name.as_str()));
    owners.chain([(&*resource.kind, meta.name.as_str())])
}

fn controller<F: Future<Output = Result<()>> + Send + 'static>(
    actors: &Actors,
    client: &Client,
    name: &'static str,
    pass: fn(Client, Name) -> F,
) -> Workers<Name> {
    let (workers, client) = (Workers::new(name, PASSES_AT_ONCE, shard_of_name), client.clone());
    workers.start(actors, RETRIES, move |job| {
        let pass = pass(client.clone(), job.key);
        async { pass.await.map(|()| None) }
    });
    workers
}
