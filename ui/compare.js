// What changed: between two profiles, two ranges of one, or two workloads.

import { change, changedFindings, changedLines, pairedNames, stackScale } from "./changes.js";
import { card, empty, h, swatch, unknown } from "./dom.js";
import { currentView, explorer, shapeControls, viewPicker, workloadPicker } from "./explorer.js";
import { dateTime, duration, printable, signed } from "./format.js";
import { earlierPicker } from "./history.js";
import { pick } from "./paths.js";
import { culpritView } from "./resources.js";
import { get, go } from "./state.js";
import { bar, table } from "./table.js";
import { timeline } from "./timeline.js";

/** @typedef {import("./changes.js").Side} Side */
/** @typedef {import("./changes.js").Line} Line */

/** @param {import("./main.js").Scene} scene */
export function compare({ span, pair, mode }) {
  const [workload, versus] = [get("workload"), get("versus")];
  const isOwnRest = !pair && !versus;
  const spans = pair?.map((profile) => profile.span()) ?? [
    span.profile.span(get("range"), isOwnRest),
    span,
  ];
  const [before, after] = spans.map((it) => it.profile);
  const toolbar = h(
    "div",
    { class: "toolbar" },
    viewPicker(before, after),
    workloadPicker("Workload", after, "workload", "All workloads"),
    workloadPicker("Against", before, "versus", "The same"),
    mode === "agent" && earlierPicker(),
    shapeControls(),
  );
  const chart = !pair && timeline(span, { isCompact: true });
  if (!spans[0].durationNs || !spans[1].durationNs || (versus && !workload)) {
    const ways = `choose a workload and another to hold it against, drag across the timeline to compare that range with the rest, or ${mode === "agent" ? "choose an earlier range" : "run kprof view BEFORE AFTER"}`;
    return [
      toolbar,
      chart,
      empty(
        pair && !versus ? "Nothing was recorded in one of the two ranges." : `To compare, ${ways}.`,
      ),
    ];
  }

  const names = pair
    ? pairedNames(before, after)
    : spans.map(() => after.workloads.map((it) => it.name));
  const [chosen, rival] = [after.ids.get(workload) ?? -1, before.ids.get(versus) ?? -1];
  const chosenName = names[1][chosen];
  // Two different workloads are compared as if they were one.
  if (versus && rival >= 0) names[0][rival] = chosenName;
  /** @type {Side[]} */
  const sides = [
    {
      span: spans[0],
      names: names[0],
      keep: (id) =>
        !workload || (versus ? id === rival : pair ? names[0][id] === chosenName : id === chosen),
      scale: spans[1].durationNs / spans[0].durationNs,
    },
    {
      span: spans[1],
      names: names[1],
      keep: (id) => !workload || (pair && !versus ? names[1][id] === chosenName : id === chosen),
      scale: 1,
    },
  ];

  const findings = pair ? changedFindings(sides) : [];
  const telling = findings.find((it) => it.change !== "still" && it.culprit)?.resource;
  if (telling && !get("view")) {
    // Start on the stacks behind the worst finding that came or went.
    queueMicrotask(() => go({ view: culpritView(telling) }, { replace: true }));
    return [];
  }
  const view = currentView();
  const filters = sides.map(({ span, keep, names }, index) => ({
    span,
    view,
    keep,
    rootName: workload ? undefined : (/** @type {number} */ id) => names[id],
    withoutProcess: Boolean(versus),
    baselineScale: index === 0 ? stackScale(sides, view) : undefined,
  }));

  const describe = (/** @type {number} */ index) => {
    const { profile, durationNs } = spans[index];
    const who = versus ? `${profile.nameOf(index ? chosen : rival)}, ` : "";
    const when = pair
      ? ` on ${printable(profile.report.host.name)} from ${dateTime(profile.slices[0][0])}`
      : "";
    return `${who}${duration(durationNs)}${when}${isOwnRest ? [" outside the range", " inside it"][index] : ""}`;
  };
  const scaled =
    Math.abs(sides[0].scale - 1) < 0.02 ? "" : `, scaled to ${duration(spans[1].durationNs)}`;
  return [
    toolbar,
    chart,
    h(
      "p",
      { class: "sides" },
      h("b", {}, "Before "),
      describe(0) + scaled,
      h("b", {}, " → After "),
      describe(1),
    ),
    h("div", { class: pair && "pair" }, pair && findingList(findings), blameChanges(sides)),
    ...explorer(pick(...filters), true),
  ];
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
    { page: 4, none: "Time lost did not change." },
  );
  return card("Time lost that changed most", null, changes);
}
