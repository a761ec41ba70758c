//! Made-up profiles for the tests and benchmarks of code that only reads profiles.

use std::collections::BTreeMap;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;

const SECOND: u64 = 1_000_000_000;

pub const HOSTILE_NAMES: [&str; 6] = [
    "</script><img src=x onerror=alert(1)>",
    "a;b",
    "line\nbreak 7",
    "\x1b[2Jescape",
    "caf\u{fffd}\u{ffff}",
    "<!--\"'&amp;]]>",
];

pub fn seeded(cases: u32) -> ProptestConfig {
    let rng_seed = RngSeed::Fixed(7);
    ProptestConfig { cases, rng_seed, failure_persistence: None, ..ProptestConfig::default() }
}

fn started(slices: u64) -> Builder {
    let mut builder = Builder::default();
    let profile = &mut builder.profile;
    profile.host =
        Host { name: "node-1".into(), kernel: "6.12.0".into(), cpus: 4, ..Host::default() };
    profile.host.facts.insert("vulnerability.meltdown".into(), "Not affected".into());
    profile.slices = (0..slices)
        .map(|n| Slice { start_unix_ns: (1_700_000_000 + n) * SECOND, duration_ns: SECOND })
        .collect();
    for name in [counter::CPU_USER_NS, counter::CPU_KERNEL_NS, counter::FADVISE_CALLS] {
        profile.measured.insert(name.into(), Precision::Exact);
    }
    for name in ["lock", "cpu", "sched", "fadvise"] {
        profile.probes.push(ProbeState { name: name.into(), mode: Mode::Tracepoint, reason: None });
    }
    let reason = Some("no hardware counters".into());
    profile.probes.push(ProbeState { name: "counters".into(), mode: Mode::Off, reason });
    profile.cost =
        Cost { cpu_ns: 9_000_000, bpf_ns: Some(1_000), memory_bytes: 30 << 20, ..Cost::default() };
    builder
}

fn add_workload(builder: &mut Builder, cgroup: &str, name: &str) -> WorkloadId {
    let identity = Identity { cgroup: cgroup.into(), name: name.into(), ..Identity::default() };
    let id = builder.workload(&identity.into());
    builder.workload_mut(id).selected = true;
    id
}

pub fn mutex(site: Option<&str>) -> Detail {
    Detail::Lock(Lock {
        name: None,
        kind: Some(LockKind::Mutex),
        site: site.map(Into::into),
        object: None,
    })
}

fn lock(victim: WorkloadId, culprit: Option<WorkloadId>, detail: Detail) -> Cause {
    Cause { victim, culprit, resource: Resource::Lock, detail, basis: Basis::Measured }
}

/// Four seconds in which `indexer` holds a lock that `api` needs, beside an innocent `hog`.
/// The version 1 fixture holds exactly this.
pub fn incident() -> Profile {
    let mut builder = started(4);
    let api = add_workload(&mut builder, "/shop/api", "api");
    let indexer = add_workload(&mut builder, "/batch/indexer", "indexer");
    let hog = add_workload(&mut builder, "/hog", "hog");
    let workload = builder.workload_mut(api);
    workload.identity_mut().kind = Kind::Container;
    workload.identity_mut().container_id = Some("3f2a".into());
    workload.gauges.insert(counter::gauge::CPU_QUOTA_US.into(), 50_000);
    workload.stack_hints.insert("build it with frame pointers".into());
    builder.tally(0, api, counter::tally::FADVISE_ADVICE, "dontneed", 2);
    builder.profile.dropped.insert("stacks".into(), 3);
    let waits = (&["main", "create_upload"][..], &["openat", "open_last_lookups"][..]);
    let holds = (&["main", "scan_spool"][..], &["getdents64", "iterate_dir"][..]);
    let rows = [
        (View::Wait, api, Some(indexer), waits, 800_000_000),
        (View::Cause, indexer, Some(api), holds, 800_000_000),
        (View::Cpu, api, None, waits, 10),
        (View::Cpu, indexer, None, holds, 90),
        (View::Cpu, hog, None, (&["main", "spin"], &[]), 100),
    ];
    let directory = Lock { name: Some(LockName::Directory), kind: None, site: None, object: None };
    for slice in 0..4 {
        let cause = lock(api, Some(indexer), Detail::Lock(directory.clone()));
        builder.add_blame(Blame::new(slice, cause, 800_000_000, 100));
        for (view, workload, peer, (user, kernel), value) in rows.clone() {
            let user = user.iter().map(|name| Frame {
                module: Some("app".into()),
                file: Some("app.c".into()),
                line: Some(name.len() as u32),
                ..Frame::new(name, FrameKind::User)
            });
            let kernel = kernel.iter().map(|name| Frame::new(name, FrameKind::Kernel));
            let stack = builder.stack_of(&user.chain(kernel).collect::<Vec<_>>());
            if view == View::Cpu {
                builder.count(slice, workload, counter::CPU_USER_NS, value * 10_000_000);
            }
            let resource = peer.map(|_| Resource::Lock);
            let origin = Origin { view, workload, peer, resource, process: "app".into(), stack };
            builder.add_sample(Sample { slice, origin, value });
        }
    }
    builder.finish()
}

