//! Whether a copy of a custom kind works: by the signs of a known kind, or else by the kstatus conventions.

use serde_json::Value;

use super::{
    Note,
    known::{self, Known},
    pointers,
};
use crate::{
    api::{
        common::Health,
        json::{self, condition, items, number},
        marks::TEMPLATE_GENERATION,
    },
    decide::interpret::group_and_kind,
};

/// In a copy's reported status: the generation of the template that its controller has seen.
pub const GENERATION: &str = "fairlead.dev/generation";

/// Some kinds give it as text, and some only in their conditions.
pub(super) fn observed_generation(status: &Value) -> Option<i64> {
    let of = |part: &Value| {
        let observed = &part["observedGeneration"];
        observed.as_i64().or_else(|| observed.as_str()?.parse().ok())
    };
    of(status).or_else(|| items(&status["conditions"]).iter().filter_map(of).max())
}

fn known_of(copy: &Value) -> Option<&'static Known> {
    let (group, kind) = group_and_kind(copy);
    known::find(group, kind)
}

fn is_outdated(copy: &Value, note: &Note) -> bool {
    let is_reliable = !note.has_inline_status && known_of(copy).is_none_or(|known| !known.ignores_generation);
    is_reliable && observed_generation(&copy["status"]).is_some_and(|it| it < number(&copy["metadata"]["generation"]))
}

pub fn generation_to_report(copy: &Value, note: &Note) -> Option<i64> {
    observed_generation(&copy["status"]).filter(|_| super::may_be_custom(group_and_kind(copy).0))?;
    json::annotation(copy, TEMPLATE_GENERATION)?.parse().ok().filter(|_| !is_outdated(copy, note))
}

/// With why, unless it is healthy. Silence is Unknown, so that it neither ends a move nor starts a failover.
pub fn judge(copy: &Value, note: &Note) -> (Health, Option<String>) {
    let (spec, status, blank) = (&copy["spec"], &copy["status"], Known::default());
    let known = known_of(copy).unwrap_or(&blank);
    let shows_health = known.healthy.shown(spec, status).is_some();
    // A schema may give observedGeneration a default, which no controller wrote.
    let is_default = |(field, value): (&String, &Value)| field == "observedGeneration" && number(value) < 0;
    if status.as_object().is_none_or(|fields| fields.iter().all(is_default)) {
        let is_awaited = note.awaits_status || !known.healthy.is_empty() || !known.at_least.is_empty();
        return match is_awaited && !shows_health {
            true => (Health::Unknown, Some("its controller has reported nothing".into())),
            false => (Health::Healthy, None),
        };
    }
    if let Some(why) = known.paused.shown(spec, status) {
        return (Health::Unknown, Some(why));
    }
    let outdated = is_outdated(copy, note).then(|| "its controller has not seen its latest spec".into());
    let trouble = outdated.or_else(|| known.unhealthy.shown(spec, status)).or_else(|| match () {
        _ if shows_health || known.succeeded.shown(spec, status).is_some() => None,
        _ if !known.healthy.is_empty() => Some(known.healthy.instead(status)),
        _ if !known.at_least.is_empty() => known.at_least.iter().find_map(|(has, wants)| shortfall(copy, has, wants)),
        _ => by_conventions(copy, note),
    });
    (if trouble.is_some() { Health::Unhealthy } else { Health::Healthy }, trouble)
}

fn by_conventions(copy: &Value, note: &Note) -> Option<String> {
    let status = &copy["status"];
    let state = |type_: &str| &condition(status, type_)["status"];
    let troubled = ["Stalled", "Reconciling"].into_iter().find(|type_| state(type_) == "True");
    let troubled = troubled.or((!state("Ready").is_null() && state("Ready") != "True").then_some("Ready"));
    if let Some(type_) = troubled {
        return Some(known::describe(type_, state(type_), status));
    }
    if note.awaits_ready && state("Ready").is_null() {
        return Some("it has no Ready condition yet".into());
    }
    // A zero is often left out, but a controller that says Ready may keep no such count at all.
    let mut counts = note.counts.iter().filter(|it| state("Ready").is_null() || !pointers::get(status, it).is_null());
    counts.find_map(|has| shortfall(copy, has, note.replicas.as_deref()?))
}

/// `has` is in the status. With a `*`, the counts are compared item by item, and not all may be zero.
fn shortfall(copy: &Value, has: &str, wants: &str) -> Option<String> {
    let short = pointers::find(copy, wants).into_iter().find_map(|(at, wanted)| {
        let item = at.split('/').zip(wants.split('/')).find(|(_, step)| *step == "*").map_or("", |(item, _)| item);
        let has = has.replace('*', item);
        let count = number(pointers::get(&copy["status"], &has));
        (count < number(wanted)).then(|| format!("status.{} is {count} of {wanted}", pointers::dotted(&has)))
    });
    let is_idle = has.contains('*') && pointers::find(&copy["status"], has).iter().all(|(_, count)| number(count) == 0);
    short.or_else(|| is_idle.then(|| format!("status.{} is 0", pointers::dotted(has))))
}
