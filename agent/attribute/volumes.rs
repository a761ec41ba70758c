//! Full and filling filesystems, laid on whose data grew.

use std::sync::Arc;

use super::books::Books;
use super::holding::Verdict;
use crate::profile::{Basis, Figures, Forecast, Limit};
use crate::raw::*;

/// Of the filesystem. Who holds less only wrote last.
const LEAST_SHARE: f64 = 0.1;

pub fn judge(books: &Books, tight: &Tight, volume: &Volume) -> Verdict {
    let of_workload = |holder: &Holder, figure: fn(&Holder) -> u64| {
        let kin = tight.holders.iter().filter(|it| books.are_one(it.cgroup, holder.cgroup));
        kin.map(figure).sum::<u64>()
    };
    let most = |figure: fn(&Holder) -> u64| {
        tight.holders.iter().rev().map(|it| (it, of_workload(it, figure))).max_by_key(|it| it.1)
    };
    let deadline = volume.deadline.filter(|_| volume.grew > 0);
    let grower =
        most(|it| it.grew.unwrap_or(0)).filter(|it| deadline.is_some() && it.1 > volume.grew / 2);
    let largest =
        most(|it| it.held).filter(|it| it.1 as f64 > LEAST_SHARE * tight.level.capacity as f64);
    let holder = if deadline.is_some() { grower } else { largest }.map(|it| it.0);
    let owned: u64 = tight.holders.iter().map(|it| it.held).sum();
    let is_gauged = tight.level.capacity > 0;
    let percent =
        grower.map_or(0, |(_, grew)| (100.0 * grew as f64 / volume.grew as f64).min(100.0) as u8);
    let object = |it: &Holder| volume.objects.iter().find(|(cgroup, _)| *cgroup == it.cgroup);
    Verdict {
        culprit: holder.map(|it| it.cgroup),
        basis: if tight.inferred || tight.limit == Limit::DiskQuota {
            Basis::Inferred
        } else {
            Basis::Measured
        },
        figures: Figures {
            used: is_gauged.then_some(tight.level.used),
            capacity: is_gauged.then_some(tight.level.capacity),
            held: holder.map(|it| of_workload(it, |it| it.held)),
            grew: holder.and_then(|it| it.grew),
            unowned: is_gauged.then(|| tight.level.used.saturating_sub(owned)),
            forecast: deadline.map(|(seconds, evicts)| Forecast { seconds, evicts, percent }),
        },
        object: holder.and_then(object).map(|(_, path)| Arc::clone(path)),
    }
}
