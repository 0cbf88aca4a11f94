//! The overriders. Errors name paths and never content, which may be a Secret's.

use serde_json::{Value, json};

use super::{
    embedded::{Document, Scalars},
    image,
};
use crate::{
    api::{
        common::AnyValue,
        json::{self, items_mut},
        limits,
        overrides::{FieldOverrider, ImageOverrider, ListOperator, MapOverrider, Operator, Overriders, WordsOverrider},
    },
    decide::interpret::{custom::Note, pod_spec_pointer},
};

/// What it costs to look at one container or word, beside its text, in bytes of an embedded document.
const VISIT: usize = 8;

/// What overrides may still do to one manifest. One small edit can apply to thousands of containers.
pub struct Budget {
    /// The bytes that they may add.
    growth: usize,
    /// The bytes that they may read.
    work: usize,
}

impl Default for Budget {
    fn default() -> Self {
        Self { growth: limits::MANIFEST, work: limits::OVERRIDE_WORK }
    }
}

impl Budget {
    pub fn read(&mut self, bytes: usize) -> Result<(), String> {
        let too_much = || format!("the overrides read more than {} bytes of it", limits::OVERRIDE_WORK);
        self.work = self.work.checked_sub(bytes).ok_or_else(too_much)?;
        Ok(())
    }

    fn spend(&mut self, bytes: usize) -> Result<(), String> {
        let too_much = || format!("the overrides add more than {} bytes", limits::MANIFEST);
        self.growth = self.growth.checked_sub(bytes).ok_or_else(too_much)?;
        Ok(())
    }

    fn replace(&mut self, text: &mut String, new: String) -> Result<(), String> {
        self.spend(new.len().saturating_sub(text.len())).map(|()| *text = new)
    }
}

pub fn apply(
    manifest: &mut Value,
    note: &Note,
    scalars: Scalars,
    overriders: &Overriders,
    budget: &mut Budget,
) -> Result<(), String> {
    let pods = pod_spec_pointer(manifest).map_or_else(|| Vec::from_iter(note.pods_in(manifest)), |it| vec![it.into()]);
    overriders.image_overrider.iter().try_for_each(|overrider| edit_images(manifest, &pods, overrider, budget))?;
    for (field, list) in [("command", &overriders.command_overrider), ("args", &overriders.args_overrider)] {
        for (overrider, pod) in list.iter().flat_map(|overrider| pods.iter().map(move |pod| (overrider, pod))) {
            edit_words(containers(manifest, pod), field, overrider, budget)?;
        }
    }
    overriders.labels_overrider.iter().for_each(|overrider| edit_map(manifest, "labels", overrider));
    overriders.annotations_overrider.iter().for_each(|overrider| edit_map(manifest, "annotations", overrider));
    by_document(overriders).iter().try_for_each(|overriders| edit_embedded(manifest, overriders, scalars, budget))?;
    overriders.plaintext.iter().try_for_each(|edit| operate(manifest, edit.operator, &edit.path, &edit.value))
}

/// The fieldOverriders in runs that edit one document in one format, so that each run parses it once.
fn by_document(overriders: &Overriders) -> Vec<Vec<&FieldOverrider>> {
    let mut sorted: Vec<_> = overriders.field_overrider.iter().collect();
    sorted.sort_by_key(|overrider| &overrider.field_path);
    let runs = sorted.chunk_by(|a, b| a.field_path == b.field_path && a.yaml.is_empty() == b.yaml.is_empty());
    runs.map(<[_]>::to_vec).collect()
}

/// The bytes of embedded documents that these overriders would parse. It is known before any of them is.
pub fn cost(manifest: &Value, overriders: &Overriders) -> usize {
    let size = |run: &Vec<&FieldOverrider>| Some(manifest.pointer(&run[0].field_path)?.as_str()?.len());
    by_document(overriders).iter().filter_map(size).sum()
}

fn containers<'a>(manifest: &'a mut Value, pod: &str) -> &'a mut [Value] {
    items_mut(manifest, &format!("{pod}/containers"))
}

fn edit_images(
    manifest: &mut Value,
    pods: &[String],
    overrider: &ImageOverrider,
    budget: &mut Budget,
) -> Result<(), String> {
    if let Some(predicate) = &overrider.predicate {
        return edit_image(string_at(manifest, &predicate.path)?, overrider, budget);
    }
    for pod in pods {
        budget.read(1)?;
        let mut images =
            containers(manifest, pod).iter_mut().filter_map(|container| string_at(container, "/image").ok());
        images.try_for_each(|text| edit_image(text, overrider, budget))?;
    }
    Ok(())
}

fn edit_image(text: &mut String, overrider: &ImageOverrider, budget: &mut Budget) -> Result<(), String> {
    budget.read(VISIT + text.len())?;
    budget.replace(text, image::edit(text, overrider)?)
}

fn string_at<'a>(object: &'a mut Value, pointer: &str) -> Result<&'a mut String, String> {
    match object.pointer_mut(pointer) {
        Some(Value::String(text)) => Ok(text),
        _ => Err(format!("there is no string at {pointer}")),
    }
}

