use proptest::prelude::*;

use super::*;
use crate::profile::synthetic::seeded;
use crate::profile::{DeviceNumber, Slice};
use crate::raw::*;

const VICTIM: CgroupId = CgroupId(2);
const DISK: Signal = Signal::DiskInUse(DeviceNumber(1));
const SHARED: Signal = Signal::DiskContended(DeviceNumber(1));
const LOCKED: Signal = Signal::Locked(VICTIM);
const CROWDED: Signal = Signal::Crowded(VICTIM);

/// A host on which each probe costs so much while it is awake.
struct Host {
    controller: Controller,
    costs: Vec<(Probe, f64)>,
}

impl Host {
    fn new(policy: Policy, costs: &[(Probe, f64)]) -> Host {
        let continuous = policy == Policy::Frugal;
        let setup = Setup { policy, cpus: 2, frequency: 99, continuous, max_overhead: None };
        Host { controller: Controller::new(setup), costs: costs.to_vec() }
    }

    fn pass(&mut self, levels: &[(Signal, f64)], entries: &[Entry]) -> Plan {
        let awake = self.costs.iter().filter(|it| self.controller.plan().wakes(it.0));
        let load = Load { process: 0.005, probes: awake.copied().collect() };
        self.controller.hear(&Alert::Load(load));
        self.controller.after_slice(&RawSlice {
            time: Slice { start_unix_ns: 0, duration_ns: 1_000_000_000 },
            entries: entries.to_vec(),
            signals: Signals { levels: levels.to_vec(), ..Signals::default() },
            ..RawSlice::default()
        });
        self.controller.plan().clone()
    }

    /// After how many of these slices a probe is awake.
    fn awake(&mut self, probe: Probe, slices: usize, levels: &[(Signal, f64)]) -> usize {
        (0..slices).filter(|_| self.pass(levels, &[]).wakes(probe)).count()
    }
}

fn agent() -> Host {
    Host::new(Policy::Frugal, &[])
}

fn entry(event: Event) -> Entry {
    Entry { cgroup: VICTIM, event, amount: 100_000_000, count: 1 }
}

fn blocked() -> Entry {
    let (device, length) = (DeviceNumber(0), Length(27));
    entry(Event::Blocked(Blocked { kind: WaitKind::Other, device, length, still_open: false }))
}

#[test]
fn harm_keeps_its_hooks_until_well_after_it_ends() {
    let mut host = agent();
    assert_eq!(host.awake(Probe::Lock, 100, &[(LOCKED, 0.01)]), 0);
    assert_eq!(host.awake(Probe::Lock, 1000, &[(LOCKED, 0.5)]), 1000);
    assert_eq!(host.awake(Probe::Lock, 100, &[]), looks::LINGER as usize - 1);
    assert_eq!(host.awake(Probe::Lock, 1, &[(LOCKED, 0.5)]) + host.awake(Probe::Lock, 100, &[]), 2);
}

#[test]
fn a_harmless_load_gets_a_glance_now_and_then_and_hides_no_newcomer() {
    let mut host = agent();
    assert_eq!(host.awake(Probe::Disk, 1000, &[(DISK, 0.9)]), 4);
    assert_eq!(host.awake(Probe::Disk, 1, &[(DISK, 1.9)]), 1);
}

#[test]
fn an_incident_does_not_become_the_usual() {
    let mut host = agent();
    host.awake(Probe::Disk, 20, &[(DISK, 30.0), (SHARED, 1.0)]);
    host.awake(Probe::Disk, 20, &[]);
    assert_eq!(host.awake(Probe::Disk, 1, &[(DISK, 20.0)]), 1);
}

#[test]
fn the_wait_for_hooks_to_detach_does_not_bring_them_back() {
    let mut host = agent();
    assert!(!host.pass(&[], &[blocked()]).wakes(Probe::Disk));
    host.pass(&[(DISK, 1.0)], &[]);
    assert!((0..20).all(|_| host.pass(&[], &[blocked()]).wakes(Probe::Disk)));
}

#[test]
fn refaults_that_nobody_waits_for_wake_nothing() {
    let refault = entry(Event::Cached { refault: true });
    assert_eq!(agent().pass(&[], &[refault]).hooks, [Hooks::Exchanges].into());
}

