//! A JSON or YAML document inside a string, which an override edits.
//!
//! Parsing and writing would change some scalars: `1.10` to `1.1`, or `no` to `false`. So each of those is replaced by a
//! placeholder first, and put back as it was written.

use std::{collections::HashMap, ops::Range, sync::LazyLock};

use regex::{Captures, Regex};
use serde_json::Value;
use serde_saphyr::granit_parser::{Event, Parser, ScalarStyle};

/// What YAML 1.1 or 1.2 may read as a number, a time, or a boolean other than `true` and `false`.
static AMBIGUOUS: LazyLock<Regex> = LazyLock::new(|| {
    regex(r"(?i)^([-+]?(\.?[0-9][-+0-9a-fox_:.]*|\.inf|\.nan)|[0-9]{4}-[0-9]+-[0-9]+[t ].*|y|n|yes|no|on|off)$")
});
static JSON_STRING_OR_NUMBER: LazyLock<Regex> = LazyLock::new(|| regex(r#""([^"\\]|\\.)*"|-?[0-9][-+.0-9eE]*"#));
static PLACEHOLDER: LazyLock<Regex> = LazyLock::new(|| regex(&format!(r#"(")?{MARK}([0-9]+)z(")?"#)));
const MARK: &str = "fairleadkeepsx7q";

fn regex(pattern: &str) -> Regex {
    Regex::new(pattern).expect("a test compiles each pattern")
}

/// What becomes of the scalars that an edit does not name.
#[derive(Clone, Copy, PartialEq)]
pub enum Scalars {
    Kept,
    /// As the first release did under `/spec`, where putting them right may restart pods.
    Rewritten,
}

#[derive(Default)]
pub struct Document {
    pub value: Value,
    is_yaml: bool,
    /// What each placeholder stands for, and the reverse.
    kept: Vec<String>,
    numbers: HashMap<String, usize>,
}

impl Document {
    /// With no placeholders.
    pub fn unguarded(text: &str, is_yaml: bool) -> Result<Self, &'static str> {
        let value = if is_yaml { serde_saphyr::from_str(text).ok() } else { text.parse().ok() };
        Ok(Self { value: value.ok_or("cannot be parsed")?, is_yaml, ..Self::default() })
    }

    pub fn of_json(text: &str) -> Result<Self, &'static str> {
        serde_json::from_str::<serde::de::IgnoredAny>(text).map_err(|_| "is not JSON")?;
        let changes = |token: &str| {
            !token.starts_with('"') && token.parse::<Value>().ok().map(|it| it.to_string()).as_deref() != Some(token)
        };
        let fragile = JSON_STRING_OR_NUMBER.find_iter(text).filter(|token| changes(token.as_str()));
        let mut document = Self::default();
        let guarded = document.guard(text, fragile.map(|token| token.range()), "\"")?;
        document.value = guarded.parse().map_err(|_| "is not JSON")?;
        Ok(document)
    }

    pub fn of_yaml(text: &str) -> Result<Self, &'static str> {
        let (text, mut fragile, mut survives) = (text.trim_start_matches('\u{feff}'), Vec::new(), HashMap::new());
        for event in Parser::new_from_str(text) {
            let (event, span) = event.map_err(|_| "is not YAML")?;
            match &event {
                Event::Scalar { tag: Some(tag), .. }
                | Event::SequenceStart { tag: Some(tag), .. }
                | Event::MappingStart { tag: Some(tag), .. }
                    if !tag.is_yaml_core_schema() =>
                {
                    return Err("has a YAML tag, which an edit would lose");
                }
                Event::Scalar { value, style, tag: None, .. } if AMBIGUOUS.is_match(value) => {
                    let range = span.byte_range().ok_or("is not YAML")?;
                    let (written, is_plain) = (&text[range.clone()], matches!(style, ScalarStyle::Plain { .. }));
                    let is_inline = (is_plain || written.starts_with(['"', '\''])) && !written.contains('\n');
                    if is_inline && !*survives.entry(written).or_insert_with(|| is_written_alike(written, is_plain)) {
                        fragile.push(range);
                    }
                }
                _ => {}
            }
        }
        let mut document = Self { is_yaml: true, ..Self::default() };
        document.value =
            serde_saphyr::from_str(&document.guard(text, fragile.into_iter(), "")?).map_err(|_| "is not YAML")?;
        Ok(document)
    }

    fn guard(
        &mut self,
        text: &str,
        fragile: impl Iterator<Item = Range<usize>>,
        quote: &str,
    ) -> Result<String, &'static str> {
        let (mut guarded, mut from) = (String::new(), 0);
        for range in fragile {
            let written = &text[range.clone()];
            let number = *self.numbers.entry(written.into()).or_insert(self.kept.len());
            self.kept.extend((number == self.kept.len()).then(|| written.into()));
            guarded += &format!("{}{quote}{MARK}{number}z{quote}", &text[from..range.start]);
            from = range.end;
        }
        if text.contains(MARK) { Err("has a word that Fairlead reserves") } else { Ok(guarded + &text[from..]) }
    }

    /// The pointer into `value` that is meant by one into the document as written, where a key may have been replaced.
    pub fn pointer(&self, written: &str) -> String {
        let (mut steps, mut at) = (Vec::new(), Some(&self.value));
        for step in written.split('/').skip(1) {
            let spellings = [step.into(), format!("\"{step}\""), format!("'{step}'")];
            let mut placeholders = spellings.iter().filter_map(|it| Some(format!("{MARK}{}z", self.numbers.get(it)?)));
            let step = placeholders.find(|key| at.is_some_and(|at| at.get(key).is_some())).unwrap_or(step.into());
            at = at.and_then(|at| at.pointer(&format!("/{step}")));
            steps.push(format!("/{step}"));
        }
        if written.starts_with('/') { steps.concat() } else { written.into() }
    }

    pub fn text(&self) -> Option<String> {
        let text = if self.is_yaml { serde_saphyr::to_string(&self.value).ok()? } else { self.value.to_string() };
        let original = |found: &Captures| {
            let kept = found[2].parse().ok().and_then(|number: usize| self.kept.get(number));
            kept.map_or(&found[0], String::as_str).to_owned()
        };
        Some(PLACEHOLDER.replace_all(&text, original).into_owned())
    }
}

/// Whether a scalar comes back with its meaning, as a value and as a key.
fn is_written_alike(written: &str, is_plain: bool) -> bool {
    let again = serde_saphyr::from_str::<Value>(&format!("{written}: {written}")).ok();
    let again = again.and_then(|pair| serde_saphyr::to_string(&pair).ok()).unwrap_or_default();
    let is_alike = |text: &str| if is_plain { text == written } else { text.starts_with(['"', '\'']) };
    again.trim_end().split_once(": ").is_some_and(|(key, value)| is_alike(key) && is_alike(value))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn edited(mut document: Document, pointer: &str) -> String {
        let pointer = document.pointer(pointer);
        *document.value.pointer_mut(&pointer).unwrap() = "new".into();
        document.text().unwrap()
    }

    #[test]
    fn every_other_scalar_of_yaml_stays_as_it_was_written() {
        let scalars = "0644 0o644 0x1F 1.10 1.0 1e3 1_000 +1 -0 1:30 .5 .inf .NaN no On y 2001-01-01 2001-01-01T10:00:00Z \
            123456789012345678901234567890 18446744073709551615 \"0644\" \"no\" \"1.10\" \"1:30\" \"2001-01-01\" 7 true text";
        for scalar in scalars.split(' ').filter(|it| !it.is_empty()) {
            let document =
                Document::of_yaml(&format!("a: é\nb: {scalar} # é\nc: &l [{scalar}]\nd: *l\ne: {{{scalar}: old}}\n"));
            let text = edited(document.unwrap(), &format!("/e/{}", scalar.trim_matches('"')));
            let key = if scalar == "true" { "\"true\"" } else { scalar };
            assert_eq!(text, format!("a: é\nb: {scalar}\nc:\n- {scalar}\nd:\n- {scalar}\ne:\n  {key}: new\n"));
        }
    }

    #[test]
    fn every_other_number_of_json_stays_as_it_was_written() {
        let numbers =
            "[1.10,1.0,1E3,-0,1e999,123456789012345678901234567890,0.1000000000000000000001,7,\"1.10 \\\" 1.10\"]";
        let text = edited(Document::of_json(&format!("{{\"b\": 1.10, \"a\": {numbers}}}")).unwrap(), "/b");
        assert_eq!(text, format!("{{\"a\":{numbers},\"b\":\"new\"}}"));
    }

    #[test]
    fn what_cannot_be_kept_is_refused() {
        for (document, fault) in [
            (Document::of_yaml("a: !Ref b"), "has a YAML tag, which an edit would lose"),
            (Document::of_yaml("a: 1\n---\nb: 2"), "is not YAML"),
            (Document::of_yaml(&format!("a: {MARK}0z")), "has a word that Fairlead reserves"),
            (Document::of_json("[01]"), "is not JSON"),
        ] {
            assert_eq!(document.err(), Some(fault));
        }
    }
}
