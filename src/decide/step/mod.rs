//! Everything that is decided about a template. The engine, `plan`, `explain` and the simulation all call `step`.
//!
//! A pass calls it in a loop. Each call runs one stage, and says what to look up or write, or that the pass is over.

pub mod batch;
mod bind;
mod brake;
mod claim;
pub mod copies;
pub mod facts;
mod in_place;
mod lifecycle;
mod partial;
mod place;
pub mod quota;
mod removal;
pub mod rollout;
pub mod shard_label;
mod status;
pub mod wait;
mod works;

use std::{collections::BTreeMap, sync::Arc};

pub use self::works::is_costly;
use self::{
    batch::{Batch, Count, Event, Read, Removal, Write},
    facts::{Facts, Need},
    wait::Wait,
};
use super::{
    rollout::{advance::News, revision::Revision},
    schedule::{Scheduling, candidate::Alarm, fleet::Loads},
    validate::Checked,
};
use crate::api::{binding::Binding, object::Name, policy::Policy, rollout::RolloutStatus};

/// In seconds. A toleration may run for longer than any timer can.
const LONGEST_ALARM: i64 = 3600;

pub enum Step {
    /// Put the answer into the facts, and step again.
    Need(Need),
    /// Carry this out, fold the replies into the facts, and step again.
    Write(Batch),
    /// The stage had nothing to write. Step again.
    Next,
    /// The pass is over. It wants another after this many milliseconds, if nothing wakes it first.
    Rest(Option<i64>),
}

/// In the order in which a template goes through them.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Stage {
    /// Is there a template, and is the binding its own?
    #[default]
    Lifecycle,
    /// Which policy owns it?
    Claim,
    /// None does any more, so the claim's marks come off.
    Release,
    /// Only its parents want it, so its binding follows theirs.
    Follow,
    /// What do the template and its policy put in the binding?
    Bind,
    /// Which clusters get it? This writes the binding.
    Place,
    /// The claim's marks go on the template.
    Mark,
    /// Under a rollout strategy: which revision is each cluster admitted to?
    Rollout,
    /// Works are created and updated.
    Render,
    /// Evictions that have served their purpose end.
    Evictions,
    /// Works that are no longer needed are deleted.
    Remove,
    BindingStatus,
    TemplateStatus,
    /// The binding goes, and its Works with it.
    TearDown(Removal),
    /// The template is gone, and some revision of a workload still names it.
    Outlive,
    /// Shard labels that no other write has carried are put right.
    Done,
}

/// What a pass may do to the template's Works.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Role {
    /// It sends nothing. It finishes removals that the binding already records, and keeps the status true.
    #[default]
    Frozen,
    /// A policy acts on it.
    Owned,
    /// It is sent only to where its parents are.
    Dependency,
    /// A namespace that goes to every member, with no binding.
    Synced,
}

/// Since when a template has been waiting for things that it does not wait for for ever. In milliseconds.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Timers {
    status: Option<i64>,
    giving_way: Option<i64>,
    polling: Option<i64>,
    /// A fingerprint of the revision that is not recorded yet, and when it was first seen.
    edit: Option<(u64, i64)>,
    dependency: Option<i64>,
}

/// The policy that acts on a template.
pub struct Owner {
    pub policy: Arc<Checked<Policy>>,
    preempted: Option<Name>,
    /// The binding named it before this pass.
    was_holder: bool,
    /// False while a Lazy policy waits for the template to change.
    pub is_due: bool,
    /// What to note on the template, if the policy is Lazy.
    activated_for: Option<String>,
}

