//! A copy in a member: what it should be, whose it is, and how to update it without undoing the member's part.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::interpret;
use crate::api::{
    json, marks,
    object::{Meta, Name, ObjectKey},
    work::Work,
};

/// Where copies come from. A member that is joined again gets a new Cluster uid.
#[derive(Clone, Debug, PartialEq)]
pub struct Origin {
    pub hub: String,
    pub cluster: String,
}

/// Who wrote a copy. A stored format.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Stamp {
    pub hub: String,
    pub cluster: String,
    pub work: String,
    pub generation: i64,
    /// People and controllers copy annotations to other objects, which must not become ours that way.
    pub object: String,
    /// The copy is to outlive its Work, even one that vanishes without being finalized.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub preserve: bool,
}

impl Stamp {
    pub fn on(copy: &Value) -> Option<Self> {
        serde_json::from_str(json::annotation(copy, marks::STAMP)?).ok()
    }
}

/// On a copy that was left running when its Work went. A stored format.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Release {
    pub hub: String,
    /// As in a stamp.
    pub object: String,
    /// Why it was not deleted.
    pub reason: String,
    pub time: String,
}

impl Release {
    pub fn on(copy: &Value) -> Option<Self> {
        let release: Self = serde_json::from_str(json::annotation(copy, marks::RELEASED)?).ok()?;
        (release.object == ObjectKey::of(copy).to_string()).then_some(release)
    }
}

/// The Work that a copy's marks name.
pub fn work_of(copy: &Value) -> Option<Name> {
    Some(Name::new(json::annotation(copy, marks::WORK_NAMESPACE)?, json::annotation(copy, marks::WORK_NAME)?))
}

/// A manifest as it should be created.
pub fn desired(manifest: &Value, Work { metadata: work, spec, .. }: &Work, origin: &Origin) -> Value {
    let mut object = interpret::prune(manifest);
    let stamp = Stamp {
        hub: origin.hub.clone(),
        cluster: origin.cluster.clone(),
        work: work.uid.clone(),
        generation: work.generation,
        object: ObjectKey::of(manifest).to_string(),
        preserve: spec.preserve_resources_on_deletion == Some(true),
    };
    json::set_annotation(&mut object, marks::STAMP, &json!(stamp).to_string());
    with_karmadas_marks(object, work)
}

/// Fairlead adds these as it applies a manifest. Karmada expects them in the Work.
pub fn with_karmadas_marks(mut object: Value, work: &Meta) -> Value {
    json::set_label(&mut object, marks::MANAGED, "true");
    if let Some(id) = work.label(marks::WORK_ID) {
        json::set_label(&mut object, marks::WORK_ID, id);
    }
    json::set_annotation(&mut object, marks::WORK_NAMESPACE, &work.namespace);
    json::set_annotation(&mut object, marks::WORK_NAME, &work.name);
    // These lists tell a key that left the template from one that the member added.
    for (field, record) in RECORDS {
        json::set_annotation(&mut object, record, "");
        let keys = object["metadata"][field].as_object().into_iter().flat_map(|map| map.keys().map(String::as_str));
        let keys = keys.collect::<Vec<_>>().join(",");
        json::set_annotation(&mut object, record, &keys);
    }
    object
}

const OUR_LABELS: [&str; 4] = [marks::MANAGED, marks::WORK_ID, marks::BINDING_ID.namespaced, marks::BINDING_ID.cluster];
const OUR_ANNOTATIONS: [&str; 11] = [
    marks::STAMP,
    marks::WORK_NAME,
    marks::WORK_NAMESPACE,
    marks::BINDING_NAME.namespaced,
    marks::BINDING_NAME.cluster,
    marks::BINDING_NAMESPACE,
    marks::CONFLICT_RESOLUTION,
    marks::MANAGED_LABELS,
    marks::MANAGED_ANNOTATIONS,
    marks::TEMPLATE_UID,
    marks::TEMPLATE_GENERATION,
];
const RECORDS: [(&str, &str); 2] = [("labels", marks::MANAGED_LABELS), ("annotations", marks::MANAGED_ANNOTATIONS)];

