//! perf's names for hardware, cache and software events.

use anyhow::{Result, bail};
use perf_event_open_sys::bindings as perf;

/// Each list is in the order of the kernel's numbers, and each entry's first name is canonical.
type Names = &'static [&'static [&'static str]];

const HARDWARE: Names = &[
    &["cycles", "cpu-cycles"],
    &["instructions"],
    &["cache-references"],
    &["cache-misses"],
    &["branches", "branch-instructions"],
    &["branch-misses"],
    &["bus-cycles"],
    &["stalled-cycles-frontend", "idle-cycles-frontend"],
    &["stalled-cycles-backend", "idle-cycles-backend"],
    &["ref-cycles"],
];

const SOFTWARE: Names = &[
    &["cpu-clock"],
    &["task-clock"],
    &["page-faults", "faults"],
    &["context-switches", "cs"],
    &["cpu-migrations", "migrations"],
    &["minor-faults"],
    &["major-faults"],
    &["alignment-faults"],
    &["emulation-faults"],
    // `dummy` and `bpf-output` count nothing.
    &[],
    &[],
    &["cgroup-switches"],
];

const CACHES: Names = &[
    &["L1-dcache", "l1-d", "l1d", "L1-data"],
    &["L1-icache", "l1-i", "l1i", "L1-instruction"],
    &["LLC", "L2"],
    &["dTLB", "d-tlb", "Data-TLB"],
    &["iTLB", "i-tlb", "Instruction-TLB"],
    &["branch", "bpu", "btb", "bpc"],
    &["node"],
];
/// Singular, then plural.
const OPERATIONS: Names = &[
    &["load", "loads", "read"],
    &["store", "stores", "write"],
    &["prefetch", "prefetches", "speculative-read", "speculative-load"],
];
const RESULTS: Names = &[&["refs", "Reference", "ops", "access"], &["misses", "miss"]];

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Event {
    /// The canonical one of perf's names.
    pub name: String,
    /// `perf_event_attr.type`.
    pub kind: u32,
    pub config: u64,
}

impl Event {
    pub fn parse(text: &str) -> Result<Event> {
        let wanted = text.trim().to_lowercase().replace('_', "-");
        let mut known = spellings();
        if let Some(index) = known.iter().position(|(name, _)| name.to_lowercase() == wanted) {
            return Ok(known.swap_remove(index).1);
        }
        if wanted.contains([':', '/']) {
            bail!(
                "unknown event {text:?}: modifiers, tracepoints and raw events are not supported; \
                 give a plain name, such as page-faults or branch-misses"
            );
        }
        let likeness =
            |name: &str| strsim::normalized_damerau_levenshtein(&name.to_lowercase(), &wanted);
        known.sort_by(|a, b| likeness(&b.0).total_cmp(&likeness(&a.0)));
        let mut near: Vec<&str> = Vec::new();
        for (_, event) in known.iter().take_while(|(name, _)| likeness(name) >= 0.6) {
            if near.len() < 3 && !near.contains(&event.name.as_str()) {
                near.push(&event.name);
            }
        }
        if near.is_empty() {
            bail!("unknown event {text:?}; `perf list hw cache sw` shows the names");
        }
        bail!("unknown event {text:?}; did you mean {}?", near.join(" or "))
    }
}

/// Every accepted name. Where two events share one, the first is meant.
fn spellings() -> Vec<(String, Event)> {
    let mut all = Vec::new();
    for (kind, events) in
        [(perf::PERF_TYPE_HARDWARE, HARDWARE), (perf::PERF_TYPE_SOFTWARE, SOFTWARE)]
    {
        for (config, names) in (0..).zip(events) {
            let event = || Event { name: names[0].into(), kind, config };
            all.extend(names.iter().map(|&name| (name.into(), event())));
        }
    }
    for (cache, caches) in (0..).zip(CACHES) {
        for (operation, operations) in (0..).zip(OPERATIONS) {
            if matches!(
                (caches[0], operations[0]),
                ("L1-icache", "store") | ("iTLB" | "branch", "store" | "prefetch")
            ) {
                continue;
            }
            for (result, results) in (0..).zip(RESULTS) {
                let name = match result {
                    0 => format!("{}-{}", caches[0], operations[1]),
                    _ => format!("{}-{}-misses", caches[0], operations[0]),
                };
                let config = cache | operation << 8 | result << 16;
                let event = Event { name, kind: perf::PERF_TYPE_HW_CACHE, config };
                for cache in *caches {
                    for operation in suffixes(operations, operation == 0) {
                        let names = suffixes(results, result == 0);
                        all.extend(
                            names.map(|result| {
                                (format!("{cache}{operation}{result}"), event.clone())
                            }),
                        );
                    }
                }
            }
        }
    }
    all
}

/// Loads and accesses go without saying.
fn suffixes(names: &[&str], is_default: bool) -> impl Iterator<Item = String> {
    names.iter().map(|name| format!("-{name}")).chain(is_default.then(String::new))
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use super::*;

    /// perf leaves out fields that are 0.
    fn encoding_by_perf(name: &str) -> (u64, u64) {
        let output = Command::new("perf").args(["stat", "-vv", "-e", name, "true"]).output();
        let text = String::from_utf8(output.expect("this test needs perf").stderr).unwrap();
        let attr =
            text.split("perf_event_attr:").nth(1).unwrap_or_else(|| panic!("{name}: {text}"));
        let field = |label: &str| {
            let mut lines = attr.lines().map(|line| line.split_whitespace().collect::<Vec<_>>());
            lines.find(|words| words.first() == Some(&label)).map_or(0, |words| {
                u64::from_str_radix(words[1].trim_start_matches("0x"), 16).unwrap()
            })
        };
        (field("type"), field("config"))
    }

    #[test]
    fn encodings_are_those_of_perf_stat() {
        let plain = spellings()
            .into_iter()
            .filter(|(name, event)| *name == event.name || event.kind != perf::PERF_TYPE_HW_CACHE);
        let mut names: Vec<String> = plain.map(|(name, _)| name).collect();
        assert_eq!(names.len(), 14 + 13 + 32);
        names.extend(["l1d-miss", "LLC", "d-tlb-write-miss", "btb-read-access"].map(String::from));
        for name in names {
            let event = Event::parse(&name).unwrap();
            assert_eq!((event.kind.into(), event.config), encoding_by_perf(&name), "{name}");
        }
    }

    #[test]
    fn aliases_get_the_canonical_name_and_typos_a_suggestion() {
        assert_eq!(Event::parse(" Faults\n").unwrap().name, "page-faults");
        assert_eq!(Event::parse("l1d_miss").unwrap().name, "L1-dcache-load-misses");
        let message = |text| Event::parse(text).unwrap_err().to_string();
        assert!(message("page-fualts").contains("did you mean page-faults"));
        assert!(message("cycles:u").contains("modifiers"));
        assert!(message("").contains("perf list"));
    }
}
