//! `mitigation-tax`: a workload that is slowed by a speculation mitigation, not by a neighbour.

use rustc_hash::FxHashMap;

use crate::profile::MitigationSamples;
use crate::profile::counter::{self, tally};
use crate::profile::{Basis, Profile, Resource, View, WorkloadId};
use crate::profile::{Finding, Severity};
use crate::text::{duration, percent};

/// In CPUs. Below this a workload is too idle for its speed to matter.
const BUSY: f64 = 0.2;
/// With fewer kernel samples, a share is noise.
const MIN_KERNEL_SAMPLES: f64 = 50.0;
/// Of kernel samples, for a note; of all samples, for a warning.
const NOTABLE_SHARE: f64 = 0.15;
const COSTLY_SHARE: f64 = 0.2;

/// Work that the kernel does on every entry or exit, as the `vulnerabilities` files spell it.
const ENTRY_MITIGATIONS: [(&str, &str); 6] = [
    ("Mitigation: PTI", "page-table isolation"),
    ("Mitigation: IBRS", "IBRS"),
    ("Indirect Branch Restricted Speculation", "IBRS"),
    ("Mitigation: IBPB", "IBPB"),
    ("Clear CPU buffers", "CPU buffer clearing"),
    ("Clear Register File", "CPU buffer clearing"),
];

pub fn evaluate(profile: &Profile) -> Vec<Finding> {
    let host = HostSettings(profile);
    let samples = MitigationSamples::of(profile);
    let twins = std::cell::LazyCell::new(|| Twins::of(profile));
    let busy = profile.workload_ids().filter(|&id| {
        profile.workload(id).selected && is_busy(profile, profile.cpu_ns(id).unwrap_or(0))
    });
    busy.filter_map(|id| {
        let settings = settings_of(&host, id);
        if settings.is_empty() {
            host_wide(&host, id, &samples[id as usize])
        } else {
            Some(per_workload(&host, id, &settings, twins.unmitigated(profile, id)))
        }
    })
    .collect()
}

fn is_busy(profile: &Profile, cpu_ns: u64) -> bool {
    profile.per_second(cpu_ns) >= BUSY * 1e9
}

struct HostSettings<'a>(&'a Profile);

impl HostSettings<'_> {
    fn fact(&self, name: &str) -> &str {
        self.0.host.facts.get(name).map_or("", String::as_str)
    }

    fn forces_ssbd(&self) -> bool {
        let state = self.fact("vulnerability.spec_store_bypass");
        state.starts_with("Mitigation") && !state.contains("prctl")
    }

    /// Without a sibling thread, STIBP has nothing to restrict.
    fn makes_stibp_moot(&self) -> bool {
        // Before it had modes, the kernel just listed it.
        let mut parts = self.fact("vulnerability.spectre_v2").split([',', ';']).map(str::trim);
        self.fact("smt.active") == "0"
            || parts.any(|part| ["STIBP", "STIBP: forced", "STIBP: always-on"].contains(&part))
    }

    fn seccomp_forces_mitigations(&self) -> bool {
        self.fact("vulnerability.spec_store_bypass").contains("seccomp")
            || self.fact("cmdline").contains("=seccomp")
    }

    /// The `vulnerabilities` files that report some mitigation at work.
    fn active(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.host.facts.iter().filter_map(|(key, state)| {
            let is_active = state.contains("Mitigation") || state.contains("Safe RET");
            Some((key.strip_prefix("vulnerability.").filter(|_| is_active)?, state.as_str()))
        })
    }

    fn on_kernel_entry(&self) -> Vec<&'static str> {
        let listed = ENTRY_MITIGATIONS
            .iter()
            .filter(|(words, _)| self.active().any(|(_, state)| state.contains(words)));
        let switches = [("debugfs.pti", "page-table isolation"), ("debugfs.ibrs", "IBRS")];
        let switched = switches.iter().filter(|(switch, _)| self.fact(switch) == "1");
        let mut names: Vec<_> = listed.chain(switched).map(|(_, name)| *name).collect();
        names.sort_unstable();
        names.dedup();
        names
    }
}

