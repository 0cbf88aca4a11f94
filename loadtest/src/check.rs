//! Compares what the members hold with what the hub holds, by reading both afresh.

use std::{
    collections::BTreeMap,
    hash::{DefaultHasher, Hash, Hasher},
};

use anyhow::Result;
use serde::Deserialize;
use serde_json::Value;

use crate::{
    api::{Api, DEPLOYMENTS, JSON, Meta},
    in_parallel,
    ledger::{Ledger, Source},
    stage::Stage,
};

#[derive(Deserialize)]
struct Deployment {
    metadata: Meta,
    spec: serde_json::Map<String, Value>,
}

#[derive(Clone, Deserialize)]
#[serde(from = "Deployment")]
struct Found {
    name: String,
    uid: String,
    replicas: u64,
    /// A hash of the rest of the spec.
    content: u64,
}

impl From<Deployment> for Found {
    fn from(Deployment { metadata, mut spec }: Deployment) -> Self {
        let (replicas, mut hasher) = (spec.remove("replicas").and_then(|n| n.as_u64()), DefaultHasher::new());
        spec.hash(&mut hasher);
        Self { name: metadata.name, uid: metadata.uid, replicas: replicas.unwrap_or(0), content: hasher.finish() }
    }
}

/// One server's Deployments, by name.
type Holdings = BTreeMap<String, Found>;

/// Returns a line for each thing that is wrong.
pub async fn faults(stage: &Stage) -> Result<Vec<String>> {
    let namespaces = stage.namespaces.lock().clone();
    let read = async |api: &Api| {
        let lists = namespaces.iter().map(|namespace| api.list::<Found>(DEPLOYMENTS, namespace, JSON));
        let found = in_parallel(4, lists).await?.into_iter().flat_map(|(items, _)| items);
        anyhow::Ok(found.map(|found| (found.name.clone(), found)).collect::<Holdings>())
    };
    let (templates, mut members) = (read(&stage.hub).await?, Vec::new());
    for member in &stage.members {
        members.push((member.name.as_str(), read(member).await?));
    }
    Ok(compare(&stage.ledger.lock(), &templates, &members))
}

fn compare(ledger: &Ledger, templates: &Holdings, members: &[(&str, Holdings)]) -> Vec<String> {
    let mut faults = Vec::new();
    for (name, asked) in &ledger.templates {
        let is_placed = !asked.is_deleted && !asked.placement.members.is_empty();
        if asked.seen.contains_key(&Source::Binding) && !is_placed {
            faults.push(format!("orphaned: the binding of {name}"));
        }
        let Some(template) = templates.get(name) else {
            faults.extend((!asked.is_deleted).then(|| format!("missing: {name} on the hub")));
            continue;
        };
        let mut shares = Vec::new();
        for index in asked.placement.members.clone() {
            let (member, copies) = &members[index];
            let Some(copy) = copies.get(name) else {
                faults.push(format!("missing: {name} in {member}"));
                continue;
            };
            if copy.content != template.content {
                faults.push(format!("stale: {name} in {member}"));
            }
            if asked.first_uids.get(&Source::Member(index)).is_some_and(|first| *first != copy.uid) {
                faults.push(format!("recreated: {name} in {member}"));
            }
            shares.push(copy.replicas);
        }
        let adds_up = match asked.placement.is_divided {
            true => shares.iter().sum::<u64>() == template.replicas,
            false => shares.iter().all(|share| *share == template.replicas),
        };
        if !adds_up && shares.len() == asked.placement.members.len() {
            faults.push(format!("miscounted: {name} has {} replicas, and its copies {shares:?}", template.replicas));
        }
    }
    for (index, (member, copies)) in members.iter().enumerate() {
        let belongs = |name: &String| {
            let asked = ledger.templates.get(name).filter(|_| templates.contains_key(name));
            asked.is_some_and(|asked| asked.placement.members.contains(&index))
        };
        faults.extend(copies.keys().filter(|name| !belongs(name)).map(|name| format!("orphaned: {name} in {member}")));
    }
    faults.sort();
    faults
}

#[cfg(test)]
mod tests {
    use std::time::Instant;

    use super::*;
    use crate::ledger::{Placement, Sighting};

    #[test]
    fn each_fault_is_named_and_a_sound_fleet_has_none() {
        let held = |replicas: Option<u64>| -> Holdings {
            let found = |replicas| Found { name: "app-0".into(), uid: String::new(), replicas, content: 0 };
            replicas.map(|replicas| ("app-0".into(), found(replicas))).into_iter().collect()
        };
        let miscounted = "miscounted: app-0 has 4 replicas, and its copies [4, 2]";
        for (is_divided, is_deleted, template, copies, expected) in [
            (true, false, Some(4), [Some(1), Some(3), None], &[][..]),
            (false, false, Some(4), [Some(4), Some(4), None], &[]),
            (true, false, Some(4), [Some(4), Some(2), None], &[miscounted]),
            (false, false, Some(4), [Some(4), Some(2), None], &[miscounted]),
            (true, false, Some(4), [Some(2), None, Some(2)], &["missing: app-0 in b", "orphaned: app-0 in c"]),
            (true, false, None, [None; 3], &["missing: app-0 on the hub"]),
            (true, true, None, [Some(2), None, None], &["orphaned: app-0 in a", "orphaned: the binding of app-0"]),
        ] {
            let (mut ledger, now) = (Ledger::default(), Instant::now());
            let name = ledger.create("n", &Placement { members: 0..2, is_divided }, now);
            ledger.see(Source::Binding, "n", &name, Some(Sighting::default()), now);
            if is_deleted {
                ledger.delete(&name, now);
            }
            let members: Vec<_> = ["a", "b", "c"].into_iter().zip(copies.map(held)).collect();
            assert_eq!(compare(&ledger, &held(template), &members), expected);
        }
    }
}
