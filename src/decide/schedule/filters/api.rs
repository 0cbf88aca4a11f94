use std::{cell::RefCell, collections::BTreeMap};

use crate::decide::schedule::fleet::api_id;
use crate::decide::schedule::plugin::{Filter, Judge, Request, Verdict};

pub static PLUGIN: Filter = Filter {
    name: "APIEnablement",
    description: "Sends nothing new to a cluster that does not serve the template's kind.",
    prepare,
};

/// It only closes: an API list with a gap must not remove a workload that runs.
fn prepare<'a>(request: &Request) -> Option<Judge<'a>> {
    let template = &request.binding.spec.resource;
    let api = api_id(&template.api_version, &template.kind);
    // Most clusters serve the same APIs, and reading the set of each would miss the CPU's cache.
    let answers = RefCell::new(BTreeMap::new());
    Some(Box::new(move |member| {
        let is_served = *answers.borrow_mut().entry(member.apis_digest).or_insert_with(|| member.apis.contains(&api));
        Verdict::object_if(!is_served, Verdict::Closed("without the template's API"))
    }))
}
