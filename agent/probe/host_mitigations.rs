//! The host's speculation mitigations, as the kernel spells them.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

/// The rest of the command line may hold secrets, and a profile gets passed around.
const PARAMETERS: [&str; 34] = [
    "mitigations",
    "pti",
    "nopti",
    "kpti",
    "nospectre_v1",
    "nospectre_v2",
    "nospectre_bhb",
    "spectre_v2",
    "spectre_v2_user",
    "spectre_bhi",
    "spec_store_bypass_disable",
    "nospec_store_bypass_disable",
    "ssbd",
    "spec_rstack_overflow",
    "retbleed",
    "l1tf",
    "l1d_flush",
    "mds",
    "tsx",
    "tsx_async_abort",
    "mmio_stale_data",
    "srbds",
    "gather_data_sampling",
    "reg_file_data_sampling",
    "indirect_target_selection",
    "tsa",
    "vmscape",
    "nosmt",
    "noibrs",
    "noibpb",
    "nopcid",
    "no_stf_barrier",
    "kvm.nx_huge_pages",
    "kvm_intel.vmentry_l1d_flush",
];

/// `vulnerability.NAME`, `cmdline`, `smt.active`, `smt.control`, and `debugfs.NAME` for the
/// switches of older vendor kernels. What cannot be read is absent.
pub fn facts() -> BTreeMap<String, String> {
    facts_under(Path::new("/"))
}

fn facts_under(root: &Path) -> BTreeMap<String, String> {
    let read = |path: &Path| Some(fs::read_to_string(path).ok()?.trim().to_owned());
    let cpu = root.join("sys/devices/system/cpu");
    let mut files = Vec::new();
    for entry in fs::read_dir(cpu.join("vulnerabilities")).into_iter().flatten().flatten() {
        files.push((format!("vulnerability.{}", entry.file_name().display()), entry.path()));
    }
    for name in ["active", "control"] {
        files.push((format!("smt.{name}"), cpu.join("smt").join(name)));
    }
    for name in ["pti", "ibrs", "ibpb", "retp", "ssbd"] {
        let key = format!("debugfs.{name}");
        files.push((key.clone(), root.join(format!("proc/sys/kernel/{name}_enabled"))));
        files.push((key, root.join(format!("sys/kernel/debug/x86/{name}_enabled"))));
    }
    let mut facts: BTreeMap<String, String> =
        files.into_iter().filter_map(|(key, path)| Some((key, read(&path)?))).collect();
    if let Some(line) = read(&root.join("proc/cmdline")) {
        // What follows `--` is for init.
        let words = line.split_whitespace().take_while(|&word| word != "--").filter(|word| {
            let name = word.split('=').next().unwrap_or_default();
            PARAMETERS.contains(&name.replace('-', "_").as_str())
        });
        facts.insert("cmdline".into(), words.collect::<Vec<_>>().join(" "));
    }
    facts
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_mitigation_settings_are_kept() {
        let root = tempfile::tempdir().unwrap();
        for (path, text) in [
            ("proc/cmdline", "root=/dev/sda token=x nopti spectre-v2_user=on -- mitigations=off\n"),
            ("sys/devices/system/cpu/vulnerabilities/meltdown", "Mitigation: PTI\n"),
            ("sys/devices/system/cpu/smt/active", "1\n"),
            ("sys/kernel/debug/x86/ibrs_enabled", "1\n"),
        ] {
            let path = root.path().join(path);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, text).unwrap();
        }
        let expected = [
            ("cmdline", "nopti spectre-v2_user=on"),
            ("debugfs.ibrs", "1"),
            ("smt.active", "1"),
            ("vulnerability.meltdown", "Mitigation: PTI"),
        ];
        assert_eq!(facts_under(root.path()), expected.map(|(k, v)| (k.into(), v.into())).into());
    }
}
