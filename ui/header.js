// The bar above every screen: tabs, gaps in the recording, exports, the theme and the keys.

import { button, fill, h, picker } from "./dom.js";
import { currentView } from "./explorer.js";
import { dateTime, duration, printable } from "./format.js";
import { wantedRange } from "./history.js";
import { gaps, recording } from "./overview.js";
import { download } from "./source.js";
import { get, go, link } from "./state.js";

/** @typedef {import("./main.js").Scene} Scene */
/** @typedef {import("./source.js").Info} Info */

const TABS = Object.entries({
  overview: "Overview",
  blame: "Blame",
  workloads: "Workloads",
  stacks: "Flamegraph",
  compare: "Compare",
});

const EXPORTS = [
  ["html", "html", "This whole view, as one HTML file"],
  ["kprof", "kprof", "Profile file"],
  ["json", "json", "JSON report"],
  ["svg", "svg", "SVG flamegraph"],
  ["pprof", "pb.gz", "pprof"],
  ["folded", "folded", "Folded stacks"],
];

const KEYS = [
  ["1 – 5", "Go to a screen"],
  ["/", "Search"],
  ["Arrows", "Move in a flamegraph or the timeline"],
  ["Enter", "Zoom in; select the range"],
  ["Shift + arrows", "Extend the range"],
  ["Backspace", "Zoom out one step"],
  ["Escape", "Zoom all the way out; clear the range"],
  ["c", "Callers and callees of the frame"],
  ["?", "This list"],
];

/**
 * @param {string} tab
 * @param {Info | undefined} info
 * @param {Scene | undefined} scene
 */
export function header(tab, info, scene) {
  const profile = scene?.span.profile;
  const start = profile?.slices[0]?.[0];
  const about =
    profile &&
    start !== undefined &&
    `${printable(profile.report.host.name)} · ${dateTime(start)} · ${duration(profile.report.duration_ns)}`;
  const [before = "", after = ""] = (info?.files ?? []).map((name) => `: ${printable(name)}`);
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
      TABS.map(([name, text]) => link({ tab: name }, { "aria-current": name === tab }, text)),
    ),
    h("span", { class: "hint about" }, about),
    scene?.pair && scene.mode !== "agent" && tab !== "compare" && files,
    profile && gaps(profile) && menu("gaps", `⚠ ${gaps(profile)}`, recording(profile)),
    info && scene && info.mode !== "export" && exportMenu(tab, info, scene),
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
  return h("span", {}, opener, h("div", { id, popover: "auto" }, children));
}

/**
 * @param {string} tab
 * @param {Info} info
 * @param {Scene} scene
 */
function exportMenu(tab, info, { span, pair }) {
  const isDiff = Boolean(pair) && info.mode === "file" && tab === "compare";
  const isBlame = tab === "blame";
  /** @type {Record<string, string>} */
  const query = {
    view: isBlame ? "wait" : currentView(),
    cgroup: get(isBlame ? "victim" : "workload"),
  };
  if (pair && info.mode === "file" && !isDiff) query.file = get("file") || "1";
  const chosen = span.profile.slices
    .filter((_, slice) => span.has[slice])
    .map(([start, length]) => (start + length / 2) / 1000);
  if (info.mode === "agent") [query.from, query.to] = wantedRange(info).map(String);
  if (!span.isWhole && !isDiff && chosen.length) {
    // A slice is taken if it overlaps the range at all, so the range runs from middle to middle.
    const [from, to] = [chosen[0], chosen[chosen.length - 1] + 0.001];
    [query.from, query.to] = (
      info.mode === "agent" ? [Math.floor(from), Math.ceil(to)] : [from, to]
    ).map(String);
  }
  const status = h("p", { class: "hint", role: "status" });
  const items = EXPORTS.filter(([format]) => !(isDiff && format === "kprof")).map(
    ([format, extension, text]) =>
      button(text, async () => {
        fill(status, "Preparing…");
        const name = `${isDiff ? "diff" : "profile"}.${extension}`;
        await download({ ...query, format }, name).then(
          () => fill(status, `Saved ${name}`),
          (error) =>
            fill(status, error.message || "The token is no longer accepted. Reload the page."),
        );
      }),
  );
  const scope = [
    isDiff ? "The comparison" : span.isWhole ? "All of this time" : "The selected range",
    `${query.view} stacks`,
    printable(query.cgroup),
  ];
  return menu(
    "export",
    "Export",
    h("p", { class: "hint" }, scope.filter(Boolean).join(", ")),
    ...items,
    status,
  );
}

/** @param {KeyboardEvent} event */
export function shortcut(event) {
  const isTyping =
    event.target instanceof HTMLInputElement || event.target instanceof HTMLSelectElement;
  if (isTyping || event.altKey || event.ctrlKey || event.metaKey) return;
  const tab = TABS[Number(event.key) - 1];
  if (tab) go({ tab: tab[0] });
  if (event.key === "?") document.getElementById("keys")?.togglePopover();
  const search = document.querySelector("input[type=search]");
  if (event.key === "/" && search instanceof HTMLInputElement) {
    event.preventDefault();
    search.focus();
  }
}
