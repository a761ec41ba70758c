//! Who may read from the agent and from `kprof view`.

use std::fs;
use std::io::{BufRead, BufReader};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, Stdio};

use super::harness::*;
use crate::commands::unprivileged;
use crate::support::*;

const ROOT: u32 = 0;
/// Users that every Debian has. The group `daemon` has only the first.
const DAEMON: u32 = 1;
const BIN: u32 = 2;
const NOBODY: u32 = 65534;

fn get_as(uid: u32, address: &str, path: &str) -> Answer {
    let mut curl = Command::new("curl");
    curl.args(["-q", "-sS", "--globoff", "--noproxy", "*", "--write-out", "%{http_code}"]);
    let mut body = stdout(curl.arg(format!("http://{address}{path}")).uid(uid).gid(uid));
    let status = body.split_off(body.len() - 3).parse().unwrap();
    Answer { status, body: body.into() }
}

fn statuses(address: &str, path: &str) -> [u16; 4] {
    [ROOT, DAEMON, BIN, NOBODY].map(|uid| get_as(uid, address, path).status)
}

fn status_with(agent: &Agent, token: &str, path: &str) -> u16 {
    let head = format!("GET {path} HTTP/1.0\r\nAuthorization: Bearer {token}");
    request(&agent.address, &head).unwrap().status
}

/// Starts `kprof view`, and gives its address.
fn serve(view: &mut Command) -> (Process, String) {
    let mut server = Process::spawn(view.stdout(Stdio::piped()));
    let line = BufReader::new(server.0.stdout.take().unwrap()).lines().next();
    (server, line.expect("it did not start").unwrap().split('/').nth(2).unwrap().into())
}

fn with_no_token(directory: &Path) -> Command {
    let mut command = agent_command(kprof(&[]), directory);
    command.env_remove("KPROF_TOKEN_FILE").env_remove("SUDO_UID");
    command
}

#[test]
fn with_no_token_another_user_gets_metrics_with_no_code_and_nothing_else() {
    let (directory, spool) = (scratch(), scratch());
    let agent = Agent::spawn(&mut with_no_token(directory.path()), directory.path());
    let [victim, culprit] = ["api", "indexer"].map(Cgroup::new);
    let _actors =
        [actor(&victim, "uploader", spool.path()), actor(&culprit, "lister", spool.path())];
    wait_until("root's metrics have the culprit's code and the directory", || {
        let text = agent.get("/metrics").text();
        text.contains("scan_spool")
            && text.contains(spool.path().file_name().unwrap().to_str().unwrap())
    });
    let open = get_as(NOBODY, &agent.address, "/metrics").text();
    assert!(open.contains("kprof_finding{") && open.contains(&culprit.path), "{open}");
    assert!(!open.contains("scan_spool") && !open.contains("object="), "{open}");
    for route in ["report", "profile?format=folded", "episodes", "offenders", "info"] {
        assert_eq!(statuses(&agent.address, &format!("/api/v1/{route}")), [200, 403, 403, 403]);
    }
    for route in ["/", "/healthz", "/readyz"] {
        assert_eq!(get_as(NOBODY, &agent.address, route).status, 200, "{route}");
    }

    let report = ["report", "--agent", &agent.address];
    assert!(stdout(&mut kprof(&report)).contains("scan_spool"));
    let (_directory, as_nobody) = unprivileged();
    let message = refusal(&mut as_nobody(&report), 1);
    assert!(message.contains("use sudo") && message.contains("--allow-group"), "{message}");
}

#[test]
fn the_agent_serves_whoever_ran_sudo_and_the_named_group() {
    let directory = scratch();
    let mut command = with_no_token(directory.path());
    command.args(["--probes", "cpu"]).env("SUDO_UID", BIN.to_string());
    let message = refusal(command.env("KPROF_ALLOW_GROUP", "no-such-group"), 1);
    assert!(message.contains("there is no group"), "{message}");
    let agent = Agent::spawn(command.env("KPROF_ALLOW_GROUP", "daemon"), directory.path());
    assert_eq!(statuses(&agent.address, "/api/v1/info"), [200, 200, 200, 403]);
    assert!(get_as(NOBODY, &agent.address, "/api/v1/info").text().contains("the group daemon"));
    let unselected = r#"kprof_probe_up{probe="lock",mode="off",reason="unselected"}"#;
    wait_until("the probes have metrics", || agent.metric(unselected) == Some(0.0));
    agent.stop();

    let message = refusal(command.env("KPROF_INSECURE_NO_TOKEN", "1").stderr(Stdio::piped()), 2);
    assert!(message.contains("only one"), "{message}");
    let agent = Agent::spawn(command.env_remove("KPROF_ALLOW_GROUP"), directory.path());
    assert_eq!(statuses(&agent.address, "/api/v1/info"), [200; 4]);
}

