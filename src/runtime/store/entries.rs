//! A store's objects, by name and by term.

use std::{
    collections::{BTreeMap, BTreeSet},
    iter::successors,
    sync::Arc,
};

use super::compact::{Compact, Compaction};
use crate::{
    api::{object::Name, shard::Shard},
    runtime::index::Index,
};

pub struct Entry<T> {
    /// None once we know that the object is gone and the watch has yet to say so.
    pub item: Option<Arc<T>>,
    pub uid: u64,
    pub revision: u64,
    /// What its label says.
    pub shard: Option<Shard>,
    /// The last list during which the watcher confirmed the entry, and the last during which anything did.
    pub watched_in: u32,
    pub written_in: u32,
}

impl<T> Clone for Entry<T> {
    fn clone(&self) -> Self {
        Self { item: self.item.clone(), ..*self }
    }
}

pub struct Entries<T> {
    by_name: BTreeMap<Arc<Name>, Entry<T>>,
    index: Index,
    terms: fn(&T) -> Vec<String>,
    /// It has no name that `by_name` has.
    compact: Option<Compact<T>>,
}

impl<T> Entries<T> {
    pub fn new(terms: fn(&T) -> Vec<String>) -> Self {
        Self { by_name: BTreeMap::new(), index: Index::default(), terms, compact: None }
    }

    pub fn compact_with(&mut self, compaction: Compaction<T>) {
        self.compact.get_or_insert(Compact::new(compaction, self.terms));
    }

    pub fn count(&self) -> usize {
        self.by_name.len() + self.compact.as_ref().map_or(0, Compact::count)
    }

    pub fn get(&self, name: &Name) -> Option<Entry<T>> {
        self.by_name.get(name).cloned().or_else(|| self.compact.as_ref()?.get(name))
    }

    /// What `pick` makes of each entry in a namespace. The empty namespace selects all of them.
    pub fn within<V>(&self, namespace: &str, pick: impl Fn(&Name, &Entry<T>) -> Option<V>) -> Vec<V> {
        let entries = self.by_name.range::<Name, _>(Name::new(namespace, "")..);
        let entries = entries.take_while(|(name, _)| namespace.is_empty() || name.namespace == namespace);
        let compact = self.compact.iter().flat_map(|compact| compact.within(namespace));
        let compact = compact.filter_map(|(name, entry)| pick(&name, &entry));
        entries.filter_map(|(name, entry)| pick(name, entry)).chain(compact).collect()
    }

    pub fn namespaces(&self) -> BTreeSet<String> {
        let first_from =
            |from: String| Some(self.by_name.range::<Name, _>(Name::new(from, "")..).next()?.0.namespace.clone());
        let all = successors(first_from(String::new()), |namespace| first_from(format!("{namespace}\0")));
        all.chain(self.compact.iter().flat_map(Compact::namespaces)).collect()
    }

    pub fn find(&self, term: &str, namespace: &str) -> impl Iterator<Item = Arc<T>> {
        let found = self.index.find(term, namespace).filter_map(|name| self.by_name.get(name)?.item.clone());
        found.chain(self.compact.iter().flat_map(move |compact| compact.find(term, namespace)))
    }

    /// It leaves out the terms of compact entries.
    pub fn terms_after(&self, prefix: &str) -> Vec<String> {
        self.index.terms_after(prefix)
    }

    /// Those that are not compact. Their terms must stay as they are.
    pub fn items_mut(&mut self) -> impl Iterator<Item = &mut Arc<T>> {
        self.by_name.values_mut().filter_map(|entry| entry.item.as_mut())
    }

    pub fn confirm(&mut self, name: &Name, watched_in: u32, written_in: u32) {
        if let Some(entry) = self.by_name.get_mut(name) {
            (entry.watched_in, entry.written_in) = (watched_in, written_in);
        } else if let Some(entry) = self.get(name) {
            self.replace(name, Some(Entry { watched_in, written_in, ..entry }));
        }
    }

