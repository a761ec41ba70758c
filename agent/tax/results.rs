//! What `kprof tax` measured, as it is printed in JSON, saved and compared.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs::{self, File};
use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

use super::ratio::{MIN_ROUNDS, Ratio, median};
use crate::probe::host_mitigations;

const SCHEMA: u64 = 1;
const MAX_FILE_BYTES: u64 = 4 << 20;
const MAX_ENTRIES: usize = 64;

#[derive(Serialize, Deserialize)]
pub struct Results {
    schema: u64,
    pub host: Host,
    /// The user's own load, if there was one.
    pub command: Option<Vec<String>>,
    /// The first is the baseline of the others' ratios.
    pub variants: Vec<Variant>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Host {
    pub name: String,
    pub kernel: String,
    pub cpu: Option<String>,
    pub facts: BTreeMap<String, String>,
}

/// A setting or a runtime.
#[derive(Serialize, Deserialize)]
pub struct Variant {
    pub name: String,
    /// Why this host does not offer it.
    pub unavailable: Option<String>,
    /// The seccomp and speculation lines of the worker's `/proc/self/status`.
    pub state: BTreeMap<String, String>,
    pub loads: Vec<Series>,
}

#[derive(Serialize, Deserialize)]
pub struct Series {
    /// A load, `command`, or a step in a container's life.
    pub name: String,
    /// For one operation, in each round.
    pub ns: Vec<f64>,
    #[serde(skip_deserializing)]
    pub ratio: Option<Ratio>,
}

impl Variant {
    pub fn new(name: &str) -> Self {
        Variant { name: name.into(), unavailable: None, state: BTreeMap::new(), loads: Vec::new() }
    }

    pub fn series(&self, name: &str) -> Option<&Series> {
        self.loads.iter().find(|series| series.name == name)
    }
}

impl Results {
    pub fn new(command: &[OsString], mut variants: Vec<Variant>) -> Self {
        if let [baseline, others @ ..] = &mut variants[..] {
            for series in others.iter_mut().flat_map(|variant| &mut variant.loads) {
                series.ratio =
                    baseline.series(&series.name).map(|base| Ratio::paired(&series.ns, &base.ns));
            }
        }
        let system = rustix::system::uname();
        let cpus = fs::read_to_string("/proc/cpuinfo").unwrap_or_default();
        let model = cpus.lines().find_map(|line| line.strip_prefix("model name")?.split_once(':'));
        let host = Host {
            name: system.nodename().to_string_lossy().into(),
            kernel: system.release().to_string_lossy().into(),
            cpu: model.map(|(_, name)| name.trim().into()),
            facts: host_mitigations::facts(),
        };
        let words = command.iter().map(|word| word.to_string_lossy().into());
        Results {
            schema: SCHEMA,
            host,
            command: (!command.is_empty()).then(|| words.collect()),
            variants,
        }
    }

    pub fn read(path: &Path) -> Result<Self> {
        let mut bytes = Vec::new();
        File::open(path)
            .and_then(|file| file.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes))
            .with_context(|| format!("cannot read {} (check the path)", path.display()))?;
        Self::parse(&bytes).with_context(|| {
            format!(
                "{} holds no results that this kprof can use (save some with `kprof tax -o FILE`)",
                path.display()
            )
        })
    }

    fn parse(bytes: &[u8]) -> Result<Self> {
        ensure!(bytes.len() as u64 <= MAX_FILE_BYTES, "it is larger than 4 MiB");
        let json: serde_json::Value =
            serde_json::from_slice(bytes.strip_prefix(b"\xef\xbb\xbf").unwrap_or(bytes))?;
        ensure!(json["schema"].as_u64() <= Some(SCHEMA), "it is from a newer kprof");
        let results: Results = serde_json::from_value(json)?;
        let is_sound = |series: &Series| {
            series.ns.len() >= MIN_ROUNDS as usize
                && series.ns.iter().all(|ns| (1e-3..1e18).contains(ns))
        };
        let is_whole = |variant: &Variant| {
            variant.loads.len() <= MAX_ENTRIES && variant.loads.iter().all(is_sound)
        };
        ensure!(
            (1..=MAX_ENTRIES).contains(&results.variants.len())
                && results.variants.iter().all(is_whole),
            "its timings are missing or out of range"
        );
        Ok(results)
    }
}

/// Two runs side by side.
#[derive(Serialize)]
pub struct Comparison {
    schema: u64,
    pub before: Host,
    pub after: Host,
    pub rows: Vec<Row>,
}

#[derive(Serialize)]
pub struct Row {
    pub variant: String,
    pub load: String,
    pub before_ns: f64,
    pub after_ns: f64,
    pub ratio: Ratio,
}

impl Comparison {
    pub fn of(before: &Results, after: &Results) -> Result<Self> {
        let mut rows = Vec::new();
        for variant in &after.variants {
            let Some(earlier) = before.variants.iter().find(|it| it.name == variant.name) else {
                continue;
            };
            let is_same_work =
                |series: &&Series| series.name != "command" || before.command == after.command;
            rows.extend(variant.loads.iter().filter(is_same_work).filter_map(|series| {
                let earlier = earlier.series(&series.name)?;
                Some(Row {
                    variant: variant.name.clone(),
                    load: series.name.clone(),
                    before_ns: median(&earlier.ns),
                    after_ns: median(&series.ns),
                    ratio: Ratio::unpaired(&series.ns, &earlier.ns),
                })
            }));
        }
        ensure!(
            !rows.is_empty(),
            "the two runs have no load in common; measure both with the same loads or command"
        );
        Ok(Comparison {
            schema: SCHEMA,
            before: before.host.clone(),
            after: after.host.clone(),
            rows,
        })
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};

    use super::*;

    fn saved() -> Vec<u8> {
        fs::read(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/tax-v1.json")).unwrap()
    }

    #[test]
    fn the_first_format_still_reads_as_an_editor_saves_it() {
        let text =
            format!("\u{feff}{}\r\n", String::from_utf8(saved()).unwrap().replace('\n', "\r\n"));
        let results = Results::parse(text.as_bytes()).unwrap();
        let rows = Comparison::of(&results, &results).unwrap().rows;
        assert!(rows.iter().all(|row| row.ratio.median == 1.0 && !row.ratio.differs));
    }

    proptest! {
        #![proptest_config(Config { rng_seed: RngSeed::Fixed(5), failure_persistence: None, ..Config::default() })]

        #[test]
        fn a_damaged_file_is_refused_or_compares_to_finite_ratios(
            at in any::<prop::sample::Index>(), cut in 0usize..40, patch in "[-0-9e.,\\]\\[]{0,4}",
        ) {
            let mut bytes = saved();
            let start = at.index(bytes.len() - cut);
            bytes.splice(start..start + cut, patch.bytes());
            if let Ok(results) = Results::parse(&bytes) {
                let rows = Comparison::of(&results, &results).map(|it| it.rows).unwrap_or_default();
                prop_assert!(rows.iter().all(|row| row.ratio.high.is_finite() && row.ratio.low > 0.0));
            }
        }
    }
}