struct Setting {
    name: &'static str,
    cpu_ns: u64,
    boot_parameter: &'static str,
    protects_against: &'static str,
}

/// What a CPU-bound workload runs with, although the host lets others run without.
fn settings_of(host: &HostSettings, id: WorkloadId) -> Vec<Setting> {
    let total = |name| host.0.counter(id, name).unwrap_or(0);
    if total(counter::CPU_USER_NS) < total(counter::CPU_KERNEL_NS) {
        return Vec::new();
    }
    let ssbd = (!host.forces_ssbd()).then(|| Setting {
        name: "SSBD",
        cpu_ns: total(counter::SSBD_CPU_NS),
        boot_parameter: "spec_store_bypass_disable",
        protects_against: "Speculative Store Bypass (Spectre v4) by untrusted code inside the process",
    });
    let stibp = (!host.makes_stibp_moot()).then(|| Setting {
        name: "STIBP",
        cpu_ns: total(counter::STIBP_CPU_NS),
        boot_parameter: "spectre_v2_user",
        protects_against: "branch target injection (Spectre v2) from a sibling hardware thread",
    });
    ssbd.into_iter().chain(stibp).filter(|setting| is_busy(host.0, setting.cpu_ns)).collect()
}

/// Finds a workload that does the same work without the mitigations.
struct Twins<'a> {
    busiest_process: FxHashMap<WorkloadId, &'a str>,
    /// The busiest few that have hardware counts and run with neither setting.
    candidates: Vec<WorkloadId>,
}

impl<'a> Twins<'a> {
    fn of(profile: &'a Profile) -> Self {
        let mut weights: FxHashMap<(WorkloadId, &str), f64> = FxHashMap::default();
        for sample in profile.samples.iter().filter(|sample| sample.origin.view == View::Cpu) {
            *weights.entry((sample.origin.workload, &sample.origin.process)).or_default() +=
                sample.value as f64;
        }
        let mut weights: Vec<_> = weights.into_iter().collect();
        weights.sort_by(|a, b| a.1.total_cmp(&b.1).then(a.0.cmp(&b.0)));
        let is_candidate = |&id: &WorkloadId| {
            let is_off = |name| profile.counter(id, name).unwrap_or(0) == 0;
            is_off(counter::SSBD_CPU_NS)
                && is_off(counter::STIBP_CPU_NS)
                && is_busy(profile, profile.cpu_ns(id).unwrap_or(0))
                && (miss_rate(profile, id).is_some() || ipc(profile, id).is_some())
        };
        let mut candidates: Vec<_> = profile.workload_ids().filter(is_candidate).collect();
        candidates.sort_by_key(|&id| std::cmp::Reverse(profile.cpu_ns(id)));
        candidates.truncate(1024);
        Twins { busiest_process: weights.into_iter().map(|(pair, _)| pair).collect(), candidates }
    }

    fn unmitigated(&self, profile: &Profile, id: WorkloadId) -> Option<WorkloadId> {
        let instructions = |id| profile.counter(id, counter::INSTRUCTIONS).unwrap_or(0);
        self.candidates.iter().copied().find(|&other| {
            match (self.busiest_process.get(&id), self.busiest_process.get(&other)) {
                (Some(ours), Some(theirs)) => ours == theirs,
                _ => instructions(id).abs_diff(instructions(other)) < instructions(id) / 20,
            }
        })
    }
}

fn miss_rate(profile: &Profile, id: WorkloadId) -> Option<f64> {
    profile.ratio(id, counter::BRANCH_MISSES, counter::BRANCHES)
}

fn ipc(profile: &Profile, id: WorkloadId) -> Option<f64> {
    profile.ratio(id, counter::INSTRUCTIONS, counter::CYCLES)
}

