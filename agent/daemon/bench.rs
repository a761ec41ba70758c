//! The agent's own work on a crowded node, from made-up raw windows and with no kernel.

use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::attribute::Attribution;
use crate::export::{self, Format, Selection};
use crate::profile::synthetic::status_mib;
use crate::profile::{
    Coverage, Frame, FrameKind, Identity, Mode, Precision, Probe, ProbeState, Slice, counter,
};
use crate::raw::*;
use crate::server::metrics::{Audience, Metrics};
use crate::store::{Limits, Range, SECOND, Store};

const START: u64 = 1_700_006_400;
const REPLACED_EACH_SECOND: u64 = 2;

/// Every cgroup runs a little and waits much in each second, behind all the others. A fifth are
/// services, and so an episode is always open.
struct Node {
    cgroups: u64,
    state: u64,
    stacks: Vec<Arc<Stack>>,
}

impl Node {
    fn new(cgroups: u64) -> Node {
        let stack = |n: u64| {
            let frame = |depth: u64| {
                Frame::new(
                    &format!("module_{depth}::function_{}", n >> ((20 - depth) / 2)),
                    FrameKind::User,
                )
            };
            let frames = (0..20).map(frame).collect();
            Arc::new(Stack { process: "app".into(), frames, complete: true, ..Stack::default() })
        };
        Node { cgroups, state: 1, stacks: (0..1000).map(stack).collect() }
    }

    fn below(&mut self, limit: u64) -> u64 {
        self.state = self.state.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        (self.state >> 33) % limit
    }

    fn slice(&mut self, second: u64) -> RawSlice {
        let (first, cgroups) = (2 + second * REPLACED_EACH_SECOND, self.cgroups);
        let waited =
            |behind| Event::RunQueue { behind, inferred: false, manner: Manner::default() };
        let ran = Event::CpuSample { mode: CpuMode::User, settings: Settings::default() };
        let (mut entries, mut samples) = (Vec::new(), Vec::new());
        for cgroup in (first..first + cgroups).map(CgroupId) {
            let lost = 900_000_000 + self.below(90_000_000);
            let is_service = cgroup.0.is_multiple_of(5);
            let manner = Manner { stall_us: 9000, bursts: 8, ..Manner::default() };
            let behind = Party::KinOf(CgroupId(first));
            let stalled = Event::RunQueue { behind, inferred: false, manner };
            let events = [
                (Event::Ran, 4_000_000),
                (Event::Bursts, if is_service { 100 } else { 0 }),
                (Event::RunQueueLatency(Length(30)), 0),
                (if is_service { stalled } else { waited(behind) }, lost),
            ];
            entries.extend(events.map(|(event, amount)| Entry { cgroup, event, amount, count: 1 }));
        }
        let any = |node: &mut Node| CgroupId(first + node.below(cgroups));
        for n in 0..200 {
            let (cgroup, stack) = (any(self), self.below(1000) as usize);
            entries.push(Entry { cgroup, event: ran, amount: 0, count: 1 });
            if n < 128 {
                let event = waited(Party::Task(cgroup));
                entries.push(Entry { cgroup: any(self), event, amount: 4_000_000, count: 1 });
            }
            let of =
                if n < 100 { Sampled::Event(ran) } else { Sampled::Departure(WaitKind::RunQueue) };
            let stack = Arc::new(Stack::clone(&self.stacks[stack]));
            samples.extend((n < 140).then_some(Sample { cgroup, of, weight: 1, stack }));
        }
        let on =
            |it: Probe| ProbeState { name: it.name().into(), mode: Mode::Tracepoint, reason: None };
        let measured =
            [counter::CPU_USER_NS, counter::CPU_KERNEL_NS].map(|it| (it.into(), Precision::Exact));
        RawSlice {
            time: Slice { start_unix_ns: (START + second) * SECOND, duration_ns: SECOND },
            coverage: Coverage {
                measured: measured.into(),
                probes: Probe::all().map(on).collect(),
            },
            entries,
            samples,
            ..RawSlice::default()
        }
    }

    fn window(&mut self, number: u64) -> Window {
        let slices = Vec::from_iter((0..10).map(|it| self.slice(10 * number + it)));
        let first = 2 + 10 * number * REPLACED_EACH_SECOND;
        let cgroup = |id| {
            let cgroup = format!("/fleet/service-{id}");
            let identity = Identity {
                cgroup: cgroup.clone(),
                name: format!("service-{id}"),
                ..Identity::default()
            };
            (CgroupId(id), Cgroup { path: Some(cgroup), identity: identity.into(), selected: true })
        };
        let cgroups =
            (first..first + self.cgroups + 10 * REPLACED_EACH_SECOND).map(cgroup).collect();
        Window {
            slices,
            cgroups,
            sample_period_ns: SECOND / 99,
            continuous: true,
            ..Window::default()
        }
    }
}

fn setting(name: &str, default: &str) -> Vec<u64> {
    let typed = std::env::var(name).unwrap_or(default.into());
    typed.split(',').map(|it| it.parse().unwrap()).collect()
}

fn timed<T>(what: &str, work: impl FnOnce() -> T) -> T {
    let began = Instant::now();
    let result = work();
    println!("{what}: {:.2} s", began.elapsed().as_secs_f64());
    result
}

#[test]
#[ignore = "benchmark"]
fn bench_a_day() {
    crate::memory::keep_small();
    let hours = setting("KPROF_BENCH_HOURS", "24")[0];
    for cgroups in setting("KPROF_BENCH_CGROUPS", "500,5000") {
        let (directory, mut node) = (tempfile::tempdir_in("/dev/shm").unwrap(), Node::new(cgroups));
        let limits = Limits { age_ns: 7 * 86_400 * SECOND, disk_bytes: 1 << 30 };
        let store = Store::open(directory.path(), limits).unwrap();
        let (metrics, mut attribution) =
            (Metrics::new(Duration::from_secs(10)), Attribution::default());
        let (resident, mut episodes) = (status_mib("VmRSS:"), 0);
        println!(
            "\n| Hour, with {cgroups} cgroups | Of a CPU | Memory added | Peak | History | Episodes |"
        );
        for hour in 0..hours {
            std::fs::write("/proc/self/clear_refs", "5").unwrap();
            let mut spent = Duration::ZERO;
            for number in 360 * hour..360 * (hour + 1) {
                let (window, began) = (node.window(number), Instant::now());
                let profile = attribution.profile(&window);
                drop(window);
                let news = store.judge_and_append(profile, |it| metrics.observe(it)).unwrap();
                episodes += news.iter().filter(|it| it.is_new).count();
                crate::memory::release_free();
                spent += began.elapsed();
            }
            let [now, peak] = ["VmRSS:", "VmHWM:"].map(|it| status_mib(it) - resident);
            let (share, disk) = (spent.as_secs_f64() / 36.0, store.status().disk_bytes >> 20);
            println!(
                "| {} | {share:.2}% | {now:.0} MiB | {peak:.0} MiB | {disk} MiB | {episodes} |",
                hour + 1
            );
        }
        timed("A scrape", || metrics.render(store.status(), true, Audience::Trusted)).unwrap();
        let all = Range { from_unix_ns: 0, to_unix_ns: u64::MAX, whole_windows: false };
        let whole = timed("Reading all of it", || store.read(all, None).unwrap().unwrap());
        for format in [Format::Text, Format::Json, Format::Html, Format::Svg, Format::Pprof] {
            let write =
                || export::write(&whole, format, &Selection::default(), &mut std::io::sink());
            timed(&format!("Then {format:?}"), write).unwrap();
        }
    }
}
