// Loads what the URL asks for, and shows the screen that it names.

import { blame } from "./blame.js";
import { compare } from "./compare.js";
import { button, empty, fill, h } from "./dom.js";
import { episodes } from "./episodes.js";
import { duration, period } from "./format.js";
import { header, shortcut } from "./header.js";
import { timeControls } from "./history.js";
import { limits } from "./limits.js";
import { overview } from "./overview.js";
import { extent } from "./profile.js";
import { learnResources } from "./resources.js";
import { readSelection, subject } from "./selection.js";
import {
  NeedsToken,
  forgetProfiles,
  loadInfo,
  loadProfiles,
  needsStacks,
  setToken,
} from "./source.js";
import { stacks } from "./stacks.js";
import { forgetScreen, get, go, watch } from "./state.js";
import { workloads } from "./workloads.js";

/**
 * What a screen is built from.
 * @typedef {object} Scene
 * @property {import("./selection.js").Selection} selection
 * @property {import("./profile.js").Span} span The selected range. Every figure comes from this.
 * @property {import("./profile.js").Span} whole All of the source's time, with the range marked.
 * @property {import("./source.js").Loaded["baseline"]} baseline
 * @property {import("./source.js").Info} info
 */

/** @type {Record<string, (scene: Scene) => import("./dom.js").Child[]>} */
const SCREENS = { overview, blame, workloads, stacks, compare, episodes, limits };

const [headerElement, mainElement] = ["header", "main"].map(
  (id) => /** @type {HTMLElement} */ (document.getElementById(id)),
);

/** @type {import("./source.js").Info | undefined} */
let info;
/** Where the agent's history ended when the screen was loaded. @type {number | null | undefined} */
let newestLoaded;
/** @type {import("./source.js").Loaded | undefined} */
let loaded;
/** @type {Error | undefined} */
let failure;
/** What the latest load was for: its source, and all that it depends on. @type {string[]} */
let loadedFor = [];
let isLoading = false;
/** Counts loads, so that a slow answer cannot replace a newer one. */
let loads = 0;
/** While this stays the same, a new screen keeps its scroll position. */
let shownScreen = "";

/** @param {boolean} isAfresh Whether to ask for the source again too. */
async function load(isAfresh) {
  const serial = ++loads;
  try {
    const newInfo = isAfresh || !info ? await loadInfo() : info;
    if (serial !== loads) return;
    if (isAfresh && loaded && !isLoading && !failure) {
      // The figures hold still while they are being pressed, picked from or copied.
      const isInUse =
        document.querySelector("main :active") || getSelection()?.isCollapsed === false;
      if (isInUse || newInfo.newest_unix === newestLoaded) return refreshLater(serial, newInfo);
    }
    if (isAfresh) {
      newestLoaded = newInfo.newest_unix;
      forgetProfiles();
    }
    if (!loaded || isLoading) info = newInfo;
    const profiles = await loadProfiles(newInfo);
    if (serial !== loads) return;
    learnResources(profiles.whole.resources);
    [info, loaded, failure] = [profiles.info, profiles, undefined];
  } catch (error) {
    if (serial !== loads) return;
    failure = error instanceof Error ? error : new Error(String(error));
    if (isLoading) loaded = undefined;
  }
  isLoading = false;
  show();
  if (info?.mode === "agent" && readSelection(info).isLive && !(failure instanceof NeedsToken))
    refreshLater(serial, info);
}

/**
 * Asks again once the next window is due.
 * @param {number} serial
 * @param {import("./source.js").Info} info
 */
function refreshLater(serial, info) {
  const window = info.window_seconds ?? 0;
  const due = Math.min((newestLoaded ?? 0) + window - (info.now_unix ?? 0), window);
  const refresh = () =>
    serial === loads && (document.hidden ? setTimeout(refresh, 1000) : load(true));
  setTimeout(refresh, 1000 * Math.max(due, 1));
}

/** Keeps the card that is being read where it is on screen, whatever comes in above it. */
function holdPlace() {
  const find = (/** @type {string} */ key) =>
    mainElement.querySelector(`.finding[data-key="${CSS.escape(key)}"]`);
  const key = document.activeElement?.closest(".finding")?.getAttribute("data-key");
  const top = key && find(key)?.getBoundingClientRect().top;
  return () => {
    const card = key && find(key);
    if (!card || typeof top !== "number") return;
    const moved = card.getBoundingClientRect().top - top;
    if (moved > 0)
      mainElement.style.minHeight = `${scrollY + moved + innerHeight - mainElement.offsetTop}px`;
    scrollBy(0, moved);
    if (!card.contains(document.activeElement))
      card.querySelector("summary")?.focus({ preventScroll: true });
  };
}

