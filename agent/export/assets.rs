//! The browser view's files, built into the binary.

#[derive(rust_embed::Embed)]
#[folder = "ui/"]
pub struct Assets;
