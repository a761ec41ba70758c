//! The `KPROF_*` variables.

use std::process::Command;

use crate::support::*;

fn report(args: &[&str]) -> Command {
    let mut command = kprof(&["report"]);
    command.arg(repository("tests/fixtures/profile-v1.kprof")).args(args);
    command
}

#[test]
fn only_a_mistyped_variable_gets_a_warning() {
    let variables = [
        ("KPROF_FROMAT", "json"),
        ("KPROF_PORT", "tcp://127.0.0.1:7476"),
        ("KPROF_SERVICE_HOST", "127.0.0.1"),
        ("KPROF_TEST_ROUNDS", "1"),
        ("KPROF_RETENTION", "2d"),
    ];
    assert_eq!(
        refusal(report(&[]).envs(variables), 0),
        "kprof: KPROF_FROMAT is no variable of kprof, and is ignored; did you mean KPROF_FORMAT?\n"
    );
}

#[test]
fn every_switch_takes_the_same_words() {
    for (words, is_on) in [(["1", "true", "Yes"], true), (["0", "FALSE", "no"], false)] {
        for word in words {
            let folded = stdout(report(&["--format", "folded"]).env("KPROF_LINES", word));
            assert_eq!(folded.contains("app.c"), is_on, "{word}");
        }
    }
    // With no token an agent refuses this address, once all of its variables are read.
    let agent = || kprof(&["agent", "--listen", "0.0.0.0:0"]);
    for switch in ["ARGUMENTS", "EXACT", "ISOLATED_CPUS", "PROGRAM_STATS", "KUBE_EVENTS"] {
        let variable = format!("KPROF_{switch}");
        for word in ["1", "no", ""] {
            assert!(refusal(agent().env(&variable, word), 2).contains("beyond loopback"));
        }
        let message = refusal(agent().env(&variable, "maybe"), 2);
        assert!(message.contains(&format!("set {variable} to 1, 0")), "{message}");
    }
}

#[test]
fn authorities_that_cannot_be_read_are_not_replaced_by_the_public_ones() {
    let mut command = kprof(&["report", "--agent"]);
    command.arg(format!("https://{}", crate::agent::harness::free_address()));
    let message = refusal(command.env("SSL_CERT_FILE", "/no/such.pem"), 1);
    assert!(message.contains("/no/such.pem") && message.contains("SSL_CERT_FILE"), "{message}");
}
