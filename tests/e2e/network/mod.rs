//! Queues of packets, ports and firewall rules, against each victim's own count and the kernel's.

pub mod node;

use serde_json::Value;

use crate::agent::harness::*;
use crate::support::*;
use node::Node;

const FAR: &str = "10.0.4.2";
const SLOW_LINK: &str =
    "tc qdisc add dev uplink root handle 1: tbf rate 100mbit burst 64k latency 50ms";
const UPLOAD: &str = "exec iperf3 -c 10.0.4.2 -P 4 -t 600";
const MASQUERADE: &str =
    "nft 'add table ip nat; add chain ip nat out { type nat hook postrouting priority 100; }'
    nft add rule ip nat out oifname uplink meta l4proto tcp masquerade";
const LOAD_RULES: &str =
    "{ echo 'table ip guard { chain blocked { type filter hook forward priority 0'
    seq 15000 | sed 's/.*/tcp sport 1 tcp dport & drop/'; echo '}; }'; } | nft -f -";

/// The victim's warning against the neighbour. Nobody else may be accused of that.
#[track_caller]
fn verdict<'a>(node: &Node, recording: &'a Recording, id: &str) -> &'a Value {
    let (finding, text) = (recording.finding(id, &node.neighbour), recording.text());
    assert!(recording.warnings_for(&node.victim).contains(&finding), "{text}");
    for innocent in [&node.victim, &node.bystander, &node.server] {
        assert!(recording.warnings_against(innocent).iter().all(|it| it["id"] != id), "{text}");
    }
    finding
}

/// The victim works without pause for 4 s, so the wall clock is its time.
#[track_caller]
fn slowed(node: &Node, host: &str, alone: f64, recorder: Recorder, resource: &str) -> Recording {
    let lost = 1.0 - node.rate(host, 4) / alone;
    let recording = recorder.stop();
    let booked = recording.lost(&node.victim, resource, None) / 4e9;
    println!("it lost {lost:.2} by its own count, and {booked:.2} by kprof");
    assert!(
        lost > 0.33 && (booked - lost).abs() <= 0.15,
        "booked {booked}, lost {lost}:\n{}",
        recording.text()
    );
    recording
}

fn crowded(setup: &str, host: &str, neighbour: &str) -> (Node, Recording) {
    let node = Node::new(setup);
    let alone = node.rate(host, 1);
    node.start(&node.neighbour, "BATCH", neighbour);
    sleep_ms(500);
    let recording = slowed(&node, host, alone, Recorder::start(&[]), "network");
    (node, recording)
}

fn accuses_nobody(node: &Node) -> Recording {
    let recorder = Recorder::start(&[]);
    node.rate(FAR, 3);
    let recording = recorder.stop();
    let is_of_packets = |it: &&Value| {
        it["resource"] == "network" || it["resource"] == "hooks" || it["id"] == "table-full"
    };
    let mut findings = recording.list("findings").iter().filter(is_of_packets);
    assert!(findings.all(|it| it["severity"] == "info"), "{}", recording.text());
    recording
}

fn denied(recording: &Recording, victim: &Cgroup, table: &str) -> f64 {
    let denials = recording
        .list("denials")
        .iter()
        .filter(|it| it["table"] == table && it["victim"] == victim.path);
    denials.map(|it| it["events"].as_f64().unwrap()).sum()
}

#[test]
fn an_upload_fills_the_link_behind_nat() {
    let (node, recording) = crowded(&format!("{SLOW_LINK}; {MASQUERADE}"), FAR, UPLOAD);
    let finding = verdict(&node, &recording, "network-crowding");
    assert_eq!(finding["object"], "uplink (tbf)");
    let limit =
        finding["fix"].as_str().unwrap().split(" Mbit/s").next().unwrap().rsplit(' ').next();
    assert_within(0.15, limit.unwrap().parse().unwrap(), 80.0, "the limit");
    assert!(recording.share("wait", &node.victim, &["send"]) > 0.5, "{}", recording.text());
    assert!(recording.share("cause", &node.neighbour, &["iperf"]) > 0.5, "{}", recording.text());
}

#[test]
fn a_download_over_ipv6_is_its_receivers() {
    let setup =
        "tc() { nsenter -n -t $FAR tc \"$@\"; }; tc qdisc add dev eth0 root handle 1: htb default 1
        tc class add dev eth0 parent 1: classid 1:1 htb rate 100mbit quantum 1500";
    let (node, recording) = crowded(setup, "fd00:4::2", "exec iperf3 -c fd00:4::2 -R -P 4 -t 600");
    assert_eq!(verdict(&node, &recording, "network-crowding")["object"], "eth0 (htb)");
}

