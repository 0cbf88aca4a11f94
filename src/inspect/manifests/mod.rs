//! Objects from users' files, each with the place that it came from.

mod located;
mod schema;

use std::{
    fs,
    io::Read,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, bail, ensure};
use serde_json::Value;

use self::located::Lines;
use crate::{
    api::{
        json,
        names::is_dns_label,
        object::{Name, remove_derived, split_api_version, type_of},
    },
    runtime::discovery::Catalog,
};

const EXTENSIONS: [&str; 3] = ["yaml", "yml", "json"];

pub struct Manifest {
    pub object: Value,
    file: String,
    lines: Lines,
    /// Faults by our own schemas, which count unless the hub accepts the object.
    pub doubts: Vec<(String, String)>,
}

impl Manifest {
    /// One that a command made, or read on the hub. `origin` stands where a file's name would.
    pub fn made(mut object: Value, origin: &str) -> Self {
        remove_derived(&mut object);
        Self { object, file: origin.into(), lines: Lines::default(), doubts: Vec::new() }
    }

    /// "FILE:LINE: Kind name: field: problem", with the line of the field or else of the nearest one around it.
    pub fn complaint(&self, field: &str, problem: &str) -> String {
        let ends = field.match_indices(['.', '[']).map(|(end, _)| end).chain([field.len()]);
        let line = ends.rev().chain([0]).find_map(|end| self.lines.get(&field[..end])).unwrap_or(&1);
        let place = if self.lines.is_empty() { self.file.clone() } else { format!("{}:{line}", self.file) };
        let object = format!("{} {}", type_of(&self.object).1, Name::of(&self.object).name);
        let parts = [&place, object.trim(), field, problem];
        parts.into_iter().filter(|part| !part.is_empty()).collect::<Vec<_>>().join(": ")
    }
}

/// `-` is standard input, and a folder stands for its .yaml, .yml and .json files.
pub fn read(paths: &[PathBuf], is_recursive: bool) -> Result<Vec<Manifest>> {
    let mut found = Vec::new();
    for path in paths {
        for file in if path.is_dir() { files_in(path, is_recursive)? } else { vec![path.clone()] } {
            let (is_piped, mut bytes) = (file == Path::new("-"), Vec::new());
            let name = if is_piped { "standard input".into() } else { file.display().to_string() };
            let read = if is_piped {
                std::io::stdin().read_to_end(&mut bytes)
            } else {
                fs::File::open(&file).and_then(|mut f| f.read_to_end(&mut bytes))
            };
            read.with_context(|| format!("cannot read {name}"))?;
            found.extend(parse(&name, &bytes)?);
        }
    }
    ensure!(!found.is_empty(), "the files have no objects in them");
    Ok(found)
}

fn files_in(folder: &Path, is_recursive: bool) -> Result<Vec<PathBuf>> {
    let (mut files, cannot) = (Vec::new(), || format!("cannot read {}", folder.display()));
    for entry in fs::read_dir(folder).with_context(cannot)? {
        let entry = entry.with_context(cannot)?;
        let (path, is_folder) = (entry.path(), entry.file_type().is_ok_and(|kind| kind.is_dir()));
        if is_folder && is_recursive {
            files.extend(files_in(&path, true)?);
        } else if !is_folder && EXTENSIONS.iter().any(|known| path.extension().is_some_and(|own| own == *known)) {
            files.push(path);
        }
    }
    files.sort();
    Ok(files)
}

fn parse(file: &str, bytes: &[u8]) -> Result<Vec<Manifest>> {
    let (text, _, is_malformed) = encoding_rs::UTF_8.decode(bytes);
    if is_malformed || text.contains('\0') {
        let line = text.split(['\u{fffd}', '\0']).next().unwrap_or_default().matches('\n').count() + 1;
        bail!("{file}:{line}: this is not UTF-8, nor UTF-16 with a byte order mark; save it as UTF-8");
    }
    let mut found = Vec::new();
    for (object, lines) in
        located::documents(&text).map_err(|(line, problem)| anyhow::anyhow!("{file}:{line}: {problem}"))?
    {
        unwrap_lists(Manifest { object, file: file.into(), lines, doubts: Vec::new() }, &mut found)?;
    }
    Ok(found)
}

