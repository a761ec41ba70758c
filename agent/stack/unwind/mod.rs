//! From registers and a copied stack to the calling addresses.

pub mod call_frames;
pub mod walker;
