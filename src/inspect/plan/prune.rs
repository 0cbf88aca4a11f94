//! What a pruning apply would delete: the objects that have its labels, and are no longer in the files.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;

use super::Plan;
use crate::{
    api::{
        object::{Meta, ObjectKey},
        resource::{EVENTS, WORKS},
    },
    inspect::{explain::Reference, manifests::Manifest, view::View},
    runtime::{
        client::{Client, Selection},
        discovery::Catalog,
    },
};

/// It looks at every kind, at cluster scope and in the files' namespaces.
pub async fn find(
    hub: &Client,
    catalog: &Catalog,
    files: &[Manifest],
    selector: &str,
    plan: &mut Plan,
) -> Result<Vec<Manifest>> {
    let kept: BTreeMap<_, _> = files.iter().map(|it| (ObjectKey::of(&it.object), Meta::of(&it.object))).collect();
    let namespaces: BTreeSet<_> = kept.keys().map(|key| key.name.namespace.as_str()).chain([""]).collect();
    let mut view = View::default();
    for resource in catalog.kinds(|it| it.group() != WORKS.group() && it.kind != EVENTS.kind) {
        for namespace in namespaces.iter().filter(|namespace| namespace.is_empty() != resource.namespaced) {
            view.load(hub, Selection::all(resource).within(namespace).with_labels(selector).metadata_only()).await?;
        }
    }
    let unseen = view.forbidden.len();
    plan.notes
        .extend((unseen > 0).then(|| format!("You may not list {unseen} kinds, so none of them is pruned here.")));
    view.objects.retain(|key, object| {
        let (live, mut words) = (Meta::of(&object.unpack()), selector.split(|it: char| ",=!() ".contains(it)));
        // kubectl applies only the files that match, so one that loses the label is pruned as well.
        let is_applied = kept.get(key).is_some_and(|file| words.all(|word| file.label(word) == live.label(word)));
        // What a controller made has its owner's labels, and no apply has made it.
        !is_applied && live.owner_references.iter().all(|owner| !owner.controller)
    });
    plan.pruned = view.objects.keys().map(|key| Reference::new(&key.kind, key.name.clone())).collect();
    Ok(view.objects.into_values().map(|object| Manifest::made(object.unpack(), "--prune")).collect())
}
