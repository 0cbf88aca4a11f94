//! Reads Prometheus's text format, and an API server's count of writes from it.

use std::collections::BTreeMap;

/// The labels and the value of each series of one metric.
fn series<'a>(text: &'a str, metric: &'a str) -> impl Iterator<Item = (&'a str, f64)> {
    text.lines().filter_map(move |line| {
        let (labels, value) = line.strip_prefix(metric)?.strip_prefix('{')?.split_once("} ")?;
        Some((labels, value.split(' ').next()?.parse().ok()?))
    })
}

fn label<'a>(labels: &'a str, name: &str) -> &'a str {
    let value = labels.split(',').find_map(|pair| pair.strip_prefix(name)?.strip_prefix('='));
    value.unwrap_or_default().trim_matches('"')
}

/// Adds up the series whose labels contain `part`. None if there are none, as in a release without the metric.
pub fn sum(text: &str, metric: &str, part: &str) -> Option<usize> {
    let values = series(text, metric).filter(|(labels, _)| labels.contains(part)).map(|(_, value)| value as usize);
    values.reduce(|sum, value| sum + value)
}

/// Counts by resource, verb and reply, such as `works/status PATCH 200`.
#[derive(Clone, Debug, Default, PartialEq, serde::Serialize)]
pub struct Writes(pub BTreeMap<String, u64>);

impl Writes {
    pub fn counted_in(text: &str) -> Self {
        let mut writes = Self::default();
        for (labels, count) in series(text, "apiserver_request_total") {
            let [resource, part, verb, code] =
                ["resource", "subresource", "verb", "code"].map(|name| label(labels, name));
            if ["POST", "PUT", "PATCH", "APPLY", "DELETE"].contains(&verb) && !resource.ends_with("reviews") {
                writes.add(resource, part, verb, code, count as u64);
            }
        }
        writes
    }

    pub fn add(&mut self, resource: &str, subresource: &str, verb: &str, code: &str, count: u64) {
        let slash = if subresource.is_empty() { "" } else { "/" };
        *self.0.entry(format!("{resource}{slash}{subresource} {verb} {code}")).or_default() += count;
    }

    pub fn since(&self, earlier: &Self) -> Self {
        let more =
            |(key, count): (&String, &u64)| (key.clone(), count.saturating_sub(*earlier.0.get(key).unwrap_or(&0)));
        Self(self.0.iter().map(more).filter(|(_, count)| *count > 0).collect())
    }

    pub fn matching(&self, part: &str) -> u64 {
        self.0.iter().filter(|(key, _)| key.contains(part)).map(|(_, count)| count).sum()
    }

    /// Leases apart, since they go with time and not with load.
    pub fn total(&self) -> u64 {
        self.matching("") - self.matching("leases ")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_writes_count_and_leases_stay_out_of_the_total() {
        let text = r#"# HELP apiserver_request_total Counter
apiserver_request_total{code="200",resource="works",scope="resource",subresource="status",verb="PATCH"} 1.2e+06
apiserver_request_total{code="409",resource="works",scope="resource",subresource="",verb="PUT"} 3
apiserver_request_total{code="200",resource="works",scope="cluster",subresource="",verb="LIST"} 50
apiserver_request_total{code="200",resource="leases",scope="resource",subresource="",verb="PUT"} 7
apiserver_request_total{code="201",resource="tokenreviews",scope="resource",subresource="",verb="POST"} 9
apiserver_request_total_other{code="201",resource="works",subresource="",verb="POST"} 9"#;
        let (writes, mut earlier) = (Writes::counted_in(text), Writes::default());
        assert_eq!([writes.total(), writes.matching(" 409"), writes.matching("leases")], [1_200_003, 3, 7]);
        earlier.add("works", "status", "PATCH", "200", 1_200_000);
        assert_eq!(writes.since(&earlier).0.keys().collect::<Vec<_>>(), ["leases PUT 200", "works PUT 409"]);
    }
}
