//! The `kube` library that scripts can require.

use mlua::{Error, Lua, Result, Table, Value as LuaValue, Variadic};
use serde_json::{Value, json};

use super::convert::Converter;
use crate::{
    api::quantity::Quantity,
    decide::interpret::{dependencies, pod_requirements},
};

pub fn library(lua: &Lua) -> Result<Table> {
    let library = lua.create_table()?;
    library.set("resourceAdd", lua.create_function(|_, terms| add(terms))?)?;
    library.set("getResourceQuantity", lua.create_function(|_, text| Ok(millis(&text)? as f64 / 1000.0))?)?;
    let requirements = |lua: &Lua, template| {
        about_pod(lua, template, |pod| pod_requirements(pod).map(|needs| json!(needs)).map_err(Error::runtime))
    };
    library.set("accuratePodRequirements", lua.create_function(requirements)?)?;
    let needed = |lua: &Lua, (template, namespace): (Table, Option<String>)| {
        about_pod(lua, template, |pod| Ok(json!(dependencies::of_pod(pod, namespace.as_deref().unwrap_or("default")))))
    };
    library.set("getPodDependencies", lua.create_function(needed)?)?;
    Ok(library)
}

fn about_pod(lua: &Lua, template: Table, ask: impl FnOnce(&Value) -> Result<Value>) -> Result<LuaValue> {
    let mut converter = Converter::new(lua)?;
    let template = converter.export(LuaValue::Table(template), &Value::Null)?;
    converter.import(&ask(&template["spec"])?)
}

fn millis(quantity: &Option<String>) -> Result<i128> {
    let Some(text) = quantity else { return Ok(0) };
    Quantity(text.as_str().into()).millis().ok_or_else(|| Error::runtime(format!("{text} is not a quantity")))
}

/// The sum is in binary units if its first term is.
fn add(terms: Variadic<Option<String>>) -> Result<String> {
    let sum = terms.iter().map(millis).sum::<Result<i128>>()?;
    let is_binary = terms.iter().flatten().next().is_some_and(|first| first.ends_with('i'));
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
