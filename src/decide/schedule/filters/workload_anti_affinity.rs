use std::collections::HashSet;

use crate::decide::schedule::plugin::{Filter, Judge, Request, Verdict};

pub static PLUGIN: Filter = Filter {
    name: "WorkloadAntiAffinity",
    description: "Refuses a new cluster that another workload of the anti-affinity group is in.",
    prepare,
};

fn prepare<'a>(request: &'a Request<'a>) -> Option<Judge<'a>> {
    request.fleet.peers.apart.first()?;
    let taken: HashSet<_> = request.fleet.peers.apart.iter().flatten().map(String::as_str).collect();
    let refusal = Verdict::Refused("taken by its anti-affinity group");
    Some(Box::new(move |member| Verdict::object_if(!request.holds(member) && taken.contains(member.name()), refusal)))
}
