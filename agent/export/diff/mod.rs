//! Two profiles compared. Workloads match by name, and the first is scaled to the second's length.

mod changes;
#[cfg(test)]
mod tests;
mod text;
mod verdicts;

use std::collections::BTreeSet;
use std::io::Write;

use anyhow::{Result, bail};

use super::paths::Paths;
use super::{Excerpt, Format, Selection, folded, html, json, markdown, pprof, svg, ui};
use crate::finding::{Finding, Severity};
use crate::profile::{Profile, View};
use changes::Changes;

pub struct Comparison<'a> {
    /// Before, then after, as in every pair here.
    profiles: [&'a Profile; 2],
    selections: [Selection; 2],
    names: [Vec<String>; 2],
}

impl<'a> Comparison<'a> {
    /// The selection may use either profile's cgroup path.
    pub fn new(before: &'a Profile, after: &'a Profile, selection: &Selection) -> Result<Self> {
        selection.check(before).or_else(|_| selection.check(after))?;
        let (profiles, names) = ([before, after], before.paired_names(after));
        let selections = [0, 1].map(|side| {
            let holds = |side: usize| {
                selection.cgroup.as_ref()?;
                selection.inside(profiles[side]).iter().position(|&inside| inside)
            };
            let counterpart = holds(1 - side).filter(|_| holds(side).is_none()).and_then(|id| {
                let id = names[side].iter().position(|name| *name == names[1 - side][id])?;
                Some(profiles[side].workloads[id].identity.cgroup.clone())
            });
            let cgroup = counterpart.or(selection.cgroup.clone());
            Selection { cgroup, names: names[side].clone(), ..selection.clone() }
        });
        Ok(Comparison { profiles, selections, names })
    }

    /// Holds the selected workload against a rival, as if they were one before and after.
    pub fn of_workloads(
        before: &'a Profile,
        after: &'a Profile,
        selection: &Selection,
        rival: &str,
    ) -> Result<Self> {
        let selections =
            [Selection { cgroup: Some(rival.into()), ..selection.clone() }, selection.clone()];
        let profiles = [before, after];
        (0..2).try_for_each(|side| selections[side].check(profiles[side]))?;
        let mut names = before.paired_names(after);
        for (side, names) in names.iter_mut().enumerate() {
            let [own, other] = [side, 1 - side].map(|it| selections[it].inside(profiles[side]));
            for (id, name) in names.iter_mut().enumerate().filter(|&(id, _)| own[id] || other[id]) {
                *name = if own[id] { "this one" } else { "the other one" }.into();
            }
        }
        Ok(Comparison { profiles, selections, names })
    }

    pub fn write(&self, format: Format, out: &mut dyn Write) -> Result<()> {
        let [before, after] = self.profiles;
        let [early, late] = &self.selections;
        match format {
            Format::Text => text::write(&Changes::of(self), self, out),
            Format::Json => json::write(&Changes::of(self), out),
            Format::Markdown => Ok(out.write_all(self.post_mortem()?.as_bytes())?),
            Format::Folded => folded::write(&self.paths(), out),
            Format::Svg => svg::write(&self.paths(), late, &self.title(), out),
            Format::Pprof => pprof::write(
                &[(before, early, -self.stack_scale(self.view())), (after, late, 1.0)],
                out,
            ),
            Format::Html => {
                let state = html::state_of(after, late).replace("tab=stacks", "tab=compare");
                self.write_page(&state, &self.post_mortem()?, out)
            }
            // The page has the later side already.
            Format::Ui => {
                let sides = self.excerpts();
                json::write_compact(&self.baseline(&sides), out)
            }
            Format::Kprof => {
                bail!(
                    "a comparison is no profile; write it as text, json, markdown, folded, pprof, svg or html, or cut each side with `kprof report --format kprof`"
                )
            }
        }
    }

    pub(super) fn write_page(&self, state: &str, ticket: &str, out: &mut dyn Write) -> Result<()> {
        let sides = self.excerpts();
        html::write([self.baseline(&sides), ui::Data::of(&sides[1])], state, ticket, out)
    }

    fn baseline<'b>(&self, sides: &'b [Excerpt; 2]) -> ui::Data<'b> {
        let verdicts = verdicts::of(self, &sides.each_ref().map(|it| it.findings.clone()));
        let mut data = ui::Data::of(&sides[0]);
        data.verdicts = verdicts.iter().map(|it| (it.victim.into(), it.to_string())).collect();
        data
    }

    fn title(&self) -> String {
        let [before, after] = self.profiles;
        format!("{}, against {}", self.selections[1].title(after), self.selections[0].title(before))
    }

    fn post_mortem(&self) -> Result<String> {
        let (changes, [before, after]) = (Changes::of(self), self.profiles);
        let told = changes.findings.iter().filter(|it| it.finding.severity > Severity::Info);
        let marked = |it: &changes::FindingChange| Finding {
            summary: format!("({}) {}", it.change, it.finding.summary),
            ..it.finding.clone()
        };
        let findings = Vec::from_iter(told.map(marked));
        let page = markdown::Page {
            title: self.title(),
            opening: verdicts::in_words(&changes.verdicts),
            findings: findings.iter().collect(),
            unseen: BTreeSet::from_iter(markdown::lacks(before).chain(markdown::lacks(after)))
                .into_iter()
                .collect(),
        };
        page.text()
    }

    /// Those that are new or still there.
    pub fn later_findings(&self) -> Vec<Finding> {
        Excerpt::of(self.profiles[1], &self.selections[1]).findings
    }

    fn view(&self) -> &View {
        &self.selections[0].view
    }

    /// For each workload of one side, whether the selection takes it in.
    fn selected(&self, side: usize) -> Vec<bool> {
        self.selections[side].inside(self.profiles[side])
    }

    pub(super) fn excerpts(&self) -> [Excerpt<'a>; 2] {
        [0, 1].map(|side| Excerpt::of(self.profiles[side], &self.selections[side]))
    }

    /// What makes a total of the first profile comparable with one of the second.
    fn time_scale(&self) -> f64 {
        let [before, after] = self.profiles.map(|profile| profile.duration_ns().max(1) as f64);
        after / before
    }

    /// The same for stacks, where CPU samples may also have been taken at different rates.
    fn stack_scale(&self, view: &View) -> f64 {
        let [before, after] = self.profiles.map(Profile::ns_per_sample);
        let rates = before.zip(after).map(|(before, after)| before / after);
        // A small difference is only noise in the two estimates.
        let rates = rates.filter(|ratio| *view == View::Cpu && !(0.8..1.25).contains(ratio));
        self.time_scale() * rates.unwrap_or(1.0)
    }

    fn paths(&self) -> Paths<'_> {
        self.paths_in(self.view())
    }

    fn paths_in(&self, view: &View) -> Paths<'_> {
        let mut paths = Paths::default();
        for side in 0..2 {
            let names: Vec<&str> = self.names[side].iter().map(String::as_str).collect();
            let selection = Selection { view: view.clone(), ..self.selections[side].clone() };
            paths.add(self.profiles[side], &selection, &names);
        }
        // Carrying each remainder on keeps the total, where rounding would lose every small stack.
        let (scale, mut carried) = (self.stack_scale(view), 0.0);
        for row in paths.rows.iter_mut().filter(|row| row.values[0] > 0) {
            let exact = row.values[0] as f64 * scale + carried;
            row.values[0] = exact.round() as u64;
            carried = exact - exact.round();
        }
        paths.rows.retain(|row| row.values != [0, 0]);
        paths
    }
}
