//! Which processes the stacks of each workload came from.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use rustc_hash::FxHashMap;

use crate::profile::counter::tally;
use crate::profile::{Builder, WorkloadId, reduce};
use crate::raw::Stack;

/// For each workload, tally and window.
const MAX_LABELS: usize = 4;

/// One stack of each process, and how many there were.
#[derive(Default)]
pub struct Processes(FxHashMap<(WorkloadId, u32, std::sync::Arc<str>), (Stack, u64)>);

impl Processes {
    pub fn note(&mut self, workload: WorkloadId, stack: Option<&Stack>) {
        let Some(stack) = stack.filter(|it| it.pid != 0) else { return };
        let (known, stacks) = self
            .0
            .entry((workload, stack.pid, stack.process.clone()))
            .or_insert_with(|| (stack.clone(), 0));
        *stacks += 1;
        known.arguments = known.arguments.take().or_else(|| stack.arguments.clone());
    }

    pub fn tally(self, builder: &mut Builder) {
        let mut tallies = BTreeMap::<_, BTreeMap<String, u64>>::new();
        for ((workload, pid, name), (Stack { inner_pid, parent, arguments, .. }, stacks)) in self.0
        {
            for (tally, label) in [
                (tally::PROCESSES, Some(format!("{pid} {name}"))),
                (
                    tally::INNER_PIDS,
                    (![0, pid].contains(&inner_pid)).then(|| format!("{pid}\t{inner_pid}")),
                ),
                (tally::PARENTS, parent.map(|(parent, pid)| format!("{name}\t{pid} {parent}"))),
                (tally::ARGUMENTS, arguments.map(|line| format!("{name}\t{line}"))),
            ] {
                label.into_iter().for_each(|label| {
                    *tallies.entry((workload, tally)).or_default().entry(label).or_default() +=
                        stacks
                });
            }
        }
        for ((workload, tally), labels) in tallies {
            let mut labels = Vec::from_iter(labels);
            labels.sort_by_key(|&(_, stacks)| Reverse(stacks));
            for (rank, (label, stacks)) in labels.iter().enumerate() {
                builder.workload_mut(workload).tally(
                    tally,
                    if rank < MAX_LABELS { label } else { reduce::OTHER },
                    *stacks,
                );
            }
        }
    }
}
