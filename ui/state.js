// All that the page shows is decided by the URL's fragment, so links, reload and Back just work.

import { h, standIn } from "./dom.js";

/**
 * @typedef {"tab" | "file" | "last" | "from" | "to" | "earlier" | "range" | "resource" | "victim"
 *   | "culprit" | "view" | "workload" | "versus" | "invert" | "function" | "zoom" | "zoom2" | "zoom3"
 *   | "search" | "sort" | "more" | "below" | "table" | "severity" | "theme"} Key
 * @typedef {Partial<Record<Key, string | null>>} Changes An empty value removes its key.
 */

/** These outlive a move to another screen. @type {Key[]} */
const SHARED = ["file", "last", "from", "to", "earlier", "range", "theme"];
/** A screen follows these in place, without being built again. @type {Key[]} */
const REFINING = ["zoom", "zoom2", "zoom3", "search", "sort", "more", "theme"];

/** @type {(() => void)[]} */
let refiners = [];
let render = () => {};
/** @type {Map<string, {element: HTMLElement}>[]} */
let [widgets, earlierWidgets] = [new Map(), new Map()];

/** What the screen made of a key, where that may be less than it says. @type {Map<Key, string>} */
export const shown = new Map();

const parameters = () => new URLSearchParams(location.hash.slice(1));

/** @param {Key} key */
export function get(key) {
  return parameters().get(key) ?? "";
}

/**
 * The fragment after some changes. One that names a tab starts that screen afresh.
 * @param {Changes} changes
 */
export function href(changes) {
  const next = changes.tab
    ? new URLSearchParams(SHARED.map((key) => [key, get(key)]))
    : parameters();
  for (const [key, value] of Object.entries(changes)) next.set(key, value ?? "");
  return `#${new URLSearchParams([...next].filter(([, value]) => value))}`;
}

/**
 * @param {Changes} changes
 * @param {{replace?: boolean}} options Typing replaces, so that Back does not undo one letter.
 */
export function go(changes, { replace = false } = {}) {
  const next = href(changes);
  if (next === (location.hash || "#")) return;
  history[replace ? "replaceState" : "pushState"](null, "", next);
  render();
}

/**
 * @param {Changes} changes
 * @param {import("./dom.js").Attributes} attributes
 * @param {import("./dom.js").Child[]} children
 */
export function link(changes, attributes, ...children) {
  // The state may have been refined since the link was made.
  /** @type {import("./dom.js").Handler} */
  const renew = (event) => event.currentTarget.setAttribute("href", href(changes));
  return h(
    "a",
    { href: href(changes), pointerdown: renew, focus: renew, click: renew, ...attributes },
    children,
  );
}

/**
 * A part of the screen that keeps its own state, and so outlasts each building of that screen.
 * @template {{element: HTMLElement}} Widget
 * @param {string} key
 * @param {() => Widget} create
 * @param {(widget: Widget) => void} update
 */
export function widget(key, create, update) {
  const made = /** @type {Widget} */ (earlierWidgets.get(key) ?? create());
  made.element.dataset.widget = key;
  widgets.set(key, made);
  update(made);
  return standIn(made.element);
}

/**
 * Calls `refine` now, and whenever the state changes while this screen stays.
 * @param {() => void} refine
 */
export function follow(refine) {
  refiners.push(refine);
  refine();
}

/** To be called before a screen is built. */
export function forgetScreen() {
  refiners = [];
  shown.clear();
  [widgets, earlierWidgets] = [new Map(), widgets];
}

/** @param {() => void} rebuild Called at once, and for each change that needs a new screen. */
export function watch(rebuild) {
  /** @type {string | undefined} */
  let built;
  render = () => {
    document.documentElement.dataset.theme = get("theme");
    const structure = parameters();
    REFINING.forEach((key) => structure.delete(key));
    structure.sort();
    if (built === String(structure)) return refiners.forEach((refine) => refine());
    built = String(structure);
    rebuild();
  };
  addEventListener("hashchange", render);
  matchMedia("(prefers-color-scheme: dark)").addEventListener("change", render);
  render();
}

/**
 * A text box bound to the `search` key.
 * @param {string} placeholder
 */
export function searchBox(placeholder) {
  const attributes = {
    type: "search",
    placeholder,
    "aria-label": placeholder,
    spellcheck: "false",
  };
  /** @type {import("./dom.js").Handler} */
  const input = (event) =>
    go({ search: event.target.value, more: null }, { replace: Boolean(get("search")) });
  const create = () => ({ element: h("input", { ...attributes, input }) });
  return widget(placeholder, create, ({ element }) =>
    follow(() => {
      if (element.value !== get("search")) element.value = get("search");
    }),
  );
}
