use super::*;

/// Removals ask from their time on, each second. Returns how many have gone after a minute, and whether any was held.
fn first_minute(removals: &[(String, Seconds)]) -> (usize, bool) {
    let (mut ledger, mut gone, mut is_held) = (Ledger::default(), vec![false; removals.len()], false);
    for now in 0..80 {
        for (index, (cause, _)) in removals.iter().enumerate().filter(|(_, (_, from))| *from <= now) {
            let verdict =
                if gone[index] { Verdict::Go } else { ledger.admit(&Brake::default(), cause, &index.to_string(), now) };
            gone[index] = verdict == Verdict::Go;
            is_held |= matches!(verdict, Verdict::Held(_));
        }
    }
    (gone.into_iter().filter(|it| *it).count(), is_held)
}

#[test]
fn a_typo_costs_at_most_20_of_200_copies_and_ordinary_work_is_never_held() {
    let removals = |copies: i64, causes: i64, seconds: i64| -> Vec<_> {
        (0..copies).map(|at| ((at * causes / copies).to_string(), at * seconds / copies)).collect()
    };
    for (causes, seconds) in [(1, 0), (1, 60), (3, 0), (20, 5), (100, 10), (200, 0), (200, 60)] {
        let (gone, is_held) = first_minute(&removals(200, causes, seconds));
        assert!((10..=20).contains(&gone) && is_held, "{causes} causes in {seconds} s: {gone}");
    }
    assert_eq!(first_minute(&removals(140, 14, 0)), (16, true));
    for (copies, causes, seconds) in [(60, 30, 0), (30, 30, 60), (30, 30, 0), (120, 30, 60), (10, 1, 0)] {
        assert_eq!(
            first_minute(&removals(copies, causes, seconds)),
            (copies as usize, false),
            "{copies} {causes} {seconds}"
        );
    }
}

#[test]
fn thirty_moves_a_minute_never_wait_and_leave_a_small_ledger() {
    let mut ledger = Ledger::default();
    for (now, copy) in (0..7200).step_by(2).flat_map(|now| [(now, 0), (now, 1)]) {
        assert_eq!(ledger.admit(&Brake::default(), &now.to_string(), &format!("{now} {copy}"), now), Verdict::Go);
    }
    assert!(json!(ledger).to_string().len() < 16 << 10);
}

#[test]
fn a_hold_ends_when_its_time_is_up_it_is_approved_or_its_cause_is_mended() {
    let held = |wait| {
        let (mut ledger, brake) = (Ledger::default(), Brake { allowance: 1, ..Brake::waiting(wait) });
        assert_eq!(
            ["first", "second"].map(|uid| ledger.admit(&brake, "typo", uid, 0)),
            [Verdict::Go, Verdict::Held("typo".into())]
        );
        ledger.tend(|_| 1, 1);
        // It is read back, as by another replica or after a restart.
        (Ledger::on(&ledger.noted_on(&Meta::default())), brake)
    };
    let may_go = |ledger: &mut Ledger, brake, uid, now| ledger.admit(&brake, "typo", uid, now) == Verdict::Go;
    let (mut ledger, brake) = held(Some(600));
    let text = r#"{"typo":{"hold":{"since":0,"strays":{},"until":600,"works":1},"permits":{"a7937b64":[0,0]}}}"#;
    assert_eq!(ledger.noted_on(&Meta::default()).annotation("fairlead.dev/brake"), Some(text));
    assert_eq!([599, 600].map(|now| may_go(&mut ledger, brake, "second", now)), [false, true]);
    assert_eq!(ledger.admit(&brake, "unrelated", "third", 2), Verdict::Go);

    let (mut ledger, brake) = held(None);
    ledger.tend(|_| 1, 1_000_000);
    ledger.approve(|cause| cause == "other", 1_000_000);
    assert!(!may_go(&mut ledger, brake, "second", 1_000_000));
    ledger.approve(|cause| cause == "typo", 1_000_000);
    assert!(may_go(&mut ledger, brake, "second", 1_000_000));
    ledger.tend(|_| 0, 1_000_020);
    assert_eq!(
        ["third", "fourth"].map(|uid| may_go(&mut ledger, brake, uid, 1_000_020)),
        [true, false],
        "the next typo"
    );

    let (mut ledger, _) = held(None);
    ledger.count_strays("typo", "member1", 7, 10);
    let copies = |ledger: &Ledger| ledger.holds().map(|(_, hold)| hold.copies()).collect::<Vec<_>>();
    assert_eq!([100, 200].map(|now| (ledger.tend(|_| 0, now), copies(&ledger)).1), [vec![7], vec![]]);
}

#[test]
fn to_approve_many_changes_lets_no_later_typo_through() {
    let (mut ledger, brake) = (Ledger::default(), Brake::default());
    (0..100).for_each(|number| drop(ledger.admit(&brake, &number.to_string(), &number.to_string(), 0)));
    assert!(ledger.holds_for(cause::MANY, 100));
    ledger.approve(|_| true, 100);
    let verdicts = (0..200).map(|number| ledger.admit(&brake, "typo", &format!("later {number}"), 101));
    assert_eq!(verdicts.filter(|verdict| *verdict == Verdict::Go).count(), ALLOWANCE);
    assert_eq!(ledger.admit(&brake, cause::MANY, "99", 101), Verdict::Go);
}