/// What the stages so far have decided, so that stepping again schedules and renders nothing again.
#[derive(Default)]
pub struct Progress {
    pub stage: Stage,
    pub role: Role,
    /// The policy that owns the template, whether or not it can act.
    pub claim: Option<Name>,
    /// The best policy for it, which does not own it yet if it has to wait.
    pub winner: Option<Name>,
    pub owner: Option<Owner>,
    /// Why the pass left something undone.
    pub waits: Vec<Wait>,
    /// For the next pass over this template to start from.
    pub timers: Timers,
    /// Until its timer, it need not be woken for its Works' status.
    pub ignores_status: bool,
    /// The template's replicas go into its copies.
    pub is_workload: bool,
    /// What the policy asks for and does not get, as a reason and a message. The outer None means that nobody looked.
    pub unmet: Option<Option<(&'static str, String)>>,
    /// Its binding lists the dependencies that it did, whatever the template names.
    keeps_dependencies: bool,
    /// What it runs with already counts as granted by its quotas.
    is_newly_measured: bool,
    pub scheduling: Scheduling,
    /// It has a rollout strategy.
    is_staged: bool,
    /// The revision that the hub has now.
    latest: Option<Arc<Revision>>,
    /// Its binding has the stable revision's requests, and the template has others.
    is_bound_as_stable: bool,
    has_judged_approvals: bool,
    /// A status that was sent, and what it tells.
    rollout_news: Option<(RolloutStatus, Vec<(News, String)>)>,
    has_tidied: bool,
    /// The binding with every change made but its placement.
    unplaced: Option<Binding>,
    has_followed_counts: bool,
    has_moved: bool,
    has_labelled: bool,
    /// Its pods would ask for more than a quota granted, so its Works stay as they are.
    is_over_quota: bool,
    /// A quota refused its count, and it is placed at the one that it had.
    is_placed_as_granted: bool,
    /// Every cluster that is due a Work could be sent one.
    can_send: bool,
    /// By cluster, the Works that are not up to date, and why if that is a failure.
    blocked: BTreeMap<String, Option<String>>,
    alarm: Alarm,
    revisit: Option<i64>,
    /// What the decisions so far rest on. It is read live before the next write.
    reads: Vec<Read>,
    events: Vec<Event>,
    counts: Vec<Count>,
}

/// A stage returns early for what it needs, and is run again from its start.
type Staged = Result<Step, Need>;

/// Gives a count to the Works that were sent before anything could count their replicas. It goes before each step.
pub fn count_works(facts: &mut Facts, progress: &Progress) {
    if let Some(count) = progress.unplaced.as_ref().or(facts.binding.as_ref()).and_then(|it| it.spec.replicas) {
        super::running::count_works(&mut facts.works, count);
    }
}

/// `loads` is apart from the facts because each of a burst's decisions has to see the ones before it.
pub fn step(facts: &Facts, loads: &Loads, progress: &mut Progress) -> Step {
    if facts.is_partial && !partial::may_run(progress.stage) {
        progress.stage = Stage::Done;
    }
    let stage = progress.stage;
    let mut step = run_stage(facts, loads, progress);
    if facts.is_partial && !partial::may_take(facts, stage, &step) {
        progress.stage = Stage::Done;
        return Step::Next;
    }
    if let Step::Write(batch) = &mut step {
        shard_label::add_to(facts, stage, &mut batch.writes);
    }
    step
}

fn run_stage(facts: &Facts, loads: &Loads, progress: &mut Progress) -> Step {
    let noted = [progress.reads.len(), progress.events.len(), progress.counts.len(), progress.waits.len()];
    let staged = match progress.stage {
        Stage::Lifecycle => lifecycle::begin(facts, progress),
        Stage::Claim => claim::choose(facts, progress),
        Stage::Release => claim::release(facts, progress),
        Stage::Follow => bind::follow_parents(facts, progress),
        Stage::Bind => bind::bind(facts, progress),
        Stage::Place => place::place(facts, loads, progress),
        Stage::Mark => claim::mark(facts, progress),
        Stage::Rollout => rollout::roll_out(facts, progress),
        Stage::Render => works::render(facts, progress),
        Stage::Evictions => removal::finish_evictions(facts, progress),
        Stage::Remove => removal::remove_surplus(facts, progress),
        Stage::BindingStatus => status::of_binding(facts, progress),
        Stage::TemplateStatus => status::of_template(facts, progress),
        Stage::TearDown(reason) => removal::tear_down(facts, progress, reason),
        Stage::Outlive => rollout::outlive::outlive(facts, progress),
        Stage::Done => Ok(progress.finish(facts)),
    };
    staged.unwrap_or_else(|need| {
        progress.reads.truncate(noted[0]);
        progress.events.truncate(noted[1]);
        progress.counts.truncate(noted[2]);
        progress.waits.truncate(noted[3]);
        Step::Need(need)
    })
}

impl Progress {
    /// Goes on from the binding as it is stored, to see what keeps its surplus copies.
    pub fn skip_to_removals(&mut self) {
        self.stage = Stage::Remove;
    }