/// Has each of [`HOSTILE_NAMES`] in every place where a container can put text.
pub fn hostile() -> Profile {
    let mut builder = started(2);
    for name in HOSTILE_NAMES {
        let workload = add_workload(&mut builder, &format!("/{name}"), name);
        builder.workload_mut(workload).stack_hints.insert(name.into());
        builder.count(0, workload, counter::CPU_USER_NS, SECOND);
        builder.add_blame(Blame::new(0, lock(workload, Some(0), mutex(Some(name))), SECOND, 1));
        let text = Some(name.into());
        let frame = Frame { module: text.clone(), file: text, ..Frame::new(name, FrameKind::User) };
        let stack = builder.stack_of(&[frame]);
        for view in [View::Cpu, View::Wait] {
            let peer = (view == View::Wait).then_some(0);
            let resource = peer.map(|_| Resource::Lock);
            let origin = Origin { view, workload, peer, resource, process: name.into(), stack };
            builder.add_sample(Sample { slice: 0, origin, value: 5 });
        }
    }
    builder.finish()
}

/// That many distinct stacks, 12 to 31 frames deep, that branch as a program's calls do.
pub fn large(workloads: u32, stacks: u32, seed: u64) -> Profile {
    let mut state = seed;
    let mut below = |limit: u32| {
        state = state.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        (state >> 33) as u32 % limit
    };
    let slices = 1 + (seed % 10) as u32;
    let mut builder = started(slices.into());
    for n in 0..workloads {
        let id = add_workload(&mut builder, &format!("/pods/{n}"), &format!("shop/web-{n}/app"));
        builder.count(n % slices, id, counter::CPU_USER_NS, below(1 << 30).into());
    }
    let functions = 64 + stacks / 5;
    for n in 0..functions {
        let kind = if n % 4 == 0 { FrameKind::Kernel } else { FrameKind::User };
        builder.frame(&Frame::new(&format!("module_{}::function_{n}", n % 97), kind));
    }
    while (builder.profile.stacks.len() as u32) < stacks {
        let mut frames = vec![1];
        for depth in 0..11 + below(20) {
            let branch = if below(24) < depth { below(4) } else { 0 };
            frames.push((frames[depth as usize] * 31 + branch + 1) % functions);
        }
        let (stack, slice) = (builder.stack(frames), below(slices));
        let (workload, other) = (below(workloads), below(8));
        let view = [View::Cpu, View::Cpu, View::Wait, View::Cause][below(4) as usize].clone();
        let peer = (view != View::Cpu).then_some((workload + other) % workloads);
        let value = u64::from(1 + below(20)) * if peer.is_some() { 100_000 } else { 1 };
        if view == View::Wait {
            builder.add_blame(Blame::new(slice, lock(workload, peer, mutex(None)), value, 1));
        }
        let resource = peer.map(|_| Resource::Lock);
        let origin = Origin { view, workload, peer, resource, process: "app".into(), stack };
        builder.add_sample(Sample { slice, origin, value });
    }
    builder.finish()
}

pub fn any_profile() -> impl Strategy<Value = Profile> {
    (1..6u32, 0..40u32, any::<u64>()).prop_map(|(count, stacks, seed)| large(count, stacks, seed))
}

/// Every total in a profile under a description that is free of indices.
pub fn weights(profile: &Profile) -> BTreeMap<String, u64> {
    let path = |id: WorkloadId| &profile.workload(id).identity.cgroup;
    let blame = profile.blame.iter().map(|Blame { cause, lost_ns, .. }| {
        (format!("{:?}", (path(cause.victim), cause.culprit.map(path), &cause.detail)), *lost_ns)
    });
    let samples = profile.samples.iter().map(|Sample { origin, value, .. }| {
        let frames: Vec<_> = profile.frames_of(origin.stack).map(|frame| &frame.name).collect();
        let key = (&origin.view, path(origin.workload), origin.peer.map(path), frames);
        (format!("{key:?}"), *value)
    });
    let counters = profile.workloads.iter().flat_map(|workload| {
        let cgroup = &workload.identity.cgroup;
        workload.counters.iter().map(move |(name, value)| (format!("{cgroup} {name}"), *value))
    });
    let mut totals = BTreeMap::new();
    for (key, value) in blame.chain(samples).chain(counters) {
        *totals.entry(key).or_default() += value;
    }
    totals
}

/// A window from second `start` on, in which the incident's lock is held in the seconds that
/// `is_troubled` picks.
pub fn spell(start: u64, seconds: u64, is_troubled: impl Fn(u64) -> bool) -> Profile {
    let second = incident().part(0..1);
    let mut calm = Profile { blame: Vec::new(), ..second.clone() };
    calm.samples.retain(|it| it.origin.view == View::Cpu);
    let mut builder = Builder::default();
    (start..start + seconds)
        .for_each(|at| builder.absorb(if is_troubled(at) { &second } else { &calm }));
    for (at, slice) in (start..).zip(&mut builder.profile.slices) {
        slice.start_unix_ns = at * SECOND;
    }
    builder.finish()
}

/// A line of this process's status.
pub fn status_mib(field: &str) -> f64 {
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    let line = status.lines().find_map(|line| line.strip_prefix(field)).unwrap();
    line.split_whitespace().next().unwrap().parse::<f64>().unwrap() / 1024.0
}
