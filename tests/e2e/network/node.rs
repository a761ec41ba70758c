//! A node with three pods and a link to a far host. Each is a network namespace with no way out.

use std::cell::RefCell;
use std::process::{Command, Stdio};

use crate::support::*;

const PLACES: [&str; 5] = ["NODE", "SHOP", "BATCH", "CALM", "FAR"];
/// The node's end of each veth has the place's name, and ends in 1. The far host is 10.0.4.2.
const WIRE: &str = "sysctl -qw net.ipv4.ip_forward=1 net.ipv6.conf.all.forwarding=1 net.ipv6.conf.default.accept_dad=0; ip link set lo up; n=0
    for place in shop:$SHOP batch:$BATCH calm:$CALM uplink:$FAR; do
        n=$((n + 1)) name=${place%:*} pid=${place#*:}
        nsenter -n -t $pid sysctl -qw net.ipv6.conf.default.accept_dad=0
        ip link add $name up type veth peer name eth0 netns $pid
        ip address add 10.0.$n.1/24 dev $name; ip address add fd00:$n::1/64 dev $name
        nsenter -n -t $pid sh -ec \"ip link set lo up; ip link set eth0 up; ip address add 10.0.$n.2/24 dev eth0
            ip address add fd00:$n::2/64 dev eth0; ip route add default via 10.0.$n.1; ip route add default via fd00:$n::1\"
    done";

/// Fields drop in order: the cgroups, which end their processes, and last the files.
pub struct Node {
    pub victim: Cgroup,
    pub neighbour: Cgroup,
    pub bystander: Cgroup,
    pub server: Cgroup,
    running: RefCell<Vec<Process>>,
    /// Each keeps a namespace.
    keepers: [Process; 5],
    directory: tempfile::TempDir,
}

impl Node {
    /// `setup` runs on the node, once the far host's Redis answers.
    pub fn new(setup: &str) -> Node {
        let [victim, neighbour, bystander, server] =
            ["shop", "batch", "calm", "far"].map(Cgroup::new);
        let keepers = PLACES.map(|_| {
            started(Command::new("unshare").args(["-n", "sh", "-c", "echo; exec sleep 9999"]))
        });
        let directory = tempfile::tempdir_in("/dev/shm").unwrap();
        let node = Node {
            victim,
            neighbour,
            bystander,
            server,
            running: RefCell::default(),
            keepers,
            directory,
        };
        node.administer(WIRE);
        node.start(
            &node.server,
            "FAR",
            "iperf3 -s & iperf3 -s -p 5202 & exec redis-server --save '' --protected-mode no",
        );
        wait_until("Redis answers", || {
            let ping = "redis-cli -h 10.0.4.2 ping && redis-cli -h fd00:4::2 ping";
            node.command(Some(&node.victim), "SHOP", ping).output().unwrap().status.success()
        });
        node.administer(setup);
        node.start(&node.bystander, "CALM", "exec redis-cli -h 10.0.4.2 -r -1 -i 0.1 ping");
        node
    }

    pub fn command(&self, cgroup: Option<&Cgroup>, place: &str, script: &str) -> Command {
        let pids = self.keepers.each_ref().map(|it| it.0.id().to_string());
        let mut command = cgroup.map_or(Command::new("nsenter"), |it| it.command("nsenter"));
        command.args([
            "-n",
            "-t",
            &pids[PLACES.iter().position(|&it| it == place).unwrap()],
            "sh",
            "-ec",
            script,
        ]);
        command
            .envs(PLACES.into_iter().zip(pids))
            .env("CLIENT", repository("tests/programs/client.py"));
        command.current_dir(&self.directory).stdin(Stdio::null());
        command
    }

    pub fn administer(&self, script: &str) -> String {
        stdout(&mut self.command(None, "NODE", script))
    }

    pub fn start(&self, cgroup: &Cgroup, place: &str, script: &str) {
        let mut command = self.command(Some(cgroup), place, script);
        self.running
            .borrow_mut()
            .push(Process::spawn(command.stdout(Stdio::null()).stderr(Stdio::null())));
    }

    /// The number that the victim prints.
    pub fn count(&self, place: &str, script: &str) -> f64 {
        let printed = stdout(&mut self.command(Some(&self.victim), place, script));
        printed.trim().parse().unwrap_or_else(|_| panic!("{printed:?}"))
    }

    /// The victim's requests a second, one at a time.
    pub fn rate(&self, host: &str, seconds: u32) -> f64 {
        self.count("SHOP", &format!("timeout {seconds} redis-cli -h {host} -r -1 ping | wc -l"))
            / f64::from(seconds)
    }
}
