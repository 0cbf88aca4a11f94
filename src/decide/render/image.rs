//! Edits one part of `[registry/]repository[:tag][@digest]`.

use crate::api::{
    names::is_label_value,
    overrides::{ImageComponent, ImageOverrider, Operator},
};

pub fn edit(image: &str, overrider: &ImageOverrider) -> Result<String, String> {
    let is_registry = |(first, _): &(&str, &str)| first.contains(['.', ':']) || *first == "localhost";
    let (registry, rest) = image.split_once('/').filter(is_registry).unwrap_or(("", image));
    let (repository, version) = rest.split_at(rest.find([':', '@']).unwrap_or(rest.len()));
    let edited = |part: &str| match (overrider.operator, overrider.value.as_deref().unwrap_or_default()) {
        (Operator::Add, value) => format!("{part}{value}"),
        (Operator::Replace, value) => value.to_owned(),
        (Operator::Remove, _) => String::new(),
    };
    let (registry, repository, version) = match overrider.component {
        ImageComponent::Registry => (edited(registry), repository.into(), version.into()),
        ImageComponent::Repository => (registry.into(), edited(repository), version.into()),
        // A digest would outrank the new tag, so it goes with the old one.
        ImageComponent::Tag => {
            let old = version.get(1..).and_then(|version| version.split('@').next()).unwrap_or_default();
            (registry.into(), repository.into(), with_separator(&edited(old))?)
        }
    };
    let slash = if registry.is_empty() { "" } else { "/" };
    Ok(format!("{registry}{slash}{repository}{version}"))
}

fn with_separator(version: &str) -> Result<String, String> {
    let is_tag = version.len() <= 128 && version.chars().all(|c| c.is_ascii_alphanumeric() || "_.-".contains(c));
    match version.split_once(':') {
        None if version.is_empty() => Ok(String::new()),
        None if is_tag => Ok(format!(":{version}")),
        Some((algorithm, hex)) if is_label_value(algorithm) && hex::decode(hex).is_ok() => Ok(format!("@{version}")),
        _ => Err("an imageOverrider's result is neither a tag nor a digest".into()),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::decide::fixtures::typed;

    #[test]
    fn one_part_changes_and_the_others_stay() {
        for (image, component, operator, value, expected) in [
            ("nginx", "Registry", "replace", "m.example:5000", Some("m.example:5000/nginx")),
            ("team/web:1", "Registry", "add", "m.example", Some("m.example/team/web:1")),
            ("localhost/web:1@sha256:ab", "Registry", "remove", "", Some("web:1@sha256:ab")),
            ("r.example:5000/web:1", "Repository", "replace", "team/app", Some("r.example:5000/team/app:1")),
            ("web:1", "Tag", "add", "-arm", Some("web:1-arm")),
            ("web:1@sha256:ab", "Tag", "replace", "2", Some("web:2")),
            ("web:1", "Tag", "replace", "sha256:cd", Some("web@sha256:cd")),
            ("web@sha256:ab", "Tag", "remove", "", Some("web")),
            ("web:1", "Tag", "replace", "a b", None),
        ] {
            let overrider = typed(json!({"component": component, "operator": operator, "value": value}));
            assert_eq!(edit(image, &overrider).ok().as_deref(), expected, "{image} {component} {operator}");
        }
    }
}