function show() {
  // Until a range's data has come, the last screen stays, and says that it is out of date.
  mainElement.ariaBusy = String(isLoading);
  if (isLoading && loaded) return;
  const selection = readSelection(info);
  const { tab, range } = selection;
  const whole = loaded?.whole.span(range);
  const scene = info &&
    loaded &&
    whole && {
      selection,
      span: loaded.part?.span() ?? whole,
      whole,
      baseline: loaded.baseline,
      info,
    };

  const restorePlace = holdPlace();
  forgetScreen();
  const time = scene?.span.durationNs && period(extent(scene.span));
  document.title = ["kprof", loaded?.whole.report.host.name, tab, scene && subject(scene), time]
    .filter(Boolean)
    .join(" · ");
  fill(headerElement, header(tab, info, scene));
  if (failure instanceof NeedsToken) {
    fill(mainElement, tokenForm(failure.message));
    return mainElement.querySelector("input")?.focus();
  }
  const hadFocus = mainElement.contains(document.activeElement);
  fill(
    mainElement,
    info?.mode === "agent" && timeControls(info, selection, Boolean(failure)),
    failure && failureNotice(failure, Boolean(scene)),
    !scene && !failure && h("p", { class: "notice", role: "status" }, "Loading the profile…"),
    scene && scope(scene),
    scene && (scene.span.durationNs ? SCREENS[tab](scene) : nothing(range)),
  );
  const screen = [tab, get("function"), get("victim"), get("culprit")].join();
  if (screen === shownScreen) {
    restorePlace();
  } else {
    mainElement.style.minHeight = "";
    scrollTo(0, 0);
  }
  shownScreen = screen;
  if (hadFocus && !mainElement.contains(document.activeElement))
    (mainElement.querySelector("canvas") ?? mainElement).focus({ preventScroll: true });
}

/** @param {string} range */
function nothing(range) {
  return [
    h("h1", {}, "No data"),
    empty(`Nothing was recorded in this ${range ? "range" : "time"}.`),
  ];
}

/** Says, above all figures, what they are for where that is not everything. @param {Scene} scene */
function scope({ selection: { range }, span }) {
  const label = span.durationNs
    ? `${period(extent(span))}, ${duration(span.durationNs)}`
    : "An empty range";
  const notes = [
    span.profile.isNarrowed &&
      "This page holds only what concerns some workloads, so other figures are parts, not totals.",
    !span.isWhole &&
      "CPU time and counters are shared out. Each finding has the figures of its whole episode.",
  ];
  return (
    (range || notes[0]) &&
    h(
      "div",
      { class: "scope toolbar" },
      range &&
        button(`Range: ${label} ✕`, () => go({ range: null }), {
          class: "chosen",
          "data-key": "clear",
          title: "Clear the range",
        }),
      h("span", { class: "hint" }, notes.filter(Boolean).join(" ")),
    )
  );
}

/**
 * @param {Error} error
 * @param {boolean} isStale
 */
function failureNotice(error, isStale) {
  const text = isStale
    ? "Showing the last data that loaded. "
    : "The profile could not be loaded. ";
  return h(
    "p",
    { class: "failure card", role: "alert" },
    h("span", {}, h("b", {}, text), error.message),
    button("Try again", () => load(true)),
  );
}

/** @param {string} complaint */
function tokenForm(complaint) {
  // With no `name`, the token could not reach a URL even if the form were submitted.
  const input = h("input", {
    type: "password",
    required: true,
    autocomplete: "off",
    "aria-label": "Token",
  });
  /** @type {import("./dom.js").Handler} */
  const submit = (event) => {
    event.preventDefault();
    setToken(event.target.querySelector("input").value);
    load(true);
  };
  return h(
    "form",
    { class: "token card", submit },
    h("h1", {}, "This page needs a token"),
    h(
      "p",
      { class: "hint" },
      "It is in the file given to --token-file. It stays in this tab until you close it.",
    ),
    h("div", { class: "field" }, input, h("button", {}, "Open")),
    complaint && h("p", { role: "alert" }, complaint),
  );
}

addEventListener("keydown", shortcut);
watch(() => {
  const source = [get("last"), get("from"), get("to")].join();
  const wanted = [
    source,
    get("file"),
    get("range"),
    get("earlier"),
    readSelection(info).tab === "compare",
    info?.mode === "agent" && needsStacks(info),
  ].join();
  if (wanted !== loadedFor[1]) {
    const isAfresh = source !== loadedFor[0];
    [loadedFor, isLoading, failure] = [[source, wanted], true, undefined];
    load(isAfresh);
  }
  show();
});
