//! A rollout's next status. That status alone says which revision each cluster is to run.

use std::collections::{BTreeSet, HashSet};

use super::stages::{self, some_of};
use crate::api::{
    cluster::Cluster,
    common::abridge,
    names::digest,
    rollout::{
        Action, Observed, OnFailure, Outcome, Phase, RevisionRecord, RolloutSpec, RolloutStatus, Soak, StageSpec,
        StrategySpec,
    },
    time::{self, Seconds},
};

/// How many revisions are kept beyond those in use.
const HISTORY: usize = 2;
/// How many that nothing is to run are taken to have pods left, however long the copies take to settle.
const MOST_LINGERING: usize = 8;

/// What the hub has now.
pub enum Latest {
    Is {
        revision: RevisionRecord,
        observed: Observed,
    },
    /// It changed a moment ago, and more of the same edit may follow.
    Changing,
    Fault(String),
}

/// A cluster that the workload is placed on.
pub struct Placed<'a> {
    pub cluster: &'a Cluster,
    /// It is ready, and dispatch to it is not suspended.
    pub is_reachable: bool,
    /// The revision that is healthy there, and a text that changes with each flap.
    pub healthy: Option<(&'a str, String)>,
}

pub struct Situation<'a> {
    pub now: Seconds,
    pub spec: &'a RolloutSpec,
    /// The error says why there is none to follow.
    pub strategy: Result<&'a StrategySpec, String>,
    pub latest: Latest,
    pub placed: Vec<Placed<'a>>,
    /// Every cluster that has a Work, with its revision.
    pub sent: Vec<(&'a str, Option<&'a str>)>,
    /// No copy can have pods from an earlier manifest.
    pub is_settled: bool,
    /// The stages that have an approval for the attempt in the old status.
    pub approved: BTreeSet<&'a str>,
    pub may_abort_by_itself: bool,
}

/// Something that has just happened to the rollout.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum News {
    StageStarted,
    AwaitingApproval,
    Completed,
    Failed,
    Aborted,
}

#[derive(Default)]
pub struct Advance {
    pub status: RolloutStatus,
    pub news: Vec<(News, String)>,
    /// When a soak ends or a deadline passes.
    pub alarm: Option<Seconds>,
    /// The clusters on whose health, or lack of it, the new status rests.
    pub witnesses: Vec<String>,
}

pub fn advance(before: &RolloutStatus, it: &Situation) -> Advance {
    let mut next = Advance { status: before.clone(), ..Advance::default() };
    let known: HashSet<_> = it.placed.iter().map(Placed::name).chain(it.sent.iter().map(|(name, _)| *name)).collect();
    next.status.revisions.iter_mut().for_each(|revision| revision.clusters.retain(|name| known.contains(&**name)));
    next.take_edit(it);
    next.take_request(it);
    match (&it.latest, &it.strategy, next.status.active()) {
        (Latest::Fault(fault), ..) => next.say(Phase::Blocked, format!("edits are held: {fault}")),
        (_, Err(why), Some(_)) => next.say(Phase::Blocked, format!("the edit is held: {why}")),
        (Latest::Changing, _, Some(_)) => {}
        (_, Ok(strategy), Some(target)) => {
            let (target, is_same_attempt) = (target.name.clone(), before.attempt == next.status.attempt);
            next.go_through(strategy, &target, |stage| is_same_attempt && it.approved.contains(stage), it);
        }
        (.., None) => {}
    }
    if next.status.active().is_none() && !matches!(it.latest, Latest::Fault(_)) {
        next.rest(it);
    }
    next.retire(it);
    let latest = next.status.latest();
    let has_latest = |placed: &&Placed| next.status.revision_for(placed.name()).map(|it| &*it.name) == latest;
    next.status.admitted = Some(format!("{}/{}", it.placed.iter().filter(has_latest).count(), it.placed.len()));
    next
}

impl Placed<'_> {
    fn name(&self) -> &str {
        &self.cluster.metadata.name
    }
}

fn names<'a>(clusters: &[&'a Placed]) -> Vec<&'a str> {
    clusters.iter().map(|placed| placed.name()).collect()
}

