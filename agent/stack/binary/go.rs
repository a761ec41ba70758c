//! Reads the function table that the Go runtime needs for itself, so that stripping leaves it in.
//! The layout is that of Go 1.18 and later. It is searched in the file, and costs no memory.

use std::fs::File;
use std::os::unix::fs::FileExt;

use super::elf::{self, Elf};

const MAGICS: [u32; 2] = [0xffff_fff0, 0xffff_fff1];
/// Where the runtime's description of a module has the start of its code.
const MODULE_TEXT: u64 = 176;
const WRITES_SP: u64 = 2;
const MAX_VALUE_TABLE_BYTES: usize = 8192;

/// Each table is given by its offset in the file.
pub struct GoTable {
    function_count: u64,
    /// Go 1.20 put another field before it.
    flags_field: u64,
    instruction_unit: u64,
    text_start: u64,
    names: u64,
    units: u64,
    files: u64,
    values: u64,
    functions: u64,
}

pub struct GoFunction {
    pub name: String,
    pub file: Option<String>,
    pub line: Option<u32>,
    /// What it has on the stack at this instruction. `None` in one that switches stacks.
    pub frame_bytes: Option<u32>,
}

impl GoTable {
    pub fn find_in(elf: &Elf) -> Option<Self> {
        let section =
            elf.section(".gopclntab").or_else(|| elf.section(".data.rel.ro.gopclntab"))?;
        let header = elf::read(&elf.file, section.offset, 72)?;
        let magic = u32::from_le_bytes(*header.first_chunk()?);
        let version = MAGICS.iter().position(|&it| it == magic)?;
        let word = |index: usize| Some(u64::from_le_bytes(*header[8 + 8 * index..].first_chunk()?));
        let table = |index| section.offset.checked_add(word(index)?).filter(|&at| at < 1 << 48);
        // The header's start is blank where the loader relocates it, and since Go 1.26. With cgo, C
        // comes before it in the section.
        let in_module = || {
            let bytes = elf::read(
                &elf.file,
                elf.section(".go.module")?.offset.checked_add(MODULE_TEXT)?,
                8,
            )?;
            Some(u64::from_le_bytes(*bytes.first_chunk()?)).filter(|&start| start != 0)
        };
        let text_start = word(2).filter(|&start| start != 0).or_else(in_module);
        Some(GoTable {
            function_count: word(0)?.min(section.size / 8).min(u32::MAX.into()),
            flags_field: 9 + version as u64,
            instruction_unit: header[6].into(),
            text_start: text_start.or_else(|| Some(elf.section(".text")?.address))?,
            names: table(3)?,
            units: table(4)?,
            files: table(5)?,
            values: table(6)?,
            functions: table(7)?,
        })
    }

    pub fn find(&self, file: &File, address: u64) -> Option<GoFunction> {
        let word = |offset: u64| {
            let mut bytes = [0; 4];
            file.read_exact_at(&mut bytes, offset).ok()?;
            Some(u64::from(u32::from_le_bytes(bytes)))
        };
        let pc = address.checked_sub(self.text_start)?;
        // Pairs of a start and a description, and after them the end of the last function.
        let start_of = |index: u64| word(self.functions + 8 * index);
        let (mut low, mut high) = (0, self.function_count);
        if pc < start_of(low)? || pc >= start_of(high)? {
            return None;
        }
        while high - low > 1 {
            let middle = low.midpoint(high);
            if start_of(middle)? <= pc { low = middle } else { high = middle }
        }
        let description = self.functions + word(self.functions + 8 * low + 4)?;
        let field = |index: u64| word(description + 4 * index);
        let within = pc.checked_sub(field(0)?)?;
        let value = |index| self.value_at(file, field(index)?, within);
        let source = || {
            let position = word(self.units + 4 * (field(8)? + u64::from(value(5)?)))?;
            elf::read_name(file, self.files + position)
        };
        Some(GoFunction {
            name: elf::read_name(file, self.names + field(1)?)?,
            file: source(),
            line: value(6),
            frame_bytes: value(4)
                .filter(|_| field(self.flags_field).is_some_and(|it| it >> 8 & WRITES_SP == 0)),
        })
    }

    /// A value table is a run of varint pairs: a change of value, and how far that value holds.
    fn value_at(&self, file: &File, table: u64, within: u64) -> Option<u32> {
        let mut buffer = [0; MAX_VALUE_TABLE_BYTES];
        let length = (table != 0).then(|| file.read_at(&mut buffer, self.values + table))?.ok()?;
        let mut bytes = gimli::EndianSlice::new(&buffer[..length], gimli::LittleEndian);
        let mut next = || u32::try_from(gimli::leb128::read::unsigned(&mut bytes).ok()?).ok();
        let (mut value, mut end) = (-1i64, 0);
        while end <= within {
            let zigzag = i64::from(next().filter(|&change| change != 0 || end == 0)?);
            value += (zigzag >> 1) ^ -(zigzag & 1);
            end += u64::from(next()?) * self.instruction_unit;
        }
        u32::try_from(value).ok()
    }
}
