//! Running totals over the agent's windows, for Prometheus.

mod exposition;
mod probes;
mod responses;
mod series;
#[cfg(test)]
mod tests;
mod workloads;

use std::collections::BTreeMap;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use crate::profile::{DentryTable, Level, Limit, ProbeState, Profile};
use crate::store;
use exposition::Exposition;
use probes::Probes;
use series::Labels;
use workloads::Workloads;

pub use prometheus_client::encoding::prometheus_text::CONTENT_TYPE;

pub const PYROSCOPE_PUSHES: &str = "pyroscope_pushes";
/// A series that has not grown for this long is dropped.
const EXPIRY: Duration = Duration::from_secs(300);
/// How long a finding stays after its last window.
const LINGERING: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, PartialEq)]
pub enum Audience {
    Trusted,
    /// Gets no label with a process, its code or a file's path.
    AnyLocalUser,
}

pub struct Metrics(Mutex<Totals>);

struct Totals {
    workloads: Workloads,
    windows: u64,
    dropped: BTreeMap<String, u64>,
    sent: BTreeMap<&'static str, u64>,
    probes: Probes,
    dentry_table: Option<DentryTable>,
    tables: BTreeMap<Limit, Level>,
    cpu_ns: u64,
    bpf_ns: Option<u64>,
    memory_bytes: Option<u64>,
}

impl Metrics {
    pub fn new(window: Duration) -> Self {
        let expiry_windows = (EXPIRY.div_duration_f64(window) as u32).max(3);
        Metrics(Mutex::new(Totals {
            workloads: Workloads::new(
                expiry_windows,
                LINGERING.div_duration_f64(window) as u32 + 1,
            ),
            windows: 0,
            dropped: BTreeMap::new(),
            sent: BTreeMap::new(),
            probes: Probes::default(),
            dentry_table: None,
            tables: BTreeMap::new(),
            cpu_ns: 0,
            bpf_ns: None,
            memory_bytes: None,
        }))
    }

    fn lock(&self) -> MutexGuard<'_, Totals> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn observe(&self, window: &Profile) {
        let findings = crate::finding::occurrences(window);
        window.dropped.iter().for_each(|(cause, &count)| self.count_dropped(cause, count));
        let mut totals = self.lock();
        totals.probes.observe(window);
        totals.workloads.observe(window, &findings);
        totals.windows += 1;
        totals.dentry_table = window.host.dentry_table;
        totals.tables = window.host.tables.clone();
        totals.cpu_ns += window.cost.cpu_ns;
        if let Some(bpf_ns) = window.cost.bpf_ns {
            *totals.bpf_ns.get_or_insert(0) += bpf_ns;
        }
        totals.memory_bytes = Some(window.cost.memory_bytes);
    }

    pub fn set_probes(&self, probes: &[ProbeState]) {
        self.lock().probes.set(probes);
    }

    /// The probes that were asked for by name, if any were.
    pub fn select_probes(&self, names: &[String]) {
        self.lock().probes.selected = names.to_vec();
    }

    pub fn count_dropped(&self, cause: &str, count: u64) {
        let mut totals = self.lock();
        let total = totals.dropped.entry(cause.to_owned()).or_default();
        *total = total.saturating_add(count);
    }

    pub fn count_sent(&self, what: &'static str) {
        *self.lock().sent.entry(what).or_default() += 1;
    }

    pub fn render(
        &self,
        store: store::Status,
        is_ready: bool,
        audience: Audience,
    ) -> Result<String, std::fmt::Error> {
        let mut out = Exposition::default();
        let version = vec![("version", env!("CARGO_PKG_VERSION").into())];
        out.gauge("build_info", "The agent's version.", [(version, 1.0)]);
        out.gauge(
            "ready",
            "1 while a probe is attached and collection runs.",
            single(is_ready.into()),
        );
        self.lock().expose(&mut out, &store, audience);
        expose_store(&mut out, &store);
        out.into_text()
    }
}

impl Totals {
    fn expose(&self, out: &mut Exposition, store: &store::Status, audience: Audience) {
        self.workloads.expose(out);
        if audience == Audience::Trusted {
            self.workloads.expose_particulars(out);
        }
        let table = self.dentry_table.iter();
        let load =
            table.map(|table| (Labels::new(), table.dentries as f64 / table.buckets.max(1) as f64));
        out.gauge("dentry_table_load", "Dentries for each bucket of the host's hash table.", load);
        let levels = |figure: fn(&Level) -> u64| {
            self.tables.iter().map(move |(limit, level)| {
                let labels = vec![
                    ("table", limit.table().name().into()),
                    ("setting", limit.about().setting.into()),
                ];
                (labels, figure(level) as f64)
            })
        };
        out.gauge(
            "table_used",
            "A shared table's entries, where it is fullest.",
            levels(|it| it.used),
        );
        out.gauge("table_limit", "Its limit there.", levels(|it| it.capacity));

        self.probes.expose(out);
        let dropped = self.dropped.iter().map(|(cause, &count)| (cause.as_str(), count));
        let dropped = dropped
            .chain([("unsaved_windows", store.lost_windows), ("episodes", store.lost_episodes)]);
        let dropped = dropped.map(|(cause, count)| (vec![("cause", cause.into())], count as f64));
        out.counter("dropped", "Data that was lost, by cause.", dropped);
        out.counter("windows", "Windows recorded.", single(self.windows));
        out.counter(
            "pushes",
            "Profiles that Pyroscope accepted.",
            single(self.sent.get(PYROSCOPE_PUSHES).copied().unwrap_or(0)),
        );
        let sent =
            self.sent.iter().map(|(&what, &count)| (vec![("what", what.into())], count as f64));
        out.counter("sent", "Requests that another system accepted.", sent);

        let seconds = |ns: u64| (Labels::new(), ns as f64 / 1e9);
        out.counter(
            "agent_cpu_seconds",
            "CPU time of the agent's process.",
            [seconds(self.cpu_ns)],
        );
        out.counter(
            "agent_bpf_seconds",
            "Time in the agent's BPF programs.",
            self.bpf_ns.map(seconds),
        );
        let memory = self.memory_bytes.into_iter().flat_map(single);
        out.gauge("agent_memory_bytes", "The agent's resident memory and BPF maps.", memory);
    }
}

fn expose_store(out: &mut Exposition, store: &store::Status) {
    let is_writable = single(store.problem.is_none().into());
    out.gauge(
        "store_writable",
        "0 while history cannot be written, as on a full disk.",
        is_writable,
    );
    out.gauge("store_bytes", "The size of the history database.", single(store.disk_bytes));
    let unsaved = single(store.unsaved_windows as u64);
    out.gauge("store_unsaved_windows", "Windows that wait in memory for the disk.", unsaved);
    out.counter("store_damaged", "Damaged databases set aside.", single(store.databases_set_aside));
}

fn single(value: u64) -> [(Labels, f64); 1] {
    [(Labels::new(), value as f64)]
}
