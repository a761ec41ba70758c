use proptest::prelude::*;

use super::wire::Table;
use super::*;
use crate::profile::synthetic::{any_profile, hostile, incident, seeded, weights};

fn encoded(profile: &Profile) -> Vec<u8> {
    let mut bytes = Vec::new();
    encode(profile, &mut bytes).unwrap();
    bytes
}

fn refusal(bytes: &[u8]) -> Refusal {
    decode(bytes).unwrap_err().downcast().unwrap()
}

/// The incident's file, with one table replaced or added.
fn with_table<T: serde::Serialize>(table: u32, rows: impl IntoIterator<Item = T>) -> Vec<u8> {
    let mut body = pack::tables(&incident()).unwrap();
    pack::append(&mut body, table, rows).unwrap();
    seal(&body).unwrap()
}

proptest! {
    #![proptest_config(seeded(256))]

    #[test]
    fn a_profile_survives_the_trip(profile in any_profile()) {
        prop_assert_eq!(decode(&encoded(&profile)).unwrap(), profile);
    }

    #[test]
    fn damage_behind_a_good_checksum_breaks_nothing_downstream(
        edits in prop::collection::vec(any::<(prop::sample::Index, u8)>(), 1..4),
    ) {
        let mut body = pack::tables(&incident()).unwrap();
        edits.iter().for_each(|(at, byte)| *at.get_mut(&mut body) = *byte);
        if let Ok(profile) = decode(&seal(&body).unwrap()) {
            let coarse = reduce::fit(profile.clone(), SizeLimit { slices: 1, ..SizeLimit::NONE });
            prop_assert_eq!(weights(&coarse), weights(&profile));
            crate::export::write_every_format(&profile);
        }
    }
}

#[test]
fn version_1_stays_readable() {
    let fixture = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/profile-v1.kprof");
    assert_eq!(read(&fixture).unwrap(), incident());
}

#[test]
fn every_cut_is_truncation_and_every_flipped_bit_is_noticed() {
    let bytes = encoded(&hostile());
    assert_eq!(decode(&bytes).unwrap(), hostile());
    for at in 1..bytes.len() {
        assert_eq!(refusal(&bytes[..at]), Refusal::Truncated);
        let mut flipped = bytes.clone();
        flipped[at] ^= 1 << (at % 8);
        let refusal = refusal(&flipped);
        assert!(at < HEADER_BYTES || matches!(refusal, Refusal::Corrupt(_)));
    }
}

#[test]
fn other_files_are_named_for_what_they_are() {
    assert_eq!(refusal(b""), Refusal::Empty);
    assert_eq!(refusal(b"\x89KPROF\r\n\x02\0\0\0"), Refusal::Newer(2));
    for (bytes, hint) in [(&b"PERFILE2"[..], "perf"), (b"\x1f\x8b", "pprof"), (b" {}", "JSON")] {
        assert!(refusal(bytes).to_string().contains(hint));
    }
}

#[test]
fn a_table_from_a_later_release_is_passed_over() {
    assert_eq!(decode(&with_table(77, ["news"])).unwrap(), incident());
}

#[test]
fn bombs_are_refused_before_they_are_built() {
    let many = with_table(Table::Workloads as u32, std::iter::repeat_n(0u8, 3_000_000));
    assert!(matches!(refusal(&many), Refusal::PastLimit(_)));
    let deep = with_table(Table::Stacks as u32, [vec![0u32; MAX_DEPTH + 1]]);
    assert!(matches!(refusal(&deep), Refusal::PastLimit(_)));
    let mut lying = seal(&vec![0; 1 << 20]).unwrap();
    lying[16..20].copy_from_slice(&100u32.to_le_bytes());
    assert!(matches!(refusal(&lying), Refusal::Corrupt(_)));
    lying[16..20].copy_from_slice(&u32::MAX.to_le_bytes());
    assert_eq!(refusal(&lying), TOO_MANY_BYTES);
}

#[test]
fn what_is_written_is_always_within_the_limits() {
    let mut profile = incident();
    profile.stacks[0] = vec![0; MAX_DEPTH + 5];
    profile.frames[0].name = "é".repeat(MAX_NAME_BYTES).into();
    let read_back = decode(&encoded(&profile)).unwrap();
    assert_eq!(read_back.stacks[0].len(), MAX_DEPTH);
    assert_eq!(read_back.frames[0].name.len(), MAX_NAME_BYTES);
}
