//! When a close look begins and ends. It counts slices.

use std::collections::{BTreeMap, BTreeSet};

use super::levels::Levels;
use super::rules::{Hooks, Rule};
use crate::raw::Signal;

/// A look outlasts its signal, since attaching patches the kernel's code: by twice as long as that
/// lasted, up to this many slices.
pub const LINGER: u32 = 10;
/// A level that proved harmless must be passed by this factor, and by the threshold on top.
const RISE: f64 = 1.5;
/// It is looked at again after this many slices, or forgotten after that many far below it.
const USUAL_LASTS: u32 = 600;
const USUAL_FADES: u32 = 60;

#[derive(Default)]
struct Look {
    slices: u32,
    sum: f64,
    quiet: u32,
    /// Slices after its first in which the signal was there.
    loud: u32,
}

struct Usual {
    level: f64,
    age: u32,
    low: u32,
}

#[derive(Default)]
pub struct Looks {
    open: BTreeMap<Signal, Look>,
    usual: BTreeMap<Signal, Usual>,
}

impl Looks {
    /// Begins one in the middle of a slice.
    pub fn begin(&mut self, signal: Signal) {
        self.open.entry(signal).or_default();
    }

    /// No hint is followed for more slices than `most_patience`, and with `dear` hooks no look lingers.
    pub fn advance(&mut self, levels: &Levels, most_patience: u32, dear: &BTreeSet<Hooks>) {
        let is_dear =
            |rule: &Rule| rule.linger.is_none() && rule.needs.iter().any(|it| dear.contains(it));
        let level_of = |signal: &Signal| levels.get(signal).copied().unwrap_or(0.0);
        self.usual.retain(|signal, usual| {
            usual.age += 1;
            usual.low = if level_of(signal) < usual.level / 4.0 { usual.low + 1 } else { 0 };
            usual.age < USUAL_LASTS && usual.low < USUAL_FADES
        });
        self.open.retain(|signal, look| {
            let (rule, level) = (Rule::of(*signal), level_of(signal));
            (look.slices, look.sum) = (look.slices.saturating_add(1), look.sum + level);
            look.quiet = if level < rule.threshold { look.quiet + 1 } else { 0 };
            look.loud = (look.loud + u32::from(look.quiet == 0)).min(LINGER);
            let linger =
                if is_dear(&rule) && look.slices > 1 { 1 } else { LINGER.min(2 + 2 * look.loud) };
            look.quiet < rule.linger.unwrap_or(linger)
        });
        for (&signal, &level) in levels {
            let usual = self.usual.get(&signal).map_or(0.0, |it| it.level);
            if level >= Rule::of(signal).threshold + RISE * usual {
                self.begin(signal);
            }
        }
        let harmed = self.for_harm(u32::MAX);
        self.open.retain(|&signal, look| {
            let rule = Rule::of(signal);
            let most_patience = if is_dear(&rule) { 1 } else { most_patience };
            if rule.patience.is_none_or(|patience| look.slices < patience.min(most_patience)) {
                return true;
            }
            // What is seen during an incident must not hide the next.
            if rule.needs.is_empty() || !rule.needs.iter().any(|it| harmed.contains(it)) {
                let level = look.sum / f64::from(look.slices);
                self.usual.insert(signal, Usual { level, age: 0, low: 0 });
            }
            false
        });
    }

    pub fn signals(&self) -> impl Iterator<Item = Signal> + Clone {
        self.open.keys().copied()
    }

    /// The hooks that are needed for a harm which is younger than this.
    pub fn for_harm(&self, slices: u32) -> BTreeSet<Hooks> {
        let young = self.open.iter().filter(|(_, look)| look.slices < slices);
        let harms = young.map(|(&signal, _)| Rule::of(signal)).filter(|it| it.patience.is_none());
        harms.flat_map(|it| it.needed()).collect()
    }
}
