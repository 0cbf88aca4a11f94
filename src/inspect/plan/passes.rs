//! Runs templates' passes in a sandbox until they come to rest, with members that do at once all that they are sent.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use anyhow::{Result, bail};
use serde_json::json;

use super::scope::Reader;
use crate::{
    api::{
        common::Health,
        json,
        object::{Name, ObjectKey, decode},
        resource::WORKS,
        time::{self, Seconds},
        work::{ManifestStatus, Work},
    },
    decide::{
        apply::report,
        brake::Brake,
        dependency,
        interpret::has_finished,
        quota,
        schedule::{Scheduling, our_placement},
        step::{Role, Stage, batch::Removal, facts::Lookup, wait::Wait},
        taints::eviction_time,
    },
    inspect::{sandbox::Sandbox, view::View},
    pass::{
        self, Pass, Removed,
        cached::{HELD, held_term},
    },
    runtime::error::Error,
};

/// Stand-ins for the uid that a new template has yet to get, which decides ties.
const OTHER_UIDS: [&str; 4] = ["a", "b", "c", "d"];
/// Far more than a move takes, with its dependencies.
const MOST_ROUNDS: usize = 50;
pub const SLOW_ANSWER: Duration = Duration::from_millis(50);

/// What its passes made of one template.
#[derive(Default)]
pub struct Outcome {
    pub owner: Option<Name>,
    pub is_workload: bool,
    /// By cluster.
    pub removals: BTreeMap<String, Removal>,
    /// The clusters whose copy was told to stay as its Work went, and those whose copy went before its successor came.
    pub preserved: BTreeSet<String>,
    pub went_first: BTreeSet<String>,
    /// The clusters whose copy the deletion brake would hold at first.
    pub braked: BTreeSet<String>,
    /// Its edits are sent to some cluster, or would be but for a fault.
    pub is_sent: bool,
    /// What its first pass found.
    pub notes: Vec<String>,
    /// What its last pass left undone, and whether that keeps edits from reaching a copy.
    pub waits: Vec<(String, bool)>,
}

pub struct Passes<'a> {
    pub sandbox: &'a Sandbox<'a>,
    pub now: Seconds,
    /// The templates that have yet to get a uid.
    pub unborn: &'a BTreeSet<ObjectKey>,
    pub outcomes: BTreeMap<ObjectKey, Outcome>,
}

