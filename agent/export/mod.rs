//! A profile in the formats that people and other tools read.

pub mod assets;
#[cfg(test)]
mod bench;
pub mod columns;
mod denials;
pub mod diff;
mod folded;
pub mod functions;
mod html;
mod json;
pub mod limits;
pub mod markdown;
pub mod offenders;
pub mod paths;
mod pprof;
mod request;
mod rests;
mod selection;
mod suffering;
mod svg;
#[cfg(test)]
mod tests;
mod text;
mod ui;
pub mod unseen;

use std::io::Write;

use anyhow::Result;

use crate::profile::{Finding, Profile, file};
use paths::Paths;
pub use pprof::{sample_type, write_series};
pub use request::Request;
use selection::Excerpt;
pub use selection::{Selection, named, provenance};
#[cfg(test)]
pub use tests::write_every_format;
pub use text::{finding as write_finding, parties, verdict as write_verdict, when};

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum, serde::Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Format {
    /// Who suffered, findings, the ledger, workloads and top functions
    Text,
    /// The same for programs, without stacks
    Json,
    /// A post-mortem for a ticket
    #[value(alias = "md")]
    Markdown,
    /// One line for each stack
    Folded,
    /// For `go tool pprof` and Pyroscope
    Pprof,
    /// A flamegraph
    Svg,
    /// The whole browser view in one file
    Html,
    /// A profile file
    Kprof,
    /// What the browser view loads. It changes with the view, and is no interface.
    #[value(hide = true)]
    Ui,
}

impl Format {
    pub fn content_type(self) -> &'static str {
        match self {
            Format::Text | Format::Folded => "text/plain; charset=utf-8",
            Format::Markdown => "text/markdown; charset=utf-8",
            Format::Json | Format::Ui => "application/json",
            Format::Pprof | Format::Kprof => "application/octet-stream",
            Format::Svg => "image/svg+xml",
            Format::Html => "text/html; charset=utf-8",
        }
    }

    pub fn extension(self) -> &'static str {
        match self {
            Format::Text => "txt",
            Format::Json | Format::Ui => "json",
            Format::Markdown => "md",
            Format::Folded => "folded",
            Format::Pprof => "pb.gz",
            Format::Svg => "svg",
            Format::Html => "html",
            Format::Kprof => "kprof",
        }
    }
}

/// The answer of `/api/v1/episodes`.
#[derive(serde::Serialize, serde::Deserialize)]
pub struct Listing {
    pub episodes: Vec<Finding>,
    pub complete: bool,
    /// The ends of the agent's history.
    pub oldest_unix_ns: Option<u64>,
    pub newest_unix_ns: Option<u64>,
}

/// A selection that matches nothing gives an empty result; [`Selection::check`] says why.
pub fn write(
    profile: &Profile,
    format: Format,
    selection: &Selection,
    out: &mut dyn Write,
) -> Result<()> {
    let excerpt = || Excerpt::of(profile, selection);
    match format {
        Format::Text => text::write(&excerpt(), selection, out),
        Format::Json => json::write(&json::Report::with_ledger(&excerpt()), out),
        Format::Markdown => markdown::Page::of(&excerpt(), selection).write(out),
        Format::Folded => folded::write(&Paths::of(profile, selection), out),
        Format::Pprof => pprof::write(&[(profile, selection, 1.0)], out),
        Format::Svg => {
            svg::write(&Paths::of(profile, selection), selection, &selection.title(profile), out)
        }
        Format::Html => {
            let (excerpt, state) = (excerpt(), html::state_of(profile, selection));
            let ticket = markdown::Page::of(&excerpt, selection).text()?;
            html::write([ui::Data::of(&excerpt)], &state, &ticket, out)
        }
        Format::Kprof => file::encode(&excerpt().profile, out),
        Format::Ui => json::write_compact(&ui::Data::of(&excerpt()), out),
    }
}

pub fn findings(profile: &Profile, selection: &Selection) -> Vec<Finding> {
    Excerpt::of(profile, selection).findings
}

/// Puts each frame's file and line into its name, for the formats that have only names.
pub fn show_lines(profile: &mut Profile, format: Format) {
    for frame in
        profile.frames.iter_mut().filter(|_| matches!(format, Format::Folded | Format::Svg))
    {
        frame.with_line().into_iter().for_each(|name| frame.name = name.into());
    }
}
