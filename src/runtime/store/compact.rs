//! Entries held as one short line of text each, for objects that are many and seldom looked at.

use std::{collections::BTreeSet, iter::successors, sync::Arc};

use super::{entries::Entry, revision};
use crate::api::{
    json::fingerprint,
    object::{Meta, Name},
    shard::Shard,
};

pub struct Compaction<T> {
    /// Some for an item that `restore` can make from its metadata alone.
    pub meta_of: fn(&T) -> Option<&Meta>,
    pub restore: Box<dyn Fn(Meta) -> T + Send + Sync>,
}

/// `NAMESPACE/NAME/` and then JSON, so that lines sort by namespace and one allocation holds all.
type Line = Arc<str>;

pub struct Compact<T> {
    lines: BTreeSet<Line>,
    /// By the hash of each term.
    index: BTreeSet<(u64, Line)>,
    compaction: Compaction<T>,
    terms: fn(&T) -> Vec<String>,
}

fn start_of(name: &Name) -> String {
    format!("{}/{}/", name.namespace, name.name)
}

/// What the lines of a namespace start with. The empty namespace selects all of them.
fn start_within(namespace: &str) -> Line {
    if namespace.is_empty() { Line::default() } else { format!("{namespace}/").into() }
}

impl<T> Compact<T> {
    pub fn new(compaction: Compaction<T>, terms: fn(&T) -> Vec<String>) -> Self {
        Self { lines: BTreeSet::new(), index: BTreeSet::new(), compaction, terms }
    }

    pub fn count(&self) -> usize {
        self.lines.len()
    }

    /// False if a line cannot hold all of the entry. The name must not be here yet.
    pub fn insert(&mut self, name: &Name, entry: &Entry<T>) -> bool {
        let Some((item, meta)) = entry.item.as_ref().and_then(|it| Some((it, (self.compaction.meta_of)(it)?))) else {
            return false;
        };
        let Meta { uid, resource_version, generation, edited_at, labels, owner_references, .. } = meta;
        let fields = (uid, resource_version, generation, edited_at, labels, owner_references);
        let Ok(fields) = serde_json::to_string(&(fields, entry.watched_in, entry.written_in)) else { return false };
        let line = Line::from(start_of(name) + &fields);
        let restored = self.read(&line).and_then(|(_, entry)| entry.item);
        if restored.as_deref().and_then(self.compaction.meta_of) != Some(meta) {
            return false;
        }
        self.index.extend((self.terms)(item).iter().map(|term| (fingerprint(&term.as_str()), line.clone())));
        self.lines.insert(line)
    }

    pub fn remove(&mut self, name: &Name) -> Option<Arc<T>> {
        let line = self.line_of(name)?.clone();
        self.lines.remove(&line);
        let item = self.read(&line)?.1.item?;
        for term in (self.terms)(&item) {
            self.index.remove(&(fingerprint(&term.as_str()), line.clone()));
        }
        Some(item)
    }

    pub fn get(&self, name: &Name) -> Option<Entry<T>> {
        Some(self.read(self.line_of(name)?)?.1)
    }

    pub fn within(&self, namespace: &str) -> impl Iterator<Item = (Name, Entry<T>)> {
        self.starting_with(start_within(namespace)).filter_map(|line| self.read(line))
    }

    pub fn namespaces(&self) -> impl Iterator<Item = String> {
        let first_from =
            |from: String| Some(self.lines.range(Line::from(from)..).next()?.split_once('/')?.0.to_owned());
        // `0` is the character after the slash.
        successors(first_from(String::new()), move |namespace| first_from(format!("{namespace}0")))
    }

    pub fn find(&self, term: &str, namespace: &str) -> impl Iterator<Item = Arc<T>> {
        let (hash, start) = (fingerprint(&term), start_within(namespace));
        let near = self.index.range((hash, start.clone())..);
        let near = near.take_while(move |(found, line)| *found == hash && line.starts_with(&*start));
        let items = near.filter_map(|(_, line)| self.read(line)?.1.item);
        items.filter(move |item| (self.terms)(item).iter().any(|own| own == term))
    }

    fn starting_with(&self, start: Line) -> impl Iterator<Item = &Line> {
        self.lines.range(start.clone()..).take_while(move |line| line.starts_with(&*start))
    }

    /// A user may ask for a name with a slash, which no object has.
    fn line_of(&self, name: &Name) -> Option<&Line> {
        let has_slash = name.namespace.contains('/') || name.name.contains('/');
        self.starting_with(start_of(name).into()).next().filter(|_| !has_slash)
    }

    fn read(&self, line: &str) -> Option<(Name, Entry<T>)> {
        let (namespace, rest) = line.split_once('/')?;
        let (name, fields) = rest.split_once('/')?;
        let ((uid, resource_version, generation, edited_at, labels, owner_references), watched_in, written_in) =
            serde_json::from_str(fields).ok()?;
        let meta = Meta { uid, resource_version, generation, edited_at, labels, owner_references, ..Meta::default() };
        let meta = Meta { namespace: namespace.into(), name: name.into(), ..meta };
        let (name, uid, shard) = (meta.key(), fingerprint(&meta.uid.as_str()), Shard::on(&meta));
        let (revision, item) = (revision(&meta.resource_version), Some(Arc::new((self.compaction.restore)(meta))));
        Some((name, Entry { item, uid, revision, shard, watched_in, written_in }))
    }
}
