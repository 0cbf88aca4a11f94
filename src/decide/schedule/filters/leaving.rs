use crate::decide::schedule::plugin::{Filter, Judge, Request, Verdict};

pub static PLUGIN: Filter =
    Filter { name: "Leaving", description: "Refuses a cluster that is being unjoined.", prepare };

fn prepare<'a>(_: &Request) -> Option<Judge<'a>> {
    Some(Box::new(|member| Verdict::object_if(member.metadata.is_deleting(), Verdict::Refused("leaving the fleet"))))
}
