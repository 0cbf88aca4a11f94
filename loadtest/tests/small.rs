//! A small load on one fleet, for its outcome and its count of writes. Nothing here is timed.

use std::path::Path;

use clap::Parser;
use loadtest::{
    api::DEPLOYMENTS,
    check,
    options::Options,
    profiles::{Profile, run_on},
    report::Report,
    stage::{Layout, Stage},
};
use serde_json::{Value, json};

const TEMPLATES: u64 = 30;
/// For namespaces and conflicts. One more write for each template would not fit.
const SPARE_WRITES: u64 = 15;

#[tokio::test(flavor = "multi_thread")]
async fn a_small_load_is_correct_and_within_its_writes_and_damage_is_found() -> anyhow::Result<()> {
    let fairlead = Path::new(env!("CARGO_BIN_EXE_loadtest")).with_file_name("fairlead");
    assert!(fairlead.exists(), "{} is missing; plain `cargo test` builds it", fairlead.display());
    let out = tempfile::tempdir()?;
    let flags = format!("loadtest --templates={TEMPLATES} --namespaces=1 --quiet-for=500ms --watch-for=500ms");
    let options =
        Options { fairlead: Some(fairlead), out: out.path().into(), ..Options::parse_from(flags.split_whitespace()) };
    let layout = Layout { real_members: 1, simulated_members: 1, ..Layout::usual(&options) };
    let (stage, mut report) = (Stage::start(&options, layout).await?, Report::new(&options)?);
    for profile in [Profile::Burst, Profile::Restart] {
        report.add(run_on(&stage, profile).await?)?;
    }
    assert_eq!(report.outcomes.iter().flat_map(|outcome| &outcome.faults).collect::<Vec<_>>(), [""; 0]);

    let (burst, restart) = (&report.outcomes[0], &report.outcomes[1]);
    for (outcome, new) in [(burst, TEMPLATES), (restart, 2)] {
        let writes = &outcome.writes[0].1;
        let [bindings, works] = ["resourcebindings POST 201", "works POST 201"].map(|key| writes.matching(key));
        assert_eq!([bindings, works], [new, 2 * new], "{writes:?}");
        let all: u64 =
            ["resourcebindings", "works", "deployments", "events"].map(|key| writes.matching(key)).iter().sum();
        // One each, unless the machine is so slow that a binding tires of waiting for its members.
        let statuses = writes.matching("resourcebindings/status");
        assert!((new..=3 * new).contains(&statuses), "{writes:?}");
        assert!(all - statuses <= 7 * new + SPARE_WRITES, "{writes:?}");
    }
    assert_eq!(restart.figure("old templates whose binding or copy changed"), Some(0.0));

    let read = |file| std::fs::read_to_string(out.path().join(file));
    assert!(read("report.md")?.contains("| burst | 1 real, 1 **simulated** | outcome | correct |"));
    assert!(read("1-burst-1.svg")?.contains("burst: templates applied"));
    assert_eq!(read("report.json")?.parse::<Value>()?["outcomes"][1]["profile"], "restart");

    stage.replicas.as_ref().unwrap().kill_all();
    let (member, namespace) = (&stage.members[0], &stage.namespaces.lock()[0].clone());
    member.delete(DEPLOYMENTS, namespace, "app-0").await?;
    member.patch(DEPLOYMENTS, namespace, "app-1", &json!({"spec": {"minReadySeconds": 5}})).await?;
    member.patch(DEPLOYMENTS, namespace, "app-2", &json!({"spec": {"replicas": 3}})).await?;
    stage.hub.delete(DEPLOYMENTS, namespace, "app-3").await?;
    let spec = member.get(DEPLOYMENTS, namespace, "app-4").await?["spec"].take();
    member.delete(DEPLOYMENTS, namespace, "app-4").await?;
    member.create(DEPLOYMENTS, namespace, json!({"metadata": {"name": "app-4"}, "spec": spec})).await?;
    let expected = [
        "miscounted: app-2 has 4 replicas, and its copies [3, 2]",
        "missing: app-0 in member1",
        "missing: app-3 on the hub",
        "orphaned: app-3 in member1",
        "orphaned: app-3 in simulated1",
        "recreated: app-4 in member1",
        "stale: app-1 in member1",
    ];
    assert_eq!(check::faults(&stage).await?, expected);
    Ok(())
}
