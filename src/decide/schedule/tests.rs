//! Tables of placements. Also the fleet that the tests of failover use.

use serde_json::Value;

use super::{
    fleet::{Loads, Peers},
    *,
};
use crate::{
    api::scoring::{ClusterScore, Profile},
    decide::{
        edges::Edges,
        fixtures::{binding, cluster, merged, typed},
    },
};

#[derive(Default)]
pub struct Fleet {
    pub members: Vec<Arc<ClusterInfo>>,
    pub loads: Loads,
    pub profile: Option<Profile>,
    pub scores: Vec<Arc<ClusterScore>>,
    pub peers: Peers,
    pub now: Seconds,
}

pub fn member(name: &str, patch: Value) -> Arc<ClusterInfo> {
    Arc::new(ClusterInfo::of(Arc::unwrap_or_clone(cluster(name, merged(room(100), patch)))))
}

pub fn room(pods: i64) -> Value {
    json!({"status": {"resourceSummary": {"allocatable": {"pods": pods}}}})
}

pub fn tainted(effect: &str) -> Value {
    json!({"spec": {"taints": [{"key": "repair", "effect": effect, "timeAdded": time::format(0)}]}})
}

pub fn weighted(weights: &[(&str, i64)]) -> Value {
    let rule = |(name, weight): &(&str, i64)| json!({"targetCluster": {"clusterNames": [name]}, "weight": weight});
    let list: Vec<_> = weights.iter().map(rule).collect();
    json!({"replicaScheduling": {"replicaDivisionPreference": "Weighted", "weightPreference": {"staticWeightList": list}}})
}

pub fn dynamic() -> Value {
    json!({"replicaScheduling": {"replicaDivisionPreference": "Weighted", "weightPreference": {"dynamicWeight": "AvailableReplicas"}}})
}

pub fn aggregated() -> Value {
    json!({"replicaScheduling": {"replicaDivisionPreference": "Aggregated"}})
}

pub fn spread(constraints: &[(&str, i64, i64)]) -> Value {
    let one =
        |(field, min, max): &(&str, i64, i64)| json!({"spreadByField": field, "minGroups": min, "maxGroups": max});
    json!({"spreadConstraints": constraints.iter().map(one).collect::<Vec<_>>()})
}

pub fn groups(names: &[&str]) -> Value {
    let group = |name: &&str| json!({"affinityName": name, "clusterNames": name.chars().collect::<Vec<_>>()});
    json!({"clusterAffinities": names.iter().map(group).collect::<Vec<_>>()})
}

impl Fleet {
    /// Clusters a, b, c and so on.
    pub fn of(patches: impl IntoIterator<Item = Value>) -> Self {
        Self {
            members: ('a'..).zip(patches).map(|(name, patch)| member(&name.to_string(), patch)).collect(),
            ..Self::default()
        }
    }

    pub fn plain() -> Self {
        Self::of([json!({}), json!({}), json!({})])
    }

    pub fn snapshot(&self) -> Snapshot<'_> {
        let Self { members, loads, profile, scores, peers, now } = self;
        Snapshot { members, loads, profile: profile.as_ref(), scores, peers, now: *now }
    }

    pub fn change(&mut self, name: &str, patch: Value) {
        self.members.retain(|member| member.name() != name);
        self.members.push(member(name, patch));
    }

    pub fn schedule(&self, binding: &mut Binding) -> Scheduling {
        schedule(binding, self.snapshot(), false, &mut Alarm::default())
    }

    /// The clusters, or why there are none.
    pub fn outcome(&self, binding: &mut Binding) -> String {
        match self.schedule(binding) {
            Scheduling::Failed { reason, message } => format!("{reason}: {message}"),
            _ => describe(&binding.spec.clusters),
        }
    }

    fn place(&self, spec: Value) -> String {
        self.outcome(&mut binding(json!({"spec": spec})))
    }

    fn scaled(&self, binding: &mut Binding, replicas: i32) -> String {
        binding.spec.replicas = Some(replicas);
        self.outcome(binding)
    }
}