#[test]
fn dear_timing_of_run_queues_gets_a_first_look_and_then_its_ration() {
    let mut host = Host::new(Policy::Frugal, &[(Probe::Sched, 0.07)]);
    assert_eq!(host.awake(Probe::Sched, 4, &[(LOCKED, 0.5)]), 4);
    let share = host.awake(Probe::Sched, 3600, &[(LOCKED, 0.5)]) as f64 / 3600.0;
    assert!((0.002..0.0035).contains(&(0.07 * share)), "{share}");
    assert_eq!(host.awake(Probe::Lock, 100, &[(LOCKED, 0.5)]), 100);

    let mut quiet = Host::new(Policy::Frugal, &[(Probe::Sched, 0.002)]);
    assert_eq!(quiet.awake(Probe::Sched, 1000, &[(LOCKED, 0.5)]), 1000);
}

#[test]
fn sockets_are_watched_while_that_is_cheap_and_else_now_and_then() {
    let awake = |cost, levels: &[_]| {
        Host::new(Policy::Frugal, &[(Probe::Daemon, cost)]).awake(Probe::Daemon, 3600, levels)
    };
    assert_eq!(awake(0.0004, &[]), 3600);
    assert!((10..=22).contains(&awake(0.1, &[])), "{}", awake(0.1, &[]));
    assert_eq!(awake(0.1, &[(Signal::Unanswered(VICTIM), 0.5)]), 3600);
}

#[test]
fn a_recording_rests_only_what_is_dear_and_sees_no_loss() {
    let costs = [(Probe::Sched, 0.05), (Probe::Disk, 0.05), (Probe::Softirq, 0.001)];
    let awake = |policy, probe, levels: &[_]| Host::new(policy, &costs).awake(probe, 20, levels);
    assert_eq!(awake(Policy::Eager, Probe::Sched, &[]), 0);
    assert_eq!(awake(Policy::Eager, Probe::Sched, &[(CROWDED, 0.04)]), 20);
    assert_eq!(awake(Policy::Eager, Probe::Disk, &[]), 20);
    assert_eq!(awake(Policy::Eager, Probe::Softirq, &[]), 20);
    assert_eq!(awake(Policy::Exact, Probe::Sched, &[]), 20);
}

#[test]
fn the_budget_leaves_an_incident_its_first_sight_and_then_holds() {
    let mut host = Host::new(Policy::Frugal, &[(Probe::Disk, 0.5), (Probe::Oom, 0.001)]);
    let plans = Vec::from_iter((0..100).map(|_| host.pass(&[(SHARED, 1.0)], &[])));
    assert!(plans[..FIRST_SIGHT as usize].iter().all(|it| it.shed.is_empty()));
    assert!(plans[20..].iter().all(|it| it.shed.keys().eq(&[Probe::Disk])));
}

#[test]
fn past_the_budget_a_hint_is_dropped_and_no_probe_is_shed_for_it() {
    let mut host = Host::new(Policy::Frugal, &[(Probe::Daemon, 0.3)]);
    let plans =
        Vec::from_iter((0..100).map(|_| host.pass(&[(Signal::Starved(VICTIM), 0.05)], &[])));
    assert!(plans.iter().all(|it| it.shed.is_empty() && it.rates == plans[0].rates));
    assert!(plans[6..].iter().all(|it| !it.wakes(Probe::Daemon)));
}

#[test]
fn a_probe_that_comes_back_rests_like_the_others() {
    let mut host = Host::new(Policy::Frugal, &[(Probe::Disk, 0.5)]);
    host.awake(Probe::Disk, 30, &[(SHARED, 1.0)]);
    assert_eq!(host.awake(Probe::Disk, 300, &[]), 0);
    assert!(host.controller.plan().shed.is_empty());
}

#[test]
fn the_probes_that_hook_the_page_cache_are_shed_together() {
    let mut host = Host::new(Policy::Exact, &[(Probe::Reclaim, 0.5)]);
    host.awake(Probe::Reclaim, 3, &[]);
    assert!(host.controller.plan().shed.keys().eq(&[Probe::Reclaim, Probe::Eviction]));
}

#[test]
fn the_default_budget_is_a_few_cores_on_any_host() {
    let cores =
        [2, 8, 192].map(|cpus| (100.0 * budget::default_share(cpus) * f64::from(cpus)).round());
    assert_eq!(cores, [20.0, 80.0, 448.0]);
}

#[test]
fn hooks_that_are_slow_to_switch_stay_longer() {
    let mut host = agent();
    host.pass(&[(LOCKED, 0.5)], &[]);
    host.controller.hear(&Alert::Switched(1.0));
    assert_eq!(host.awake(Probe::Lock, 100, &[]), 49);
}

#[test]
fn beside_isolated_cpus_nothing_comes_or_goes() {
    let mut host = Host::new(Policy::Fixed, &[(Probe::Sched, 0.05)]);
    let first = host.controller.plan().clone();
    assert!((0..20).all(|_| host.pass(&[(Signal::Shortage, 1.0)], &[]) == first));
}