#[derive(Debug, PartialEq)]
pub enum Owner {
    /// This Work, at this generation.
    Current,
    /// This Work, at an earlier generation.
    Earlier,
    /// A Work of this name, but perhaps a later one than we know. Only a live read of the Work can tell.
    Namesake,
    /// This hub left it running when its Work went, for the next Work to adopt.
    Released,
    OtherWork(Name),
    OtherHub,
    Member,
}

pub fn owner(copy: &Value, work: &Meta, origin: &Origin) -> Owner {
    let (stamp, named) = (Stamp::on(copy), work_of(copy));
    match (stamp, named) {
        (Some(stamp), _) if stamp.object != ObjectKey::of(copy).to_string() => Owner::Member,
        (Some(stamp), _) if stamp.hub != origin.hub => Owner::OtherHub,
        (Some(stamp), _) if stamp.work == work.uid && stamp.generation == work.generation => Owner::Current,
        (Some(stamp), _) if stamp.work == work.uid && stamp.generation < work.generation => Owner::Earlier,
        (None, _) if Release::on(copy).is_some_and(|release| release.hub == origin.hub) => Owner::Released,
        // Karmada's copies have no stamp.
        (None, _) if copy["metadata"]["labels"][marks::MANAGED] != "true" => Owner::Member,
        (_, Some(name)) if name == work.key() => Owner::Namesake,
        (_, Some(name)) => Owner::OtherWork(name),
        (_, None) => Owner::Member,
    }
}

/// Whether this very Cluster's applier wrote the copy, which alone allows removing it without a Work.
pub fn is_from(copy: &Value, origin: &Origin) -> bool {
    Stamp::on(copy).is_some_and(|stamp| {
        stamp.hub == origin.hub && stamp.cluster == origin.cluster && stamp.object == ObjectKey::of(copy).to_string()
    })
}

pub fn may_overwrite(manifest: &Value, work: &Meta) -> bool {
    let resolution =
        json::annotation(manifest, marks::CONFLICT_RESOLUTION).or(work.annotation(marks::CONFLICT_RESOLUTION));
    resolution == Some("overwrite")
}

/// The desired object, with the finalizers, owners, labels and annotations that the member gave its copy.
pub fn with_members_metadata(desired: &Value, copy: &Value) -> Value {
    let mut update = desired.clone();
    for field in ["finalizers", "ownerReferences"] {
        json::copy(copy, &mut update, &["metadata", field]);
    }
    for (field, record) in RECORDS {
        let was_ours: Vec<&str> = json::annotation(copy, record).unwrap_or_default().split(',').collect();
        for (key, value) in copy["metadata"][field].as_object().into_iter().flatten() {
            let is_ours =
                was_ours.contains(&key.as_str()) || [marks::APPLIED_FIELDS, marks::RELEASED].contains(&key.as_str());
            if desired["metadata"][field][key].is_null() && !is_ours {
                json::set(&mut update, &["metadata", field, key], value.clone());
            }
        }
    }
    update
}

/// Puts back the marks that say whose the copy is, which a script may have dropped or taken from an older one.
pub fn with_marks_of(desired: &Value, mut update: Value) -> Value {
    OUR_LABELS.iter().for_each(|key| json::copy(desired, &mut update, &["metadata", "labels", key]));
    OUR_ANNOTATIONS.iter().for_each(|key| json::copy(desired, &mut update, &["metadata", "annotations", key]));
    update
}

pub fn has_marks_of(desired: &Value, copy: &Value) -> bool {
    let is_same =
        |field, key| desired["metadata"][field][key].as_str().is_none_or(|mark| copy["metadata"][field][key] == mark);
    OUR_LABELS.into_iter().all(|key| is_same("labels", key))
        && OUR_ANNOTATIONS.into_iter().all(|key| is_same("annotations", key))
}

fn is_mark(key: &str) -> bool {
    OUR_LABELS.contains(&key) || OUR_ANNOTATIONS.contains(&key)
}

