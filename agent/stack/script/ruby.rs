//! Ruby 3.0 to 4.0, by the structures that rbspy keeps for each version.

use std::mem::offset_of;
use std::ops::Range;
use std::sync::Arc;

use super::layout::*;

const TYPE_MASK: u64 = 0x1f;
const STRING: u64 = 5;
const ARRAY: u64 = 7;
const INTERNAL: u64 = 0x1a;
/// Of a string, that its bytes are elsewhere. Of an array, that its elements are not.
const PLACE_FLAG: u64 = 1 << 13;
const MAX_VARIABLE_BYTES: u64 = 256 << 10;
const MAX_INSTRUCTION_WORDS: u64 = 8192;

#[derive(Clone, Copy)]
struct Offsets {
    frames: FrameLayout,
    main_thread: u64,
    threads_machine: u64,
    body: u64,
    words: u64,
    instructions: u64,
    path: u64,
    label: u64,
    entries: u64,
    entry_bytes: u64,
    index: u64,
}

macro_rules! offsets {
    ($version:ident, $thread:ident $(, $native:ident)?) => {{
        use rbspy_ruby_structs::$version::*;
        let frames = FrameLayout {
            $(native: offset_of!(rb_thread_struct, $native) as u16,)?
            thread_id: offset_of!($thread, thread_id) as u16,
            context: offset_of!(rb_thread_struct, ec) as u16,
            frame: offset_of!(rb_execution_context_struct, cfp) as u16,
            stride: size_of::<rb_control_frame_struct>() as u16,
            code: offset_of!(rb_control_frame_struct, iseq) as u16,
            position: offset_of!(rb_control_frame_struct, pc) as u16,
            frame_bytes: 24,
            ..FrameLayout::default()
        };
        Offsets {
            frames,
            main_thread: offset_of!(rb_vm_struct, ractor.main_thread) as u64,
            threads_machine: offset_of!(rb_thread_struct, vm) as u64,
            body: offset_of!(rb_iseq_struct, body) as u64,
            words: offset_of!(rb_iseq_constant_body, iseq_size) as u64,
            instructions: offset_of!(rb_iseq_constant_body, iseq_encoded) as u64,
            path: offset_of!(rb_iseq_constant_body, location.pathobj) as u64,
            label: offset_of!(rb_iseq_constant_body, location.label) as u64,
            entries: offset_of!(rb_iseq_constant_body, insns_info) as u64,
            entry_bytes: size_of::<iseq_insn_info_entry>() as u64,
            index: offset_of!(rb_iseq_constant_body, insns_info.succ_index_table) as u64,
        }
    }};
}

pub struct Ruby {
    version: (u32, u32),
    offsets: Offsets,
    /// The variables among which one points at the virtual machine.
    variables: Range<u64>,
}

impl Ruby {
    pub const SYMBOLS: [&str; 2] = ["ruby_api_version", "ruby_current_vm_ptr"];

    /// Since 3.3 a stripped build does not name the second, which is then sought in its `.bss`.
    pub fn find(
        memory: &Memory,
        [version, machine]: [Option<u64>; 2],
        bss: Range<u64>,
    ) -> Option<Self> {
        let version = memory.word(version?, 0).map(|both| (both as u32, (both >> 32) as u32))?;
        let offsets = match version {
            (3, 0) => offsets!(ruby_3_0_7, rb_thread_struct),
            (3, 1) => offsets!(ruby_3_1_7, rb_thread_struct),
            (3, 2) => offsets!(ruby_3_2_9, rb_native_thread, nt),
            (3, 3) => offsets!(ruby_3_3_9, rb_native_thread, nt),
            (3, 4) => offsets!(ruby_3_4_9, rb_native_thread, nt),
            (4, 0) => offsets!(ruby_4_0_5, rb_native_thread, nt),
            _ => return None,
        };
        let Range { start, end } = machine.map_or(bss, |it| it..it.saturating_add(8));
        Some(Ruby {
            version,
            offsets,
            variables: start..end.min(start.saturating_add(MAX_VARIABLE_BYTES)),
        })
    }

    fn string(&self, memory: &Memory, address: u64) -> Option<Arc<str>> {
        let flags = memory.word(address, 0).filter(|it| it & TYPE_MASK == STRING)?;
        let length = || Some(memory.word(address, 16)?.min(MAX_NAME_CHARS));
        let bytes = match flags & PLACE_FLAG {
            0 if self.version < (3, 2) => memory.bytes(address, 16, flags >> 14 & 31),
            0 => memory.bytes(address, 24, length()?),
            _ => memory.bytes(memory.word(address, 24)?, 0, length()?),
        };
        Some(String::from_utf8_lossy(&bytes?).into())
    }

