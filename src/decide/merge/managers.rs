//! Who last wrote each field of an object, by its `managedFields`.
//!
//! A server notes a writer's fields before admission runs. So what a webhook adds has no manager, and what it changes
//! keeps the manager that sent it.

use std::collections::HashMap;

use serde_json::{Map, Value};

use crate::api::{
    json,
    names::{CONTROL_PLANES, FIELD_MANAGER},
};

/// Beside `kubectl-*`. A browser's requests, as from a dashboard, are managed by Mozilla, and Lens's by node-fetch.
const PEOPLES_TOOLS: [&str; 9] =
    ["kubectl", "oc", "k9s", "helm", "curl", "dashboard", "headlamp", "Mozilla", "node-fetch"];

#[derive(Clone, Copy)]
pub struct Manager<'a> {
    pub name: &'a str,
    pub time: Option<&'a str>,
    /// It wrote through a subresource, such as scale.
    pub is_partial: bool,
}

impl Manager<'_> {
    pub fn is_fairlead(&self) -> bool {
        self.name == FIELD_MANAGER
    }

    pub fn is_control_plane(&self) -> bool {
        CONTROL_PLANES.contains(&self.name) || self.name == "karmada-agent"
    }

    pub fn is_a_persons_tool(&self) -> bool {
        let name = self.name.trim_end_matches(".exe");
        PEOPLES_TOOLS.contains(&name) || name.starts_with("kubectl")
    }
}

#[derive(Clone, Copy)]
enum Part<'a> {
    /// Some of the field's children, and the field itself if "." is among them.
    Children(&'a Map<String, Value>),
    Whole,
    /// The field lies in a list or map that Kubernetes treats as one value.
    OfAtomic,
}

impl<'a> Part<'a> {
    fn of(fields: &'a Value) -> Option<Self> {
        fields.as_object().map(|children| if children.is_empty() { Self::Whole } else { Self::Children(children) })
    }
}

/// The managers of one field.
#[derive(Clone, Default)]
pub struct Managers<'a>(Vec<(Manager<'a>, Part<'a>)>);

impl<'a> Managers<'a> {
    pub fn of(object: &'a Value) -> Self {
        let read = |entry: &'a Value| {
            let (name, time) = (entry["manager"].as_str().unwrap_or_default(), entry["time"].as_str());
            let fields = entry["fieldsV1"].as_object().filter(|fields| !fields.is_empty())?;
            Some((Manager { name, time, is_partial: entry["subresource"].is_string() }, Part::Children(fields)))
        };
        Self(json::items(&object["metadata"]["managedFields"]).iter().filter_map(read).collect())
    }

    pub fn only(manager: Manager<'a>) -> Self {
        Self(vec![(manager, Part::Whole)])
    }

    pub fn are_only_fairlead(&self) -> bool {
        !self.is_empty() && self.other().is_none()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Whether the children have no managers of their own. An empty map is recorded just like an atomic one.
    pub fn is_atomic(&self) -> bool {
        !self.is_empty() && !self.0.iter().any(|(_, part)| matches!(part, Part::Children(_)))
    }

    /// The same managers, for a map that was written empty and so is not atomic.
    pub fn of_empty_map(mut self) -> Self {
        self.0.retain(|(_, part)| !matches!(part, Part::Whole));
        self
    }

    fn child(&self, find: impl Fn(usize, &'a Map<String, Value>) -> Option<&'a Value>) -> Self {
        let is_atomic = self.is_atomic();
        let descend = |(at, (manager, part)): (usize, &(Manager<'a>, Part<'a>))| match part {
            Part::Children(children) => Some((*manager, Part::of(find(at, children)?)?)),
            _ => is_atomic.then_some((*manager, Part::OfAtomic)),
        };
        Self(self.0.iter().enumerate().filter_map(descend).collect())
    }

    pub fn field(&self, name: &str) -> Self {
        self.child(|_, children| children.get(&format!("f:{name}")))
    }

    /// Finds the managers of any item of this list.
    pub fn items(&self) -> impl Fn(&Value) -> Self {
        let index = |(_, part): &(_, Part<'a>)| -> HashMap<Value, &'a Value> {
            let Part::Children(children) = part else { return HashMap::new() };
            children.iter().filter_map(|(name, fields)| Some((name.get(2..)?.parse().ok()?, fields))).collect()
        };
        let indexes: Vec<_> = self.0.iter().map(index).collect();
        move |item| {
            self.child(|at, _| {
                // The server names an item by its key fields, or in a set, by its value.
                let keys = indexes[at].keys().next()?.as_object();
                let name = keys.map(|keys| keys.keys().map(|key| (key.clone(), item[key].clone())).collect());
                indexes[at].get(name.as_ref().unwrap_or(item)).copied()
            })
        }
    }

    /// Of those that wrote any part of the field, the last that is not Fairlead.
    pub fn other(&self) -> Option<Manager<'a>> {
        self.0.iter().map(|(manager, _)| *manager).filter(|it| !it.is_fairlead()).max_by_key(|it| it.time)
    }

    /// Those that made the field, and did not only write to something in it.
    pub fn makers(&self) -> impl Iterator<Item = Manager<'a>> {
        let has_made = |part: &Part| !matches!(part, Part::Children(children) if !children.contains_key("."));
        self.0.iter().filter(move |(_, part)| has_made(part)).map(|(manager, _)| *manager)
    }

    pub fn is_within_atomic(&self) -> bool {
        self.0.iter().any(|(_, part)| matches!(part, Part::OfAtomic))
    }
}