fn unwrap_lists(manifest: Manifest, found: &mut Vec<Manifest>) -> Result<()> {
    let (object, (api_version, kind)) = (&manifest.object, type_of(&manifest.object));
    let item_kind = kind.strip_suffix("List").filter(|_| object.get("items").is_some());
    if item_kind.is_none() && !object.is_array() {
        ensure!(object.is_object() || object.is_null(), manifest.complaint("", "this is not a Kubernetes object"));
        let name = Name::of(object).name;
        let missing = [("apiVersion", api_version), ("kind", kind), ("metadata.name", &name)]
            .into_iter()
            .find(|(_, text)| text.is_empty());
        match missing {
            _ if object.is_null() => {}
            Some((field, _)) => bail!(manifest.complaint(field, "is required, as text")),
            None => found.push(manifest),
        }
        return Ok(());
    }
    let (list, path) = if object.is_array() { (object, String::new()) } else { (&object["items"], "items".into()) };
    ensure!(list.is_array() || list.is_null(), manifest.complaint("items", "must be a list"));
    for (index, mut item) in json::items(list).iter().cloned().enumerate() {
        // The items of a list that a server made have no type of their own.
        if let Some(kind) = item_kind.filter(|kind| !kind.is_empty() && item.is_object() && item["kind"].is_null()) {
            (item["apiVersion"], item["kind"]) = (api_version.into(), kind.into());
        }
        let prefix = format!("{path}[{index}]");
        let inside =
            manifest.lines.range(prefix.clone()..).map_while(|(path, line)| Some((path.strip_prefix(&prefix)?, line)));
        let lines = inside.map(|(path, line)| (path.trim_start_matches('.').into(), *line)).collect();
        unwrap_lists(Manifest { object: item, file: manifest.file.clone(), lines, doubts: Vec::new() }, found)?;
    }
    Ok(())
}

