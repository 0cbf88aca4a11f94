//! Moves the Clusters between Karmada's aggregated API server and a CRD.
//!
//! The two may keep their objects under the same keys in one etcd, so neither side's are ever deleted in bulk. Where they
//! do not, a Cluster gets a new uid, and the garbage collector would take whatever the old one owned.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use super::{
    PATIENCE, edit,
    kept::{Shelf, recreatable},
    list, remove,
};
use crate::{
    api::{
        json::{self, items},
        marks::OWNERS,
        object::{Meta, Name, ObjectKey, type_of},
        resource::{API_SERVICES, CLUSTERS, CRDS, Resource},
        time::{self, Seconds},
    },
    runtime::{
        client::{Client, Part, Selection},
        discovery::Catalog,
        poll,
    },
};

/// The time that a hub's other API servers get to follow the switch, before an owner's new uid is relied on.
const SETTLING: Duration = Duration::from_secs(3);

#[derive(Clone, Copy, PartialEq)]
pub enum Side {
    Karmada,
    Fairlead,
}

fn api_service() -> Name {
    Name::global(format!("{}.{}", CLUSTERS.version(), CLUSTERS.group()))
}

/// `prepare` runs once Karmada's server is out of the way or back in place, and makes the CRD if that is needed.
pub async fn move_to(hub: &Client, side: Side, prepare: impl AsyncFn() -> Result<()>) -> Result<()> {
    let (clusters, seal, route) = (Shelf(hub, "cluster"), Shelf(hub, "seal"), Shelf(hub, "apiservice"));
    let live = hub.get(&API_SERVICES, &api_service()).await.context("cannot read the Clusters' APIService")?;
    let aggregated = live.filter(|live| live["spec"]["service"].is_object());
    if let Some(aggregated) = &aggregated {
        route.put(&recreatable(aggregated)).await?;
    }
    let karmadas = route.all().await?.pop();
    let must_move = karmadas.is_some() && aggregated.is_some() != (side == Side::Karmada);

    // From the seal on, the shelf is the truth about the Clusters, whichever way an interrupted move was going.
    let mut sealed_at = seal.all().await?.pop().map(|seal| json::number(&seal["at"]));
    if must_move && sealed_at.is_none() {
        clusters.clear().await?;
        keep(hub, &clusters).await?;
        seal.put(&json!({"metadata": {"name": "clusters"}, "at": sealed_at.insert(hub.now())})).await?;
    }
    if sealed_at.is_some() {
        disown(hub).await?;
        match karmadas.filter(|_| side == Side::Karmada) {
            Some(karmadas) => route_to_karmada(hub, karmadas).await?,
            None if aggregated.is_some() => route_to_crd(hub).await?,
            None => {}
        }
    }
    prepare().await?;
    if let Some(sealed_at) = sealed_at {
        tokio::time::sleep(SETTLING).await;
        restore(hub, &clusters.all().await?, sealed_at).await?;
        seal.clear().await?;
    }
    reown(hub).await?;
    clusters.clear().await?;
    if side == Side::Karmada { route.clear().await } else { Ok(()) }
}

/// For a dry run: the writes that `move_to` makes before it has to wait for one to take effect.
pub async fn try_moving(hub: &Client) -> Result<()> {
    let route = hub.get(&API_SERVICES, &api_service()).await.context("cannot read the Clusters' APIService")?;
    if route.is_some_and(|route| route["spec"]["service"].is_object()) {
        keep(hub, &Shelf(hub, "cluster")).await?;
        disown(hub).await?;
        remove(hub, &API_SERVICES, &api_service()).await?;
    }
    Ok(())
}

async fn keep(hub: &Client, clusters: &Shelf<'_>) -> Result<()> {
    for cluster in list(hub, Selection::all(&CLUSTERS)).await? {
        ensure!(!Meta::of(&cluster).is_deleting(), "Cluster {} is leaving; let it finish first", Name::of(&cluster));
        clusters.put(&recreatable(&cluster)).await?;
    }
    Ok(())
}

async fn route_to_crd(hub: &Client) -> Result<()> {
    remove(hub, &API_SERVICES, &api_service()).await?;
    let is_gone = async || {
        let catalog = Catalog::default().refreshed(hub).await?;
        let is_listed =
            catalog.versions.contains_key(&*CLUSTERS.api_version) || catalog.has_failed_in(CLUSTERS.group());
        ensure!(!is_listed || hub.get(&CRDS, &crd()).await?.is_some(), "the hub still asks Karmada for Clusters");
        Ok(())
    };
    poll(PATIENCE, is_gone).await
}

fn crd() -> Name {
    Name::global(format!("{}.{}", CLUSTERS.plural, CLUSTERS.group()))
}

