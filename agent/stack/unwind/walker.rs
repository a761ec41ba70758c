//! Walks a copied user stack. All that differs between architectures is here.

use std::num::NonZeroU64;
use std::rc::Rc;
use std::sync::Arc;

use framehop::{
    CacheNative, ExplicitModuleSectionInfo, FrameAddress, MayAllocateDuringUnwind, Module,
    UnwindRegsNative, Unwinder, UnwinderNative,
};

use crate::profile::Frame;

const MAX_DEPTH: usize = 512;

pub type Rules = UnwinderNative<Vec<u8>, MayAllocateDuringUnwind>;

#[derive(Clone, Copy)]
pub struct Registers {
    pub pc: u64,
    pub sp: u64,
    pub fp: u64,
    /// The link register, where there is one.
    #[cfg_attr(target_arch = "x86_64", expect(dead_code))]
    lr: u64,
}

pub use architecture::SAMPLED_REGISTERS;

#[cfg(target_arch = "x86_64")]
mod architecture {
    use super::*;

    /// bp, sp and ip.
    pub const SAMPLED_REGISTERS: u64 = 0b111 << 6;
    /// Where a signal frame keeps them, from the trampoline's stack pointer.
    pub const SIGNAL_FRAME: [u64; 3] = [120, 160, 168];

    pub fn address_mask() -> u64 {
        u64::MAX
    }

    impl Registers {
        pub fn from_sampled([fp, sp, pc]: [u64; 3]) -> Self {
            Registers { pc, sp, fp, lr: 0 }
        }

        pub(super) fn to_native(self) -> UnwindRegsNative {
            UnwindRegsNative::new(self.pc, self.sp, self.fp)
        }

        pub(super) fn from_native(pc: u64, native: &UnwindRegsNative) -> Self {
            Registers { pc, sp: native.sp(), fp: native.bp(), lr: 0 }
        }

        pub(super) fn after_return(self, read: impl Fn(u64) -> Option<u64>) -> Option<Self> {
            Some(Registers { pc: read(self.sp)?, sp: self.sp + 8, ..self })
        }
    }
}

#[cfg(target_arch = "aarch64")]
mod architecture {
    use framehop::aarch64::PtrAuthMask;

    use super::*;

    /// x29, lr, sp and pc.
    pub const SAMPLED_REGISTERS: u64 = 0b1111 << 29;
    /// Where a signal frame keeps them, from the trampoline's stack pointer.
    pub const SIGNAL_FRAME: [u64; 4] = [544, 552, 560, 568];

    /// Pointer authentication signs the bits above the address space, whose size is the kernel's
    /// choice. Any thread's stack lies in its upper half.
    pub fn address_mask() -> u64 {
        let on_stack = 0_u8;
        PtrAuthMask::from_max_known_address(std::ptr::from_ref(&on_stack).addr() as u64).0
    }

    impl Registers {
        pub fn from_sampled([fp, lr, sp, pc]: [u64; 4]) -> Self {
            Registers { pc, sp, fp, lr }
        }

        pub(super) fn to_native(self) -> UnwindRegsNative {
            let mask = PtrAuthMask(address_mask());
            UnwindRegsNative::new_with_ptr_auth_mask(mask, self.lr, self.sp, self.fp)
        }

        pub(super) fn from_native(pc: u64, native: &UnwindRegsNative) -> Self {
            Registers { pc, sp: native.sp(), fp: native.fp(), lr: native.lr() }
        }

        pub(super) fn after_return(self, _: impl Fn(u64) -> Option<u64>) -> Option<Self> {
            Some(Registers { pc: self.lr & address_mask(), ..self })
        }
    }
}

pub struct Site {
    /// The function, then those inlined into it.
    pub frames: Vec<Frame>,
    /// In the terms of the binary's own tables.
    pub address: u64,
    pub step: Step,
    /// A stack that ends here is complete.
    pub is_root: bool,
    pub hint: Option<Arc<str>>,
}

/// How to get from a function to its caller.
pub enum Step {
    Described(Rc<Rules>),
    FramePointer,
    /// The function has put nothing on the stack.
    Frameless,
    SignalReturn,
    /// These two are for x86-64. The frame's bytes include the return address, and if there is room,
    /// the caller's frame pointer below that.
    Sized(u64),
    /// As `FramePointer`, with the caller's stack pointer in the word below the saved one.
    Interpreted,
}

/// What a walk knows of the frame that it has come to.
#[derive(Clone, Copy)]
pub struct Live<'a> {
    pub registers: Registers,
    /// It was interrupted at this instruction, and is not in a call.
    pub is_exact: bool,
    pub read: &'a dyn Fn(u64) -> Option<u64>,
}

pub struct Walk {
    /// Leaf first.
    pub sites: Vec<Rc<Site>>,
    pub end: End,
    /// The frame pointer where the copy of the stack gave out.
    pub fp: u64,
}

/// From an `.eh_frame` section and its address in the binary.
pub fn rules_in(section: Vec<u8>, address: u64) -> Rules {
    let sections = ExplicitModuleSectionInfo {
        eh_frame_svma: Some(address..address.saturating_add(section.len() as u64)),
        eh_frame: Some(section),
        ..Default::default()
    };
    let mut rules = Rules::new();
    rules.add_module(Module::new(String::new(), 0..u64::MAX, 0, sections));
    rules
}

#[derive(Clone, Copy, PartialEq)]
pub enum End {
    Root,
    /// The stack goes on beyond the copy.
    TooDeep,
    /// The last site gave no way on.
    Lost,
}

