//! HotSpot from JDK 8 on, on x86-64: what code is at an address, and how large its frame is.

use std::sync::Arc;

use super::layout::{MAX_NAME_CHARS, Memory};
use super::vm_structs::Structs;
use crate::profile::{Frame, FrameKind};
use crate::stack::unwind::walker::{Live, Step};
use crate::text::from_kernel;

const MAX_HEAPS: u64 = 8;
const MAX_INLINED: usize = 32;
const MAX_SEGMENT_HOPS: usize = 512;
const FREE_SEGMENT: u64 = 0xff;
const LINE_TABLE_BYTES: u64 = 2048;
/// How the instructions after `pop rbp` begin, and how far each is from the `ret`.
const EPILOGUES: [(u8, usize); 7] =
    [(0xc3, 0), (0x49, 13), (0x49, 10), (0x0f, 6), (0x85, 6), (0x41, 3), (0x4d, 10)];
const POP_RBP: u8 = 0x5d;

struct Heap {
    code: std::ops::Range<u64>,
    map: u64,
    segment_shift: u32,
}

pub struct HotSpot {
    structs: Structs,
    heaps: Vec<Heap>,
    /// Since JDK 21 its compressed numbers have no zero byte.
    excluded: u8,
    /// From an interpreted frame's pointer to its place in the bytecode.
    bytecode_slot: i64,
}

pub enum Blob {
    Interpreter,
    Code {
        /// Outermost first.
        frames: Vec<Frame>,
        /// Zero for a stub that keeps a frame pointer, or has no frame.
        frame_bytes: u64,
        /// If the thread was stopped at this very instruction: whether the frame is not yet whole, and
        /// what is left of it as it returns.
        is_entering: bool,
        left: Option<u64>,
    },
}

pub struct Method {
    name: Arc<str>,
    file: Option<Arc<str>>,
    bytecode: u64,
    /// Where each line begins.
    lines: Vec<(u32, u32)>,
}

impl Method {
    fn frame_at(&self, index: u64, kind: FrameKind) -> Frame {
        let line = self.lines.iter().filter(|it| u64::from(it.0) <= index).max_by_key(|it| it.0);
        Frame { file: self.file.clone(), line: line.map(|it| it.1), ..Frame::new(&self.name, kind) }
    }

    pub fn frame(&self, place: u64) -> Frame {
        self.frame_at(place.saturating_sub(self.bytecode), FrameKind::Jit)
    }
}

impl HotSpot {
    /// `None` until it has started up, and for a version whose tables lack anything.
    pub fn find(memory: &Memory, tables: [u64; 2]) -> Option<HotSpot> {
        let structs = Structs::read(memory, tables).filter(|_| cfg!(target_arch = "x86_64"))?;
        let get = |object, names| structs.get(memory, object, names);
        let only = get(0, "CodeCache::_heap");
        let several = || {
            let list = get(0, "CodeCache::_heaps")?;
            let length =
                get(list, "GrowableArrayBase::_len GenericGrowableArray::_len")?.min(MAX_HEAPS);
            let first = get(list, "GrowableArray<int>::_data")?;
            (0..length).map(|it| memory.pointer(first, 8 * it)).collect()
        };
        let heap = |heap: u64| {
            let space = |name| Some(heap.wrapping_add(structs.place(name)?.0));
            let (code, map) = (space("CodeHeap::_memory")?, space("CodeHeap::_segmap")?);
            Some(Heap {
                code: get(code, "VirtualSpace::_low_boundary")?
                    ..get(code, "VirtualSpace::_high_boundary")?,
                map: get(map, "VirtualSpace::_low_boundary")?,
                segment_shift: get(heap, "CodeHeap::_log2_segment_size").filter(|&it| it < 20)?
                    as u32,
            })
        };
        let heaps: Vec<u64> = only.map(|it| vec![it]).or_else(several)?;
        let heaps =
            heaps.into_iter().map(heap).collect::<Option<Vec<_>>>().filter(|it| !it.is_empty())?;
        let excluded = structs.place("InstanceKlass::_fieldinfo_stream").is_some().into();
        Some(HotSpot {
            heaps,
            excluded,
            bytecode_slot: if only.is_some() { -56 } else { -64 },
            structs,
        })
    }

    pub fn holds(&self, address: u64) -> bool {
        self.heaps.iter().any(|it| it.code.contains(&address))
    }

    /// An interpreted frame's method, and its place in the bytecode.
    pub fn interpreted(&self, Live { registers, read, .. }: Live) -> Option<(u64, u64)> {
        let slot = |offset| read(registers.fp.wrapping_add_signed(offset));
        slot(-24).zip(slot(self.bytecode_slot))
    }

