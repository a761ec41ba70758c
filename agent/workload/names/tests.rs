use std::fs;

use super::*;
use crate::workload::shape::Delegation;

const UID: &str = "01234567-89ab-4def-8123-456789abcdef";

fn id(digit: char) -> String {
    digit.to_string().repeat(64)
}

fn put(root: &Path, path: &str, content: &str) {
    fs::create_dir_all(root.join(path).parent().unwrap()).unwrap();
    fs::write(root.join(path), content).unwrap();
}

fn load(root: &Path) -> Names {
    let names = Names::with_sources(root.to_owned(), None);
    while names.shared.lock().sources_loading > 0 {
        names.ready();
    }
    names
}

fn named(names: &Names, cgroup: &str) -> Identity {
    names.enrich(Place::of(cgroup, &[], Delegation::by_name(cgroup)))
}

fn rootless(names: &Names, uid: u32, digit: char) -> String {
    named(names, &format!("/user@{uid}.service/{}", id(digit))).name
}

#[test]
fn pods_are_named_by_the_kubelets_logs() {
    let root = tempfile::tempdir().unwrap();
    put(root.path(), &format!("var/log/pods/shop_web-0_{UID}/app/0.log"), "");
    put(root.path(), &format!("var/log/containers/web-0_shop_my-app-{}.log", id('a')), "");
    let names = load(root.path());
    let app = named(&names, &format!("/kubepods/pod{UID}/{}", id('a')));
    assert_eq!(app.name, "shop/web-0/my-app");
    assert_eq!(
        [app.namespace, app.pod, app.container].map(Option::unwrap),
        ["shop", "web-0", "my-app"]
    );
    assert_eq!(named(&names, &format!("/kubepods/pod{UID}")).name, "shop/web-0");
    let sandbox = named(&names, &format!("/kubepods/pod{UID}/{}", id('b')));
    assert_eq!((sandbox.name.as_str(), sandbox.container), ("shop/web-0/bbbbbbbbbbbb", None));

    let forged = named(&names, &format!("/docker/{}/kubepods/pod{UID}/{}", id('c'), id('a')));
    assert_eq!((forged.name.as_str(), forged.pod), ("cccccccccccc > aaaaaaaaaaaa", None));
    let inner = named(&names, &format!("/kubepods/pod{UID}/{}/docker/{}", id('a'), id('c')));
    assert_eq!(
        (inner.name.as_str(), inner.container_id),
        ("shop/web-0/my-app > cccccccccccc", Some(id('a')))
    );
}

#[test]
fn docker_and_podman_name_their_containers_and_bad_state_leaves_the_id() {
    let root = tempfile::tempdir().unwrap();
    let root = root.path();
    let config = |digit| format!("srv/docker/containers/{}/config.v2.json", id(digit));
    put(root, "etc/docker/daemon.json", r#"{"data-root": "/srv/docker"}"#);
    put(root, &config('a'), r#"{"ID": "a", "Name": "/redis"}"#);
    put(root, &config('b'), r#"{"Name": "/cut sho"#);
    put(root, &config('c'), "");
    fs::remove_file(root.join(config('c'))).unwrap();
    std::process::Command::new("mkfifo").arg(root.join(config('c'))).status().unwrap();
    put(root, "etc/passwd", "dev:x:1000:1000::/home/dev:/bin/sh\n");
    put(root, "run/user/1000/bus", "");
    put(
        root,
        "home/dev/.local/share/containers/storage/overlay-containers/containers.json",
        &format!(r#"[{{"id": "{}", "names": ["blog"]}}]"#, id('d')),
    );
    let names = load(root);
    let found = ['a', 'b', 'c', 'd'].map(|digit| named(&names, &format!("/x/{}", id(digit))).name);
    assert_eq!(found, ["redis", "bbbbbbbbbbbb", "cccccccccccc", "dddddddddddd"]);
    assert_eq!(
        [(1000, 'd'), (1001, 'd'), (1000, 'a')].map(|(uid, digit)| rootless(&names, uid, digit)),
        [
            "user@1000.service > blog",
            "user@1001.service > dddddddddddd",
            "user@1000.service > aaaaaaaaaaaa"
        ]
    );
}

#[test]
fn a_name_that_comes_late_is_found_and_outlives_its_source() {
    let root = tempfile::tempdir().unwrap();
    let names = load(root.path());
    let await_name = |digit, name: &str| {
        put(root.path(), &format!("var/log/containers/p_n_{name}-{}.log", id(digit)), "");
        let started = Instant::now();
        while named(&names, &format!("/x/{}", id(digit))).container.as_deref() != Some(name) {
            assert!(started.elapsed() < Duration::from_secs(30));
            std::thread::sleep(Duration::from_millis(20));
        }
    };
    await_name('a', "first");
    fs::remove_dir_all(root.path().join("var")).unwrap();
    await_name('b', "second");
    assert_eq!(named(&names, &format!("/x/{}", id('a'))).name, "n/p/first");
}

#[test]
fn a_log_name_that_was_cut_still_names_its_container() {
    let root = tempfile::tempdir().unwrap();
    let pod = "p".repeat(200);
    let whole = format!("{pod}_shop_app-{}", id('a'));
    put(root.path(), &format!("var/log/containers/{}.log", &whole[..251]), "");
    let names = load(root.path());
    assert_eq!(named(&names, &format!("/x/{}", id('a'))).name, format!("shop/{pod}/app"));
}

#[test]
fn docker_is_found_wherever_it_keeps_its_data() {
    let root = tempfile::tempdir().unwrap();
    let root = root.path();
    put(root, "run/docker.pid", "7");
    put(root, "proc/7/cmdline", "dockerd\0-H\0fd://\0--data-root=/mnt/d\0");
    put(root, "etc/passwd", "dev:x:1000:1000::/home/dev:/bin/sh\n");
    put(root, "run/user/1000/bus", "");
    put(root, "home/dev/.config/docker/daemon.json", r#"{"data-root": "/mnt/dev"}"#);
    let stores = [
        ('a', "mnt/d"),
        ('b', "mnt/d/100000.100000"),
        ('c', "mnt/dev"),
        ('d', "var/snap/docker/common/var-lib-docker"),
    ];
    for (digit, store) in stores {
        put(
            root,
            &format!("{store}/containers/{}/config.v2.json", id(digit)),
            &format!(r#"{{"Name": "/{digit}"}}"#),
        );
    }
    let names = load(root);
    assert_eq!(
        stores.map(|(digit, _)| named(&names, &format!("/x/{}", id(digit))).name),
        ["a", "b", "cccccccccccc", "d"]
    );
    assert_eq!(rootless(&names, 1000, 'c'), "user@1000.service > c");
}