fn counter_evidence(profile: &Profile, id: WorkloadId, twin: Option<WorkloadId>) -> Vec<String> {
    let twin_name = twin.map_or("", |twin| &profile.workload(twin).identity.name);
    let line = |what: &str,
                figure: fn(&Profile, WorkloadId) -> Option<f64>,
                show: fn(f64) -> String| {
        let ours = figure(profile, id)?;
        Some(match twin.and_then(|twin| figure(profile, twin)) {
            Some(theirs) => format!(
                "{what} {} from {} in {twin_name}, which runs the same program without it, to {}",
                if ours > theirs { "rose" } else { "fell" },
                show(theirs),
                show(ours),
            ),
            None => format!("{what}: {}", show(ours)),
        })
    };
    let misses = line("branch misses", miss_rate, |rate| format!("{:.2}%", rate * 100.0));
    misses.into_iter().chain(line("IPC", ipc, |ipc| format!("{ipc:.2}"))).collect()
}

fn per_workload(
    host: &HostSettings,
    id: WorkloadId,
    settings: &[Setting],
    twin: Option<WorkloadId>,
) -> Finding {
    let profile = host.0;
    let workload = profile.workload(id);
    let list = |part: &dyn Fn(&Setting) -> String, joint| {
        settings.iter().map(part).collect::<Vec<_>>().join(joint)
    };
    let names = list(&|setting| setting.name.into(), " and ");
    let mitigated_ns = settings.iter().map(|setting| setting.cpu_ns).max().unwrap_or(0);
    let seccomp_ns = profile.counter(id, counter::SECCOMP_CPU_NS).unwrap_or(0);
    let is_by_seccomp = host.seccomp_forces_mitigations() && seccomp_ns >= mitigated_ns / 2;
    let mut seen = workload.tallies.get(tally::MITIGATIONS).into_iter().flatten();
    let (cause, remedy) = if is_by_seccomp {
        let boot = list(&|setting| format!("{}=prctl", setting.boot_parameter), " ");
        let remedy = format!(
            "Add SECCOMP_FILTER_FLAG_SPEC_ALLOW to the flags of its seccomp profile, or boot with \
             {boot}; seccomp=unconfined works too, but also drops the system call filter"
        );
        ("its seccomp filter forces it on", remedy)
    } else {
        let is_forced = seen.any(|(label, _)| label.ends_with("-forced"));
        let remedy =
            "Remove the prctl(PR_SET_SPECULATION_CTRL) call from it or from what starts it";
        (
            if is_forced { "it was forced on with prctl" } else { "it was turned on with prctl" },
            remedy.into(),
        )
    };

    let cpu_ns = profile.cpu_ns(id).unwrap_or(0);
    let mut evidence: Vec<String> = (settings.iter())
        .map(|on| {
            format!(
                "{} was on for {} of its {} of CPU time",
                on.name,
                duration(on.cpu_ns),
                duration(cpu_ns)
            )
        })
        .collect();
    evidence.extend(counter_evidence(profile, id, twin));
    let relevant = |(name, _): &(&str, &str)| ["spec_store_bypass", "spectre_v2"].contains(name);
    evidence.extend(
        host.active().filter(relevant).map(|(name, state)| format!("host {name}: {state}")),
    );
    let speed = twin.and_then(|twin| Some(ipc(profile, id)? / ipc(profile, twin)?));
    Finding {
        summary: format!(
            "{} is CPU-bound and runs with {names} on: {cause}",
            workload.identity.name
        ),
        fix: format!(
            "Measure the cost with `kprof tax -- COMMAND`. {remedy}. That gives up protection against {}.",
            list(&|setting| setting.protects_against.into(), ", and against ")
        ),
        lost_ns: speed
            .filter(|&speed| speed < 1.0)
            .map(|speed| (cpu_ns as f64 * (1.0 - speed)) as u64),
        ..finding(profile, id, Severity::Warning, Basis::Inferred, evidence)
    }
}