    fn is_placed(&self) -> bool {
        self.scheduling.is_placed() || self.is_placed_as_granted
    }

    fn go_to(&mut self, stage: Stage) -> Staged {
        self.stage = stage;
        Ok(Step::Next)
    }

    /// Ends the stage with these writes, if there are any. Events that were noted go with them.
    fn write(&mut self, writes: Vec<Write>, then: Stage) -> Staged {
        self.write_or_warn(writes, Vec::new(), then)
    }

    /// `if_refused` are the warnings for a write that fails for good.
    fn write_or_warn(&mut self, writes: Vec<Write>, if_refused: Vec<Event>, then: Stage) -> Staged {
        if writes.is_empty() {
            return self.go_to(then);
        }
        self.stage = then;
        Ok(Step::Write(Batch { verify: std::mem::take(&mut self.reads), writes, if_refused, ..self.notices() }))
    }

    fn notices(&mut self) -> Batch {
        Batch { events: std::mem::take(&mut self.events), counts: std::mem::take(&mut self.counts), ..Batch::default() }
    }

    /// For writes that only clear the way. They wake nothing, so the pass asks for the next one.
    fn write_and_start_over(&mut self, writes: Vec<Write>) -> Staged {
        self.revisit_after(0);
        self.write(writes, Stage::Done)
    }

    fn revisit_after(&mut self, millis: i64) {
        self.revisit = Some(self.revisit.map_or(millis, |sooner| sooner.min(millis)));
    }

    /// Leaves the copies as they are, for this reason.
    fn freeze(&mut self, why: Wait) -> Staged {
        self.waits.push(why);
        self.role = Role::Frozen;
        self.go_to(Stage::Remove)
    }

    /// For how many milliseconds the template has been waiting for something that wakes nobody.
    fn polled_for(&self, facts: &Facts) -> i64 {
        self.timers.polling.map_or(0, |since| facts.now_millis - since)
    }

    fn finish(&mut self, facts: &Facts) -> Step {
        rollout::announce(facts, self);
        if !self.events.is_empty() || !self.counts.is_empty() {
            return Step::Write(self.notices());
        }
        if let Some(batch) =
            (!std::mem::replace(&mut self.has_tidied, true)).then(|| rollout::leftovers::of(facts)).flatten()
        {
            return Step::Write(batch);
        }
        // Last, so that a label which the hub refuses holds up nothing else.
        if !facts.is_partial && !std::mem::replace(&mut self.has_labelled, true) {
            let writes = shard_label::left_to_write(facts);
            if !writes.is_empty() {
                let warning = batch::About::Template.warning(shard_label::REFUSED, "cannot change its shard label: ");
                return Step::Write(Batch { writes, if_refused: vec![warning], is_optional: true, ..Batch::default() });
            }
        }
        if self.waits.iter().any(Wait::is_polled) {
            self.revisit_after((self.polled_for(facts) / 2).clamp(20, 5000));
            self.timers.polling.get_or_insert(facts.now_millis);
        } else {
            self.timers.polling = None;
        }
        if let Some(time) = self.alarm.0 {
            self.revisit_after(1000 * time.saturating_sub(facts.now()).clamp(1, LONGEST_ALARM));
        }
        if facts.binding.is_none() {
            self.timers = Timers { polling: self.timers.polling, ..Timers::default() };
        }
        Step::Rest(self.revisit)
    }
}
