//! Stacks as lists of function names, each under its workload and process.

use std::collections::hash_map::Entry;

use rustc_hash::FxHashMap;

use super::Selection;
use crate::profile::{Frame, FrameKind, Profile};

const BRIEF_CHARS: usize = 100;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, serde::Serialize)]
pub struct Label<'a> {
    pub name: &'a str,
    #[serde(rename = "kernel")]
    pub is_kernel: bool,
}

impl<'a> Label<'a> {
    pub fn of(frame: &'a Frame) -> Self {
        Label { name: &frame.name, is_kernel: frame.kind == FrameKind::Kernel }
    }

    /// For a line of text: templates and closures can make a name run to hundreds of characters.
    pub fn brief(self) -> String {
        match self.name.char_indices().nth(BRIEF_CHARS) {
            Some((cut, _)) => {
                Label { name: &format!("{}…", &self.name[..cut]), ..self }.to_string()
            }
            None => self.to_string(),
        }
    }

    fn plain(name: &'a str) -> Self {
        Label { name, is_kernel: false }
    }
}

impl std::fmt::Display for Label<'_> {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(out, "{}{}", self.name, if self.is_kernel { " [k]" } else { "" })
    }
}

/// Numbers the distinct labels, so that frames which differ only in their line become one.
#[derive(Default)]
pub struct Labels<'a> {
    pub list: Vec<Label<'a>>,
    index: FxHashMap<Label<'a>, u32>,
}

impl<'a> Labels<'a> {
    fn add(&mut self, label: Label<'a>) -> u32 {
        *self.index.entry(label).or_insert_with(|| {
            self.list.push(label);
            self.list.len() as u32 - 1
        })
    }

    /// The label of each frame of the profile.
    pub fn add_frames(&mut self, profile: &'a Profile) -> Vec<u32> {
        self.index.reserve(profile.frames.len());
        profile.frames.iter().map(|frame| self.add(Label::of(frame))).collect()
    }
}

pub struct Path {
    /// The workload, the process, then the frames from the root.
    pub labels: Vec<u32>,
    /// One for each of the profiles.
    pub values: [u64; 2],
}

#[derive(Default)]
pub struct Paths<'a> {
    pub labels: Labels<'a>,
    pub rows: Vec<Path>,
    /// How many profiles were added: two in a comparison.
    pub sides: usize,
    index: FxHashMap<Vec<u32>, usize>,
}

impl<'a> Paths<'a> {
    pub fn of(profile: &'a Profile, selection: &Selection) -> Self {
        let names = profile.workloads.iter().map(|workload| workload.identity.name.as_str());
        let mut paths = Paths::default();
        paths.add(profile, selection, &names.collect::<Vec<_>>());
        paths
    }

    /// Adds a profile as the next side, with these names for its workloads.
    pub fn add(&mut self, profile: &'a Profile, selection: &Selection, names: &[&'a str]) {
        let frames = self.labels.add_frames(profile);
        for sample in selection.samples(profile).filter(|sample| sample.value > 0) {
            let origin = &sample.origin;
            let roots = [names[origin.workload as usize], &origin.process];
            let roots = roots.map(|name| self.labels.add(Label::plain(name)));
            let stack = profile.stacks[origin.stack as usize].iter();
            let labels = roots.into_iter().chain(stack.map(|&frame| frames[frame as usize]));
            let row = match self.index.entry(labels.collect()) {
                Entry::Occupied(known) => *known.get(),
                Entry::Vacant(new) => {
                    self.rows.push(Path { labels: new.key().clone(), values: [0; 2] });
                    *new.insert(self.rows.len() - 1)
                }
            };
            let value = &mut self.rows[row].values[self.sides];
            *value = value.saturating_add(sample.value);
        }
        self.sides += 1;
    }

    pub fn label(&self, id: u32) -> Label<'a> {
        self.labels.list[id as usize]
    }
}
