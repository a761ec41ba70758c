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

fn fixture(name: &str) -> Profile {
    read(&Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures").join(name)).unwrap()
}

#[test]
fn version_1_stays_readable() {
    let (mut first, expected) = (fixture("profile-v1.kprof"), incident());
    let half = first.part(0..2);
    assert_eq!(half.cpu_ns(2), expected.part(0..2).cpu_ns(2));
    assert!(half.measured.values().all(|it| *it == crate::profile::Precision::Estimate));
    (first.counts, first.counts_are_estimates) = (expected.counts.clone(), false);
    assert_eq!(first, expected);
}

/// The figures are those that the release which wrote each file gave for it.
#[test]
fn files_of_every_version_open_whole_with_their_verdicts() {
    for (name, ledger_ns, denials, lock_ns, refused) in [
        ("profile-v1-episodes.kprof", 8_658_838_046, 6924, 6_093_181_619, 3476),
        ("profile-v1-typed.kprof", 2_732_964_010, 2859, 2_402_598_262, 1437),
    ] {
        let opened = fixture(name);
        for profile in [decode(&encoded(&opened)).unwrap(), opened] {
            assert_eq!(profile.blame.iter().map(|it| it.lost_ns).sum::<u64>(), ledger_ns);
            assert_eq!(profile.denials.iter().map(|it| it.events).sum::<u64>(), denials);
            let findings = crate::finding::evaluate(&profile);
            let warnings =
                findings.iter().filter(|it| it.severity > crate::profile::Severity::Info);
            let said = warnings.map(|it| {
                (&*it.id, it.lost_ns, it.particulars.denied, it.particulars.command.clone())
            });
            let expected = [
                ("lock-holder", Some(lock_ns), None, None),
                ("table-full", None, Some(refused), None),
            ];
            assert_eq!(Vec::from_iter(said), expected, "{name}");
        }
    }
}

#[test]
fn version_2_stays_readable() {
    let profile = fixture("profile-v2.kprof");
    let [episode] = &profile.episodes.as_ref().unwrap()[..] else { panic!() };
    let finding = crate::finding::of_whole(episode).unwrap();
    assert_eq!((&*finding.id, finding.lost_ns), ("lock-holder", Some(4_421_661_993)));
    assert!(!finding.particulars.culprit_stack.is_empty() && !profile.counts.is_empty());
}

#[test]
fn episodes_survive_the_trip_with_their_evidence() {
    let mut profile = incident();
    profile.episodes = Some(crate::finding::episodes(&profile).into_owned());
    assert!(!profile.episodes.as_ref().unwrap()[0].evidence.blame.is_empty());
    assert_eq!(decode(&encoded(&profile)).unwrap(), profile);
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
    assert_eq!(refusal(b"\x89KPROF\r\n\x03\0\0\0"), Refusal::Newer(3));
    for (bytes, hint) in [(&b"PERFILE2"[..], "perf"), (b"\x1f\x8b", "pprof"), (b" {}", "JSON")] {
        assert!(refusal(bytes).to_string().contains(hint));
    }
}

#[test]
fn a_table_that_this_version_lacks_is_damage() {
    assert_eq!(refusal(&with_table(77, ["news"])), wire::UNKNOWN_CODE);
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
