//! A flamegraph as SVG, drawn by inferno.

use std::io::Write;

use anyhow::Result;
use inferno::flamegraph::color::{MultiPalette, Palette};
use inferno::flamegraph::{self, Options};

use super::folded;
use super::paths::Paths;
use crate::profile::View;
use crate::text::printable;

const EMPTY: &str = r#"<svg xmlns="http://www.w3.org/2000/svg" width="600" height="60">
<text x="20" y="35" font-family="sans-serif">No stacks were recorded in this view.</text>
</svg>
"#;

pub fn write(paths: &Paths, view: &View, out: &mut dyn Write) -> Result<()> {
    // inferno adds the values up unchecked, and takes widths from the last column.
    let sum = |side: usize| paths.rows.iter().map(|row| u128::from(row.values[side])).sum::<u128>();
    anyhow::ensure!(
        sum(0) + sum(1) < 1 << 62,
        "the values in this view are too large to draw; use --format folded"
    );
    if sum(paths.sides - 1) == 0 {
        return Ok(out.write_all(EMPTY.as_bytes())?);
    }
    let mut lines = Vec::new();
    folded::write(paths, &mut lines)?;
    let mut options = Options::default();
    options.title = format!("kprof: {}", printable(view.name()));
    options.subtitle =
        (paths.sides == 2).then(|| "Widths are after. Red grew; blue shrank.".into());
    options.count_name = view.unit().into();
    // This palette is the one that tells kernel frames from user frames.
    options.colors = Palette::Multi(MultiPalette::Java);
    options.deterministic = true;
    let mut drawn = Vec::new();
    flamegraph::from_lines(&mut options, std::str::from_utf8(&lines)?.lines(), &mut drawn)?;
    Ok(out.write_all(&drawn)?)
}
