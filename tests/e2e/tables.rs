//! Shared tables, against the refusals that each victim counted itself.

use std::fs;

use serde_json::Value;

use crate::support::*;

const ALL: u32 = 100_000;
const OWN_NETWORK: &str = "unshare -n sh -ec 'ip link set lo up; exec \"$@\"' sh";
/// Unanswered requests keep their entries for as long as they may be answered.
const OWN_LINK: &str = "unshare -n sh -ec 'ip link add one type veth peer two; ip link set two up; ip link set one up
    ip address add 10.1.0.1/16 dev one; echo 600000 >/proc/sys/net/ipv4/neigh/one/retrans_time_ms; exec \"$@\"' sh";
const AS_A_POD: &str = "SERVER=10.2.0.1 unshare -n sh -ec 'ip link add pod type veth peer uplink netns 1
    ip address add 10.2.0.2/24 dev pod; ip link set pod up
    nsenter -n/proc/1/ns/net sh -c \"ip address add 10.2.0.1/24 dev uplink; ip link set uplink up\"; exec \"$@\"' sh";

/// A victim and a bystander that hold a little of a table, and a culprit that takes the rest.
struct Contest {
    table: &'static str,
    setting: &'static str,
    uid: u32,
    wrapper: &'static str,
    /// The victim's comes first.
    takers: Vec<Process>,
    refused: f64,
    cgroups: [Cgroup; 3],
    _parent: Cgroup,
}

impl Contest {
    fn new(table: &'static str, setting: &'static str, wrapper: &'static str) -> Self {
        let parent = Cgroup::new("pods");
        let cgroups = ["v", "a", "b"].map(|name| parent.child(name));
        static NEXT: std::sync::atomic::AtomicU32 = std::sync::atomic::AtomicU32::new(0);
        let uid = 1_000_000
            + std::process::id() % 10_000 * 100
            + NEXT.fetch_add(1, std::sync::atomic::Ordering::Relaxed);
        if setting == "pids.max" {
            let top = parent.directories[0].parent().unwrap().display();
            in_guest(&format!(
                "for it in {top}/.. {top}; do echo +pids >$it/cgroup.subtree_control; done"
            ));
            fs::write(parent.directories[0].join("pids.max"), "80").unwrap();
        }
        let mut contest = Contest {
            table,
            setting,
            uid,
            wrapper,
            takers: Vec::new(),
            refused: 0.0,
            cgroups,
            _parent: parent,
        };
        contest.take(0, wrapper, 0);
        contest.take(
            2,
            if table == "conntrack" { "LISTEN=1" } else { wrapper },
            if table == "tcp-memory" { 0 } else { 5 },
        );
        contest
    }

    fn take(&mut self, who: usize, wrapper: &str, amount: u32) {
        let mut shell = self.cgroups[who].command("sh");
        shell
            .args(["-c", &format!("ulimit -n 4096; exec env {wrapper} \"$@\""), "sh"])
            .arg(program("taker.c"));
        self.takers.push(started(shell.args([
            self.table,
            &self.uid.to_string(),
            &amount.to_string(),
        ])));
    }

    fn filled(mut self) -> Self {
        match self.table {
            "conntrack" => self.take(1, AS_A_POD, ALL),
            "tcp-memory" => self.take(1, self.wrapper, 12),
            _ => self.take(1, self.wrapper, ALL),
        }
        self
    }

    fn ask(&mut self) {
        self.refused = self.takers[0].ask();
    }

    fn check(&self, recording: &Recording) {
        let [victim, culprit, bystander] = &self.cgroups;
        let what = format!("{}\n{}", self.setting, recording.text());
        let denials =
            recording.list("denials").iter().filter(|it| it["victim"] == victim.path.as_str());
        let [denial] = denials.collect::<Vec<_>>()[..] else { panic!("{what}") };
        assert_eq!(
            [&denial["culprit"], &denial["table"], &denial["setting"]],
            [&culprit.path, self.table, self.setting],
            "{what}"
        );
        let number =
            |field: &str| denial[field].as_f64().unwrap_or_else(|| panic!("no {field}: {what}"));
        // A stalled stream sees no error to count.
        if self.table != "tcp-memory" {
            assert!(self.refused >= 150.0, "only {} refusals: {what}", self.refused);
            assert_within(0.05, number("events"), self.refused, &what);
            assert!(recording.share("denied", victim, &["serve_request"]) > 0.9, "{what}");
        }
        assert!(number("held_by_culprit") > 0.5 * number("limit"), "{what}");
        let finding = recording.finding("table-full", culprit);
        assert!(
            finding["severity"] != "info"
                && finding["fix"].as_str().unwrap().contains(self.setting),
            "{what}"
        );
        assert!(!recording.has_finding("table-full", bystander), "{what}");
    }
}

/// Sets the guest's limits back, for the tests that follow.
struct UsualLimits;

impl Drop for UsualLimits {
    fn drop(&mut self) {
        in_guest(
            "sysctl -ew kernel.pid_max=32768 kernel.threads-max=32768 fs.file-max=1000000 \
            net.ipv4.neigh.default.gc_thresh3=1024 net.netfilter.nf_conntrack_max=65536 net.ipv4.tcp_mem='20000 30000 40000'",
        );
    }
}

fn refuse_all(recorder: Recorder, contests: &mut [Contest]) -> Recording {
    contests.iter_mut().for_each(Contest::ask);
    let recording = recorder.stop_after(|| contests.iter_mut().for_each(|it| it.takers.clear()));
    contests.iter().for_each(|contest| contest.check(&recording));
    recording
}

