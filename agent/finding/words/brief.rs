//! A workload's heaviest stack in a few words: its own function, the system call, the kernel's.

use rustc_hash::FxHashMap;

use crate::profile::*;

const MAX_NAME_CHARS: usize = 70;

pub struct Side<'a> {
    pub view: View,
    pub workload: WorkloadId,
    pub peer: Option<WorkloadId>,
    pub resource: Option<Resource>,
    /// Such as `waits in`.
    pub verb: &'a str,
}

/// One line for each side that has a stack, with their columns aligned.
pub fn lines<'a>(profile: &Profile, sides: impl IntoIterator<Item = Side<'a>>) -> Vec<String> {
    marked_lines(profile, sides, None)
}

/// The same among the stacks of one table.
pub fn marked_lines<'a>(
    profile: &Profile,
    sides: impl IntoIterator<Item = Side<'a>>,
    table: Option<Table>,
) -> Vec<String> {
    let row = |side: Side<'a>| {
        Some((
            &profile.workload(side.workload).identity.name,
            side.verb,
            heaviest(profile, &side, table)?,
        ))
    };
    let rows: Vec<_> = sides.into_iter().filter_map(row).collect();
    let name_width = rows.iter().map(|(name, ..)| name.chars().count().min(60)).max().unwrap_or(0);
    let verb_width = rows.iter().map(|(_, verb, _)| verb.len()).max().unwrap_or(0);
    rows.iter()
        .map(|(name, verb, brief)| format!("{name:name_width$}  {verb:verb_width$}  {brief}"))
        .collect()
}

fn heaviest(profile: &Profile, side: &Side, table: Option<Table>) -> Option<String> {
    let mut by_stack: FxHashMap<StackId, u64> = FxHashMap::default();
    for Sample { origin, value, .. } in &profile.samples {
        let Origin { workload, peer, resource, .. } = *origin;
        if (workload, peer, resource) == (side.workload, side.peer, side.resource)
            && origin.view == side.view
        {
            let weight = by_stack.entry(origin.stack).or_default();
            *weight = weight.saturating_add(*value);
        }
    }
    if let Some(marker) = table.map(Table::marker) {
        by_stack.retain(|&stack, _| {
            profile.frames_of(stack).next_back().is_some_and(|it| *it.name == *marker)
        });
    }
    let mut by_brief: FxHashMap<String, u64> = FxHashMap::default();
    for (stack, value) in by_stack {
        let weight = by_brief.entry(brief(profile, stack)).or_default();
        *weight = weight.saturating_add(value);
    }
    let briefs = by_brief.into_iter().filter(|(brief, _)| !brief.is_empty());
    briefs.map(|(brief, weight)| (weight, brief)).max().map(|(_, brief)| brief)
}

fn brief(profile: &Profile, stack: StackId) -> String {
    let frames = || profile.frames_of(stack).filter(|frame| frame.kind != FrameKind::Marker);
    let own = own_frame(profile, stack)
        .or_else(|| frames().rfind(|frame| frame.kind != FrameKind::Kernel));
    let kernel = || {
        frames()
            .filter(|frame| frame.kind == FrameKind::Kernel && frame.named)
            .map(Frame::base_name)
    };
    let call = kernel().find_map(system_call);
    // Below an interrupt's entry is the interrupt's work, not this task's.
    let own_kernel = kernel()
        .take_while(|name| !name.starts_with("asm_sysvec") && *name != "asm_common_interrupt");
    let site = own_kernel
        .filter(|name| !is_plumbing(name))
        .last()
        .filter(|name| system_call(name).is_none());
    let parts =
        own.map(with_position).into_iter().chain(call.into_iter().chain(site).map(Into::into));
    parts.collect::<Vec<String>>().join(" > ")
}

/// The innermost that is the application's, and not libc's or a runtime's.
pub fn own_frame(profile: &Profile, stack: StackId) -> Option<&Frame> {
    let own = || profile.frames_of(stack).filter(|frame| frame.is_applications());
    // What a script calls in native code is never what its author would change.
    own().rfind(|frame| frame.kind == FrameKind::Interpreted).or_else(|| own().next_back())
}

fn system_call(function: &str) -> Option<&str> {
    ["__x64_sys_", "__arm64_sys_", "__do_sys_"]
        .iter()
        .find_map(|prefix| function.strip_prefix(prefix))
}

fn with_position(frame: &Frame) -> String {
    // The end of a long name says the most.
    let excess = frame.name.chars().count().saturating_sub(MAX_NAME_CHARS);
    let name: String = "…".chars().take(excess).chain(frame.name.chars().skip(excess)).collect();
    match (frame.file.as_deref().and_then(|path| path.rsplit('/').next()), frame.line) {
        (Some(file), Some(line)) => format!("{name} ({file}:{line})"),
        _ => name,
    }
}