/// What a manifest can set in an object: all but its identity, its status and our marks.
/// Of labels and annotations, it has only those that `manifest` has too.
pub fn fields(object: &Value, manifest: &Value) -> Value {
    let is_body =
        |name: &str, field: &Value| !["apiVersion", "kind", "metadata", "status"].contains(&name) && !field.is_null();
    let body = object.as_object().into_iter().flatten().filter(|(name, field)| is_body(name, field));
    let mut fields: Value = body.map(|(name, field)| (name.clone(), json::without_nulls(field))).collect();
    for (field, _) in RECORDS {
        let keys = manifest["metadata"][field].as_object().into_iter().flat_map(|map| map.keys());
        let texts =
            keys.filter(|key| !is_mark(key)).filter_map(|key| Some((key, object["metadata"][field][key].as_str()?)));
        json::set(&mut fields, &["metadata", field], Value::from_iter(texts));
    }
    fields
}

/// An update for `copy` with these `fields`. Its identity, marks, finalizers and owners are those of `retained`.
pub fn with_fields(retained: &Value, mut fields: Value, copy: &Value) -> Value {
    let path = ["metadata", "annotations", marks::APPLIED_FIELDS];
    json::copy(copy, &mut fields, &path);
    ["apiVersion", "kind"].iter().for_each(|field| json::copy(retained, &mut fields, &[field]));
    for field in ["name", "namespace", "finalizers", "ownerReferences"] {
        json::copy(retained, &mut fields, &["metadata", field]);
    }
    with_marks_of(retained, fields)
}

/// Fingerprints the part of `object` that is ours to set: not its status, nor metadata that `desired` does not name.
pub fn our_part(object: &Value, desired: &Value) -> u64 {
    let fields = object.as_object().into_iter().flatten();
    let body: Vec<_> = fields.filter(|(field, _)| !["metadata", "status"].contains(&field.as_str())).collect();
    let metadata = RECORDS.map(|(field, _)| {
        let keys = desired["metadata"][field].as_object().into_iter().flat_map(|map| map.keys());
        keys.map(|key| &object["metadata"][field][key]).collect::<Vec<_>>()
    });
    json::fingerprint(&(body, metadata))
}

/// A copy's metadata without the marks that make it ours. With a `release`, it can be listed, adopted again and purged.
pub fn released(copy: &Meta, release: Option<&Release>) -> Meta {
    let mut meta = super::claim::marked(copy, None);
    meta.labels.retain(|key, _| !is_mark(key));
    meta.annotations.retain(|key, _| !is_mark(key) && (key != marks::APPLIED_FIELDS || release.is_some()));
    if let Some(release) = release {
        meta.labels.insert(marks::RELEASED.into(), "true".into());
        meta.annotations.insert(marks::RELEASED.into(), json!(release).to_string());
        // The next manifest still has to know which labels and annotations the last one set.
        for (_, record) in RECORDS {
            meta.annotations.extend(copy.annotation(record).map(|keys| (record.into(), keys.into())));
        }
    }
    meta
}