#[test]
fn replicas_are_duplicated_or_divided() {
    let (steep, fleet) = (weighted(&[("a", 1), ("b", 2), ("c", 4)]), Fleet::of([room(4), room(8), room(12)]));
    for (spec, expected) in [
        (json!({"placement": {"clusterAffinity": {"exclude": ["b"]}}}), "a (6), c (6)"),
        (json!({"placement": weighted(&[])}), "a (2), b (2), c (2)"),
        (json!({"placement": weighted(&[("elsewhere", 1)])}), "a (2), b (2), c (2)"),
        (json!({"placement": weighted(&[("a", 1), ("a", 2), ("b", 1)])}), "a (4), b (2)"),
        (json!({"placement": steep, "replicas": 10}), "a (1), b (3), c (6)"),
        (json!({"placement": steep, "replicas": 2}), "b (1), c (1)"),
        (json!({"placement": steep, "replicas": 100}), "a (14), b (29), c (57)"),
        (json!({"placement": steep, "replicas": null}), "a, b, c"),
        (json!({"placement": dynamic()}), "a (1), b (2), c (3)"),
        (json!({"placement": dynamic(), "replicas": 24}), "a (4), b (8), c (12)"),
        (
            json!({"placement": dynamic(), "replicas": 25}),
            "Unschedulable: there is no room for 1 of its 25 replicas; that takes up to 1 more pods in a, or 1 more pods in b, or 1 more pods in c",
        ),
        (json!({"placement": aggregated(), "replicas": 12}), "c (12)"),
        (json!({"placement": aggregated(), "replicas": 15}), "b (6), c (9)"),
    ] {
        assert_eq!(fleet.place(spec.clone()), expected, "{spec}");
    }
}

#[test]
fn room_is_exact_and_counts_what_is_placed_but_has_no_pods_yet() {
    let summary = json!({"allocatable": {"cpu": "1", "memory": "9007199254740993"}, "allocated": {"cpu": "0.1"}, "allocating": {"cpu": "200m"}});
    let mut fleet = Fleet::of([json!({"status": {"resourceSummary": summary}})]);
    let asking = |replicas: i32, request: Value| {
        binding(
            json!({"spec": {"placement": dynamic(), "replicas": replicas, "replicaRequirements": {"resourceRequest": request}}}),
        )
    };
    for (replicas, request, fits) in [
        (7, json!({"cpu": "100m"}), true),
        (8, json!({"cpu": "100m"}), false),
        (1, json!({"memory": "9007199254740993"}), true),
        (1, json!({"memory": "9007199254740994"}), false),
        (1, json!({"example.com/gpu": 1}), false),
    ] {
        assert_eq!(fleet.schedule(&mut asking(replicas, request.clone())).is_placed(), fits, "{replicas} of {request}");
    }
    let mut first = asking(5, json!({"cpu": "100m"}));
    fleet.schedule(&mut first);
    let unborn = Edges::of(&first);
    fleet.loads.shift(None, Some(&unborn));
    assert!(!fleet.schedule(&mut asking(3, json!({"cpu": "100m"}))).is_placed());
    first.status.aggregated_status = typed(json!([{"clusterName": "a", "status": {"replicas": 1}}]));
    fleet.loads.shift(Some(&unborn), Some(&Edges::of(&first)));
    assert!(fleet.schedule(&mut asking(3, json!({"cpu": "100m"}))).is_placed());
    fleet.loads.shift(Some(&Edges::of(&first)), None);
    assert_eq!(fleet.loads, Loads::default());
}

#[test]
fn a_taint_or_a_missing_api_keeps_new_workloads_away_and_moves_none() {
    for obstacle in [tainted("NoSchedule"), json!({"status": {"apiEnablements": []}})] {
        let fleet = Fleet::of([obstacle, json!({})]);
        assert_eq!(fleet.place(json!({})), "b (6)");
        assert_eq!(fleet.place(json!({"clusters": [{"name": "a"}]})), "a (6), b (6)");
    }
    for (toleration, expected) in [
        (json!({"key": "repair"}), true),
        (json!({"operator": "Exists"}), true),
        (json!({"key": "repair", "value": "other"}), false),
        (json!({"key": "repair", "effect": "NoExecute"}), false),
    ] {
        let placed =
            Fleet::of([tainted("NoSchedule")]).place(json!({"placement": {"clusterTolerations": [toleration]}}));
        assert_eq!(placed == "a (6)", expected, "{toleration}");
    }
}

#[test]
fn a_closed_cluster_keeps_its_replicas_and_grows_only_if_it_is_the_only_one() {
    for placement in [weighted(&[]), dynamic()] {
        let (mut fleet, mut web) =
            (Fleet::of([json!({}), json!({})]), binding(json!({"spec": {"placement": placement}})));
        assert_eq!(fleet.outcome(&mut web), "a (3), b (3)");
        fleet.change("a", tainted("NoSchedule"));
        fleet.change("c", json!({}));
        assert_eq!(fleet.scaled(&mut web, 7).get(..5), Some("a (3)"));
        assert_eq!(fleet.scaled(&mut web, 21).get(..5), Some("a (3)"));
        let mut alone = binding(json!({"spec": {"placement": placement, "clusters": [{"name": "a", "replicas": 2}]}}));
        assert_eq!(Fleet::of([tainted("NoSchedule")]).outcome(&mut alone), "a (6)");
    }
}

