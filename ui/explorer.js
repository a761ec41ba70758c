// A flamegraph with its controls and table of functions, for one profile or a comparison.

import { button, card, empty, h, picker, swatch } from "./dom.js";
import { flamegraph } from "./flamegraph.js";
import { BUILT_IN_VIEWS, amount, percent, printable, signed, viewTitle } from "./format.js";
import { around, inverted, matcher, weigh } from "./paths.js";
import { labelsOf } from "./profile.js";
import { isWithin } from "./selection.js";
import { get, go, link, searchBox } from "./state.js";
import { bar, table } from "./table.js";
import { CallNode } from "./tree.js";

/** @typedef {import("./paths.js").Paths} Paths */
/** @typedef {import("./paths.js").Weight} Weight */
/** @typedef {import("./profile.js").Profile} Profile */

export const UNZOOMED = { zoom: null, zoom2: null, zoom3: null };

/**
 * @param {string} chosen
 * @param {Profile[]} profiles
 */
export function viewPicker(chosen, ...profiles) {
  const recorded = profiles.flatMap((profile) => profile.views());
  const views = [...new Set([...BUILT_IN_VIEWS, ...recorded])];
  const text = (/** @type {string} */ view) =>
    viewTitle(view) + (recorded.includes(view) ? "" : " (empty)");
  return picker(
    "View",
    views.map((view) => [view, text(view)]),
    chosen,
    (view) => go({ view, ...UNZOOMED }),
  );
}

/**
 * @param {string} label
 * @param {Profile[]} profiles
 * @param {"workload" | "versus"} key
 * @param {string} none What an empty choice means.
 */
export function workloadPicker(label, profiles, key, none) {
  const workloads = profiles.flatMap((it) => it.workloads);
  const names = new Map(workloads.map((it) => [it.cgroup, it.name]));
  // The plugin opens a pod's cgroup, in which only its containers' run.
  const chosen = get(key);
  const inside = workloads.find((it) => it.pod && it.cgroup.replace(/\/[^/]*$/, "") === chosen);
  if (inside && !names.has(chosen))
    names.set(chosen, printable(`${inside.namespace}/${inside.pod}`));
  const labels = labelsOf([...names].map(([cgroup, name]) => ({ cgroup, name })));
  /** @type {[string, string][]} */
  const options = [...names.keys()].map((cgroup, at) => [cgroup, labels[at]]);
  options.sort((a, b) => (a[1] < b[1] ? -1 : 1));
  return picker(label, [["", none], ...options], chosen, (cgroup) =>
    go({ [key]: cgroup, ...UNZOOMED }),
  );
}

/**
 * Only for a workload that has descendants.
 * @param {Profile[]} profiles
 * @param {import("./selection.js").Selection} selection
 */
export function belowToggle(profiles, { workload, below }) {
  const hasAny =
    workload &&
    profiles.some((it) =>
      it.workloads.some(({ cgroup }) => cgroup !== workload && isWithin(cgroup, workload)),
    );
  return (
    hasAny &&
    button("With descendants", () => go({ below: below ? null : "1", ...UNZOOMED }), {
      "aria-pressed": below,
    })
  );
}

/** The controls that follow the pickers. */
export function shapeControls() {
  const isInverted = Boolean(get("invert"));
  const invert = () => go({ invert: isInverted ? null : "1", function: null, ...UNZOOMED });
  const title = "Put the innermost functions on top, with their callers beneath";
  return [
    button("Invert", invert, { "aria-pressed": isInverted, title }),
    searchBox("Search functions (regex)"),
  ];
}

/**
 * @param {Paths} paths
 * @param {import("./selection.js").Selection} selection
 */