#[test]
fn the_view_serves_the_same_users_in_every_address_family() {
    let (directory, as_nobody) = unprivileged();
    let (profile, route) = (directory.path().join("profile.kprof"), "/api/v1/profile?format=ui");
    fs::copy(repository("tests/fixtures/profile-v1.kprof"), &profile).unwrap();
    std::os::unix::fs::chown(&profile, Some(NOBODY), None).unwrap();
    let view = |listen: &str| {
        let mut command = kprof(&["view", "--listen", listen]);
        command.arg(&profile).env("SUDO_UID", BIN.to_string());
        command
    };
    for listen in ["127.0.0.1:0", "[::1]:0", "[::ffff:127.0.0.1]:0"] {
        // The agent's variable does not open it.
        let (_server, address) = serve(view(listen).env("KPROF_INSECURE_NO_TOKEN", "1"));
        assert_eq!(statuses(&address, route), [200, 403, 200, 403], "{address}");
    }
    let mut command = as_nobody(&["view", "profile.kprof", "--listen", "0", "--allow-group", "1"]);
    let (_server, address) = serve(command.env_remove("SUDO_UID"));
    assert_eq!(statuses(&address, route), [200, 200, 403, 200]);

    assert!(refusal(&mut view("0.0.0.0:0"), 2).contains("--token-file"));
    fs::write(directory.path().join("token"), TOKEN).unwrap();
    let (_server, address) =
        serve(view("0").arg("--token-file").arg(directory.path().join("token")));
    assert_eq!(statuses(&address, route), [401; 4]);
    let head = format!("GET {route} HTTP/1.0\r\nAuthorization: Bearer {TOKEN}");
    assert_eq!(request(&address, &head).unwrap().status, 200);
}

#[test]
fn the_token_for_scraping_opens_only_metrics_and_follows_its_file() {
    let directory = scratch();
    let [main, scrape] = ["token", "scrape"].map(|name| directory.path().join(name));
    let mut command = agent_command(kprof(&[]), directory.path());
    command.args(["--probes", "cpu"]).env("KPROF_INSECURE_NO_TOKEN", "false");
    assert!(refusal(command.env("KPROF_METRICS_TOKEN_FILE", &main), 2).contains("same token"));

    let agent = Agent::spawn(command.env("KPROF_METRICS_TOKEN_FILE", &scrape), directory.path());
    assert!(agent.log().contains("scrape yet"), "{}", agent.log());
    let scrapes = || ["", "old", "new", TOKEN].map(|it| status_with(&agent, it, "/metrics"));
    assert_eq!(scrapes(), [401, 401, 401, 200]);
    fs::write(&scrape, "old").unwrap();
    assert_eq!(scrapes(), [401, 200, 401, 200]);
    for route in ["report", "profile", "episodes", "offenders", "info"] {
        assert_eq!(status_with(&agent, "old", &format!("/api/v1/{route}")), 401, "{route}");
    }
    fs::write(&scrape, "new").unwrap();
    fs::write(&main, "rotated").unwrap();
    assert_eq!(scrapes(), [401, 401, 200, 401]);
    assert_eq!(status_with(&agent, "rotated", "/api/v1/info"), 200);
    agent.stop();

    // On loopback it also closes the metrics that any local user would get.
    command.env_remove("KPROF_TOKEN_FILE").env_remove("SUDO_UID");
    let agent = Agent::spawn(&mut command, directory.path());
    assert_eq!(statuses(&agent.address, "/metrics"), [200, 401, 401, 401]);
}
