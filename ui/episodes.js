// Every episode of the source's time: what goes on, and then the latest first.

import { card, h, picker } from "./dom.js";
import { workloadPicker } from "./explorer.js";
import { sentence, targetOf } from "./findings.js";
import { count, dateTime, duration } from "./format.js";
import { workloadMatcher } from "./names.js";
import { during, isUrgent } from "./profile.js";
import { get, go, link, searchBox } from "./state.js";
import { table } from "./table.js";
import { timeline } from "./timeline.js";

/** @typedef {import("./profile.js").Finding} Finding */

const SEVERITIES = ["info", "warning", "critical"];

/** @param {import("./main.js").Scene} scene */
export function episodes(scene) {
  const { whole, selection } = scene;
  const [{ profile }, { workload, resource }] = [whole, selection];
  const kindOf = (/** @type {Finding} */ it) => it.resource ?? it.table ?? it.id;
  const partiesOf = (/** @type {Finding} */ it) =>
    [it.culprit, it.via, ...it.victims, ...it.chain.map((link) => link.workload)].flatMap(
      (path) => path ?? [],
    );
  const rank = (/** @type {Finding} */ it) => SEVERITIES.indexOf(it.severity);
  const rows = during(whole, profile.episodes)
    .filter((it) => rank(it) >= SEVERITIES.indexOf(get("severity") || "warning"))
    .filter(
      (it) =>
        (!workload || partiesOf(it).includes(workload)) && (!resource || kindOf(it) === resource),
    )
    .sort((a, b) => Number(isUrgent(b)) - Number(isUrgent(a)) || b.start_unix_ns - a.start_unix_ns);
  const found = () => {
    const [search, isWorkload] = [
      get("search").trim().toLowerCase(),
      workloadMatcher(get("search")),
    ];
    const paths = new Set(profile.workloads.filter(isWorkload).map((it) => it.cgroup));
    /** @param {Finding} it */
    const text = (it) =>
      [it.id, it.summary, dateTime(it.start_unix_ns / 1e6), ...partiesOf(it)]
        .join(" ")
        .toLowerCase();
    return rows.filter(
      (it) => text(it).includes(search) || partiesOf(it).some((path) => paths.has(path)),
    );
  };

  const [all, names] = [
    profile.span(),
    (/** @type {string[]} */ paths) => paths.map((it) => profile.nameAt(it)).join(", "),
  ];
  const length = (/** @type {Finding} */ it) => it.end_unix_ns - it.start_unix_ns;
  /** @type {import("./table.js").Column<Finding>[]} */
  const columns = [
    {
      title: "Began",
      isText: true,
      order: (it) => it.start_unix_ns,
      cell: (it) =>
        link({ range: null, ...targetOf(it, all) }, {}, dateTime(it.start_unix_ns / 1e6)),
    },
    {
      title: "Lasted",
      order: length,
      cell: (it) => (isUrgent(it) ? h("b", {}, "goes on") : duration(length(it))),
    },
    { title: "Severity", isText: true, order: (it) => -rank(it), cell: (it) => it.severity },
    { title: "Resource", isText: true, order: kindOf, cell: kindOf },
    {
      title: "Culprit",
      isText: true,
      cell: (it) => (it.culprit ? names([it.culprit]) : "unknown"),
    },
    { title: "Victims", isText: true, cell: (it) => names(it.victims) },
    {
      title: "What happened",
      isText: true,
      cell: (it) => h("span", { class: "sentence" }, sentence(it)),
    },
  ];
  /** @type {[string, string][]} */
  const kinds = [...new Set(profile.episodes.map(kindOf))].sort().map((it) => [it, it]);
  /** @type {[string, string][]} */
  const severities = [
    ["critical", "Critical"],
    ["", "Warning or worse"],
    ["info", "Any"],
  ];
  return [
    h("h1", {}, `${count(rows.length)} episode${rows.length === 1 ? "" : "s"}`),
    h(
      "div",
      { class: "toolbar" },
      workloadPicker("Workload", [profile], "workload", "All workloads"),
      picker("Resource", [["", "All resources"], ...kinds], resource, (resource) =>
        go({ resource }),
      ),
      picker("Severity", severities, get("severity"), (severity) => go({ severity })),
      searchBox("Search episodes"),
    ),
    timeline({ ...scene, selection: { ...selection, resource: "" } }, { isCompact: true }),
    card(
      "Episodes",
      profile.report.dropped.episodes
        ? "There were too many: the least are left out."
        : "Choose a time to see its code.",
      table(columns, found, {
        name: "Episodes",
        page: 50,
        none: "No episode matches.",
        isSearched: true,
      }),
    ),
  ];
}
