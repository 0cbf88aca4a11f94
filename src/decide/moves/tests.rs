use super::*;
use crate::decide::{
    failover::copies::Copies,
    fixtures::{cluster, divided, work},
    schedule::fleet::ClusterInfo,
};

type Shares<'a> = &'a [(&'a str, i32)];

const NAMES: [&str; 4] = ["a", "b", "c", "d"];

fn serving(shares: Shares) -> Vec<Arc<WorkSummary>> {
    shares.iter().map(|(cluster, share)| Arc::new(work(cluster, *share, *share))).collect()
}

/// The binding after a change of shares, with its move noted.
fn moved(before: &Binding, shares: Shares, works: &[Arc<WorkSummary>]) -> Binding {
    let mut after = divided(shares);
    Move::next(before, &after, works).note_on(&mut after.metadata);
    after
}

/// What each loser keeps.
fn kept(binding: &Binding, works: &[Arc<WorkSummary>]) -> BTreeMap<String, i32> {
    let members = NAMES.map(|name| Arc::new(ClusterInfo::of(Arc::unwrap_or_clone(cluster(name, json!({}))))));
    let moving = Move::on(&binding.metadata).unwrap();
    let losers: Vec<_> = works.iter().filter(|work| moving.from.contains_key(work.cluster())).map(|it| &**it).collect();
    let holds = order::holds(binding, &moving, &Copies::new(works, &members), &losers);
    holds.into_iter().map(|(cluster, hold)| (cluster, hold.replicas.unwrap())).collect()
}

#[test]
fn a_move_is_stored_in_this_format_and_a_change_of_scale_is_none() {
    let cases: [(Shares, Shares, Option<&str>); 6] = [
        (&[("a", 4)], &[("b", 4)], Some(r#"{"from":{"a":null},"to":["b"]}"#)),
        (&[("a", 3), ("b", 1)], &[("a", 1), ("b", 3)], Some(r#"{"from":{"a":1},"to":["b"]}"#)),
        (&[("a", 3), ("b", 3)], &[("a", 2), ("b", 2)], None),
        (&[("a", 3), ("b", 3)], &[("a", 4), ("b", 4)], None),
        (&[("a", 1), ("b", 1)], &[("a", 1)], Some(r#"{"from":{"b":null},"to":[]}"#)),
        (&[("a", 6)], &[("a", 2), ("b", 2)], Some(r#"{"from":{"a":2},"to":["b"]}"#)),
    ];
    for (before, after, expected) in cases {
        assert_eq!(moved(&divided(before), after, &serving(before)).metadata.annotation(MOVE), expected, "{after:?}");
    }
}

#[test]
fn a_loser_keeps_its_replicas_until_the_gainer_has_applied_its_share_and_has_it_ready_if_the_loser_does() {
    let edited = |edit: fn(&mut WorkSummary)| {
        let mut work = work("b", 4, 4);
        edit(&mut work);
        Some(work)
    };
    for (ready_in_loser, gainer, is_held) in [
        (4, None, true),
        (4, Some(work("b", 2, 2)), true),
        (4, edited(|work| work.outcome = None), true),
        (4, edited(|work| work.outcome = Some(Err("denied".into()))), true),
        (4, edited(|work| (work.is_suspended, work.has_copy) = (true, false)), true),
        (4, Some(work("b", 4, 3)), true),
        (1, Some(work("b", 4, 0)), true),
        (4, Some(work("b", 4, 4)), false),
        (0, None, true),
        (0, Some(work("b", 4, 0)), false),
    ] {
        let binding = moved(&divided(&[("a", 4)]), &[("b", 4)], &serving(&[("a", 4)]));
        let works: Vec<_> = [work("a", 4, ready_in_loser)].into_iter().chain(gainer.clone()).map(Arc::new).collect();
        assert_eq!(kept(&binding, &works).get("a"), is_held.then_some(&4), "{ready_in_loser} ready, {gainer:?}");
    }
}

#[test]
fn replicas_that_were_sent_and_have_yet_to_be_reported_stand_in_for_none() {
    let mut growing = work("a", 1, 1);
    (growing.replicas, growing.outcome) = (Some(5), None);
    let works = [growing, work("c", 2, 2)].map(Arc::new);
    let binding = moved(&divided(&[("a", 5)]), &[("b", 5)], &works);
    assert_eq!(kept(&binding, &works), [("a".into(), 3), ("c".into(), 2)].into());
}

#[test]
fn a_move_that_cannot_be_read_waits_for_every_cluster() {
    let (mut binding, works) = (divided(&[("b", 4)]), [work("a", 4, 4), work("b", 4, 0)].map(Arc::new));
    binding.metadata.annotations.insert(MOVE.into(), "{".into());
    assert_eq!(kept(&moved(&binding, &[("b", 4)], &works), &works), [("a".into(), 4)].into());
}

#[test]
fn whichever_gainers_are_ready_the_replicas_that_serve_never_fall_short() {
    for seed in 0..2000 {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut shares = |total: i32| {
            let mut shares = BTreeMap::new();
            (0..total).for_each(|_| *shares.entry(NAMES[random.usize(..4)]).or_insert(0) += 1);
            Vec::from_iter(shares)
        };
        let (total, then) = (1 + seed as i32 % 9, 1 + seed as i32 / 9 % 9);
        let (before, after) = (shares(total), shares(then));
        let binding = moved(&divided(&before), &after, &serving(&before));
        let [had, has] = [&before, &after].map(|shares| BTreeMap::from_iter(shares.clone()));
        let state = |name: &&str| {
            let [had, share] = [&had, &has].map(|shares| shares.get(name).copied().unwrap_or(0));
            let sent = had.max(share);
            (sent > 0).then(|| Arc::new(work(name, sent, random.i32(had..=sent))))
        };
        let works: Vec<_> = NAMES.iter().filter_map(state).collect();
        let kept = kept(&binding, &works);
        let left = |work: &Arc<WorkSummary>| {
            let replicas = kept.get(work.cluster()).or(has.get(work.cluster())).copied().unwrap_or(0);
            assert!(replicas <= then, "seed {seed}: {} keeps more than all of the replicas", work.cluster());
            work.ready().min(replicas.into())
        };
        assert!(works.iter().map(left).sum::<i64>() >= total.min(then).into(), "seed {seed}: {before:?} to {after:?}");
    }
}
