//! A flamegraph as SVG, drawn by inferno.

use std::io::Write;

use anyhow::Result;
use inferno::flamegraph::color::{MultiPalette, Palette};
use inferno::flamegraph::{self, Options};

use super::paths::Paths;
use super::{Selection, folded};
use crate::profile::total;
use crate::text::printable;

const EMPTY: &str = r#"<svg xmlns="http://www.w3.org/2000/svg" width="600" height="60">
<text x="20" y="35" font-family="sans-serif">No stacks were recorded in this view.</text>
</svg>
"#;

pub fn write(mut paths: Paths, selection: &Selection, out: &mut dyn Write) -> Result<()> {
    let view = &selection.view;
    let sum = |side: usize| total(paths.rows.iter().map(|row| row.values[side]));
    let [first, second] = [0, 1].map(sum);
    // inferno adds the values up unchecked.
    anyhow::ensure!(
        first.max(second) < 1 << 56,
        "the values in this view are too large to draw; use --format folded"
    );
    if first + second == 0 {
        return Ok(out.write_all(EMPTY.as_bytes())?);
    }
    let mut options = Options::default();
    options.title = format!("kprof: {}", printable(view.name()));
    if paths.sides == 2 {
        // Widths come from the last column. The larger side goes there, or what a fix removed
        // would not be drawn at all.
        options.negate_differentials = first > second;
        if first > second {
            paths.rows.iter_mut().for_each(|row| row.values.reverse());
        }
        let widths = if first > second { "before" } else { "after" };
        options.subtitle = Some(format!("Widths are as {widths}. Red grew; blue shrank."));
    }
    let mut lines = Vec::new();
    folded::write(&paths, &mut lines)?;
    options.count_name = view.unit().into();
    // This palette is the one that tells kernel frames from user frames.
    options.colors = Palette::Multi(MultiPalette::Java);
    options.reverse_stack_order = selection.invert;
    options.deterministic = true;
    let mut drawn = Vec::new();
    flamegraph::from_lines(&mut options, std::str::from_utf8(&lines)?.lines(), &mut drawn)?;
    Ok(out.write_all(&drawn)?)
}
