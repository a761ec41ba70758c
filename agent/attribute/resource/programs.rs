//! `hooks`: CPU time in BPF programs, audit rules and seccomp filters, laid on who has each.

use crate::attribute::books::{Books, Charge};
use crate::attribute::pools::Pool;
use crate::attribute::sampled::{KernelTime, unsampled};
use crate::attribute::wait::{Place, Wait};
use crate::profile::{Detail, Hook, Resource};
use crate::raw::*;

/// How the functions begin that lead to a program which samples cannot see.
const TO_HIDDEN: [&str; 5] =
    ["perf_trace_", "perf_syscall_", "perf_call_bpf_", "trace_call_bpf", "kprobe_perf_func"];
const AUDIT: [&str; 3] = ["__audit_syscall_", "audit_filter_", "audit_log_exit"];
const SECCOMP: [&str; 2] = ["__seccomp_filter", "seccomp_run_filters"];

/// Takes its time out of `times`, since the code around a hook may be another resource's.
pub fn book<'a>(books: &mut Books<'a>, slice: &RawSlice, times: &mut Vec<KernelTime<'a>>) {
    let window = books.window;
    let mut hidden = Vec::new();
    times.retain(|KernelTime { stack, wait }| {
        let is_in = |names: &[&str]| {
            stack.kernel_functions().any(|it| names.iter().any(|name| it.starts_with(name)))
        };
        let program = stack.kernel_functions().filter_map(program_in).last();
        let (hook, culprit) = match program {
            _ if is_in(&SECCOMP) => (Hook::Seccomp, Some(wait.cgroup)),
            _ if is_in(&[OWN_PROGRAM]) => (Hook::Kprof, window.own_cgroup),
            Some((tag, name)) => {
                let alike = Vec::from_iter(window.programs.iter().filter(|it| it.tag == tag));
                let (name, place) = (Some(name.unwrap_or("with no name").into()), None);
                alike.first().map_or((Hook::Bpf { name, place }, None), |first| {
                    (
                        hook_of(first),
                        first.holder.filter(|_| alike.iter().all(|it| it.holder == first.holder)),
                    )
                })
            }
            None if is_in(&AUDIT) => (Hook::Audit, window.auditor),
            None if is_in(&TO_HIDDEN) && slice.skipped_samples() > 0 => {
                hidden.push(wait.clone());
                return false;
            }
            None => return true,
        };
        add(books, wait, hook, culprit);
        false
    });
    // A hypervisor makes timers late too.
    let is_hooked =
        !hidden.is_empty() || window.programs.iter().any(|it| it.is_hidden && it.load > Some(0.02));
    for (cgroup, lost_ns) in
        unsampled(slice, window.sample_period_ns).into_iter().filter(|_| is_hooked)
    {
        let Some(victim) = books.victim(cgroup) else { continue };
        let place = Place::Among([Pool::Any(cgroup, EventKind::CpuSample); 2]);
        hidden.push(Wait { cgroup, victim, event: Event::Ran, lost_ns, events: 0, place });
    }
    let suspects = suspects(window);
    for wait in hidden {
        for (program, part) in wait.split(suspects.clone()) {
            let unknown = Hook::Bpf { name: None, place: None };
            add(books, &part, program.map_or(unknown, hook_of), program.and_then(|it| it.holder));
        }
    }
}

/// The hidden programs by their loads. Where those are not known, only a lone holder is named.
fn suspects(window: &Window) -> Vec<(Option<&Program>, u64)> {
    let hidden = window.programs.iter().filter(|it| it.is_hidden);
    let timed = hidden.clone().filter_map(|it| Some((Some(it), (it.load? * 1e3) as u64)));
    let timed = Vec::from_iter(timed.filter(|it| it.1 > 0));
    if !timed.is_empty() {
        return timed;
    }
    let mut untimed = hidden.clone().filter(|it| !it.is_own && it.load.is_none());
    let lone = match untimed.next() {
        Some(first) => Some(first).filter(|_| untimed.all(|it| it.holder == first.holder)),
        None => hidden.clone().find(|it| it.is_own),
    };
    vec![(lone, 1)]
}

fn hook_of(program: &Program) -> Hook {
    match program.is_own {
        true => Hook::Kprof,
        false => Hook::Bpf { name: Some(program.name.clone()), place: program.place.clone() },
    }
}

fn add<'a>(books: &mut Books<'a>, wait: &Wait<'a>, hook: Hook, culprit: Option<CgroupId>) {
    let doing = |it| [EventKind::Loaded, EventKind::CpuSample].map(|kind| Pool::Any(it, kind));
    let charge = Charge::inferred(Resource::Hooks, Detail::Hook(hook), culprit);
    books.add(wait, charge, culprit.map(doing).as_ref().map_or(&[], |it| it));
}
