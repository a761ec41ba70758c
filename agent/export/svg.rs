//! A flamegraph as SVG, drawn by inferno.

use std::io::Write;

use anyhow::Result;
use inferno::flamegraph::color::{Color, MultiPalette, Palette, PaletteMap};
use inferno::flamegraph::{self, Options};
use rustc_hash::FxHashMap;

use super::paths::{Label, Paths};
use super::{Selection, folded};
use crate::profile::total;
use crate::text::printable;

const EMPTY: &str = r#"<svg xmlns="http://www.w3.org/2000/svg" width="600" height="60">
<text x="20" y="35" font-family="sans-serif">No stacks were recorded in this view.</text>
</svg>
"#;
/// As in `ui/style.css`.
const UNCHANGED: [f64; 3] = [217.0, 221.0, 228.0];
const GREW: [f64; 3] = [245.0, 139.0, 84.0];
const SHRANK: [f64; 3] = [108.0, 180.0, 238.0];

pub fn write(paths: &Paths, selection: &Selection, title: &str, out: &mut dyn Write) -> Result<()> {
    let view = &selection.view;
    let sum = total(paths.rows.iter().flat_map(|row| row.values));
    // inferno adds the values up unchecked.
    anyhow::ensure!(
        sum < 1 << 56,
        "the values in this view are too large to draw; use --format folded"
    );
    if sum == 0 {
        return Ok(out.write_all(EMPTY.as_bytes())?);
    }
    let (mut colours, mut lines) = (PaletteMap::default(), Vec::new());
    let mut options = Options::default();
    options.title = format!("kprof {}: {}", printable(view.name()), printable(title))
        .replace(['\u{fffe}', '\u{ffff}'], "");
    if paths.sides == 2 {
        write_both_sides(paths, selection.invert, &mut colours, &mut lines)?;
        options.subtitle = Some("Width is both sides together. Orange grew; blue shrank.".into());
        options.palette_map = Some(&mut colours);
    } else {
        folded::write(paths, &mut lines)?;
        options.reverse_stack_order = selection.invert;
    }
    options.count_name = view.unit().into();
    // This palette is the one that tells kernel frames from user frames.
    options.colors = Palette::Multi(MultiPalette::Java);
    options.deterministic = true;
    let mut drawn = Vec::new();
    flamegraph::from_lines(&mut options, std::str::from_utf8(&lines)?.lines(), &mut drawn)?;
    Ok(out.write_all(&drawn)?)
}

/// inferno's own comparison draws one side, and colours only leaves. It can colour by name, so each
/// box gets its change in its name.
fn write_both_sides(
    paths: &Paths,
    invert: bool,
    colours: &mut PaletteMap,
    out: &mut Vec<u8>,
) -> Result<()> {
    let (mut boxes, mut children) = (Vec::<(u32, [u64; 2])>::new(), FxHashMap::default());
    let mut rows = Vec::new();
    for row in &paths.rows {
        let (mut labels, mut path) = (row.labels.clone(), Vec::<usize>::new());
        if invert {
            labels.reverse();
        }
        for label in labels {
            let at = *children.entry((path.last().copied(), label)).or_insert_with(|| {
                boxes.push((label, [0; 2]));
                boxes.len() - 1
            });
            boxes[at].1 = [0, 1].map(|side| boxes[at].1[side] + row.values[side]);
            path.push(at);
        }
        rows.push((path, total(row.values)));
    }
    let names = Vec::from_iter(boxes.into_iter().map(|(label, [before, after])| {
        let change = (after as f64 - before as f64) / before.max(after).max(1) as f64;
        let note = match (before, after) {
            (0, _) => "new".into(),
            (_, 0) => "gone".into(),
            _ => format!("{:+.0}%", 100.0 * (after as f64 / before as f64 - 1.0)),
        };
        let name = folded::frame_text(Label {
            name: &format!("{} ({note})", paths.label(label)),
            is_kernel: false,
        });
        let full = if change > 0.0 { GREW } else { SHRANK };
        let [r, g, b] =
            [0, 1, 2].map(|it| (UNCHANGED[it] + change.abs() * (full[it] - UNCHANGED[it])) as u8);
        colours.insert(&name, Color { r, g, b });
        name
    }));
    for (path, value) in rows {
        writeln!(out, "{} {value}", Vec::from_iter(path.iter().map(|&it| &*names[it])).join(";"))?;
    }
    Ok(())
}
