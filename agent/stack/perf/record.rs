//! Decodes the records in a perf ring, as laid out in perf_event_open(2).

use perf_event_open_sys::bindings as perf;

use crate::stack::binary::root::FileKey;
use crate::stack::process::address_space::Mapping;
use crate::stack::unwind::walker::{Registers, SAMPLED_REGISTERS};
use crate::text::from_kernel;

pub enum Record {
    Sample(Sample),
    Map { pid: u32, mapping: Mapping },
    Fork { pid: u32, parent: u32 },
    Exec { pid: u32 },
    Exit { pid: u32 },
    KernelCode(KernelCode),
    Lost(u64),
}

/// A BPF program or trampoline that was loaded.
pub struct KernelCode {
    pub start: u64,
    pub length: u32,
    pub name: String,
}

#[derive(Default)]
pub struct Sample {
    pub time: u64,
    /// 0 for the idle task and for those outside our PID namespace.
    pub pid: u32,
    pub tid: u32,
    pub tag: Vec<u8>,
    /// Leaf first, as is `frame_pointer_chain`.
    pub kernel: Vec<u64>,
    pub frame_pointer_chain: Vec<u64>,
    /// Absent for kernel threads, and where user frames are not wanted.
    pub registers: Option<Registers>,
    /// From the stack pointer up. Empty for a 32-bit process.
    pub stack: Vec<u8>,
}

impl Sample {
    pub fn bytes(&self) -> usize {
        let addresses = self.kernel.len() + self.frame_pointer_chain.len();
        size_of::<Self>() + self.tag.len() + self.stack.len() + 8 * addresses
    }
}

/// The first word of a tag.
#[derive(Clone, Copy)]
pub struct Flags(u32);

impl Flags {
    pub fn of(tag: &[u8]) -> Self {
        Flags(tag.first_chunk().map_or(0, |word| u32::from_ne_bytes(*word)))
    }

    pub fn is_cpu_sample(self) -> bool {
        self.0 & 1 != 0
    }

    /// A CPU sample or a counter's, which keep coming whatever happens.
    pub fn is_periodic(self) -> bool {
        self.0 & (1 | 1 << 4) != 0
    }

    /// Not so for an interrupt that works on someone else's behalf.
    pub fn wants_user_frames(self) -> bool {
        self.0 & 2 == 0
    }
}

struct Fields<'a>(&'a [u8]);

impl<'a> Fields<'a> {
    fn bytes(&mut self, length: usize) -> Option<&'a [u8]> {
        self.0.split_off(..length)
    }

    fn u32(&mut self) -> Option<u32> {
        Some(u32::from_ne_bytes(self.bytes(4)?.try_into().ok()?))
    }

    fn u64(&mut self) -> Option<u64> {
        Some(u64::from_ne_bytes(self.bytes(8)?.try_into().ok()?))
    }
}

/// A record and its time, or `None` for one that changes nothing here.
pub fn parse(bytes: &[u8]) -> Option<(u64, Record)> {
    let mut fields = Fields(bytes);
    let kind = fields.u32()?;
    let misc = u32::from(u16::from_ne_bytes(*fields.bytes(4)?.first_chunk()?));
    let record = match kind {
        perf::PERF_RECORD_SAMPLE => {
            return sample(fields).map(|sample| (sample.time, Record::Sample(sample)));
        }
        perf::PERF_RECORD_MMAP2 => map(fields)?,
        perf::PERF_RECORD_COMM if misc & perf::PERF_RECORD_MISC_COMM_EXEC != 0 => {
            Record::Exec { pid: fields.u32()? }
        }
        perf::PERF_RECORD_FORK | perf::PERF_RECORD_EXIT => {
            let (pid, parent, tid) = (fields.u32()?, fields.u32()?, fields.u32()?);
            match kind {
                _ if pid != tid => return None,
                perf::PERF_RECORD_FORK => Record::Fork { pid, parent },
                _ => Record::Exit { pid },
            }
        }
        perf::PERF_RECORD_KSYMBOL => {
            let (start, length) = (fields.u64()?, fields.u32()?);
            let flags = u32::from(u16::from_ne_bytes(*fields.bytes(4)?.last_chunk()?));
            if flags & perf::PERF_RECORD_KSYMBOL_FLAGS_UNREGISTER != 0 {
                return None;
            }
            Record::KernelCode(KernelCode { start, length, name: from_kernel(fields.0).into() })
        }
        perf::PERF_RECORD_LOST => Record::Lost(fields.u64().and(fields.u64())?),
        _ => return None,
    };
    Some((u64::from_ne_bytes(*bytes.last_chunk()?), record))
}

fn map(mut fields: Fields) -> Option<Record> {
    let (pid, _tid) = (fields.u32()?, fields.u32()?);
    let (start, length, offset) = (fields.u64()?, fields.u64()?, fields.u64()?);
    let device = libc::makedev(fields.u32()?, fields.u32()?);
    let inode = fields.u64()?;
    let _generation_protection_flags = fields.bytes(16)?;
    let key = FileKey { device, inode, path: from_kernel(fields.0).into() };
    Some(Record::Map { pid, mapping: Mapping::new(start..start.checked_add(length)?, offset, key) })
}

fn sample(mut fields: Fields) -> Option<Sample> {
    let (pid, tid, time) = (fields.u32()?, fields.u32()?, fields.u64()?);
    // A task that has been reaped reports -1.
    let pid = if pid == u32::MAX { 0 } else { pid };
    let mut sample = Sample { pid, tid, time, ..Sample::default() };
    let mut context = 0;
    for _ in 0..fields.u64()? {
        match fields.u64()? {
            marker if marker >= perf::PERF_CONTEXT_MAX => context = marker,
            address if context == perf::PERF_CONTEXT_KERNEL => sample.kernel.push(address),
            address if context == perf::PERF_CONTEXT_USER => {
                sample.frame_pointer_chain.push(address)
            }
            _ => {}
        }
    }
    let tag_length = fields.u32()?;
    sample.tag = fields.bytes(tag_length as usize)?.to_vec();
    // An exiting task's sample ends here.
    let Some(abi) = fields.u64() else { return Some(sample) };
    if abi == u64::from(perf::PERF_SAMPLE_REGS_ABI_NONE)
        || !Flags::of(&sample.tag).wants_user_frames()
    {
        return Some(sample);
    }
    let mut values = [0; SAMPLED_REGISTERS.count_ones() as usize];
    for value in &mut values {
        *value = fields.u64()?;
    }
    // Kernel threads that serve a process, such as io_uring's, have blank user registers.
    sample.registers = Some(Registers::from_sampled(values)).filter(|registers| registers.pc != 0);
    let reserved = fields.u64()? as usize;
    if reserved > 0 && abi == u64::from(perf::PERF_SAMPLE_REGS_ABI_64) {
        let stack = fields.bytes(reserved)?;
        sample.stack = stack.get(..fields.u64()? as usize)?.to_vec();
    }
    Some(sample)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::profile::synthetic::seeded(256))]

        #[test]
        fn a_sample_never_holds_more_than_its_record(
            kind in 0u32..20,
            words in prop::collection::vec(prop_oneof![0u64..4, 0u64..40, any::<u64>()], 0..40),
        ) {
            let mut bytes = u64::from(kind).to_ne_bytes().to_vec();
            bytes.extend(words.iter().flat_map(|word| word.to_ne_bytes()));
            if let Some((_, Record::Sample(sample))) = parse(&bytes) {
                prop_assert!(sample.bytes() <= bytes.len() + size_of::<Sample>());
            }
        }
    }
}
