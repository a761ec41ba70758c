// The agent's time controls: live mode, a fixed range, and an earlier range to compare with.

import { button, fill, h, picker } from "./dom.js";
import { dateTime, zone } from "./format.js";
import { go, widget } from "./state.js";

/** @typedef {import("./selection.js").Selection} Selection */

/** @type {[seconds: string, text: string][]} */
const LENGTHS = [
  ["60", "1 minute"],
  ["300", "5 minutes"],
  ["900", "15 minutes"],
  ["3600", "1 hour"],
  ["21600", "6 hours"],
  ["86400", "1 day"],
  ["604800", "1 week"],
];
/** Data that is older than this many windows has stopped coming. */
const STALE_WINDOWS = 3;
/** A long range moves on by one of these at a time. */
const TIMELINE_SLICES = 360;

/** @param {number} seconds */
const timeSpan = (seconds) => (seconds < 120 ? `${seconds} s` : `${Math.round(seconds / 60)} min`);

/** The button that says how old the data on screen is, whether or not the screen is built again. */
class Pulse {
  element = h("span", { class: "field" });
  draw = () => {};

  constructor() {
    const timer = setInterval(
      () => (this.element.isConnected ? this.draw() : clearInterval(timer)),
      1000,
    );
  }
}

/**
 * @param {import("./source.js").Info} info
 * @param {Selection} selection
 * @param {boolean} hasFailed
 */
export function timeControls(info, selection, hasFailed) {
  const { from, to, isLive } = selection;
  /** @param {string} last */
  const resume = (last) => go({ last, from: null, to: null, range: null });
  const pulse = () => {
    const now = (info.now_unix ?? 0) + (Date.now() - (info.asked_ms ?? 0)) / 1000;
    const age = Math.max(0, Math.round(now - (info.newest_unix ?? now)));
    const usual = STALE_WINDOWS * (info.window_seconds ?? 0) + (to - from) / TIMELINE_SLICES + 2;
    const isFrozen = hasFailed || age > usual;
    const pause = () => go({ from: String(from), to: String(to) });
    const attributes = { "aria-pressed": !isFrozen, title: "Pause", "data-key": "live" };
    return [
      button(isFrozen ? "○ Not updating" : "● Live", pause, attributes),
      h("span", { class: "hint age" }, `${timeSpan(age)} old`),
    ];
  };
  const live = isLive
    ? widget(
        "pulse",
        () => new Pulse(),
        (it) => (it.draw = () => fill(it.element, pulse()))(),
      )
    : button("Go live", () => go({ from: null, to: null, range: null }), {
        "aria-pressed": false,
        "data-key": "live",
      });
  const last = isLive ? String(to - from) : "";
  /** @type {[string, string][]} */
  const unlisted = LENGTHS.some(([seconds]) => seconds === last)
    ? []
    : [[last, isLive ? timeSpan(to - from) : "…"]];
  const oldest = info.oldest_unix && info.oldest_unix * 1000;
  return h(
    "div",
    { class: "history toolbar" },
    live,
    picker("Last", [...unlisted, ...LENGTHS], last, resume),
    rangeForm(selection),
    h(
      "span",
      { class: "hint" },
      oldest ? `History goes back to ${dateTime(oldest)} ${zone(oldest)}` : "No history yet",
    ),
    info.storage_error &&
      h("b", { role: "alert" }, `History is not being saved: ${info.storage_error}`),
  );
}

/** What is typed here stays until the range is changed. @param {Selection} selection */
function rangeForm({ start: from, end: to, isLive, range }) {
  const [first, last] = Object.entries({ From: from, To: to }).map(([label, seconds]) =>
    h("input", {
      type: "datetime-local",
      step: 1,
      required: true,
      value: dateTime(seconds * 1000).replace(" ", "T"),
      "aria-label": label,
    }),
  );
  /** @type {import("./dom.js").Handler} */
  const submit = (event) => {
    event.preventDefault();
    const inputs = [...event.target.querySelectorAll("input")];
    const [start, end] = inputs.map((input) => Math.floor(new Date(input.value).getTime() / 1000));
    if (start < end) return go({ from: String(start), to: String(end), range: null });
    inputs[1].setCustomValidity("The end must come after the start.");
    event.target.reportValidity();
  };
  /** @type {import("./dom.js").Handler} */
  const input = (event) => event.currentTarget.elements[1].setCustomValidity("");
  const key = isLive && !range ? "live" : `${from}-${to}`;
  return h(
    "form",
    { class: "field", "data-key": key, submit, input },
    first,
    "to",
    last,
    h("span", {}, zone(to * 1000)),
    h("button", {}, "Show"),
  );
}

/** @param {Selection} selection */
export function earlierPicker({ start, end, earlier }) {
  const length = Math.ceil(end - start);
  /** @type {[string, string][]} */
  const offsets = LENGTHS.filter(([seconds]) => Number(seconds) > length).map(([seconds, text]) => [
    seconds,
    `${text} earlier`,
  ]);
  // The least offset stays "just before" whatever the length becomes.
  const chosen = earlier === length ? "1" : String(earlier || "");
  return picker(
    "Baseline",
    [["", "This range"], ["1", "Just before"], ...offsets],
    chosen,
    (earlier) => go({ earlier }),
  );
}
