use crate::decide::schedule::plugin::{Filter, Judge, Request, Verdict};
use crate::decide::taints::{eviction_time, repels};

pub static PLUGIN: Filter = Filter {
    name: "TaintToleration",
    description: "Sends nothing new to a cluster with a taint that is not tolerated, or no longer is.",
    prepare,
};

fn prepare<'a>(request: &'a Request<'a>) -> Option<Judge<'a>> {
    let (tolerations, now) = (&request.placement.cluster_tolerations, request.fleet.now);
    Some(Box::new(move |member| match eviction_time(member, tolerations, now) {
        _ if repels(member, tolerations) => Verdict::Closed("with a taint that is not tolerated"),
        Some(time) if time <= now => Verdict::Closed("with a taint that is no longer tolerated"),
        Some(time) => Verdict::FitsUntil(time),
        None => Verdict::Fits,
    }))
}
