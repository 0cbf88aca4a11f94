//! Which item of one version of a list is which item of another, with no schema to say.

use std::collections::{HashMap, VecDeque};

use serde_json::Value;

use super::record::{is_within, short};

/// The fields by which Kubernetes' own lists tell their items apart, and most CRDs' do. The first that fits is used.
const KEYS: [&str; 5] = ["mountPath", "devicePath", "name", "containerPort", "port"];
/// How far ahead an item is looked for, so that the cost grows with the list and not with its square.
pub const LOOK_AHEAD: usize = 64;

/// The field that every item has and is known by.
pub fn key_of(items: &[&Value]) -> Option<&'static str> {
    let has = |key: &&str| items.iter().all(|item| item[key].is_string() || item[key].is_number());
    KEYS.into_iter().find(has).filter(|_| !items.is_empty())
}

/// For each of `items`, its place in `others`. With `by_place`, items that have no key and no like are paired in order,
/// if both lists have equally many of them.
pub fn pair(items: &[&Value], others: &[&Value], by_place: bool) -> Vec<Option<usize>> {
    let key = key_of(items);
    let name_of = |item: &Value| match key.map_or(item, |key| &item[key]) {
        Value::Object(_) | Value::Array(_) => Value::Null,
        scalar => short(scalar),
    };
    let mut free = HashMap::<_, VecDeque<_>>::new();
    others.iter().enumerate().for_each(|(at, other)| free.entry(name_of(other)).or_default().push_back(at));
    let find_like = |item: &&Value| {
        let candidates = free.get_mut(&name_of(item))?;
        let like = candidates.iter().take(LOOK_AHEAD).position(|at| is_within(item, others[*at]))?;
        candidates.remove(like)
    };
    let mut places: Vec<_> = items.iter().map(find_like).collect();
    let unpaired: Vec<_> = places.iter_mut().zip(items).filter(|(place, _)| place.is_none()).collect();
    if key.is_some() {
        for (place, item) in unpaired {
            *place = free.get_mut(&name_of(item)).and_then(VecDeque::pop_front);
        }
    } else if by_place {
        let mut left: Vec<_> = free.into_values().flatten().collect();
        left.sort_unstable();
        if left.len() == unpaired.len() {
            unpaired.into_iter().zip(left).for_each(|((place, _), at)| *place = Some(at));
        }
    }
    places
}

/// Whether `other` is `item` under another key. An item that is nothing but its key is like no other.
pub fn is_renamed(item: &Value, other: &Value, key: Option<&str>) -> bool {
    let Some((fields, key)) = item.as_object().filter(|fields| fields.len() > 1).zip(key) else { return false };
    fields.iter().all(|(name, field)| name == key || is_within(field, &other[name]))
}

/// Puts the member's own items among the manifest's. `ours` has each of those with its place in the copy, if it has one.
/// One of the member's stays first or last if it was, and otherwise stays after the item that it followed.
pub fn interleave(ours: Vec<(Option<usize>, Value)>, theirs: Vec<(usize, Value)>) -> Vec<Value> {
    let mut places: Vec<_> = ours.iter().enumerate().filter_map(|(rank, (at, _))| Some(((*at)?, rank))).collect();
    places.sort_unstable();
    let rank_of = |at: usize| match places.partition_point(|(place, _)| *place < at) {
        before if before == places.len() => usize::MAX,
        0 => 0,
        before => 2 * places[before - 1].1 + 2,
    };
    let mut all: Vec<_> = theirs.into_iter().map(|(at, item)| (rank_of(at), item)).collect();
    all.extend(ours.into_iter().enumerate().map(|(rank, (_, item))| (2 * rank + 1, item)));
    all.sort_by_key(|(rank, _)| *rank);
    all.into_iter().map(|(_, item)| item).collect()
}
