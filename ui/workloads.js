// Every workload, with what it used and what it lost.

import { card, h, unknown } from "./dom.js";
import { count, duration, percent, printable } from "./format.js";
import { nameTag, workloadMatcher } from "./names.js";
import { ledger, shares } from "./profile.js";
import { RESOURCES, inWords } from "./resources.js";
import { get, link, searchBox } from "./state.js";
import { bar, table } from "./table.js";
import { timeline } from "./timeline.js";

/** @typedef {import("./profile.js").Workload & {id: number}} Row */
/** @typedef {import("./profile.js").Blame} Blame */
/** @typedef {import("./table.js").Column<Row>} Column */

/** @param {import("./main.js").Scene} scene */
export function workloads(scene) {
  const { span } = scene;
  const { profile, durationNs } = span;
  const estimates = profile.report.estimated_counters;
  /** @param {(line: Blame) => string | number | false} keyOf */
  const sums = (keyOf) => new Map(ledger(span, keyOf).map((it) => [keyOf(it), it]));
  const losses = sums((it) => `${it.victim} ${it.resource}`);
  const lost = sums((it) => it.victim);
  const caused = sums((it) => it.culprit !== it.victim && it.culprit);
  const resources = [...RESOURCES.keys()];
  const lossy = new Set(ledger(span, (it) => it.resource).map((it) => it.resource));
  const isAnyMeasured = resources.some((resource) => profile.measures(resource));

  /** @type {(title: string, hint: string, value: (row: Row) => number | null, show: (value: number, row: Row) => import("./dom.js").Child) => Column} */
  const figure = (title, hint, value, show) => ({
    title,
    hint,
    order: value,
    cell: (row) => {
      const known = value(row);
      if (known === null)
        return unknown(
          row.selected
            ? `its probe was off or saw nothing${span.isWhole ? "" : ", or this page cannot tell it for a range"}`
            : "outside the recording's targets",
        );
      return known === 0 ? h("span", { class: "zero" }, "0") : show(known, row);
    },
  });
  /** @type {(sum: Blame | undefined, kind: string, target: import("./state.js").Changes) => HTMLElement} */
  const time = (sum, kind, target) => {
    const [ns, mark] = [sum?.lost ?? 0, sum?.inferred ? "~" : ""];
    return link(
      { tab: "blame", ...target },
      {},
      bar(mark + duration(ns), ns / span.durationNs, kind),
    );
  };
  const about = (/** @type {string} */ counter) =>
    estimates.includes(counter) || !span.isWhole ? "~" : "";
  /** @type {(title: string, hint: string, counter: string, view: string) => Column} */
  const rate = (title, hint, counter, view) => {
    const inSpan = shares(span, view);
    /** @param {Row} row */
    const total = ({ counters, id }) =>
      typeof counters[counter] === "number" ? counters[counter] * inSpan[id] : null;
    return figure(
      title,
      hint,
      total,
      (total) => about(counter) + count((total * 1e9) / durationNs),
    );
  };
  const ranInSpan = shares(span, "cpu");
  const ranInAll = (/** @type {Row} */ row) => (row.cpu_user_ns ?? 0) + (row.cpu_kernel_ns ?? 0);
  const cpu = (/** @type {Row} */ row) =>
    row.cpu_user_ns === null ? null : ranInAll(row) * ranInSpan[row.id];
  /** Of one outside a narrowed page's workloads, only a part is known. @param {Row} row */
  const isPartial = (row) => profile.isNarrowed && !row.selected;

  /** The one-file page has these only for all of its time. @param {(row: Row) => number | null} value */
  const ofWhole = (value) => (span.isWhole ? value : () => null);

  /** @type {Column[]} */
  const columns = [
    {
      title: "Workload",
      isText: true,
      order: (row) => row.name,
      cell: (row) => nameCell(profile, row),
    },
    figure("CPU used", "Share of one core", cpu, (ns) =>
      bar(about("cpu_user_ns") + percent(ns / durationNs), ns / durationNs, "user"),
    ),
    figure(
      "In kernel",
      "Share of its CPU time",
      ofWhole((row) => row.cpu_kernel_ns && row.cpu_kernel_ns / ranInAll(row)),
      percent,
    ),
    figure(
      "Caused",
      "Time that others lost to it",
      (row) => (isPartial(row) ? null : (caused.get(row.id)?.lost ?? (isAnyMeasured ? 0 : null))),
      (_, row) => time(caused.get(row.id), "grew", { culprit: row.cgroup }),
    ),
    figure(
      "Lost",
      "Time that it lost, in all",
      (row) =>
        isPartial(row)
          ? null
          : (lost.get(row.id)?.lost ?? (isAnyMeasured && row.selected ? 0 : null)),
      (_, row) => time(lost.get(row.id), "grew", { victim: row.cgroup }),
    ),
    ...resources
      .filter((resource) => lossy.has(resource))
      .map((resource) =>
        figure(
          `on ${resource}`,
          `Time lost: ${inWords(resource)}`,
          (row) =>
            isPartial(row)
              ? null
              : (losses.get(`${row.id} ${resource}`)?.lost ??
                (row.lost_ns[resource] === null ? null : 0)),
          (_, row) =>
            time(losses.get(`${row.id} ${resource}`), resource, { victim: row.cgroup, resource }),
        ),
      ),
    rate("fadvise/s", "Calls of posix_fadvise", "fadvise_calls", "fadvise"),
    rate(
      "Neg. dentries/s",
      "Look-ups of missing files that left an entry behind",
      "negative_dentries",
      "dentry",
    ),
    figure(
      "Branch miss",
      "Share of branches mispredicted",
      ofWhole((row) => row.branch_miss_rate),
      (share) => `${about("branch-misses")}${(share * 100).toFixed(2)}%`,
    ),
    figure(
      "IPC",
      "Instructions per cycle",
      ofWhole((row) => row.ipc),
      (ipc) => about("cycles") + ipc.toFixed(2),
    ),
    {
      title: "Mitigations",
      isText: true,
      hint: "Settings seen on its threads",
      order: mitigations,
      cell: (row) => mitigations(row) ?? unknown("no thread of it was inspected"),
    },
    figure(
      "Full stacks",
      "Share of its stacks that reach the root",
      ofWhole((row) => row.stack_quality.complete_stacks),
      percent,
    ),
  ];

  const weight = (/** @type {Row} */ row) =>
    (lost.get(row.id)?.lost ?? 0) + (caused.get(row.id)?.lost ?? 0) + (cpu(row) ?? 0);
  const rows = profile.workloads
    .map((workload, id) => ({ ...workload, id }))
    .sort((a, b) => weight(b) - weight(a));
  const found = () => rows.filter(workloadMatcher(get("search")));
  const idle = resources.filter((resource) => !lossy.has(resource));
  const notes = [
    ["Nothing was lost on", idle.filter((resource) => profile.measures(resource)).join(", ")],
    ["Not measured:", idle.filter((resource) => !profile.measures(resource)).join(", ")],
  ].flatMap(([lead, list]) => (list ? [`${lead} ${list}.`] : []));
  return [
    h(
      "div",
      { class: "toolbar" },
      h("h1", { class: "title" }, `${count(rows.length)} workload${rows.length === 1 ? "" : "s"}`),
      searchBox("Search pod, namespace, container or path"),
    ),
    timeline(scene, { isCompact: true }),
    card(
      "Use and loss",
      "n/a is not measured; ~ is estimated or inferred.",
      table(columns, found, {
        name: "Workloads",
        isSearched: true,
        page: 50,
        none: "No workload matches.",
      }),
      h("p", { class: "hint" }, notes.join(" ")),
    ),
  ];
}

/**
 * @param {import("./profile.js").Profile} profile
 * @param {Row} row
 */
function nameCell(profile, { id, cgroup, kind }) {
  const path = printable(cgroup);
  return h(
    "div",
    { class: "workload" },
    link({ tab: "stacks", workload: cgroup }, {}, nameTag(profile, id)),
    h("small", { title: `${kind} ${path}` }, h("bdi", {}, path)),
  );
}

/** @param {Row} row */
function mitigations({ tallies }) {
  const seen = Object.keys(tallies.mitigations ?? {});
  return seen.length
    ? printable(seen.filter((setting) => setting !== "none").join(", ")) || "none"
    : null;
}
