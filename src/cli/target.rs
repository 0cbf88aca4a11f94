//! An object that is named on the command line, as kubectl would take it.

use anyhow::{Context, Result, bail};

use crate::{
    api::{object::Name, resource::Resource},
    runtime::discovery::Catalog,
};

pub struct Target<'a> {
    kind: &'a str,
    name: &'a str,
}

impl<'a> Target<'a> {
    /// From KIND/NAME, or from a kind and a name that are given apart.
    pub fn named(object: &'a str, name: Option<&'a str>) -> Result<Self> {
        match (object.split_once('/'), name) {
            (Some((kind, name)), None) if !name.is_empty() => Ok(Self { kind, name }),
            (None, Some(name)) if !name.is_empty() => Ok(Self { kind: object, name }),
            _ => bail!("name one object, as in deployment/web"),
        }
    }

    /// `server` is whose catalog it is, in words.
    pub fn find<'c>(&self, catalog: &'c Catalog, server: &str, namespace: String) -> Result<(&'c Resource, Name)> {
        let resource = catalog.spelt(self.kind).with_context(|| catalog.why_unknown(server, self.kind))?;
        Ok((resource, Name::new(if resource.namespaced { namespace } else { String::new() }, self.name)))
    }
}
