//! How soon and how fast a FederatedHPA follows its metrics.

use serde::{Deserialize, Serialize};

use super::proposal::Tolerance;
use crate::api::{
    autoscaling::{Behavior, PolicyType, ScalingPolicy, ScalingRules, SelectPolicy},
    time::Seconds,
};

/// In seconds.
const DEFAULT_DOWN_WINDOW: i32 = 300;
const DEFAULT_PERIOD: i32 = 15;

/// On a FederatedHPA. A stored format.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct History {
    /// What the metrics ask for. It holds until it is replaced, so that a steady load writes nothing.
    recommended: Option<i32>,
    /// What they asked for before, each with the time until which it held.
    earlier: Vec<(Seconds, i32)>,
    /// When the count was changed, and by how much.
    changes: Vec<(Seconds, i32)>,
}

pub struct Rules {
    up: ScalingRules,
    down: ScalingRules,
    /// Without a `behavior`, Kubernetes doubles a count, or goes to 4.
    is_unset: bool,
}

impl Rules {
    pub fn of(behavior: Option<&Behavior>) -> Self {
        let Behavior { scale_up, scale_down } = behavior.cloned().unwrap_or_default();
        let (mut up, mut down) = (scale_up.unwrap_or_default(), scale_down.unwrap_or_default());
        let policy = |type_, value| ScalingPolicy { type_, value, period_seconds: DEFAULT_PERIOD };
        if up.policies.is_empty() {
            up.policies.push(policy(PolicyType::Percent, 100));
            up.policies.extend(behavior.map(|_| policy(PolicyType::Pods, 4)));
        }
        if down.policies.is_empty() {
            down.policies.push(policy(PolicyType::Percent, 100));
        }
        down.stabilization_window_seconds.get_or_insert(DEFAULT_DOWN_WINDOW);
        Self { up, down, is_unset: behavior.is_none() }
    }

    pub fn tolerance(&self) -> Tolerance {
        let of =
            |rules: &ScalingRules| rules.tolerance.as_ref().and_then(|it| it.millis()).unwrap_or(100) as f64 / 1000.0;
        1.0 - of(&self.down)..=1.0 + of(&self.up)
    }

    fn windows(&self) -> [Seconds; 2] {
        [&self.up, &self.down].map(|rules| rules.stabilization_window_seconds.unwrap_or(0).into())
    }

    fn periods(&self) -> impl Iterator<Item = Seconds> {
        self.up.policies.iter().chain(&self.down.policies).map(|policy| policy.period_seconds.into())
    }
}

impl History {
    /// The first recommendation is the count that was found, so that nothing is cut before a whole window has passed.
    pub fn recommend(&mut self, count: i32, current: i32, rules: &Rules, now: Seconds) {
        let before = self.recommended.replace(count).unwrap_or(current);
        if before != count {
            let longest = rules.windows().into_iter().max().unwrap_or(0);
            self.earlier.retain(|(until, earlier)| until.saturating_add(longest) > now && *earlier != before);
            self.earlier.push((now, before));
        }
    }

    pub fn note_change(&mut self, by: i32, rules: &Rules, now: Seconds) {
        let longest = rules.periods().max().unwrap_or(0);
        self.changes.retain(|(at, _)| at.saturating_add(longest) > now);
        self.changes.push((now, by));
    }

    /// The count rises to the lowest recommendation of one window, and falls to the highest of the other.
    pub fn stabilized(&self, current: i32, rules: &Rules, now: Seconds) -> i32 {
        let within = |window: Seconds| {
            let held = self.earlier.iter().filter(move |(until, _)| until.saturating_add(window) > now);
            held.map(|(_, count)| *count).chain(self.recommended)
        };
        let [up, down] = rules.windows();
        current.max(within(up).min().unwrap_or(current)).min(within(down).max().unwrap_or(current))
    }

    /// The lowest and the highest count that the policies allow now.
    pub fn reach(&self, current: i32, rules: &Rules, now: Seconds) -> [i64; 2] {
        let current = i64::from(current);
        let furthest = |of: &ScalingRules, sign: i64| {
            let each = of.policies.iter().map(|policy| {
                let recent =
                    self.changes.iter().filter(|(at, _)| at.saturating_add(policy.period_seconds.into()) > now);
                let (start, value) =
                    (current - recent.map(|(_, by)| i64::from(*by)).sum::<i64>(), i64::from(policy.value));
                let by_percent = start as f64 * (1.0 + (sign * value) as f64 / 100.0);
                match policy.type_ {
                    PolicyType::Pods => start + sign * value,
                    PolicyType::Percent if sign > 0 => by_percent.ceil() as i64,
                    PolicyType::Percent => by_percent as i64,
                }
            });
            let steps = each.map(|limit| limit.saturating_sub(current).saturating_mul(sign).clamp(0, i32::MAX.into()));
            let step = match of.select_policy.unwrap_or_default() {
                SelectPolicy::Max => steps.max(),
                SelectPolicy::Min => steps.min(),
                SelectPolicy::Disabled => None,
            };
            current + sign * step.unwrap_or(0)
        };
        [furthest(&rules.down, -1), furthest(&rules.up, 1).max(if rules.is_unset { 4 } else { 0 })]
    }

    /// When the next recommendation or change leaves a window or a period.
    pub fn next_expiry(&self, rules: &Rules, now: Seconds) -> Option<Seconds> {
        let of_windows = self.earlier.iter().flat_map(|(until, _)| rules.windows().map(|it| until.saturating_add(it)));
        let of_periods = self.changes.iter().flat_map(|(at, _)| rules.periods().map(|it| at.saturating_add(it)));
        of_windows.chain(of_periods).filter(|time| *time > now).min()
    }
}
