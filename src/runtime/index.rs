//! Finds names by term. Most terms have one name, so it is one flat set and not a set for each term.

use std::{collections::BTreeSet, sync::Arc};

use crate::api::object::Name;

#[derive(Default)]
pub struct Index(BTreeSet<(Box<str>, Arc<Name>)>);

impl Index {
    pub fn insert(&mut self, term: String, name: &Arc<Name>) {
        self.0.insert((term.into(), name.clone()));
    }

    pub fn remove(&mut self, term: String, name: &Arc<Name>) {
        self.0.remove(&(term.into(), name.clone()));
    }

    fn from(&self, term: String, namespace: &str) -> impl Iterator<Item = &(Box<str>, Arc<Name>)> + use<'_> {
        self.0.range((term.into(), Arc::new(Name::new(namespace, "")))..)
    }

    /// The empty namespace selects all of them.
    pub fn find(&self, term: &str, namespace: &str) -> impl Iterator<Item = &Name> {
        let is_wanted =
            move |found: &str, name: &Name| found == term && (namespace.is_empty() || name.namespace == namespace);
        self.from(term.into(), namespace).map_while(move |(found, name)| is_wanted(found, name).then_some(&**name))
    }

    /// The rest of each term in use that starts with `prefix`.
    pub fn terms_after(&self, prefix: &str) -> Vec<String> {
        let first_from = |term: String| self.from(term, "").next()?.0.strip_prefix(prefix);
        std::iter::successors(first_from(prefix.into()), |rest| first_from(format!("{prefix}{rest}\0")))
            .map(Into::into)
            .collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_answers_as_a_scan_would() {
        let (mut random, mut index, mut model) = (fastrand::Rng::with_seed(3), Index::default(), BTreeSet::new());
        let terms = ["a", "kind a", "kind a b", "kind b", "z"];
        for _ in 0..2000 {
            let (term, namespace) = (terms[random.usize(..5)], ["", "n", "n2"][random.usize(..3)]);
            let name = Arc::new(Name::new(namespace, random.u8(..2).to_string()));
            if random.u8(..3) == 0 {
                index.insert(term.into(), &name);
                model.insert((term, name));
            } else {
                index.remove(term.into(), &name);
                model.remove(&(term, name));
            }
            let within = model.iter().filter(|(it, name)| *it == term && ["", &name.namespace].contains(&namespace));
            assert!(index.find(term, namespace).eq(within.map(|(_, name)| &**name)));
            let kinds: BTreeSet<_> = model.iter().filter_map(|(term, _)| term.strip_prefix("kind ")).collect();
            assert_eq!(index.terms_after("kind "), Vec::from_iter(kinds));
        }
    }
}
