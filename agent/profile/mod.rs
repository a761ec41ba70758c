//! All of one time window, symbolized and self-contained. Nothing here needs root or BPF.

mod builder;
pub mod cgroup_path;
pub mod counter;
mod counts;
mod coverage;
mod cut;
mod denial;
mod dentries;
mod detail;
mod device;
mod episode;
mod evidence;
pub mod file;
mod gap;
mod losses;
mod merge;
mod mitigation_code;
mod model;
mod pairing;
mod plumbing;
mod probe;
mod query;
pub mod reduce;
mod resource;
mod runtimes;
#[cfg(test)]
pub mod synthetic;
mod table;
mod verdict;

pub use builder::Builder;
pub use counts::{Count, Measure};
pub use coverage::Coverage;
pub use denial::{Denial, Figures, Level, Refusal, Sharers};
pub use detail::*;
pub use device::{Device, DeviceNumber, IoLimit};
pub use episode::{Culprit, Episode, Harm, Topic};
pub use gap::Gap;
pub use losses::Losses;
pub use mitigation_code::{MitigationSamples, mitigation_at};
pub use model::*;
pub use plumbing::is_plumbing;
pub use probe::Probe;
pub use query::{apportion, total};
pub use resource::{About, CALL_STORM_RATE, Resource};
pub use table::{Limit, Table};
pub use verdict::{Finding, InPod, Link, Particulars, Process, Role, Severity, Through};
