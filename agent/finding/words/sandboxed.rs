//! `sandboxed`: a workload under gVisor or Kata, of which the host sees only the outside.

use crate::profile::{Basis, Frame, FrameId, FrameKind, Identity, Profile, StackId, View};
use crate::profile::{Finding, Severity};
use crate::text::percent;

const MIN_SAMPLES: f64 = 20.0;

#[derive(Clone, Copy, PartialEq)]
enum Sandbox {
    Gvisor,
    Kata,
}

#[derive(Clone, Copy)]
enum Place {
    /// A virtual CPU, whatever runs on it.
    Guest,
    Kernel,
    /// gVisor's kernel, the Sentry, or its file server.
    Runsc,
    OtherUserCode,
    Unknown,
}

#[derive(Clone, Copy, Default)]
struct Seen {
    sandbox: Option<Sandbox>,
    /// By [`Place`].
    samples: [f64; 5],
}

pub fn evaluate(profile: &Profile) -> Vec<Finding> {
    // A name is searched once, however many stacks have it.
    let sandboxes = Vec::from_iter(profile.frames.iter().map(shown_by_frame));
    let identities = profile.workloads.iter().map(|it| shown_by_identity(&it.identity));
    if identities.chain(sandboxes.iter().copied()).all(|it| it.is_none()) {
        return Vec::new();
    }
    let shown = |stack: &[FrameId]| stack.iter().find_map(|&frame| sandboxes[frame as usize]);
    let stacks = (0..).zip(&profile.stacks);
    let stacks = Vec::from_iter(stacks.map(|(id, stack)| (shown(stack), place(profile, id))));
    let mut workloads = vec![Seen::default(); profile.workloads.len()];
    for sample in &profile.samples {
        let (sandbox, place) = stacks[sample.origin.stack as usize];
        let seen = &mut workloads[sample.origin.workload as usize];
        seen.sandbox = seen.sandbox.or(sandbox);
        if sample.origin.view == View::Cpu {
            seen.samples[place as usize] += sample.value as f64;
        }
    }
    let selected =
        profile.workloads.iter().zip(workloads).filter(|(workload, _)| workload.selected);
    selected
        .filter_map(|(workload, seen)| {
            let sandbox = shown_by_identity(&workload.identity).or(seen.sandbox)?;
            Some(finding(&workload.identity, sandbox, &seen))
        })
        .collect()
}

fn shown_by_identity(identity: &Identity) -> Option<Sandbox> {
    let is_kata_cgroup = identity.cgroup.split('/').any(|part| {
        part.strip_prefix("kata_").is_some_and(|rest| {
            rest == "overhead"
                || (rest.len() >= 12 && rest.bytes().all(|byte| byte.is_ascii_hexdigit()))
        })
    });
    is_kata_cgroup.then_some(Sandbox::Kata)
}

/// Others embed gVisor's network stack, and the runsc command by itself only manages sandboxes.
fn shown_by_frame(frame: &Frame) -> Option<Sandbox> {
    let module = frame.module.as_deref().unwrap_or_default();
    let is_sentry = frame.name.contains("gvisor/pkg/sentry/kernel.(*Task)");
    (is_sentry || module == "memfd:runsc-memory").then_some(Sandbox::Gvisor)
}

fn place(profile: &Profile, stack: StackId) -> Place {
    let mut frames = profile.frames_of(stack);
    let is_runsc = |frame: &Frame| {
        frame.name.contains("gvisor.dev/")
            || frame.module.as_deref().is_some_and(|name| name.starts_with("runsc"))
    };
    match frames.clone().next_back().map(|leaf| leaf.kind) {
        _ if frames.clone().any(|frame| frame.base_name() == "kvm_arch_vcpu_ioctl_run") => {
            Place::Guest
        }
        Some(FrameKind::Kernel) => Place::Kernel,
        Some(FrameKind::Marker) | None => Place::Unknown,
        _ if frames.any(is_runsc) => Place::Runsc,
        _ => Place::OtherUserCode,
    }
}

