//! Kubernetes resource quantities, such as `500m` and `2Gi`.

use std::{borrow::Cow, collections::BTreeMap};

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};
use serde_json::Value;

const DECIMAL: [(&str, i32); 9] =
    [("n", -9), ("u", -6), ("m", -3), ("k", 3), ("M", 6), ("G", 9), ("T", 12), ("P", 15), ("E", 18)];
const BINARY: [&str; 6] = ["Ki", "Mi", "Gi", "Ti", "Pi", "Ei"];
const PATTERN: &str = r"^[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]+)?$";

/// A quantity as it was written.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(from = "Value")]
pub struct Quantity(pub Value);

/// A script or a custom kind may give a fraction as a number, which the hub stores only as text.
impl From<Value> for Quantity {
    fn from(value: Value) -> Self {
        Self(if value.is_f64() { value.to_string().into() } else { value })
    }
}

/// Amounts by resource name, in thousandths.
pub type Amounts = BTreeMap<String, i128>;

impl Quantity {
    /// The amount in thousandths, rounded up as Kubernetes does. None if it is malformed, negative or absurd.
    pub fn millis(&self) -> Option<i128> {
        let text = self.to_string();
        let text = text.strip_prefix('+').unwrap_or(&text);
        let (number, suffix) =
            text.split_at(text.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(text.len()));
        let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
        let mut digits: u128 = format!("{whole}{fraction}").parse().ok()?;
        let mut exponent = 3 - i32::try_from(fraction.len()).ok()?;
        if let Some(index) = BINARY.iter().position(|unit| *unit == suffix) {
            digits = digits.checked_mul(1 << (10 * (index + 1)))?;
        } else if let Some((_, power)) = DECIMAL.iter().find(|(unit, _)| *unit == suffix) {
            exponent += power;
        } else if !suffix.is_empty() {
            exponent = exponent.checked_add(suffix.strip_prefix(['e', 'E'])?.parse().ok()?)?;
        }
        let scale = 10u128.checked_pow(exponent.unsigned_abs())?;
        let millis = if exponent < 0 { digits.div_ceil(scale) } else { digits.checked_mul(scale)? };
        // The bound leaves room to add up any number of pods without overflow.
        i128::try_from(millis).ok().filter(|millis| *millis < 1 << 80)
    }

    pub fn from_millis(resource: &str, millis: i128) -> Self {
        if millis % 1000 != 0 {
            return Self(format!("{millis}m").into());
        }
        let whole = millis / 1000;
        let is_bytes = ["memory", "storage", "hugepages-"].iter().any(|word| resource.contains(word));
        let steps = if is_bytes && whole != 0 { (whole.trailing_zeros() as usize / 10).min(BINARY.len()) } else { 0 };
        let unit = steps.checked_sub(1).map_or("", |index| BINARY[index]);
        Self(format!("{}{unit}", whole >> (10 * steps)).into())
    }
}

/// Reads a map of quantities, leaving out those that cannot be read.
pub fn amounts(list: &Value) -> Amounts {
    let entries = list.as_object().into_iter().flatten();
    entries.filter_map(|(name, value)| Some((name.clone(), Quantity(value.clone()).millis()?))).collect()
}

pub fn amounts_of(quantities: &BTreeMap<String, Quantity>) -> Amounts {
    quantities.iter().filter_map(|(name, quantity)| Some((name.clone(), quantity.millis()?))).collect()
}

pub fn quantities(amounts: &Amounts) -> BTreeMap<String, Quantity> {
    amounts.iter().map(|(name, millis)| (name.clone(), Quantity::from_millis(name, *millis))).collect()
}

impl std::fmt::Display for Quantity {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        self.0.as_str().map_or_else(|| self.0.to_string(), str::to_owned).fmt(f)
    }
}

impl JsonSchema for Quantity {
    fn schema_name() -> Cow<'static, str> {
        "Quantity".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({"x-kubernetes-int-or-string": true, "pattern": PATTERN})
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn quantities_parse_exactly() {
        for (text, millis) in [
            (json!("500m"), Some(500)),
            (json!(2), Some(2000)),
            (json!("1.5"), Some(1500)),
            (json!(".5Ki"), Some(512_000)),
            (json!("1n"), Some(1)),
            (json!("1e3"), Some(1_000_000)),
            (json!("1E"), Some(10i128.pow(21))),
            (json!("9007199254740993"), Some(9_007_199_254_740_993_000)),
            (json!("1e999"), None),
            (json!("1.2.3"), None),
            (json!("Mi"), None),
            (json!("1é"), None),
            (json!(null), None),
        ] {
            assert_eq!(Quantity(text.clone()).millis(), millis, "{text}");
        }
    }

    #[test]
    fn quantities_print_in_their_usual_unit() {
        for (resource, text) in
            [("cpu", "1500m"), ("cpu", "1024"), ("memory", "3Gi"), ("memory", "1000"), ("memory", "0")]
        {
            let millis = Quantity(text.into()).millis().unwrap();
            assert_eq!(Quantity::from_millis(resource, millis).0, text);
        }
    }
}
