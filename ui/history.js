// The agent's time controls: live mode, a fixed range, and an earlier range to compare with.

import { button, h, picker } from "./dom.js";
import { dateTime, zone } from "./format.js";
import { go } from "./state.js";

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

/** @param {number[]} range */
const fix = ([from, to]) => go({ from: String(from), to: String(to), range: null });

/**
 * @param {import("./source.js").Info} info
 * @param {Selection} selection
 * @param {boolean} hasFailed
 */
export function timeControls(info, selection, hasFailed) {
  const { from, to, isLive } = selection;
  /** @param {string} last */
  const resume = (last) => go({ last, from: null, to: null, range: null });
  const age = (info.now_unix ?? 0) - (info.newest_unix ?? Infinity);
  const isFrozen = hasFailed || age > STALE_WINDOWS * (info.window_seconds ?? 0) + 5;
  const live = isLive
    ? button(isFrozen ? "○ Not updating" : "● Live", () => fix([from, to]), {
        "aria-pressed": !isFrozen,
        title: "Pause",
        "data-key": "live",
      })
    : button("Go live", () => go({ from: null, to: null, range: null }), {
        "aria-pressed": false,
        "data-key": "live",
      });
  const oldest = info.oldest_unix && info.oldest_unix * 1000;
  return h(
    "div",
    { class: "history toolbar" },
    live,
    picker(
      "Last",
      isLive ? LENGTHS : [["", "…"], ...LENGTHS],
      isLive ? String(to - from) : "",
      resume,
    ),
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
function rangeForm({ from, to, isLive }) {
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
    const range = inputs.map((input) => Math.floor(new Date(input.value).getTime() / 1000));
    if (range[0] < range[1]) return fix(range);
    inputs[1].setCustomValidity("The end must come after the start.");
    event.target.reportValidity();
  };
  /** @type {import("./dom.js").Handler} */
  const input = (event) => event.currentTarget.elements[1].setCustomValidity("");
  const key = isLive ? "live" : `${from}-${to}`;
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
export function earlierPicker({ from, to, earlier }) {
  /** @type {[string, string][]} */
  const offsets = LENGTHS.filter(([seconds]) => Number(seconds) > to - from).map(
    ([seconds, text]) => [seconds, `${text} earlier`],
  );
  return picker(
    "Baseline",
    [["", "This range"], [String(to - from), "Just before"], ...offsets],
    String(earlier || ""),
    (earlier) => go({ earlier }),
  );
}
