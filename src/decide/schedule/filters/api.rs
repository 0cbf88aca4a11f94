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
    Some(Box::new(move |member| {
        Verdict::object_if(!member.apis.contains(&api), Verdict::Closed("without the template's API"))
    }))
}