    pub fn step(&self, blob: &Blob, live: Option<Live>) -> Step {
        let &Blob::Code { frame_bytes, is_entering, left, .. } = blob else {
            return Step::Interpreted;
        };
        let Some(Live { registers, read, .. }) = live.filter(|it| it.is_exact) else {
            return if frame_bytes > 0 { Step::Sized(frame_bytes) } else { Step::FramePointer };
        };
        let returns_to_java = |&bytes: &u64| {
            read(registers.sp.wrapping_add(bytes - 8)).is_some_and(|it| self.holds(it))
        };
        match frame_bytes {
            0 if returns_to_java(&8) => Step::Sized(8),
            0 => Step::FramePointer,
            _ if is_entering => {
                Step::Sized([8, 16].into_iter().find(returns_to_java).unwrap_or(frame_bytes))
            }
            _ => Step::Sized(left.filter(returns_to_java).unwrap_or(frame_bytes)),
        }
    }

    pub fn blob(&self, memory: &Memory, address: u64) -> Option<Blob> {
        let heap = self.heaps.iter().find(|it| it.code.contains(&address))?;
        // Each segment's byte says how far back to go toward the first of its block.
        let mut segment = (address - heap.code.start) >> heap.segment_shift;
        for _ in 0..MAX_SEGMENT_HOPS {
            match memory.number(heap.map, segment, 1)? {
                0 => break,
                FREE_SEGMENT => return None,
                back => segment = segment.checked_sub(back)?,
            }
        }
        let blob = (heap.code.start + (segment << heap.segment_shift))
            .checked_add(self.structs.size("HeapBlock")?)?;
        let get = |names| self.structs.get(memory, blob, names);
        let name = from_kernel(&memory.up_to(get("CodeBlob::_name")?, 64)).into_owned();
        if name == "Interpreter" {
            return Some(Blob::Interpreter);
        }
        let start = get("CodeBlob::_code_begin")
            .or_else(|| blob.checked_add(get("CodeBlob::_code_offset")?))?;
        let offset = address.checked_sub(start)?;
        let (frames, is_entering) = if name.ends_with("nmethod") {
            let method = get("CompiledMethod::_method nmethod::_method")?;
            let alone =
                || Some(vec![Frame { line: None, ..self.method(memory, method)?.frame(0) }]);
            let complete = get("CodeBlob::_frame_complete_offset").filter(|&it| it < 0x7fff);
            (
                self.scopes(memory, blob, offset).or_else(alone)?,
                complete.is_some_and(|it| offset < it),
            )
        } else {
            (vec![Frame::new(&format!("Stub: {name}"), FrameKind::Jit)], false)
        };
        let next = memory.up_to(address, 16);
        let is_leaving = EPILOGUES.iter().any(|&(first, to_end)| {
            next.first() == Some(&first) && next.get(to_end) == Some(&0xc3)
        });
        Some(Blob::Code {
            frames,
            frame_bytes: get("CodeBlob::_frame_size").filter(|&it| it < 1 << 15).unwrap_or(0) * 8,
            is_entering,
            left: if next.first() == Some(&POP_RBP) { Some(16) } else { is_leaving.then_some(8) },
        })
    }

    /// The methods that are inlined at the first point past this offset of which the compiler kept a record.
    fn scopes(&self, memory: &Memory, blob: u64, offset: u64) -> Option<Vec<Frame>> {
        let get = |names| self.structs.get(memory, blob, names);
        let apart = get("nmethod::_immutable_data");
        let part = |names| apart.unwrap_or(blob).checked_add(get(names)?);
        let first = part("nmethod::_scopes_pcs_offset")?;
        let scopes = get("CompiledMethod::_scopes_data_begin")
            .or_else(|| part("nmethod::_scopes_data_offset"))?;
        let end = if apart.is_some() { scopes } else { part("nmethod::_dependencies_offset")? };
        let methods = match get("CodeBlob::_mutable_data") {
            Some(data) => data.checked_add(get("CodeBlob::_relocation_size")?)?,
            None => blob.checked_add(get("nmethod::_metadata_offset")?)?,
        };
        let size = self.structs.size("PcDesc")?;
        let field =
            |index: u64, names| self.structs.get(memory, first.wrapping_add(index * size), names);
        let count = (end.checked_sub(first)? / size).min(1 << 20);
        let (mut low, mut high) = (0, count);
        while low < high {
            let middle = low.midpoint(high);
            if i64::from(field(middle, "PcDesc::_pc_offset")? as i32) <= offset as i64 {
                low = middle + 1
            } else {
                high = middle
            }
        }
        let mut scope = field(Some(low).filter(|&it| it < count)?, "PcDesc::_scope_decode_offset")?;
        let mut frames = Vec::new();
        while scope != 0 && frames.len() < MAX_INLINED {
            let mut bytes = memory.up_to(scopes.checked_add(scope)?, 16).into_iter();
            let [caller, method, index] = [(); 3].map(|()| self.number(&mut bytes));
            let method = self
                .method(memory, memory.pointer(methods, 8 * u64::from(method?.checked_sub(1)?))?)?;
            scope = caller?.into();
            frames.push(Frame {
                inlined: scope != 0,
                ..method.frame_at(index?.saturating_sub(1).into(), FrameKind::Jit)
            });
        }
        frames.reverse();
        Some(frames).filter(|it| !it.is_empty())
    }

