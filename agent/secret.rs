//! Tokens and passwords, as people save them.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::{Result, ensure};

const MAX_SECRET_BYTES: usize = 4096;

/// The one line of a file, fit for an HTTP header.
pub fn read_secret(path: &Path) -> Result<String> {
    let mut bytes = Vec::new();
    File::open(path)?.take(MAX_SECRET_BYTES as u64 + 1).read_to_end(&mut bytes)?;
    parse_secret(&bytes)
}

pub fn parse_secret(bytes: &[u8]) -> Result<String> {
    ensure!(bytes.len() <= MAX_SECRET_BYTES, "the file is longer than {MAX_SECRET_BYTES} bytes");
    let text = String::from_utf8_lossy(bytes);
    let secret = text.trim_start_matches('\u{feff}').trim();
    ensure!(!secret.is_empty(), "the file is empty");
    let is_printable = secret.bytes().all(|byte| (b' '..=b'~').contains(&byte));
    ensure!(is_printable, "the file must hold one line of printable ASCII");
    Ok(secret.to_owned())
}