    /// Returns the item that was there.
    pub fn replace(&mut self, name: &Name, mut entry: Option<Entry<T>>) -> Option<Arc<T>> {
        let old_compact = self.compact.as_mut().and_then(|compact| compact.remove(name));
        entry.take_if(|entry| self.compact.as_mut().is_some_and(|compact| compact.insert(name, entry)));

        let new_terms: Vec<_> =
            entry.iter().flat_map(|entry| &entry.item).flat_map(|item| (self.terms)(item)).collect();
        let name = self.by_name.get_key_value(name).map_or_else(|| Arc::new(name.clone()), |(known, _)| known.clone());
        let old = match entry {
            Some(entry) => self.by_name.insert(name.clone(), entry),
            None => self.by_name.remove(&name),
        };
        let old = old.and_then(|entry| entry.item);
        let old_terms: Vec<_> = old.iter().flat_map(|item| (self.terms)(item)).collect();
        if old_terms != new_terms {
            old_terms.into_iter().for_each(|term| self.index.remove(term, &name));
            new_terms.into_iter().for_each(|term| self.index.insert(term, &name));
        }
        old.or(old_compact)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::api::{json::fingerprint, marks::SHARD, object::Meta};

    type Seen = (Option<Meta>, u64, u64, Option<Shard>, u32, u32);

    fn seen(entry: &Entry<Meta>) -> Seen {
        (entry.item.as_deref().cloned(), entry.uid, entry.revision, entry.shard, entry.watched_in, entry.written_in)
    }

    fn sorted(mut found: Vec<impl std::fmt::Debug>) -> Vec<String> {
        let mut found: Vec<_> = found.drain(..).map(|it| format!("{it:?}")).collect();
        found.sort();
        found
    }

    #[test]
    fn compact_entries_answer_as_the_others_do() {
        let terms = |meta: &Meta| meta.labels.iter().map(|(key, value)| format!("{key}={value}")).collect();
        let [mut plain, mut compact] = [(); 2].map(|()| Entries::new(terms));
        compact.compact_with(Compaction {
            meta_of: |meta| Some(meta).filter(|meta| meta.generation > 0),
            restore: Box::new(|meta| meta),
        });
        let (mut random, mut most_compact) = (fastrand::Rng::with_seed(14), 0);
        for revision in 1..3000 {
            let namespace = ["", "n", "n-2", "n2"][random.usize(..4)];
            let name = Name::new(namespace, ["a", "a-b", "a:\"b\0", "ab", "a/b"][random.usize(..5)]);
            let mut meta = Meta { generation: random.i64(0..4), edited_at: random.i64(..), ..Meta::default() };
            (meta.namespace, meta.name) = (name.namespace.clone(), name.name.clone());
            (meta.uid, meta.resource_version) = (random.u8(..2).to_string(), revision.to_string());
            for key in ["app", SHARD].into_iter().take(random.usize(..3)) {
                meta.labels.insert(key.into(), random.u8(..2).to_string());
            }
            match random.u8(..10) {
                0 => meta.finalizers.push("kept".into()),
                1 => meta.deletion_timestamp = Some("then".into()),
                2 => _ = meta.annotations.insert("a".into(), "b".into()),
                _ => {}
            }
            let (uid, shard, list) = (fingerprint(&meta.uid.as_str()), Shard::on(&meta), random.u32(..3));
            let item = (random.u8(..8) > 0).then(|| Arc::new(meta));
            let entry = Entry { item, uid, revision, shard, watched_in: list, written_in: list + 1 };
            let action = random.u8(..4);
            let [expected, found] = [&mut plain, &mut compact].map(|entries| {
                let old = match action {
                    0 => entries.replace(&name, None),
                    1 => {
                        entries.confirm(&name, list, list + 2);
                        None
                    }
                    _ => entries.replace(&name, Some(entry.clone())),
                };
                let within = entries.within(namespace, |name, entry| Some((name.clone(), seen(entry))));
                let one = entries.get(&name).as_ref().map(seen);
                (
                    old,
                    one,
                    entries.count(),
                    entries.namespaces(),
                    sorted(within),
                    sorted(entries.find("app=1", namespace).collect()),
                )
            });
            assert_eq!(found.3, plain.by_name.keys().map(|name| name.namespace.clone()).collect());
            assert_eq!(found, expected, "at revision {revision}");
            most_compact = most_compact.max(compact.count() - compact.by_name.len());
        }
        assert!(most_compact > 5, "only {most_compact} were compact at once");
    }
}
