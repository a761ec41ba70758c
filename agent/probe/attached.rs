//! Gives each probe the best tier that the running kernel accepts, and attaches what a plan says.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use anyhow::{Result, anyhow, bail};
use libbpf_rs::Link;

use super::catalog::{self, COUNTER_SAMPLER, CPU_SAMPLER, HookSet, Tier};
use super::event::Event;
use super::load::load;
use super::object::{Constants, Object};
use super::request::Request;
use super::samplers::Sampler;
use super::skeleton::types::feature;
use crate::control::{Hooks, Plan};
use crate::profile::{Mode, Probe, ProbeState, counter};

/// The attached programs. Dropping it leaves nothing in the kernel.
pub struct Attached {
    links: BTreeMap<&'static str, Link>,
    pub cpu_sampler: Option<Sampler>,
    pub counters: Vec<Sampler>,
    pub object: Object,
    /// Isolated CPUs that run no target. Attaching a hook would interrupt them.
    pub spared_cpus: BTreeSet<u32>,
    /// What each probe that works was given, and what there is to say of each probe.
    hook_sets: BTreeMap<Probe, &'static HookSet>,
    notes: BTreeMap<Probe, Vec<String>>,
    plan: Plan,
    /// Why each program that could not be loaded was refused.
    refused: BTreeMap<&'static str, String>,
    /// Optional programs that would not attach.
    failed: BTreeSet<&'static str>,
    request: Request,
}

impl Attached {
    /// Tries every hook. None does anything before the first plan.
    pub fn start_all(request: &Request, constants: &Constants) -> Result<Self> {
        let (object, refused) = load(request, constants)?;
        let (links, counters, hook_sets, notes, plan, failed) = Default::default();
        let mut attached = Attached {
            links,
            cpu_sampler: None,
            counters,
            object,
            spared_cpus: constants.spared_cpus.clone(),
            hook_sets,
            notes,
            plan,
            refused,
            failed,
            request: request.clone(),
        };
        attached.object.update_control(|control| control.stack_budget = 1);
        for name in catalog::COMMON {
            // Without these, short-lived cgroups go unnamed and say so.
            let _ = attached.attach(name);
        }
        for probe in Probe::all().filter(|&probe| request.wants(probe)) {
            let notes = attached.choose_tier(probe);
            let must_attach = request.demands(probe) || request.forced_tier(probe).is_some();
            if must_attach && !attached.runs(probe) {
                let (name, reason) = (probe.name(), notes.join("; "));
                bail!("the {name} probe cannot attach: {reason}; see kprof doctor");
            }
            attached.notes.insert(probe, notes);
        }
        Ok(attached)
    }

    /// Whether it works and is not shed. It may be at rest.
    pub fn runs(&self, probe: Probe) -> bool {
        self.hook_sets.contains_key(&probe) && !self.plan.shed.contains_key(&probe)
    }

    pub fn is_awake(&self, probe: Probe) -> bool {
        self.runs(probe) && (self.hook_sets[&probe].at_rest.is_none() || self.plan.wakes(probe))
    }

    pub fn resting(&self) -> Vec<Probe> {
        Probe::all().filter(|&it| self.runs(it) && !self.is_awake(it)).collect()
    }

    pub fn shed(&self) -> Vec<Probe> {
        self.plan.shed.keys().copied().filter(|it| self.hook_sets.contains_key(it)).collect()
    }

    pub fn states(&self) -> Vec<ProbeState> {
        let state = |probe: Probe| {
            let hooks = self.hook_sets.get(&probe);
            let shed = hooks.and(self.plan.shed.get(&probe)).cloned();
            let notes =
                self.notes.get(&probe).map_or(ProbeState::NOT_CHOSEN.into(), |it| it.join("; "));
            ProbeState {
                name: probe.name().into(),
                mode: hooks.filter(|_| shed.is_none()).map_or(Mode::Off, |it| it.mode),
                reason: shed.or(Some(notes).filter(|it| !it.is_empty())),
            }
        };
        Probe::all().map(state).collect()
    }

    pub fn is_attached(&self, program: &str) -> bool {
        self.links.contains_key(program) || program == CPU_SAMPLER && self.cpu_sampler.is_some()
    }

    pub fn link(&self, program: &str) -> Option<&Link> {
        self.links.get(program)
    }

    /// A program that probes share counts for the first of them, whose work it mostly does.
    pub fn payer_of(&self, program: &str) -> Probe {
        Probe::all().find(|&it| self.programs_of(it).contains(&program)).unwrap_or(Probe::Cpu)
    }

    pub fn follow(&mut self, plan: &Plan) {
        self.plan = plan.clone();
        for probe in Probe::all() {
            if let Err(error) = self.attach_planned(probe) {
                self.hook_sets.remove(&probe);
                self.notes.insert(probe, vec![format!("it could not attach again: {error:#}")]);
            }
        }
        let needed: BTreeSet<_> = Probe::all().flat_map(|it| self.programs_of(it)).collect();
        let is_kept = |name: &str| needed.contains(name) || catalog::COMMON.contains(&name);
        // Before they are detached, so that none acts on what another has stopped following.
        let features = self.features(is_kept);
        self.object.update_control(|control| {
            control.features = features;
            control.tight_tables = plan.tight_tables.iter().map(|&it| 1 << it as u32).sum();
            control.sample_stride = plan.rates.sample_stride;
            control.calm_stride = plan.rates.calm_stride;
            control.stack_budget = plan.rates.stack_budget;
        });
        self.links.retain(|name, _| is_kept(name));
    }

