use std::path::PathBuf;
use std::process::Command;

use serde_json::Value;

use super::*;

const SAVE: &str = "f = os.open('order', os.O_WRONLY | os.O_CREAT); os.unlink('order')
    try: os.write(f, b'x' * 4096); os.pwrite(f, b'x' * (1 << 20), 1 << 20); os.pwrite(f, b'x' * (1 << 20), 3 << 20)
    finally: os.close(f)";
const MAKE: &str =
    "os.close(os.open(os.getcwd() + '/order', os.O_WRONLY | os.O_CREAT)); os.unlink('order')";
/// Twice, since the victim may hold all that it needs at the first end.
const FILL: &str = "mkdir -p logs; for _ in 1 2; do sleep 0.1; dd if=/dev/zero bs=64k 2>/dev/null >>logs/debug.log; done; true";

/// A small filesystem with a victim on it, and a bystander that writes more than anyone but keeps little.
struct Volume {
    victim: Process,
    _bystander: Process,
    point: PathBuf,
    directory: tempfile::TempDir,
    cgroups: [Cgroup; 3],
}

impl Volume {
    fn new(kind: &str, step: &str) -> Volume {
        let (directory, cgroups) = (scratch(), ["v", "a", "b"].map(Cgroup::new));
        guest().inspect(|_| in_guest("modprobe -a loop overlay"));
        let script = match kind {
            "tmpfs" => "mount -t tmpfs -o size=32m,nr_inodes=3000 none here".into(),
            "overlay" => "mkdir layers; mount -t tmpfs -o size=32m none layers; mkdir layers/l layers/u layers/w
                mount -t overlay -o lowerdir=layers/l,upperdir=layers/u,workdir=layers/w none here".into(),
            _ => {
                let size = if kind == "ext4" { "32M" } else if kind == "xfs" { "300M" } else { "120M" };
                format!("mkdir layers; mount -t tmpfs none layers; truncate -s {size} layers/image
                    mkfs.{kind} -q layers/image; mount -o loop layers/image here")
            }
        };
        stdout(
            Command::new("sh")
                .args(["-ec", &format!("mkdir here; {script}")])
                .current_dir(&directory),
        );
        let point = directory.path().join("here");
        let churn = "open('scratch', 'wb', 0).write(b'x' * 200_000); os.unlink('scratch')";
        Volume {
            victim: repeating(&cgroups[0], &point, step, 0.01),
            _bystander: repeating(&cgroups[2], &point, churn, 0.005),
            point,
            directory,
            cgroups,
        }
    }

    fn check(&self, recording: &Recording, refused: f64, table: &str, object: &str) {
        let ([victim, culprit, bystander], text) = (&self.cgroups, recording.text());
        let is_its = |it: &&Value| it["victim"] == victim.path.as_str();
        let denials = Vec::from_iter(recording.list("denials").iter().filter(is_its));
        assert!(
            !denials.is_empty()
                && denials
                    .iter()
                    .all(|it| it["culprit"] == culprit.path.as_str() && it["table"] == table),
            "{text}"
        );
        assert!(refused > 30.0, "{refused}");
        assert_within(0.1, denials[0]["events"].as_f64().unwrap(), refused, &text);
        let finding = recording.finding("table-full", culprit);
        assert!(
            finding["severity"] != "info" && finding["summary"].as_str().unwrap().contains(object),
            "{text}"
        );
        assert!(
            finding["object"]
                .as_str()
                .unwrap()
                .starts_with(self.directory.path().to_str().unwrap()),
            "{text}"
        );
        assert!(recording.share("denied", victim, &["serve_request"]) > 0.9, "{text}");
        assert!(!recording.has_finding("table-full", bystander), "{text}");
    }
}

impl Drop for Volume {
    fn drop(&mut self) {
        for point in ["here", "layers"] {
            _ = Command::new("umount").arg("-l").arg(self.directory.path().join(point)).output();
        }
    }
}

fn fill_all(cases: &[(&str, &str, &str, &str, &str)]) -> (Vec<Volume>, Recording) {
    let mut volumes = Vec::from_iter(cases.iter().map(|it| Volume::new(it.0, it.1)));
    let recorder = Recorder::start(&[]);
    volumes.iter().zip(cases).for_each(|(it, case)| run(&it.cgroups[1], &it.point, case.2));
    sleep_seconds(if guest().is_some() { 12 } else { 3 });
    let refused = Vec::from_iter(volumes.iter_mut().map(|it| counts(&mut it.victim)[1]));
    volumes.iter().for_each(|it| it.victim.signal(libc::SIGSTOP));
    let recording = recorder.stop();
    for ((volume, refused), case) in volumes.iter().zip(refused).zip(cases) {
        volume.check(&recording, refused, case.3, case.4);
    }
    (volumes, recording)
}

#[test]
fn who_filled_a_volume_and_left_is_named_with_the_file() {
    let many = "mkdir -p cache/x; cd cache/x; seq 5000 | xargs touch 2>/dev/null; true";
    let (volumes, recording) = fill_all(&[
        ("tmpfs", SAVE, FILL, "disk-space", "here/logs/debug.log"),
        ("tmpfs", MAKE, many, "inodes", "here/cache/x/"),
        ("overlay", SAVE, FILL, "disk-space", "layers/u/logs/debug.log"),
        ("ext4", SAVE, FILL, "disk-space", "here/logs/debug.log"),
    ]);
    let finding = recording.finding("table-full", &volumes[0].cgroups[1]);
    assert_eq!(finding["processes"][0]["name"], "dd", "{finding}");
}

#[test]
#[ignore = "make accuracy: their smallest sizes take 420 MiB of memory"]
fn accuracy_on_xfs_and_btrfs() {
    for kind in ["xfs", "btrfs"] {
        fill_all(&[(kind, SAVE, FILL, "disk-space", "here/logs/debug.log")]);
    }
}

#[test]
fn what_was_taken_earlier_is_nobodys_unless_it_is_held_open_and_growth_is_foretold() {
    let [earlier, deleted] = [(); 2].map(|()| Volume::new("tmpfs", SAVE));
    let [steady, growing] = [(); 2].map(|()| Volume::new("tmpfs", "pass"));
    run(&earlier.cgroups[1], &earlier.point, FILL);
    run(&steady.cgroups[1], &steady.point, "head -c 27M /dev/zero >old");
    let in_shell = |volume: &Volume, script: &str| {
        started(volume.cgroups[1].command("sh").args(["-c", script]).current_dir(&volume.point))
    };
    let _holder = in_shell(
        &deleted,
        &format!("{FILL}; exec 3<logs/debug.log; rm logs/debug.log; echo; exec sleep 60"),
    );
    let _logger =
        in_shell(&growing, "echo; while head -c 100k /dev/zero >>app.log; do sleep 0.1; done");
    let recording = record(&["-d", "9s"]);
    let text = recording.text();
    let on = |volume: &Volume| {
        let is_there = |it: &&Value| it["object"] == volume.point.to_str().unwrap();
        Vec::from_iter(recording.list("findings").iter().filter(is_there))
    };
    let says = |volume: &Volume, words: &str| {
        let [finding] = on(volume)[..] else { panic!("{words}: {text}") };
        assert!(
            finding["severity"] != "info" && finding["summary"].as_str().unwrap().contains(words),
            "{text}"
        );
        finding["culprit"].clone()
    };
    assert_eq!(says(&earlier, "of the 32.0 MiB of space"), Value::Null);
    assert_eq!(says(&deleted, "debug.log (deleted, but still open)"), deleted.cgroups[1].path);
    assert_eq!(says(&growing, "is full in about"), growing.cgroups[1].path);
    assert!(on(&steady).is_empty(), "{text}");
}

#[test]
fn small_pipes_are_laid_on_who_holds_the_users_pages() {
    let (directory, [victim, culprit]) = (scratch(), ["v", "a"].map(Cgroup::new));
    let uid = 2_000_000 + std::process::id();
    let hoard = format!(
        "import os, resource, time; resource.setrlimit(7, resource.getrlimit(7)[1:] * 2); os.setuid({uid})
pages = int(open('/proc/sys/fs/pipe-user-pages-soft').read())
for _ in range(pages // 16 + 50): os.close(os.pipe()[0])
print(flush=True); time.sleep(60)"
    );
    let step = format!("os.getuid() or os.setuid({uid}); a, b = os.pipe(); size = fcntl.fcntl(a, 1032); os.close(a); os.close(b)
    if size < 65536: raise OSError");
    let mut asker = repeating(&victim, directory.path(), &format!("import fcntl; {step}"), 0.01);
    let _hoarder = started(culprit.command("python3").args(["-c", &hoard]));
    let recorder = Recorder::start(&["--probes", "tables"]);
    counts(&mut asker);
    sleep_seconds(2);
    let [_, small] = counts(&mut asker);
    let recording = recorder.stop();
    let finding = recording.finding("table-full", &culprit);
    assert_eq!(
        (&finding["table"], &finding["victims"][0]),
        (&"pipe-pages".into(), &victim.path.as_str().into())
    );
    assert_within(0.15, finding["denied"].as_f64().unwrap(), small, "small pipes");
}

#[test]
#[ignore = "runs in a guest: it lowers host-wide limits"]
fn terminals_and_compiled_filters_name_their_holders() {
    let (directory, [victim, culprit]) = (scratch(), ["v", "a"].map(Cgroup::new));
    let filter = "import ctypes, struct; libc = ctypes.CDLL(None); libc.prctl(38, 1, 0, 0, 0)
    code = ctypes.create_string_buffer(struct.pack('HBBI', 32, 0, 0, 16) * 3000 + struct.pack('HBBI', 6, 0, 0, 0x7fff0000))
    if not (child := os.fork()): os.setuid(1000); failed = libc.prctl(22, 2, struct.pack('HP', 3001, ctypes.addressof(code)), 0, 0); failed or time.sleep(KEEP); os._exit(-failed)
    if not KEEP and os.waitpid(child, 0)[1]: raise OSError";
    let old = stdout(Command::new("sysctl").args([
        "kernel.pty.max",
        "kernel.pty.reserve",
        "net.core.bpf_jit_limit",
    ]))
    .replace(' ', "");
    in_guest(
        "mkdir -p /dev/pts; mountpoint -q /dev/pts || mount -t devpts none /dev/pts
        sysctl -w kernel.pty.reserve=0 kernel.pty.max=100 net.core.bpf_jit_limit=4000000",
    );
    for (table, take, ask, pause) in [
        (
            "ptys",
            "os.open('/dev/ptmx', 2)".into(),
            "os.close(os.open('/dev/ptmx', 2))".into(),
            0.001,
        ),
        (
            "bpf-jit",
            format!("if n > 400: time.sleep(99)\n    {}", filter.replace("KEEP", "99")),
            filter.replace("KEEP", "0"),
            0.0,
        ),
    ] {
        let (take, ask): (String, String) = (take, ask);
        let mut asker = repeating(&victim, directory.path(), &ask, 0.05);
        let (mut taker, mut taken) = (repeating(&culprit, directory.path(), &take, pause), 0.0);
        // A kernel that has an interpreter refuses no filter, and runs it slowly.
        wait_until("it is full", || {
            sleep_seconds(1);
            taken += counts(&mut taker)[0];
            counts(&mut asker)[1] > 2.0 || taken >= 300.0
        });
        let recording = record(&["-d", "4s", "-F", "19", "--probes", "tables,space"]);
        culprit.kill_all();
        let finding = recording.finding("table-full", &culprit);
        let is_refused = finding["victims"][0] == victim.path.as_str();
        assert!(finding["table"] == table && (is_refused || table == "bpf-jit"), "{finding}");
    }
    in_guest(&format!("sysctl -w {}", old.replace('\n', " ")));
}
