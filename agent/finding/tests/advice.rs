//! What a finding tells its reader to paste.

use crate::finding::evaluate;
use crate::finding::sketch::Sketch;
use crate::profile::counter::{fact, gauge, tally};
use crate::profile::*;

const SECOND: u64 = 1_000_000_000;

/// The command and its undo, where this unit takes eight seconds from another or from itself.
fn advice(
    unit: &str,
    is_own: bool,
    resource: Resource,
    gauges: &[(&str, u64)],
) -> Option<(String, String)> {
    let (mut sketch, culprit) = (Sketch::new(10 * SECOND), format!("/system.slice/{unit}"));
    sketch.fact(fact::IO_CONTROLLER, "v2");
    let victim = if is_own { &culprit } else { "/system.slice/web.service" };
    let disk = Device { number: DeviceNumber::parse("8:0").unwrap(), name: None };
    if let line = sketch.blame(victim, Some(&culprit), resource, 8 * SECOND)
        && resource == Resource::Disk
    {
        line.cause.detail = Detail::Disk { disk, late: Late::BehindOthers };
    }
    for workload in &mut sketch.profile_mut().workloads {
        workload.identity_mut().kind = Kind::Service;
        workload.tally(tally::DISK_TRAFFIC, "8:0 wbps", 2_000_000_000);
        workload.gauges.extend(gauges.iter().map(|&(name, value)| (name.into(), value)));
    }
    let Particulars { command, undo, .. } = evaluate(sketch.profile()).remove(0).particulars;
    assert_eq!(command.is_some(), undo.is_some());
    command.zip(undo)
}

const ALL_KNOWN: [(&str, u64); 7] = [
    (gauge::CPU_QUOTA_US, 20_000),
    (gauge::CPU_PERIOD_US, 100_000),
    (gauge::MEMORY_LIMIT_BYTES, 4096),
    (gauge::MEMORY_MAX_BYTES, 4096),
    (gauge::MEMORY_BYTES, 4096),
    (gauge::IO_LIMITS, 0),
    ("cpu_weight", 100),
];

#[test]
fn a_command_only_raises_what_is_the_victims_or_slows_a_culprits_io() {
    let set = |unit: &str, [new, old]: [&str; 2]| {
        let set = |value| format!("systemctl set-property {unit}.service {value}");
        Some((set(new), set(old)))
    };
    for &resource in Resource::ALL {
        let expected = match resource {
            // It never ran, so no weight is too much.
            Resource::Cpu => set("web", ["CPUWeight=10000", "CPUWeight=100"])
                .zip(set("backup", ["CPUWeight=1", "CPUWeight=100"]))
                .map(|(own, its)| (own.0 + " && " + &its.0, own.1 + " && " + &its.1)),
            Resource::Throttle => set("backup", ["CPUQuota=90%", "CPUQuota=20%"]),
            Resource::Disk | Resource::Writeback => set(
                "backup",
                [
                    "'IOWriteBandwidthMax=/dev/block/8:0 25000000'",
                    "'IOWriteBandwidthMax=/dev/block/8:0 infinity'",
                ],
            ),
            Resource::Mitigation => continue,
            _ => None,
        };
        assert_eq!(advice("backup.service", false, resource, &ALL_KNOWN), expected, "{resource:?}");
    }
    let own = |gauges| advice("backup.service", true, Resource::Reclaim, gauges);
    assert_eq!(own(&ALL_KNOWN), set("backup", ["MemoryMax=1048576", "MemoryMax=4096"]));
    // What it met was `memory.high`, or an ancestor's limit.
    assert_eq!(own(&ALL_KNOWN[..3]), None);
}

#[test]
fn nothing_caps_what_keeps_the_node_running() {
    for unit in [
        "containerd.service",
        "kubelet.service",
        "ssh.service",
        "systemd-journald.service",
        "crio.service",
        "kprof.service",
    ] {
        for resource in [Resource::Disk, Resource::Writeback, Resource::Lock, Resource::Reclaim] {
            assert_eq!(advice(unit, false, resource, &ALL_KNOWN), None, "{unit}");
        }
        let (command, _) = advice(unit, false, Resource::Cpu, &ALL_KNOWN).unwrap();
        assert_eq!(command, "systemctl set-property web.service CPUWeight=10000");
    }
}

#[test]
fn nobody_is_told_to_limit_the_agent() {
    let says_limit = |is_agent: bool| {
        let mut sketch = Sketch::new(10 * SECOND);
        sketch.blame("/web", Some("/watcher"), Resource::Cpu, 8 * SECOND);
        if is_agent {
            let id = sketch.profile().workload_at("/watcher").unwrap();
            sketch.profile_mut().workloads[id as usize].set_gauge(gauge::IS_AGENT, 1);
        }
        evaluate(sketch.profile())[0].fix.contains("limit")
    };
    assert_eq!([false, true].map(says_limit), [true, false]);
}

#[test]
fn nothing_is_aimed_at_a_container_for_what_runs_within_it() {
    let command = |name: &str| {
        let mut sketch = Sketch::new(10 * SECOND);
        sketch.blame("/c", Some("/c"), Resource::Throttle, 8 * SECOND);
        let workload = &mut sketch.profile_mut().workloads[0];
        workload.gauges.extend(ALL_KNOWN.map(|(name, value)| (name.into(), value)));
        let it = workload.identity_mut();
        (it.name, it.kind) = (name.into(), Kind::Container);
        (it.runtime, it.container_id) = (Some("docker".into()), Some("3f".repeat(32)));
        evaluate(sketch.profile()).remove(0).particulars.command
    };
    assert!(command("runner").is_some());
    assert_eq!(command("runner > job"), None);
}