/// These belong to a user that nobody else is, so no setting changes.
fn of_one_user() -> Vec<Contest> {
    vec![
        Contest::new("inotify-instances", "fs.inotify.max_user_instances", "").filled(),
        Contest::new("keys", "kernel.keys.maxkeys", "").filled(),
        Contest::new("pids", "RLIMIT_NPROC", "prlimit --nproc=80").filled(),
    ]
}

#[test]
fn a_users_tables_name_their_holder_and_no_other_error_counts() {
    let mut contests = of_one_user();
    let mut short_of_descriptors = Contest::new("inotify-instances", "", "prlimit --nofile=16");
    let mut nearly_full = Contest::new("pids", "", "prlimit --nproc=80");
    nearly_full.take(1, nearly_full.wrapper, 62);
    let recorder = Recorder::start(&[]);
    assert!(short_of_descriptors.takers[0].ask() > 150.0);
    let recording = refuse_all(recorder, &mut contests);

    assert_eq!(recording.list("denials").len(), contests.len(), "{}", recording.text());
    assert_eq!(recording.finding("table-full", &nearly_full.cgroups[1])["severity"], "info");
}

#[test]
fn a_healthy_host_has_no_hook_on_calls_or_packets() {
    let recording = record(&["-d", "1s", "--probes", "tables", "--program-stats"]);
    let programs = recording.json["cost"]["programs"].as_object().unwrap();
    assert!(programs.contains_key("count_processes"), "{programs:?}");
    assert!(
        !programs
            .keys()
            .any(|it| it.starts_with("packet_") || it == "call_returned" || it == "count_files"),
        "{programs:?}"
    );
    let is_files = |it: &&Value| it["setting"] == "fs.file-max";
    let files = recording.json["host"]["tables"].as_array().unwrap().iter().find(is_files).unwrap();
    assert_eq!(
        files["limit"].to_string(),
        fs::read_to_string("/proc/sys/fs/file-max").unwrap().trim()
    );
}

#[test]
#[ignore = "runs in a guest: it lowers host-wide limits"]
fn tables_that_were_full_before_the_recording_name_their_holders() {
    let _limits = UsualLimits;
    in_guest(
        "modprobe -a veth nft_ct nf_conntrack_netlink
        nft 'add table ip t; add chain ip t c { type filter hook input priority 0; }; add rule ip t c ct state new accept'
        sysctl -w fs.aio-max-nr=1000 fs.inotify.max_user_watches=300 net.netfilter.nf_conntrack_max=100",
    );
    let mut contests = of_one_user();
    contests.extend([
        Contest::new("inotify-watches", "fs.inotify.max_user_watches", "").filled(),
        Contest::new("aio", "fs.aio-max-nr", "").filled(),
        Contest::new("pids", "pids.max", "").filled(),
        Contest::new("conntrack", "net.netfilter.nf_conntrack_max", "").filled(),
    ]);
    let tcp = Contest::new("tcp-memory", "net.ipv4.tcp_mem", OWN_NETWORK);
    in_guest("sysctl -w net.ipv4.tcp_mem='500 1000 1500'");
    contests.push(tcp.filled());
    refuse_all(Recorder::start(&["--probes", "tables"]), &mut contests);
}

#[test]
#[ignore = "runs in a guest: it lowers host-wide limits"]
fn tables_that_fill_during_the_recording_show_who_grew() {
    let _limits = UsualLimits;
    in_guest("modprobe veth; sysctl -w net.ipv4.neigh.default.gc_thresh3=200 fs.file-max=1500");
    let tasks = if guest().unwrap() == "6.1" { "kernel.pid_max" } else { "kernel.threads-max" };
    let mut contests = [
        ("neighbours", "net.ipv4.neigh.default.gc_thresh3", OWN_LINK),
        ("files", "fs.file-max", ""),
        ("pids", tasks, ""),
    ]
    .map(|(table, setting, wrapper)| Contest::new(table, setting, wrapper));
    let recorder = Recorder::start(&["--probes", "tables"]);
    contests[0].take(1, OWN_LINK, ALL);
    // Once tasks run out nothing can start, so these two take the rest when they are asked.
    contests[1].take(1, "", 1100);
    in_guest(&format!("sysctl -w {tasks}=1500"));
    contests[2].take(1, "", 1150);
    sleep_seconds(6);
    for contest in &mut contests[1..] {
        while contest.takers[2].ask() == 0.0 {}
    }
    let recording = refuse_all(recorder, &mut contests);
    for Contest { cgroups: [_, culprit, _], .. } in &contests {
        assert!(recording.share("growth", culprit, &["take_entry"]) > 0.9, "{}", recording.text());
    }
}

#[test]
#[ignore = "runs in a guest: it lowers host-wide limits"]
fn a_firewalls_drops_of_untracked_packets_are_no_refusals() {
    let _limits = UsualLimits;
    in_guest("modprobe nft_ct; sysctl -w net.netfilter.nf_conntrack_max=100");
    let script = "ip link set lo up
        nft 'add table ip t; add chain ip t raw { type filter hook output priority -300; }
            add chain ip t in { type filter hook input priority 0; }
            add rule ip t raw udp dport 9 counter drop; add rule ip t in ct state new accept'
        for port in {2000..2089}; do echo >/dev/udp/127.0.0.1/$port; done; echo
        while sleep 0.2; do echo 2>/dev/null >/dev/udp/127.0.0.1/9 || true; done";
    let cgroup = Cgroup::new("v");
    let _sender = started(cgroup.command("unshare").args(["-n", "bash", "-ec", script]));
    let recording = record(&["--probes", "tables", "--program-stats", "-d", "4s"]);
    assert!(recording.json["cost"]["programs"]["packet_dropped"]["runs"].as_u64() > Some(3));
    assert!(recording.list("denials").is_empty(), "{}", recording.text());
}
