//! The agent as a service: under systemd, as a sidecar, and with others in its cgroup.

use std::fs;
use std::process::Command;

use serde_json::{Value, json};

use super::harness::*;
use crate::support::*;

#[test]
fn with_keep_trying_it_outlasts_a_failure() {
    let directory = scratch();
    let [token, log] = ["late", "log"].map(|name| directory.path().join(name));
    let mut command = agent_command(kprof(&[]), directory.path());
    command.args(["--keep-trying", "--probes", "cpu"]).env("KPROF_TOKEN_FILE", &token);
    let agent = std::thread::scope(|scope| {
        scope.spawn(|| {
            wait_until("it fails", || {
                fs::read_to_string(&log).is_ok_and(|it| it.contains("starts again"))
            });
            fs::write(&token, TOKEN).unwrap();
        });
        Agent::spawn(&mut command, directory.path())
    });
    agent.await_seconds(1);
    let address = agent.address.clone();
    agent.stop();
    assert!(request(&address, "GET /healthz HTTP/1.0").is_none());
}

#[test]
#[ignore = "needs a guest whose first process is systemd"]
fn under_systemd_the_unit_names_a_containers_code() {
    let (bundle, id) = (scratch(), "5e".repeat(32));
    let root = bundle.path().join("rootfs");
    fs::create_dir(&root).unwrap();
    fs::copy(program("lookups.c"), root.join("app")).unwrap();
    // A running binary can be read through /proc, but its debug file only beneath its root.
    let split = "objcopy --only-keep-debug app app.debug; objcopy --strip-all --add-gnu-debuglink=app.debug app";
    stdout(Command::new("sh").args(["-ec", split]).current_dir(&root));
    let read_only = |path: &str| json!({"type": "bind", "source": path, "destination": path, "options": ["rbind", "ro"]});
    let config = json!({
        "ociVersion": "1.0.2",
        "root": {"path": "rootfs"},
        "process": {"args": ["/app", "/names", "99999999999", "0"], "cwd": "/", "user": {"uid": 0, "gid": 0}},
        "mounts": [{"type": "proc", "source": "proc", "destination": "/proc"}, read_only("/lib"), read_only("/lib64")],
        "linux": {"namespaces": [{"type": "pid"}, {"type": "mount"}], "cgroupsPath": format!("system.slice:docker:{id}")},
    });
    fs::write(bundle.path().join("config.json"), config.to_string()).unwrap();
    fs::copy(KPROF, "/usr/bin/kprof").unwrap();
    fs::copy(repository("packaging/kprof.service"), "/run/systemd/system/kprof.service").unwrap();
    let settings = format!(
        "KPROF_WINDOW=2s\nKPROF_PROBES=cpu,lock\nKPROF_MAX_OVERHEAD=100\nDEBUGINFOD_URLS=http://{}\n",
        free_address()
    );
    fs::write("/etc/default/kprof", settings).unwrap();
    in_guest("systemctl daemon-reload; systemctl start kprof");

    let get = |path: &str| {
        request("127.0.0.1:7476", &format!("GET {path} HTTP/1.0")).filter(|it| it.status == 200)
    };
    wait_until("the agent is ready", || get("/readyz").is_some());
    let _container = Process::spawn(
        Command::new("runc").args(["--systemd-cgroup", "run", &id]).current_dir(bundle.path()),
    );
    let scope = format!("/system.slice/docker-{id}.scope");
    wait_until("its code is named", || {
        sleep_seconds(1);
        get(&format!("/api/v1/profile?format=folded&cgroup={scope}"))
            .is_some_and(|it| it.text().contains(";main;look_for"))
    });
    let report: Value = get(&format!("/api/v1/report?cgroup={scope}")).unwrap().json();
    assert_eq!(report["workloads"][0]["container_id"], *id);
    in_guest(
        r#"test -d /var/cache/kprof/debuginfod; test "$(stat -c %a /var/lib/kprof)" = 700
        systemctl stop kprof; test "$(systemctl show --value --property Result kprof)" = success
        echo KPROF_DATA_DIR=/srv/history >>/etc/default/kprof; mkdir /run/systemd/system/kprof.service.d
        printf '[Service]\nStandardError=append:/run/kprof.log\n' >/run/systemd/system/kprof.service.d/log.conf
        systemctl daemon-reload; systemctl start kprof
        timeout 60 sh -c 'until grep -q ReadWritePaths=/srv/history /run/kprof.log; do sleep 1; done'
        systemctl stop kprof"#,
    );
}
