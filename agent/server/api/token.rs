//! The bearer token that guards the data routes.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use axum::http::{HeaderMap, header};
use subtle::ConstantTimeEq;

const MAX_SECRET_BYTES: usize = 4096;

/// It has no `Debug`, so it cannot reach a log.
pub struct Token(String);

impl Token {
    pub fn read(path: &Path) -> Result<Token> {
        read_secret(path).map(Token).with_context(|| {
            let advice = "make one with `openssl rand -hex 32`";
            format!("cannot use the token in {} ({advice})", path.display())
        })
    }

    pub fn admits(&self, headers: &HeaderMap) -> bool {
        let offered = headers.get(header::AUTHORIZATION).and_then(|value| {
            let (scheme, token) = value.to_str().ok()?.split_once(' ')?;
            scheme.eq_ignore_ascii_case("bearer").then(|| token.trim())
        });
        offered.is_some_and(|offered| offered.as_bytes().ct_eq(self.0.as_bytes()).into())
    }
}

/// The one line of a file, fit for an HTTP header.
pub fn read_secret(path: &Path) -> Result<String> {
    let mut bytes = Vec::new();
    File::open(path)?.take(MAX_SECRET_BYTES as u64 + 1).read_to_end(&mut bytes)?;
    ensure!(bytes.len() <= MAX_SECRET_BYTES, "the file is longer than {MAX_SECRET_BYTES} bytes");
    let text = String::from_utf8_lossy(&bytes);
    let secret = text.trim_start_matches('\u{feff}').trim();
    ensure!(!secret.is_empty(), "the file is empty");
    let is_printable = secret.bytes().all(|byte| (b' '..=b'~').contains(&byte));
    ensure!(is_printable, "the file must hold one line of printable ASCII");
    Ok(secret.to_owned())
}