#[test]
fn a_division_stays_when_a_cluster_joins_and_moves_when_one_leaves_or_on_request() {
    for placement in [weighted(&[]), dynamic()] {
        let (mut fleet, mut web) =
            (Fleet::of([json!({}), json!({})]), binding(json!({"spec": {"placement": placement}})));
        fleet.schedule(&mut web);
        fleet.change("c", json!({}));
        assert_eq!(fleet.outcome(&mut web), "a (3), b (3)");
        web.spec.reschedule_triggered_at = Some(time::format(5));
        assert_eq!(fleet.outcome(&mut web), "a (2), b (2), c (2)");
        fleet.change("d", json!({}));
        assert_eq!(fleet.outcome(&mut web), "a (2), b (2), c (2)", "a request is honoured once");
        assert_eq!(
            web.metadata.annotation("fairlead.dev/scheduling"),
            Some(r#"{"rescheduledFor":"1970-01-01T00:00:05Z"}"#)
        );
        fleet.change("a", json!({"metadata": {"deletionTimestamp": "now"}}));
        assert!(!fleet.outcome(&mut web).contains('a'));
    }
}

#[test]
fn groups_are_tried_in_order_and_a_workload_does_not_go_back_by_itself() {
    let (mut fleet, mut web) = (Fleet::plain(), binding(json!({"spec": {"placement": groups(&["z", "a", "bc"])}})));
    fleet.change("a", tainted("NoSchedule"));
    assert_eq!(fleet.schedule(&mut web), Scheduling::Placed { group: Some("bc".into()), caveat: None });
    assert_eq!(Fleet::plain().outcome(&mut web), "b (6), c (6)");
    web.spec.reschedule_triggered_at = Some(time::format(5));
    assert_eq!(Fleet::plain().outcome(&mut web), "a (6)");
    web.status.scheduler_observing_affinity_name = Some("bc".into());
    assert_eq!(Fleet::plain().outcome(&mut web), "a (6)", "the status was behind");
}

#[test]
fn overflow_is_used_last_and_given_up_first() {
    let overflow =
        json!([{"affinityName": "second", "clusterNames": ["b"]}, {"affinityName": "third", "clusterNames": ["c"]}]);
    let tiered = json!({"clusterAffinities": [{"affinityName": "first", "clusterNames": ["a"], "overflowAffinities": overflow}]});
    let mut web = binding(json!({"spec": {"placement": merged(tiered, dynamic())}}));
    for (rooms, replicas, expected) in
        [([4, 3, 9], 3, "a (3)"), ([1, 3, 9], 9, "a (4), b (3), c (2)"), ([0, 0, 7], 5, "a (4), b (1)")]
    {
        assert_eq!(Fleet::of(rooms.map(room)).scaled(&mut web, replicas), expected);
    }
}

#[test]
fn spread_constraints_bound_the_clusters_and_their_groups() {
    let at = |provider, region, zone, pods| {
        merged(room(pods), json!({"spec": {"provider": provider, "region": region, "zones": [zone]}}))
    };
    let fleet = Fleet::of([
        at("p", "east", "e1", 9),
        at("p", "west", "w1", 8),
        at("p", "west", "w2", 7),
        at("q", "west", "w2", 6),
        room(50),
    ]);
    for (placement, replicas, expected) in [
        (spread(&[("cluster", 1, 2)]), 1, "a (1), e (1)"),
        (spread(&[("cluster", 2, 2), ("region", 2, 2)]), 1, "a (1), b (1)"),
        (spread(&[("cluster", 1, 1), ("region", 2, 2)]), 1, "a (1), b (1)"),
        (spread(&[("cluster", 3, 3), ("region", 1, 1)]), 1, "b (1), c (1), d (1)"),
        (spread(&[("cluster", 1, 3), ("zone", 3, 3)]), 1, "a (1), b (1), c (1)"),
        (spread(&[("cluster", 2, 2), ("region", 2, 2), ("provider", 2, 2)]), 1, "a (1), d (1)"),
        (
            spread(&[("cluster", 3, 3), ("region", 3, 3)]),
            1,
            "NoClusterFit: the 4 clusters that fit cannot meet the spread constraints",
        ),
        (merged(spread(&[("cluster", 1, 3), ("region", 1, 1)]), dynamic()), 21, "b (8), c (7), d (6)"),
        (
            merged(spread(&[("cluster", 1, 1)]), dynamic()),
            51,
            "Unschedulable: no clusters within the spread constraints have room for it; \
             that takes up to 42 more pods in a, or 43 more pods in b, or 44 more pods in c",
        ),
        (merged(spread(&[("cluster", 2, 2)]), aggregated()), 6, "a (1), e (5)"),
        (merged(spread(&[("cluster", 1, 1)]), weighted(&[("a", 1), ("b", 1)])), 2, "a (1), b (1)"),
    ] {
        assert_eq!(fleet.place(json!({"placement": placement, "replicas": replicas})), expected, "{placement}");
    }
}

#[test]
fn scaling_up_within_a_spread_leaves_no_cluster_unless_a_rebalance_asks() {
    for strategy in [dynamic(), aggregated()] {
        let mut web = binding(json!({"spec": {"placement": merged(spread(&[("cluster", 1, 1)]), strategy)}}));
        assert_eq!(Fleet::of([room(5), room(0)]).scaled(&mut web, 5), "a (5)");
        let fleet = Fleet::of([room(0), room(9)]);
        assert_eq!(
            fleet.scaled(&mut web, 6),
            "Unschedulable: within the spread constraints, it has no room to grow where it is"
        );
        web.spec.reschedule_triggered_at = Some(time::format(5));
        assert_eq!(fleet.outcome(&mut web), "b (6)");
    }
}

#[test]
fn ties_are_spread_over_workloads() {
    let one_of = |uid: u32| {
        Fleet::plain().place(json!({"placement": spread(&[("cluster", 1, 1)]), "resource": {"uid": uid.to_string()}}))
    };
    let mut counts = HashMap::<_, u32>::new();
    (0..300).for_each(|uid| *counts.entry(one_of(uid)).or_default() += 1);
    assert!(counts.len() == 3 && counts.values().all(|count| *count > 70), "{counts:?}");
}

#[test]
fn a_workload_joins_its_affinity_group_and_avoids_its_anti_affinity_group() {
    let lists = |places: &[&str]| places.iter().map(|place| place.chars().map(String::from).collect()).collect();
    for (together, apart, spec, expected) in [
        (&["ab", "bc", ""][..], &[][..], json!({}), "b (6)"),
        (&[], &["a", "b"], json!({}), "c (6)"),
        (&["a"], &["c"], json!({"clusters": [{"name": "c"}]}), "a (6), c (6)"),
        (&["d"], &[], json!({}), "a (6), b (6), c (6)"),
    ] {
        let mut fleet = Fleet::of([json!({}), json!({}), json!({}), tainted("NoExecute")]);
        fleet.peers = Peers { together: lists(together), apart: lists(apart) };
        assert_eq!(fleet.place(spec), expected);
    }
}

#[test]
fn scorers_follow_open_cluster_managements_formulas() {
    let offering = |cpu: &str| json!({"status": {"resourceSummary": {"allocatable": {"cpu": cpu, "memory": "1Gi"}}}});
    let mut fleet = Fleet::of([offering("1"), offering("2"), offering("4"), json!({})]);
    fleet.loads.0.extend(
        [("a", 2), ("b", 2), ("c", 3)]
            .map(|(name, bindings)| (name.into(), fleet::Load { bindings, ..Default::default() })),
    );
    let report = |cluster, value, until| {
        let spec = json!({"clusterName": cluster, "scores": [{"name": "s", "value": value}], "validUntil": time::format(until)});
        Arc::new(typed(json!({"metadata": {}, "spec": spec})))
    };
    (fleet.scores, fleet.now) = (vec![report("a", 30, 9), report("b", 40, 5), report("c", -50, 7)], 5);
    let web = binding(json!({"spec": {"clusters": [{"name": "a"}]}}));
    let (assigned, members) = (shares_of(&web), fleet.members.iter().map(|member| &**member).collect::<Vec<_>>());
    let request = Request {
        binding: &web,
        placement: &Placement::default(),
        tiers: Vec::new(),
        assigned: &assigned,
        fleet: fleet.snapshot(),
    };
    for (name, values, look_again) in [
        ("Steady", [100, 0, 0, 0], None),
        ("Balance", [32, -32, -100, 100], Some(65)),
        ("ResourceAllocatableCPU", [-100, -33, 100, 0], None),
        ("ResourceAllocatableMemory", [100, 100, 100, 0], None),
        ("AddOn", [30, 0, -50, 0], Some(7)),
    ] {
        let scores = (scorers::ALL.iter().find(|scorer| scorer.name == name).unwrap().score)(&request, &members, "s");
        assert_eq!((scores.values, scores.look_again), (values.to_vec(), look_again), "{name}");
    }
}

#[test]
fn a_profile_replaces_or_adds_to_the_default_weights() {
    let listed = |name, weight| json!({"name": name, "weight": weight});
    for (spec, expected, moves) in [
        (json!({}), "Steady 1, Balance 1", false),
        (
            json!({"scorers": [listed("Balance", 0), listed("AddOn", -3), listed("Other", 1)]}),
            "Steady 1, AddOn -3",
            false,
        ),
        (json!({"scorers": [listed("Steady", -5)]}), "Balance 1", true),
        (json!({"mode": "Exact", "scorers": [listed("AddOn", 2)]}), "AddOn 2", true),
    ] {
        let profile = typed(json!({"metadata": {}, "spec": spec}));
        let weights: Vec<_> =
            profile::weights(Some(&profile)).iter().map(|w| format!("{} {}", w.scorer.name, w.weight)).collect();
        assert_eq!((weights.join(", "), profile::lets_scores_move(&profile)), (expected.into(), moves));
    }
}

#[test]
fn every_plugin_is_in_the_manual() {
    let filters = filters::ALL.iter().map(|filter| (filter.name, filter.description));
    for (name, description) in filters.chain(scorers::ALL.iter().map(|scorer| (scorer.name, scorer.description))) {
        assert!(
            include_str!("../../../docs/reference/scheduling.md").contains(&format!("| {name} | {description}")),
            "{name}"
        );
    }
}

#[test]
fn what_cannot_be_placed_keeps_its_clusters_and_says_why() {
    let message = "no cluster fits: 3 outside the cluster affinity".into();
    for (patch, expected) in [
        (
            json!({"placement": {"clusterAffinity": {"clusterNames": ["nowhere"]}}}),
            Scheduling::Failed { reason: "NoClusterFit", message },
        ),
        (json!({"schedulerName": "elsewhere"}), Scheduling::NotOurs),
        (json!({"suspension": {"scheduling": true}}), Scheduling::NotOurs),
    ] {
        let mut before = binding(json!({"spec": patch}));
        before.spec.clusters = vec![TargetCluster { name: "a".into(), replicas: Some(1) }];
        let mut after = before.clone();
        assert_eq!(Fleet::plain().schedule(&mut after), expected);
        assert_eq!(after, before);
    }
}

#[test]
fn a_policy_that_divides_gives_components_to_one_cluster_and_leaves_them_there() {
    let fleet = Fleet::of([room(2), room(5), room(9)]);
    let place = |pods: i32, placement: Value, rest: Value| {
        let spec = json!({"replicas": null, "components": [{"name": "w", "replicas": pods}], "placement": placement});
        fleet.place(merged(spec, rest))
    };
    let running = json!({"clusters": [{"name": "a"}, {"name": "b"}]});
    let rebalanced = merged(running.clone(), json!({"rescheduleTriggeredAt": time::format(1)}));
    assert_eq!(place(6, aggregated(), json!({})), "c");
    assert_eq!(place(3, weighted(&[("a", 9), ("b", 2), ("c", 1)]), json!({})), "b");
    assert_eq!(place(6, json!({}), json!({})), "a, b, c");
    assert_eq!(place(6, dynamic(), running.clone()), "a, b");
    let spread = |least| {
        merged(
            aggregated(),
            json!({"spreadConstraints": [{"spreadByField": "cluster", "minGroups": least, "maxGroups": 3}]}),
        )
    };
    assert_eq!([1, 2].map(|least| place(1, spread(least), json!({}))), ["c", "b, c"]);
    assert_eq!(place(1, spread(1), running.clone()), "a, b");
    let spec =
        json!({"replicas": null, "components": [{"name": "w", "replicas": 1}], "placement": weighted(&[("a", 1)])});
    let mut upgraded = binding(json!({"spec": merged(spec, running)}));
    let applied = json!(upgraded.spec.placement).to_string();
    upgraded.metadata.annotations.insert(APPLIED_PLACEMENT.into(), applied);
    assert_eq!(fleet.outcome(&mut upgraded), "a, b");
    assert_eq!(place(6, weighted(&[("a", 1), ("b", 2)]), rebalanced), "b");
    assert!(
        place(10, dynamic(), json!({})).starts_with("Unschedulable: no cluster has room for all of its components")
    );
}
