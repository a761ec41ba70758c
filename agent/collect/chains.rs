//! The long chains of nftables, and who loaded each.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::cost::thread_cpu;
use super::tables::Census;
use super::{namespaces, netlink};
use crate::probe::attached::Attached;
use crate::profile::Probe;
use crate::raw::{CgroupId, Event, LongChain, NFTABLES, RawSlice};

/// A shorter one costs a packet no more than the rest of the network stack does.
const LEAST_RULES: u32 = 500;
/// The kernel takes longer than this to load a rule.
const RULE_NS: u64 = 500;
/// The next reading waits this many times the CPU time that the last one took.
const REST: u32 = 500;
const LONGEST_REST: Duration = Duration::from_secs(60);
const MOST_REPORTED: usize = 4;

#[derive(Default)]
pub struct Chains {
    /// By namespace and name.
    known: BTreeMap<(u32, Arc<str>), LongChain>,
    /// Since the last reading: the time that each workload spent on loading rules into a namespace.
    loading: BTreeMap<(u32, CgroupId), u64>,
    read_at: Option<(Instant, Duration)>,
}

impl Chains {
    /// What is there already is nobody's.
    pub fn start(&mut self, census: &Census, attached: &Attached) {
        if may_ask(attached) {
            self.read(census);
            self.read_at = None;
        }
    }

    /// Reads them again only while packets are seen in them.
    pub fn of_window(
        &mut self,
        slices: &[RawSlice],
        period_ns: u64,
        attached: &Attached,
    ) -> Vec<LongChain> {
        for entry in slices.iter().flat_map(|it| &it.entries) {
            if let Event::RulesSent { network } = entry.event {
                *self.loading.entry((network, entry.cgroup)).or_default() +=
                    entry.count * period_ns;
            }
        }
        let mut samples = slices.iter().flat_map(|it| &it.samples);
        let are_in_use = samples.any(|it| it.stack.kernel_functions().any(|it| it == NFTABLES));
        let has_news = !self.loading.is_empty();
        let is_due = self.read_at.is_none_or(|(then, rest)| {
            then.elapsed() >= if has_news { rest } else { LONGEST_REST.max(rest) }
        });
        if (are_in_use || has_news) && is_due && may_ask(attached) {
            self.read(&Census::of_processes(attached));
        }
        let mut chains = Vec::from_iter(self.known.values().cloned());
        chains.sort_by_key(|it| std::cmp::Reverse(it.chain.rules));
        chains.truncate(MOST_REPORTED);
        chains
    }

    fn read(&mut self, census: &Census) {
        let began = thread_cpu();
        let (before, loading) =
            (std::mem::take(&mut self.known), std::mem::take(&mut self.loading));
        namespaces::in_each(&census.networks(), |network| {
            let loaders = loading.range((network, CgroupId(0))..=(network, CgroupId(u64::MAX)));
            for chain in netlink::chains(LEAST_RULES) {
                let key = (network, chain.name.clone());
                let mut able =
                    loaders.clone().filter(|it| *it.1 >= RULE_NS * u64::from(chain.rules));
                let loader = match before.get(&key) {
                    Some(old) if old.chain.rules > chain.rules / 2 => old.loader,
                    _ => able.next().filter(|_| able.next().is_none()).map(|it| it.0.1),
                };
                self.known.insert(key, LongChain { chain, loader });
            }
        });
        self.read_at = Some((Instant::now(), (thread_cpu() - began) * REST));
    }
}

/// To ask must not make the kernel load the module.
fn may_ask(attached: &Attached) -> bool {
    attached.runs(Probe::Network)
        && (Path::new("/sys/module/nf_tables").exists() || !Path::new("/proc/modules").exists())
}
