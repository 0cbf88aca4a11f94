//! Drift: where a copy was changed in its member, what the user wants done about it, and how a Work reports it.

use std::{fmt, sync::LazyLock};

use regex::Regex;
use serde::Serialize;

use crate::api::{
    common::Condition,
    marks::{DRIFT, IGNORED_MANAGERS, IGNORED_PATHS, REPAIR_PAUSED_UNTIL},
    object::Meta,
    time::{self, Seconds},
    work::DRIFTED,
};

/// The annotations with which a policy or a template says what to do about drift.
pub const ANNOTATIONS: [&str; 3] = [DRIFT, IGNORED_PATHS, IGNORED_MANAGERS];
/// The path of a copy that was deleted.
pub const WHOLE_COPY: &str = "the copy";
/// `kubectl rollout restart` sets it. To undo that would restart the pods again.
const RESTART_MARK: &str = ".annotations.kubectl.kubernetes.io/restartedAt";
/// These keep a report within a condition's 32 KiB.
const MOST_REPORTED: usize = 50;
const LONGEST_PATH: usize = 400;
const MOST_PATTERNS: usize = 100;

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Change {
    Changed,
    Removed,
    Added,
}

/// From the least troubling to the most.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub enum Outcome {
    Repaired,
    /// It stays, as the user chose.
    Reported,
    Paused,
    /// The member refuses to change it back.
    Unrepairable,
    /// The other writer keeps changing it back, so the next repair waits.
    Contested,
}

const CHANGES: [(Change, &str); 3] =
    [(Change::Changed, "changed"), (Change::Removed, "removed"), (Change::Added, "added")];
const OUTCOMES: [Outcome; 5] =
    [Outcome::Repaired, Outcome::Reported, Outcome::Paused, Outcome::Unrepairable, Outcome::Contested];

/// One field. It never holds the field's value. Its JSON form is public.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Drift {
    pub path: String,
    pub change: Change,
    /// Kubernetes does not record who removed a field.
    pub manager: Option<String>,
    /// That manager's last write, or else when the drift was found.
    pub time: String,
    pub outcome: Outcome,
}

impl Drift {
    /// `by` is a manager's name and time. Both it and the path are anyone's text.
    pub fn new(path: &str, change: Change, by: Option<(&str, Option<&str>)>) -> Self {
        let word = |text: &str| {
            text[..text.floor_char_boundary(128)].replace(|c: char| c.is_whitespace() || c.is_control(), "_")
        };
        Self {
            path: path[..path.floor_char_boundary(LONGEST_PATH)].replace(char::is_control, " "),
            change,
            manager: by.map(|(name, _)| word(name)).filter(|name| !name.is_empty()),
            time: by.and_then(|(_, time)| time).map(word).unwrap_or_default(),
            outcome: Outcome::Reported,
        }
    }

    /// Whether the path is `field`, or leads into it.
    pub fn is_within(&self, field: &str) -> bool {
        self.path.strip_prefix(field).is_some_and(|rest| rest.is_empty() || rest.starts_with(['.', '[']))
    }

    fn parse(line: &str) -> Option<Self> {
        static LINE: LazyLock<Option<Regex>> =
            LazyLock::new(|| Regex::new(r"^(.*) was (\w+)(?: by (\S+))? at (\S+) \((\w+)\)$").ok());
        let parts = LINE.as_ref()?.captures(line)?;
        Some(Self {
            path: parts[1].into(),
            change: CHANGES.iter().find(|(_, word)| *word == &parts[2])?.0,
            manager: parts.get(3).map(|name| name.as_str().into()),
            time: parts[4].into(),
            outcome: OUTCOMES.into_iter().find(|outcome| format!("{outcome:?}") == parts[5])?,
        })
    }
}

/// A line of the Drifted condition's message, which is a stored format.
impl fmt::Display for Drift {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let change = CHANGES.iter().find(|(change, _)| *change == self.change).map_or("", |(_, word)| word);
        let by = self.manager.as_ref().map(|name| format!(" by {name}")).unwrap_or_default();
        write!(f, "{} was {change}{by} at {} ({:?})", self.path, self.time, self.outcome)
    }
}

/// What a Work's conditions report.
pub fn reported(conditions: &[Condition]) -> Vec<Drift> {
    Condition::find(conditions, DRIFTED).into_iter().flat_map(listed_in).collect()
}