impl Advance {
    fn say(&mut self, phase: Phase, message: impl AsRef<str>) {
        (self.status.phase, self.status.message) = (Some(phase), Some(abridge(message.as_ref())));
    }

    fn tell(&mut self, news: News, message: String) {
        let (target, attempt) = (self.status.target.as_deref().unwrap_or_default(), self.status.attempt.unwrap_or(0));
        self.news.push((news, format!("revision {target} (rollout {attempt}) {message}")));
    }

    /// Only the target can lack an outcome.
    fn end(&mut self, outcome: Outcome) {
        self.status.revisions.iter_mut().for_each(|revision| _ = revision.outcome.get_or_insert(outcome));
        (self.status.waiting_since, self.status.soak) = (None, None);
        if outcome != Outcome::Replaced {
            self.status.revisions.iter_mut().for_each(|revision| revision.clusters.clear());
        }
    }

    /// Clusters keep what they were admitted to, until their stage comes round again.
    fn begin(&mut self, mut target: RevisionRecord) {
        self.end(Outcome::Replaced);
        let status = &mut self.status;
        if let Some(index) = status.revisions.iter().position(|known| known.name == target.name) {
            target.clusters = status.revisions.remove(index).clusters;
        }
        (status.target, status.attempt) = (Some(target.name.clone()), Some(status.attempt.unwrap_or(0) + 1));
        (status.stage, status.passed_stages, status.failure, status.trace_parent) = Default::default();
        status.revisions.push(RevisionRecord { outcome: None, retired: None, ..target });
        self.say(Phase::Progressing, "it begins from the first stage");
    }

    fn abort(&mut self, why: String) {
        self.tell(News::Aborted, format!("is aborted: {why}"));
        self.end(Outcome::Aborted);
        self.status.failure = Some(abridge(&why));
    }

    fn take_edit(&mut self, it: &Situation) {
        let Latest::Is { revision, observed } = &it.latest else { return };
        self.status.observed = Some(observed.clone());
        if self.status.stable.as_ref() == Some(&revision.name) {
            if self.status.active().is_some() {
                self.abort("the hub has the stable revision again".into());
            }
            self.status.target = None;
        } else if self.status.target.as_ref() != Some(&revision.name) {
            self.begin(revision.clone());
        }
    }

    fn take_request(&mut self, it: &Situation) {
        let is_new = |id: &String| self.status.handled_request.as_ref() != Some(id);
        let Some(request) = it.spec.request.as_ref().filter(|request| is_new(&request.id)) else { return };
        self.status.handled_request = Some(request.id.clone());
        let target = self.status.target.as_ref().filter(|target| **target == request.revision);
        let Some(target) = target.and_then(|target| self.status.revision(target)).cloned() else { return };
        match (request.action, target.outcome, &self.status.failure) {
            (Action::Abort, None, _) => self.abort("a user asked for it".into()),
            (Action::Retry, _, Some(_)) => self.begin(RevisionRecord { seen_at: time::format(it.now), ..target }),
            (Action::Resume, None, Some(_)) => (self.status.failure, self.status.waiting_since) = (None, None),
            _ => {}
        }
    }

    /// For when no rollout is under way.
    fn rest(&mut self, it: &Situation) {
        let status = &mut self.status;
        if status.target.is_none() {
            (status.stage, status.passed_stages, status.failure) = Default::default();
        }
        match (status.failure.clone(), &status.stable, &it.strategy) {
            (Some(why), Some(_), _) => {
                self.say(Phase::Aborted, format!("{why}; every cluster gets the stable revision"))
            }
            (Some(why), None, _) => self.say(Phase::Aborted, format!("{why}; there is no stable revision to restore")),
            (None, _, Ok(_)) if it.placed.is_empty() => {
                self.say(Phase::Complete, "it is rolled out with its workloads")
            }
            (None, _, Ok(_)) => self.say(Phase::Complete, "the latest revision is the stable one"),
            (None, _, Err(why)) => self.say(Phase::Complete, format!("the next edit will be held: {why}")),
        }
    }

