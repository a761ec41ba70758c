// Workloads' names: shown so that what tells them apart stays in sight, and searched as people paste them.

import { h } from "./dom.js";

/** @typedef {import("./profile.js").Profile} Profile */

/** A shorter name is left whole. */
const LONG = 22;
/** A pod's UID, as either cgroup driver spells it, or a container's id. */
const ID = /[0-9a-f]{8}([-_][0-9a-f]{4}){3}[-_][0-9a-f]{12}|[0-9a-f]{12,}/g;
/** @type {WeakMap<Profile, Map<string, number>>} */
const known = new WeakMap();

/** For each name, where the word begins in which it first differs from all others. @param {Profile} profile */
function differences(profile) {
  const names = [...new Set(profile.workloads.map((it) => it.name))].sort();
  /** @type {(name: string, other?: string) => number} */
  const shared = (name, other = "") => {
    let length = 0;
    while (length < name.length && name[length] === other[length]) length++;
    return name.slice(0, length).search(/[^-/._]*$/);
  };
  return new Map(
    names.map((name, at) => [
      name,
      Math.max(shared(name, names[at - 1]), shared(name, names[at + 1])),
    ]),
  );
}

/**
 * Where there is no room, it is the start that a name shares with others that gives way.
 * @param {Profile} profile
 * @param {number} id
 */
export function nameTag(profile, id) {
  const name = profile.nameOf(id);
  if (!known.has(profile)) known.set(profile, differences(profile));
  const cut = name.length > LONG ? (known.get(profile)?.get(name) ?? 0) : 0;
  return h(
    "span",
    { class: "name", title: name },
    cut > 0 && h("span", { class: "shared" }, name.slice(0, cut)),
    h("span", {}, name.slice(cut)),
  );
}

/**
 * An id matches only from its start, or `db` would be found in most.
 * @param {string} search
 * @returns {(workload: import("./profile.js").Workload) => boolean}
 */
export function workloadMatcher(search) {
  const pasted =
    /^(\d+:[^:/]*:|[a-z-]+:\/\/|\/?sys\/fs\/cgroup(\/(unified|systemd|cpu[a-z,]*|memory|pids|blkio)(?=\/))?)/;
  const words = search
    .toLowerCase()
    .split(/\s+/)
    .map((word) =>
      word
        .replace(/^["']|["']$/g, "")
        .replace(pasted, "")
        .replace(/(.)\/$/, "$1"),
    );
  return ({ name, cgroup, namespace, pod, container, container_id }) => {
    const text = [name, cgroup, namespace, pod, container, container_id].join(" ").toLowerCase();
    const withoutIds = text.replace(ID, " ");
    const ids = text.match(ID) ?? [];
    /** @param {string} word */
    const holds = (word) =>
      withoutIds.includes(word) ||
      (word.length >= 12 && text.includes(word)) ||
      (word.length >= 4 && ids.some((id) => id.startsWith(word)));
    return words.every(holds);
  };
}
