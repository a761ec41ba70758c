//! How much of a wait for a CPU the weights explain. The scheduler shares a CPU among the children
//! of one cgroup at a time, so two workloads compete where their paths part.

use crate::profile::{Workload, reduce};

const DEFAULT_WEIGHT: f64 = 100.0;
/// Stands for `cpu.idle`.
const LEAST_WEIGHT: f64 = 1e-4;

/// The subtree with which a victim competes.
#[derive(Clone, Copy)]
pub struct Rival<'a> {
    pub branch: &'a str,
    /// How many names the two paths share.
    pub level: usize,
    /// Its weight over the victim's.
    pub advantage: f64,
    /// The part of that which the victim asked for, by a low weight or nice level. At least 1.
    pub conceded: f64,
}

impl<'a> Rival<'a> {
    /// `niceness` is the share of its weight that the victim's nice level leaves it. With no
    /// culprit, it is a crowd that counts as one of the default weight. The victim used `cpus`.
    pub fn of(
        victim: &Workload,
        culprit: Option<&'a Workload>,
        niceness: f64,
        cpus: f64,
    ) -> Rival<'a> {
        let names = |path: &'a str| path.split('/').filter(|it| !it.is_empty());
        let own = victim.identity.cgroup.split('/').filter(|it| !it.is_empty());
        let other = culprit.map_or("", |it| &it.identity.cgroup);
        let shared = match culprit {
            Some(_) => own.clone().zip(names(other)).take_while(|(a, b)| a == b).count(),
            None => own.clone().count().saturating_sub(1),
        };
        let weight = |workload: &Workload, depth: usize| {
            Some((workload.cpu_weight(depth.checked_sub(shared + 1)?)? as f64).max(LEAST_WEIGHT))
        };
        // A nice level counts only among the threads of one cgroup of the CPU controller.
        let own_weight = match weight(victim, own.count()) {
            _ if victim.cpu_weight(0) == Some(0) => LEAST_WEIGHT,
            Some(weight) => weight,
            None => DEFAULT_WEIGHT * niceness.max(LEAST_WEIGHT),
        };
        let theirs =
            culprit.and_then(|it| weight(it, names(other).count())).unwrap_or(DEFAULT_WEIGHT);
        let end = other.match_indices('/').nth(shared + 1).map_or(other.len(), |(at, _)| at);
        // Those that were summed up each took little, and here each has a share of its own.
        let spread = usize::from(culprit.is_some_and(|it| it.identity.owner.is_some()));
        let is_crowd = reduce::is_group(other) && names(other).count() <= shared + 1 + spread;
        // A pod's weight is its request, which is low only beside what it uses.
        let ordinary = victim.reserved_cpus().map_or(DEFAULT_WEIGHT, |it| own_weight * cpus / it);
        Rival {
            branch: &other[..end],
            level: shared,
            advantage: if is_crowd { f64::MAX.sqrt() } else { theirs / own_weight },
            conceded: (theirs.min(ordinary) / own_weight).max(1.0),
        }
    }
}

/// The time that a victim would have had under weighted max-min fairness. It had `ran`, and each
/// rival had its advantage and took so much from it. A rival that wants less leaves the rest to others.
pub fn due(ran: f64, rivals: impl Iterator<Item = (f64, f64)> + Clone) -> f64 {
    let contested = ran + rivals.clone().map(|(_, took)| took).sum::<f64>();
    let (mut least, mut most) = (ran, contested);
    for _ in 0..20 {
        let share = least.midpoint(most);
        let used: f64 = rivals.clone().map(|(advantage, took)| took.min(share * advantage)).sum();
        if share + used < contested { least = share } else { most = share }
    }
    most
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_light_rival_leaves_its_share_to_the_others() {
        let due = |ran, rivals: &[(f64, f64)]| (due(ran, rivals.iter().copied()) * 100.0).round();
        assert_eq!(due(0.25, &[(1.0, 0.75)]), 50.0);
        assert_eq!(due(0.2, &[(1.0, 0.7), (1.0, 0.1)]), 45.0);
        assert_eq!(due(0.0, &[(3.0, 1.0)]), 25.0);
        assert_eq!(due(0.9, &[(1.0, 0.1)]), 90.0);
    }
}
