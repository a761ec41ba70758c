//! CPython 3.9 to 3.14, with the global lock. Within one minor version these offsets never change.

use std::sync::Arc;

use super::layout::*;

const OBJECT_TYPE: u64 = 8;
const OBJECT_SIZE: u64 = 16;
const BYTES_DATA: u64 = 32;
const STRING_STATE: u64 = 32;

#[derive(Clone, Copy)]
pub struct Python {
    minor: u64,
    runtime: u64,
    code_type: u64,
}

impl Python {
    pub const SYMBOLS: [&str; 3] = ["_PyRuntime", "PyCode_Type", "Py_Version"];

    pub fn find(
        memory: &Memory,
        file_name: &str,
        [runtime, code_type, version]: [Option<u64>; 3],
    ) -> Option<Self> {
        let in_name = || {
            file_name
                .split_once("python3.")?
                .1
                .split(|c: char| !c.is_ascii_digit())
                .next()?
                .parse()
                .ok()
        };
        let minor =
            version.and_then(|at| memory.word(at, 0)).map(|it| it >> 16 & 0xff).or_else(in_name)?;
        let python = Python { minor, runtime: runtime?, code_type: code_type? };
        let is_free_threaded = minor >= 13 && memory.word(python.runtime, 16)? != 0;
        ((9..=14).contains(&minor) && !is_free_threaded).then_some(python)
    }

    /// Of values for 3.9, 3.10 and so on.
    fn own<T: Copy>(self, values: [T; 6]) -> T {
        values[self.minor as usize - 9]
    }

    fn string(self, memory: &Memory, address: u64) -> Option<Arc<str>> {
        let (length, state) = (
            memory.word(address, OBJECT_SIZE)?.min(MAX_NAME_CHARS),
            memory.word(address, STRING_STATE)?,
        );
        let (width, is_compact, is_ascii) = (state >> 2 & 7, state & 32 != 0, state & 64 != 0);
        let header = if is_ascii {
            self.own([48, 48, 48, 40, 40, 40])
        } else {
            self.own([72, 72, 72, 56, 56, 56])
        };
        let bytes = memory
            .bytes(address, header, length * width)
            .filter(|_| is_compact && [1, 2, 4].contains(&width))?;
        let points = bytes
            .chunks(width as usize)
            .map(|it| it.iter().rfold(0, |point, &byte| point << 8 | u32::from(byte)));
        Some(
            points
                .map(|it| char::from_u32(it).unwrap_or(char::REPLACEMENT_CHARACTER))
                .collect::<String>()
                .into(),
        )
    }
}

impl Reader for Python {
    fn layout(&self, memory: &Memory) -> Option<FrameLayout> {
        // From 3.13 on, the runtime begins with a table of offsets for debuggers.
        let (interpreters, threads) = match self.minor {
            13.. => (memory.word(self.runtime, 40)?, memory.word(self.runtime, 72)?),
            12 => (40, 72),
            11 => (40, 16),
            _ => (32, 8),
        };
        let position = self.own([104, 96, 56, 56, 56, 56]);
        Some(FrameLayout {
            threads: memory.pointer(self.runtime, interpreters)?.checked_add(threads)?,
            next_thread: 8,
            thread_id: self.own([176, 176, 152, 136, 152, 152]),
            context: self.own([0, 0, 56, 56, 0, 0]),
            frame: self.own([24, 24, 8, 0, 72, 72]),
            caller: self.own([24, 24, 48, 8, 8, 8]),
            code: self.own([32, 32, 32, 0, 0, 0]),
            position,
            frame_bytes: position + 8,
            ..FrameLayout::default()
        })
    }

    fn code(&self, memory: &Memory, address: u64) -> Option<Code> {
        let field = |offsets| memory.word(address, self.own(offsets));
        memory.word(address, OBJECT_TYPE).filter(|&it| it == self.code_type)?;
        // The interpreter's own frames between C and Python.
        let file = self
            .string(memory, field([104, 104, 112, 112, 112, 112])?)
            .filter(|it| **it != *"<shim>")?;
        let function = self.string(memory, field([112, 112, 120, 120, 120, 120])?)?;
        let first_line = i64::from(field([40, 40, 72, 68, 68, 68])? as i32);
        let table = field([120, 120, 136, 136, 136, 136])?;
        let table = memory.bytes(table, BYTES_DATA, memory.word(table, OBJECT_SIZE)?)?;
        let start =
            if self.minor < 11 { 0 } else { address + self.own([0, 0, 184, 192, 200, 208]) };
        Some(Code { function, file, start, lines: lines(self.minor, first_line, &table) })
    }
}

/// 3.10 counts positions in instructions, and the others in bytes.
fn lines(minor: u64, mut line: i64, table: &[u8]) -> Lines {
    let (mut lines, mut end) = (Lines::default(), 0u32);
    if minor >= 11 {
        for entry in table.chunk_by(|_, next| *next < 0x80) {
            let form = entry[0] >> 3 & 15;
            line += match form {
                10..=12 => i64::from(form) - 10,
                13 | 14 => signed_number(&entry[1..]),
                _ => 0,
            };
            end += 2 * (u32::from(entry[0] & 7) + 1);
            lines.push(end, (form != 15).then_some(line));
        }
        return lines;
    }
    for &[length, step] in table.as_chunks().0 {
        end += u32::from(length);
        let step = i64::from(step as i8);
        match (minor, step) {
            (9, _) => lines.push(end, Some(line)),
            (_, -128) => {
                lines.push(end / 2, None);
                continue;
            }
            _ => lines.push(end / 2, Some(line + step)),
        }
        line += step;
    }
    if minor == 9 {
        lines.push(u32::MAX, Some(line));
    }
    lines
}

/// Six bits to a byte, the lowest first, with the sign in the lowest of all.
fn signed_number(bytes: &[u8]) -> i64 {
    let length = bytes.iter().take(5).position(|byte| byte & 64 == 0).map_or(0, |last| last + 1);
    let number = bytes[..length].iter().rfold(0, |number, byte| number << 6 | i64::from(byte & 63));
    if number & 1 == 0 { number >> 1 } else { -(number >> 1) }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::profile::synthetic::seeded(128))]

        #[test]
        fn line_tables_are_read_back(minor in 9u64..12, runs in prop::collection::vec((1u8..9, -30i8..30), 1..20), noise: Vec<u8>) {
            let entry = |&(length, step): &(u8, i8)| match minor {
                11 => [0x80 | 13 << 3 | (length - 1), step.unsigned_abs() << 1 | u8::from(step < 0)],
                _ => [2 * length, step as u8],
            };
            let read = lines(minor, 1000, &runs.iter().flat_map(entry).collect::<Vec<_>>());
            let (mut line, mut instruction) = (1000, 0);
            for (length, step) in runs {
                let next = line + i32::from(step);
                let position = if minor == 10 { instruction } else { 2 * instruction };
                prop_assert_eq!(read.at(position), Some(if minor == 9 { line } else { next } as u32));
                (line, instruction) = (next, instruction + u32::from(length));
            }
            lines(minor, 0, &noise).at(7);
        }
    }
}