fn finding(identity: &Identity, sandbox: Sandbox, seen: &Seen) -> Finding {
    let [guest, kernel, runsc, other, _unknown] = seen.samples;
    let known = guest + kernel + runsc + other;
    let (name, sees, fix) = match sandbox {
        Sandbox::Gvisor => (
            "gVisor",
            "the host sees runsc's threads and the system calls that they make; the application's \
             own system calls, locks and page cache are inside runsc, and its code has no names",
            "Profile the application from inside the sandbox. If it makes many system calls, \
             compare runtimes and platforms with `kprof tax --runtime runc --runtime runsc`; runc \
             is faster, and gives up gVisor's shield between the application and the host kernel.",
        ),
        Sandbox::Kata => (
            "Kata",
            "the host sees the virtual machine's threads; the application and the guest kernel, \
             with their stacks, locks and page cache, show only as a running virtual CPU",
            "Run kprof inside the guest to see the application. Compare runtimes with `kprof tax \
             --runtime`; runc is faster, and gives up the virtual machine's isolation.",
        ),
    };
    let share = |samples: f64| percent(samples / known);
    let mut summary = format!("{} runs in a {name} sandbox", identity.name);
    let mut evidence = vec![sees.to_owned()];
    if known < MIN_SAMPLES {
        evidence.push("it used too little CPU to tell the sandbox's share".into());
    } else if guest > 0.0 || sandbox == Sandbox::Kata {
        summary += &format!(", which takes at least {} of its CPU time", share(known - guest));
        evidence.push(format!(
            "{} of its CPU samples are in a virtual CPU, where the sandbox cannot be told from the application",
            share(guest)
        ));
    } else {
        summary += &format!(", and {} of its CPU time is the sandbox's", share(kernel + runsc));
        evidence.push(format!(
            "{} of its CPU samples are in runsc, {} in the host kernel on its behalf, and {} in the application",
            share(runsc), share(kernel), share(other)
        ));
    }
    Finding {
        id: "sandboxed".into(),
        severity: Severity::Info,
        culprit: None,
        victims: vec![identity.cgroup.clone()],
        summary,
        evidence,
        fix: fix.into(),
        resource: None,
        basis: Basis::Inferred,
        lost_ns: None,
        particulars: Default::default(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::finding::sketch::Sketch;

    const VIRTUAL_CPU: &str = "ioctl;kvm_arch_vcpu_ioctl_run_[k];vcpu_enter_guest_[k]";

    #[test]
    fn a_kata_pod_is_recognised_and_a_plain_virtual_machine_is_not() {
        let mut sketch = Sketch::new(1_000_000_000);
        for cgroup in ["/kubepods/pod1/kata_0123456789abcdef", "/machine.slice/vm", "/kata_dojo"] {
            sketch.sample(cgroup, "qemu-system-x86", VIRTUAL_CPU, 75);
            sketch.sample(cgroup, "virtiofsd", "main;pread", 25);
        }
        sketch.sample("/vpn", "tailscaled", "gvisor.dev/gvisor/pkg/tcpip/stack.(*nic).Deliver", 99);
        let findings = evaluate(sketch.profile());
        let [finding] = &findings[..] else { panic!("{findings:?}") };
        assert!(
            finding.summary.ends_with("a Kata sandbox, which takes at least 25% of its CPU time")
        );
    }

    #[test]
    fn gvisor_is_told_from_its_application() {
        let mut sketch = Sketch::new(1_000_000_000);
        sketch.sample("/box", "exe", "runsc!runtime.schedule", 20);
        sketch.sample("/box", "exe", "runsc!syscall.RawSyscall6;do_syscall_64_[k]", 40);
        sketch.sample("/box", "exe", "memfd:runsc-memory!+0x10", 40);
        assert!(
            evaluate(sketch.profile())[0].summary.ends_with("60% of its CPU time is the sandbox's")
        );
    }
}
