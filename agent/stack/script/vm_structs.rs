//! The tables in which HotSpot describes its own structures to debuggers.

use rustc_hash::FxHashMap;

use super::layout::{Memory, words_in};
use crate::text::from_kernel;

const MAX_ENTRIES: u64 = 4096;
const FIELD_BYTES: u64 = 48;
const TYPE_BYTES: u64 = 40;
const WANTED: &str = "CodeCache CodeHeap VirtualSpace CodeBlob CompiledMethod nmethod PcDesc HeapBlock Method ConstMethod \
    ConstantPool Klass InstanceKlass Symbol GenericGrowableArray GrowableArrayBase GrowableArray<int>";

#[derive(Default)]
pub struct Structs {
    /// By `Type::field`: its offset, or its address if it is static, and its width.
    fields: FxHashMap<String, (u64, u64)>,
    sizes: FxHashMap<String, u64>,
}

impl Structs {
    pub const SYMBOLS: [&str; 2] = ["gHotSpotVMStructs", "gHotSpotVMTypes"];

    pub fn read(memory: &Memory, [fields, types]: [u64; 2]) -> Option<Structs> {
        let text = |address| from_kernel(&memory.up_to(address, 64)).into_owned();
        let entries = |table, bytes: u64| {
            let first = memory.pointer(table, 0);
            let all = (0..MAX_ENTRIES)
                .map_while(move |it| Some(words_in(&memory.bytes(first?, it * bytes, bytes)?)));
            let named = all.take_while(|it| it[0] != 0).map(|it| (text(it[0]), it));
            named.filter(|(name, _)| WANTED.split(' ').any(|it| it == name))
        };
        let mut structs = Structs::default();
        for (owner, entry) in entries(fields, FIELD_BYTES) {
            let width = match text(entry[2]).trim_start_matches("const ") {
                "u1" | "bool" => 1,
                "u2" | "uint16_t" | "int16_t" | "short" | "unsigned short" => 2,
                "int" | "u4" | "uint32_t" | "int32_t" | "uint" | "juint" | "unsigned int" => 4,
                _ => 8,
            };
            let place = if entry[3] as u32 != 0 { entry[5] } else { entry[4] };
            structs.fields.insert(format!("{owner}::{}", text(entry[1])), (place, width));
        }
        structs.sizes.extend(entries(types, TYPE_BYTES).map(|(name, entry)| (name, entry[4])));
        Some(structs).filter(|it| !it.fields.is_empty())
    }

    /// `names` are a field's in several versions, with spaces between.
    pub fn place(&self, names: &str) -> Option<(u64, u64)> {
        names.split(' ').find_map(|it| self.fields.get(it).copied())
    }

    /// For a static field, `object` is zero.
    pub fn get(&self, memory: &Memory, object: u64, names: &str) -> Option<u64> {
        let (offset, width) = self.place(names)?;
        memory.number(object, offset, width)
    }

    pub fn size(&self, name: &str) -> Option<u64> {
        self.sizes.get(name).copied().filter(|&it| it > 0 && it < 4096)
    }
}