#[derive(Default)]
pub struct Walker {
    cache: CacheNative<MayAllocateDuringUnwind>,
    /// With no tables at all, framehop follows the frame pointer.
    frame_pointer: Rules,
}

impl Walker {
    pub fn walk(
        &mut self,
        stack: &[u8],
        frame_pointer_chain: &[u64],
        mut registers: Registers,
        mut site_at: impl FnMut(u64, Option<Live>) -> Option<Rc<Site>>,
    ) -> Walk {
        let Registers { sp: base, fp: first_fp, .. } = registers;
        let read = |address: u64| {
            let word = stack.get(address.checked_sub(base)? as usize..)?.first_chunk()?;
            Some(u64::from_ne_bytes(*word))
        };
        let mut sites = Vec::new();
        let mut addresses = Vec::new();
        // Otherwise it is a return address, which may lie just past the calling function.
        let mut is_exact = true;
        let end = loop {
            let address = registers.pc.wrapping_sub(u64::from(!is_exact));
            let Some(site) = site_at(address, Some(Live { registers, is_exact, read: &read }))
            else {
                break End::Lost;
            };
            addresses.push(registers.pc);
            sites.push(site.clone());
            if sites.len() == MAX_DEPTH {
                return Walk { sites, end: End::TooDeep, fp: registers.fp };
            }
            match self.step(&site, registers, is_exact, read) {
                Ok(caller) => registers = caller,
                Err(End::Lost) if registers.sp.wrapping_sub(base) > 12 << 10 => break End::TooDeep,
                Err(end) => break end,
            }
            is_exact = matches!(site.step, Step::SignalReturn);
        };
        let is_at_root = |sites: &[Rc<Site>]| sites.last().is_some_and(|site| site.is_root);
        if end != End::Root && !is_at_root(&sites) {
            let mut rest = continuation(&addresses, frame_pointer_chain);
            // Code that leaves the frame pointer alone is in no chain, which then begins at its caller.
            let is_on_chain = sites.last().is_some_and(|it| matches!(it.step, Step::FramePointer));
            if rest.is_empty() && is_on_chain && registers.fp == first_fp {
                rest = frame_pointer_chain.get(1..).unwrap_or_default();
            }
            sites.extend(rest.iter().map_while(|address| {
                site_at((address & architecture::address_mask()).wrapping_sub(1), None)
            }));
        }
        let end = if is_at_root(&sites) { End::Root } else { end };
        Walk { sites, end, fp: registers.fp }
    }

    fn step(
        &mut self,
        site: &Site,
        registers: Registers,
        is_exact: bool,
        read: impl Fn(u64) -> Option<u64> + Copy,
    ) -> Result<Registers, End> {
        let rules = match &site.step {
            Step::Described(rules) => rules,
            _ if site.is_root => return Err(End::Root),
            Step::Frameless if is_exact => return registers.after_return(read).ok_or(End::Lost),
            Step::Frameless | Step::FramePointer => &self.frame_pointer,
            &Step::Sized(bytes) => {
                let sp = registers.sp.wrapping_add(bytes);
                let fp = if bytes >= 16 { read(sp.wrapping_sub(16)) } else { Some(registers.fp) };
                let (pc, fp) = read(sp.wrapping_sub(8)).zip(fp).ok_or(End::TooDeep)?;
                return Ok(Registers { pc, sp, fp, ..registers });
            }
            Step::Interpreted => {
                let [sp, fp, pc] = [-8, 0, 8].map(|it| read(registers.fp.wrapping_add_signed(it)));
                let ((sp, fp), pc) = sp.zip(fp).zip(pc).ok_or(End::Lost)?;
                return Ok(Registers { pc, sp, fp, ..registers });
            }
            Step::SignalReturn => {
                let saved = architecture::SIGNAL_FRAME
                    .map(|offset| read(registers.sp.wrapping_add(offset)).unwrap_or(0));
                return Ok(Registers::from_sampled(saved));
            }
        };
        let address = match NonZeroU64::new(site.address.wrapping_add(1)) {
            Some(after) if !is_exact => FrameAddress::ReturnAddress(after),
            _ => FrameAddress::InstructionPointer(site.address),
        };
        let mut native = registers.to_native();
        let mut read = |address| read(address).ok_or(());
        match rules.unwind_frame(address, &mut native, &mut self.cache, &mut read) {
            Ok(Some(pc)) => Ok(Registers::from_native(pc, &native)),
            // A blank frame pointer proves nothing: the code may just not keep one.
            Ok(None) if matches!(site.step, Step::Described(_)) => Err(End::Root),
            Err(framehop::Error::CouldNotReadStack(_))
                if matches!(site.step, Step::Described(_)) =>
            {
                Err(End::TooDeep)
            }
            _ => Err(End::Lost),
        }
    }
}

/// The kernel follows frame pointers through all of the stack, not just the copy. This is the part
/// of its chain beyond the walk's last address, if the two meet there.
fn continuation<'a>(walked: &[u64], chain: &'a [u64]) -> &'a [u64] {
    let Some(last) = walked.last() else { return &[] };
    let repeats = walked.iter().filter(|&address| address == last).count();
    let mut meetings = chain.iter().enumerate().filter(|(_, address)| *address == last);
    meetings.nth(repeats - 1).map_or(&[], |(index, _)| &chain[index + 1..])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_chain_goes_on_from_the_same_depth_of_a_recursion() {
        assert_eq!(continuation(&[1, 2, 7, 7], &[1, 7, 7, 7, 9]), [7, 9]);
        assert!(continuation(&[1, 2], &[1, 7, 9]).is_empty());
    }
}
