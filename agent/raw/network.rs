//! Queues of packets, and chains of firewall rules.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use strum::VariantArray;

use super::{CgroupId, Entry, Event};
use crate::profile::Chain;

/// A hash, which the slice has a name for.
pub type QueueKey = u32;

/// How a packet got through a queue, or why it was sent again, in the order of the programs' numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, VariantArray)]
pub enum Passage {
    InTurn,
    /// The qdisc kept it apart from what stood there.
    Apart,
    OwnShaper,
    Dropped,
    /// It was lost, and this host had dropped nothing.
    Outside,
    /// The kernel thread that receives it waited for a CPU.
    Starved,
}

/// One who has sent less than this many times as much takes only its share of a link.
const UNFAIR: u64 = 2;

/// Who has how much of each queue in one slice.
pub struct QueueUsers(BTreeMap<QueueKey, BTreeMap<CgroupId, u64>>);

impl QueueUsers {
    pub fn of(entries: &[Entry]) -> Self {
        let [mut sent, mut dropped] = <[BTreeMap<_, BTreeMap<_, u64>>; 2]>::default();
        for &Entry { cgroup, event, amount, count } in entries {
            let (users, weight) = match event {
                Event::QueueBytes(queue) => (sent.entry(queue), amount),
                Event::QueueDrop { queue, .. } => (dropped.entry(queue), count),
                _ => continue,
            };
            *users.or_default().entry(cgroup).or_default() += weight;
        }
        // Where no bytes are seen, each loses packets in proportion to what it sends.
        dropped.append(&mut sent);
        QueueUsers(dropped)
    }

    /// Each user's weight. `None` is the victim's own, and that of those who send about as little.
    pub fn shares(
        &self,
        queue: QueueKey,
        is_victim: impl Fn(CgroupId) -> bool,
    ) -> Vec<(Option<CgroupId>, u64)> {
        let users = self.0.get(&queue).into_iter().flatten();
        let own: u64 = users.clone().filter(|it| is_victim(*it.0)).map(|it| it.1).sum();
        users.map(|(&user, &weight)| ((weight > UNFAIR * own).then_some(user), weight)).collect()
    }
}

/// One that is long enough to slow packets.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct LongChain {
    pub chain: Chain,
    /// `None` where it was there before kprof.
    pub loader: Option<CgroupId>,
}

/// Where the kernel goes through a chain of nftables, and a table of the old iptables.
pub const NFTABLES: &str = "nft_do_chain";
pub const IPTABLES: [&str; 2] = ["ipt_do_table", "ip6t_do_table"];
