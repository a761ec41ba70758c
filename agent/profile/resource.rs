//! The one table that says what each resource is. Reports, metrics, `top` and the browser read it.

use serde::{Deserialize, Serialize};
use strum::VariantArray;

use super::{Mode, Probe, ProbeState};

/// Cross-CPU calls a second that are harm enough, however quickly a CPU gets through their handlers.
pub const CALL_STORM_RATE: f64 = 10_000.0;

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize, VariantArray,
)]
#[serde(rename_all = "kebab-case")]
pub enum Resource {
    Lock,
    PageCache,
    Dentry,
    Cpu,
    Throttle,
    Reclaim,
    Eviction,
    Journal,
    Disk,
    Writeback,
    FileLock,
    Softirq,
    Ipi,
    Mitigation,
    Network,
    Hooks,
    Other,
    /// Last, since it follows what the daemon lost on all the others.
    Daemon,
}

#[derive(Clone, Copy, Debug, Serialize)]
pub struct About {
    pub name: &'static str,
    /// What a thread does while it loses time here.
    pub words: &'static str,
    /// The probe that books it.
    pub probe: Probe,
    /// Whether the loss is part of the victim's CPU time too. No two resources overlap each other.
    pub overlaps_running: bool,
    /// The view that best shows what a culprit did.
    pub culprit_view: &'static str,
    /// On a light page and on a dark one.
    pub colours: [&'static str; 2],
    /// What profile files store. It never changes.
    #[serde(skip)]
    pub code: u8,
}

impl Resource {
    pub const ALL: &[Resource] = Resource::VARIANTS;

    pub const fn about(self) -> About {
        const fn row(
            code: u8,
            name: &'static str,
            probe: Probe,
            words: &'static str,
            colours: [&'static str; 2],
        ) -> About {
            About {
                name,
                words,
                probe,
                overlaps_running: false,
                culprit_view: "cause",
                colours,
                code,
            }
        }
        // The hues are from Okabe and Ito's and Paul Tol's palettes for colour-blind readers.
        match self {
            Resource::Lock => {
                row(1, "lock", Probe::Lock, "waiting for a kernel lock", ["#d55e00"; 2])
            }
            Resource::PageCache => About {
                culprit_view: "fadvise",
                ..row(
                    2,
                    "page-cache",
                    Probe::Fadvise,
                    "waiting for page-cache drains",
                    ["#cc79a7"; 2],
                )
            },
            Resource::Dentry => About {
                overlaps_running: true,
                culprit_view: "dentry",
                ..row(
                    3,
                    "dentry",
                    Probe::Dentry,
                    "searching a bloated dentry table",
                    ["#009e73"; 2],
                )
            },
            Resource::Cpu => {
                row(4, "cpu", Probe::Sched, "waiting for a CPU", ["#0072b2", "#3590d0"])
            }
            Resource::Throttle => {
                row(5, "throttle", Probe::Sched, "held by a CPU quota", ["#e69f00"; 2])
            }
            Resource::Reclaim => {
                row(6, "reclaim", Probe::Reclaim, "reclaiming memory", ["#56b4e9"; 2])
            }
            Resource::Eviction => {
                row(14, "eviction", Probe::Eviction, "reading evicted pages back", ["#44aa99"; 2])
            }
            Resource::Journal => {
                row(7, "journal", Probe::Journal, "waiting for a journal", ["#882255", "#b8457e"])
            }
            Resource::Disk => {
                row(11, "disk", Probe::Disk, "waiting for a busy disk", ["#8c510a", "#c08a3e"])
            }
            Resource::Writeback => {
                row(12, "writeback", Probe::Writeback, "waiting for dirty pages", ["#cc6677"; 2])
            }
            Resource::FileLock => row(
                13,
                "file-lock",
                Probe::FileLock,
                "waiting for a file's lock",
                ["#aa4499", "#c56bb5"],
            ),
            Resource::Softirq => {
                row(8, "softirq", Probe::Softirq, "interrupted by softirq work", ["#999933"; 2])
            }
            Resource::Ipi => About {
                overlaps_running: true,
                ..row(
                    9,
                    "ipi",
                    Probe::Ipi,
                    "interrupted by cross-CPU calls",
                    ["#332288", "#8877dd"],
                )
            },
            Resource::Mitigation => About {
                overlaps_running: true,
                ..row(
                    10,
                    "mitigation",
                    Probe::Mitigation,
                    "in speculation mitigations",
                    ["#ddcc77"; 2],
                )
            },
            Resource::Daemon => row(
                15,
                "daemon",
                Probe::Daemon,
                "waiting for a shared daemon",
                ["#117733", "#3fa863"],
            ),
            Resource::Network => {
                row(16, "network", Probe::Network, "waiting for queued packets", ["#6699cc"; 2])
            }
            Resource::Hooks => {
                row(17, "hooks", Probe::Cpu, "running others' hooks", ["#997700", "#c9a227"])
            }
            Resource::Other => {
                row(0, "other", Probe::Sched, "blocked in the kernel", ["#a5acb8", "#5d6673"])
            }
        }
    }

    pub const fn name(self) -> &'static str {
        self.about().name
    }

    /// Whether a thread that loses time here is off its CPU and not waiting for one.
    pub fn puts_to_sleep(self) -> bool {
        use Resource::*;
        match self {
            Lock | PageCache | Reclaim | Eviction | Journal | Disk | Writeback | FileLock
            | Other | Daemon | Network => true,
            Dentry | Cpu | Throttle | Softirq | Ipi | Mitigation | Hooks => false,
        }
    }

    pub fn is_watched_by(self, probes: &[ProbeState]) -> bool {
        probes
            .iter()
            .any(|probe| probe.name == self.about().probe.name() && probe.mode != Mode::Off)
    }

    pub fn from_code(code: u8) -> Option<Resource> {
        Resource::ALL.iter().copied().find(|it| it.about().code == code)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_resource_has_its_own_code_and_one_name() {
        for &resource in Resource::ALL {
            assert_eq!(Resource::from_code(resource.about().code), Some(resource));
            assert_eq!(serde_json::to_value(resource).unwrap(), resource.name());
        }
    }

    #[test]
    fn released_codes_keep_their_meaning() {
        let names =
            (0..=10).map(|code| Resource::from_code(code).unwrap().name()).collect::<Vec<_>>();
        assert_eq!(
            names.join(" "),
            "other lock page-cache dentry cpu throttle reclaim journal softirq ipi mitigation"
        );
    }
}