export function explorer(paths, { view, tab, invert, function: chosen }) {
  const isDiff = tab === "compare";
  const all = paths.after.reduce((sum, value) => sum + value, 0);
  if (!paths.after.length)
    return [empty(`No ${view} stacks were recorded here. Try another view, workload or range.`)];
  const inspect = (/** @type {string} */ key) => go({ function: key, ...UNZOOMED });
  /** @type {(shaped: Paths, zoomKey: "zoom" | "zoom2", isUpward: boolean) => HTMLElement} */
  const graph = (shaped, zoomKey, isUpward) =>
    flamegraph(CallNode.root(shaped), { view, zoomKey, inspect, isDiff, isUpward, all });
  const functions = card(
    isDiff ? "Functions that changed most" : "Functions",
    "Choose one to see its callers and callees.",
    functionTable(paths, view, isDiff),
  );

  if (chosen) {
    const func = paths.symbols.byKey.get(chosen) ?? -1;
    const close = button("✕ Back to the whole graph", () => go({ function: null, ...UNZOOMED }));
    return [
      h(
        "div",
        { class: "toolbar", "data-key": "function" },
        h("h1", { class: "title" }, h("code", {}, chosen.slice(2))),
        close,
      ),
      h(
        "div",
        { class: "pair" },
        card(
          "Callers",
          "Each box called the one above.",
          graph(around(paths, func, "callers"), "zoom", true),
        ),
        card(
          "Callees",
          "Each box was called by the one above.",
          graph(around(paths, func, "callees"), "zoom2", false),
        ),
      ),
      functions,
    ];
  }
  const reading = invert
    ? "Each box is a function, which called the one above."
    : "Each box is a function, called by the one above.";
  const width = isDiff
    ? "Width is both sides together; colour is the change."
    : "Wider means more.";
  const shaped = invert ? inverted(paths) : paths;
  const flame = card(
    isDiff ? "Differential flamegraph" : "Flamegraph",
    `${reading} ${width} Click to zoom.`,
    graph(shaped, "zoom", invert),
  );
  return [h("div", { class: "explorer" }, flame, functions)];
}

/**
 * @param {Paths} paths
 * @param {string} view
 * @param {boolean} isDiff
 */
function functionTable(paths, view, isDiff) {
  const size = (/** @type {number} */ value) => amount(view, value).replace(/ [a-z]{3,}$/, "");
  const change = (/** @type {Weight} */ it) => it.after - it.before;
  // As in `kprof diff`: a path that vanished outranks the `main` above it.
  const salience = (/** @type {Weight} */ it) => change(it) ** 2 / Math.max(it.before, it.after);
  const weights = weigh(paths).filter((it) => Math.abs(change(it)) > 1e-6);
  const largest = weights.reduce((most, it) => Math.max(most, it.before, it.after), 0);
  const cameOrWent = (/** @type {Weight} */ it) =>
    Math.abs(change(it)) >= Math.max(20 * Math.min(it.before, it.after), largest / 20);
  weights.sort(
    isDiff
      ? (a, b) =>
          Number(cameOrWent(b)) - Number(cameOrWent(a)) || salience(b) - salience(a) || b.id - a.id
      : (a, b) => b.own - a.own || b.after - a.after,
  );
  const all = Math.max(
    ...[paths.before, paths.after].map((side) => side.reduce((sum, value) => sum + value, 0)),
  );

  /** @type {(title: string, hint: string, value: (it: Weight) => number) => import("./table.js").Column<Weight>} */
  const column = (title, hint, value) => ({
    title,
    hint,
    order: value,
    cell: (it) => {
      const share = value(it) / all;
      if (isDiff)
        return bar(signed(value(it), size), Math.abs(share), share > 0 ? "grew" : "shrank");
      return h("span", { title: amount(view, value(it)) }, bar(percent(share), share, it.kind));
    },
  });
  const figures = isDiff
    ? [
        column("Change", "In it and all that it calls", change),
        { title: "Before", cell: (/** @type {Weight} */ it) => size(it.before) },
        { title: "After", cell: (/** @type {Weight} */ it) => size(it.after) },
        column("Self", "The change in the function itself", (it) => it.own),
      ]
    : [
        column("Self", "In the function itself", (it) => it.own),
        column("Total", "In it and all that it calls", (it) => it.after),
      ];
  /** @param {Weight} it */
  const name = ({ key, name, kind }) =>
    link(
      { function: key, ...UNZOOMED },
      { class: "function", title: name },
      swatch(kind),
      kind === "kernel" ? `${name} [k]` : name,
    );
  const found = () => {
    return get("search") ? weights.filter(matcher(get("search"))) : weights;
  };
  const none = isDiff ? "No function that matches has changed." : "No function matches.";
  return table(
    [...figures, { title: "Function", isText: true, cell: name, order: (it) => it.name }],
    found,
    { name: "Functions", isSearched: true, page: 20, none },
  );
}
