//! How full each local filesystem is. It is read on a thread of its own, so that a mount which hangs
//! holds up nothing else.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, Sender, channel};
use std::time::Duration;

use rustix::fs::{Mode, OFlags, ResolveFlags};

use crate::collect::cost::thread_cpu;
use crate::profile::{DeviceNumber, Level};
use crate::workload::Mount;

const BOUNDED: [&str; 6] = ["ext2", "ext3", "ext4", "xfs", "btrfs", "tmpfs"];
/// A path through these asks no server.
const PASSABLE: [&str; 6] = ["overlay", "rootfs", "devtmpfs", "sysfs", "squashfs", "erofs"];
const PATIENCE: Duration = Duration::from_millis(100);
const MAX_FILESYSTEMS: usize = 4096;

#[derive(Default)]
pub struct Question {
    /// The processes whose mounts to look through, as in `/proc`.
    pub search: Vec<String>,
    /// `None` is all.
    pub only: Option<BTreeSet<DeviceNumber>>,
}

#[derive(Default)]
pub struct Answer {
    pub readings: BTreeMap<DeviceNumber, Reading>,
    /// What each process that was searched has mounted.
    pub seen_by: BTreeMap<String, BTreeSet<DeviceNumber>>,
    pub is_of_all: bool,
    pub took: Duration,
}

#[derive(Clone)]
pub struct Reading {
    pub mount: Arc<Mount>,
    pub space: Level,
    /// `None` where inodes are made as they are needed.
    pub inodes: Option<Level>,
}

pub struct Gauge {
    questions: Sender<Question>,
    answers: Receiver<Answer>,
    is_waiting: bool,
}

impl Gauge {
    pub fn start() -> Gauge {
        let ((questions, asked), (answered, answers)) = (channel(), channel());
        let answer_all = move || {
            let mut known = Known::default();
            asked.iter().try_for_each(|question| answered.send(known.answer(question)))
        };
        // Without the thread no answer comes, and each miss is counted.
        _ = std::thread::Builder::new().name("filesystems".into()).spawn(answer_all);
        Gauge { questions, answers, is_waiting: false }
    }

    /// `None` while a mount hangs.
    pub fn ask(&mut self, question: Question) -> Option<Answer> {
        if self.is_waiting {
            self.answers.try_recv().ok()?;
        }
        self.questions.send(question).ok()?;
        let answer = self.answers.recv_timeout(PATIENCE).ok();
        self.is_waiting = answer.is_none();
        answer
    }
}

/// Each filesystem by a process that has it mounted. None is kept open, or it could not be unmounted.
#[derive(Default)]
struct Known(BTreeMap<DeviceNumber, (String, Arc<Mount>)>);

impl Known {
    fn answer(&mut self, Question { search, only }: Question) -> Answer {
        let (began, mut answer) = (thread_cpu(), Answer::default());
        self.0.retain(|device, (process, mount)| {
            only.as_ref().is_some_and(|only| !only.contains(device))
                || read(process, mount).map(|it| answer.readings.insert(*device, it)).is_some()
        });
        for process in search {
            let mounts = Mount::all_of(&process);
            for mount in reachable(&mounts) {
                let is_better = |(_, old): &(_, Arc<Mount>)| mount.is_whole && !old.is_whole;
                if self.0.get(&mount.device).map_or(self.0.len() < MAX_FILESYSTEMS, is_better)
                    && let Some(reading) = read(&process, &Arc::new(mount.clone()))
                {
                    self.0.insert(mount.device, (process.clone(), reading.mount.clone()));
                    answer.readings.insert(mount.device, reading);
                }
            }
            answer.seen_by.insert(process, mounts.iter().map(|it| it.device).collect());
        }
        Answer { is_of_all: only.is_none(), took: thread_cpu() - began, ..answer }
    }
}

/// The bounded ones that no later mount covers and no remote one leads to.
fn reachable(mounts: &[Mount]) -> impl Iterator<Item = &Mount> {
    let is_bounded = |it: &Mount| BOUNDED.contains(&&*it.kind);
    let top = BTreeMap::from_iter(mounts.iter().map(|it| (Path::new(&it.point), it)));
    mounts.iter().filter(move |mount| {
        let mut way = Path::new(&mount.point).ancestors().filter_map(|it| top.get(it));
        is_bounded(mount)
            && way.next().is_some_and(|it| it.device == mount.device)
            && way.all(|it| is_bounded(it) || PASSABLE.contains(&&*it.kind))
    })
}

fn read(process: &str, mount: &Arc<Mount>) -> Option<Reading> {
    let root =
        rustix::fs::open(format!("/proc/{process}/root"), OFlags::PATH, Mode::empty()).ok()?;
    let how = ResolveFlags::IN_ROOT | ResolveFlags::NO_SYMLINKS;
    let place = rustix::fs::openat2(root, &mount.point, OFlags::PATH, Mode::empty(), how).ok()?;
    // Each of Btrfs's subvolumes has a number of its own.
    let found = rustix::fs::fstat(&place).ok()?.st_dev;
    let number = format!("{}:{}", rustix::fs::major(found), rustix::fs::minor(found));
    let it = rustix::fs::fstatvfs(&place).ok()?;
    if mount.kind != "btrfs" && DeviceNumber::parse(&number) != Some(mount.device)
        || it.f_blocks == 0
        || mount.options.split(',').any(|it| it == "ro")
    {
        return None;
    }
    // What is reserved for root is no room for a container.
    let used = it.f_blocks.saturating_sub(it.f_bfree).saturating_mul(it.f_frsize);
    let capacity = used.saturating_add(it.f_bavail.saturating_mul(it.f_frsize));
    let inodes = Level { used: it.f_files.saturating_sub(it.f_ffree), capacity: it.f_files };
    Some(Reading {
        mount: mount.clone(),
        space: Level { used, capacity },
        inodes: (it.f_files > 0).then_some(inodes),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nothing_is_read_through_a_mount_that_could_hang() {
        let table = [
            ("/", "ext4"),
            ("/net", "nfs4"),
            ("/net/cache", "tmpfs"),
            ("/covered", "xfs"),
            ("/covered", "fuse.s3"),
            ("/network", "tmpfs"),
        ];
        let mounts = Vec::from_iter((1..).zip(table).map(|(number, (point, kind))| Mount {
            device: DeviceNumber(number),
            is_whole: true,
            point: point.into(),
            kind: kind.into(),
            source: String::new(),
            options: String::new(),
        }));
        assert_eq!(Vec::from_iter(reachable(&mounts).map(|it| &it.point)), ["/", "/network"]);
    }
}
