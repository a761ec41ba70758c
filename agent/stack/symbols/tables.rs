//! All that one binary says about its own code.

use std::cell::Cell;
use std::io::Read;

use crate::stack::binary::elf::{self, Elf};
use crate::stack::binary::executable::Binary;
use crate::stack::binary::go::GoTable;
use crate::stack::binary::symbol_table::SymbolTable;
use crate::stack::unwind::call_frames::CallFrames;

/// Which file a symbol table's names are in.
enum Home {
    Binary,
    DebugFile,
    /// The small ELF file that some distributions compress into `.gnu_debugdata`.
    Embedded(Box<Elf>),
}

pub struct Tables {
    pub call_frames: CallFrames,
    pub go: Option<GoTable>,
    /// Best first.
    symbols: Vec<(SymbolTable, Home)>,
    pub has_debug_file: bool,
    pub is_dwarf_unreadable: Cell<bool>,
    pub bytes: usize,
}

impl Tables {
    pub fn index(binary: &Binary, limit: usize) -> Self {
        let elf = &binary.elf;
        let full = |elf: &Elf| SymbolTable::index(&elf.file, elf.symtab?, limit);
        let debug = binary.debug.get();
        let mut bytes = size_of::<Self>();
        let best = (full(elf).map(|table| (table, Home::Binary)))
            .or_else(|| Some((full(debug?)?, Home::DebugFile)))
            .or_else(|| {
                let image = decompress_embedded(elf, limit / 4)?;
                let embedded = Elf::from_bytes(&image)?;
                let table = full(&embedded)?;
                // It holds a descriptor too, which must not come cheap.
                bytes += image.len().max(limit / 128);
                Some((table, Home::Embedded(embedded.into())))
            });
        // Exported names come first: in a full table, internal aliases stand beside them.
        let exported = elf.dynsym.and_then(|dynsym| SymbolTable::index(&elf.file, dynsym, limit));
        let exported = exported.filter(|_| !matches!(best, Some((_, Home::Binary))));
        let symbols: Vec<_> =
            exported.map(|table| (table, Home::Binary)).into_iter().chain(best).collect();
        let call_frames = CallFrames::index(elf, limit).unwrap_or_default();
        bytes +=
            call_frames.bytes() + symbols.iter().map(|(table, _)| table.bytes()).sum::<usize>();
        let has_debug_file = debug.is_some();
        Tables {
            call_frames,
            go: GoTable::find_in(elf),
            symbols,
            has_debug_file,
            is_dwarf_unreadable: Cell::new(false),
            bytes,
        }
    }

    pub fn symbol(&self, binary: &Binary, address: u64) -> Option<String> {
        self.symbols.iter().find_map(|(table, home)| {
            let elf = match home {
                Home::Binary => &binary.elf,
                Home::DebugFile => binary.debug.get()?,
                Home::Embedded(elf) => elf,
            };
            table.find(&elf.file, address)
        })
    }
}

fn decompress_embedded(elf: &Elf, limit: usize) -> Option<Vec<u8>> {
    const DICTIONARY_LIMIT: u64 = 80 << 20;
    let compressed = elf::read_extent(&elf.file, elf.section(".gnu_debugdata")?, limit)?;
    let stream = xz2::stream::Stream::new_stream_decoder(DICTIONARY_LIMIT, 0).ok()?;
    let mut image = Vec::new();
    let decoder = xz2::bufread::XzDecoder::new_stream(&compressed[..], stream);
    decoder.take(limit as u64).read_to_end(&mut image).ok()?;
    Some(image)
}
