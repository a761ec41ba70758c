//! An index of an ELF symbol table. Names stay in the file until they are needed.

use std::fs::File;

use object::LittleEndian as LE;
use object::elf::{SHN_UNDEF, STB_GLOBAL, STT_FUNC, STT_GNU_IFUNC, STT_OBJECT, Sym64};

use super::elf::{self, SymbolSections};

const SYMBOL_BYTES: u64 = size_of::<Sym64<LE>>() as u64;
const SYMBOLS_PER_READ: u64 = 4096;
const MAX_SYMBOLS: u64 = 4 << 20;
/// How far a symbol without a size, as from assembly code, is taken to reach.
const UNSIZED_REACH: u32 = 256;

struct Symbol {
    start: u32,
    size: u32,
    name: u32,
}

pub struct SymbolTable {
    names_offset: u64,
    symbols: Vec<Symbol>,
}

impl SymbolTable {
    pub fn index(file: &File, sections: SymbolSections, limit: usize) -> Option<Self> {
        let count = (sections.symbols.size / SYMBOL_BYTES).min(MAX_SYMBOLS);
        let mut ranked = Vec::new();
        for first in (0..count).step_by(SYMBOLS_PER_READ as usize) {
            let offset = sections.symbols.offset.checked_add(first * SYMBOL_BYTES)?;
            let length = SYMBOLS_PER_READ.min(count - first) * SYMBOL_BYTES;
            let bytes = elf::read(file, offset, length as usize)?;
            for symbol in object::slice_from_all_bytes::<Sym64<LE>>(&bytes).ok()? {
                if [STT_FUNC, STT_GNU_IFUNC].contains(&symbol.st_type())
                    && symbol.st_shndx.get(LE) != SHN_UNDEF
                    && let Ok(start) = u32::try_from(symbol.st_value.get(LE))
                    && let Ok(size) = u32::try_from(symbol.st_size.get(LE))
                {
                    // Of several names for one function, the exported one is the best known.
                    let rank = (size == 0, symbol.st_bind() != STB_GLOBAL);
                    ranked.push((Symbol { start, size, name: symbol.st_name.get(LE) }, rank));
                }
            }
            if size_of_val(&ranked[..]) > limit {
                return None;
            }
        }
        ranked.sort_unstable_by_key(|(symbol, rank)| (symbol.start, *rank, symbol.name));
        ranked.dedup_by_key(|(symbol, _)| symbol.start);
        let mut symbols: Vec<Symbol> = ranked.into_iter().map(|(symbol, _)| symbol).collect();
        symbols.shrink_to_fit();
        Some(SymbolTable { names_offset: sections.names.offset, symbols })
    }

    pub fn bytes(&self) -> usize {
        size_of_val(&self.symbols[..])
    }

    pub fn find(&self, file: &File, address: u64) -> Option<String> {
        let after = self.symbols.partition_point(|symbol| u64::from(symbol.start) <= address);
        let symbol = &self.symbols[after.checked_sub(1)?];
        let reach = if symbol.size == 0 { UNSIZED_REACH } else { symbol.size };
        if address - u64::from(symbol.start) >= u64::from(reach) {
            return None;
        }
        let name = elf::read_name(file, self.names_offset.checked_add(symbol.name.into())?)?;
        // What follows an `@` is a symbol version.
        Some(demangle(name.split('@').next()?))
    }
}

/// The addresses of some variables, from either of a file's tables.
pub fn variables<const N: usize>(binary: &elf::Elf, wanted: [&str; N]) -> [Option<u64>; N] {
    let mut found = [None; N];
    for sections in [binary.dynsym, binary.symtab].into_iter().flatten() {
        each_variable(binary, sections, 2 << 20, |name, address| {
            if let Some(position) = wanted.iter().position(|it| it.as_bytes() == name) {
                found[position] = Some(address);
            }
        });
    }
    found
}

/// The exported ones whose names begin so, by the rest of the name.
pub fn variables_beginning(binary: &elf::Elf, prefix: &str) -> Vec<(String, u64)> {
    const MOST: usize = 4096;
    let mut found = Vec::new();
    if let Some(sections) = binary.dynsym {
        each_variable(binary, sections, 16 << 20, |name, address| {
            let rest = name.strip_prefix(prefix.as_bytes()).filter(|_| found.len() < MOST);
            found.extend(rest.map(|it| (String::from_utf8_lossy(it).into(), address)));
        });
    }
    found
}

fn each_variable(
    binary: &elf::Elf,
    sections: SymbolSections,
    most_bytes: usize,
    mut take: impl FnMut(&[u8], u64),
) {
    let read = |extent| elf::read_extent(&binary.file, extent, most_bytes).unwrap_or_default();
    let (symbols, names) = (read(sections.symbols), read(sections.names));
    let symbols = object::slice_from_all_bytes::<Sym64<LE>>(&symbols).unwrap_or_default();
    for symbol in
        symbols.iter().filter(|it| it.st_type() == STT_OBJECT && it.st_shndx.get(LE) != SHN_UNDEF)
    {
        let name = names.get(symbol.st_name.get(LE) as usize..).unwrap_or_default();
        let length = name.iter().take(256).position(|&it| it == 0).unwrap_or(0);
        take(&name[..length], symbol.st_value.get(LE));
    }
}

/// C++ loses its parameter and return types, which would bury the name.
pub fn demangle(symbol: &str) -> String {
    let mut name = Bounded(String::new());
    let options = cpp_demangle::DemangleOptions::new().no_params().no_return_type();
    if let Ok(rust) = rustc_demangle::try_demangle(symbol) {
        let _ = std::fmt::write(&mut name, format_args!("{rust:#}"));
    } else if symbol.starts_with("_Z")
        && let Ok(cpp) = cpp_demangle::Symbol::new(symbol)
    {
        let _ = cpp.structured_demangle(&mut name, &options);
    }
    if name.0.is_empty() { symbol.to_owned() } else { name.0 }
}

/// Back-references let a short symbol stand for gigabytes of text.
struct Bounded(String);

impl std::fmt::Write for Bounded {
    fn write_str(&mut self, text: &str) -> std::fmt::Result {
        if self.0.len() > 1024 {
            return Err(std::fmt::Error);
        }
        self.0.push_str(text);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_are_demangled() {
        assert_eq!(
            demangle("_ZN6google13LogFileObject5WriteEblPKci"),
            "google::LogFileObject::Write"
        );
        assert_eq!(demangle("_ZN4core3fmt5write17h0123456789abcdefE"), "core::fmt::write");
        assert_eq!(demangle("_RNvCs1234_7mycrate3foo"), "mycrate::foo");
        assert_eq!(demangle("f"), "f");
        assert_eq!(demangle("_Z"), "_Z");
    }
}