fn edit_words(
    containers: &mut [Value],
    field: &str,
    overrider: &WordsOverrider,
    budget: &mut Budget,
) -> Result<(), String> {
    budget.read(containers.len().max(1))?;
    for container in containers.iter_mut().filter(|container| container["name"] == overrider.container_name) {
        let mut words =
            if let Some(Value::Array(words)) = json::remove(container, &[field]) { words } else { Vec::new() };
        match overrider.operator {
            ListOperator::Add => {
                budget.spend(overrider.value.iter().map(|word| word.len() + r#""","#.len()).sum())?;
                words.extend(overrider.value.iter().map(|word| json!(word)));
            }
            ListOperator::Remove => {
                budget.read(words.len().saturating_mul(overrider.value.len()))?;
                words.retain(|word| !overrider.value.iter().any(|unwanted| word == unwanted));
            }
        }
        json::set(container, &[field], words);
    }
    Ok(())
}

fn edit_map(manifest: &mut Value, field: &str, overrider: &MapOverrider) {
    for (key, value) in &overrider.value {
        let path = ["metadata", field, key];
        match overrider.operator {
            Operator::Remove => drop(json::remove(manifest, &path)),
            Operator::Replace if json::get(manifest, &path).is_null() => {}
            Operator::Add | Operator::Replace => json::set(manifest, &path, value.as_str()),
        }
    }
}

/// `overriders` is one run of `by_document`.
fn edit_embedded(
    manifest: &mut Value,
    overriders: &[&FieldOverrider],
    scalars: Scalars,
    budget: &mut Budget,
) -> Result<(), String> {
    let FieldOverrider { field_path, yaml, .. } = overriders[0];
    if overriders.iter().any(|overrider| overrider.json.is_empty() == overrider.yaml.is_empty()) {
        return Err(format!("the fieldOverrider for {field_path} needs either json or yaml"));
    }
    let text = string_at(manifest, field_path)?;
    budget.read(text.len())?;
    let parsed = match scalars {
        Scalars::Rewritten if field_path.starts_with("/spec/") => Document::unguarded(text, !yaml.is_empty()),
        _ if yaml.is_empty() => Document::of_json(text),
        _ => Document::of_yaml(text),
    };
    let mut document = parsed.map_err(|fault| format!("the string at {field_path} {fault}"))?;
    for edit in overriders.iter().flat_map(|overrider| overrider.json.iter().chain(&overrider.yaml)) {
        let path = document.pointer(&edit.sub_path);
        operate(&mut document.value, edit.operator, &path, &edit.value)
            .map_err(|cause| format!("in {field_path}, {}", cause.replace(&path, &edit.sub_path)))?;
    }
    budget.replace(text, document.text().ok_or_else(|| format!("the result at {field_path} cannot be written"))?)
}

fn operate(document: &mut Value, operator: Operator, path: &str, value: &Option<AnyValue>) -> Result<(), String> {
    limits::require_shallow(path)?;
    let operation = json!({"op": operator, "path": path, "value": value});
    let operation = serde_json::from_value(operation).map_err(|_| format!("{path:?} is not a JSON Pointer"))?;
    json_patch::patch(document, &[operation]).map_err(|_| format!("the path {path} does not exist"))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::decide::fixtures::{deployment, typed};

    fn after(overriders: Value, pointer: &str) -> Result<Value, String> {
        let annotations = json!({"json": r#"{"port":1}"#, "yaml": "db:\n  port: 1\n", "secret": "{hunter2"});
        let mut manifest = deployment(json!({"metadata": {"labels": {"a/b": "1"}, "annotations": annotations}}));
        apply(&mut manifest, &Note::default(), Scalars::Kept, &typed(overriders), &mut Budget::default())?;
        Ok(manifest.pointer(pointer).cloned().unwrap_or_default())
    }

    fn embedded(annotation: &str, format: &str, path: &str) -> Value {
        let edits = json!([{"subPath": path, "operator": "replace", "value": 2}]);
        json!({"fieldOverrider": [{"fieldPath": format!("/metadata/annotations/{annotation}"), format: edits}]})
    }

    #[test]
    fn each_overrider_makes_its_change() {
        let labels = |operator| json!({"labelsOverrider": [{"operator": operator, "value": {"a/b": "2", "c": "3"}}]});
        let words = |operator, value| json!({"containerName": "app", "operator": operator, "value": value});
        let command = json!({"commandOverrider": [words("add", json!(["x", "y"])), words("remove", json!(["x"]))]});
        let plain = json!({"plaintext": [{"path": "/spec/replicas", "operator": "replace", "value": 1}]});
        for (overriders, pointer, expected) in [
            (labels("add"), "/metadata/labels", json!({"a/b": "2", "c": "3"})),
            (labels("replace"), "/metadata/labels", json!({"a/b": "2"})),
            (labels("remove"), "/metadata/labels", json!({})),
            (command, "/spec/template/spec/containers/0/command", json!(["y"])),
            (plain, "/spec/replicas", json!(1)),
            (embedded("json", "json", "/port"), "/metadata/annotations/json", json!(r#"{"port":2}"#)),
            (embedded("yaml", "yaml", "/db/port"), "/metadata/annotations/yaml", json!("db:\n  port: 2\n")),
        ] {
            assert_eq!(after(overriders.clone(), pointer), Ok(expected), "{overriders}");
        }
    }

    #[test]
    fn containers_are_found_in_every_built_in_pod_template_and_init_containers_are_left() {
        let pod = json!({"containers": [{"image": "a:1"}], "initContainers": [{"image": "a:1"}]});
        for (api_version, kind, path) in [
            ("batch/v1", "CronJob", &["spec", "jobTemplate", "spec", "template", "spec"][..]),
            ("v1", "ReplicationController", &["spec", "template", "spec"]),
            ("v1", "PodTemplate", &["template", "spec"]),
        ] {
            let mut manifest = json!({"apiVersion": api_version, "kind": kind});
            json::set(&mut manifest, path, pod.clone());
            let tag = json!({"imageOverrider": [{"component": "Tag", "operator": "replace", "value": "2"}]});
            apply(&mut manifest, &Note::default(), Scalars::Kept, &typed(tag), &mut Budget::default()).unwrap();
            let images = ["containers", "initContainers"].map(|list| &json::get(&manifest, path)[list][0]["image"]);
            assert_eq!(images, ["a:2", "a:1"], "{kind}");
        }
    }

    #[test]
    fn a_failure_names_the_path_and_not_the_content() {
        let removal = |path| json!({"plaintext": [{"path": path, "operator": "remove"}]});
        for (overriders, expected) in [
            (removal("/spec/nothing"), "the path /spec/nothing does not exist"),
            (removal("spec"), "\"spec\" is not a JSON Pointer"),
            (embedded("secret", "json", "/a"), "the string at /metadata/annotations/secret is not JSON"),
            (embedded("secret", "yaml", "/a"), "the string at /metadata/annotations/secret is not YAML"),
        ] {
            assert_eq!(after(overriders, ""), Err(expected.into()));
        }
    }

    #[test]
    fn growth_and_depth_are_stopped_on_the_way() {
        let (long, containers) = ("x".repeat(700_000), vec![json!({"name": "app", "image": "web"}); 20]);
        let too_much = "the overrides add more than 1440000 bytes";
        for (overriders, expected) in [
            (json!({"imageOverrider": [{"component": "Repository", "operator": "add", "value": long}]}), too_much),
            (json!({"argsOverrider": [{"containerName": "app", "operator": "add", "value": [long]}]}), too_much),
            (
                json!({"plaintext": [{"path": "/a".repeat(101), "operator": "add", "value": 1}]}),
                "a path is more than 100 levels deep",
            ),
        ] {
            let mut manifest = deployment(json!({"spec": {"template": {"spec": {"containers": containers}}}}));
            assert_eq!(
                apply(&mut manifest, &Note::default(), Scalars::Kept, &typed(overriders), &mut Budget::default()),
                Err(expected.into())
            );
            assert!(manifest.to_string().len() < limits::MANIFEST);
        }
    }

    #[test]
    fn a_document_is_parsed_once_for_all_of_a_rules_edits_and_they_keep_their_order() {
        let edit = |key: &str, value: u32| json!({"fieldPath": format!("/data/{key}"), "json": [{"subPath": "/n", "operator": "add", "value": value}]});
        let edits: Vec<_> = (0..3000).map(|value| edit(if value % 2 == 0 { "b" } else { "a" }, value)).collect();
        let (text, overriders) =
            (json!({"pad": "x".repeat(389_000)}).to_string(), typed(json!({"fieldOverrider": edits})));
        let mut manifest = json!({"data": {"a": text, "b": text}});
        assert_eq!(cost(&manifest, &overriders), 2 * text.len());
        apply(&mut manifest, &Note::default(), Scalars::Kept, &overriders, &mut Budget::default()).unwrap();
        let last = |key: &str| manifest["data"][key].as_str().unwrap().parse::<Value>().unwrap()["n"].take();
        assert_eq!([last("a"), last("b")], [2999, 2998]);
    }

    #[test]
    fn edits_that_multiply_are_stopped_on_the_way() {
        let containers = vec![json!({"name": "app", "image": "x".repeat(1000), "args": vec!["a"; 100]}); 100];
        let image = json!({"component": "Registry", "operator": "remove"});
        let words = json!({"containerName": "app", "operator": "remove", "value": vec!["b"; 1000]});
        for overriders in [json!({"imageOverrider": vec![image; 100]}), json!({"argsOverrider": [words]})] {
            let mut manifest = deployment(json!({"spec": {"template": {"spec": {"containers": containers}}}}));
            let said =
                apply(&mut manifest, &Note::default(), Scalars::Kept, &typed(overriders), &mut Budget::default());
            assert_eq!(said, Err("the overrides read more than 8000000 bytes of it".into()));
        }
    }
}
