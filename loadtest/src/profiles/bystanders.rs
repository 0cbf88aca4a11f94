//! The memory that goes to what is not propagated. It starts from a new process, whose heap has no room to spare.

use anyhow::{Context, Result};
use serde_json::json;

use super::{Profile, checked};
use crate::{
    api::{CLUSTERS, CONFIG_MAPS},
    driver::in_bulk,
    objects::config_map,
    options::Options,
    report::Report,
    stage::{Layout, Stage},
    until,
};

/// The last in a list, so that once it has arrived the others have been read.
const NAMED: &str = "z-named";
const CROWDED: &str = "crowded";

pub async fn run(options: &Options, report: &mut Report) -> Result<()> {
    let stage = &Stage::start(options, Layout::simulated(options, 2)).await?;
    let outcome = checked(stage, Profile::Bystanders, async |outcome| {
        let memory = async || {
            stage.settle().await?;
            anyhow::Ok(stage.usage()?.unwrap_or_default().resident_mib)
        };
        let (namespace, count, pods) = (stage.new_namespace().await?, options.bystanders, options.pods);
        stage.propagate(&namespace).await?;
        stage.create(&namespace).await?;
        let at_first = memory().await?;
        outcome.note("controllers' memory at first", at_first, "MiB");

        let create = async |name: &str| stage.hub.create(CONFIG_MAPS, &namespace, config_map(name)).await;
        in_bulk("ConfigMaps", count, async |index| create(&format!("bystander-{index}")).await).await?;
        let unwatched = memory().await?;
        outcome.note(
            format!("added by {count} ConfigMaps, while no policy names the kind"),
            unwatched - at_first,
            "MiB",
        );

        create(NAMED).await?;
        let selector = json!({"apiVersion": "v1", "kind": "ConfigMap", "name": NAMED});
        stage.create_policy(&namespace, NAMED, selector, &stage.divided_over_all()).await?;
        let has_arrived = async || Ok(!stage.members[0].get(CONFIG_MAPS, &namespace, NAMED).await?.is_null());
        until("the named ConfigMap to arrive", options.patience, has_arrived).await?;
        let watched = memory().await?;
        outcome.note("added by them, once a policy names another ConfigMap", watched - at_first, "MiB");

        stage.simulator.as_ref().context("no member is simulated")?.join(CROWDED, 1, pods).await?;
        let are_counted = async || {
            let cluster = stage.hub.get(CLUSTERS, "", CROWDED).await?;
            Ok(cluster["status"]["resourceSummary"]["allocated"]["pods"].as_str().and_then(whole_number) == Some(pods))
        };
        until("the pods to be counted in their Cluster's status", options.patience, are_counted).await?;
        let at_last = memory().await?;
        outcome.note(format!("added by one more simulated member, with {pods} pods"), at_last - watched, "MiB");
        outcome.note("added in all", at_last - at_first, "MiB");
        outcome.note("controllers' peak memory", stage.usage()?.unwrap_or_default().peak_mib, "MiB");
        Ok(())
    });
    report.add(outcome.await?)
}

/// Kubernetes writes 100000 as 100k.
pub fn whole_number(quantity: &str) -> Option<usize> {
    quantity.replace('k', "000").replace('M', "000000").parse().ok()
}