/// The CRD stays, unserved, since deleting it would delete its objects.
async fn route_to_karmada(hub: &Client, karmadas: Value) -> Result<()> {
    let take_route = async || {
        hub.ensure(&API_SERVICES, karmadas.clone()).await?;
        let replace = |live: &mut Value| {
            json::set(live, &["spec"], karmadas["spec"].clone());
            // The hub's own label would make it point the route at itself again.
            for field in ["labels", "annotations"] {
                json::set(live, &["metadata", field], karmadas["metadata"][field].clone());
            }
        };
        edit(hub, &API_SERVICES, &api_service(), Part::Main, replace).await
    };
    take_route().await?;
    let unserve = |crd: &mut Value| {
        json::items_mut(crd, "/spec/versions").iter_mut().for_each(|version| json::set(version, &["served"], false));
    };
    edit(hub, &CRDS, &crd(), Part::Main, unserve).await?;
    let answers = async || {
        take_route().await?;
        let route = hub.get(&API_SERVICES, &api_service()).await?.unwrap_or_default();
        let available = json::condition(&route["status"], "Available");
        ensure!(available["status"] == "True" && available["reason"] != "Local", "{}", available["message"]);
        list(hub, Selection::all(&CLUSTERS)).await
    };
    poll(PATIENCE, answers)
        .await
        .map(drop)
        .context("Karmada's aggregated API server does not answer; start it, and run this again")
}

/// Makes the Clusters that are served now equal to those that were. One that has joined since stays.
async fn restore(hub: &Client, wanted: &[Value], sealed_at: Seconds) -> Result<()> {
    let served = poll(PATIENCE, async || list(hub, Selection::all(&CLUSTERS)).await).await?;
    let is_older = |it: &&Value| it["metadata"]["creationTimestamp"].as_str().and_then(time::parse) < Some(sealed_at);
    for name in
        served.iter().filter(is_older).map(Name::of).filter(|name| wanted.iter().all(|kept| Name::of(kept) != *name))
    {
        edit(hub, &CLUSTERS, &name, Part::Main, |left| json::set(left, &["metadata", "finalizers"], json!([]))).await?;
        remove(hub, &CLUSTERS, &name).await?;
    }
    for cluster in wanted {
        let name = Name::of(cluster);
        hub.ensure(&CLUSTERS, cluster.clone()).await.with_context(|| format!("cannot create Cluster {name}"))?;
        let copy = |paths: &[&[&str]], live: &mut Value| {
            for path in paths {
                json::remove(live, path);
                json::copy(cluster, live, path);
            }
        };
        let main: [&[&str]; 4] =
            [&["spec"], &["metadata", "labels"], &["metadata", "annotations"], &["metadata", "finalizers"]];
        edit(hub, &CLUSTERS, &name, Part::Main, |live| copy(&main, live)).await?;
        edit(hub, &CLUSTERS, &name, Part::Status, |live| copy(&[&["status"]], live)).await?;
    }
    Ok(())
}

/// The objects of every kind that the garbage collector follows, if `is_wanted` says so of their metadata.
async fn find(hub: &Client, is_wanted: impl Fn(&Value) -> bool) -> Result<Vec<(Resource, Name)>> {
    let catalog = Catalog::default().refreshed(hub).await.context("cannot discover the hub's kinds")?;
    let mut found = Vec::new();
    for resource in catalog.kinds(|resource| resource.kind != "Event" && *resource != CLUSTERS) {
        let objects = list(hub, Selection::all(resource).metadata_only()).await?;
        found.extend(objects.iter().filter(|object| is_wanted(object)).map(|it| (resource.clone(), Name::of(it))));
    }
    Ok(found)
}

fn is_cluster(owner: &Value) -> bool {
    let (api_version, kind) = type_of(owner);
    ObjectKey::new(api_version, kind, Name::default()).is(CLUSTERS.group(), &CLUSTERS.kind)
}

fn owners(object: &Value) -> &[Value] {
    items(&object["metadata"]["ownerReferences"])
}

async fn disown(hub: &Client) -> Result<()> {
    let set_aside = |object: &mut Value| {
        let (clusters, others): (Vec<_>, Vec<_>) = owners(object).iter().cloned().partition(is_cluster);
        if !clusters.is_empty() {
            json::set_annotation(object, OWNERS, &json!(clusters).to_string());
            json::set(object, &["metadata", "ownerReferences"], others);
        }
    };
    for (resource, name) in find(hub, |object| owners(object).iter().any(is_cluster)).await? {
        edit(hub, &resource, &name, Part::Main, set_aside).await?;
    }
    Ok(())
}

async fn reown(hub: &Client) -> Result<()> {
    let clusters = list(hub, Selection::all(&CLUSTERS)).await?;
    let uid_of =
        |name: &Value| clusters.iter().map(|it| &it["metadata"]).find(|it| it["name"] == *name).map(|it| &it["uid"]);
    let put_back = |object: &mut Value| {
        let noted = json::remove(object, &["metadata", "annotations", OWNERS]);
        let noted: Value = noted.and_then(|text| text.as_str()?.parse().ok()).unwrap_or_default();
        let mut all = owners(object).to_vec();
        for mut owner in items(&noted).iter().cloned() {
            if let Some(uid) = uid_of(&owner["name"]).filter(|uid| all.iter().all(|known| known["uid"] != **uid)) {
                json::set(&mut owner, &["uid"], uid.clone());
                all.push(owner);
            }
        }
        json::set(object, &["metadata", "ownerReferences"], all);
    };
    for (resource, name) in find(hub, |object| json::annotation(object, OWNERS).is_some()).await? {
        edit(hub, &resource, &name, Part::Main, put_back).await?;
    }
    Ok(())
}
