// SPDX-License-Identifier: Apache-2.0 OR GPL-2.0-only
// Who fills the page cache, and which of those pages are read back after being thrown out.
//
// An evicted page leaves a shadow in its file's tree, under either LRU and with or without PSI. A
// new page has replaced its own by the time that the hook runs, so its neighbours' have to tell.
// Hooks: mm_filemap_add_to_page_cache, attached only once memory has been short.
#include "objects.h"

#define TREE_LEVELS 6
#define NODE_MASK 63
// In a node this well filled, a gap is hardly a page that was never read.
#define WELL_FILLED 48

__noinline u64 node_for(u64 mapping, u64 index) {
    struct xa_node *node =
        as_node((u64)BPF_CORE_READ((struct address_space *)mapping, i_pages.xa_head));
    if (index >> BPF_CORE_READ(node, shift) % 64 > NODE_MASK)
        return 0;
    for (int level = 0; level < TREE_LEVELS && node; level++) {
        u64 slot = index >> BPF_CORE_READ(node, shift) % 64 & NODE_MASK;
        struct xa_node *lower = as_node(slot_of(node, slot));
        if (!lower)
            break;
        node = lower;
    }
    return (u64)node;
}

static __always_inline bool is_refault(u64 mapping, u64 index, u64 pages) {
    u64 next = index + pages;
    struct xa_node *node = (void *)node_for(mapping, next);
    if (slot_of(node, next >> BPF_CORE_READ(node, shift) % 64 & NODE_MASK) & 1)
        return true;
    // A first read from start to end fills each node with its last page.
    if (!(next & NODE_MASK) || BPF_CORE_READ(node, shift))
        return false;
    u32 filled = BPF_CORE_READ(node, count);
    return filled > NODE_MASK || (filled >= WELL_FILLED && BPF_CORE_READ(node, nr_values));
}

PROGRAM("raw_tp/mm_filemap_add_to_page_cache", page_cached, u64 *, ctx) {
    struct task_struct *task = current_task();
    if (is_kernel_thread(task))
        return 0;
    struct page *page = (void *)ctx[0];
    struct address_space *mapping = BPF_CORE_READ(page, mapping);
    u64 pages = pages_in_folio((void *)page);
    u32 flags = is_refault((u64)mapping, index_of(page), pages) ? FLAG_MISS : 0;
    struct key key = {party_of(task), 0, meta(KIND_CACHED, flags, 0)};
    u64 due = book(key.victim, 0, key.meta, pages, pages * MICROSECOND);
    if (!due)
        return 0;
    struct inode *inode = BPF_CORE_READ(mapping, host);
    u64 size = BPF_CORE_READ(inode, i_size);
    if (flags && size)
        book(key.victim, size >> 20 ?: 1, meta(KIND_REREAD, 0, hash((u64)inode)), 0, 0);
    struct file *file = file_of_call(task);
    // An overlay's file has another inode than its pages.
    if (file && (BPF_CORE_READ(file, f_inode) == inode ||
                 BPF_CORE_READ(file, f_inode, i_sb, s_magic) == OVERLAY_MAGIC))
        capture_with_file(ctx, &key, due, file);
    else
        capture_with_name(ctx, &key, due, any_name_of(inode));
    return 0;
}
