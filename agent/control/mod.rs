//! The one controller: from signals and a budget to the set of hooks and their sampling rates.
//!
//! It reads no clock, file or kernel. All that it hears is in the raw window, so it can be replayed.

mod budget;
mod levels;
mod looks;
mod ration;
mod rules;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};

use strum::VariantArray;

use crate::profile::{Probe, Table};
use crate::raw::{Alert, Entry, Load, Policy, RawSlice, Setup, Signal};
use budget::Budget;
pub use budget::Rates;
use levels::{Levels, Reader};
use looks::Looks;
use ration::Ration;
pub use rules::Hooks;
use rules::Rule;

/// Look-ups are timed in one slice out of this many.
const LOOKUP_TIMING_CYCLE: u64 = 5;
/// Attaching patches the kernel and detaching waits for it, which holds up collection. So hooks
/// stay for this many times as long as both take, up to so many seconds.
const STAY: f64 = 50.0;
const LONGEST_STAY: f64 = 600.0;
/// Slices in which the budget leaves an incident its hooks.
const FIRST_SIGHT: u32 = 15;
/// Slices in which hooks that may rest again by themselves do not count against the budget. Past
/// it, no hint is followed for longer.
const GLANCE: u64 = 4;
/// Of one CPU. Hooks that take more must show harm in every slice.
const VERY_DEAR: f64 = 0.05;
/// Of all CPUs' time. In a recording, dispensable hooks that take more rest for so many seconds.
const DEAR: f64 = 0.004;
const EAGER_REST: f64 = 60.0;
/// A recording looks at a loss that is this many times smaller than the agent's.
const EAGER_GAIN: f64 = 3.0;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Plan {
    pub hooks: BTreeSet<Hooks>,
    /// With the reasons.
    pub shed: BTreeMap<Probe, String>,
    pub tight_tables: BTreeSet<Table>,
    pub rates: Rates,
}

impl Plan {
    pub fn wakes(&self, probe: Probe) -> bool {
        !self.shed.contains_key(&probe)
            && Hooks::of(probe).is_none_or(|it| self.hooks.contains(&it))
    }
}

pub struct Controller {
    setup: Setup,
    /// Seconds and slices so far.
    now: f64,
    slices: u64,
    reader: Reader,
    /// In this slice.
    raised: BTreeSet<Signal>,
    looks: Looks,
    queues: Ration,
    exchanges: Ration,
    budget: Budget,
    load: Load,
    /// Until when hooks stay for being slow to switch, and until when they rest for being dear.
    stays: BTreeMap<Hooks, f64>,
    too_dear: BTreeMap<Hooks, f64>,
    /// The slice from which each of the plan's hooks has been in it.
    since: BTreeMap<Hooks, u64>,
    /// Those that the last change attached, and the seconds that the last detaching took.
    woken: BTreeSet<Hooks>,
    detaching: f64,
    plan: Plan,
}

impl Controller {
    pub fn new(setup: Setup) -> Self {
        let (reader, raised, looks, budget, load, stays, too_dear, woken, plan) =
            Default::default();
        let mut controller = Controller {
            setup,
            now: 0.0,
            slices: 0,
            reader,
            raised,
            looks,
            queues: Ration::of_queues(),
            exchanges: Ration::of_exchanges(),
            budget,
            load,
            stays,
            too_dear,
            woken,
            since: BTreeMap::new(),
            detaching: 0.0,
            plan,
        };
        controller.decide();
        controller
    }

    pub fn plan(&self) -> &Plan {
        &self.plan
    }

    pub fn note(&self) -> Option<String> {
        self.budget.note(&self.setup)
    }

    pub fn hear(&mut self, alert: &Alert) {
        match alert {
            &Alert::Raised(signal) => {
                self.raised.insert(signal);
                self.looks.begin(signal);
            }
            Alert::Load(load) => {
                let spared = self.looks.for_harm(FIRST_SIGHT);
                let is_spared = |probe| Hooks::of(probe).is_some_and(|it| spared.contains(&it));
                let mut lasting = load.clone();
                lasting
                    .probes
                    .retain(|&probe, _| !Hooks::of(probe).is_some_and(|it| self.is_glance(it)));
                self.budget.enforce(&lasting, &self.setup, self.now, is_spared);
                self.load = load.clone();
            }
            &Alert::Switched(seconds) if self.woken.is_empty() => self.detaching = seconds,
            &Alert::Switched(seconds) => {
                let until = self.now + (STAY * (seconds + self.detaching)).min(LONGEST_STAY);
                self.stays.extend(self.woken.iter().map(|&it| (it, until)));
            }
            &Alert::Cpus(cpus) => self.setup.cpus = cpus,
        }
        self.decide();
    }

