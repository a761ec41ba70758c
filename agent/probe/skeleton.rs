//! The compiled BPF objects, and the types that they share with C.

// Generated code.
#[allow(clippy::all, clippy::undocumented_unsafe_blocks, unused)]
mod generated {
    include!(concat!(env!("OUT_DIR"), "/kprof.skel.rs"));
}

pub use generated::types;

pub const OBJECT: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/kprof.bpf.o"));
/// The same programs for the kernels that `bpf/kernel/legacy.h` names.
pub const LEGACY_OBJECT: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/legacy.bpf.o"));

/// A C structure in which any bytes are a valid value.
///
/// # Safety
/// The type must hold nothing but integers and arrays of them.
pub unsafe trait Plain: Copy {
    /// `None` if there are too few bytes.
    fn from_bytes(bytes: &[u8]) -> Option<Self> {
        let bytes = bytes.get(..size_of::<Self>())?;
        // SAFETY: there are enough bytes, and the trait promises that any are valid.
        Some(unsafe { bytes.as_ptr().cast::<Self>().read_unaligned() })
    }
}

// SAFETY: integers only.
unsafe impl Plain for types::tag {}
// SAFETY: integers only.
unsafe impl Plain for types::tag_with_path {}
// SAFETY: integers only.
unsafe impl Plain for types::sleeper {}
// SAFETY: integers only.
unsafe impl Plain for types::entry {}
// SAFETY: integers only.
unsafe impl Plain for types::counted_process {}
// SAFETY: integers only.
unsafe impl Plain for types::counted_file {}
// SAFETY: integers only.
unsafe impl Plain for types::program_cost {}
// SAFETY: integers only.
unsafe impl Plain for types::held_file {}
