//! YAML or JSON, with the line of every field.

use std::{collections::BTreeMap, fmt};

use serde::{
    Deserialize, Deserializer,
    de::{MapAccess, SeqAccess, Visitor},
};
use serde_json::Value;
use serde_saphyr::Spanned;

/// By a field's path, such as `spec.ports[0].name`. The document's own is the empty one.
pub type Lines = BTreeMap<String, u64>;

enum Node {
    Scalar(Value),
    List(Vec<Spanned<Node>>),
    Map(Vec<(Spanned<String>, Spanned<Node>)>),
}

struct NodeVisitor;

macro_rules! scalars {
    ($($method:ident: $type:ty),*) => {$(
        fn $method<E>(self, value: $type) -> Result<Node, E> {
            Ok(Node::Scalar(value.into()))
        }
    )*};
}

impl<'de> Visitor<'de> for NodeVisitor {
    type Value = Node;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a JSON value")
    }

    scalars!(visit_bool: bool, visit_i64: i64, visit_u64: u64, visit_f64: f64, visit_str: &str);

    fn visit_unit<E>(self) -> Result<Node, E> {
        Ok(Node::Scalar(Value::Null))
    }

    fn visit_none<E>(self) -> Result<Node, E> {
        Ok(Node::Scalar(Value::Null))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Node, A::Error> {
        std::iter::from_fn(|| items.next_element().transpose()).collect::<Result<_, _>>().map(Node::List)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut fields: A) -> Result<Node, A::Error> {
        std::iter::from_fn(|| fields.next_entry().transpose()).collect::<Result<_, _>>().map(Node::Map)
    }
}

impl<'de> Deserialize<'de> for Node {
    fn deserialize<D: Deserializer<'de>>(source: D) -> Result<Self, D::Error> {
        source.deserialize_any(NodeVisitor)
    }
}

pub fn join(path: &str, field: &str) -> String {
    if path.is_empty() { field.into() } else { format!("{path}.{field}") }
}

impl Node {
    fn into_value(self, path: &str, note: &mut impl FnMut(&str, u64)) -> Value {
        let mut child = |path: String, line: u64, node: Node| {
            note(&path, line);
            node.into_value(&path, note)
        };
        match self {
            Self::Scalar(value) => value,
            Self::List(items) => items
                .into_iter()
                .enumerate()
                .map(|(index, item)| child(format!("{path}[{index}]"), item.referenced.line(), item.value))
                .collect(),
            Self::Map(fields) => fields
                .into_iter()
                .map(|(key, field)| {
                    (key.value.clone(), child(join(path, &key.value), key.referenced.line(), field.value))
                })
                .collect(),
        }
    }
}

/// The error has the line, and none of the text around it, which may be a Secret's.
pub fn documents(text: &str) -> Result<Vec<(Value, Lines)>, (u64, String)> {
    // JSON values that simply follow one another, as from jq, are not YAML.
    let (mut pieces, mut stream) =
        (vec![0], serde_json::Deserializer::from_str(text).into_iter::<serde::de::IgnoredAny>());
    while text.trim_start().starts_with('{') && matches!(stream.next(), Some(Ok(_))) {
        pieces.push(stream.byte_offset());
    }
    if !text[pieces[pieces.len() - 1]..].trim().is_empty() {
        pieces = vec![0, text.len()];
    }
    let (mut found, mut above) = (Vec::new(), 0);
    for piece in pieces.windows(2).map(|ends| &text[ends[0]..ends[1]]) {
        // kubectl reads YAML 1.1, where a file mode such as 0644 is octal. A file is as large as its author likes.
        let options = serde_saphyr::options! { legacy_octal_numbers: true, with_snippet: false, budget: budget(piece) };
        let roots: Vec<Spanned<Node>> = serde_saphyr::from_multiple_with_options(piece, options).map_err(|error| {
            let said = error.without_snippet().to_string();
            (
                above + error.location().map_or(1, |at| at.line()),
                said.split(" at line ").next().unwrap_or_default().into(),
            )
        })?;
        for root in roots {
            let mut lines = Lines::from([(String::new(), above + root.referenced.line())]);
            let value = root.value.into_value("", &mut |path, line| _ = lines.insert(path.into(), above + line));
            found.push((value, lines));
        }
        above += piece.matches('\n').count() as u64;
    }
    Ok(found)
}

/// In proportion to the text, so that only aliases can run out of it.
fn budget(text: &str) -> Option<serde_saphyr::Budget> {
    let size = 1_000_000 + 4 * text.len();
    serde_saphyr::budget! { max_events: size, max_nodes: size, max_documents: size, max_total_scalar_bytes: 16 * size, max_depth: 100 }
}