    /// It must have heard the slice's alerts. Returns what the slice before this one has now turned
    /// out to have lost.
    pub fn after_slice(&mut self, slice: &RawSlice) -> Vec<Entry> {
        let seconds = slice.time.duration_ns as f64 / 1e9;
        (self.now, self.slices) = (self.now + seconds, self.slices + 1);
        let (mut levels, late) = self.reader.read(slice, self.setup.frequency, &self.plan.hooks);
        levels.extend(std::mem::take(&mut self.raised).into_iter().map(|it| (it, 1.0)));
        if self.setup.policy == Policy::Eager {
            magnify(&mut levels);
        }
        let is_pressed = budget::is_exceeded(&self.load, &self.setup);
        let dear = BTreeSet::from_iter(
            self.plan.hooks.iter().copied().filter(|&it| self.load_of(it) > VERY_DEAR),
        );
        self.looks.advance(&levels, if is_pressed { GLANCE as u32 } else { u32::MAX }, &dear);

        let needed = self.needed();
        let rationed = Hooks::Queues.with_companions().filter(|it| !needed.contains(it));
        self.queues.advance(
            seconds,
            rationed.map(|it| self.load_of(it)).sum(),
            self.wants_queues(),
        );
        let is_needed = needed.contains(&Hooks::Exchanges);
        self.exchanges.advance(
            seconds,
            if is_needed { 0.0 } else { self.load_of(Hooks::Exchanges) },
            true,
        );
        self.stays.retain(|_, until| *until > self.now);
        self.too_dear.retain(|_, until| *until > self.now);
        for &hooks in &self.plan.hooks {
            if hooks.is_dispensable() && self.load_of(hooks) > DEAR * f64::from(self.setup.cpus) {
                self.too_dear.insert(hooks, self.now + EAGER_REST);
            }
        }
        self.decide();
        late
    }

    fn needed(&self) -> BTreeSet<Hooks> {
        self.looks.signals().flat_map(|it| Rule::of(it).needed()).collect()
    }

    fn wants_queues(&self) -> bool {
        self.looks.signals().any(|it| Rule::of(it).wants_queues)
    }

    fn is_glance(&self, hooks: Hooks) -> bool {
        let may_rest = match self.setup.policy {
            Policy::Fixed | Policy::Exact => false,
            Policy::Eager => hooks.is_dispensable(),
            Policy::Frugal => true,
        };
        // Only harm keeps them from going, but in a recording nothing rations the run queues.
        let will_go = !self.looks.for_harm(u32::MAX).contains(&hooks)
            && (self.setup.policy, hooks) != (Policy::Eager, Hooks::Queues);
        may_rest && (will_go || self.since.get(&hooks).is_some_and(|it| self.slices - it < GLANCE))
    }

    fn load_of(&self, hooks: Hooks) -> f64 {
        self.load.probes.iter().filter(|it| Hooks::of(*it.0) == Some(hooks)).map(|it| it.1).sum()
    }

    fn decide(&mut self) {
        let policy = self.setup.policy;
        let mut hooks = self.needed();
        let times_queues =
            if policy == Policy::Frugal { self.queues.allows() } else { self.wants_queues() };
        hooks.extend(Hooks::Queues.with_companions().filter(|_| times_queues));
        hooks.extend(Hooks::VARIANTS.iter().filter(|it| match policy {
            _ if it.is_on_demand() => false,
            Policy::Fixed | Policy::Exact => true,
            Policy::Eager => **it != Hooks::Packets && !self.too_dear.contains_key(it),
            Policy::Frugal => **it == Hooks::Exchanges && self.exchanges.allows(),
        }));
        hooks.extend(self.stays.keys().flat_map(|it| it.with_companions()));
        // To catch a flood from the first moment.
        hooks.extend([Hooks::Lookups, Hooks::NewDentries].iter().filter(|_| self.slices == 0));
        if hooks.contains(&Hooks::Lookups) && self.slices.is_multiple_of(LOOKUP_TIMING_CYCLE) {
            hooks.insert(Hooks::LookupTiming);
        }
        hooks.retain(|it| policy != Policy::Fixed || !it.is_on_demand());

        if hooks != self.plan.hooks {
            let woken = hooks.difference(&self.plan.hooks).copied();
            self.woken = woken.filter(|it| !it.is_on_demand() && self.slices > 0).collect();
        }
        self.since = hooks
            .iter()
            .map(|it| (*it, self.since.get(it).copied().unwrap_or(self.slices)))
            .collect();
        let tight = |signal| if let Signal::Tight(table) = signal { Some(table) } else { None };
        self.plan = Plan {
            hooks,
            shed: self.budget.shed(),
            tight_tables: self.looks.signals().filter_map(tight).collect(),
            rates: self.budget.rates(&self.setup),
        };
    }
}

fn magnify(levels: &mut Levels) {
    let of_queues = |it: &Signal| matches!(it, Signal::Crowded(_) | Signal::Throttled(_));
    levels.iter_mut().filter(|it| of_queues(it.0)).for_each(|it| *it.1 *= EAGER_GAIN);
}
