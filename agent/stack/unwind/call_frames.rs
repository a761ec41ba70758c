//! An index of `.eh_frame`. Only the index stays in memory; a function's entry is read when needed.

use std::fs::File;

use gimli::{BaseAddresses, CieOrFde, EhFrame, LittleEndian, UnwindSection};

use super::walker::Step;
use crate::stack::binary::elf::{self, Elf, Extent};
use crate::stack::limits::KIB;

const MAX_ENTRY_BYTES: usize = 64 * KIB;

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
        Some(CallFrames { section, functions })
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
        // A section of two entries: the function's own, after the common one that it points to.
        let entry = self.read_entry(file, function.entry)?;
        let distance = u32::from_le_bytes(*entry.get(4..)?.first_chunk()?);
        let mut section = self.read_entry(file, (function.entry + 4).checked_sub(distance)?)?;
        let common_length = section.len();
        section.extend_from_slice(&entry[..4]);
        section.extend_from_slice(&(common_length as u32 + 4).to_le_bytes());
        section.extend_from_slice(&entry[8..]);
        // Placed so that the entry keeps its address, to which its pointers are relative.
        let entry_address = self.section.address.checked_add(function.entry.into())?;
        let section_address = entry_address.checked_sub(common_length as u64)?;
        Some((start, Step::described_by(section, section_address)))
    }

    fn read_entry(&self, file: &File, position: u32) -> Option<Vec<u8>> {
        let offset = self.section.offset.checked_add(position.into())?;
        let length = u32::from_le_bytes(*elf::read(file, offset, 4)?.first_chunk()?) as usize;
        (length <= MAX_ENTRY_BYTES).then(|| elf::read(file, offset, length + 4))?
    }
}
