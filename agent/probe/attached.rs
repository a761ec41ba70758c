//! Gives each probe the best tier that the running kernel accepts.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail};
use libbpf_rs::Link;

use super::catalog::{self, COUNTER_SAMPLER, CPU_SAMPLER, HookSet, PROBES, Probe, Tier};
use super::event::Event;
use super::object::{self, Constants, Object};
use super::privileges;
use super::samplers::Sampler;
use super::skeleton::types::feature;
use super::trial::Trial;
use crate::profile::{Mode, ProbeState, counter};

/// Attaching patches the kernel and detaching waits for it, which holds up collection. So a probe
/// that wakes stays for this many times as long as both take, up to a limit.
const STAY: u32 = 50;
const LONGEST_STAY: Duration = Duration::from_secs(600);

/// Which probes to run, and how.
#[derive(Clone, Debug)]
pub struct Request {
    /// Empty for all that work. One that is named must attach.
    pub probes: Vec<String>,
    /// In addition to the hardware's defaults. Each must attach.
    pub counters: Vec<Event>,
    pub tier: Option<Tier>,
    pub frequency: u32,
}

fn essential() -> impl Iterator<Item = &'static str> {
    catalog::COMMON.into_iter().chain([catalog::SWEEP])
}

impl Request {
    /// All that its probes could use.
    pub fn programs(&self) -> BTreeSet<&'static str> {
        let hook_sets = PROBES.iter().flat_map(|probe| self.hook_sets(probe));
        hook_sets.flat_map(|hooks| hooks.programs()).chain(essential()).collect()
    }

    fn wants(&self, probe: &Probe) -> bool {
        self.probes.is_empty() || self.demands(probe)
    }

    fn demands(&self, probe: &Probe) -> bool {
        self.probes.iter().any(|name| name == probe.name)
            || (probe.name == "counters" && !self.counters.is_empty())
    }

    /// The tier that this probe is forced to: the one asked for, or its last if it has none so low.
    fn forced_tier(&self, probe: &Probe) -> Option<Tier> {
        let lowest = probe.hook_sets.last()?.tier;
        self.tier.filter(|_| probe.hook_sets[0].tier == Tier::Fentry).map(|tier| tier.min(lowest))
    }

    fn hook_sets(&self, probe: &'static Probe) -> impl Iterator<Item = &'static HookSet> + use<> {
        let (wanted, forced) = (self.wants(probe), self.forced_tier(probe));
        probe
            .hook_sets
            .iter()
            .filter(move |hooks| wanted && forced.is_none_or(|tier| hooks.tier == tier))
    }
}

/// The attached programs. Dropping it leaves nothing in the kernel.
pub struct Attached {
    links: BTreeMap<&'static str, Link>,
    pub cpu_sampler: Option<Sampler>,
    pub counters: Vec<Sampler>,
    pub object: Object,
    pub states: Vec<ProbeState>,
    /// Isolated CPUs that run no target. Attaching a hook would interrupt them.
    pub spared_cpus: BTreeSet<u32>,
    /// The hooks of each running probe.
    hook_sets: BTreeMap<&'static str, &'static HookSet>,
    /// The running probes whose costly hooks are detached for now.
    resting: BTreeSet<&'static str>,
    /// How long each probe last took to detach, and until when it stays once it is back.
    switches: BTreeMap<&'static str, (Duration, Instant)>,
    /// Why each program that could not be loaded was refused.
    refused: BTreeMap<&'static str, String>,
    /// Programs whose module is there and would not take them.
    failed: BTreeSet<&'static str>,
    request: Request,
}

