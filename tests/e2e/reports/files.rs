//! Profile files, good and bad. None of this needs BPF.

use std::fs;
use std::process::Stdio;

use super::*;

fn fixture() -> PathBuf {
    repository("tests/fixtures/profile-v1.kprof")
}

/// A file with a sound header and checksum around any body.
fn sealed(body: &[u8], stated_length: u32) -> Vec<u8> {
    let frame = zstd::bulk::compress(body, 1).unwrap();
    let mut crc = flate2::Crc::new();
    crc.update(&frame);
    let fields = [1, frame.len() as u32, stated_length, crc.sum()].map(u32::to_le_bytes);
    [b"\x89KPROF\r\n", fields.as_flattened(), &frame].concat()
}

#[test]
fn each_bad_file_gets_its_own_message_and_spares_the_output() {
    let directory = scratch();
    let good = fs::read(fixture()).unwrap();
    let edited = |at: usize, byte: u8| [&good[..at], &[byte], &good[at + 1..]].concat();
    let files = [
        (vec![], "empty"),
        (good[..good.len() / 2].to_vec(), "truncated"),
        (edited(100, !good[100]), "corrupt"),
        (edited(8, 3), "newer kprof"),
        (report(&fixture(), &["--format", "json"]).into_bytes(), "JSON report"),
    ];
    let output = directory.path().join("out");
    fs::write(&output, "precious").unwrap();
    let refuse = |input: &Path, expected: &str| {
        let message = refusal(kprof(&["report", "-o"]).arg(&output).arg(input), 1);
        assert!(message.contains(expected) && message.lines().count() == 1, "{message}");
    };
    for (bytes, expected) in files {
        fs::write(directory.path().join("input"), bytes).unwrap();
        refuse(&directory.path().join("input"), expected);
    }
    refuse(directory.path(), "directory");
    refuse(&directory.path().join("absent"), "no such file");
    refuse(Path::new("/dev/zero"), "not a kprof profile");
    assert_eq!(fs::read_to_string(&output).unwrap(), "precious");

    fs::write(&output, &good).unwrap();
    assert!(refusal(kprof(&["report", "-o"]).args([&output, &output]), 2).contains("itself"));
    assert!(
        refusal(kprof(&["report", "--cgroup", "/shop/apl"]).arg(&output), 1).contains("/shop/api")
    );
    assert!(
        refusal(kprof(&["view", "--listen", "nonsense"]).arg(&output), 2).contains("HOST:PORT")
    );
}

#[test]
fn bombs_are_refused_within_512_mib() {
    let table = |table: u8, rows: u32| {
        let heading = postcard::to_stdvec(&(table, rows, rows)).unwrap();
        let body = [heading, vec![0; rows as usize]].concat();
        sealed(&body, body.len() as u32)
    };
    let zeros = vec![0; 600 << 20];
    let bombs = [
        (sealed(&zeros, 600 << 20), "too large"),
        (sealed(&zeros, 200 << 20), "corrupt"),
        // Empty stacks take one byte each in the file, and dozens in memory.
        (table(6, 200_000_000), "the limit is"),
        (table(6, 15_000_000), "memory at hand"),
    ];
    let directory = scratch();
    let file = directory.path().join("bomb");
    for (bytes, expected) in bombs {
        fs::write(&file, bytes).unwrap();
        let mut capped = Command::new("prlimit");
        let message = refusal(capped.args(["--as=536870912", KPROF, "report"]).arg(&file), 1);
        assert!(message.contains(expected), "{message}");
    }
}

#[test]
fn a_report_needs_no_privileges_and_survives_a_closed_pipe() {
    let mut command = Command::new("setpriv");
    command.args(["--bounding-set=-all", "--inh-caps=-all", KPROF, "report"]).arg(fixture());
    assert!(stdout(&mut command).contains("indexer"));

    for format in ["text", "json", "folded", "pprof", "svg", "html"] {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        let mut command = kprof(&["report", "--format", format]);
        command.arg(fixture()).stdout(Stdio::from(writer));
        assert_eq!(refusal(&mut command, 0), "", "{format}");
    }
}