fn host_wide(host: &HostSettings, id: WorkloadId, samples: &MitigationSamples) -> Option<Finding> {
    let profile = host.0;
    let share = samples.share_of_kernel().filter(|_| samples.kernel >= MIN_KERNEL_SAMPLES)?;
    let in_system_calls = samples.in_system_calls / samples.all;
    let on_entry = host.on_kernel_entry();
    // Entry code runs with interrupts off, where a timer cannot sample it, and IBRS slows all the
    // kernel alike. So a small share does not clear those mitigations.
    let is_seen = share >= NOTABLE_SHARE;
    let is_taxed = if is_seen {
        in_system_calls >= 0.3
    } else {
        in_system_calls >= 0.5
            && samples.at_call_boundary / samples.all >= NOTABLE_SHARE
            && !on_entry.is_empty()
    };
    if !is_taxed || (host.active().next().is_none() && on_entry.is_empty()) {
        return None;
    }
    let name = &profile.workload(id).identity.name;
    let overall = samples.in_mitigations() / samples.all;
    let mut evidence =
        vec![format!("{} of its kernel samples are in mitigation code", percent(share))];
    evidence.extend(samples.kinds().map(|(kind, share)| format!("{kind}: {}", percent(share))));
    evidence.extend(counter_evidence(profile, id, None));
    evidence.extend(host.active().map(|(name, state)| format!("host {name}: {state}")));
    let severity = if overall >= COSTLY_SHARE { Severity::Warning } else { Severity::Info };
    let paid =
        if on_entry.is_empty() { "speculation mitigations".into() } else { on_entry.join(" and ") };
    Some(Finding {
        summary: format!(
            "{name} spends {} of its CPU time in system calls, and each pays for the host's {paid}",
            percent(in_system_calls)
        ),
        fix:
            "Make fewer system calls: buffer, batch, or use io_uring. Booting with mitigations=off \
              removes the cost, and gives up the protection of the kernel and of every workload \
              against the attacks listed; compare two boots with `kprof tax` first."
                .into(),
        lost_ns: profile
            .cpu_ns(id)
            .filter(|_| is_seen)
            .map(|cpu_ns| (cpu_ns as f64 * overall) as u64),
        ..finding(
            profile,
            id,
            severity,
            if is_seen { Basis::Measured } else { Basis::Inferred },
            evidence,
        )
    })
}

