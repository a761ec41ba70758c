//! What runs in each case of the corpus. A name is `VICTIM+NEIGHBOUR+PLACE`.
//!
//! With the place `shared` both have the same CPU and equal weights. `bare` is the same without the
//! CPU controller, and `apart` gives each a CPU of its own.

pub const ON_THE_HOST: &str = "
    node+workers+shared node+workers+bare node+xz+shared node+stall+bare node+probe+bare
    node+ramp+bare node+many+shared node+quota+apart node+workers+apart node+idle+bare
    node+monitor+apart node+cpuidle+shared
    nginx+workers+shared nginx+make+shared nginx+stall+bare nginx+burst+shared nginx+swarm+bare
    nginx+xz+apart nginx+idle+bare nginx+lister+apart nginx+cron+shared
    redis+workers+bare redis+xz+shared redis+stall+bare redis+probe+bare redis+many+bare
    redis+ramp+shared redis+make+apart redis+cron+shared redis+veth+apart redis+cpuidle+shared
    python+workers+shared python+make+bare python+stall+bare python+quota+apart python+burst+bare
    python+xz+apart python+monitor+apart
    postgres+workers+shared postgres+stall+bare postgres+swarm+shared postgres+probe+bare
    postgres+workers+apart postgres+idle+bare
    gzip+workers+bare gzip+many+bare gzip+ramp+bare gzip+quota+apart gzip+idle+bare
    gzip+workers+apart gzip+stall+bare
    cc+workers+bare cc+make+bare cc+quota+apart cc+xz+apart
    git+workers+bare git+many+bare git+monitor+apart
    flock+holder+apart flock+throttledholder+apart flock+crowdedholder+apart flock+cron+apart
    spool+lister+apart spool+xz+apart link+veth+apart link+cron+apart";

/// They fill a disk's queue or the memory.
pub const IN_A_GUEST: &str = "
    reader+direct+apart reader+thrasher+apart reader+cron+apart committer+direct+apart
    committer+backup+apart committer+cron+apart syncer+dirtier+apart cached+limit+apart
    cached+cron+apart";

/// A service's command, or a job's piece of work. `$PORT` is free.
pub fn victim(name: &str) -> &'static str {
    match name {
        "node" => {
            "exec node -e 'const rows = Array.from({length: 500}, (_, id) => ({id, name: `row ${id}`}));
             http.createServer((_, reply) => reply.end(String(JSON.parse(JSON.stringify(rows)).length)))
                 .listen(process.env.PORT, `127.0.0.1`)'"
        }
        "python" => "exec /usr/bin/python3 -m http.server -b 127.0.0.1 $PORT 2>/dev/null",
        "gzip" => "gzip -c text",
        "cc" => "cc -O2 -c main.c",
        "git" => "git -C tree status",
        "flock" => "flock lock true; sleep 0.002",
        "spool" => "(cd spool; touch $(seq -f new%g 200); rm $(seq -f new%g 200))",
        "link" => "for i in $(seq 100); do echo link set lo up; echo link set lo down; done | ip -b -",
        "reader" => "dd if=rows of=/dev/null bs=4k count=200 iflag=direct status=none",
        "committer" => "dd if=/dev/zero of=log bs=512 count=10 oflag=dsync status=none",
        "syncer" => "echo >note; sync -f note",
        "cached" => "dd if=rows of=/dev/null bs=1M status=none",
        _ => unreachable!("{name}"),
    }
}

/// Spins for so many milliseconds, and sleeps for so many.
pub fn spin(busy: u32, idle: u32) -> String {
    format!(
        "/usr/bin/python3 -c 'import time\nwhile True:\n time.sleep({idle} / 1e3)\n end = time.monotonic() + {busy} / 1e3\n while time.monotonic() < end: pass'"
    )
}

/// The script, and in how many child cgroups it runs.
pub fn neighbour(name: &str) -> (String, usize) {
    let forever = |step: &str| format!("while :; do {step}; done");
    let script = match name {
        "workers" | "cpuidle" => "stress-ng -q --cpu 4".into(),
        "idle" => "chrt --idle 0 stress-ng -q --cpu 2".into(),
        "burst" => "sleep 2; stress-ng -q --cpu 3 -t 4; sleep 60".into(),
        "ramp" => "for i in 1 2 3 4 5; do sha256sum /dev/zero & sleep 1.5; done; wait".into(),
        "many" => return ("sha256sum /dev/zero".into(), 12),
        "swarm" => return (forever("gzip -c text; sleep 0.2"), 12),
        "xz" => forever("cat tree/*.h | xz -1"),
        "make" => forever("make -s -j4"),
        "stall" => format!("nice -n -20 {}", spin(40, 960)),
        "probe" => format!("chrt --fifo 1 {}", spin(80, 1420)),
        "monitor" => forever("ps -eLo pid,pss,wchan,args; sleep 2"),
        "cron" => forever("date; sleep 1"),
        "lister" => forever("ls -f spool"),
        "veth" => {
            format!("unshare -n sh -c '{}'", forever("ip link add v0 type veth; ip link del v0"))
        }
        "holder" => forever("flock lock sleep 0.2"),
        "throttledholder" | "crowdedholder" => forever("flock lock gzip -c text; sleep 0.02"),
        "direct" => format!(
            "for i in 1 2 3 4; do {} & done; wait",
            forever(
                "dd if=/dev/zero of=bulk$i bs=4M count=8 oflag=direct conv=notrunc status=none"
            )
        ),
        "backup" => forever("dd if=/dev/zero of=bulk bs=1M count=64 conv=fsync status=none"),
        "dirtier" => forever("dd if=/dev/zero of=bulk bs=1M count=64 conv=notrunc status=none"),
        "thrasher" => format!(
            "for i in 1 2 3 4; do {} & done; wait",
            forever("dd if=archive of=/dev/null bs=1M skip=$((i * 24 - 24)) count=24 status=none")
        ),
        // The victim meets a limit of its own.
        "quota" | "limit" => "sleep 600".into(),
        _ => unreachable!("{name}"),
    };
    (script, 0)
}
