//! The headers of an untrusted 64-bit ELF file.
//!
//! Files are read in bounded pieces and never mapped: their owner could truncate them, and a mapped
//! page would then raise SIGBUS.

use std::fs::File;
use std::io::Write;
use std::os::unix::fs::FileExt;

use object::elf::{self, FileHeader64, ProgramHeader64, SectionHeader64};
use object::read::elf::{FileHeader, NoteIterator};
use object::{LittleEndian as LE, Pod};
use rustix::fs::MemfdFlags;

use crate::stack::limits::KIB;
use crate::text::from_kernel;

const MAX_HEADERS: usize = 1024;

/// The sections that anything here reads.
const WANTED: [&str; 10] = [
    ".go.module",
    ".bss",
    ".eh_frame",
    ".text",
    ".gopclntab",
    ".data.rel.ro.gopclntab",
    ".debug_info",
    ".zdebug_info",
    ".gnu_debugdata",
    ".gnu_debuglink",
];

#[derive(Clone, Copy, Default)]
pub struct Extent {
    pub address: u64,
    pub offset: u64,
    pub size: u64,
}

#[derive(Clone, Copy)]
pub struct SymbolSections {
    pub symbols: Extent,
    pub names: Extent,
}

pub struct Elf {
    pub file: File,
    /// In hexadecimal.
    pub build_id: Option<String>,
    pub symtab: Option<SymbolSections>,
    pub dynsym: Option<SymbolSections>,
    pub entry: u64,
    /// It is from the host's own debug directory, so the other files that it names may be opened.
    pub is_trusted: bool,
    /// The size of all DWARF sections, as they are in the file.
    pub dwarf_bytes: u64,
    code: Vec<Extent>,
    sections: Vec<(&'static str, Extent)>,
}

impl Elf {
    pub fn parse(file: File) -> Option<Elf> {
        let header: FileHeader64<LE> = read_array(&file, 0, 1)?.pop()?;
        (header.is_supported() && header.is_little_endian()).then_some(())?;
        let segments: Vec<ProgramHeader64<LE>> =
            read_array(&file, header.e_phoff.get(LE), header.e_phnum.get(LE).into())?;
        let sections: Vec<SectionHeader64<LE>> =
            read_array(&file, header.e_shoff.get(LE), header.e_shnum.get(LE).into())
                .unwrap_or_default();

        let of_segment = |segment: &ProgramHeader64<LE>| Extent {
            address: segment.p_vaddr.get(LE),
            offset: segment.p_offset.get(LE),
            size: segment.p_filesz.get(LE),
        };
        let of_section = |section: &SectionHeader64<LE>| Extent {
            address: section.sh_addr.get(LE),
            offset: section.sh_offset.get(LE),
            size: section.sh_size.get(LE),
        };
        let of_type = |kind| sections.iter().filter(move |section| section.sh_type.get(LE) == kind);
        let symbols = |kind| {
            let section = of_type(kind).next()?;
            let names = sections.get(section.sh_link.get(LE) as usize)?;
            Some(SymbolSections { symbols: of_section(section), names: of_section(names) })
        };

        let names = sections.get(usize::from(header.e_shstrndx.get(LE).0));
        let names = names.and_then(|names| read_extent(&file, of_section(names), 64 * KIB));
        let name_of = |section: &SectionHeader64<LE>| {
            Some(from_kernel(names.as_ref()?.get(section.sh_name.get(LE) as usize..)?))
        };
        let dwarf = sections.iter().filter(|section| {
            name_of(section)
                .is_some_and(|it| it.starts_with(".debug_") || it.starts_with(".zdebug_"))
        });
        let wanted = sections.iter().filter_map(|section| {
            let name = name_of(section)?;
            let name = WANTED.into_iter().find(|&wanted| wanted == name)?;
            (section.sh_type.get(LE) != elf::SHT_NOBITS || name == ".bss")
                .then(|| (name, of_section(section)))
        });
        let note_segments =
            segments.iter().filter(|segment| segment.p_type.get(LE) == elf::PT_NOTE);
        let notes = of_type(elf::SHT_NOTE).map(of_section).chain(note_segments.map(of_segment));
        let code = segments.iter().filter(|segment| {
            segment.p_type.get(LE) == elf::PT_LOAD && segment.p_flags.get(LE).contains(elf::PF_X)
        });
        Some(Elf {
            build_id: notes.take(16).find_map(|notes| build_id(&file, notes)),
            symtab: symbols(elf::SHT_SYMTAB),
            dynsym: symbols(elf::SHT_DYNSYM),
            is_trusted: false,
            dwarf_bytes: dwarf.fold(0, |sum, it| sum.saturating_add(it.sh_size.get(LE))),
            entry: header.e_entry.get(LE),
            code: code.map(of_segment).take(16).collect(),
            sections: wanted.take(WANTED.len()).collect(),
            file,
        })
    }

