// The agent's time controls: live mode, a fixed range, and an earlier range to compare with.

import { button, h, picker } from "./dom.js";
import { dateTime } from "./format.js";
import { get, go } from "./state.js";

/** @typedef {import("./source.js").Info} Info */

/** @type {[seconds: string, text: string][]} */
const LENGTHS = [
  ["60", "1 minute"],
  ["300", "5 minutes"],
  ["900", "15 minutes"],
  ["3600", "1 hour"],
  ["21600", "6 hours"],
  ["86400", "1 day"],
];
const USUAL_LENGTH = "300";

/** Live mode follows the newest data; a fixed range stays. */
export function isLive() {
  return !(Number(get("from")) && Number(get("to")));
}

/**
 * The range that the URL asks for, in Unix seconds.
 * @param {Info} info
 * @returns {[from: number, to: number]}
 */
export function wantedRange(info) {
  if (!isLive()) return [Number(get("from")), Number(get("to"))];
  // The agent's clock counts, since the browser's may differ.
  const newest = Math.ceil(info.newest_unix ?? Date.now() / 1000);
  return [newest - (Number(get("last")) || Number(USUAL_LENGTH)), newest];
}

/** @param {Info} info */
export function timeControls(info) {
  const [from, to] = wantedRange(info);
  const fix = (/** @type {number[]} */ [from, to]) =>
    go({ from: String(from), to: String(to), range: null });
  const resume = (/** @type {string} */ last) => go({ last, from: null, to: null, range: null });
  const local = (/** @type {number | null} */ seconds) =>
    seconds && dateTime(seconds * 1000).replace(" ", "T");
  const inputs = Object.entries({ From: from, To: to }).map(([label, seconds]) =>
    h("input", {
      type: "datetime-local",
      step: 1,
      required: true,
      value: local(seconds),
      "aria-label": label,
      "data-key": label,
    }),
  );
  const form = h(
    "form",
    { class: "field" },
    inputs[0],
    "to",
    inputs[1],
    h("button", { "data-key": "Show" }, "Show"),
  );
  form.addEventListener("input", () => inputs[1].setCustomValidity(""));
  form.addEventListener("submit", (event) => {
    event.preventDefault();
    const range = inputs.map((input) => Math.floor(new Date(input.value).getTime() / 1000));
    if (range[0] < range[1]) return fix(range);
    inputs[1].setCustomValidity("The end must come after the start.");
    form.reportValidity();
  });
  const live = isLive()
    ? button("● Live", () => fix([from, to]), {
        "aria-pressed": true,
        title: "Pause",
        "data-key": "live",
      })
    : button("Go live", () => resume(get("last")), { "aria-pressed": false, "data-key": "live" });
  const lengths = picker(
    "Last",
    isLive() ? LENGTHS : [["", "…"], ...LENGTHS],
    isLive() ? get("last") || USUAL_LENGTH : "",
    resume,
  );
  const kept = info.oldest_unix
    ? `History goes back to ${dateTime(info.oldest_unix * 1000)}`
    : "No history yet";
  return h(
    "div",
    { class: "toolbar history" },
    live,
    lengths,
    form,
    h("span", { class: "hint" }, kept),
    info.storage_error &&
      h("b", { role: "alert" }, `History is not being saved: ${info.storage_error}`),
  );
}

export function earlierPicker() {
  /** @type {[string, string][]} */
  const offsets = LENGTHS.map(([seconds, text]) => [seconds, `${text} earlier`]);
  return picker("Baseline", [["", "This range"], ...offsets], get("earlier"), (earlier) =>
    go({ earlier }),
  );
}
