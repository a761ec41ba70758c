//! What the kernel says that a profiler costs.

use std::collections::BTreeMap;
use std::fs;
use std::time::Instant;

use aya::sys::{Stats, enable_stats};

use super::peers::empty_raw_hook;
use crate::support::*;

pub struct Program {
    pub name: String,
    pub runs: f64,
    pub ns: f64,
    /// As the verifier left it, with its functions.
    pub instructions: u32,
}

/// Every BPF program on the host that ran.
pub struct Programs {
    pub all: Vec<Program>,
    pub length_ns: f64,
}

impl Programs {
    pub fn during(work: impl FnOnce()) -> Programs {
        let loaded = || {
            BTreeMap::from_iter(aya::programs::loaded_programs().flatten().map(|it| (it.id(), it)))
        };
        let before = loaded();
        let (statistics, began) = (enable_stats(Stats::RunTime).unwrap(), Instant::now());
        work();
        let length_ns = began.elapsed().as_nanos() as f64;
        drop(statistics);
        let all = loaded().into_iter().filter_map(|(id, now)| {
            let then = before.get(&id).filter(|it| it.run_count() < now.run_count())?;
            Some(Program {
                name: now.name_as_str()?.into(),
                runs: (now.run_count() - then.run_count()) as f64,
                ns: (now.run_time() - then.run_time()).as_nanos() as f64,
                instructions: now.size_translated()? / 8,
            })
        });
        let mut all: Vec<Program> = all.collect();
        all.sort_by(|a, b| b.ns.total_cmp(&a.ns));
        Programs { all, length_ns }
    }

    pub fn ns(&self) -> f64 {
        self.all.iter().fold(0.0, |sum, it| sum + it.ns)
    }

    pub fn runs(&self) -> f64 {
        self.all.iter().fold(0.0, |sum, it| sum + it.runs)
    }

    pub fn dearest(&self) -> String {
        let notable = self.all.iter().filter(|it| it.ns > 0.05 * self.ns());
        let cell = |it: &Program| {
            format!("`{}` {:.0} x {:.0}", it.name, it.runs * 1e9 / self.length_ns, it.ns / it.runs)
        };
        notable.map(cell).collect::<Vec<_>>().join(", ")
    }
}

/// The second is half of a 95% interval.
pub fn mean_and_reach(values: &[f64]) -> (f64, f64) {
    let count = values.len() as f64;
    let mean = values.iter().sum::<f64>() / count;
    let variance = values.iter().map(|it| (it - mean).powi(2)).sum::<f64>() / (count - 1.0);
    (mean, 2.0 * (variance / count).sqrt())
}

/// What an empty program adds to a tracepoint, from many short rounds with and without it.
pub fn entry_ns() -> f64 {
    const CALLS: u32 = 2000;
    let round = || {
        let began = Instant::now();
        (0..CALLS).for_each(|_| rustix::thread::set_name(c"bench").unwrap());
        began.elapsed().as_nanos() as f64 / f64::from(CALLS)
    };
    let fastest = || (0..5).map(|_| round()).fold(f64::MAX, f64::min);
    let added = |is_hooked: bool| {
        // Attaching and detaching both leave caches cold, so the first timing after each is left out.
        let timed = |is_hooked: bool| {
            let _hook = is_hooked.then(|| empty_raw_hook(c"task_rename"));
            fastest();
            fastest()
        };
        let difference = |_| {
            let [before, first, second, after] = [false, is_hooked, is_hooked, false].map(timed);
            (first + second - before - after) / 2.0
        };
        mean_and_reach(&Vec::from_iter((0..60).map(difference)))
    };
    let [(control, noise), (entry, reach)] = [false, true].map(added);
    println!(
        "\nEntering a hook takes {entry:.1} ± {reach:.1} ns; with no hook the method gives {control:.1} ± {noise:.1}"
    );
    entry
}

/// Of the threads that are in a cgroup now.
pub fn cpu_ns(cgroup: &Cgroup) -> f64 {
    let threads =
        cgroup.members().into_iter().flat_map(|pid| fs::read_dir(format!("/proc/{pid}/task")));
    let accounts = threads
        .flatten()
        .filter_map(|it| fs::read_to_string(it.ok()?.path().join("schedstat")).ok());
    accounts.fold(0.0, |sum, line| sum + line.split(' ').next().unwrap().parse::<f64>().unwrap())
}

/// Resident memory, the pages of its program and libraries included, and BPF maps, in MiB.
pub fn memory_mib(pid: u32) -> f64 {
    let field = |text: &str, name: &str| {
        let value = text.lines().find_map(|line| line.strip_prefix(name))?;
        value.split_whitespace().next()?.parse::<f64>().ok()
    };
    let descriptors = fs::read_dir(format!("/proc/{pid}/fdinfo")).into_iter().flatten();
    let infos = descriptors.filter_map(|entry| fs::read_to_string(entry.ok()?.path()).ok());
    let maps =
        infos.filter_map(|it| Some((field(&it, "map_id:")? as u32, field(&it, "memlock:")?)));
    let maps: f64 = BTreeMap::from_iter(maps).values().sum();
    let mappings = fs::read_to_string(format!("/proc/{pid}/smaps")).unwrap_or_default();
    // Each mapping's lines end with its flags. A map that is also mapped must not count twice.
    let others = mappings.split("VmFlags:").filter(|it| !it.contains("anon_inode:bpf-map"));
    others.filter_map(|it| field(it, "Rss:")).sum::<f64>() / 1024.0 + maps / 1048576.0
}
