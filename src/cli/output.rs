//! What commands print.

use serde::Serialize;

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Format {
    Text,
    Json,
}

#[derive(clap::Args)]
pub struct Output {
    /// How to print it
    #[arg(long, short, default_value = "text")]
    output: Format,
}

impl Output {
    pub fn print<T: Serialize>(&self, value: &T, as_text: impl FnOnce(&T) -> String) -> anyhow::Result<()> {
        match self.output {
            Format::Json => print_json(value)?,
            Format::Text => print_text(&as_text(value)),
        }
        Ok(())
    }
}

pub fn print_text(text: &str) {
    super::say(text.lines().map(printable).collect::<Vec<_>>().join("\n"));
}

/// JSON escapes only the first 32 control characters by itself.
pub fn print_json(value: &impl Serialize) -> anyhow::Result<()> {
    let mut escaped = String::new();
    for character in serde_json::to_string_pretty(value)?.chars() {
        match character.is_control() && character != '\n' {
            true => escaped += &format!("\\u{:04x}", u32::from(character)),
            false => escaped.push(character),
        }
    }
    super::say(escaped);
    Ok(())
}

/// Names and members' error messages must not be able to drive the terminal.
pub fn printable(text: impl AsRef<str>) -> String {
    text.as_ref().replace(char::is_control, " ")
}

/// Columns, lined up as kubectl does.
pub fn table<const N: usize>(header: [&str; N], rows: impl IntoIterator<Item = [String; N]>) -> String {
    columns(std::iter::once(header.map(String::from)).chain(rows).map(Vec::from).collect())
}

/// The first row is the header, and none is longer.
pub fn columns(mut rows: Vec<Vec<String>>) -> String {
    rows.iter_mut().flatten().for_each(|cell| *cell = printable(&cell));
    let width = |at: usize| rows.iter().filter_map(|row| Some(row.get(at)?.chars().count())).max().unwrap_or(0);
    let widths: Vec<_> = (0..rows.first().map_or(0, Vec::len)).map(width).collect();
    let line = |row: &Vec<String>| {
        let cells =
            row.iter().zip(&widths).map(|(cell, width)| format!("{cell}{}", " ".repeat(width - cell.chars().count())));
        cells.collect::<Vec<_>>().join("   ").trim_end().to_owned()
    };
    rows.iter().map(line).collect::<Vec<_>>().join("\n")
}