    /// What the plan has of one probe. That includes the hooks of modules that are not there.
    fn programs_of(&self, probe: Probe) -> Vec<&'static str> {
        let Some(hooks) = self.hook_sets.get(&probe).filter(|_| self.runs(probe)) else {
            return Vec::new();
        };
        let on_demand = Vec::from_iter(hooks.demanded(|_| true));
        let mut programs = match hooks.at_rest.filter(|_| !self.is_awake(probe)) {
            Some(cheap) => cheap.to_vec(),
            None => hooks.programs().filter(|it| !on_demand.contains(it)).collect(),
        };
        programs.extend(hooks.demanded(|it| self.plan.hooks.contains(&it)));
        programs.retain(|it| !self.failed.contains(it));
        programs
    }

    fn attach_planned(&mut self, probe: Probe) -> Result<()> {
        let Some(&hooks) = self.hook_sets.get(&probe) else { return Ok(()) };
        if probe == Probe::Counters && !self.runs(probe) {
            self.counters.clear();
        } else if probe == Probe::Counters && self.counters.is_empty() {
            self.start_counters()?;
        }
        for program in self.programs_of(probe) {
            let module = hooks.in_modules.iter().find(|it| it.1.contains(&program)).map(|it| it.0);
            let is_there = |module| Path::new("/proc/fs").join(module).exists();
            if [CPU_SAMPLER, COUNTER_SAMPLER].contains(&program)
                || self.is_attached(program)
                || !module.is_none_or(is_there)
            {
                continue;
            }
            let Err(error) = self.attach(program) else { continue };
            if hooks.required.contains(&program) {
                return Err(error);
            }
            self.failed.insert(program);
            let note =
                module.map(|it| format!("what fills the log of {it} is not seen: {error:#}"));
            self.notes.entry(probe).or_default().extend(note);
        }
        Ok(())
    }

    fn features(&self, is_kept: impl Fn(&str) -> bool) -> u32 {
        let has = |program| self.is_attached(program) && is_kept(program);
        let is_planned = |hooks| self.plan.hooks.contains(&hooks);
        let samples_waits =
            self.hook_sets.contains_key(&Probe::Sched) && !self.is_awake(Probe::Sched);
        let shared = [
            (feature::FEATURE_SAMPLED_WAITS, samples_waits),
            (feature::FEATURE_SAMPLED_SPINS, !is_planned(Hooks::Spins)),
            (feature::FEATURE_SLEEPS, is_planned(Hooks::Sleeps) && has("sched_switched")),
            (feature::FEATURE_ANSWERS, is_planned(Hooks::Sleeps) && self.runs(Probe::Daemon)),
            (feature::FEATURE_UNREAD, self.runs(Probe::Daemon)),
            (feature::FEATURE_QUEUES, self.runs(Probe::Network)),
            (feature::FEATURE_WORKERS, has("work_ended")),
            (feature::FEATURE_LOOKUP_TIMING, has("d_rcu_fexit") || has("d_rcu_kret")),
        ];
        let own = self.hook_sets.iter().map(|(&probe, hooks)| {
            let goes_on =
                hooks.at_rest.unwrap_or_default().iter().any(|it| hooks.required.contains(it));
            (
                feature(catalog::about(probe).feature),
                self.is_awake(probe) || self.runs(probe) && goes_on,
            )
        });
        own.chain(shared).filter(|it| it.1).fold(0, |all, (feature(bit), _)| all | bit)
    }

    /// Returns what its tier lacks, or why none worked.
    fn choose_tier(&mut self, probe: Probe) -> Vec<String> {
        let mut notes: Vec<String> = Vec::new();
        if let Some(tier) = self.request.forced_tier(probe).filter(|&tier| tier != Tier::Fentry) {
            notes.push(format!("--tier forces {tier:?}").to_lowercase());
        }
        for hooks in self.request.hook_sets(probe) {
            match self.try_set(hooks) {
                Ok(lacking) => {
                    self.hook_sets.insert(probe, hooks);
                    // The same hooks under older names are no worse.
                    let best = catalog::about(probe).hook_sets[0].tier;
                    notes.retain(|_| hooks.tier != best || hooks.lacks.is_some());
                    notes.extend(lacking);
                    break;
                }
                Err(error) => notes.push(format!("{error:#}")),
            }
        }
        notes.dedup();
        notes
    }

    /// Returns what these hooks lack.
    fn try_set(&mut self, hooks: &HookSet) -> Result<Vec<String>> {
        let mut lacking: Vec<String> = hooks.lacks.map(Into::into).into_iter().collect();
        match hooks.required {
            [CPU_SAMPLER] => {
                self.cpu_sampler =
                    Some(self.sampler(CPU_SAMPLER, &Event::parse("cpu-clock")?, 0)?);
            }
            [COUNTER_SAMPLER] => lacking.extend(self.start_counters()?),
            // With nothing else to show that it works, try what it will need later.
            [] => self.attach_all(&Vec::from_iter(hooks.demanded(|_| true)))?,
            required => self.attach_all(required)?,
        }
        for extra in hooks.extras {
            if self.attach_all(extra.programs).is_err() {
                self.failed.extend(extra.programs);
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
}