    /// Takes the target as far as it may go now.
    fn go_through(
        &mut self,
        strategy: &StrategySpec,
        target: &str,
        is_approved: impl Fn(&str) -> bool,
        it: &Situation,
    ) {
        if let Some(why) = self.status.failure.clone() {
            return self.say(Phase::Failed, why);
        }
        if it.spec.paused == Some(true) {
            (self.status.waiting_since, self.status.soak) = (None, None);
            return self.say(Phase::Paused, "a user has paused it");
        }
        let admitted: HashSet<_> = self.status.active().into_iter().flat_map(|it| it.clusters.clone()).collect();
        // An earlier stage's clusters go on counting, so a canary that falls ill late still stops the rollout.
        let (mut healthy, mut unhealthy) = (Vec::new(), Vec::new());
        for (stage, clusters) in stages::group(strategy, &it.placed, |placed| placed.cluster) {
            let most = stage.max_concurrent.as_ref().and_then(|most| most.of(clusters.len()));
            let reachable = clusters.iter().copied().filter(|placed| placed.is_reachable);
            let (sent, mut wave): (Vec<_>, Vec<_>) = reachable.partition(|placed| admitted.contains(placed.name()));
            for placed in &sent {
                let is_healthy = placed.healthy.as_ref().is_some_and(|(revision, _)| *revision == target);
                if is_healthy { &mut healthy } else { &mut unhealthy }.push(*placed);
            }
            wave.truncate(if unhealthy.is_empty() { most.unwrap_or(usize::MAX) } else { 0 });
            if self.status.passed_stages.contains(&stage.name) {
                // These were out of reach, or have just joined.
                self.admit(&wave, &healthy);
                unhealthy.extend(wave);
                continue;
            }

            let name = &stage.name;
            let earlier = self.status.stage.replace(name.clone());
            if earlier.as_ref() != Some(name) {
                (self.status.waiting_since, self.status.soak) = (None, None);
            }
            // A canary that was evicted, perhaps for this revision's fault, has proved nothing.
            if let Some(lost) = earlier.filter(|earlier| self.is_left_unproven(strategy, earlier, name)) {
                return self.fail(format!("stage {lost} lost its clusters before it passed"), strategy.on_failure, it);
            }
            if stage.approval == Some(true) && !is_approved(name) {
                if self.status.phase != Some(Phase::AwaitingApproval) {
                    self.tell(News::AwaitingApproval, format!("needs an approval for stage {name}"));
                }
                (self.status.waiting_since, self.status.soak) = (None, None);
                return self.say(Phase::AwaitingApproval, format!("stage {name} needs an approval"));
            }
            let has_begun = clusters.iter().any(|placed| admitted.contains(placed.name()));
            if !wave.is_empty() && !has_begun {
                self.tell(News::StageStarted, format!("begins stage {name}, in {}", some_of(&names(&clusters))));
            }
            if !wave.is_empty() || !unhealthy.is_empty() || sent.is_empty() {
                self.admit(&wave, &healthy);
                let is_timed = has_begun || !wave.is_empty() || !unhealthy.is_empty();
                let is_overdue = is_timed && self.run_deadline(stage, it.now) && wave.is_empty();
                return match is_overdue {
                    true => self.miss_deadline(stage, &unhealthy, strategy.on_failure, it),
                    false if is_timed => self.say(Phase::Progressing, format!("stage {name} waits for healthy copies")),
                    false => self.say(Phase::Progressing, format!("stage {name} has no cluster in reach")),
                };
            }
            if !self.soak(stage, &healthy, it.now) {
                return;
            }
            self.status.passed_stages.push(name.clone());
            self.call_as_witnesses(&healthy);
            self.say(Phase::Progressing, format!("stage {name} has passed"));
        }
        self.tell(News::Completed, "has passed every stage, and is the stable one".into());
        self.end(Outcome::Released);
        self.status.stable = self.status.target.take();
    }

    /// Whether going from one stage to another would pass over one that has begun.
    fn is_left_unproven(&self, strategy: &StrategySpec, from: &String, to: &str) -> bool {
        let mut before = strategy.stages.iter().take_while(|stage| stage.name != to);
        self.status.phase != Some(Phase::AwaitingApproval)
            && !self.status.passed_stages.contains(from)
            && before.any(|stage| stage.name == *from)
    }

    fn call_as_witnesses(&mut self, clusters: &[&Placed]) {
        self.witnesses = clusters.iter().rev().map(|placed| placed.name().into()).collect();
    }

