//! Times one scheduling decision over ever larger simulated fleets: `cargo bench --bench schedule`.

// Decisions are pure and use only the API's types, so they can be built here without making them public.
#[allow(unused, reason = "the benchmark needs only the scheduler")]
#[path = "../../src/api/mod.rs"]
mod api;
#[allow(unused, reason = "the benchmark needs only the scheduler")]
#[path = "../../src/decide/mod.rs"]
mod decide;

use std::{hint::black_box, sync::Arc, time::Instant};

use api::{binding::Binding, object::decode};
use decide::{
    failover,
    schedule::{
        fleet::{ClusterInfo, Load, Loads, Peers, Snapshot},
        resources::Resources,
    },
};
use serde_json::{Value, json};

// As the binary has.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const SIZES: [usize; 3] = [100, 1000, 10_000];
const RUNS: usize = 101;

fn member(index: usize, random: &mut fastrand::Rng) -> Arc<ClusterInfo> {
    let kinds: Vec<_> = (0..60).map(|kind| json!({"name": "things", "kind": format!("Kind{kind}")})).collect();
    let region = index % (1 + index.isqrt());
    let taints = (index % 50 == 49).then(|| json!({"key": "repair", "effect": "NoSchedule"}));
    let cluster = json!({
        "metadata": {"name": format!("cluster-{index:05}"), "labels": {"env": "prod"}},
        "spec": {
            "syncMode": "Push", "provider": format!("provider-{}", index % 3), "region": format!("region-{region}"),
            "zones": [format!("zone-{region}-{}", index % 4)], "taints": taints.as_slice(),
        },
        "status": {
            "apiEnablements": [{"groupVersion": "apps/v1", "resources": kinds}],
            "resourceSummary": {"allocatable": {"cpu": random.u32(20..400), "memory": "900Gi", "pods": 2000}, "allocated": {"cpu": 10}},
        },
    });
    Arc::new(ClusterInfo::of(decode(&cluster).unwrap()))
}

fn placements(size: usize) -> [(&'static str, Value); 6] {
    let rule =
        |index| json!({"targetCluster": {"clusterNames": [format!("cluster-{index:05}")]}, "weight": 1 + index % 5});
    let dynamic = json!({"weightPreference": {"dynamicWeight": "AvailableReplicas"}});
    let by = |field, min, max| json!({"spreadByField": field, "minGroups": min, "maxGroups": max});
    let spread = json!([by("cluster", 10, 20), by("region", 4, 6), by("zone", 6, 20), by("provider", 2, 3)]);
    let impossible = json!([by("cluster", 3, 3), by("region", 1, 1), by("provider", 4, 4)]);
    [
        ("Duplicated, by label", json!({"clusterAffinity": {"labelSelector": {"matchLabels": {"env": "prod"}}}})),
        (
            "static, a weight for each cluster",
            json!({"replicaScheduling": {"weightPreference": {"staticWeightList": (0..size).map(rule).collect::<Vec<_>>()}}}),
        ),
        ("dynamic", json!({"replicaScheduling": dynamic})),
        ("Aggregated", json!({"replicaScheduling": {"replicaDivisionPreference": "Aggregated"}})),
        ("dynamic, four spread constraints", json!({"replicaScheduling": dynamic, "spreadConstraints": spread})),
        ("spread constraints that cannot be met", json!({"spreadConstraints": impossible})),
    ]
}

/// The median time of a first placement, in microseconds.
fn time(size: usize, placement: &Value, is_possible: bool) -> f64 {
    let mut random = fastrand::Rng::with_seed(1);
    let members: Vec<_> = (0..size).map(|index| member(index, &mut random)).collect();
    let mut load = || Load {
        bindings: random.i64(1..50),
        promised: Resources::of(&[("cpu".into(), 2000)].into()),
        ..Load::default()
    };
    let loads = Loads(members.iter().map(|member| (member.name().into(), load())).collect());
    let fleet =
        Snapshot { members: &members, loads: &loads, profile: None, scores: &[], peers: &Peers::default(), now: 0 };
    let spec = json!({
        "resource": {"apiVersion": "apps/v1", "kind": "Kind7", "name": "web", "uid": "u"}, "placement": placement,
        "replicas": 500, "replicaRequirements": {"resourceRequest": {"cpu": "1", "memory": "1Gi"}},
    });
    let blank: Binding = decode(&json!({"metadata": {}, "spec": spec})).unwrap();
    let run = |_| {
        let (mut binding, began) = (blank.clone(), Instant::now());
        let decision = black_box(failover::place(&mut binding, &[], fleet, |_| false, || true));
        let took = began.elapsed();
        assert_eq!(decision.scheduling.is_placed(), is_possible, "{:?}", decision.scheduling);
        took
    };
    let mut times: Vec<_> = (0..RUNS).map(run).collect();
    times.sort();
    times[RUNS / 2].as_secs_f64() * 1e6
}

fn main() {
    let n_log_n = |size: usize| size as f64 * (size as f64).ln();
    println!(
        "| placement | 100 clusters | 1,000 | 10,000 | 10,000 over 1,000 (n log n gives {:.1}) |",
        n_log_n(SIZES[2]) / n_log_n(SIZES[1])
    );
    println!("|---|---|---|---|---|");
    for (case, (name, _)) in placements(0).iter().enumerate() {
        let [small, medium, large] = SIZES.map(|size| time(size, &placements(size)[case].1, !name.contains("cannot")));
        println!("| {name} | {small:.0} µs | {medium:.0} µs | {large:.0} µs | {:.1} |", large / medium);
    }
}
