//! Which part of the fleet a view shows. All of it is in the page's address.

use maud::{Markup, html};
use serde::Deserialize;

use super::{
    census::{Row, Seen},
    link,
};
use crate::api::object::ObjectKey;

/// All but `q` match exactly.
#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub struct Filter {
    pub q: String,
    pub namespace: String,
    pub cluster: String,
    pub kind: String,
    pub state: String,
    /// The numbers of the pages.
    pub workloads: usize,
    pub clusters: usize,
}

/// A word of a search.
enum Word {
    /// The whole name of a cluster or of a namespace, which finds no longer name that has it.
    Place(String),
    Part(String),
}

const WORDS: usize = 8;

impl Filter {
    pub fn link(&self) -> String {
        let pages =
            [self.workloads, self.clusters].map(|page| if page == 0 { String::new() } else { page.to_string() });
        link(&[
            ("q", &self.q),
            ("namespace", &self.namespace),
            ("cluster", &self.cluster),
            ("kind", &self.kind),
            ("state", &self.state),
            ("workloads", &pages[0]),
            ("clusters", &pages[1]),
        ])
    }

    pub fn allows(&self, key: &ObjectKey) -> bool {
        (self.namespace.is_empty() || self.namespace == key.name.namespace)
            && (self.kind.is_empty() || self.kind.eq_ignore_ascii_case(&key.kind))
    }

    /// Whether it leaves out workloads by more than their keys.
    pub fn is_narrow(&self) -> bool {
        [&self.q, &self.cluster, &self.state].iter().any(|it| !it.is_empty())
    }

    pub fn rows<'a>(&self, seen: &'a Seen) -> Vec<&'a Row> {
        let is_in =
            |row: &Row, place: &String| row.workload.key.name.namespace == *place || row.workload.runs_in(place);
        let is_place = |word: &String| {
            seen.clusters.iter().flatten().any(|it| it.metadata.name == *word)
                || seen.rows.iter().any(|row| is_in(row, word))
        };
        let words = self.q.split_whitespace().take(WORDS).map(str::to_lowercase);
        let words: Vec<_> =
            words.map(|word| if is_place(&word) { Word::Place(word) } else { Word::Part(word) }).collect();
        let is_in_state = |row: &Row, state: &str| {
            row.state.name().eq_ignore_ascii_case(state)
                || (row.workload.drift.is_some() && state.eq_ignore_ascii_case("drifted"))
        };
        let has = |row: &Row, word: &Word| match word {
            Word::Place(place) => is_in(row, place) || row.workload.key.name.name == *place,
            Word::Part(part) => {
                let in_clusters = || row.workload.clusters.iter().any(|name| name.contains(part));
                row.workload.words.contains(part) || is_in_state(row, part) || in_clusters()
            }
        };
        let shows = |row: &&Row| {
            self.allows(&row.workload.key)
                && (self.cluster.is_empty() || row.workload.runs_in(&self.cluster))
                && (self.state.is_empty() || is_in_state(row, &self.state))
                && words.iter().all(|word| has(row, word))
        };
        seen.rows.iter().filter(shows).collect()
    }
}

/// A page past the end is the last one.
pub fn paged<T>(all: &[T], page: usize, size: usize, to: impl Fn(usize) -> Filter) -> (&[T], Markup) {
    let last = all.len().saturating_sub(1) / size;
    let page = page.min(last);
    let range = page * size..all.len().min((page + 1) * size);
    let pager = html! {
        @if last > 0 {
            nav {
                @if page > 0 { a rel="prev" href=(to(page - 1).link()) { "Previous" } }
                span { (range.start + 1) "–" (range.end) " of " (all.len()) }
                @if page < last { a rel="next" href=(to(page + 1).link()) { "Next" } }
            }
        }
    };
    (&all[range], pager)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_page_number_gives_a_page() {
        for (count, page, expected) in [(0, 0, 0..0), (4, 1, 2..4), (5, 2, 4..5), (5, usize::MAX, 4..5)] {
            let all: Vec<_> = (0..count).collect();
            assert_eq!(paged(&all, page, 2, |_| Filter::default()).0, Vec::from_iter(expected));
        }
    }
}
