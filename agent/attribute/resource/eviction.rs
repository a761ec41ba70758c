//! `eviction`: reading back or swapping in pages that were in use, laid on who pushed them out.

use crate::attribute::books::Books;
use crate::attribute::evidence::Evidence;
use crate::attribute::lock_names::{is_called_from, is_spinning_on_rwsem};
use crate::attribute::memory::Memory;
use crate::attribute::sampled::KernelTime;
use crate::attribute::wait::Wait;
use crate::profile::{Detail, Resource, mitigation_at};
use crate::raw::Stack;

const SWAPPING_IN: &[&str] = &["do_swap_page", "shmem_swapin", "swapin_readahead"];
const READING_IN: &[&str] = &[
    "page_cache_ra",
    "page_cache_sync",
    "page_cache_async",
    "ondemand_readahead",
    "do_sync_mmap_readahead",
    "read_pages",
    "filemap_create_folio",
    "filemap_read_folio",
];
/// These also copy what is there already, so only a wait in them is for a missing page.
const READING: &[&str] = &[
    "filemap_read",
    "generic_file_buffered_read",
    "filemap_get_pages",
    "filemap_fault",
    "filemap_splice_read",
];

/// How much of a wait on this stack is for pages that were in use.
pub fn share_of(memory: &Memory, wait: &Wait) -> f64 {
    let Some(stack) = wait.stack() else { return 0.0 };
    let reads = is_called_from(stack, READING_IN)
        || (wait.blocked().is_some() && is_called_from(stack, READING));
    match () {
        _ if is_called_from(stack, SWAPPING_IN) => 1.0,
        _ if reads => memory.refault_share(wait.cgroup),
        _ => 0.0,
    }
}

fn is_anothers(stack: &Stack) -> bool {
    is_spinning_on_rwsem(stack) || stack.kernel_functions().next().and_then(mitigation_at).is_some()
}

pub fn book<'a>(books: &mut Books<'a>, evidence: &Evidence<'a, '_>, mut waits: Vec<Wait<'a>>) {
    if !books.measures(Resource::Eviction) {
        return;
    }
    let memory = &evidence.recent.memory;
    for KernelTime { stack, wait } in &evidence.kernel_time {
        let share = share_of(memory, wait);
        if share > 0.0 && !is_anothers(stack) {
            waits.push(wait.clone().take(share));
        }
    }
    for wait in &waits {
        let (at, culprits) = memory.evictors(books, wait.cgroup);
        let from_swap = wait.stack().is_some_and(|stack| is_called_from(stack, SWAPPING_IN));
        let detail = Detail::Eviction { at, from_swap, on_cpu: wait.blocked().is_none() };
        memory.note_sizes(books, &culprits);
        books.add_shared_from(wait, (Resource::Eviction, detail), culprits, |it| {
            memory.stacks_of(it)
        });
    }
}
