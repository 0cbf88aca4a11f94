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
        super::say(match self.output {
            Format::Json => serde_json::to_string_pretty(value)?,
            Format::Text => as_text(value).lines().map(printable).collect::<Vec<_>>().join("\n"),
        });
        Ok(())
    }
}

/// Names and members' error messages must not be able to drive the terminal.
pub fn printable(text: impl AsRef<str>) -> String {
    text.as_ref().replace(char::is_control, " ")
}

/// Columns, lined up as kubectl does.
pub fn table<const N: usize>(header: [&str; N], rows: impl IntoIterator<Item = [String; N]>) -> String {
    let rows: Vec<_> = std::iter::once(header.map(String::from)).chain(rows).map(|row| row.map(printable)).collect();
    let widths: [usize; N] =
        std::array::from_fn(|at| rows.iter().map(|row| row[at].chars().count()).max().unwrap_or(0));
    let line = |row: &[String; N]| {
        let cells =
            row.iter().zip(widths).map(|(cell, width)| format!("{cell}{}", " ".repeat(width - cell.chars().count())));
        cells.collect::<Vec<_>>().join("   ").trim_end().to_owned()
    };
    rows.iter().map(line).collect::<Vec<_>>().join("\n")
}
