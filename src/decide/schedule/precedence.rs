//! Who gets room that several waiting bindings could use.

use std::sync::Arc;

use super::fleet::{ClusterInfo, Loads};
use crate::decide::edges::Edges;

/// Whether `rival` outranks `own`, and could now be given all that it lacks, partly in a cluster that `own` wants.
pub fn comes_first(rival: &Edges, own: &Edges, members: &[Arc<ClusterInfo>], loads: &Loads) -> bool {
    if rival.priority <= own.priority || rival.lacking <= 0 {
        return false;
    }
    let rooms = members.iter().filter(|member| rival.could_go_to(member));
    let rooms: Vec<_> =
        rooms.map(|member| (member, member.room_for(&rival.demand, loads.0.get(member.name())))).collect();
    rooms.iter().map(|(_, room)| room).sum::<i64>() >= rival.lacking
        && rooms.iter().any(|(member, room)| *room > 0 && own.could_go_to(member))
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::decide::{
        fixtures::binding,
        schedule::tests::{member, room},
    };

    fn waiting(priority: i32, replicas: i32, names: &[&str], clusters: Value) -> Edges {
        let placement = json!({"clusterAffinity": {"clusterNames": names}, "replicaScheduling": {}});
        let spec = json!({"replicas": replicas, "placement": placement, "clusters": clusters, "schedulePriority": {"priority": priority}});
        let refused = json!({"type": "Scheduled", "status": "False", "reason": "Unschedulable", "message": "", "lastTransitionTime": ""});
        Edges::of(&binding(json!({"spec": spec, "status": {"conditions": [refused]}})))
    }

    #[test]
    fn only_a_higher_priority_that_fits_in_the_same_room_comes_first() {
        let (members, own) = ([member("a", room(5)), member("b", room(3))], waiting(1, 2, &["a"], json!([])));
        for (rival, expected) in [
            (waiting(2, 8, &["a", "b"], json!([])), true),
            (waiting(1, 8, &["a", "b"], json!([])), false),
            (waiting(2, 9, &["a", "b"], json!([])), false),
            (waiting(2, 9, &["a", "b"], json!([{"name": "a", "replicas": 1}])), true),
            (waiting(2, 3, &["b"], json!([])), false),
            (waiting(2, 1, &["a"], json!([{"name": "a", "replicas": 1}])), false),
        ] {
            assert_eq!(comes_first(&rival, &own, &members, &Loads::default()), expected, "{rival:?}");
        }
    }
}
