//! The sets of pods of a known kind: how many each has, and what one of them needs.

use serde::Deserialize;
use serde_json::{Value, json};

use super::pointers;
use crate::{
    api::{
        binding::{Component, PodRequirements},
        json::{self, items},
        quantity::Quantity,
    },
    decide::interpret::pod_requirements,
};

/// The longest name that a binding takes.
const NAME: usize = 32;
const MEBIBYTE: i128 = 1000 << 20;

/// A pointer that starts with `./` is below `at`. Of several, the first that is set counts.
#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Part {
    at: String,
    name: Option<String>,
    count: Vec<Factor>,
    none_if: Option<String>,
    pod: Vec<String>,
    base: Vec<String>,
    main: Option<Main>,
}

/// A part's count is the product of these.
#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
struct Factor {
    of: Vec<String>,
    /// In place of `of`: the first pointer's number, divided by that of the rest and rounded up.
    or_ratio: Vec<String>,
    default: i64,
    at_least: Vec<String>,
    at_most: Vec<String>,
    less: i64,
}

/// A JVM's container, whose size is given outside the pod template.
#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
struct Main {
    name: String,
    cpu: Vec<String>,
    memory: Vec<String>,
    default_memory: Option<String>,
    /// Spark adds this to the memory, and takes a bare number for MiB.
    overhead: Option<Overhead>,
    /// The name of another resource, and its amount.
    extra: Option<(String, String)>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
struct Overhead {
    of: Vec<String>,
    factor: Vec<String>,
    default_factor: f64,
    /// The factor that holds while a field has one of some values.
    factor_if: Option<(String, Vec<String>, f64)>,
    least: String,
}

/// One match of a part's `at`.
struct Place<'a> {
    object: &'a Value,
    at: String,
}

impl<'a> Place<'a> {
    fn first(&self, pointers: &[String]) -> Option<(String, &'a Value)> {
        let found = pointers.iter().map(|pointer| within(&self.at, pointer));
        found.map(|it| (pointers::dotted(&it), pointers::get(self.object, &it))).find(|(_, value)| !value.is_null())
    }

    fn read<T>(&self, pointers: &[String], what: &str, parse: impl Fn(&str) -> Option<T>) -> Result<Option<T>, String> {
        let Some((field, value)) = self.first(pointers) else { return Ok(None) };
        let text = value.as_str().map_or_else(|| value.to_string(), Into::into);
        parse(text.trim()).map(Some).ok_or_else(|| format!("{field} is not {what}"))
    }

    fn count(&self, pointers: &[String]) -> Result<Option<i64>, String> {
        self.read(pointers, "a count", |text| text.parse::<u32>().ok().map(i64::from))
    }
}

fn within(at: &str, pointer: &str) -> String {
    pointer.strip_prefix('.').map_or_else(|| pointer.into(), |rest| format!("{at}{rest}"))
}

impl Factor {
    fn value(&self, place: &Place) -> Result<i64, String> {
        let mut count = place.count(&self.of)?;
        if let (None, Some((total, each))) = (count, self.or_ratio.split_at_checked(1)) {
            let each = place.count(each)?.unwrap_or(1).max(1);
            count = place.count(total)?.map(|total| (total + each - 1) / each);
        }
        let mut count = count.unwrap_or(self.default);
        for bound in self.at_least.chunks(1) {
            count = count.max(place.count(bound)?.unwrap_or(0));
        }
        Ok((count.min(place.count(&self.at_most)?.unwrap_or(count)) - self.less).max(0))
    }
}

/// In thousandths of a byte. To a JVM, `2048m` is 2 GiB.
fn jvm_size(text: &str, bare_unit: &str) -> Option<i128> {
    let (number, unit) = text.split_at(text.find(|c: char| c.is_alphabetic()).unwrap_or(text.len()));
    let unit = match unit.to_uppercase().trim_end_matches('B').trim_end_matches('I') {
        "" if unit.is_empty() => bare_unit.into(),
        "" => String::new(),
        prefix => format!("{prefix}i"),
    };
    Quantity(format!("{}{unit}", number.trim()).into()).millis()
}

