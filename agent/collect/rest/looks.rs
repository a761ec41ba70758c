//! When a close look begins and ends. It counts slices, and reads no clock.

use std::collections::{BTreeMap, BTreeSet};

use super::signal::{Group, Levels, Signal};

/// A look outlasts its signal, since attaching patches the kernel's code: by twice as long as that
/// lasted, up to this many slices.
const LINGER: u32 = 10;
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
    /// Takes a slice's levels, and returns the groups that are wanted for the next.
    pub fn advance(&mut self, levels: &Levels) -> BTreeSet<Group> {
        let level_of = |signal: &Signal| levels.get(signal).copied().unwrap_or(0.0);
        self.usual.retain(|signal, usual| {
            usual.age += 1;
            usual.low = if level_of(signal) < usual.level / 4.0 { usual.low + 1 } else { 0 };
            usual.age < USUAL_LASTS && usual.low < USUAL_FADES
        });
        for (signal, look) in &mut self.open {
            look.slices += 1;
            look.sum += level_of(signal);
            look.quiet =
                if level_of(signal) < signal.rule().threshold { look.quiet + 1 } else { 0 };
            look.loud += u32::from(look.quiet == 0);
        }
        self.open.retain(|_, look| look.quiet < LINGER.min(2 + 2 * look.loud));
        for (&signal, &level) in levels {
            let usual = self.usual.get(&signal).map_or(0.0, |it| it.level);
            if level >= signal.rule().threshold + RISE * usual {
                self.open.entry(signal).or_default();
            }
        }
        let harmed = self.groups(|signal| signal.rule().patience.is_none());
        self.open.retain(|&signal, look| {
            let rule = signal.rule();
            if rule.patience.is_none_or(|patience| look.slices < patience) {
                return true;
            }
            // What is seen during an incident must not hide the next.
            if !rule.wakes.iter().any(|group| harmed.contains(group)) {
                let level = look.sum / f64::from(look.slices);
                self.usual.insert(signal, Usual { level, age: 0, low: 0 });
            }
            false
        });
        self.groups(|_| true)
    }

    fn groups(&self, counts: impl Fn(&Signal) -> bool) -> BTreeSet<Group> {
        self.open.keys().filter(|it| counts(it)).flat_map(|it| it.rule().wakes).copied().collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::profile::DeviceNumber;
    use crate::raw::CgroupId;

    const DISK: Signal = Signal::DiskInUse(DeviceNumber(1));
    const SHARED: Signal = Signal::DiskContended(DeviceNumber(1));

    /// After how many of these slices the hooks are wanted.
    fn awake(looks: &mut Looks, slices: usize, levels: &[(Signal, f64)]) -> usize {
        let levels = Levels::from_iter(levels.iter().copied());
        (0..slices).filter(|_| looks.advance(&levels).contains(&Group::Waits)).count()
    }

    #[test]
    fn harm_keeps_the_hooks_until_well_after_it_ends() {
        let (mut looks, lock) = (Looks::default(), Signal::Locked(CgroupId(2)));
        assert_eq!(awake(&mut looks, 100, &[(lock, 0.01)]), 0);
        assert_eq!(awake(&mut looks, 1000, &[(lock, 0.5)]), 1000);
        assert_eq!(awake(&mut looks, 100, &[]), LINGER as usize - 1);
        assert_eq!(awake(&mut looks, 1, &[(lock, 0.5)]) + awake(&mut looks, 100, &[]), 2);
    }

    #[test]
    fn a_harmless_load_gets_a_glance_now_and_then_and_hides_no_newcomer() {
        let mut looks = Looks::default();
        assert_eq!(awake(&mut looks, 1000, &[(DISK, 0.9)]), 4);
        assert_eq!(awake(&mut looks, 1, &[(DISK, 1.9)]), 1);
    }

    #[test]
    fn an_incident_does_not_become_the_usual() {
        let mut looks = Looks::default();
        awake(&mut looks, 20, &[(DISK, 30.0), (SHARED, 1.0)]);
        awake(&mut looks, 20, &[]);
        assert_eq!(awake(&mut looks, 1, &[(DISK, 20.0)]), 1);
    }
}
