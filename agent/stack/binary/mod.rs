//! Untrusted ELF files: opening them, and their symbols.

pub mod elf;
pub mod executable;
pub mod go;
pub mod root;
pub mod symbol_table;
