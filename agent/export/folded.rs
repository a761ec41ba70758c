//! Folded stacks: `workload;process;frames VALUE`, with two values in a comparison.

use std::io::Write;

use anyhow::Result;

use super::paths::{Label, Paths};
use crate::text::printable;

pub fn write(paths: &Paths, out: &mut dyn Write) -> Result<()> {
    let labels: Vec<String> = paths.labels.list.iter().map(|&label| frame_text(label)).collect();
    let mut line = Vec::new();
    for row in &paths.rows {
        line.clear();
        for &label in &row.labels {
            line.extend(labels[label as usize].as_bytes());
            line.push(b';');
        }
        line.pop();
        for value in &row.values[..paths.sides] {
            write!(line, " {value}")?;
        }
        line.push(b'\n');
        out.write_all(&line)?;
    }
    Ok(())
}

/// The name with nothing in it that a reader of folded stacks would take for syntax.
pub fn frame_text(label: Label) -> String {
    // XML forbids the two non-characters, and these lines become SVG.
    let name = printable(label.name.trim()).replace(['\u{fffe}', '\u{ffff}'], "\u{fffd}");
    let mut text = name.replace(';', ":");
    if text.is_empty() {
        text.push_str("[unnamed]");
    }
    if text.starts_with("# ") {
        text.replace_range(1..2, "_");
    }
    if label.is_kernel {
        text.push_str("_[k]");
    }
    // A number at the end of the last frame would be read as a first value.
    if let Some(space) = text.rfind(' ')
        && text[space + 1..].chars().all(|c| c.is_ascii_digit() || matches!(c, '.' | '+'))
    {
        text.replace_range(space..=space, "_");
    }
    text
}