impl Passes<'_> {
    /// A dependency is looked at too, as its parent's pass would have it woken.
    pub async fn run(&mut self, affected: BTreeSet<ObjectKey>, reader: &mut Reader<'_>, view: &mut View) -> Result<()> {
        let (mut due, mut waiting) = (affected, BTreeSet::new());
        for _ in 0..MOST_ROUNDS {
            // What goes makes room for what comes.
            let mut keys = Vec::from_iter(std::mem::take(&mut due));
            keys.sort_by_key(|key| view.objects.contains_key(key));
            for key in keys {
                self.sandbox.add_template_from(view, &key);
                let (is_first, before) = (!self.outcomes.contains_key(&key), self.sandbox.cache.binding_of(&key));
                let has_written = self.pass(&key).await?;
                self.sandbox.server.pack();
                let bindings = before.into_iter().chain(self.sandbox.cache.binding_of(&key));
                for binding in bindings.filter(|_| is_first || has_written) {
                    for needed in binding.edges().dependencies.iter().map(dependency::selector) {
                        due.extend(reader.select(view, &needed, &Name::new(&key.name.namespace, "")).await?);
                    }
                }
                if has_written {
                    due.extend(std::mem::take(&mut waiting));
                    due.insert(key);
                } else if !self.outcomes[&key].waits.is_empty() {
                    waiting.insert(key);
                }
            }
            if due.is_empty() {
                return Ok(());
            }
        }
        bail!("the plan does not come to rest: {} keeps changing", due.first().cloned().unwrap_or_default())
    }

    /// Goes on to what happens once the deletion brake's holds are over, and returns a note about each.
    pub async fn lift_brake(&mut self, reader: &mut Reader<'_>, view: &mut View) -> Result<Vec<String>> {
        let (works, mut notes) = (&self.sandbox.cache.works, Vec::new());
        let wait = std::mem::replace(&mut *self.sandbox.brake.lock(), Brake::OFF).wait_seconds;
        let wait =
            wait.map(|wait| format!("for {}", humantime::format_duration(Duration::from_secs(wait.unsigned_abs()))));
        for cause in works.terms_after(HELD) {
            let mut held = works.find(&held_term(&cause));
            held.retain(|work| {
                self.outcomes.get_mut(&work.template).is_some_and(|it| it.braked.insert(work.cluster().into()))
            });
            let (count, wait) = (held.len(), wait.as_deref().unwrap_or("until approved"));
            notes.extend(
                (count > 0)
                    .then(|| format!("The deletion brake would hold {count} of the removals {wait}. Cause: {cause}.")),
            );
        }
        let waiting = self.outcomes.iter().filter(|(_, outcome)| !outcome.waits.is_empty()).map(|(key, _)| key.clone());
        self.run(waiting.collect(), reader, view).await.map(|()| notes)
    }

    /// Says whether it wrote anything.
    async fn pass(&mut self, key: &ObjectKey) -> Result<bool> {
        let (sandbox, mut has_written) = (self.sandbox, false);
        let (is_first, time) = (!self.outcomes.contains_key(key), self.last_toleration_expiry(key).await?);
        let mut notes = Vec::new();
        if is_first {
            let until = time::format(time);
            notes.extend(
                (time > self.now).then(|| format!("it tolerates a taint until {until}, and this is the plan for then")),
            );
            let has_tie = self.unborn.contains(key) && self.has_tie(key).await;
            notes.extend(has_tie.then(|| {
                "a tie between clusters goes by the uid that it has yet to get, and may fall another way".into()
            }));
        }
        let outcome = self.outcomes.entry(key.clone()).or_default();
        outcome.notes.extend(notes);
        sandbox.set_time(time);
        let pass = loop {
            count_quotas(sandbox, &key.name.namespace).await?;
            let mut pass = Pass::begin(sandbox, key).await?;
            let ended = pass.run_until(|stage| stage == Stage::BindingStatus).await;
            has_written |= obey_works(sandbox);
            for Removed { cluster, reason, preserve } in pass.removals.drain(..) {
                let is_evicting = pass.facts.binding.as_ref().is_some_and(|binding| binding.spec.is_leaving(&cluster));
                outcome.went_first.extend(is_evicting.then(|| cluster.clone()));
                outcome.preserved.extend(preserve.then(|| cluster.clone()));
                outcome.removals.insert(cluster, reason);
            }
            match ended {
                Ok(Some(Duration::ZERO)) => {}
                // An interpreter says Stale until a slow answer has come.
                Err(Error::Stale) => tokio::time::sleep(SLOW_ANSWER).await,
                Err(error) => bail!("cannot plan {key}: {error}"),
                Ok(_) => break pass,
            }
        };
        let progress = pass.progress;
        if is_first && progress.owner.as_ref().is_some_and(|owner| !owner.is_due) {
            outcome.notes.push("its policy is Lazy, and waits for it to change".into());
        }
        let spec = pass.facts.binding.as_ref().map(|binding| &binding.spec).filter(|spec| spec.placement.is_some());
        outcome.waits = progress.waits.iter().map(describe).collect();
        outcome.waits.extend(match progress.scheduling {
            Scheduling::Failed { reason, message } => Some((message, reason == quota::EXCEEDED)),
            Scheduling::NotOurs
                if progress.owner.is_some() && spec.is_some_and(|spec| our_placement(spec).is_none()) =>
            {
                Some(("it is not for Fairlead to schedule now".into(), false))
            }
            _ => None,
        });
        outcome.waits.extend(progress.unmet.flatten().map(|(_, message)| (message, false)));
        outcome.is_sent = progress.role != Role::Frozen;
        (outcome.owner, outcome.is_workload) = (progress.claim, progress.is_workload);
        Ok(has_written)
    }

    /// An eviction that is only put off is still part of the plan.
    async fn last_toleration_expiry(&self, key: &ObjectKey) -> Result<Seconds> {
        let is_tainted = |cluster: &String| {
            self.sandbox.cache.clusters.get(&Name::global(cluster)).is_some_and(|it| !it.spec.taints.is_empty())
        };
        if !self.sandbox.cache.binding_of(key).is_some_and(|binding| binding.edges().clusters.iter().any(is_tainted)) {
            return Ok(self.now);
        }
        self.sandbox.set_time(self.now);
        let mut pass = Pass::begin(self.sandbox, key).await?;
        pass.preview(Stage::Bind).await;
        let policy = pass.progress.owner.filter(|owner| owner.is_due).map(|owner| owner.policy);
        let Some(binding) = &pass.facts.binding else { return Ok(self.now) };
        let placement = policy.as_ref().map_or(&binding.spec.placement, |policy| &policy.object.spec.placement);
        let tolerations = placement.as_ref().map_or(&[][..], |placement| &placement.cluster_tolerations);
        let placed = pass.facts.members.iter().filter(|member| binding.spec.targets(member.name()));
        Ok(placed.filter_map(|member| eviction_time(member, tolerations, self.now)).fold(self.now, Seconds::max))
    }

    /// Whether a new template would be placed otherwise with another uid.
    async fn has_tie(&self, key: &ObjectKey) -> bool {
        let mut placements = Vec::new();
        for uid in OTHER_UIDS.map(Some).into_iter().chain([None]) {
            let Ok(mut pass) = Pass::begin(self.sandbox, key).await else { return false };
            pass.preview(Stage::Bind).await;
            if let (Lookup::Present(template), Some(uid)) = (&mut pass.facts.template, uid) {
                json::set(&mut template.body, &["metadata", "uid"], uid);
            }
            placements.extend(pass.preview(Stage::Mark).await.map(|binding| binding.spec.clusters));
        }
        placements.windows(2).any(|pair| pair[0] != pair[1])
    }
}

