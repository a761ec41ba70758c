//! Sets up a reproduced incident between real cgroups, and takes it down again.

mod cgroups;
mod player;
mod scenario;

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};
use tempfile::TempDir;

use crate::incidents::{Actor, jobs};
use cgroups::Cgroups;
use player::Player;
pub use player::Progress;
use scenario::{Role, Trouble};
pub use scenario::{SCENARIOS, Scenario};

const BYSTANDER: Role = Role("bystander", Actor::Hog);

/// Fields drop in order: the processes, then their files, then their cgroups.
pub struct Stage {
    victim: Option<Player>,
    others: Vec<Player>,
    directory: TempDir,
    cgroups: Cgroups,
    scenario: &'static Scenario,
    /// The victim has the first to itself.
    cpus: Vec<usize>,
}

impl Stage {
    /// Starts the victim, alone but for any bystander.
    pub fn set(
        scenario: &'static Scenario,
        parent: Option<&Path>,
        with_bystander: bool,
    ) -> Result<Stage> {
        let parent = parent.map_or_else(directory_on_disk, Into::into);
        let directory = tempfile::Builder::new().prefix("kprof-demo-").tempdir_in(&parent);
        let allowed = sched_getaffinity(None)?;
        let mut stage = Stage {
            victim: None,
            others: Vec::new(),
            directory: directory.with_context(|| {
                format!("cannot write in {}; give another with --dir", parent.display())
            })?,
            cgroups: Cgroups::create(scenario.trouble.controller())?,
            scenario,
            cpus: (0..CpuSet::MAX_CPU).filter(|&cpu| allowed.is_set(cpu)).collect(),
        };
        if let Trouble::NeighbourWithJobs(_) = scenario.trouble {
            let parent = stage.cgroups.lend(jobs::JOB);
            std::os::unix::fs::symlink(parent, stage.directory.path().join(jobs::PARENT))?;
        }
        if let Trouble::NeighbourVia { daemon, .. } = scenario.trouble {
            stage.add(daemon, false)?;
        }
        stage.cgroups.add(scenario.victim.0)?;
        stage.victim = Some(stage.start(scenario.victim, true)?);
        if with_bystander {
            stage.add(BYSTANDER, false)?;
        }
        Ok(stage)
    }

    pub fn begin_trouble(&mut self) -> Result<()> {
        let Role(victim, _) = self.scenario.victim;
        match self.scenario.trouble {
            Trouble::Neighbour(role)
            | Trouble::NeighbourWithJobs(role)
            | Trouble::NeighbourVia { neighbour: role, .. } => self.add(role, false),
            Trouble::NeighbourOnSameCpu(role) => self.add(role, true),
            Trouble::CpuQuota { quota_us, period_us } => {
                self.cgroups.limit_cpu(victim, quota_us, period_us)
            }
            Trouble::MemoryLimit { bytes } => self.cgroups.limit_memory(victim, bytes),
            Trouble::NeighbourUnderLimit(role, bytes) => {
                self.cgroups.limit_memory("", bytes)?;
                self.add(role, false)
            }
            Trouble::RestartAs(actor) => self.restart(Role(victim, actor), false),
            Trouble::RestartInGvisor => self.restart(self.scenario.victim, true),
        }
    }

    fn restart(&mut self, Role(name, actor): Role, in_gvisor: bool) -> Result<()> {
        self.victim = None;
        let place = (self.directory.path(), in_gvisor);
        self.victim =
            Some(Player::start(actor, place, &self.cgroups.directories(name), &self.cpus[..1])?);
        Ok(())
    }

    /// Keeps this thread, and those that it starts meanwhile, off the victim's CPU.
    pub fn off_stage<T>(&mut self, work: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        let allowed = sched_getaffinity(None)?;
        let mut others = allowed;
        if self.cpus.len() > 1 {
            others.unset(self.cpus[0]);
        }
        sched_setaffinity(None, &others)?;
        let outcome = work(self);
        sched_setaffinity(None, &allowed)?;
        outcome
    }

    /// The victim's own count. It fails if any actor has died.
    pub fn progress(&mut self) -> Result<Progress> {
        let progress = self.victim.as_mut().context("the victim is not running")?.progress()?;
        if matches!(self.scenario.trouble, Trouble::NeighbourUnderLimit(..)) {
            // The kernel may kill again before its first victim's memory is free.
            self.others.retain_mut(|it| !it.was_killed());
        }
        self.others.iter_mut().try_for_each(Player::check_alive)?;
        Ok(progress)
    }

    pub fn victim_name(&self) -> &'static str {
        self.scenario.victim.0
    }

    /// Such as `beside indexer`.
    pub fn trouble_in_words(&self) -> String {
        match self.scenario.trouble {
            Trouble::Neighbour(Role(name, _))
            | Trouble::NeighbourOnSameCpu(Role(name, _))
            | Trouble::NeighbourVia { neighbour: Role(name, _), .. }
            | Trouble::NeighbourWithJobs(Role(name, _))
            | Trouble::NeighbourUnderLimit(Role(name, _), _) => {
                format!("beside {name}")
            }
            Trouble::CpuQuota { .. } | Trouble::MemoryLimit { .. } => "under the limit".into(),
            Trouble::RestartAs(_) => "after the change".into(),
            Trouble::RestartInGvisor => "in gVisor".into(),
        }
    }

    pub fn victim_cgroup(&self) -> String {
        self.cgroups.path(self.victim_name())
    }

    /// Whom the right verdict names.
    pub fn culprit_cgroup(&self) -> Option<String> {
        match self.scenario.trouble {
            Trouble::Neighbour(Role(name, _))
            | Trouble::NeighbourOnSameCpu(Role(name, _))
            | Trouble::NeighbourVia { neighbour: Role(name, _), .. }
            | Trouble::NeighbourUnderLimit(Role(name, _), _) => Some(self.cgroups.path(name)),
            Trouble::CpuQuota { .. } | Trouble::MemoryLimit { .. } => Some(self.victim_cgroup()),
            // Cgroup v1 does not tell where they linger.
            Trouble::NeighbourWithJobs(_) => self.cgroups.are_v2().then(|| self.parent_cgroup()),
            Trouble::RestartAs(_) | Trouble::RestartInGvisor => None,
        }
    }

    pub fn parent_cgroup(&self) -> String {
        self.cgroups.path("")
    }

    fn add(&mut self, role: Role, on_victims_cpu: bool) -> Result<()> {
        self.cgroups.add(role.0)?;
        let player = self.start(role, on_victims_cpu)?;
        self.others.push(player);
        Ok(())
    }

    fn start(&self, Role(name, actor): Role, on_victims_cpu: bool) -> Result<Player> {
        let (first, rest) = self.cpus.split_at(1);
        let cpus = if on_victims_cpu || rest.is_empty() { first } else { rest };
        Player::start(actor, (self.directory.path(), false), &self.cgroups.directories(name), cpus)
    }
}

/// On tmpfs, fadvise does nothing and missing names leave no trace.
fn directory_on_disk() -> PathBuf {
    let is_on_disk =
        |path: &PathBuf| rustix::fs::statfs(path).is_ok_and(|it| it.f_type != libc::TMPFS_MAGIC);
    [std::env::temp_dir(), "/var/tmp".into()].into_iter().find(is_on_disk).unwrap_or(".".into())
}
