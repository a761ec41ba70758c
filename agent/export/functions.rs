//! The weight of each function: at the leaf of a stack, and anywhere in it.

use super::paths::{Label, Labels};
use crate::profile::{Profile, Sample};

pub struct Function<'a> {
    pub label: Label<'a>,
    pub own: u64,
    pub total: u64,
}

/// The functions that have any weight in these samples.
pub fn weigh<'a>(
    profile: &'a Profile,
    samples: impl Iterator<Item = &'a Sample>,
) -> Vec<Function<'a>> {
    let mut stack_weights = vec![0u64; profile.stacks.len()];
    for sample in samples {
        let weight = &mut stack_weights[sample.origin.stack as usize];
        *weight = weight.saturating_add(sample.value);
    }
    let mut labels = Labels::default();
    let frames = labels.add_frames(profile);
    // Own weight, total weight, and the last stack counted, so that recursion counts once.
    let mut sums = vec![(0u64, 0u64, usize::MAX); labels.list.len()];
    let stacks = profile.stacks.iter().zip(stack_weights).filter(|&(_, weight)| weight > 0);
    for (index, (stack, weight)) in stacks.enumerate() {
        for (depth, &frame) in stack.iter().enumerate() {
            let (own, total, counted) = &mut sums[frames[frame as usize] as usize];
            if std::mem::replace(counted, index) != index {
                *total = total.saturating_add(weight);
            }
            if depth + 1 == stack.len() {
                *own = own.saturating_add(weight);
            }
        }
    }
    let functions = labels.list.into_iter().zip(sums);
    functions
        .map(|(label, (own, total, _))| Function { label, own, total })
        .filter(|function| function.total > 0)
        .collect()
}

/// The `count` heaviest at the leaf, heaviest first.
pub fn heaviest<'a, 'b>(functions: &'a [Function<'b>], count: usize) -> Vec<&'a Function<'b>> {
    let key = |function: &&Function<'b>| (std::cmp::Reverse(function.own), function.label);
    let mut ranked: Vec<_> = functions.iter().filter(|function| function.own > 0).collect();
    if ranked.len() > count {
        ranked.select_nth_unstable_by_key(count, key);
        ranked.truncate(count);
    }
    ranked.sort_by_key(key);
    ranked
}