fn describe(wait: &Wait) -> (String, bool) {
    match wait {
        Wait::Unknown(_) | Wait::InvalidPolicy(_) | Wait::Missing(..) | Wait::Failure(_) => {
            (format!("frozen: {wait}"), true)
        }
        _ => (wait.to_string(), matches!(wait, Wait::Unrenderable { .. })),
    }
}

async fn count_quotas(sandbox: &Sandbox<'_>, namespace: &str) -> Result<()> {
    for quota in sandbox.cache.quotas.within(namespace).iter().filter(|_| !namespace.is_empty()) {
        pass::quota::count(sandbox, &quota.metadata.key()).await?;
    }
    sandbox.deliver();
    Ok(())
}

/// Stands in for the appliers: a Work that was written is applied and healthy, and one that was deleted is gone.
/// Says whether anything was written at all.
pub fn obey_works(sandbox: &Sandbox) -> bool {
    let events = sandbox.deliver();
    for event in events.iter().filter(|event| event.key.is(WORKS.group(), &WORKS.kind)) {
        let _ = sandbox.server.update(&event.key, None, |object| {
            let Ok(work) = decode::<Work>(object) else { return };
            if work.metadata.is_deleting() {
                json::remove(object, &["metadata", "finalizers"]);
            } else if work.spec.suspend_dispatching != Some(true)
                && work.status.outcome_of(work.metadata.generation).is_none()
            {
                let last = work.status.manifest_statuses.first().cloned().unwrap_or_default();
                let status = last.status.filter(|status| has_finished(&last.identifier.key(), &status.0));
                let copy = ManifestStatus { status, health: Some(Health::Healthy), identifier: last.identifier };
                object["status"] = json!(report::status(&work, vec![copy], None, None, &time::format(0)));
            }
        });
    }
    sandbox.deliver();
    !events.is_empty()
}