impl Attached {
    pub fn start_all(request: &Request, constants: &Constants) -> Result<Self> {
        let (object, refused) = load(request, constants)?;
        let off = |probe: &Probe| ProbeState {
            name: probe.name.into(),
            mode: Mode::Off,
            reason: Some(ProbeState::NOT_CHOSEN.into()),
        };
        let mut attached = Attached {
            links: BTreeMap::new(),
            cpu_sampler: None,
            counters: Vec::new(),
            object,
            states: PROBES.iter().map(off).collect(),
            spared_cpus: constants.spared_cpus.clone(),
            hook_sets: BTreeMap::new(),
            resting: BTreeSet::new(),
            switches: BTreeMap::new(),
            refused,
            failed: BTreeSet::new(),
            request: request.clone(),
        };
        attached.object.update_control(|control| control.stack_budget = 1);
        for name in catalog::COMMON {
            // Without these, short-lived cgroups go unnamed and say so.
            let _ = attached.attach(name);
        }
        for probe in PROBES.iter().filter(|probe| request.wants(probe)) {
            let must_attach = request.demands(probe) || request.forced_tier(probe).is_some();
            if let (Err(reason), true) = (attached.start(probe), must_attach) {
                bail!("the {} probe cannot attach: {reason}; see kprof doctor", probe.name);
            }
        }
        attached.follow_modules();
        Ok(attached)
    }

