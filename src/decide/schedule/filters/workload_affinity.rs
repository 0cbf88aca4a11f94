use std::collections::HashSet;

use crate::decide::schedule::plugin::{Filter, Judge, Request, Verdict};
use crate::decide::taints::is_being_drained;

pub static PLUGIN: Filter = Filter {
    name: "WorkloadAffinity",
    description: "Refuses a new cluster that some other workload of the affinity group is not in.",
    prepare,
};

fn prepare<'a>(request: &'a Request<'a>) -> Option<Judge<'a>> {
    request.fleet.peers.together.first()?;
    let members = request.fleet.by_name();
    // A group in a cluster that has failed could never leave it if each waited for the others.
    let is_lasting = |name: &&str| members.get(name).is_some_and(|member| !is_being_drained(member));
    let places =
        request.fleet.peers.together.iter().map(|peer| peer.iter().map(String::as_str).filter(is_lasting).collect());
    let shared: HashSet<_> =
        places.filter(|place: &HashSet<_>| !place.is_empty()).reduce(|all, place| &all & &place)?;
    let refusal = Verdict::Refused("apart from its affinity group");
    Some(Box::new(move |member| Verdict::object_if(!request.holds(member) && !shared.contains(member.name()), refusal)))
}
