//! Programs that leave something behind and sleep: a full volume, or a hook on every system call.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::path::Path;
use std::thread::sleep;
use std::time::Duration;

use libbpf_rs::libbpf_sys as bpf;
use rustix::mount::{MountFlags, mount};
use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};

use super::repeat;

const VOLUME: &str = "volume";
/// Holds the PID of the process in whose mount namespace the volume is.
const KEEPER: &str = "keeper";

fn rest() -> io::Result<()> {
    repeat(|_| {
        sleep(Duration::from_secs(1));
        Ok(())
    })
}

pub fn volume_keeper() -> io::Result<()> {
    fs::create_dir(VOLUME)?;
    mount("tmpfs", VOLUME, "tmpfs", MountFlags::empty(), c"size=32m")?;
    fs::write(KEEPER, std::process::id().to_string())?;
    rest()
}

pub fn join_keeper(directory: &Path) -> io::Result<()> {
    let pid = fs::read_to_string(directory.join(KEEPER))?;
    let namespace = File::open(format!("/proc/{pid}/ns/mnt"))?;
    Ok(move_into_link_name_space(namespace.as_fd(), Some(LinkNameSpaceType::Mount))?)
}

#[inline(never)]
fn save_order(number: u64) -> io::Result<()> {
    let path = format!("{VOLUME}/order-{number}");
    let saved = fs::write(&path, [b'x'; 64 << 10]);
    fs::remove_file(path).and(saved)
}

/// It tries each order a few times, and then gives it up.
pub fn order_saver() -> io::Result<()> {
    repeat(|number| {
        for _ in 0..10 {
            sleep(Duration::from_millis(2));
            if save_order(number).is_ok() {
                break;
            }
        }
        Ok(())
    })
}

#[inline(never)]
fn write_debug_log() -> io::Result<()> {
    let mut log = File::create(format!("{VOLUME}/debug.log"))?;
    while log.write_all(&[b'x'; 8 << 10]).is_ok() {}
    Ok(())
}

pub fn volume_filler() -> io::Result<()> {
    write_debug_log()?;
    rest()
}

/// The program does slow work on each system call, but only on those of the demo's own actors.
#[inline(never)]
fn attach_monitor() -> io::Result<()> {
    const GET_COMM: i32 = 16;
    const GET_TIME: i32 = 5;
    const CALLS: i16 = 400;
    let instruction = |code: u8, to: u8, from: u8, off: i16, imm: i32| {
        let mut it = bpf::bpf_insn { code, off, imm, ..Default::default() };
        it.set_dst_reg(to);
        it.set_src_reg(from);
        it
    };
    let call = |helper| instruction(0x85, 0, 0, 0, helper);
    let mut code = vec![
        instruction(0xbf, 1, 10, 0, 0),  // r1 = the stack
        instruction(0x07, 1, 0, 0, -16), // r1 -= 16
        instruction(0xb7, 2, 0, 0, 16),  // r2 = 16
        call(GET_COMM),
        instruction(0x61, 1, 10, -12, 0), // r1 = the name's second four letters
        instruction(0x55, 1, 0, CALLS, i32::from_le_bytes(*b"f-ac")), // if they differ, skip
    ];
    code.extend((0..CALLS).map(|_| call(GET_TIME)));
    code.extend([instruction(0xb7, 0, 0, 0, 0), instruction(0x95, 0, 0, 0, 0)]);
    let (kind, name) = (bpf::BPF_PROG_TYPE_RAW_TRACEPOINT, c"watch_calls".as_ptr());
    // SAFETY: the strings end in NUL, and the length is that of the instructions.
    let link = unsafe {
        let program = bpf::bpf_prog_load(
            kind,
            name,
            c"GPL".as_ptr(),
            code.as_ptr(),
            code.len() as _,
            std::ptr::null_mut(),
        );
        bpf::bpf_raw_tracepoint_open(c"sys_enter".as_ptr(), program)
    };
    if link < 0 { Err(io::Error::last_os_error()) } else { Ok(()) }
}

pub fn call_monitor() -> io::Result<()> {
    attach_monitor()?;
    rest()
}
