//! Columns, lined up as kubectl does.

pub fn render<const N: usize>(header: [&str; N], rows: impl IntoIterator<Item = [String; N]>) -> String {
    // Cells quote members' error messages, which must not be able to drive the terminal.
    let printable = |cell: String| cell.replace(char::is_control, " ");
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
