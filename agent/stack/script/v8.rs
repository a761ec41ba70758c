//! V8 as Node builds it: the function of a JavaScript frame. The offsets are those that it exports for
//! debuggers.

use super::layout::{MAX_NAME_CHARS, Memory};
use crate::profile::{Frame, FrameKind};
use crate::stack::unwind::walker::Live;

const WORD: u64 = 8;
/// From this many on, a scope keeps the names of its variables in a table apart.
const MANY_LOCALS: u64 = 75;
/// A function's own name and its inferred one lie within so many slots after its variables.
const NAME_SLOTS: u64 = 6;
const MAX_STRING_DEPTH: u32 = 4;

pub struct V8 {
    function_slot: i64,
    context_slot: i64,
    instance_type: u64,
    shared: u64,
    name: u64,
    script: u64,
    script_name: u64,
    length: u64,
    letters: u64,
    halves: [u64; 2],
    actual: u64,
    local_count: u64,
    first_local: u64,
    first_other_type: u64,
    shared_type: u64,
    scope_type: u64,
    script_type: u64,
}

impl V8 {
    pub const PREFIX: &str = "v8dbg_";

    /// `None` for a version that lacks any of them, or that compresses its pointers.
    pub fn find(memory: &Memory, symbols: &[(String, u64)], base: u64) -> Option<V8> {
        let signed = |beginning: &str| {
            let named = |it: &&(String, u64)| {
                it.0 == beginning || beginning.ends_with('_') && it.0.starts_with(beginning)
            };
            Some(i64::from(
                memory.number(symbols.iter().find(named)?.1.wrapping_add(base), 0, 4)? as i32
            ))
        };
        let get = |beginning| u64::try_from(signed(beginning)?).ok();
        get("TaggedSize").filter(|&it| it == WORD)?;
        Some(V8 {
            function_slot: signed("off_fp_function")?,
            context_slot: signed("off_fp_context")?,
            instance_type: get("class_Map__instance_type__")?,
            shared: get("class_JSFunction__shared__")?,
            name: get("class_SharedFunctionInfo__name_or_scope_info__")?,
            script: get("class_SharedFunctionInfo__script_")?,
            script_name: get("class_Script__name__")?,
            length: get("class_String__length__")?,
            letters: get("class_SeqOneByteString__chars__")?,
            halves: [get("class_ConsString__first__")?, get("class_ConsString__second__")?],
            actual: get("class_ThinString__actual__")?,
            local_count: get("scopeinfo_idx_ncontextlocals")?,
            first_local: get("scopeinfo_idx_first_vars")?,
            first_other_type: get("FirstNonstringType")?,
            shared_type: get("type_SharedFunctionInfo__")?,
            scope_type: get("type_ScopeInfo__")?,
            script_type: get("type_Script__")?,
        })
    }

    /// Other frames have a small number where this one has its context.
    pub fn function_in(&self, Live { registers, read, .. }: Live) -> Option<u64> {
        let object =
            |offset| read(registers.fp.wrapping_add_signed(offset)).filter(|it| it & 7 == 1);
        object(self.context_slot).and(object(self.function_slot))
    }

    /// The collector may have moved the function. What it leaves behind still leads to the shared part.
    pub fn frame(&self, memory: &Memory, function: u64) -> Option<Frame> {
        let of_type = |object: u64, offset, wanted| {
            field(memory, object, offset).filter(|&it| self.type_of(memory, it) == Some(wanted))
        };
        let shared = of_type(function, self.shared, self.shared_type)?;
        let script = of_type(shared, self.script, self.script_type)?;
        let name = match of_type(shared, self.name, self.scope_type) {
            Some(scope) => self.name_in_scope(memory, scope),
            None => self.string(memory, field(memory, shared, self.name)?, 0),
        };
        let file =
            field(memory, script, self.script_name).and_then(|it| self.string(memory, it, 0));
        let name = name.filter(|it| !it.is_empty()).unwrap_or("(anonymous)".into());
        let file = file.map(|it| it.trim_start_matches("file://").into());
        Some(Frame { file, ..Frame::new(&name, FrameKind::Jit) })
    }

    fn type_of(&self, memory: &Memory, object: u64) -> Option<u64> {
        memory.number(field(memory, object, 0)?.checked_sub(1)?, self.instance_type, 2)
    }

    fn name_in_scope(&self, memory: &Memory, scope: u64) -> Option<String> {
        let slot = |index: u64| field(memory, scope, WORD * (1 + index));
        let locals = slot(self.local_count)? >> 32;
        let after = self.first_local + locals + if locals < MANY_LOCALS { locals } else { 1 };
        let objects = (after..after + NAME_SLOTS).map_while(slot).filter(|it| it & 1 == 1);
        objects.map_while(|it| self.string(memory, it, 0)).find(|it| !it.is_empty())
    }

    fn string(&self, memory: &Memory, object: u64, depth: u32) -> Option<String> {
        let kind = self
            .type_of(memory, object)
            .filter(|&it| it < self.first_other_type && depth < MAX_STRING_DEPTH)?;
        let within = |offset| self.string(memory, field(memory, object, offset)?, depth + 1);
        let length = memory.number(object - 1, self.length, 4)?.min(MAX_NAME_CHARS);
        match (kind & 7, kind & 8 != 0) {
            (0, true) => Some(
                memory
                    .bytes(object - 1, self.letters, length)?
                    .into_iter()
                    .map(char::from)
                    .collect(),
            ),
            (0, false) => {
                let bytes = memory.bytes(object - 1, self.letters, 2 * length)?;
                Some(String::from_utf16_lossy(&Vec::from_iter(
                    bytes.as_chunks().0.iter().map(|&it| u16::from_le_bytes(it)),
                )))
            }
            (1, _) => Some(within(self.halves[0])? + &within(self.halves[1])?),
            (5, _) => within(self.actual),
            _ => None,
        }
    }
}

/// A pointer to an object is one past its start.
fn field(memory: &Memory, object: u64, offset: u64) -> Option<u64> {
    memory.word(Some(object).filter(|it| it & 1 == 1)? - 1, offset)
}
