//! The `kube` library that scripts can require.

use mlua::{Error, Lua, LuaString, Result, Table, Value as LuaValue, Variadic};
use serde_json::{Value, json};

use super::{convert::Converter, host_function};
use crate::{
    api::quantity::Quantity,
    decide::interpret::{dependencies, pod_requirements},
};

/// In bytes. No quantity that fits in 128 bits needs more, and no namespace is longer.
const LONGEST_ARGUMENT: usize = 64;

pub fn library(lua: &Lua) -> Result<Table> {
    let library = lua.create_table()?;
    library.set("resourceAdd", host_function(lua, |_, terms| add(terms))?)?;
    library.set("getResourceQuantity", host_function(lua, |_, text| Ok(millis(&text)? as f64 / 1000.0))?)?;
    let requirements = |lua: &Lua, template| {
        about_pod(lua, template, |pod| pod_requirements(pod).map(|needs| json!(needs)).map_err(Error::runtime))
    };
    library.set("accuratePodRequirements", host_function(lua, requirements)?)?;
    let needed = |lua: &Lua, (template, namespace): (Table, Option<LuaString>)| {
        let namespace = namespace.as_ref().map_or(Ok("default".into()), short)?;
        about_pod(lua, template, |pod| Ok(json!(dependencies::of_pod(pod, &namespace))))
    };
    library.set("getPodDependencies", host_function(lua, needed)?)?;
    Ok(library)
}

/// Copies an argument out of the script's memory. One long string can be passed thousands of times in a call.
fn short(text: &LuaString) -> Result<String> {
    if text.as_bytes().len() > LONGEST_ARGUMENT {
        return Err(Error::runtime(format!("an argument is longer than {LONGEST_ARGUMENT} bytes")));
    }
    Ok(text.to_string_lossy())
}

fn about_pod(lua: &Lua, template: Table, ask: impl FnOnce(&Value) -> Result<Value>) -> Result<LuaValue> {
    let mut converter = Converter::new(lua)?;
    let template = converter.export(LuaValue::Table(template), &Value::Null)?;
    converter.import(&ask(&template["spec"])?)
}

fn millis(quantity: &Option<LuaString>) -> Result<i128> {
    let Some(text) = quantity.as_ref().map(short).transpose()? else { return Ok(0) };
    Quantity(text.as_str().into()).millis().ok_or_else(|| Error::runtime(format!("{text} is not a quantity")))
}

/// The sum is in binary units if its first term is.
fn add(terms: Variadic<Option<LuaString>>) -> Result<String> {
    let sum = terms.iter().map(millis).sum::<Result<i128>>()?;
    let is_binary = terms.iter().flatten().next().is_some_and(|first| first.as_bytes().ends_with(b"i"));
    Ok(Quantity::from_millis(if is_binary { "memory" } else { "" }, sum).to_string())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::interpreter::lua::tests::revised;

    #[test]
    fn the_library_reads_quantities_and_pods() {
        let container = json!({"resources": {"limits": {"cpu": 2}}, "envFrom": [{"secretRef": {"name": "key"}}]});
        let secret = |namespace| json!([{"apiVersion": "v1", "kind": "Secret", "namespace": namespace, "name": "key"}]);
        for (call, expected) in [
            ("resourceAdd('500m', nil, '1')", Ok(json!("1500m"))),
            ("resourceAdd('512Mi', '0.5Gi')", Ok(json!("1Gi"))),
            ("resourceAdd()", Ok(json!("0"))),
            ("resourceAdd('much')", Err("much is not a quantity".into())),
            ("getResourceQuantity('250m')", Ok(json!(0.25))),
            ("getResourceQuantity('1Ki')", Ok(json!(1024))),
            ("accuratePodRequirements(o)", Ok(json!({"resourceRequest": {"cpu": "2"}}))),
            ("getPodDependencies(o, 'shop')", Ok(secret("shop"))),
            ("getPodDependencies(o, nil)", Ok(secret("default"))),
        ] {
            let template = json!({"spec": {"containers": [container]}});
            assert_eq!(revised(&format!("return require('kube').{call}"), template), expected, "{call}");
        }
    }
}
