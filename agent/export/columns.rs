//! Aligned tables for a terminal.

use std::io::{Result, Write};

use unicode_width::UnicodeWidthStr;

use crate::text::printable;

/// Past this, one long name pushes out its own row and not the whole column.
const MAX_WIDTH: usize = 56;

/// A heading that begins with `>` is aligned right. A column with no text in it is left out.
pub fn write(out: &mut dyn Write, headings: &[&str], rows: &[Vec<String>]) -> Result<()> {
    let titles = headings.iter().map(|heading| heading.trim_start_matches('>').to_owned());
    let titles: Vec<String> = titles.collect();
    let width = |cell: &str| printable(cell).width();
    let widths: Vec<(usize, usize)> = (0..headings.len())
        .filter_map(|column| {
            let widest = rows.iter().map(|row| width(&row[column])).max().filter(|&it| it > 0)?;
            Some((column, widest.max(width(&titles[column])).min(MAX_WIDTH)))
        })
        .collect();
    for row in std::iter::once(&titles).chain(rows) {
        let mut line = String::new();
        for &(column, column_width) in &widths {
            let cell = printable(&row[column]);
            let gap = " ".repeat(column_width.saturating_sub(width(&row[column])));
            let is_right = headings[column].starts_with('>');
            line.extend(if is_right { ["  ", &gap, &cell] } else { ["  ", &cell, &gap] });
        }
        writeln!(out, "{}", line.trim_end())?;
    }
    Ok(())
}