/// A copy's metadata without its stamp. The next Work of its name adopts it, and until then it is no stray.
pub fn set_aside(copy: &Meta) -> Meta {
    let mut meta = copy.clone();
    meta.annotations.remove(marks::STAMP);
    meta
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::decide::fixtures::{deployment, merged};

    fn origin(hub: &str) -> Origin {
        Origin { hub: hub.into(), cluster: "c".into() }
    }

    fn work(name: &str, uid: &str, generation: i64) -> Meta {
        Meta { uid: uid.into(), generation, ..Meta::named(Name::new("karmada-es-a", name)) }
    }

    fn desired(manifest: &Value, work: &Meta, origin: &Origin) -> Value {
        super::desired(manifest, &Work { metadata: work.clone(), ..Work::default() }, origin)
    }

    fn written(work: &Meta) -> Value {
        desired(&deployment(json!({})), work, &origin("h"))
    }

    #[test]
    fn the_stamp_is_a_stored_format() {
        let stamp = r#"{"cluster":"c","generation":2,"hub":"h","object":"Deployment.apps shop/web","work":"u"}"#;
        assert_eq!(json::annotation(&written(&work("w", "u", 2)), "fairlead.dev/stamp"), Some(stamp));
    }

    #[test]
    fn a_copy_belongs_to_whoever_its_marks_prove() {
        let ours = work("w", "u", 2);
        let edited = |metadata| merged(written(&ours), json!({"metadata": metadata}));
        for (copy, expected) in [
            (written(&ours), Owner::Current),
            (edited(json!({"labels": null})), Owner::Current),
            (written(&work("w", "u", 1)), Owner::Earlier),
            (written(&work("w", "u", 3)), Owner::Namesake),
            (written(&work("w", "other", 1)), Owner::Namesake),
            (edited(json!({"annotations": {marks::STAMP: null}})), Owner::Namesake),
            (written(&work("x", "other", 1)), Owner::OtherWork(Name::new("karmada-es-a", "x"))),
            (desired(&deployment(json!({})), &ours, &origin("other")), Owner::OtherHub),
            (edited(json!({"name": "clone"})), Owner::Member),
            (deployment(json!({})), Owner::Member),
        ] {
            assert_eq!(owner(&copy, &ours, &origin("h")), expected, "{copy}");
        }
        assert!(is_from(&written(&ours), &origin("h")));
        assert!(!is_from(&edited(json!({"name": "clone"})), &origin("h")));
        assert!(!is_from(&written(&ours), &Origin { cluster: "rejoined".into(), ..origin("h") }));
    }

    #[test]
    fn an_update_drops_what_left_the_template_and_keeps_what_the_member_added() {
        let labelled =
            |labels| desired(&deployment(json!({"metadata": {"labels": labels}})), &work("w", "u", 1), &origin("h"));
        let before = labelled(json!({"stays": "1", "goes": "1"}));
        let copy =
            merged(before.clone(), json!({"metadata": {"labels": {"local": "1"}, "finalizers": ["f"]}, "status": {}}));
        assert_eq!(our_part(&copy, &before), our_part(&before, &before));

        let wanted = labelled(json!({"stays": "2"}));
        assert_ne!(our_part(&copy, &wanted), our_part(&wanted, &wanted));
        let updated = with_members_metadata(&wanted, &copy);
        assert_eq!(updated["metadata"]["labels"], json!({"stays": "2", "local": "1", "karmada.io/managed": "true"}));
        assert_eq!(updated["metadata"]["finalizers"], json!(["f"]));
    }

    #[test]
    fn a_copy_that_is_set_aside_is_the_next_works_and_no_stray() {
        let mut copy = written(&work("w", "u", 1));
        copy["metadata"] = json!(set_aside(&Meta::of(&copy)));
        assert_eq!(owner(&copy, &work("w", "next", 1), &origin("h")), Owner::Namesake);
        assert!(!is_from(&copy, &origin("h")));
    }

    #[test]
    fn a_released_copy_has_only_its_own_metadata() {
        let meta = released(&Meta::of(&written(&work("w", "u", 1))), None);
        assert!(meta.labels.is_empty() && meta.annotations.is_empty(), "{meta:?}");
    }

    #[test]
    fn a_release_is_a_stored_format_and_lets_only_its_own_hub_adopt_only_that_object() {
        let (mut copy, object) = (written(&work("w", "u", 1)), "Deployment.apps shop/web".into());
        let release = Release { hub: "h".into(), object, reason: "why".into(), time: "then".into() };
        copy["metadata"] = json!(released(&Meta::of(&copy), Some(&release)));
        let text = r#"{"hub":"h","object":"Deployment.apps shop/web","reason":"why","time":"then"}"#;
        assert_eq!(json::annotation(&copy, "fairlead.dev/released"), Some(text));
        assert_eq!(copy["metadata"]["labels"], json!({"fairlead.dev/released": "true"}));
        let (next, clone) = (work("w", "next", 1), merged(copy.clone(), json!({"metadata": {"name": "clone"}})));
        assert_eq!(owner(&copy, &next, &origin("h")), Owner::Released);
        assert_eq!(owner(&copy, &next, &origin("other")), Owner::Member);
        assert_eq!(owner(&clone, &next, &origin("h")), Owner::Member);
    }
}
