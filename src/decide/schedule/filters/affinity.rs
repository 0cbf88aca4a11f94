use crate::decide::schedule::plugin::{Filter, Judge, Request, Verdict};

pub static PLUGIN: Filter = Filter {
    name: "ClusterAffinity",
    description: "Refuses a cluster that the names, labels, fields or exclusions of the affinity rule out.",
    prepare,
};

fn prepare<'a>(request: &'a Request<'a>) -> Option<Judge<'a>> {
    Some(Box::new(|member| {
        Verdict::object_if(request.tier_of(member).is_none(), Verdict::Refused("outside the cluster affinity"))
    }))
}
