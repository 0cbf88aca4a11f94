use crate::decide::schedule::plugin::{Filter, Judge, Request, Verdict};
use crate::decide::schedule::spread::groups_of;

pub static PLUGIN: Filter = Filter {
    name: "SpreadConstraint",
    description: "Refuses a cluster without the region, zone, provider or label to spread by.",
    prepare,
};

fn prepare<'a>(request: &'a Request<'a>) -> Option<Judge<'a>> {
    let constraints = &request.placement.spread_constraints;
    constraints.first()?;
    Some(Box::new(|member| {
        let is_ungrouped = constraints.iter().any(|constraint| groups_of(constraint, member).next().is_none());
        Verdict::object_if(is_ungrouped, Verdict::Refused("without a value to spread by"))
    }))
}