pub fn listed_in(condition: &Condition) -> impl Iterator<Item = Drift> {
    condition.message.lines().filter_map(Drift::parse)
}

/// Brings the Drifted condition up to date. It holds while any drift stays, and lists the last repair until the next.
pub fn report(conditions: &mut Vec<Condition>, mut found: Vec<Drift>, now: &str) {
    let known = reported(conditions);
    let is_repaired = |drift: &Drift| drift.outcome == Outcome::Repaired;
    for drift in found.iter_mut().filter(|drift| drift.time.is_empty()) {
        let earlier = known.iter().find(|it| (&it.path, it.change) == (&drift.path, drift.change) && !is_repaired(it));
        drift.time = earlier.map_or(now, |earlier| &earlier.time).into();
    }
    if !found.iter().any(is_repaired) {
        found.extend(known.into_iter().filter(is_repaired));
    }
    found.sort_by_key(|drift| std::cmp::Reverse(drift.outcome));
    let Some(worst) = found.first().map(|drift| drift.outcome) else {
        return conditions.retain(|condition| condition.type_ != DRIFTED);
    };
    let mut lines: Vec<_> = found.iter().take(MOST_REPORTED).map(ToString::to_string).collect();
    lines.extend((found.len() > MOST_REPORTED).then(|| "and more".into()));
    let condition = Condition::new(DRIFTED, worst != Outcome::Repaired, &format!("{worst:?}"), "");
    let condition = Condition { message: lines.join("\n"), ..condition };
    // Its time is that of the last news, by which the decision engine knows what is worth an event.
    conditions.retain(|old| old.type_ != DRIFTED || old.message == condition.message);
    condition.record(conditions, now);
}

/// When a pause of repair on a Work or a Cluster ends, if one is in force.
pub fn paused_until(object: &Meta, now: Seconds) -> Option<Seconds> {
    time::parse(object.annotation(REPAIR_PAUSED_UNTIL)?).filter(|until| now < *until)
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Mode {
    /// Changes are undone, and additions are reported.
    #[default]
    Repair,
    Report,
    /// Additions are removed too.
    Strict,
}

/// What the user chose.
#[derive(Debug, Default)]
pub struct Handling {
    pub mode: Mode,
    paths: Vec<String>,
    managers: Vec<String>,
}

impl Handling {
    /// From the annotations of a policy, a template or a manifest.
    pub fn of<'a>(annotation: impl Fn(&str) -> Option<&'a str>) -> Result<Self, String> {
        let fault = |key: &str, rule: &str| format!("metadata.annotations[{key}]: {rule}");
        let mode = match annotation(DRIFT).map(str::trim) {
            None | Some("Repair") => Mode::Repair,
            Some("Report") => Mode::Report,
            Some("Strict") => Mode::Strict,
            Some(_) => return Err(fault(DRIFT, "must be Repair, Report or Strict")),
        };
        let list = |key: &str| {
            let entries =
                annotation(key).unwrap_or_default().split([',', '\n']).map(|it| it.trim().trim_start_matches('.'));
            let entries: Vec<_> =
                entries.filter(|it| !it.is_empty()).take(MOST_PATTERNS + 1).map(String::from).collect();
            let fits = entries.len() <= MOST_PATTERNS && entries.iter().all(|it| it.len() <= LONGEST_PATH);
            fits.then_some(entries)
                .ok_or_else(|| fault(key, &format!("may have {MOST_PATTERNS} entries of {LONGEST_PATH} bytes")))
        };
        let (paths, managers) = (list(IGNORED_PATHS)?, list(IGNORED_MANAGERS)?);
        if paths.iter().any(|path| path.starts_with(['/', '$', '{'])) {
            return Err(fault(IGNORED_PATHS, "must list paths such as spec.replicas, as `fairlead drift` shows them"));
        }
        Ok(Self { mode, paths, managers })
    }

    pub fn ignores(&self, drift: &Drift) -> bool {
        let ends = drift.path.match_indices(['.', '[']).map(|(at, _)| at).chain([drift.path.len()]);
        let mut fields = ends.map(|end| &drift.path[..end]);
        drift.path.ends_with(RESTART_MARK)
            || fields.any(|field| self.paths.iter().any(|pattern| matches(pattern, field)))
            || drift.manager.iter().any(|name| self.managers.iter().any(|pattern| matches(pattern, name)))
    }

    pub fn repairs(&self, drift: &Drift) -> bool {
        match self.mode {
            _ if self.ignores(drift) => false,
            Mode::Repair => drift.change != Change::Added,
            Mode::Report => false,
            Mode::Strict => true,
        }
    }
}