/// Gives each object its namespace, and reports every field that its kind does not allow.
pub fn prepare(manifests: &mut [Manifest], namespace: &str, catalog: Option<&Catalog>) -> Result<()> {
    let (mut schemas, mut complaints) = (schema::known(), Vec::new());
    let definitions = manifests.iter().filter(|manifest| type_of(&manifest.object).1 == "CustomResourceDefinition");
    schemas.extend(definitions.flat_map(|definition| schema::defined_by(&definition.object)));
    for manifest in manifests {
        let (api_version, kind) = type_of(&manifest.object);
        let (served, known) = (
            catalog.and_then(|catalog| catalog.find(api_version, kind)),
            schemas.get(&(api_version.into(), kind.into())),
        );
        let is_namespaced =
            served.map(|served| served.resource.namespaced).or(known.map(|schema| schema.is_namespaced));
        let group = split_api_version(api_version).0;
        let is_ours = group.ends_with(".karmada.io") || group == "fairlead.dev";
        let is_like = |(version, name): &&(String, String)| {
            (name == kind && (!api_version.contains('.') || (is_ours && split_api_version(version).0 == group)))
                || (version == api_version && strsim::osa_distance(&name.to_lowercase(), &kind.to_lowercase()) <= 2)
        };
        let meant =
            schemas.keys().filter(is_like).min().map(|(version, name)| format!("; did you mean {name} in {version}?"));
        // Offline, any other kind may be a custom one.
        let may_be_custom = catalog.is_none() && meant.is_none() && !is_ours;
        if is_namespaced.is_none() && !(may_be_custom && is_dns_label(&kind.to_lowercase())) {
            complaints.push(
                manifest
                    .complaint("kind", &format!("there is no {kind} in {api_version}{}", meant.unwrap_or_default())),
            );
        }
        let mut faults = schema::faults(&schemas, &manifest.object);
        // The hub may be newer than our schemas of the built-in kinds, and has the last word on them.
        manifest.doubts = if served.is_some() { std::mem::take(&mut faults) } else { Vec::new() };
        complaints.extend(faults.iter().map(|(field, problem)| manifest.complaint(field, problem)));
        if is_namespaced == Some(false) {
            json::remove(&mut manifest.object, &["metadata", "namespace"]);
        } else if !Name::of(&manifest.object).is_namespaced() {
            json::set(&mut manifest.object, &["metadata", "namespace"], namespace);
        }
    }
    ensure!(complaints.is_empty(), complaints.join("\n"));
    Ok(())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    const MAP: &str = "apiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: a\n";

    fn prepared(text: impl AsRef<[u8]>) -> Result<Vec<Value>, String> {
        let mut manifests = parse("f", text.as_ref()).map_err(|error| error.to_string())?;
        prepare(&mut manifests, "shop", None).map_err(|error| error.to_string())?;
        Ok(manifests.into_iter().map(|manifest| manifest.object).collect())
    }

    #[test]
    fn files_are_read_as_people_save_them() {
        let map = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "a", "namespace": "shop"}});
        let utf16 = format!("\u{feff}{MAP}").encode_utf16().flat_map(u16::to_le_bytes).collect();
        for (text, count) in [
            (utf16, 1),
            (format!("\u{feff}{}", MAP.replace('\n', "\r\n")).into_bytes(), 1),
            (format!("# note\n---\n{MAP}---\n# empty\n---\n{MAP}...\n").into(), 2),
            (format!("{map:#}\n{map}").replace("  ", "\t").into(), 2),
            (format!("{map}\n---\n{MAP}").into(), 2),
            (json!({"apiVersion": "v1", "kind": "List", "items": [map, map]}).to_string().into(), 2),
            (
                json!({"apiVersion": "v1", "kind": "ConfigMapList", "items": [{"metadata": {"name": "a"}}]})
                    .to_string()
                    .into(),
                1,
            ),
            (json!([map]).to_string().into(), 1),
            (format!("{MAP}---\n").repeat(1500).into(), 1500),
        ] {
            assert_eq!(prepared(&text), Ok(vec![map.clone(); count]), "{}", String::from_utf8_lossy(&text));
        }
        let pod = "apiVersion: v1\nkind: Pod\nmetadata: {name: a, labels: &l {y: b}, annotations: {<<: *l}}\nspec:\n  hostPID: no
  containers: [{name: a, resources: {limits: {cpu: 0.5}}}]\n  volumes: [{name: v, secret: {defaultMode: 0644}}]";
        let pod = &prepared(pod).unwrap()[0];
        assert_eq!(
            [&pod["spec"]["volumes"][0]["secret"]["defaultMode"], &pod["spec"]["hostPID"]],
            [&json!(420), &json!(false)]
        );
        assert_eq!(pod["metadata"]["annotations"], json!({"y": "b"}));
    }

    #[test]
    fn an_error_has_the_file_the_line_and_the_field_and_quotes_no_value() {
        let policy = "apiVersion: policy.karmada.io/v1alpha1\nkind: PropagationPolicy\nmetadata: {name: p}\nspec:\n  resourceSelectors:\n  - {apiVersion: v1, kind: Pod}\n";
        let listed = format!("apiVersion: v1\nkind: List\nitems:\n- {}dat: {{}}", MAP.replace('\n', "\n  "));
        for (text, start) in [
            (
                format!("{MAP}---\n{policy}  placment: {{}}"),
                "f:12: PropagationPolicy p: spec.placment: is not a field; did you mean placement?",
            ),
            (
                format!("{policy}  - kind: Pod"),
                "f:7: PropagationPolicy p: spec.resourceSelectors[1].apiVersion: is required",
            ),
            (format!("{policy}  preemption: hunter2"), "f:7: PropagationPolicy p: spec.preemption: must be one of"),
            (format!("{MAP}  label: {{}}"), "f:5: ConfigMap a: metadata.label: is not a field; did you mean labels?"),
            (
                format!("{MAP}data:\n  port: 80"),
                "f:6: ConfigMap a: data.port: must be of type string; put it in quotes",
            ),
            (listed, "f:8: ConfigMap a: dat: is not a field"),
            (format!("{MAP}data: {{key: hunter2\n"), "f:"),
            (format!("{MAP}  name: b"), "f:5: duplicate"),
            (
                MAP.replace("ConfigMap", "Deployment"),
                "f:2: Deployment a: kind: there is no Deployment in v1; did you mean Deployment in apps/v1?",
            ),
            (MAP.replace("  name: a\n", ""), "f:3: ConfigMap: metadata.name: is required"),
            (MAP.replace("name: a", "name: A"), "f:4: ConfigMap A: metadata.name: must be lower-case"),
            (format!("{MAP}  namespace: a.b"), "f:5: ConfigMap a: metadata.namespace: must be lower-case"),
            (MAP.replace("ConfigMap", "Ｍａｐ"), "f:2: Ｍａｐ a: kind: there is no"),
            (
                policy.replace("v1alpha1", "v1"),
                "f:2: PropagationPolicy p: kind: there is no PropagationPolicy in policy.karmada.io/v1; did you",
            ),
            ("hunter2".into(), "f:1: this is not a Kubernetes object"),
        ] {
            let said = prepared(&text).unwrap_err();
            assert!(said.starts_with(start) && !said.contains("hunter2"), "{said}");
        }
        assert!(prepared(b"a: b\nc: caf\xe9").unwrap_err().starts_with("f:2: this is not UTF-8"));
    }
}
