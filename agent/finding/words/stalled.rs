//! `stalled`: a workload lost much time in a way that no other finding has words for.

use super::case::Case;
use crate::profile::*;

pub fn describe(case: &Case) -> Finding {
    let detail = case.chief_detail().unwrap_or(&Detail::Folded);
    let fix = match detail {
        Detail::Wait { on: Awaited::Io, .. } => {
            "Check the storage behind it, and who else uses that (iostat -x, pidstat -d)."
        }
        _ => {
            "Read its stacks in the wait view, and look in the cpu and wait views of the whole host \
              for others in the same kernel code."
        }
    };
    let culprit = case.culprit.map_or("no known culprit", |_| case.culprit_name());
    let (victims, time, place) =
        (case.victim_names(), case.time_lost(), in_words(case.resource, detail));
    let summary = format!("{victims} lost {time} to {culprit}: it {place}");
    case.finding("stalled", ("waits in", "runs in"), summary, fix.into())
}

/// Such as `waits for the disk in blk_io_schedule`.
fn in_words(resource: Resource, detail: &Detail) -> String {
    let Detail::Wait { on, site } = detail else {
        return format!("is {} ({detail})", resource.about().words);
    };
    match (on, site) {
        (Awaited::Io, _) => {
            format!("waits for the disk in {}", site.as_deref().unwrap_or("io_schedule"))
        }
        (_, Some(site)) => format!("waits in the kernel's {site}"),
        (_, None) => "waits in the kernel".into(),
    }
}