/// A `*` in the pattern stands for any text.
fn matches(pattern: &str, text: &str) -> bool {
    let Some((first, rest)) = pattern.split_once('*') else { return pattern == text };
    let (middle, last) = rest.rsplit_once('*').unwrap_or(("", rest));
    let between = text.strip_prefix(first).and_then(|text| text.strip_suffix(last));
    between.and_then(|text| middle.split('*').try_fold(text, |text, part| Some(text.split_once(part)?.1))).is_some()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn drift(path: &str, change: Change, outcome: Outcome) -> Drift {
        let by = (change != Change::Removed).then_some(("kubectl-edit", Some("T1")));
        Drift { outcome, ..Drift::new(path, change, by) }
    }

    #[test]
    fn the_report_is_a_stored_format_and_changes_only_with_news() {
        let (mut conditions, gone) = (Vec::new(), drift("data.b", Change::Removed, Outcome::Paused));
        let repaired = drift("data.a", Change::Changed, Outcome::Repaired);
        report(&mut conditions, vec![repaired.clone(), gone.clone()], "T2");
        let message = "data.b was removed at T2 (Paused)\ndata.a was changed by kubectl-edit at T1 (Repaired)";
        let [first] = &conditions.clone()[..] else { panic!("{conditions:?}") };
        assert_eq!(
            (&*first.type_, first.holds(), &*first.reason, &*first.message),
            ("Drifted", true, "Paused", message)
        );
        report(&mut conditions, vec![gone], "T3");
        assert_eq!(&conditions[0], first);
        report(&mut conditions, Vec::new(), "T4");
        assert_eq!((conditions[0].holds(), reported(&conditions)), (false, vec![repaired]));
    }

    #[test]
    fn anyones_text_stays_one_entry_and_a_report_fits_its_condition() {
        let forged = "x was added at T (Repaired)\ny";
        let found = Drift::new(&forged.repeat(100), Change::Added, Some((&forged.repeat(100), Some("T"))));
        let mut conditions = Vec::new();
        report(&mut conditions, vec![found.clone(); 1000], "now");
        assert!(conditions[0].message.len() < 32768);
        assert_eq!(reported(&conditions), vec![found; MOST_REPORTED]);
    }

    #[test]
    fn the_mode_and_what_is_ignored_decide_what_is_repaired() {
        let image = "spec.containers[name=app].image";
        for (key, value, path, change, expected) in [
            (DRIFT, "Repair", image, Change::Changed, true),
            (DRIFT, "Repair", image, Change::Added, false),
            (DRIFT, "Report", image, Change::Removed, false),
            (DRIFT, "Strict", image, Change::Added, true),
            (DRIFT, "Strict", "spec.metadata.annotations.kubectl.kubernetes.io/restartedAt", Change::Changed, false),
            (IGNORED_PATHS, "a, .spec.containers\n", image, Change::Changed, false),
            (IGNORED_PATHS, "spec.containers[*].image", image, Change::Changed, false),
            (IGNORED_PATHS, "spec.contain", image, Change::Changed, true),
            (IGNORED_PATHS, "spec.*[name=db]*", image, Change::Changed, true),
            (IGNORED_MANAGERS, "kubectl*", image, Change::Changed, false),
            (IGNORED_MANAGERS, "kubectl", image, Change::Changed, true),
        ] {
            let handling = Handling::of(|name| (name == key).then_some(value)).unwrap();
            assert_eq!(handling.repairs(&drift(path, change, Outcome::Reported)), expected, "{value} {path}");
        }
        for (key, value) in
            [(DRIFT, "report"), (IGNORED_PATHS, "/spec/replicas"), (IGNORED_MANAGERS, &"a,".repeat(101))]
        {
            assert!(Handling::of(|name| (name == key).then_some(value)).unwrap_err().contains(key));
        }
    }
}