    pub fn from_bytes(bytes: &[u8]) -> Option<Elf> {
        let mut file = File::from(rustix::fs::memfd_create("elf", MemfdFlags::CLOEXEC).ok()?);
        file.write_all(bytes).ok()?;
        Elf::parse(file)
    }

    pub fn trusted(self) -> Elf {
        Elf { is_trusted: true, ..self }
    }

    pub fn section(&self, name: &str) -> Option<Extent> {
        self.sections.iter().find(|section| section.0 == name).map(|section| section.1)
    }

    pub fn debug_info(&self) -> Option<Extent> {
        self.section(".debug_info").or_else(|| self.section(".zdebug_info"))
    }

    /// The address that the file's own tables use for the code at this offset.
    pub fn address_of(&self, offset: u64) -> Option<u64> {
        self.code.iter().find_map(|segment| {
            let within = offset.checked_sub(segment.offset).filter(|&at| at < segment.size)?;
            segment.address.checked_add(within)
        })
    }

    /// What is added to the file's addresses where code from this offset is mapped at `start`.
    pub fn load_bias(&self, start: u64, offset: u64) -> Option<u64> {
        let segment = self.code.iter().find(|it| offset < it.offset.saturating_add(it.size))?;
        Some(start.wrapping_sub(offset).wrapping_add(segment.offset).wrapping_sub(segment.address))
    }

    /// The file name and checksum in `.gnu_debuglink`.
    pub fn debug_link(&self) -> Option<(String, u32)> {
        let link = read_extent(&self.file, self.section(".gnu_debuglink")?, KIB)?;
        Some((from_kernel(&link).into_owned(), u32::from_le_bytes(*link.last_chunk()?)))
    }
}

fn build_id(file: &File, notes: Extent) -> Option<String> {
    let bytes = read_extent(file, notes, 4 * KIB)?;
    let mut notes = NoteIterator::<FileHeader64<LE>>::new(LE, 4, &bytes).ok()?;
    while let Some(note) = notes.next().ok()? {
        let is_id = note.name() == elf::ELF_NOTE_GNU && note.n_type(LE) == elf::NT_GNU_BUILD_ID;
        if is_id && (8..=64).contains(&note.desc().len()) {
            return Some(note.desc().iter().map(|byte| format!("{byte:02x}")).collect());
        }
    }
    None
}

fn read_array<T: Pod>(file: &File, offset: u64, count: usize) -> Option<Vec<T>> {
    let bytes = read(file, offset, count.min(MAX_HEADERS) * size_of::<T>())?;
    Some(object::slice_from_all_bytes(&bytes).ok()?.to_vec())
}

pub fn read(file: &File, offset: u64, length: usize) -> Option<Vec<u8>> {
    let mut bytes = vec![0; length];
    file.read_exact_at(&mut bytes, offset).ok().map(|()| bytes)
}

/// `None` if it is larger than `limit`.
pub fn read_extent(file: &File, extent: Extent, limit: usize) -> Option<Vec<u8>> {
    (extent.size <= limit as u64).then(|| read(file, extent.offset, extent.size as usize))?
}

/// A NUL-terminated name, cut at 2 KiB.
pub fn read_name(file: &File, offset: u64) -> Option<String> {
    let mut bytes = [0; 2 * KIB];
    let length = file.read_at(&mut bytes, offset).ok()?;
    Some(from_kernel(&bytes[..length]).into_owned()).filter(|name| !name.is_empty())
}