    fn admit(&mut self, wave: &[&Placed], healthy: &[&Placed]) {
        if wave.is_empty() {
            return;
        }
        let wave: BTreeSet<_> = names(wave).into_iter().collect();
        for revision in &mut self.status.revisions {
            revision.clusters.retain(|name| !wave.contains(&**name));
            if revision.outcome.is_none() {
                revision.clusters.extend(wave.iter().map(ToString::to_string));
            }
        }
        self.call_as_witnesses(healthy);
    }

    /// Says whether the stage's deadline has passed. The time that it has spent soaking does not count.
    fn run_deadline(&mut self, stage: &StageSpec, now: Seconds) -> bool {
        let soaked = self.status.soak.take().and_then(|soak| time::parse(&soak.since)).map_or(0, |since| now - since);
        let since = self.status.waiting_since.as_deref().and_then(time::parse).map_or(now, |it| it + soaked.max(0));
        self.status.waiting_since = Some(time::format(since));
        let deadline = stage.deadline_seconds.map(|seconds| since + i64::from(seconds));
        self.alarm = deadline.filter(|deadline| now <= *deadline).map(|deadline| deadline + 1);
        deadline.is_some_and(|deadline| now > deadline)
    }

    /// Says whether the soak is over. Times have whole seconds, so it ends a second late and never early.
    fn soak(&mut self, stage: &StageSpec, healthy: &[&Placed], now: Seconds) -> bool {
        let Some(seconds) = stage.soak_seconds.filter(|seconds| *seconds > 0) else { return true };
        let mut reports: Vec<_> = healthy.iter().map(|placed| (placed.name(), &placed.healthy)).collect();
        reports.sort();
        let health = digest(serde_json::json!(reports).to_string().as_bytes());
        let since = self.status.soak.as_ref().filter(|soak| soak.health == health);
        let since = since.and_then(|soak| time::parse(&soak.since)).unwrap_or_else(|| {
            self.run_deadline(stage, now);
            self.status.soak = Some(Soak { since: time::format(now), health });
            now
        });
        let end = since + i64::from(seconds) + 1;
        if now < end {
            self.alarm = Some(end);
            self.say(Phase::Soaking, format!("stage {} soaks until {}", stage.name, time::format(end)));
        }
        now >= end
    }

    fn miss_deadline(&mut self, stage: &StageSpec, unhealthy: &[&Placed], on_failure: OnFailure, it: &Situation) {
        let cause = match unhealthy {
            [] => "none of its clusters is in reach".into(),
            _ => format!("not healthy in {}", some_of(&names(unhealthy))),
        };
        self.call_as_witnesses(unhealthy);
        self.fail(format!("stage {} missed its deadline: {cause}", stage.name), on_failure, it);
    }

    fn fail(&mut self, why: String, on_failure: OnFailure, it: &Situation) {
        if on_failure == OnFailure::Abort && it.may_abort_by_itself {
            return self.abort(why);
        }
        self.tell(News::Failed, format!("has stopped: {why}"));
        self.say(Phase::Failed, &why);
        self.status.failure = Some(abridge(&why));
    }

    /// Lets go of the revisions that nothing runs, and forgets all but the newest of those.
    fn retire(&mut self, it: &Situation) {
        let status = &mut self.status;
        let on_works: HashSet<_> = it.sent.iter().filter_map(|(_, revision)| *revision).collect();
        let (mut lingering, mut remembered) = (0, 0);
        status.revisions.reverse();
        status.revisions.retain_mut(|revision| {
            let is = |name: &Option<String>| name.as_ref() == Some(&revision.name);
            let is_used = revision.outcome.is_none()
                || is(&status.stable)
                || !revision.clusters.is_empty()
                || on_works.contains(&*revision.name);
            let is_target = is(&status.target);
            lingering += usize::from(!is_used && !revision.is_retired());
            let is_over = revision.is_retired() || it.is_settled || lingering > MOST_LINGERING;
            revision.retired = (!is_used && is_over).then_some(true);
            remembered += usize::from(revision.is_retired() && !is_target);
            !revision.is_retired() || is_target || remembered <= HISTORY
        });
        status.revisions.reverse();
    }
}
