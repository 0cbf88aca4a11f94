//! The replicas of Fairlead and their shards, from their Leases.

use std::{collections::BTreeMap, net::SocketAddr};

use serde::{Deserialize, Serialize};

use crate::{
    api::{
        marks::SETTINGS,
        names::ENGINE,
        time::{self, Seconds},
    },
    decide::{brake::Brake, skip::SkipFlags},
    runtime::{
        lease::{
            LEADER, Record,
            map::{Report, ShardMap},
        },
        shard::{Shard, Shards},
    },
};

/// How far off our idea of the hub's time may be.
const CLOCK_SLACK: Seconds = 4;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Replica {
    pub name: String,
    pub leaving: bool,
    pub renew_time: String,
    /// By role, for the roles that it plays.
    pub shards: BTreeMap<String, Shards>,
    #[serde(skip)]
    pub lease_seconds: u64,
}

/// Those of a replica's flags that it shows on its Lease. A stored format.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Settings {
    #[serde(flatten)]
    pub skips: SkipFlags,
    pub deletion_brake: Brake,
    #[serde(flatten)]
    pub traces: Traces,
}

/// Where the replicas' traces can be seen.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Traces {
    #[serde(rename = "traceUrl", skip_serializing_if = "Option::is_none")]
    pub url: Option<String>,
    #[serde(rename = "traceBuffer", skip_serializing_if = "Option::is_none")]
    pub buffer: Option<SocketAddr>,
}

#[derive(Default, Serialize)]
pub struct Replicas {
    pub leader: Option<String>,
    pub replicas: Vec<Replica>,
    /// The defaults, if no replica has said.
    #[serde(skip)]
    pub settings: Settings,
}

impl Replicas {
    pub fn of(leases: Vec<Record>) -> Self {
        let (leaders, leases): (Vec<_>, Vec<_>) = leases.into_iter().partition(|lease| lease.meta.name == LEADER);
        let map: ShardMap = leaders.first().and_then(Record::parse).unwrap_or_default();
        let plays_engine =
            |lease: &&Record| lease.parse::<Report>().is_some_and(|report| report.busy.contains_key(ENGINE));
        let settings = leases
            .iter()
            .filter(plays_engine)
            .find_map(|lease| serde_json::from_str(lease.meta.annotation(SETTINGS)?).ok());
        let replica = |lease: Record| {
            let report = Some(lease.parse::<Report>().unwrap_or_default()).filter(|report| !report.has_left())?;
            let shards = report.busy.keys().map(|role| (role.clone(), map.served_by(role, &lease.meta.name))).collect();
            let lease_seconds = lease.duration.as_secs();
            Some(Replica {
                name: lease.meta.name,
                leaving: report.leaving,
                renew_time: lease.renew_time,
                shards,
                lease_seconds,
            })
        };
        let replicas: Vec<_> = leases.into_iter().filter_map(replica).collect();
        let leader =
            leaders.into_iter().map(|lease| lease.holder).find(|name| replicas.iter().any(|r| r.name == *name));
        Self { leader, replicas, settings: settings.unwrap_or_default() }
    }

    /// Any living replica removes the Leases of the dead, so only the last ones to die leave theirs behind.
    pub fn alive_at(mut self, now: Seconds) -> Self {
        let expiry = |it: &Replica| Some(time::parse(&it.renew_time)?.saturating_add_unsigned(it.lease_seconds));
        if self.replicas.iter().all(|it| expiry(it).is_some_and(|expiry| expiry < now - CLOCK_SLACK)) {
            self.replicas.clear();
        }
        self
    }

    pub fn unserved(&self, role: &str) -> Shards {
        self.replicas.iter().filter_map(|it| it.shards.get(role)).fold(Shards::ALL, |rest, shards| rest - *shards)
    }

    pub fn owner(&self, role: &str, shard: Shard) -> Option<&str> {
        let serves = |replica: &&Replica| replica.shards.get(role).is_some_and(|shards| shards.contains(shard));
        self.replicas.iter().find(serves).map(|replica| replica.name.as_str())
    }
}
