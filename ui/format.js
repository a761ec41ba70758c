// Numbers, names and kernel terms as text for people.

/** @type {Map<string, {title: string, unit: string}>} */
const VIEWS = new Map([
  ["cpu", { title: "CPU: where code ran", unit: "samples" }],
  ["wait", { title: "Wait: where victims lost time", unit: "ns" }],
  ["cause", { title: "Cause: what culprits were doing", unit: "ns" }],
  ["via", { title: "Via: what daemons did while their clients waited", unit: "ns" }],
  ["fadvise", { title: "fadvise: who called it", unit: "calls" }],
  ["dentry", { title: "Dentry: who looked up missing files", unit: "dentries" }],
  ["denied", { title: "Denied: who was refused or killed", unit: "denied" }],
  ["growth", { title: "Growth: who takes more of a tight table", unit: "taken" }],
]);

export const BUILT_IN_VIEWS = [...VIEWS.keys()];

/** @param {string} view */
export function viewTitle(view) {
  return VIEWS.get(view)?.title ?? `Counter: ${view}`;
}

/**
 * @param {string} view
 * @param {number} value
 * @param {string} [table] The denied and growth views have a unit only within one.
 */
export function amount(view, value, table) {
  if (table && view === "denied") return denials(table, value);
  const unit = table === "memory" ? "MiB" : (VIEWS.get(view)?.unit ?? "events");
  return unit === "ns" ? duration(value) : `${count(value)} ${unit}`;
}

/**
 * @param {string} table
 * @param {number} events
 */
export function denials(table, events) {
  const [one, many] =
    table === "memory"
      ? ["process killed", "processes killed"]
      : [`refusal by ${table}`, `refusals by ${table}`];
  return `${count(events)} ${events === 1 ? one : many}`;
}

// These three and `printable` are as in `agent/text.rs`, to which a test holds them.

/** @param {number} ns */
export function duration(ns) {
  if (ns < 999.5) return ns === 0 ? "0" : `${Math.round(ns)} ns`;
  const [scale, unit] = ns < 999_500 ? [1e3, "µs"] : ns < 999_500_000 ? [1e6, "ms"] : [1e9, "s"];
  const value = ns / scale;
  return `${value.toFixed(value < 99.95 ? 1 : 0)} ${unit}`;
}

/** @param {number} value */
export function count(value) {
  if (value > 0 && value < 0.5) return "<1";
  return String(Math.round(value)).replace(/\B(?=(\d{3})+$)/g, ",");
}

/** @param {number} fraction */
export function percent(fraction) {
  return `${(fraction * 100).toFixed(fraction < 0.0995 ? 1 : 0)}%`;
}

/**
 * @param {number} change
 * @param {(size: number) => string} format
 */
export function signed(change, format) {
  return change === 0 ? "0" : `${change < 0 ? "−" : "+"}${format(Math.abs(change))}`;
}

/**
 * Local time as `2024-05-01 03:12:00`.
 * @param {number} unixMs
 */
export function dateTime(unixMs) {
  const local = new Date(unixMs - new Date(unixMs).getTimezoneOffset() * 60_000);
  return Number.isNaN(local.getTime()) ? "" : local.toISOString().slice(0, 19).replace("T", " ");
}

/**
 * The browser's zone at that time, such as `UTC+01:00`.
 * @param {number} unixMs
 */
export function zone(unixMs) {
  const minutes = -new Date(unixMs).getTimezoneOffset();
  const offset = new Date(Math.abs(minutes || 0) * 60_000).toISOString().slice(11, 16);
  return minutes ? `UTC${minutes < 0 ? "-" : "+"}${offset}` : "UTC";
}

/**
 * Such as `2024-05-01 03:12:00 to 03:12:05 UTC`.
 * @param {number[]} range In Unix milliseconds.
 */
export function period([from, to]) {
  const isOneDay = dateTime(from).slice(0, 10) === dateTime(to).slice(0, 10);
  return `${dateTime(from)} to ${(isOneDay ? clock : dateTime)(to)} ${zone(to)}`;
}

/** @param {number} unixMs */
export function clock(unixMs) {
  return dateTime(unixMs).slice(11);
}

/**
 * Spells out characters that are invisible, or that would reorder the text around them.
 * @param {string} name
 */
export function printable(name) {
  return name.replace(/[\p{Cc}\u2028-\u202e\u2066-\u2069]/gu, (character) =>
    "\t\n\r".includes(character)
      ? JSON.stringify(character).slice(1, -1)
      : `\\u{${character.charCodeAt(0).toString(16)}}`,
  );
}
