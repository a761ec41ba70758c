// Victims against culprits, shaded by time lost.

import { card, empty, h, scroller } from "./dom.js";
import { count, duration } from "./format.js";
import { nameTag } from "./names.js";
import { NOBODY, ledger, whyNoLoss } from "./profile.js";
import { UNKNOWN_CULPRIT } from "./selection.js";
import { link } from "./state.js";
import { resourceChips } from "./timeline.js";

const MAX_VICTIMS = 10;
const MAX_CULPRITS = 6;
/** A column for what workloads lost to themselves, so that it never reads as a neighbour's fault. */
const ITSELF = -2;

/** @param {import("./main.js").Scene} scene */
export function matrix({ span, selection: { resource } }) {
  const { profile } = span;
  /** @typedef {import("./profile.js").Blame} Blame */
  const column = (/** @type {Blame} */ line) =>
    line.culprit === line.victim ? ITSELF : line.culprit;
  /** @type {(keyOf: (line: Blame) => number | false) => Blame[]} */
  const sums = (keyOf) =>
    ledger(span, (line) => (!resource || line.resource === resource) && keyOf(line));

  const filter = resourceChips(span, () => true, resource);
  const title = "Who slowed whom";
  const allVictims = sums((line) => line.victim);
  if (!allVictims.length) return card(title, null, filter, empty(whyNoLoss(span, resource)));
  const victims = allVictims.slice(0, MAX_VICTIMS);
  const shown = new Set(victims.map((line) => line.victim));
  const allColumns = sums((line) => shown.has(line.victim) && column(line)).map(column);
  const neighbours = allColumns.filter((id) => id >= 0);
  const columns = [
    ...neighbours.slice(0, MAX_CULPRITS),
    ...[ITSELF, NOBODY].filter((id) => allColumns.includes(id)),
  ];
  const pairs = sums(
    (line) => shown.has(line.victim) && line.victim * (profile.workloads.length + 1) + line.culprit,
  );
  // A quiet host must look quiet, so full colour takes a real share of the time.
  const hottest = Math.max(pairs[0].lost, span.durationNs / 2);

  /** @type {(victim: number, culprit: number) => HTMLElement} */
  const cell = (victim, culprit) => {
    const pair = pairs.find((line) => line.victim === victim && column(line) === culprit);
    if (!pair) return h("td", {}, h("span", { class: "cell none" }));
    const target = {
      victim: profile.workloads[victim].cgroup,
      culprit: profile.workloads[pair.culprit]?.cgroup ?? UNKNOWN_CULPRIT,
    };
    const to =
      culprit === ITSELF
        ? "itself"
        : culprit === NOBODY
          ? "an unknown culprit"
          : profile.nameOf(culprit);
    const text = `${profile.nameOf(victim)} lost ${duration(pair.lost)} to ${to} (${pair.inferred ? "inferred" : "measured"})`;
    const classes = `cell${pair.inferred ? " inferred" : ""}${culprit < 0 ? " own" : ""}`;
    const element = link(
      { tab: "blame", ...target, resource },
      { class: classes, title: text, "aria-label": text },
      `${pair.inferred ? "~" : ""}${duration(pair.lost)}`,
    );
    element.style.setProperty("--fraction", String(Math.sqrt(pair.lost / hottest)));
    return h("td", {}, element);
  };
  /** @type {(id: number, side: "victim" | "culprit") => HTMLElement} */
  const name = (id, side) => {
    return link(
      { tab: "blame", [side]: profile.workloads[id].cgroup, resource },
      {},
      nameTag(profile, id),
    );
  };

  const headings = columns.map((id) =>
    h(
      "th",
      { scope: "col" },
      id >= 0 ? name(id, "culprit") : h("i", {}, id === ITSELF ? "itself" : "unknown"),
    ),
  );
  const rows = victims.map(({ victim, lost }) =>
    h(
      "tr",
      {},
      h("th", { scope: "row" }, name(victim, "victim")),
      columns.map((id) => cell(victim, id)),
      h("td", { class: "total" }, duration(lost)),
    ),
  );
  const corner = h("th", { class: "corner" }, "victim ↓ culprit →");
  const grid = h(
    "table",
    { class: "matrix" },
    h("thead", {}, h("tr", {}, corner, headings, h("th", { class: "total" }, "in all"))),
    h("tbody", {}, rows),
  );
  const hidden = [allVictims.length - victims.length, neighbours.length - MAX_CULPRITS].map(
    (more) => Math.max(0, more),
  );
  const legend = h(
    "div",
    { class: "legend" },
    h("span", {}, h("span", { class: "swatch cell" }), "measured: the kernel showed who"),
    h("span", {}, h("span", { class: "swatch cell inferred" }), "~ inferred from rates and shares"),
    (hidden[0] > 0 || hidden[1] > 0) &&
      link(
        { tab: "blame", resource },
        {},
        `${count(hidden[0])} more victims, ${count(hidden[1])} more culprits`,
      ),
  );
  return card(
    title,
    "Choose a cell to see its finding, its fix and the code on both sides.",
    filter,
    scroller("Victims against culprits", grid),
    legend,
  );
}
