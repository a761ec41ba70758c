// A flamegraph with its controls and table of functions, for one profile or a comparison.

import { button, card, empty, h, picker, swatch } from "./dom.js";
import { flamegraph } from "./flamegraph.js";
import { BUILT_IN_VIEWS, amount, percent, signed, viewTitle } from "./format.js";
import { around, inverted, pattern, weigh } from "./paths.js";
import { get, go, link, searchBox } from "./state.js";
import { bar, table } from "./table.js";
import { CallNode } from "./tree.js";

/** @typedef {import("./paths.js").Paths} Paths */
/** @typedef {import("./paths.js").Weight} Weight */
/** @typedef {import("./profile.js").Profile} Profile */

export const UNZOOMED = { zoom: null, zoom2: null };

export const currentView = () => get("view") || "cpu";

/** @param {Profile[]} profiles */
export function viewPicker(...profiles) {
  const recorded = profiles.flatMap((profile) => profile.views());
  const views = [...new Set([...BUILT_IN_VIEWS, ...recorded])];
  const text = (/** @type {string} */ view) =>
    viewTitle(view) + (recorded.includes(view) ? "" : " (empty)");
  return picker(
    "View",
    views.map((view) => [view, text(view)]),
    currentView(),
    (view) => go({ view, ...UNZOOMED }),
  );
}

/**
 * @param {string} label
 * @param {Profile} profile
 * @param {"workload" | "versus"} key
 * @param {string} none What an empty choice means.
 */
export function workloadPicker(label, profile, key, none) {
  const sorted = profile.workloads.toSorted((a, b) => (a.name < b.name ? -1 : 1));
  /** @type {[string, string][]} */
  const options = sorted.map(({ cgroup, name }) => [cgroup, name]);
  return picker(label, [["", none], ...options], get(key), (cgroup) =>
    go({ [key]: cgroup, ...UNZOOMED }),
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
 * @param {boolean} isDiff
 */
export function explorer(paths, isDiff) {
  const view = currentView();
  if (!paths.after.length)
    return [empty(`No ${view} stacks were recorded here. Try another view, workload or range.`)];
  const inspect = (/** @type {string} */ key) => go({ function: key, ...UNZOOMED });
  /** @type {(shaped: Paths, zoomKey: "zoom" | "zoom2") => HTMLElement} */
  const graph = (shaped, zoomKey) =>
    flamegraph(CallNode.root(shaped), { view, zoomKey, inspect, isDiff });
  const functions = card(
    isDiff ? "Functions that changed most" : "Functions",
    "Choose one to see its callers and callees.",
    functionTable(paths, isDiff),
  );

  if (get("function")) {
    const func = paths.symbols.byKey.get(get("function")) ?? -1;
    const close = button("✕ Back to the whole graph", () => go({ function: null, ...UNZOOMED }));
    return [
      h(
        "div",
        { class: "toolbar" },
        h("h1", { class: "title" }, h("code", {}, get("function").slice(2))),
        close,
      ),
      h(
        "div",
        { class: "pair" },
        card(
          "Callers",
          "Each box called the one above.",
          graph(around(paths, func, "callers"), "zoom"),
        ),
        card(
          "Callees",
          "Each box was called by the one above.",
          graph(around(paths, func, "callees"), "zoom2"),
        ),
      ),
      functions,
    ];
  }
  const reading = get("invert")
    ? "Each box is a function, which called the one above."
    : "Each box is a function, called by the one above.";
  const width = isDiff
    ? "Width is both sides together; colour is the change."
    : "Wider means more.";
  const shaped = get("invert") ? inverted(paths) : paths;
  const flame = card(
    isDiff ? "Differential flamegraph" : "Flamegraph",
    `${reading} ${width} Click to zoom.`,
    graph(shaped, "zoom"),
  );
  return [h("div", { class: "explorer" }, flame, functions)];
}

/**
 * @param {Paths} paths
 * @param {boolean} isDiff
 */
function functionTable(paths, isDiff) {
  const size = (/** @type {number} */ value) =>
    amount(currentView(), value).replace(/ [a-z]{3,}$/, "");
  const change = (/** @type {Weight} */ it) => it.after - it.before;
  // As in `kprof diff`: a path that vanished outranks the `main` above it.
  const salience = (/** @type {Weight} */ it) => change(it) ** 2 / Math.max(it.before, it.after);
  const weights = weigh(paths).filter((it) => Math.abs(change(it)) > 1e-6);
  weights.sort(
    isDiff
      ? (a, b) => salience(b) - salience(a) || b.id - a.id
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
      return h(
        "span",
        { title: amount(currentView(), value(it)) },
        bar(percent(share), share, it.kind),
      );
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
    const expression = pattern(get("search"));
    return get("search") ? weights.filter((it) => expression.test(it.name)) : weights;
  };
  const none = isDiff ? "No function that matches has changed." : "No function matches.";
  return table(
    [...figures, { title: "Function", isText: true, cell: name, order: (it) => it.name }],
    found,
    { page: 20, none },
  );
}