    pub fn hooks_of(&self, probe: &str) -> Option<&'static HookSet> {
        self.hook_sets.get(probe).copied()
    }

    /// In the catalog's order.
    pub fn running(&self) -> impl Iterator<Item = (&'static Probe, &'static HookSet)> {
        PROBES.iter().filter_map(|probe| Some((probe, self.hooks_of(probe.name)?)))
    }

    pub fn is_attached(&self, program: &str) -> bool {
        self.links.contains_key(program)
    }

    /// Attaches a probe at its best tier, or says why none worked.
    pub fn start(&mut self, probe: &'static Probe) -> Result<(), String> {
        let mut notes: Vec<String> = Vec::new();
        if let Some(tier) = self.request.forced_tier(probe).filter(|&tier| tier != Tier::Fentry) {
            notes.push(format!("--tier forces {tier:?}").to_lowercase());
        }
        for hooks in self.request.hook_sets(probe) {
            match self.attach_set(hooks) {
                Ok(lacking) => {
                    self.hook_sets.insert(probe.name, hooks);
                    self.object.set_feature(feature(probe.feature), true);
                    // The same hooks under older names are no worse.
                    if hooks.tier == probe.hook_sets[0].tier && hooks.lacks.is_none() {
                        notes.clear();
                    }
                    notes.extend(lacking);
                    self.set_state(probe.name, hooks.mode, &notes);
                    return Ok(());
                }
                Err(error) => {
                    notes.push(format!("{error:#}"));
                    notes.dedup();
                    self.detach_unneeded();
                }
            }
        }
        self.set_state(probe.name, Mode::Off, &notes);
        Err(notes.join("; "))
    }

    pub fn stop(&mut self, probe: &Probe, reason: String) {
        self.hook_sets.remove(probe.name);
        self.resting.remove(probe.name);
        self.object.set_feature(feature(probe.feature), false);
        if probe.name == "counters" {
            self.counters.clear();
        }
        self.detach_unneeded();
        self.set_state(probe.name, Mode::Off, &[reason]);
    }

    pub fn resting(&self) -> &BTreeSet<&'static str> {
        &self.resting
    }

    /// Detaches the costly hooks of these probes, or brings them back.
    pub fn set_resting(&mut self, names: &[&str], rests: bool) {
        let began = Instant::now();
        let changes = |(probe, hooks): &(&Probe, &HookSet)| {
            names.contains(&probe.name)
                && hooks.at_rest.is_some()
                && self.resting.contains(probe.name) != rests
                && (!rests || self.switches.get(probe.name).is_none_or(|it| it.1 <= began))
        };
        let changing: Vec<_> = self.running().filter(changes).collect();
        for &(probe, hooks) in &changing {
            if rests {
                self.resting.insert(probe.name);
                if !hooks.at_rest.unwrap_or_default().iter().any(|it| hooks.required.contains(it)) {
                    self.object.set_feature(feature(probe.feature), false);
                }
            } else if let Err(error) = self.attach_set(hooks) {
                self.stop(probe, format!("it could not attach again: {error:#}"));
            } else {
                self.resting.remove(probe.name);
                self.object.set_feature(feature(probe.feature), true);
            }
        }
        if !changing.is_empty() {
            self.detach_unneeded();
            self.follow_modules();
        }
        let took = began.elapsed();
        for (probe, _) in changing {
            let (detaching, stays_until) = self.switches.entry(probe.name).or_insert((took, began));
            match rests {
                true => *detaching = took,
                false => *stays_until = began + (STAY * (took + *detaching)).min(LONGEST_STAY),
            }
        }
    }

    /// Attaches the programs of the filesystems that the kernel has by now.
    pub fn follow_modules(&mut self) {
        let wanted = self
            .running()
            .filter(|(probe, _)| !self.resting.contains(probe.name))
            .flat_map(|(probe, hooks)| hooks.in_modules.iter().map(move |it| (probe, it)));
        for (probe, &(module, programs)) in wanted.collect::<Vec<_>>() {
            let is_settled = |name: &&str| self.is_attached(name) || self.failed.contains(name);
            if programs.iter().any(is_settled) || !Path::new("/proc/fs").join(module).exists() {
                continue;
            }
            if let Err(error) = self.attach_all(programs) {
                self.failed.extend(programs);
                let state = self.states.iter_mut().find(|state| state.name == probe.name);
                let note = format!("what fills the log of {module} is not seen: {error:#}");
                state.into_iter().for_each(|state| state.reason = Some(note.clone()));
            }
        }
    }

    /// Attaches or detaches a probe's costly programs. Returns whether they are attached now.
    pub fn set_on_demand(&mut self, probe: &str, wanted: bool) -> bool {
        self.hooks_of(probe).is_some_and(|hooks| self.set_programs(hooks.on_demand, wanted))
    }

    /// The same for some of them.
    pub fn set_programs(&mut self, programs: &[&'static str], wanted: bool) -> bool {
        if wanted && self.spared_cpus.is_empty() && self.attach_all(programs).is_ok() {
            return true;
        }
        self.links.retain(|name, _| !programs.contains(name));
        false
    }

    pub fn link(&self, program: &str) -> Option<&Link> {
        self.links.get(program)
    }

    fn set_state(&mut self, name: &str, mode: Mode, notes: &[String]) {
        if let Some(state) = self.states.iter_mut().find(|state| state.name == name) {
            state.mode = mode;
            state.reason = (!notes.is_empty()).then(|| notes.join("; "));
        }
    }

    /// Returns what these hooks lack.
    fn attach_set(&mut self, hooks: &HookSet) -> Result<Vec<String>> {
        let mut lacking: Vec<String> = hooks.lacks.map(Into::into).into_iter().collect();
        match hooks.required {
            [CPU_SAMPLER] => {
                self.cpu_sampler =
                    Some(self.sampler(CPU_SAMPLER, &Event::parse("cpu-clock")?, 0)?);
            }
            [COUNTER_SAMPLER] => lacking.extend(self.start_counters()?),
            // With nothing else to show that it works, try what it will need later.
            [] => self.attach_all(hooks.on_demand)?,
            required => self.attach_all(required)?,
        }
        for extra in hooks.extras {
            if self.attach_all(extra.programs).is_err() {
                self.links.retain(|name, _| !extra.programs.contains(name));
                lacking.extend(extra.without.map(Into::into));
            }
        }
        Ok(lacking)
    }

    fn sampler(&self, program: &'static str, event: &Event, cookie: u64) -> Result<Sampler> {
        self.check_loaded(program)?;
        Sampler::start(
            &self.object,
            program,
            event,
            self.request.frequency,
            cookie,
            &self.spared_cpus,
        )
    }

    /// Returns why the default hardware events are missing, if they are.
    fn start_counters(&mut self) -> Result<Option<String>> {
        let defaults =
            [counter::CYCLES, counter::INSTRUCTIONS, counter::BRANCHES, counter::BRANCH_MISSES];
        let defaults = defaults.into_iter().map(Event::parse).collect::<Result<Vec<_>>>()?;
        let named = self.request.counters.clone();
        let mut missing = None;
        for (index, event) in named.iter().chain(&defaults).enumerate() {
            if self.counters.iter().any(|running| running.event.name == event.name) {
                continue;
            }
            match self.sampler(COUNTER_SAMPLER, event, self.counters.len() as u64) {
                Ok(sampler) => self.counters.push(sampler),
                Err(error) if index < named.len() => return Err(error),
                Err(error) => missing = missing.or(Some(format!("{error:#}"))),
            }
        }
        match missing {
            Some(reason) if self.counters.is_empty() => Err(anyhow!(reason)),
            missing => Ok(missing),
        }
    }

    fn check_loaded(&self, program: &str) -> Result<()> {
        self.refused.get(program).map_or(Ok(()), |reason| Err(anyhow!("{reason}")))
    }

    fn attach(&mut self, program: &'static str) -> Result<()> {
        self.check_loaded(program)?;
        if !self.links.contains_key(program) {
            self.links.insert(program, self.object.attach(program)?);
        }
        Ok(())
    }

    fn attach_all(&mut self, programs: &[&'static str]) -> Result<()> {
        programs.iter().try_for_each(|program| self.attach(program))
    }

    fn detach_unneeded(&mut self) {
        let mut needed = BTreeSet::from(catalog::COMMON);
        for (probe, hooks) in &self.hook_sets {
            match hooks.at_rest.filter(|_| self.resting.contains(probe)) {
                Some(cheap) => needed.extend(cheap.iter().chain(hooks.on_demand)),
                None => needed.extend(hooks.programs()),
            }
        }
        self.links.retain(|name, _| needed.contains(name));
    }
}

/// Loads every program that a wanted probe could use and the kernel accepts.
fn load(
    request: &Request,
    constants: &Constants,
) -> Result<(Object, BTreeMap<&'static str, String>)> {
    let mut programs = request.programs();
    let mut refused = BTreeMap::new();

    let (sections, trial) = (object::sections()?, Trial::new());
    for &name in &programs {
        let section = sections.get(name).with_context(|| format!("no program is called {name}"))?;
        if let Err(reason) = trial.check(section) {
            refused.insert(name, reason);
        }
    }
    drop(trial);
    programs.retain(|name| !refused.contains_key(name));
    if let Ok(object) = Object::load(&programs, constants) {
        return Ok((object, refused));
    }

    // With neither of these, the little that would load is no recording.
    if let Some(error) = [catalog::CPU_SAMPLER, "sched_switched"]
        .iter()
        .map(|&it| Object::load(&[it].into(), constants).err())
        .reduce(Option::and)
        .flatten()
    {
        bail!(
            "the kernel refused kprof's basic programs ({error:#}); {}",
            privileges::bpf_refusal()
        );
    }
    find_refused(&Vec::from_iter(programs.iter().copied()), constants, &mut refused);
    programs.retain(|name| !refused.contains_key(name));
    Ok((Object::load(&programs, constants).context("cannot load the BPF programs")?, refused))
}

/// Halves the set until the programs that do not load stand alone.
fn find_refused(
    programs: &[&'static str],
    constants: &Constants,
    refused: &mut BTreeMap<&'static str, String>,
) {
    let Err(error) = Object::load(&programs.iter().copied().collect(), constants) else { return };
    match programs {
        [] => {}
        [name] => {
            let advice = "KPROF_LIBBPF_LOG=1 shows why";
            refused
                .insert(name, format!("the kernel refused the program {name} ({error}; {advice})"));
        }
        _ => {
            let (first, second) = programs.split_at(programs.len() / 2);
            find_refused(first, constants, refused);
            find_refused(second, constants, refused);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_catalog_and_the_object_name_the_same_programs() {
        let hook_sets = PROBES.iter().flat_map(|probe| probe.hook_sets);
        let listed =
            hook_sets.flat_map(HookSet::programs).chain(catalog::COMMON).chain([catalog::SWEEP]);
        let compiled = object::sections().unwrap();
        assert_eq!(listed.collect::<BTreeSet<_>>(), compiled.keys().map(String::as_str).collect());
    }
}
