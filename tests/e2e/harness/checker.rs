//! Compares the members with the hub, knowing only what a user knows.
//!
//! A Deployment's `members` label says where it belongs: "1", "2" or "12". See `policies`.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use parking_lot::Mutex;
use serde_json::{Value, json};

use super::{
    objects::{With, policy, selecting, selector},
    world::Space,
};

/// By member, template name and template uid.
type Lives = BTreeMap<(usize, String, String), BTreeSet<String>>;

pub fn policies() -> [Value; 3] {
    [("1", &[1][..]), ("2", &[2]), ("12", &[1, 2])].map(|(label, members)| {
        let by_label = selector("Deployment").with(json!({"labelSelector": {"matchLabels": {"members": label}}}));
        policy(&format!("to-{label}"), "Deployment", members).with(selecting(&[by_label]))
    })
}

pub struct Checker<'a> {
    space: &'a Space<'a>,
    /// The uid of every copy that was ever seen.
    copies: Arc<Mutex<Lives>>,
    /// By member and template uid, the templates that were ever sent away from a member.
    departures: Mutex<BTreeSet<(usize, String)>>,
}

fn text(object: &Value, pointer: &str) -> String {
    object.pointer(pointer).and_then(Value::as_str).unwrap_or_default().into()
}

fn belongs_in(template: &Value, member: usize) -> bool {
    text(template, "/metadata/labels/members").contains(&member.to_string())
}

const TEMPLATE_UID: &str = "/metadata/annotations/resourcetemplate.karmada.io~1uid";

impl<'a> Checker<'a> {
    pub fn watching(space: &'a Space<'a>) -> Self {
        let copies = Arc::new(Mutex::new(Lives::new()));
        for (member, api) in (1..).zip(&space.members) {
            let (events, copies) = (api.watch("Deployment"), copies.clone());
            std::thread::spawn(move || {
                for copy in events.map(|mut event| event["object"].take()) {
                    let life = (member, text(&copy, "/metadata/name"), text(&copy, TEMPLATE_UID));
                    copies.lock().entry(life).or_default().insert(text(&copy, "/metadata/uid"));
                }
            });
        }
        Self { space, copies, departures: Mutex::default() }
    }

    /// A template that leaves a member may have a new copy there when it returns.
    pub fn note_edit(&self, before: &Value, after: &Value) {
        for member in (1..=self.space.members.len()).filter(|m| belongs_in(before, *m) && !belongs_in(after, *m)) {
            self.departures.lock().insert((member, text(before, "/metadata/uid")));
        }
    }

    pub fn findings(&self) -> Vec<String> {
        let by_name = |objects: Vec<Value>| -> BTreeMap<_, _> {
            objects.into_iter().map(|o| (text(&o, "/metadata/name"), o)).collect()
        };
        let (templates, mut found) = (by_name(self.space.list("Deployment")), Vec::new());
        for (member, api) in (1..).zip(&self.space.members) {
            let mut copies = by_name(api.list("Deployment"));
            for (name, template) in templates.iter().filter(|(_, template)| belongs_in(template, member)) {
                match copies.remove(name) {
                    None => found.push(format!("missing: {name} in member{member}")),
                    Some(copy)
                        if copy["spec"] != template["spec"]
                            || text(&copy, TEMPLATE_UID) != text(template, "/metadata/uid") =>
                    {
                        found.push(format!("stale: {name} in member{member}"));
                    }
                    Some(_) => {}
                }
            }
            found.extend(copies.keys().map(|name| format!("orphaned: {name} in member{member}")));
        }
        // A deleted template's copy may come back for a moment, when a stale create lands. Only living ones count.
        for ((member, name, template), uids) in &*self.copies.lock() {
            let is_alive = templates.get(name).is_some_and(|living| text(living, "/metadata/uid") == *template);
            let has_left = self.departures.lock().contains(&(*member, template.clone()));
            if is_alive && !has_left && uids.len() > 1 {
                found.push(format!("recreated: {name} in member{member}"));
            }
        }
        let works = self.space.within("").list("Work");
        let is_ours = |work: &&Value| {
            let manifest = &work["spec"]["workload"]["manifests"][0];
            manifest["kind"] == "Deployment" && manifest["metadata"]["namespace"] == self.space.namespace
        };
        let wanted: usize = templates.values().map(|template| text(template, "/metadata/labels/members").len()).sum();
        if works.iter().filter(is_ours).count() != wanted {
            found.push(format!("{} Works for {wanted} copies", works.iter().filter(is_ours).count()));
        }
        let mut bindings = self.space.list("ResourceBinding");
        bindings.retain(|binding| binding["spec"]["resource"]["kind"] == "Deployment");
        let is_applied = |condition: &Value| condition["type"] == "FullyApplied" && condition["status"] == "True";
        let applied = bindings
            .iter()
            .filter(|b| b["status"]["conditions"].as_array().is_some_and(|all| all.iter().any(is_applied)));
        if [bindings.len(), applied.count()] != [templates.len(); 2] {
            found.push(format!(
                "{} bindings for {} templates, or not all are FullyApplied",
                bindings.len(),
                templates.len()
            ));
        }
        found
    }

    #[track_caller]
    pub fn expect_nothing_wrong(&self) {
        super::eventually("the checker's findings", [""; 0], || self.findings());
    }
}
