//! Cgroup paths as people paste them.

const MOUNT: &str = "sys/fs/cgroup";
const V1_MOUNTS: [&str; 17] = [
    "unified",
    "systemd",
    "blkio",
    "cpu",
    "cpuacct",
    "cpuset",
    "debug",
    "devices",
    "freezer",
    "hugetlb",
    "memory",
    "misc",
    "net_cls",
    "net_prio",
    "perf_event",
    "pids",
    "rdma",
];

/// The path as the `0::` line of `/proc/PID/cgroup` shows it, from a line of that file or a
/// directory under `/sys/fs/cgroup`.
pub fn normalize(pasted: &str) -> String {
    readings(pasted).swap_remove(0)
}

/// What the text may mean, likeliest first. There are two readings of `/sys/fs/cgroup/memory/a`,
/// since on a v2 host `memory` could be a cgroup.
pub fn readings(pasted: &str) -> Vec<String> {
    let text = unquote(pasted.trim_start_matches('\u{feff}').trim());
    let from_proc = match text.splitn(3, ':').collect::<Vec<_>>()[..] {
        [id, list, path] if id.parse::<u32>().is_ok() && !list.contains('/') => Some(path),
        _ => None,
    };
    let parts = from_proc.unwrap_or(text).split('/').filter(|part| !matches!(*part, "" | "."));
    let parts: Vec<&str> = parts.collect();
    let join = |parts: &[&str]| format!("/{}", parts.join("/"));
    let is_mount = |name: &str| name.split(',').all(|name| V1_MOUNTS.contains(&name));
    let mount: Vec<&str> = MOUNT.split('/').collect();
    match parts.strip_prefix(&mount[..]).filter(|_| from_proc.is_none()) {
        Some(all @ [first, rest @ ..]) if is_mount(first) => vec![join(rest), join(all)],
        Some(rest) => vec![join(rest)],
        None => vec![join(&parts)],
    }
}

fn unquote(text: &str) -> &str {
    let inside = |quote: char| text.strip_prefix(quote)?.strip_suffix(quote);
    ['"', '\'', '`'].into_iter().find_map(inside).map_or(text, str::trim)
}

/// Whether `path` is `ancestor` or lies beneath it.
pub fn is_within(path: &str, ancestor: &str) -> bool {
    let rest = path.strip_prefix(ancestor.trim_end_matches('/'));
    rest.is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
}

/// Up to three of the known paths that `wanted` may have meant, likeliest first.
pub fn near_matches<'a>(wanted: &str, known: impl IntoIterator<Item = &'a str>) -> Vec<&'a str> {
    // Edit distance is quadratic, and the ends are what tell paths apart.
    fn tail(path: &str) -> &str {
        path.char_indices().rev().nth(160).map_or(path, |(at, _)| &path[at..])
    }
    fn leaf(path: &str) -> &str {
        tail(path).rsplit('/').next().unwrap_or_default()
    }
    let likeness = |path: &str| {
        let holds_leaf = leaf(wanted).len() >= 3 && path.contains(leaf(wanted));
        let of_leaves = strsim::normalized_damerau_levenshtein(leaf(wanted), leaf(path));
        let of_leaves = of_leaves.max(if holds_leaf { 0.8 } else { 0.0 });
        let of_paths = strsim::normalized_levenshtein(tail(wanted), tail(path));
        (of_leaves >= 0.6 || of_paths >= 0.75).then_some(of_leaves + of_paths)
    };
    let mut scored: Vec<(f64, &str)> =
        known.into_iter().filter_map(|path| Some((likeness(path)?, path))).collect();
    scored.sort_by(|a, b| b.0.total_cmp(&a.0).then(a.1.cmp(b.1)));
    scored.into_iter().take(3).map(|(_, path)| path).collect()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::super::synthetic::seeded;
    use super::*;

    #[test]
    fn pasted_forms_agree() {
        for pasted in [
            "/a.slice/b:c",
            "a.slice/b:c/",
            " '/a.slice//b:c'\r\n",
            "\u{feff}0::/a.slice/b:c",
            "4:cpu,cpuacct:/a.slice/b:c",
            "1:name=systemd:/a.slice/b:c",
            "/sys/fs/cgroup/a.slice/b:c",
            "sys/fs/cgroup/unified/a.slice/b:c",
            "\"/sys/fs/cgroup/cpu,cpuacct/a.slice/b:c/\"",
        ] {
            assert_eq!(normalize(pasted), "/a.slice/b:c", "{pasted:?}");
        }
        assert_eq!(normalize("/sys/fs/cgroup/"), "/");
        assert_eq!(normalize("/cpu/a"), "/cpu/a");
        assert_eq!(readings("/sys/fs/cgroup/memory/a"), ["/a", "/memory/a"]);
    }

    #[test]
    fn near_matches_forgive_typos_and_missing_parents() {
        let known = ["/system.slice/nginx.service", "/system.slice/cron.service", "/batch"];
        assert_eq!(near_matches("/system.slice/ngnix.service", known)[0], known[0]);
        assert_eq!(near_matches("/nginx", known), [known[0]]);
        assert!(near_matches("/zzz", known).is_empty());
    }

    proptest! {
        #![proptest_config(seeded(256))]

        #[test]
        fn any_text_gives_a_clean_path(text in "(/|0::|sys/fs/cgroup|cpu|\\PC{0,4}){0,8}") {
            let path = normalize(&text);
            prop_assert!(path.starts_with('/') && !path.contains("//"));
            prop_assert!(path == "/" || !path.ends_with('/'));
            prop_assert!(is_within(&path, "/") && is_within(&path, &path));
            prop_assert_eq!(near_matches(&path, [path.as_str()]).len(), 1);
        }
    }
}