fn finding(
    profile: &Profile,
    id: WorkloadId,
    severity: Severity,
    basis: Basis,
    evidence: Vec<String>,
) -> Finding {
    Finding {
        id: "mitigation-tax".into(),
        severity,
        culprit: None,
        victims: vec![profile.workload(id).identity.cgroup.clone()],
        summary: String::new(),
        evidence,
        fix: String::new(),
        resource: Some(Resource::Mitigation),
        basis,
        lost_ns: None,
        particulars: Default::default(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::finding::sketch::Sketch;
    use crate::profile::counter::*;

    const SECCOMP_MODE: &str =
        "Mitigation: Speculative Store Bypass disabled via prctl and seccomp";

    /// The figures of opencontainers/runc issue 2430: a Ruby loop in Docker and outside it.
    fn ruby_in_and_out_of_docker() -> Sketch {
        let mut sketch = Sketch::new(2_450_000_000);
        sketch.fact("vulnerability.spec_store_bypass", SECCOMP_MODE);
        sketch.fact(
            "vulnerability.spectre_v2",
            "Mitigation: Full generic retpoline, STIBP: conditional",
        );
        sketch.fact("smt.active", "1");
        for (cgroup, cpu_ns, misses, ipc) in
            [("/docker", 2_450_000_000, 1171, 1.17), ("/bare", 1_320_000_000, 3, 3.25)]
        {
            let cycles = (12e9 / ipc) as u64;
            sketch.count(
                cgroup,
                &[
                    (CPU_USER_NS, cpu_ns),
                    (CPU_KERNEL_NS, 0),
                    (CYCLES, cycles),
                    (INSTRUCTIONS, 12_000_000_000),
                ],
            );
            sketch.count(cgroup, &[(BRANCHES, 2_000_000_000), (BRANCH_MISSES, misses * 200_000)]);
        }
        sketch.count(
            "/docker",
            &[SECCOMP_CPU_NS, SSBD_CPU_NS, STIBP_CPU_NS].map(|name| (name, 2_450_000_000)),
        );
        sketch
    }

    #[test]
    fn seccomp_is_named_with_the_rise_in_branch_misses() {
        let findings = evaluate(ruby_in_and_out_of_docker().profile());
        let [finding] = &findings[..] else { panic!("{findings:?}") };
        assert_eq!((&finding.victims[..], &finding.culprit), (&["/docker".to_owned()][..], &None));
        assert!(finding.summary.contains("SSBD and STIBP on: its seccomp filter"));
        let evidence = finding.evidence.join("\n");
        assert!(evidence.contains("branch misses rose from 0.03% in /bare"), "{evidence}");
        assert!(evidence.contains("to 11.71%") && evidence.contains("IPC fell from 3.25"));
        assert!(finding.fix.contains("SPEC_ALLOW") && finding.fix.contains("gives up protection"));
    }

    #[test]
    fn another_program_is_no_comparison() {
        let mut sketch = ruby_in_and_out_of_docker();
        sketch.sample("/docker", "ruby", "main", 9);
        sketch.sample("/bare", "gzip", "main", 9);
        let finding = &evaluate(sketch.profile())[0];
        assert!(finding.evidence.contains(&"branch misses: 11.71%".to_owned()));
        assert_eq!(finding.lost_ns, None);
    }

    #[test]
    fn what_is_forced_on_everyone_idle_or_harmless_raises_nothing() {
        let mut forced = ruby_in_and_out_of_docker();
        forced.fact(
            "vulnerability.spec_store_bypass",
            "Mitigation: Speculative Store Bypass disabled",
        );
        forced.fact(
            "vulnerability.spectre_v2",
            "Mitigation: Retpolines; STIBP: always-on; RSB filling",
        );
        assert_eq!(evaluate(forced.profile()), []);

        let mut sketch = Sketch::new(10_000_000_000);
        sketch.fact("smt.active", "0");
        sketch.count(
            "/idle",
            &[(CPU_USER_NS, 9_000_000), (CPU_KERNEL_NS, 0), (SSBD_CPU_NS, 9_000_000)],
        );
        sketch.count("/filtered", &[CPU_USER_NS, SECCOMP_CPU_NS].map(|name| (name, 9_000_000_000)));
        sketch.count("/no-smt", &[CPU_USER_NS, STIBP_CPU_NS].map(|name| (name, 9_000_000_000)));
        assert_eq!(evaluate(sketch.profile()), []);
    }

    #[test]
    fn system_calls_pay_for_host_wide_mitigations() {
        let mut sketch = Sketch::new(1_000_000_000);
        for cgroup in ["/thunks", "/plain-calls", "/long-calls", "/arithmetic"] {
            sketch.count(cgroup, &[(CPU_USER_NS, 500_000_000), (CPU_KERNEL_NS, 500_000_000)]);
            sketch.sample(cgroup, "app", "main", 20);
        }
        sketch.sample("/thunks", "app", "main;do_syscall_64_[k];srso_safe_ret_[k]", 30);
        sketch.sample("/thunks", "app", "main;entry_SYSCALL_64_[k];vfs_read_[k]", 50);
        sketch.sample("/plain-calls", "app", "main;entry_SYSCALL_64_[k];vfs_read_[k]", 50);
        sketch.sample("/plain-calls", "app", "main;entry_SYSCALL_64_[k];do_syscall_64_[k]", 30);
        sketch.sample("/long-calls", "app", "main;entry_SYSCALL_64_[k];vfs_read_[k]", 80);
        let shares: Vec<_> =
            MitigationSamples::of(sketch.profile()).iter().map(|it| it.share_of_kernel()).collect();
        assert_eq!(shares, [Some(0.375), Some(0.0), Some(0.0), None]);

        let verdicts = |sketch: &Sketch| -> Vec<_> {
            evaluate(sketch.profile())
                .into_iter()
                .map(|it| (it.victims.concat(), it.severity))
                .collect()
        };
        assert_eq!(verdicts(&sketch), []);
        sketch.fact("vulnerability.spectre_v2", "Mitigation: Enhanced IBRS");
        assert_eq!(verdicts(&sketch), [("/thunks".into(), Severity::Warning)]);
        sketch.fact("vulnerability.meltdown", "Mitigation: PTI");
        assert_eq!(verdicts(&sketch)[1..], [("/plain-calls".into(), Severity::Info)]);
    }
}