    /// A string, or an array of the path as given and the real one.
    fn path(&self, memory: &Memory, address: u64) -> Option<Arc<str>> {
        let flags = memory.word(address, 0)?;
        if flags & TYPE_MASK != ARRAY {
            return self.string(memory, address);
        }
        let elements =
            if flags & PLACE_FLAG != 0 { address + 16 } else { memory.word(address, 32)? };
        [8, 0].into_iter().find_map(|offset| self.string(memory, memory.word(elements, offset)?))
    }

    fn lines(&self, memory: &Memory, body: u64) -> Option<Lines> {
        let Offsets { words, entries, entry_bytes, index, .. } = self.offsets;
        let words = u64::from(memory.word(body, words)? as u32).min(MAX_INSTRUCTION_WORDS) as usize;
        let index = memory.bytes(memory.word(body, index)?, 0, 8 * index_words(words) as u64)?;
        let index = words_in(&index);
        let count = entries_up_to(&index, words.checked_sub(1)?)?;
        let entries = memory.bytes(memory.word(body, entries)?, 0, count * entry_bytes)?;
        let mut lines = Lines::default();
        for word in 0..words {
            let entry = entries_up_to(&index, word).and_then(|it| {
                entries.get((it.checked_sub(1)? * entry_bytes) as usize..)?.first_chunk()
            });
            lines.push(8 * (word as u32 + 1), entry.map(|&line| i32::from_ne_bytes(line).into()));
        }
        Some(lines)
    }
}

impl Reader for Ruby {
    fn layout(&self, memory: &Memory) -> Option<FrameLayout> {
        let (Offsets { main_thread, threads_machine, .. }, end) =
            (self.offsets, self.variables.end);
        let pieces = self
            .variables
            .clone()
            .step_by(MAX_TABLE_BYTES as usize)
            .map_while(|start| memory.bytes(start, 0, end - start));
        let is_machine = |&word: &u64| {
            word >= 1 << 16
                && word % 8 == 0
                && memory.pointer(word, main_thread).and_then(|it| memory.word(it, threads_machine))
                    == Some(word)
        };
        let threads = pieces.flat_map(|it| words_in(&it)).find(is_machine)? + main_thread;
        Some(FrameLayout { threads, ..self.offsets.frames })
    }

    fn code(&self, memory: &Memory, address: u64) -> Option<Code> {
        let Offsets { body, path, label, instructions, .. } = self.offsets;
        memory.word(address, 0).filter(|flags| flags & TYPE_MASK == INTERNAL)?;
        let body = memory.pointer(address, body)?;
        Some(Code {
            function: self.string(memory, memory.word(body, label)?)?,
            file: self.path(memory, memory.word(body, path)?)?,
            // A frame points past the instruction that it is in.
            start: memory.pointer(body, instructions)?.wrapping_add(8),
            lines: self.lines(memory, body).unwrap_or_default(),
        })
    }
}

// The index counts the line entries up to each word of code. It has the counts for the first 54, nine
// to a word. Then each block of 512 has a count, seven lesser counts and a bit for each word.
const COUNTED: usize = 54;
const BLOCK: usize = 512;
const BLOCK_WORDS: usize = 10;

fn index_words(words: usize) -> usize {
    words.min(COUNTED).div_ceil(9) + words.saturating_sub(COUNTED).div_ceil(BLOCK) * BLOCK_WORDS
}

fn entries_up_to(index: &[u64], word: usize) -> Option<u64> {
    let Some(rest) = word.checked_sub(COUNTED) else {
        return Some(index.get(word / 9)? >> (word % 9 * 7) & 0x7f);
    };
    let block: &[u64; BLOCK_WORDS] =
        index.get(COUNTED / 9 + rest / BLOCK * BLOCK_WORDS..)?.first_chunk()?;
    let part = rest % BLOCK / 64;
    let before = part.checked_sub(1).map_or(0, |it| block[1] >> (it * 9) & 0x1ff);
    Some(
        u64::from(block[0] as u32)
            + before
            + u64::from((block[2 + part] << (63 - rest % 64)).count_ones()),
    )
}
