//! Turns a rule about one field into a CEL expression that finds where an object breaks it.

/// `path` leads to the values to test. `[]` steps into each item of a list, and `{}` to each key of a map.
/// `test` calls the value `it`, and the list items or keys on the way to it `a`, `b`, `c` and so on.
/// A field that is absent passes.
pub struct Rule {
    path: String,
    test: String,
    blamed: &'static str,
    problem: &'static str,
}

pub fn rule(path: impl Into<String>, test: impl Into<String>, problem: &'static str) -> Rule {
    Rule { path: path.into(), test: test.into(), blamed: "", problem }
}

// CEL's `format` library has these tests, but only from Kubernetes 1.32.
pub const LABEL_VALUE: &str = "[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?";
pub const DNS_LABEL: &str = "[a-z0-9]([-a-z0-9]*[a-z0-9])?";

pub fn is_label_key(text: &str) -> String {
    format!("{text}.indexOf('/') <= 253 && {text}.matches('^({DNS_LABEL}([.]{DNS_LABEL})*/)?{LABEL_VALUE}$')")
}

/// Whether no two items of the list `it` have the same `key`, which calls an item `x`.
pub fn all_differ(key: &str) -> String {
    format!("it.map(x, {key}).all(y, it.exists_one(x, {key} == y))")
}

impl Rule {
    /// Names a field of the value instead of the value itself.
    pub fn blaming(self, field: &'static str) -> Self {
        Self { blamed: field, ..self }
    }

    pub fn is_about_update(&self) -> bool {
        self.test.contains("oldObject")
    }

    /// A string with "field: problem;" for each fault.
    pub fn faults(&self) -> String {
        self.descend(&self.path.split('.').collect::<Vec<_>>(), "object", "'", b'a')
    }

    /// `named` is an expression for the value's path, whose last string is still open.
    fn descend(&self, steps: &[&str], value: &str, named: &str, variable: u8) -> String {
        let Some((step, rest)) = steps.split_first() else {
            let (test, dot) = (&self.test, if self.blamed.is_empty() { "" } else { "." });
            let fault = format!("{named}{dot}{}: {};'", self.blamed, self.problem);
            return format!("([dyn({value})].all(it, {test}) ? '' : {fault})");
        };
        let (field, item) = (step.trim_end_matches(['[', ']', '{', '}']), char::from(variable).to_string());
        let (dot, inner) = (if named == "'" { "" } else { "." }, format!("{value}['{field}']"));
        let named = format!("{named}{dot}{field}");
        let each = |position: String| {
            let found = self.descend(rest, &item, &format!("{named}[' + string({position}) + ']"), variable + 1);
            format!("{inner}.map({item}, {found}).join('')")
        };
        let found = match &step[field.len()..] {
            "[]" => each(format!("{inner}.indexOf({item})")),
            "{}" => each(item.clone()),
            _ => self.descend(rest, &inner, &named, variable),
        };
        format!("('{field}' in dyn({value}) ? {found} : '')")
    }
}
