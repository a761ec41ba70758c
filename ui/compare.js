// What changed: between two profiles, two ranges of one, or two workloads.

import {
  change,
  changedDenials,
  changedFindings,
  changedLines,
  pairedNames,
  stackScale,
} from "./changes.js";
import { button, card, empty, h, swatch, unknown } from "./dom.js";
import { belowToggle, explorer, shapeControls, viewPicker, workloadPicker } from "./explorer.js";
import { count, duration, period, printable, signed } from "./format.js";
import { earlierPicker } from "./history.js";
import { pick } from "./paths.js";
import { extent } from "./profile.js";
import { culpritView } from "./resources.js";
import { members } from "./selection.js";
import { get, go } from "./state.js";
import { bar, table } from "./table.js";
import { timeline } from "./timeline.js";

/** @typedef {import("./changes.js").Side} Side */
/** @typedef {import("./changes.js").Line} Line */

/** @param {import("./main.js").Scene} scene */
export function compare(scene) {
  const { span, whole, selection, info } = scene;
  const { view, workload, versus, range } = selection;
  const baseline = scene.baseline instanceof Error ? undefined : scene.baseline;
  const isOwnRest = !baseline && !versus;
  const spans = isOwnRest
    ? [whole.profile.span(range, true), whole]
    : [baseline?.span() ?? span, span];
  const profiles = spans.map((it) => it.profile);
  const top = [
    h("h1", { class: "unseen" }, "Compare"),
    timeline(scene, { isCompact: true }),
    h(
      "div",
      { class: "toolbar" },
      viewPicker(view, ...profiles),
      workloadPicker("Workload", versus ? [profiles[1]] : profiles, "workload", "All workloads"),
      belowToggle(profiles, selection),
      workloadPicker("Against", [profiles[0]], "versus", "The same"),
      info.mode === "agent" && earlierPicker(selection),
      shapeControls(),
    ),
  ];
  if (scene.baseline instanceof Error)
    return [
      ...top,
      empty(
        `The baseline could not be loaded: ${scene.baseline.message} `,
        button("Drop the baseline", () => go({ earlier: null })),
      ),
    ];
  if (!spans[0].durationNs || (versus && !workload)) {
    const ways = `choose a workload and another to hold it against, drag across the timeline to compare that range with the rest, or ${info.mode === "agent" ? "choose an earlier range" : "run kprof view BEFORE AFTER"}`;
    return [...top, empty(`To compare, ${ways}.`)];
  }

  const sides = sidesOf(spans, selection);
  const findings = baseline ? changedFindings(sides) : [];
  const telling = findings.find((it) => it.change !== "still" && it.culprit)?.resource;
  if (telling && !get("view")) {
    // Start on the stacks behind the worst finding that came or went.
    queueMicrotask(() => go({ view: culpritView(telling) }, { replace: true }));
    return top;
  }
  const filters = sides.map(({ span, keep, names }, index) => ({
    span,
    view,
    keep,
    rootName: workload ? undefined : (/** @type {number} */ id) => names[id],
    withoutProcess: Boolean(versus),
    baselineScale: index === 0 ? stackScale(sides, view) : undefined,
  }));

  /** @param {number} index */
  const describe = (index) => {
    const { profile, durationNs } = spans[index];
    const who = versus
      ? `${profile.nameOf(profile.ids.get(index ? workload : versus) ?? -1)}, `
      : "";
    const when = baseline
      ? ` on ${printable(profile.report.host.name)}, ${period(extent(spans[index]))}`
      : "";
    return `${who}${duration(durationNs)}${when}${isOwnRest ? [" outside the range", " inside it"][index] : ""}`;
  };
  const scaled =
    Math.abs(sides[0].scale - 1) < 0.02 ? "" : `, scaled to ${duration(spans[1].durationNs)}`;
  return [
    ...top,
    h(
      "p",
      { class: "sides" },
      h("b", {}, "Before "),
      describe(0) + scaled,
      h("b", {}, " → After "),
      describe(1),
    ),
    baseline && !versus && verdicts(baseline, sides),
    denialChanges(sides),
    h("div", { class: baseline && "pair" }, baseline && findingList(findings), blameChanges(sides)),
    ...explorer(pick(...filters), selection),
  ];
}

/**
 * As `Comparison` in `agent/export/diff` has them.
 * @param {import("./profile.js").Span[]} spans
 * @param {import("./selection.js").Selection} selection
 * @returns {Side[]}
 */