    pub fn method(&self, memory: &Memory, address: u64) -> Option<Method> {
        let get = |object, names| self.structs.get(memory, object, names);
        let symbol = |at: u64| {
            let length =
                get(at, "Symbol::_length").filter(|it| (1..=MAX_NAME_CHARS).contains(it))?;
            String::from_utf8(memory.bytes(at, self.structs.place("Symbol::_body")?.0, length)?)
                .ok()
        };
        let constant = get(address, "Method::_constMethod")?;
        let pool = get(constant, "ConstMethod::_constants")?;
        let class = get(pool, "ConstantPool::_pool_holder")?;
        let entry = |index: u64| {
            symbol(
                memory.word(pool, self.structs.size("ConstantPool")? + 8 * (index & 0xffff))? & !1,
            )
        };
        let owner = symbol(get(class, "Klass::_name")?)?.replace('/', ".");
        // A hidden class has its address in its name.
        let owner = owner.split_once("+0x").map_or(&*owner, |it| it.0);
        let file = get(pool, "ConstantPool::_source_file_name_index")
            .or_else(|| get(class, "InstanceKlass::_source_file_name_index"));
        let bytecode = constant.checked_add(self.structs.size("ConstMethod")?)?;
        let has_lines = get(constant, "ConstMethod::_flags._flags ConstMethod::_flags")
            .is_some_and(|it| it & 1 != 0);
        let table =
            bytecode.checked_add(get(constant, "ConstMethod::_code_size")?).filter(|_| has_lines);
        Some(Method {
            name: format!("{owner}.{}", entry(get(constant, "ConstMethod::_name_index")?)?).into(),
            file: file.and_then(entry).map(Arc::from),
            bytecode,
            lines: table
                .map(|it| self.lines(memory.up_to(it, LINE_TABLE_BYTES)))
                .unwrap_or_default(),
        })
    }

    /// A byte has both steps, unless it says that two numbers follow.
    fn lines(&self, table: Vec<u8>) -> Vec<(u32, u32)> {
        let (mut bytes, mut at) = (table.into_iter(), (0u32, 0u32));
        let next = || {
            let steps = match bytes.next().filter(|&it| it != 0)? {
                0xff => [(); 2].map(|()| {
                    self.number(&mut bytes).map(|it| (it >> 1) ^ (it & 1).wrapping_neg())
                }),
                both => [Some(u32::from(both >> 3)), Some(u32::from(both & 7))],
            };
            at = (at.0.wrapping_add(steps[0]?), at.1.wrapping_add(steps[1]?));
            Some(at)
        };
        std::iter::from_fn(next).collect()
    }

    /// Up to five bytes, each worth 64 times the one before. One under 192 is the last.
    fn number(&self, bytes: &mut impl Iterator<Item = u8>) -> Option<u32> {
        let mut sum = 0u32;
        for position in 0..5 {
            let byte = bytes.next()?;
            sum = sum.wrapping_add(u32::from(byte.checked_sub(self.excluded)?) << (6 * position));
            if byte < 192 {
                break;
            }
        }
        Some(sum)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::profile::synthetic::seeded(256))]

        #[test]
        fn numbers_are_read_back_and_noise_is_survived(value: u32, excluded in 0u8..2, noise: Vec<u8>) {
            let reader = HotSpot { structs: Structs::default(), heaps: Vec::new(), excluded, bytecode_slot: 0 };
            let (mut bytes, mut rest, low) = (Vec::new(), value, 192 - u32::from(excluded));
            while rest >= low && bytes.len() < 4 {
                bytes.push(192 + ((rest - low) % 64) as u8);
                rest = (rest - low) / 64;
            }
            bytes.push(rest as u8 + excluded);
            prop_assert_eq!(reader.number(&mut bytes.into_iter()), Some(value));
            prop_assert!(reader.lines(noise.clone()).len() <= noise.len());
        }
    }
}
