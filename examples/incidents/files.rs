//! Programs that meet in a directory, in the dentry table or in a journal.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::FileExt;
use std::time::{Duration, Instant};

use rustix::fs::{AtFlags, statat};

use super::{repeat, repeat_on};

pub const SPOOL: &str = "spool";
const SPOOL_FILES: u32 = 50_000;
/// A slow machine makes do with fewer files.
const SETUP_TIME: Duration = Duration::from_secs(3);
const DENTRY_BYTES: u64 = 192;

#[inline(never)]
fn create_upload(round: u64) -> io::Result<()> {
    let path = format!("{SPOOL}/upload-{}", round % 16);
    File::create(&path)?;
    fs::remove_file(path)
}

pub fn uploader() -> io::Result<()> {
    fs::create_dir_all(SPOOL)?;
    repeat(create_upload)
}

#[inline(never)]
fn scan_spool(directory: &str) -> io::Result<()> {
    fs::read_dir(directory)?.try_for_each(|entry| entry.map(drop))
}

pub fn lister(directory: &str) -> io::Result<()> {
    fs::create_dir_all(directory)?;
    let (began, original) = (Instant::now(), format!("{directory}/item"));
    File::create(&original)?;
    for index in (0..SPOOL_FILES).take_while(|_| began.elapsed() < SETUP_TIME) {
        // Links are far quicker to make and remove than files.
        let path = format!("{original}-{index}");
        fs::hard_link(&original, &path).or_else(|_| File::create(&path).map(drop))?;
    }
    repeat(|_| scan_spool(directory))
}

#[inline(never)]
fn check_file(directory: &File, name: &str) -> bool {
    statat(directory, name, AtFlags::SYMLINK_NOFOLLOW).is_ok()
}

fn open_new_directory(name: &str) -> io::Result<(String, File)> {
    let path = format!("{name}-{}", std::process::id());
    fs::create_dir_all(&path)?;
    Ok((path.clone(), File::open(path)?))
}

/// Looks up files that exist, as a watcher or a web server does.
pub fn stater() -> io::Result<()> {
    let (path, directory) = open_new_directory("assets")?;
    let names: Vec<String> = (0..2000).map(|index| format!("asset-{index}")).collect();
    names.iter().try_for_each(|name| File::create(format!("{path}/{name}")).map(drop))?;
    repeat(|round| {
        let is_there = check_file(&directory, &names[round as usize % names.len()]);
        if is_there { Ok(()) } else { Err(io::ErrorKind::NotFound.into()) }
    })
}

#[inline(never)]
fn probe_missing_name(directory: &File, number: u64) {
    std::hint::black_box(check_file(directory, &format!("missing-{number}")));
}

/// Stops at a tenth of the free memory or 1 GiB. Removing the directory frees it all.
pub fn flooder() -> io::Result<()> {
    let (_, directory) = open_new_directory("cache")?;
    let memory = rustix::system::sysinfo();
    let most = (memory.freeram * u64::from(memory.mem_unit) / 10).min(1 << 30) / DENTRY_BYTES;
    repeat(|round| {
        if round < most {
            probe_missing_name(&directory, round)
        } else {
            std::thread::park()
        }
        Ok(())
    })
}

/// Misses the same few names again and again, as a search along `PATH` does.
pub fn path_searcher() -> io::Result<()> {
    let (_, directory) = open_new_directory("bin")?;
    repeat(|round| {
        probe_missing_name(&directory, round % 20);
        Ok(())
    })
}

#[inline(never)]
fn commit_record(file: &File, round: u64) -> io::Result<()> {
    // Metadata alone: a page of data would wait for the disk, at times longer than for the journal.
    file.set_len((round + 1) * 512)?;
    file.sync_all()
}

pub fn committer() -> io::Result<()> {
    let file = File::create("ledger.db")?;
    repeat(|round| commit_record(&file, round))
}

#[inline(never)]
fn write_backup(path: &str, data: &[u8]) -> io::Result<()> {
    let file = File::create(path)?;
    file.write_all_at(data, 0)?;
    file.sync_all()
}

pub fn bulk_writer() -> io::Result<()> {
    repeat_on(8, |thread| {
        let data = vec![b'x'; 8 << 20];
        Ok(move |_| write_backup(&format!("backup-{thread}"), &data))
    })
}
