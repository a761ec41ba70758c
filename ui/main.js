// Loads what the URL asks for, and shows the screen that it names.

import { blame } from "./blame.js";
import { compare } from "./compare.js";
import { button, empty, fill, h } from "./dom.js";
import { header, shortcut } from "./header.js";
import { isLive, timeControls } from "./history.js";
import { overview } from "./overview.js";
import { learnResources } from "./resources.js";
import { NeedsToken, loadInfo, loadProfiles, setToken } from "./source.js";
import { stacks } from "./stacks.js";
import { forgetScreen, get, go, watch } from "./state.js";
import { workloads } from "./workloads.js";

/**
 * What a screen is built from.
 * @typedef {object} Scene
 * @property {import("./profile.js").Span} span The profile on show, within the selected range.
 * @property {import("./profile.js").Profile[] | undefined} pair Before and after, if there are two.
 * @property {import("./source.js").Info["mode"]} mode
 */

/** @type {Map<string, (scene: Scene) => import("./dom.js").Child[]>} */
const SCREENS = new Map(Object.entries({ overview, blame, workloads, stacks, compare }));
const MIN_REFRESH_SECONDS = 2;

const [headerElement, mainElement] = ["header", "main"].map(
  (id) => /** @type {HTMLElement} */ (document.getElementById(id)),
);

/** @type {import("./source.js").Info | undefined} */
let info;
/** @type {import("./profile.js").Profile[]} */
let profiles = [];
/** @type {Error | undefined} */
let failure;
/** The part of the state that the latest load was for. @type {string | undefined} */
let loadedFor;
/** Counts loads, so that a slow answer cannot replace a newer one. */
let loads = 0;
/** While this stays the same, a new screen keeps its scroll position. */
let shownSubject = "";

async function load() {
  const serial = ++loads;
  try {
    const newInfo = await loadInfo();
    info = newInfo;
    const loaded = await loadProfiles(newInfo);
    if (serial !== loads) return;
    loaded.forEach((profile) => learnResources(profile.resources));
    [profiles, failure] = [loaded, undefined];
  } catch (error) {
    if (serial !== loads) return;
    failure = error instanceof Error ? error : new Error(String(error));
  }
  show();
  if (info?.mode === "agent" && isLive() && !(failure instanceof NeedsToken)) refreshLater(serial);
}

/** @param {number} serial */
function refreshLater(serial) {
  const refresh = () => {
    if (serial !== loads) return;
    // New data must not pull a control away from under the user's hands.
    const isBusy =
      document.hidden ||
      document.querySelector(":is(select:open, form input:focus, :popover-open, .plot:active)");
    if (isBusy) refreshLater(serial);
    else load();
  };
  setTimeout(refresh, 1000 * Math.max(info?.window_seconds ?? 0, MIN_REFRESH_SECONDS));
}

function show() {
  const pair = profiles.length === 2 ? profiles : undefined;
  const tab = SCREENS.has(get("tab"))
    ? get("tab")
    : pair && info?.mode !== "agent"
      ? "compare"
      : "overview";
  const profile = pair && get("file") === "0" ? pair[0] : profiles.at(-1);
  const scene = info && profile && { span: profile.span(get("range")), pair, mode: info.mode };
  const focused = document.activeElement?.getAttribute("data-key");
  const subject = [tab, get("function"), get("victim"), get("culprit")].join();
  const scrolled = subject === shownSubject ? scrollY : 0;
  shownSubject = subject;
  const unfolded = new Set(
    [...document.querySelectorAll("details")].flatMap((it) => (it.open ? [it.dataset.key] : [])),
  );

  forgetScreen();
  document.title = ["kprof", profile?.report.host.name, tab].filter(Boolean).join(" · ");
  fill(headerElement, header(tab, info, scene));
  if (failure instanceof NeedsToken) {
    fill(mainElement, tokenForm(failure.message));
    return mainElement.querySelector("input")?.focus();
  }
  const loading =
    !scene && !failure && h("p", { class: "notice", role: "status" }, "Loading the profile…");
  const nothing = [empty("Nothing was recorded in this time.")];
  const screen = scene && (profile.slices.length ? SCREENS.get(tab)?.(scene) : nothing);
  fill(
    mainElement,
    info?.mode === "agent" && timeControls(info),
    failure && failureNotice(failure, Boolean(scene)),
    loading,
    screen,
  );

  document.querySelectorAll("details").forEach((it) => (it.open = unfolded.has(it.dataset.key)));
  // A flamegraph has no height until its first frame is drawn, so hold the page open until then.
  mainElement.style.minHeight = scrolled ? `${scrolled + innerHeight}px` : "";
  scrollTo(0, scrolled);
  const again = focused && document.querySelector(`[data-key="${CSS.escape(focused)}"]`);
  if (again instanceof HTMLElement) again.focus({ preventScroll: true });
}

/**
 * @param {Error} error
 * @param {boolean} isStale
 */
function failureNotice(error, isStale) {
  const text = isStale
    ? "Showing the last data that loaded. "
    : "The profile could not be loaded. ";
  const giveUp = get("earlier") && button("Drop the baseline", () => go({ earlier: null }));
  return h(
    "p",
    { class: "card failure", role: "alert" },
    h("span", {}, h("b", {}, text), error.message),
    button("Try again", load),
    giveUp,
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
  const form = h(
    "form",
    { class: "card token" },
    h("h1", {}, "This agent needs its token"),
    h(
      "p",
      { class: "hint" },
      "It is in the file given to --token-file. It stays in this tab until you close it.",
    ),
    h("div", { class: "field" }, input, h("button", {}, "Open")),
    complaint && h("p", { role: "alert" }, complaint),
  );
  form.addEventListener("submit", (event) => {
    event.preventDefault();
    setToken(input.value);
    load();
  });
  return form;
}

addEventListener("keydown", shortcut);
watch(() => {
  const wanted = [get("last"), get("from"), get("to"), get("earlier")].join();
  if (wanted !== loadedFor) {
    [loadedFor, profiles, failure] = [wanted, [], undefined];
    load();
  }
  show();
});
