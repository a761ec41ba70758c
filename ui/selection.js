// What is selected, read once from the URL. Every screen takes its data through this, and every export
// sends it to `agent/export/selection.rs`.

import { NOBODY } from "./profile.js";
import { get, shown } from "./state.js";

/** @typedef {import("./profile.js").Profile} Profile */
/** @typedef {import("./source.js").Info} Info */
/** @typedef {ReturnType<typeof readSelection>} Selection */

/** How the URL names a culprit that is not known. */
export const UNKNOWN_CULPRIT = "?";
const TABS = ["overview", "blame", "workloads", "stacks", "compare", "episodes", "limits"];
const USUAL_LENGTH = 300;

/** A screen's selection has only what that screen can show. @param {Info | undefined} info */
export function readSelection(info) {
  const isPair = info?.mode !== "agent" && info?.files?.length === 2;
  const tab = TABS.includes(get("tab")) ? get("tab") : isPair ? "compare" : "overview";
  /** @type {(key: import("./state.js").Key, ...tabs: string[]) => string} */
  const on = (key, ...tabs) => (tabs.includes(tab) ? get(key) : "");
  const isLive = !(Number(get("from")) && Number(get("to")));
  const length = isLive
    ? Number(get("last")) || USUAL_LENGTH
    : Number(get("to")) - Number(get("from"));
  // The agent's clock counts, since the browser's may differ.
  const to = isLive ? Math.ceil(info?.newest_unix ?? Date.now() / 1000) : Number(get("to"));
  const table = on("table", "blame");
  const range = /^\d+-\d+$/.test(get("range")) ? get("range") : "";
  const [start, end] = range ? range.split("-").map((ms) => Number(ms) / 1000) : [to - length, to];
  const seconds = Math.ceil(end - start);
  return {
    tab,
    isLive,
    from: to - length,
    to,
    /** Of the range if there is one, and else the same as `from` and `to`. */
    start,
    end,
    /** A baseline never overlaps what it is held against. */
    earlier: Number(get("earlier")) > 0 ? Math.max(Number(get("earlier")), seconds) : 0,
    file: isPair ? (get("file") === "0" && tab !== "compare" ? 0 : 1) : 0,
    range,
    view: tab === "blame" ? (table ? "denied" : "wait") : on("view", "stacks", "compare") || "cpu",
    workload: on("workload", "stacks", "compare", "episodes"),
    below: Boolean(get("below")),
    versus: on("versus", "compare"),
    victims: on("victim", "blame").split("\n").filter(Boolean),
    culprit: on("culprit", "blame"),
    resource: table ? "" : on("resource", "overview", "blame", "episodes"),
    table,
    invert: Boolean(on("invert", "stacks", "compare")),
    function: on("function", "stacks", "compare"),
  };
}

/**
 * @param {string} path
 * @param {string} ancestor
 */
export function isWithin(path, ancestor) {
  return `${path}/`.startsWith(`${ancestor.replace(/\/$/, "")}/`);
}

/**
 * Whether a workload is `cgroup`, or with `below` lies beneath it. With no cgroup, all are.
 * @param {Profile} profile
 * @param {string} cgroup
 * @param {boolean} below
 */
export function members(profile, cgroup, below) {
  const inside = profile.workloads.map(
    (it) => !cgroup || (below ? isWithin(it.cgroup, cgroup) : it.cgroup === cgroup),
  );
  return (/** @type {number} */ id) => Boolean(inside[id]);
}

/**
 * Whether a victim's loss to a culprit is selected. With a culprit alone, its own loss is not.
 * @param {Profile} profile
 * @param {Selection} selection
 * @returns {(victim: number, culprit: number, resource?: string) => boolean}
 */
export function lineFilter(profile, { victims, culprit, resource }) {
  const victimIds = victims.map((path) => profile.ids.get(path));
  const culpritId = culprit === UNKNOWN_CULPRIT ? NOBODY : profile.ids.get(culprit);
  return (one, other, name = resource) =>
    (victims.length ? victimIds.includes(one) : one !== culpritId || one === NOBODY) &&
    (!culprit || other === culpritId) &&
    (!resource || name === resource);
}

/**
 * @param {import("./profile.js").Finding} finding
 * @param {Selection} selection
 */
export function isSelected(finding, { victims, culprit, resource, table }) {
  return (
    (!victims.length || victims.some((it) => finding.victims.includes(it))) &&
    (!culprit || (finding.culprit ?? UNKNOWN_CULPRIT) === culprit) &&
    (!resource || finding.resource === resource) &&
    (!table || finding.table === table)
  );
}

/** Such as `wait, shop, to batch, lock`. @param {import("./main.js").Scene} scene */
export function subject({ selection, span: { profile } }) {
  const { tab, view, workload, below, versus, victims, culprit, resource, table } = selection;
  const zoom = shown.get("zoom")?.split("\n") ?? [];
  const words = [
    tab === "compare" && "diff",
    view,
    workload && profile.nameAt(workload) + (below ? " and below" : ""),
    versus && `against ${profile.nameAt(versus)}`,
    ...victims.map((it) => profile.nameAt(it)),
    culprit && `to ${culprit === UNKNOWN_CULPRIT ? "unknown" : profile.nameAt(culprit)}`,
    resource,
    table,
    zoom.find((it) => it.startsWith("w:"))?.slice(2),
    (zoom.at(-1) || selection.function).slice(2),
  ];
  return [...new Set(words)].filter(Boolean).join(", ");
}

/**
 * The parameters for a profile's time.
 * @param {Selection} selection
 * @param {Info} info
 * @returns {Record<string, string>}
 */
export function sourceQuery({ from, to, file }, info) {
  return info.mode === "agent" ? { from: String(from), to: String(to) } : { file: String(file) };
}

/**
 * All parameters of an export of what is on screen.
 * @param {Selection} selection
 * @param {Info} info
 * @param {string} format
 * @returns {Record<string, string>}
 */
export function exportQuery(selection, info, format) {
  const { tab, range, view, workload, victims, culprit, resource, table, versus } = selection;
  const isDiff = tab === "compare";
  const flag = (/** @type {unknown} */ isOn) => (isOn ? "1" : "");
  const source = sourceQuery(selection, info);
  // A page keeps its baseline, unless a range of that very file is what it shows.
  const isPage = format === "html" && (selection.file === 1 || !range);
  if ((isDiff || isPage) && info.files?.length === 2) delete source.file;
  if ((isDiff || isPage) && info.mode === "agent" && selection.earlier)
    source.earlier = String(selection.earlier);
  const time = { ...source, format, range, compare: flag(isDiff), versus };
  const parties = {
    cgroup: workload,
    own: flag(workload && !selection.below),
    victim: victims.join("\n"),
    culprit,
  };
  if (format === "html") {
    const state = new URLSearchParams(location.hash.slice(1));
    ["last", "from", "to", "earlier"].forEach((key) => state.delete(key));
    if (source.file) state.delete("file");
    state.set("tab", tab);
    return { ...time, ...parties, state: String(state) };
  }
  const shape = {
    invert: flag(selection.invert && !selection.function),
    function: selection.function.slice(2),
    // On the blame screen it is the victims' side that is exported.
    zoom: shown.get("zoom") ?? "",
    callees: (selection.function && shown.get("zoom2")) || "",
  };
  return { ...time, view, ...parties, resource, table, ...shape };
}
