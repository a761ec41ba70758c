//! What a client asks of one profile or two. The agent and `kprof view` both answer through it.

use std::borrow::Cow;
use std::io::Write;

use anyhow::{Result, bail};
use clap::ValueEnum;

use super::diff::Comparison;
use super::{Excerpt, Format, Selection, html, json, ui};
use crate::profile::Profile;

#[derive(Debug, PartialEq)]
pub struct Request {
    pub format: Format,
    pub selection: Selection,
    /// Frames have their lines in their names.
    pub lines: bool,
    /// In Unix nanoseconds.
    pub range: Option<(u64, u64)>,
    /// With one profile and no `versus`, it holds the range against the rest.
    pub compare: bool,
    /// The workload that stands in for the selected one on the earlier side.
    pub versus: Option<String>,
    /// The fragment at which a page opens.
    pub state: Option<String>,
    /// A screen that draws none loads much less without them.
    pub stacks: bool,
}

impl Default for Request {
    fn default() -> Self {
        let (selection, lines, range, compare, versus, state) = Default::default();
        Request {
            format: Format::Json,
            selection,
            lines,
            range,
            compare,
            versus,
            state,
            stacks: true,
        }
    }
}

impl Request {
    pub fn parameters() -> impl Iterator<Item = &'static str> {
        ["format", "lines", "range", "compare", "versus", "state", "stacks"]
            .into_iter()
            .chain(Selection::PARAMETERS)
    }

    pub fn set(&mut self, parameter: &str, value: &str) -> Result<(), String> {
        match parameter {
            "format" => {
                let advice = |_| {
                    format!(
                        "there is no format {value:?}; choose from text, json, markdown, folded, pprof, svg, html, kprof"
                    )
                };
                self.format = Format::from_str(value, true).map_err(advice)?;
            }
            "range" => {
                let ns = |ms: &str| ms.parse::<u64>().ok()?.checked_mul(1_000_000);
                let range = value.split_once('-').and_then(|(start, end)| ns(start).zip(ns(end)));
                self.range = Some(range.ok_or("range is START-END, in Unix milliseconds")?);
            }
            "lines" => self.lines = value != "0",
            "stacks" => self.stacks = value != "0",
            "compare" => self.compare = value != "0",
            "versus" => self.versus = Some(value.into()),
            "state" => self.state = Some(value.into()),
            _ => self.selection.set(parameter, value)?,
        }
        Ok(())
    }

    /// Whether it is what every page asks for first.
    pub fn is_for_a_page(&self) -> bool {
        *self == Request { format: Format::Ui, stacks: self.stacks, ..Request::default() }
    }

    /// A `baseline` is taken whole.
    pub fn answer(
        &self,
        baseline: Option<&Profile>,
        whole: &Profile,
        out: &mut dyn Write,
    ) -> Result<()> {
        if !self.lines {
            return self.write(baseline, whole, out);
        }
        let with_lines = |profile: &Profile| {
            let mut profile = profile.clone();
            super::show_lines(&mut profile, self.format);
            profile
        };
        self.write(baseline.map(with_lines).as_ref(), &with_lines(whole), out)
    }

    /// What "Copy as Markdown" gives on a page that has no server to ask.
    fn ticket(&self, baseline: Option<&Profile>, whole: &Profile) -> Result<String> {
        let (selection, versus) = (self.selection.clone(), self.versus.clone());
        let compare = self.compare && (versus.is_some() || self.range.is_some());
        let request =
            Request { format: Format::Markdown, selection, versus, compare, state: None, ..*self };
        let mut text = Vec::new();
        request.write(baseline.filter(|_| self.compare), whole, &mut text)?;
        Ok(String::from_utf8(text)?)
    }

    fn write(
        &self,
        baseline: Option<&Profile>,
        whole: &Profile,
        out: &mut dyn Write,
    ) -> Result<()> {
        let part =
            self.range.map_or(Cow::Borrowed(whole), |range| Cow::Owned(whole.around(range, false)));
        if let (Format::Html, Some(state)) = (self.format, &self.state) {
            // The page needs the rest too, to hold the range against it.
            let shown = if self.compare && baseline.is_none() { whole } else { &part };
            // The page narrows by itself, but must not hold more workloads than it shows.
            let Selection { cgroup, own, victims, culprit, .. } = self.selection.clone();
            let parties = Selection { cgroup, own, victims, culprit, ..Selection::default() };
            let ticket = self.ticket(baseline, whole)?;
            let excerpts = match (baseline, &self.versus) {
                (_, Some(rival)) => {
                    let both = Selection { rival: Some(rival.clone()), ..parties };
                    baseline.into_iter().chain([shown]).map(|it| Excerpt::of(it, &both)).collect()
                }
                (Some(baseline), _) => {
                    return Comparison::new(baseline, shown, &parties)?
                        .write_page(state, &ticket, out);
                }
                _ => vec![Excerpt::of(shown, &parties)],
            };
            return html::write(excerpts.iter().map(ui::Data::of), state, &ticket, out);
        }
        if self.format == Format::Ui && baseline.is_none() && !self.stacks {
            let excerpt = Excerpt::of(&part, &self.selection);
            return json::write_compact(&ui::Data::without_stacks(&excerpt), out);
        }
        let before = match (baseline, &self.versus, self.range) {
            (Some(baseline), ..) => Cow::Borrowed(baseline),
            _ if !self.compare => return super::write(&part, self.format, &self.selection, out),
            (_, Some(_), _) => Cow::Borrowed(&*part),
            (_, _, Some(range)) => Cow::Owned(whole.around(range, true)),
            _ => bail!("a comparison needs a baseline, a range or versus"),
        };
        let comparison = match &self.versus {
            Some(rival) => Comparison::of_workloads(&before, &part, &self.selection, rival)?,
            None => Comparison::new(&before, &part, &self.selection)?,
        };
        comparison.write(self.format, out)
    }
}
