use crate::decide::schedule::plugin::{Filter, Judge, Request, Verdict};

pub static PLUGIN: Filter =
    Filter { name: "Eviction", description: "Refuses a cluster that the workload is being evicted from.", prepare };

fn prepare<'a>(request: &'a Request<'a>) -> Option<Judge<'a>> {
    let spec = &request.binding.spec;
    spec.graceful_eviction_tasks.first()?;
    let is_divided_job = request.binding.template().is("batch", "Job") && request.placement.division().is_some();
    Some(Box::new(move |member| match spec.is_leaving(member.name()) {
        true => Verdict::Refused("being left"),
        false => Verdict::object_if(
            is_divided_job && request.holds(member),
            Verdict::Closed("running a share that cannot grow"),
        ),
    }))
}