const SIGNALS: [Signal; 14] = [
    Signal::Tight(crate::profile::Table::DiskSpace),
    Signal::Backlog,
    CROWDED,
    LOCKED,
    DISK,
    SHARED,
    Signal::DeepQueue,
    Signal::Spinning(VICTIM),
    Signal::Interrupted(VICTIM),
    Signal::CpuCalled,
    Signal::FadviseSeen,
    Signal::DentryFlood,
    Signal::Shortage,
    Signal::Tight(crate::profile::Table::Pids),
];

#[test]
fn softirqs_keep_the_hooks_on_calls_that_were_found_harmless() {
    let (mut host, called) = (agent(), (Signal::CpuCalled, 50_000.0));
    assert!(host.awake(Probe::Ipi, 10, &[called]) < 5);
    assert_eq!(host.awake(Probe::Ipi, 10, &[called, (Signal::ForeignSoftirqs(VICTIM), 0.3)]), 10);
}

#[test]
fn a_hint_is_not_followed_for_long_with_dear_hooks() {
    let awake = |cost| {
        let levels = [(Signal::Starved(CgroupId(7)), 0.1)];
        Host::new(Policy::Frugal, &[(Probe::Daemon, cost)]).awake(Probe::Daemon, 100, &levels)
    };
    assert!(awake(0.01) >= 29 && awake(0.1) <= 4, "{} {}", awake(0.01), awake(0.1));
}

#[test]
fn every_probe_that_rests_has_a_signal_that_wakes_it() {
    let plan = agent().pass(&SIGNALS.map(|it| (it, 1e6)), &[]);
    assert_eq!(Probe::all().find(|&it| !plan.wakes(it)), None);
}

proptest! {
    #![proptest_config(seeded(64))]

    #[test]
    fn whatever_the_signals_do_the_hooks_neither_flap_nor_stay(
        spells in prop::collection::vec((0..SIGNALS.len(), 1..20usize, 1..4usize), 1..30), cost in 0.0..0.1,
    ) {
        let mut host = Host::new(Policy::Frugal, &[(Probe::Sched, cost)]);
        let mut plans = Vec::new();
        for (signal, slices, period) in spells {
            // Harm that comes and goes faster than the hooks should.
            let level = |slice: usize| if slice.is_multiple_of(period) { 1e6 } else { 0.0 };
            plans.extend((0..slices).map(|it| host.pass(&[(SIGNALS[signal], level(it))], &[])));
        }
        for hooks in [Hooks::Queues, Hooks::Sleeps, Hooks::Releases, Hooks::Spins, Hooks::Fadvise] {
            let runs = Vec::from_iter(plans.chunk_by(|a, b| a.hooks.contains(&hooks) == b.hooks.contains(&hooks)));
            let ended = &runs[..runs.len() - 1];
            prop_assert!(ended.iter().all(|it| !it[0].hooks.contains(&hooks) || it.len() >= 2), "{hooks:?}");
        }
        for plan in &plans {
            let mut companions = plan.hooks.iter().flat_map(|it| it.with_companions());
            prop_assert!(companions.all(|it| plan.hooks.contains(&it)));
        }
        host.awake(Probe::Cpu, looks::LINGER as usize, &[]);
        prop_assert_eq!(&host.controller.plan().hooks, &[Hooks::Exchanges].into());
    }
}

/// After a change of the rules, `KPROF_TEST_SCENARIOS=controller make windows` captures it anew.
#[test]
fn a_captured_run_replays_to_the_hooks_that_it_had() {
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/controller.json.zst");
    let json = zstd::decode_all(std::fs::File::open(path).unwrap()).unwrap();
    let windows: Vec<Window> = serde_json::from_slice(&json).unwrap();
    let mut controller = Controller::new(windows[0].setup.unwrap());
    let (probes, mut history) =
        ([Probe::Sched, Probe::Lock, Probe::Disk, Probe::Softirq, Probe::Ipi], Vec::new());
    for slice in windows.iter().flat_map(|it| &it.slices) {
        let awake = probes.map(|it| controller.plan().wakes(it));
        assert_eq!(awake, probes.map(|it| !slice.resting.contains(&it)), "slice {}", history.len());
        history.push(awake);
        slice.signals.alerts.iter().for_each(|alert| controller.hear(alert));
        controller.after_slice(slice);
    }
    let looks = |probe: usize| {
        history.chunk_by(|a, b| a[probe] == b[probe]).filter(|it| it[0][probe]).count()
    };
    assert!((0..2).all(|probe| (1..=2).contains(&looks(probe))), "{history:?}");
    assert_eq!(history.last(), Some(&[false; 5]));
}