impl Main {
    fn requests(&self, place: &Place) -> Result<Value, String> {
        let size = |text: &str| jvm_size(text, if self.overhead.is_some() { "Mi" } else { "" });
        let quantity = |pointers: &[String]| place.read(pointers, "a quantity", |text| Quantity(text.into()).millis());
        let mut memory = place.read(&self.memory, "a size", size)?.or(self.default_memory.as_deref().and_then(size));
        if let (Some(memory), Some(overhead)) = (&mut memory, &self.overhead) {
            let special = overhead
                .factor_if
                .as_ref()
                .filter(|(field, values, _)| values.iter().any(|value| pointers::get(place.object, field) == value));
            let factor =
                place.read(&overhead.factor, "a factor", |it| it.parse().ok().filter(|it| (0.0..1e3).contains(it)))?;
            let factor: f64 = factor.unwrap_or(special.map_or(overhead.default_factor, |(.., factor)| *factor));
            let share = ((*memory / MEBIBYTE) as f64 * factor) as i128 * MEBIBYTE;
            *memory +=
                place.read(&overhead.of, "a size", size)?.unwrap_or(share.max(size(&overhead.least).unwrap_or(0)));
        }
        let mut amounts = vec![("cpu", quantity(&self.cpu)?.or(Some(1000))), ("memory", memory)];
        if let Some((name, amount)) = &self.extra
            && let Some(name) = pointers::get(place.object, &within(&place.at, name)).as_str()
        {
            amounts.push((name, quantity(std::slice::from_ref(amount))?));
        }
        let known =
            amounts.into_iter().filter_map(|(name, amount)| Some((name, Quantity::from_millis(name, amount?).0)));
        Ok(known.collect())
    }
}

impl Part {
    /// Where its pod specs may be.
    pub fn pods(&self) -> impl Iterator<Item = String> {
        self.pod.iter().chain(&self.base).map(|pointer| within(&self.at, pointer))
    }

    pub fn components(&self, object: &Value) -> Result<Vec<Component>, String> {
        let mut places = pointers::find(object, &self.at);
        // An operator makes a part that has a size of its own, even if the object leaves it out.
        places.extend((places.is_empty() && self.main.is_some()).then(|| (self.at.clone(), &Value::Null)));
        places.into_iter().map(|(at, _)| self.component(&Place { object, at })).collect()
    }

    fn component(&self, place: &Place) -> Result<Component, String> {
        let own = match &self.name {
            Some(pointer) if pointer.starts_with('.') => {
                place.first(std::slice::from_ref(pointer)).and_then(|it| it.1.as_str())
            }
            name => name.as_deref(),
        };
        let name = own.or(place.at.rsplit('/').next()).unwrap_or_default().chars().take(NAME).collect();
        let is_off = place.first(self.none_if.as_slice()).is_some_and(|(_, value)| value == true);
        let mut count = i64::from(!is_off);
        for factor in &self.count {
            count = count.saturating_mul(factor.value(place)?);
        }
        let replicas = count.try_into().map_err(|_| format!("{} has too many pods", pointers::dotted(&place.at)))?;
        let needs =
            pod_requirements(&self.pod_spec(place)?).map_err(|it| format!("{}: {it}", pointers::dotted(&place.at)))?;
        Ok(Component {
            name,
            replicas,
            replica_requirements: Some(needs).filter(|it| *it != PodRequirements::default()),
        })
    }

    fn pod_spec(&self, place: &Place) -> Result<Value, String> {
        let mut pod = json!({});
        let bases = self.base.chunks(1).filter_map(|base| place.first(base));
        for (_, layer) in bases.chain(place.first(&self.pod)).filter(|(_, layer)| layer.is_object()) {
            json_patch::merge(&mut pod, layer);
        }
        if let Some(main) = &self.main {
            let mut containers = [items(&pod["containers"]), items(&pod["sidecars"])].concat();
            let own = containers.iter().position(|it| it["name"] == main.name).map(|at| containers.remove(at));
            let mut own = own.unwrap_or_default();
            json_patch::merge(&mut own, &json!({"resources": {"requests": main.requests(place)?}}));
            containers.push(own);
            json::set(&mut pod, &["containers"], containers);
        }
        Ok(pod)
    }
}
