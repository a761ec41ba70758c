//! One interval as a table of workloads.

use std::io::Write;

use anyhow::Result;

use crate::export::{columns, provenance};
use crate::finding::{self, Finding, Outlook};
use crate::profile::{Losses, Mode, Profile, Resource, WorkloadId};
use crate::text::{count, duration, percent, printable};

const PLAIN_ROWS: usize = 20;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Column {
    Name,
    Cpu,
    #[default]
    Lost,
    On(Resource),
    Denied,
    Caused,
    Culprit,
}

impl Column {
    pub fn title(self) -> String {
        match self {
            Column::Name => "WORKLOAD".into(),
            Column::Cpu => "RAN".into(),
            Column::Lost => "LOST".into(),
            Column::On(resource) => resource.name().to_uppercase(),
            Column::Denied => "DENIED".into(),
            Column::Caused => "CAUSED".into(),
            Column::Culprit => "TOP CULPRIT".into(),
        }
    }

    pub fn is_text(self) -> bool {
        matches!(self, Column::Name | Column::Culprit)
    }
}

#[derive(Default)]
pub struct Board {
    pub profile: Profile,
    pub findings: Vec<Finding>,
    losses: Vec<Losses>,
}

impl Board {
    pub fn of(profile: Profile) -> Board {
        Board { findings: finding::occurrences(&profile), losses: Losses::of(&profile), profile }
    }

    pub fn outlook(&self) -> Outlook {
        Outlook::of(&self.profile, &self.findings, (0..).zip(&self.losses))
    }

    /// The resources on which anything was lost, dearest first.
    pub fn resources(&self) -> Vec<Resource> {
        let lost = |resource: &Resource| {
            crate::profile::total(
                self.losses.iter().flat_map(|it| it.by_resource.get(resource)).copied(),
            )
        };
        let mut resources: Vec<_> =
            Resource::ALL.iter().copied().filter(|it| lost(it) > 0).collect();
        resources.sort_by_cached_key(|resource| std::cmp::Reverse(lost(resource)));
        resources
    }

    /// The columns, with these resources in their usual order.
    pub fn columns(&self, resources: &[Resource]) -> Vec<Column> {
        let resources = Resource::ALL.iter().copied().filter(|it| resources.contains(it));
        let first = [Column::Name, Column::Cpu, Column::Lost].into_iter();
        let denied = self.profile.denials.iter().any(|it| it.events > 0).then_some(Column::Denied);
        first
            .chain(resources.map(Column::On))
            .chain(denied)
            .chain([Column::Caused, Column::Culprit])
            .collect()
    }

    /// The targets and their culprits: largest first, or from A to Z.
    pub fn rows(&self, order: Column) -> Vec<WorkloadId> {
        let mut ids: Vec<WorkloadId> = self.profile.workload_ids().collect();
        ids.retain(|&id| {
            self.profile.workload(id).selected || self.losses[id as usize].is_culprit()
        });
        ids.sort_by_cached_key(|&id| {
            let text = order.is_text().then(|| self.cell(id, order));
            let sizes = [order, Column::Denied, Column::Cpu].map(|column| self.ns(id, column));
            (text.as_deref() == Some(""), text, std::cmp::Reverse(sizes))
        });
        ids
    }

    /// A count for `Denied`.
    fn ns(&self, id: WorkloadId, column: Column) -> Option<u64> {
        let losses = &self.losses[id as usize];
        let is_watched = || Resource::ALL.iter().any(|&it| self.profile.measures(it));
        match column {
            Column::Cpu => self.profile.cpu_ns(id),
            Column::Lost => {
                (self.profile.workload(id).selected && is_watched()).then(|| losses.lost_ns())
            }
            Column::On(resource) => losses.on(&self.profile, id, resource),
            Column::Caused => is_watched().then_some(losses.caused_ns),
            Column::Denied => Some(losses.denied),
            Column::Name | Column::Culprit => None,
        }
    }

    /// Times are shares of the interval, so one thread that waits all the while loses 100%.
    pub fn cell(&self, id: WorkloadId, column: Column) -> String {
        let losses = &self.losses[id as usize];
        match column {
            Column::Name => self.profile.workload(id).identity.name.clone(),
            Column::Denied => count(losses.denied),
            Column::Culprit if losses.denied > 0 => {
                self.profile.culprit_name(id, losses.denier).into()
            }
            Column::Culprit => losses.worst_culprit().map_or(String::new(), |(culprit, lost)| {
                let share = percent(lost as f64 / losses.suffered_ns().max(1) as f64);
                format!("{} {share}", self.profile.culprit_name(id, culprit))
            }),
            _ => match self.ns(id, column) {
                None => "-".into(),
                Some(0) => "0".into(),
                Some(ns) if self.profile.per_second(ns) < 5e5 => "<0.1%".into(),
                Some(ns) => percent(self.profile.per_second(ns) / 1e9),
            },
        }
    }

    /// The probes that are off and the data that was dropped, if any.
    pub fn gaps(&self) -> String {
        let off = self.profile.probes.iter().filter(|probe| probe.mode == Mode::Off);
        let off: Vec<_> = off.map(|probe| probe.name.clone()).collect();
        let dropped = self.profile.dropped.iter().filter(|&(_, &lost)| lost > 0);
        let dropped = dropped.map(|(cause, &lost)| format!("{} {cause}", count(lost))).collect();
        let lists = [("off", off), ("dropped", dropped)].into_iter().filter(|it| !it.1.is_empty());
        lists.map(|(what, list)| format!("; {what}: {}", list.join(", "))).collect()
    }

    pub fn heading(&self) -> String {
        let (length, host) = (duration(self.profile.duration_ns()), &self.profile.host.name);
        format!("the last {length} on {host}, 100% is one thread{}", self.gaps())
    }

    pub fn write_plain(&self, out: &mut dyn Write) -> Result<()> {
        writeln!(out, "{}{}", provenance(&self.profile), self.gaps())?;
        for finding in &self.findings {
            writeln!(out, "{:<9} {}", finding.severity.name(), printable(&finding.summary))?;
            for line in crate::export::parties(finding) {
                writeln!(out, "{:<9} {}", "", printable(&line))?;
            }
        }
        let shown = self.columns(&self.resources());
        let heading =
            |it: &Column| format!("{}{}", if it.is_text() { "" } else { ">" }, it.title());
        let headings: Vec<String> = shown.iter().map(heading).collect();
        let ids = self.rows(Column::Lost);
        let rows = ids.iter().take(PLAIN_ROWS);
        let rows: Vec<_> =
            rows.map(|&id| shown.iter().map(|&it| self.cell(id, it)).collect()).collect();
        columns::write(out, &headings.iter().map(String::as_str).collect::<Vec<_>>(), &rows)?;
        if ids.len() > PLAIN_ROWS {
            writeln!(out, "  and {} more", ids.len() - PLAIN_ROWS)?;
        }
        Ok(writeln!(out)?)
    }
}
