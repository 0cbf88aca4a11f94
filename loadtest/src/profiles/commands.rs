//! `fairlead status` and a wide `fairlead plan` on a full hub.

use anyhow::Result;
use serde_json::json;

use crate::{report::Outcome, stage::Stage};

pub async fn run(stage: &Stage, outcome: &mut Outcome) -> Result<()> {
    let replicas = stage.own_replicas()?;
    let label = json!({"labelsOverrider": [{"operator": "add", "value": {"planned": "true"}}]});
    let everything = json!({
        "apiVersion": "policy.karmada.io/v1alpha1",
        "kind": "ClusterOverridePolicy",
        "metadata": {"name": "wide"},
        "spec": {"resourceSelectors": [crate::objects::selector(None)], "overrideRules": [{"overriders": label}]},
    });
    let file = replicas.fleet.processes.dir().join("wide.json");
    std::fs::write(&file, everything.to_string())?;
    outcome.count("templates", stage.population.lock().templates.len());
    // A plan that has changes exits with 1.
    for (args, code) in [(&["status"][..], 0), (&["plan", "-f", &file.to_string_lossy()], 1)] {
        stage.quiet().await?;
        let (seconds, usage, lines) = replicas.measure(args, code).await?;
        outcome.note(format!("{}: time", args[0]), seconds, "s");
        outcome.note(format!("{}: its own CPU", args[0]), usage.cpu_seconds, "s");
        outcome.note(format!("{}: peak memory", args[0]), usage.peak_mib, "MiB");
        outcome.note(format!("{}: lines printed", args[0]), lines as f64, "");
    }
    Ok(())
}