function sidesOf(spans, { workload, versus, below }) {
  const profiles = spans.map((it) => it.profile);
  const names = pairedNames(profiles[0], profiles[1]);
  /** The first of a side's workloads that lies in a cgroup. @type {(side: number, cgroup: string) => number} */
  const find = (side, cgroup) => {
    const isInside = members(profiles[side], cgroup, below);
    return names[side].findIndex((_, id) => isInside(id));
  };
  // Its path may be known on one side only, where it was restarted or came or went.
  const paths = [0, 1].map((side) => {
    if (versus) return side ? workload : versus;
    const counterpart =
      find(side, workload) < 0 && names[side].indexOf(names[1 - side][find(1 - side, workload)]);
    return counterpart === false
      ? workload
      : (profiles[side].workloads[counterpart]?.cgroup ?? workload);
  });
  return spans.map((span, side) => {
    const [keep, isRival] = [side, 1 - side].map((it) => members(span.profile, paths[it], below));
    /** @type {(name: string, id: number) => string} */
    const asOne = (name, id) => (keep(id) ? "this one" : isRival(id) ? "the other one" : name);
    return {
      span,
      keep,
      names: versus ? names[side].map(asOne) : names[side],
      scale: spans[1].durationNs / span.durationNs,
    };
  });
}

/**
 * @param {import("./profile.js").Profile} baseline
 * @param {Side[]} sides
 */
function verdicts(baseline, sides) {
  const selected = new Set(sides.flatMap(({ names, keep }) => names.filter((_, id) => keep(id))));
  const lines = baseline.verdicts.filter(([victim]) => selected.has(printable(victim)));
  return (
    lines.length > 0 &&
    card(
      "Did it help?",
      null,
      lines.map(([, words]) => h("p", {}, printable(words))),
    )
  );
}

/** @param {Side[]} sides */
function denialChanges(sides) {
  const rows = changedDenials(sides);
  /** @type {import("./table.js").Column<(typeof rows)[0]>[]} */
  const columns = [
    { title: "Before", cell: (it) => count(it.before) },
    { title: "After", cell: (it) => count(it.after) },
    { title: "Victim", isText: true, cell: (it) => it.victim },
    {
      title: "Culprit",
      isText: true,
      cell: (it) => (it.culprit === it.victim ? "itself" : (it.culprit ?? "unknown")),
    },
    { title: "Table", isText: true, cell: (it) => it.table },
  ];
  return (
    rows.length > 0 &&
    card(
      "Refused or killed",
      null,
      table(columns, () => rows, { name: "Denials", page: 4, none: "" }),
    )
  );
}

/** @param {ReturnType<typeof changedFindings>} changes */
function findingList(changes) {
  const items = changes.map(({ change, severity, summary }) =>
    h(
      "li",
      {},
      h("span", { class: `change ${change}` }, change),
      h("span", {}, h("b", {}, `${severity}: `), printable(summary)),
    ),
  );
  return card(
    "Findings",
    null,
    items.length ? h("ul", { class: "changes" }, items) : empty("No findings on either side."),
  );
}

/** @param {Side[]} sides */
function blameChanges(sides) {
  const rows = changedLines(sides);
  const size = (/** @type {Line} */ line) => Math.abs(change(line) ?? 0);
  const time = (/** @type {number | null} */ ns) =>
    ns === null ? unknown("its probe was off on this side") : duration(ns);
  /** @param {Line} line */
  const changeCell = (line) => {
    const ns = change(line);
    return ns === null
      ? unknown("its probe was off on one side")
      : bar(signed(ns, duration), size(line) / size(rows[0]), ns > 0 ? "grew" : "shrank");
  };
  const changes = table(
    [
      { title: "Change", cell: changeCell },
      { title: "Before", cell: (line) => time(line.lost[0]) },
      { title: "After", cell: (line) => time(line.lost[1]) },
      { title: "Victim", isText: true, cell: (line) => line.victim },
      { title: "Culprit", isText: true, cell: (line) => line.culprit },
      {
        title: "Resource",
        isText: true,
        cell: (line) => h("span", {}, swatch(line.resource), line.resource),
      },
    ],
    () => rows,
    { name: "Changes", page: 4, none: "Time lost did not change." },
  );
  return card("Time lost that changed most", null, changes);
}
