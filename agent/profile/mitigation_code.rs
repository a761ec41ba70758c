//! How many CPU samples land in the kernel's speculation mitigations.

use super::{Frame, FrameKind, Profile, View};

/// Each kind of mitigation code, and how the names of its functions begin.
const KINDS: [(&str, &[&str]); 4] = [
    (
        "entry trampolines",
        &[
            "entry_SYS",
            "syscall_return_via_sysret",
            "swapgs_restore_regs",
            "error_entry",
            "paranoid_entry",
            "common_interrupt_return",
            "native_irq_return",
            "tramp_vectors",
            "tramp_exit",
            "__bp_harden_",
        ],
    ),
    (
        "return and indirect-branch thunks",
        &[
            "__x86_indirect_",
            "__x86_return_thunk",
            "__pi___x86_return_thunk",
            "srso_",
            "retbleed_return_thunk",
            "retbleed_untrain_ret",
            "zen_untrain_ret",
            "entry_untrain_ret",
            "call_depth_return_thunk",
            "its_return_thunk",
        ],
    ),
    (
        "IBPB and speculation controls",
        &[
            "entry_ibpb",
            "write_ibpb",
            "indirect_branch_prediction_barrier",
            "cond_mitigation",
            "speculation_ctrl_update",
            "__speculation_ctrl_update",
            "update_spec_ctrl",
            "write_spec_ctrl",
            "x86_virt_spec_ctrl",
        ],
    ),
    (
        "buffer clearing",
        &[
            "clear_bhb_loop",
            "mds_clear_cpu_buffers",
            "x86_clear_cpu_buffers",
            "l1d_flush_evaluate",
            "vmx_l1d_flush",
            "spectre_bhb_",
        ],
    ),
];

/// One workload's CPU samples.
#[derive(Clone, Copy, Default)]
pub struct MitigationSamples {
    pub all: f64,
    /// Those that ended in a named kernel function.
    pub kernel: f64,
    pub in_system_calls: f64,
    /// In a system call's way in or out, which has a large share only if calls are many and short.
    pub at_call_boundary: f64,
    by_kind: [f64; KINDS.len()],
}

impl MitigationSamples {
    /// For each workload, by id.
    pub fn of(profile: &Profile) -> Vec<Self> {
        let mut workloads = vec![Self::default(); profile.workloads.len()];
        let stacks: Vec<_> = (0..profile.stacks.len() as u32)
            .map(|stack| {
                let kernel = profile.frames_of(stack).rev();
                let mut kernel = kernel.take_while(|frame| frame.kind == FrameKind::Kernel);
                let leaf = kernel.clone().next().filter(|frame| frame.named);
                let is_boundary = leaf.is_some_and(is_call_boundary);
                (
                    leaf.map(|frame| kind_of(&frame.name)),
                    is_boundary,
                    kernel.any(is_system_call_entry),
                )
            })
            .collect();
        for sample in profile.samples.iter().filter(|sample| sample.origin.view == View::Cpu) {
            let (totals, value) =
                (&mut workloads[sample.origin.workload as usize], sample.value as f64);
            let (leaf, is_boundary, is_system_call) = stacks[sample.origin.stack as usize];
            totals.all += value;
            totals.kernel += if leaf.is_some() { value } else { 0.0 };
            totals.in_system_calls += if is_system_call { value } else { 0.0 };
            totals.at_call_boundary += if is_boundary { value } else { 0.0 };
            if let Some(Some(kind)) = leaf {
                totals.by_kind[kind] += value;
            }
        }
        workloads
    }

    pub fn in_mitigations(&self) -> f64 {
        self.by_kind.iter().sum()
    }

    /// `None` without any named kernel sample.
    pub fn share_of_kernel(&self) -> Option<f64> {
        (self.kernel > 0.0).then(|| self.in_mitigations() / self.kernel)
    }

    /// Each kind that was seen, and its share of the kernel samples.
    pub fn kinds(&self) -> impl Iterator<Item = (&'static str, f64)> {
        let seen = KINDS.iter().zip(self.by_kind).filter(|(_, samples)| *samples > 0.0);
        seen.map(|((name, _), samples)| (*name, samples / self.kernel))
    }
}

/// The kind of mitigation code that a kernel function is, if it is any.
pub fn mitigation_at(function: &str) -> Option<&'static str> {
    kind_of(function).map(|kind| KINDS[kind].0)
}

fn kind_of(function: &str) -> Option<usize> {
    KINDS
        .iter()
        .position(|(_, prefixes)| prefixes.iter().any(|prefix| function.starts_with(prefix)))
}

fn is_call_boundary(frame: &Frame) -> bool {
    let helpers = ["syscall_enter_from_user_mode", "syscall_exit_to_user_mode"];
    is_system_call_entry(frame) || helpers.iter().any(|prefix| frame.name.starts_with(prefix))
}

fn is_system_call_entry(frame: &Frame) -> bool {
    ["entry_SYS", "do_syscall_64", "el0_svc"].iter().any(|prefix| frame.name.starts_with(prefix))
}
