//! What version 1 stored as words: its episodes, and in the first release its details too. This is
//! the one place that reads a detail's text.

use std::sync::Arc;

use strum::VariantArray;

use crate::profile::*;

/// Each is a finding in JSON.
pub fn episodes(findings: Vec<&str>) -> Result<Vec<Episode>, super::Refusal> {
    findings
        .into_iter()
        .map(|json| super::wire::from_json(json).map(Episode::from_worded))
        .collect()
}

/// Its `Display` is always `text` again.
pub fn detail(resource: Resource, text: &Arc<str>) -> Detail {
    let guesses = fixed_details().chain(lock(text).map(Detail::Lock)).chain(with_parts(text));
    let otherwise =
        if resource == Resource::Mitigation { Detail::Mitigation } else { Detail::Text };
    let mut matching = guesses.filter(|guess| guess.to_string() == **text);
    matching.next().unwrap_or_else(|| otherwise(text.clone()))
}

fn fixed_details() -> impl Iterator<Item = Detail> {
    use Detail::*;
    [IdleWakeUp, Steal, CpuQuota, OwnFadvise, NegativeDentries, CrossCpuCalls, Folded]
        .into_iter()
        .chain(Behind::VARIANTS.iter().copied().map(RunQueue))
        .chain(crate::profile::Reclaim::VARIANTS.iter().copied().map(Reclaim))
        .chain(crate::profile::Softirq::VARIANTS.iter().copied().map(Softirq))
}

fn with_parts(text: &str) -> Option<Detail> {
    if let Some(spun_for) = text.strip_suffix(" (spinning)") {
        return lock(spun_for).map(Detail::Spinning);
    }
    if let Some((speed, number)) = text.split_once("journal commit on device ") {
        let filesystem = Device { number: DeviceNumber::parse(number)?, name: None };
        return Some(Detail::Commit { filesystem, slow: !speed.is_empty() });
    }
    let site = text.strip_prefix("uninterruptible wait")?.strip_prefix(" at ");
    let on = match site {
        Some("kernel_clone" | "__refrigerator") => Awaited::ByDesign,
        _ => Awaited::Unknown,
    };
    Some(Detail::Wait { on, site: site.map(Into::into) })
}

fn lock(text: &str) -> Option<Lock> {
    fn spelled<T: VariantArray + Copy + Into<&'static str>>(text: &str) -> Option<T> {
        T::VARIANTS.iter().copied().find(|&it| it.into() == text)
    }
    let (name, technical) = text.trim_end_matches(')').split_once(" (").unwrap_or((text, text));
    let (kind, site) = technical.split_once(" at ").unzip();
    let lock = Lock {
        object: None,
        name: spelled(name),
        kind: spelled(kind.unwrap_or(technical)),
        site: site.map(Into::into),
    };
    (lock.name.is_some() || lock.kind.is_some()).then_some(lock)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::profile::synthetic::seeded;

    fn typed(text: &str) -> String {
        format!("{:?}", detail(Resource::Lock, &text.into()))
    }

    #[test]
    fn every_wording_of_the_first_release_gets_its_type() {
        for (text, expected) in [
            (
                "directory lock (rwsem at iterate_dir)",
                "Some(Directory), kind: Some(Rwsem), site: S",
            ),
            ("mmap_lock (rwsem)", "Some(Mmap), kind: Some(Rwsem), site: None"),
            ("per-CPU rwsem at f", "name: None, kind: Some(PerCpuRwsem)"),
            ("rt_mutex", "Some(RtMutex)"),
            ("file write lock (spinning)", "Spinning(Lock { name: Some(FileWrite)"),
            ("rwsem at f (spinning)", "Spinning(Lock { name: None, kind: Some(Rwsem)"),
            ("hypervisor steal", "Steal"),
            ("run queue", "RunQueue(Workload)"),
            ("run queue, behind jbd2", "RunQueue(Jbd2)"),
            ("reclaim at its own memory limit", "Reclaim(OwnLimit)"),
            ("slow journal commit on device 254:1", "slow: true"),
            ("journal commit on device 8:0", "slow: false"),
            ("NET_RX softirq", "Softirq(NetRx)"),
            ("uninterruptible wait at kernel_clone", "ByDesign"),
            ("uninterruptible wait", "Unknown, site: None"),
            ("(other)", "Folded"),
        ] {
            assert!(typed(text).contains(expected), "{text} is {}", typed(text));
        }
    }

    proptest! {
        #![proptest_config(seeded(512))]

        #[test]
        fn no_text_changes(
            text in "(rwsem|mmap_lock| at | \\(|\\)|spinning|journal commit on device |[0-9:]{1,9}|.){0,6}"
        ) {
            prop_assert_eq!(detail(Resource::Lock, &text.as_str().into()).to_string(), text);
        }
    }
}