#[test]
fn a_full_link_with_one_user_and_one_that_lets_the_victim_pass_accuse_nobody() {
    let first = "tc qdisc add dev uplink root handle 1: htb default 1
        for class in 1 2; do tc class add dev uplink parent 1: classid 1:$class htb rate 100mbit quantum 1500; done
        tc qdisc add dev uplink parent 1:2 pfifo";
    // Its priority picks a packet's class.
    let classify = "nft 'add table ip t; add chain ip t c { type filter hook forward priority 0; }; add rule ip t c tcp dport 6379 meta priority set 1:2'";
    let node = Node::new(&format!("{first}; {classify}"));
    node.start(&node.neighbour, "BATCH", UPLOAD);
    sleep_ms(500);
    assert!(accuses_nobody(&node).counter(&node.neighbour, "network_service_ns") > 1e9);
}

#[test]
#[ignore = "runs in a guest, which has these qdiscs"]
fn a_fair_qdisc_shields_the_victim_and_a_plain_one_does_not() {
    for qdisc in ["fq_codel", "fq", "pfifo_fast"] {
        let node = Node::new(&format!(
            "{}; tc qdisc add dev uplink parent 1:1 {qdisc}",
            SLOW_LINK.replace("100mbit", "10mbit")
        ));
        node.start(&node.neighbour, "BATCH", UPLOAD);
        sleep_seconds(2);
        if qdisc == "pfifo_fast" {
            let recorder = Recorder::start(&[]);
            node.rate(FAR, 4);
            verdict(&node, &recorder.stop(), "network-crowding");
        } else {
            accuses_nobody(&node);
        }
    }
}

