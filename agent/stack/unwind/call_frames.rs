//! An index of `.eh_frame`. Only the index stays in memory; a function's entry is read when needed.

use std::cell::RefCell;
use std::fs::File;
use std::rc::{Rc, Weak};

use gimli::{BaseAddresses, CallFrameInstruction, CieOrFde, EhFrame, LittleEndian, UnwindSection};
use rustc_hash::FxHashMap;

use super::walker::{Rules, Step, rules_in};
use crate::stack::binary::elf::{self, Elf, Extent};
use crate::stack::limits::KIB;

const MAX_ENTRY_BYTES: usize = 64 * KIB;
/// A function has one mark at its start, and one at each of its returns.
const MAX_SIGNING_MARKS: usize = 64;

struct Function {
    start: u32,
    length: u32,
    /// Where its frame description entry is in the section.
    entry: u32,
    is_signal_trampoline: bool,
}

#[derive(Default)]
pub struct CallFrames {
    section: Extent,
    functions: Vec<Function>,
    /// By entry. The addresses in one function share its rules, which are most of their memory.
    in_use: RefCell<FxHashMap<u32, Weak<Rules>>>,
}

impl CallFrames {
    pub fn index(elf: &Elf, limit: usize) -> Option<Self> {
        let section = elf.section(".eh_frame")?;
        let bytes = elf::read_extent(&elf.file, section, limit)?;
        let eh_frame = EhFrame::new(&bytes, LittleEndian);
        let bases = BaseAddresses::default().set_eh_frame(section.address);
        let mut entries = eh_frame.entries(&bases);
        let mut functions = Vec::new();
        while let Ok(Some(entry)) = entries.next() {
            if let CieOrFde::Fde(partial) = entry
                && let Ok(entry) = partial.parse(EhFrame::cie_from_offset)
                && let Ok(start) = u32::try_from(entry.initial_address())
                && let Ok(length @ 1..) = u32::try_from(entry.len())
            {
                let is_signal_trampoline = entry.is_signal_trampoline();
                let entry = entry.offset() as u32;
                functions.push(Function { start, length, entry, is_signal_trampoline });
            }
        }
        functions.sort_unstable_by_key(|function| function.start);
        functions.shrink_to_fit();
        Some(CallFrames { section, functions, in_use: RefCell::default() })
    }

    pub fn bytes(&self) -> usize {
        size_of_val(&self.functions[..])
    }

    /// The start of the function around `address`, and the way to its caller.
    pub fn find(&self, file: &File, address: u64) -> Option<(u64, Step)> {
        let after = self.functions.partition_point(|function| u64::from(function.start) <= address);
        let function = &self.functions[after.checked_sub(1)?];
        let start = u64::from(function.start);
        if address - start >= u64::from(function.length) {
            return None;
        }
        if function.is_signal_trampoline {
            return Some((start, Step::SignalReturn));
        }
        let mut in_use = self.in_use.borrow_mut();
        let known = in_use.get(&function.entry).and_then(Weak::upgrade);
        let rules = known.or_else(|| self.read_rules(file, function).map(Rc::new))?;
        if in_use.len() == in_use.capacity() {
            in_use.retain(|_, rules| rules.strong_count() > 0);
        }
        in_use.insert(function.entry, Rc::downgrade(&rules));
        Some((start, Step::Described(rules)))
    }

    fn read_rules(&self, file: &File, function: &Function) -> Option<Rules> {
        // A section of two entries: the function's own, after the common one that it points to.
        let entry = self.read_entry(file, function.entry)?;
        let distance = u32::from_le_bytes(*entry.get(4..)?.first_chunk()?);
        let mut section = self.read_entry(file, (function.entry + 4).checked_sub(distance)?)?;
        let common_length = section.len();
        section.extend_from_slice(&entry[..4]);
        section.extend_from_slice(&(common_length as u32 + 4).to_le_bytes());
        section.extend_from_slice(&entry[8..]);
        if cfg!(target_arch = "aarch64") {
            erase_signing_marks(&mut section, common_length);
        }
        // Placed so that the entry keeps its address, to which its pointers are relative.
        let entry_address = self.section.address.checked_add(function.entry.into())?;
        let section_address = entry_address.checked_sub(common_length as u64)?;
        Some(rules_in(section, section_address))
    }

    fn read_entry(&self, file: &File, position: u32) -> Option<Vec<u8>> {
        let offset = self.section.offset.checked_add(position.into())?;
        let length = u32::from_le_bytes(*elf::read(file, offset, 4)?.first_chunk()?) as usize;
        (length <= MAX_ENTRY_BYTES).then(|| elf::read(file, offset, length + 4))?
    }
}

/// framehop gives up at the instruction which says that the return address is signed. It masks every
/// address anyway. The same byte may be an operand, which only parsing tells.
fn erase_signing_marks(section: &mut [u8], entry: usize) {
    let mark = gimli::DW_CFA_AARCH64_negate_ra_state.0;
    let candidates = (entry..section.len()).filter(|&at| section[at] == mark);
    for at in Vec::from_iter(candidates.take(MAX_SIGNING_MARKS)) {
        let before = count_signing_marks(section, entry);
        section[at] = gimli::DW_CFA_nop.0;
        if count_signing_marks(section, entry).map(|left| left + 1) != before {
            section[at] = mark;
        }
    }
}

fn count_signing_marks(section: &[u8], entry: usize) -> Option<usize> {
    let mut eh_frame = EhFrame::new(section, LittleEndian);
    eh_frame.set_vendor(gimli::Vendor::AArch64);
    let bases = BaseAddresses::default().set_eh_frame(0);
    let entry = eh_frame.fde_from_offset(&bases, entry.into(), EhFrame::cie_from_offset).ok()?;
    let (mut instructions, mut marks) = (entry.instructions(&eh_frame, &bases), 0);
    while let Some(instruction) = instructions.next().ok()? {
        marks += usize::from(instruction == CallFrameInstruction::NegateRaState);
    }
    Some(marks)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn signing_marks_are_erased_and_operands_that_look_like_them_stay() {
        let common = [16, 0, 0, 0, 0, 0, 0, 0, 1, b'z', b'R', 0, 4, 0x78, 30, 1, 0x1b, 0x0c, 31, 0];
        let header = [20, 0, 0, 0, 24, 0, 0, 0, 0x2d, 0, 0, 0, 0x2d, 0, 0, 0, 0];
        let with = |mark| [&common[..], &header, &[0x41, mark, 0x0e, 0x2d, 0x42, mark, 0]].concat();
        let mut section = with(0x2d);
        erase_signing_marks(&mut section, common.len());
        assert_eq!(section, with(0));
    }
}
