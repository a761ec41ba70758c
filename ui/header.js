// The bar above every screen: tabs, gaps in the recording, exports, the theme and the keys.

import { button, h, picker } from "./dom.js";
import { exportItems } from "./exports.js";
import { period, printable } from "./format.js";
import { gaps, recording } from "./overview.js";
import { extent } from "./profile.js";
import { get, go, link } from "./state.js";

/** @typedef {import("./main.js").Scene} Scene */
/** @typedef {import("./source.js").Info} Info */

const TABS = Object.entries({
  overview: "Overview",
  blame: "Blame",
  workloads: "Workloads",
  stacks: "Flamegraph",
  compare: "Compare",
  episodes: "Episodes",
  limits: "Limits",
});

const KEYS = [
  ["1 – 7", "Go to a screen"],
  ["/", "Search"],
  ["Arrows", "Move in a flamegraph or the timeline"],
  ["Enter", "Zoom in; select the range"],
  ["Shift + arrows", "Extend the range"],
  ["Backspace", "Zoom out one step"],
  ["Escape", "Zoom all the way out; leave callers; clear the range"],
  ["c", "Callers and callees of the frame"],
  ["?", "This list"],
];

/**
 * @param {string} tab
 * @param {Info | undefined} info
 * @param {Scene | undefined} scene
 */
export function header(tab, info, scene) {
  const profile = scene?.whole.profile;
  const about =
    profile?.slices[0] &&
    `${printable(profile.report.host.name)} · ${period(extent(profile.span()))}`;
  const [before = "", after = ""] = (info?.files ?? []).map(
    (name) => name && `: ${printable(name)}`,
  );
  // A range belongs to one file, and a comparison's to the later.
  const isBefore = get("file") === "0";
  /** @param {string} name */
  const target = (name) => ({
    tab: name,
    ...(isBefore && name === "compare" && { file: null, range: null }),
  });
  const files = picker(
    "Showing",
    [
      ["0", `Before${before}`],
      ["", `After${after}`],
    ],
    get("file"),
    (file) => go({ file, range: null }),
  );
  const isDark = () =>
    get("theme") ? get("theme") === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  const switchTheme = () => go({ theme: isDark() ? "light" : "dark" }, { replace: true });
  const keys = h(
    "dl",
    {},
    KEYS.flatMap(([key, action]) => [h("dt", {}, h("kbd", {}, key)), h("dd", {}, action)]),
  );
  return [
    h("b", { class: "brand" }, "kprof"),
    h(
      "nav",
      { "aria-label": "Screens" },
      TABS.map(([name, text]) => link(target(name), { "aria-current": name === tab }, text)),
    ),
    h("span", { class: "hint about", title: about }, about),
    info?.files?.length === 2 && tab !== "compare" && files,
    profile &&
      gaps(profile) &&
      menu("gaps", `⚠ ${gaps(profile)}`, recording(profile, !scene?.whole.isWhole)),
    scene && menu("export", "Export", ...exportItems(scene)),
    button("◐", switchTheme, { title: "Light or dark", "aria-label": "Light or dark" }),
    menu("keys", "Keys", keys),
  ];
}

/**
 * @param {string} id
 * @param {string} label
 * @param {import("./dom.js").Child[]} children
 */
function menu(id, label, ...children) {
  const opener = h(
    "button",
    { type: "button", popovertarget: id, class: id, "data-key": id },
    label,
  );
  return h("span", { "data-key": id }, opener, h("div", { id, popover: "auto" }, children));
}

/** @param {KeyboardEvent} event */
export function shortcut(event) {
  const isTyping =
    event.target instanceof HTMLInputElement || event.target instanceof HTMLSelectElement;
  if (isTyping || event.altKey || event.ctrlKey || event.metaKey) return;
  const tab = TABS[Number(event.key) - 1];
  if (tab) go({ tab: tab[0] });
  const isFree = !event.defaultPrevented && !document.querySelector(":popover-open");
  if (event.key === "Escape" && isFree && get("function"))
    go({ function: null, zoom: null, zoom2: null, zoom3: null });
  if (event.key === "?") document.getElementById("keys")?.togglePopover();
  const search = document.querySelector("input[type=search]");
  if (event.key === "/" && search instanceof HTMLInputElement) {
    event.preventDefault();
    search.focus();
  }
}