#[test]
#[ignore = "runs in a guest, which has these devices"]
fn a_packet_keeps_its_owner_through_a_tunnel_and_a_bridge_to_one_of_several_queues() {
    let node = Node::new("ip link add wire up numtxqueues 2 numrxqueues 2 type veth peer name wire numtxqueues 2 numrxqueues 2 netns $FAR
        ip link add bridge up type bridge; ip link set wire master bridge
        tunnel() { echo \"ip address add 10.0.5.$1/24 dev $3; ip link set wire up
            ip link add tunnel up mtu 1450 type vxlan id 1 remote 10.0.5.$2 dstport 4789 srcport 5000 5001; ip address add 10.0.6.$1/24 dev tunnel\"; }
        sh -ec \"$(tunnel 1 2 bridge); ip route add 10.0.4.2 via 10.0.6.2\"
        nsenter -n -t $FAR sh -ec \"$(tunnel 2 1 wire); ip route replace default via 10.0.6.1\"
        tc qdisc add dev wire root handle 1: mq
        for queue in 1 2; do tc qdisc add dev wire parent 1:$queue tbf rate 5mbit burst 64k latency 100ms; done");
    node.start(&node.neighbour, "BATCH", "exec iperf3 -c 10.0.4.2 -P 12 -t 600");
    sleep_seconds(3);
    let recorder = Recorder::start(&[]);
    node.rate(FAR, 4);
    assert_eq!(verdict(&node, &recorder.stop(), "network-crowding")["object"], "wire (tbf)");
}

#[test]
#[ignore = "runs in a guest: it changes a kernel thread"]
fn a_hog_starves_the_thread_that_receives() {
    assert!(guest().is_some(), "this test changes a kernel thread");
    let node = Node::new(
        "nsenter -n -t $SHOP ethtool -K eth0 tso off; ethtool -K shop gro on
        unshare -m sh -ec 'mount -t sysfs sysfs /sys; echo 1 >/sys/class/net/shop/threaded'
        for thread in $(pgrep napi/shop); do taskset -p 1 $thread; renice 19 $thread; done",
    );
    node.start(&node.neighbour, "BATCH", "exec taskset 1 stress-ng --cpu 2");
    sleep_seconds(2);
    let recorder = Recorder::start(&[]);
    node.rate(FAR, 6);
    let recording = recorder.stop();
    let finding = verdict(&node, &recording, "network-crowding");
    assert!(finding["summary"].as_str().unwrap().contains("from its CPU"), "{finding}");
}

#[test]
fn a_daemon_is_followed_over_veths() {
    let node = Node::new(
        "redis-cli -h 10.0.4.2 eval \"for n = 1, 300000 do redis.call('set', n, n) end\" 0",
    );
    node.start(&node.neighbour, "BATCH", "exec redis-cli -h 10.0.4.2 -r -1 keys 'none*'");
    let recorder = Recorder::start(&[]);
    node.rate(FAR, 2);
    assert_eq!(verdict(&node, &recorder.stop(), "daemon-crowding")["via"], node.server.path);
}

#[test]
fn a_workload_behind_its_own_shaper_is_its_own_culprit() {
    let node = Node::new("tc qdisc add dev batch root tbf rate 50mbit burst 1m latency 25ms");
    node.start(&node.neighbour, "BATCH", "exec iperf3 -c 10.0.4.2 -R -t 600");
    sleep_ms(500);
    let recording = record(&["-d", "3s"]);
    let finding = recording.finding("network-crowding", &node.neighbour);
    assert_eq!(finding["victims"], serde_json::json!([node.neighbour.path]));
    assert!(
        finding["summary"].as_str().unwrap().contains("its own bandwidth limit on batch"),
        "{finding}"
    );
}

#[test]
fn a_flood_overflows_a_short_queue() {
    let node = Node::new("tc qdisc add dev uplink root handle 1: tbf rate 20mbit burst 16k latency 50ms
        tc qdisc add dev uplink parent 1:1 pfifo limit 20
        nsenter -n -t $FAR nft 'add table ip t; add chain ip t c { type filter hook input priority 0; }; add rule ip t c udp dport 53 counter drop'");
    node.start(
        &node.neighbour,
        "BATCH",
        "exec iperf3 -c 10.0.4.2 -u -b 80M --pacing-timer 100 -t 600",
    );
    sleep_ms(500);
    let recorder = Recorder::start(&[]);
    node.count("SHOP", "/usr/bin/python3 $CLIENT query 10.0.4.2 53 3");
    let recording = recorder.stop();
    assert_eq!(verdict(&node, &recording, "table-full")["object"], "uplink (tbf)");
    let sent = node.count("SHOP", "awk '/^Udp: [0-9]/ { print $5 }' /proc/net/snmp");
    let arrived = node.count("FAR", "nft list ruleset | sed -n 's/.*packets \\([0-9]*\\).*/\\1/p'");
    assert_within(0.05, denied(&recording, &node.victim, "packet-queue"), sent - arrived, "drops");
    assert_eq!(denied(&recording, &node.neighbour, "packet-queue"), 0.0);
}

#[test]
fn a_flood_overflows_a_servers_socket() {
    let node = Node::new("");
    let slow = "import socket, time\ns = socket.socket(type=2)\ns.bind((\"\", 53))\nwhile s.recv(1): time.sleep(0.01)";
    node.start(&node.server, "FAR", &format!("exec /usr/bin/python3 -c '{slow}'"));
    node.start(&node.neighbour, "BATCH", "echo 'a.test A' >names; sleep 0.3; exec dnsperf -s 10.0.4.2 -d names -l 600 -Q 3000 -q 60000 2>&1");
    let recorder = Recorder::start(&[]);
    node.count("SHOP", "/usr/bin/python3 $CLIENT query 10.0.4.2 53 4");
    let recording = recorder.stop();
    let finding = verdict(&node, &recording, "table-full");
    assert_eq!(
        [&finding["table"], &finding["object"]],
        ["socket-buffer", "the socket on UDP port 53"]
    );
}

/// The victim connects to `port` for 3 s, in the namespace `place`.
fn refused(
    node: &Node,
    place: &str,
    port: u16,
    table: &str,
    recorder: Recorder,
) -> (f64, Recording) {
    let failures =
        node.count(place, &format!("/usr/bin/python3 $CLIENT connect 10.0.4.2 {port} 3"));
    let recording = recorder.stop();
    assert_eq!(verdict(node, &recording, "table-full")["table"], table, "{}", recording.text());
    (failures, recording)
}

#[test]
fn a_neighbour_holds_all_local_ports() {
    let node = Node::new("sysctl -qw net.ipv4.ip_local_port_range='40000 40299'");
    node.start(&node.neighbour, "NODE", "exec /usr/bin/python3 $CLIENT hold 10.0.4.2 6379 600");
    sleep_ms(500);
    let (failures, recording) = refused(&node, "NODE", 6379, "ports", Recorder::start(&[]));
    assert_within(0.05, denied(&recording, &node.victim, "ports"), failures, "refusals");
    assert!(recording.share("denied", &node.victim, &["connect"]) > 0.9, "{}", recording.text());
}

#[test]
fn ports_in_time_wait_are_those_of_one_that_has_exited() {
    let node = Node::new("sysctl -qw net.ipv4.ip_local_port_range='40000 40999'");
    let recorder = Recorder::start(&[]);
    let churn = "timeout 1 redis-benchmark -h 10.0.4.2 -k 0 -c 1 -n 1000 ping";
    node.command(Some(&node.neighbour), "NODE", churn).output().unwrap();
    refused(&node, "NODE", 6379, "ports", recorder);
}

#[test]
fn a_pod_holds_all_of_the_nodes_translated_ports() {
    let node = Node::new(&format!("{MASQUERADE} to :30000-30049"));
    node.start(&node.neighbour, "BATCH", "exec redis-benchmark -h 10.0.4.2 -I -c 50");
    sleep_ms(300);
    refused(&node, "SHOP", 6379, "snat-ports", Recorder::start(&[]));
}

#[test]
fn a_client_fills_a_servers_accept_queue() {
    let node = Node::new("");
    let stuck =
        "import socket, time\ns = socket.create_server((\"\", 80), backlog=30)\ntime.sleep(600)";
    node.start(&node.server, "FAR", &format!("exec /usr/bin/python3 -c '{stuck}'"));
    node.start(
        &node.neighbour,
        "BATCH",
        "sleep 0.3; exec wrk -t 1 -c 40 -d 600 --timeout 600 http://10.0.4.2/",
    );
    sleep_ms(600);
    let (failures, recording) = refused(&node, "SHOP", 80, "listen-queue", Recorder::start(&[]));
    assert_within(0.05, denied(&recording, &node.victim, "listen-queue"), failures, "refusals");
}

#[test]
fn a_long_chain_is_laid_on_who_loaded_it_if_that_was_seen() {
    let node = Node::new("");
    let (alone, recorder) = (node.rate(FAR, 1), Recorder::start(&[]));
    stdout(&mut node.command(Some(&node.neighbour), "NODE", LOAD_RULES));
    let recording = slowed(&node, FAR, alone, recorder, "hooks");
    let finding = verdict(&node, &recording, "hook-tax");
    assert_eq!(finding["object"], "ip guard blocked");
    assert!(finding["summary"].as_str().unwrap().contains("15,000"), "{finding}");
    assert!(recording.share("cause", &node.neighbour, &["sendmsg"]) > 0.9, "{}", recording.text());

    for (rights, chain) in [("+net_admin", Some("ip guard blocked")), ("-net_admin", None)] {
        let mut launcher = std::process::Command::new("setpriv");
        launcher.args([&format!("--bounding-set={rights}"), KPROF]);
        let recorder = Recorder::start_with(launcher, &[]);
        node.rate(FAR, 2);
        let recording = recorder.stop();
        let finding =
            recording.warnings_for(&node.victim).into_iter().find(|it| it["id"] == "hook-tax");
        let finding = finding.unwrap_or_else(|| panic!("{}", recording.text()));
        assert!(finding["culprit"].is_null() && finding["object"].as_str() == chain, "{finding}");
    }
}

#[test]
fn a_long_chain_that_only_new_connections_meet_is_no_tax() {
    let node = Node::new(&format!(
        "{LOAD_RULES}; nft insert rule ip guard blocked ct state established accept"
    ));
    accuses_nobody(&node);
}

#[test]
fn loss_beyond_the_host_is_nobodys() {
    let node = Node::new("");
    let recorder = Recorder::start(&[]);
    // With a wrong address for the next hop, packets leave the node and are never heard of again.
    node.start(
        &node.neighbour,
        "NODE",
        "while sleep 0.25; do ip neighbour replace 10.0.4.2 lladdr 2:0:0:0:0:1 dev uplink
        sleep 0.02; ip neighbour delete 10.0.4.2 dev uplink; done",
    );
    node.rate(FAR, 6);
    let recording = recorder.stop();
    let finding =
        recording.warnings_for(&node.victim).into_iter().find(|it| it["resource"] == "network");
    let finding = finding.unwrap_or_else(|| panic!("{}", recording.text()));
    assert!(finding["culprit"].is_null() && finding["object"] == FAR, "{finding}");
}

#[test]
fn an_agent_has_no_hook_on_packets_until_a_queue_stands() {
    let (node, directory) = (Node::new(SLOW_LINK), scratch());
    let agent = Agent::start(directory.path(), &[]);
    node.rate(FAR, 1);
    crate::agent::rest::await_attached(&agent, "packet_queued", false);
    node.start(&node.neighbour, "BATCH", UPLOAD);
    node.rate(FAR, 5);
    agent.await_seconds(1);
    let report = agent.json("/api/v1/report");
    let is_it = |it: &Value| {
        it["id"] == "network-crowding"
            && it["culprit"] == node.neighbour.path
            && it["severity"] != "info"
    };
    assert!(
        report["findings"].as_array().unwrap().iter().any(is_it),
        "{}",
        agent.get("/api/v1/profile?format=text&full=1").text()
    );
    assert!(agent.get("/metrics").text().contains("resource=\"network\""));
}
