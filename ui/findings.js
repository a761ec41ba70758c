// A finding as a card, and the way from it to its two stacks.

import { copyButton } from "./clipboard.js";
import { h } from "./dom.js";
import { clock, period, printable } from "./format.js";
import { extent } from "./profile.js";
import { inWords } from "./resources.js";
import { UNKNOWN_CULPRIT } from "./selection.js";
import { link } from "./state.js";

/** @typedef {import("./profile.js").Finding} Finding */
/** @typedef {import("./profile.js").Span} Span */

/** Whether each story's evidence is open, once it has been. @type {Map<string, boolean>} */
const opened = new Map();

/** The same for each time that it happens. @param {Finding} finding */
export function storyOf({ id, table, culprit, victims }) {
  return [id, table, culprit ?? victims[0]].join();
}

/** @param {Finding} finding */
export function wasOpened(finding) {
  return Boolean(opened.get(storyOf(finding)));
}

/** @param {Finding} finding */
export function sentence({ summary, basis }) {
  return printable(summary).replace(` (${basis})`, "");
}

/** @param {Finding} finding */
export function timeOf({ start_unix_ns, end_unix_ns, worst_unix_ns, began_earlier, goes_on }) {
  const beyond = [began_earlier && "began earlier", goes_on && "goes on"].filter(Boolean);
  return [
    period([start_unix_ns / 1e6, end_unix_ns / 1e6]),
    `worst at ${clock(worst_unix_ns / 1e6)}`,
    ...beyond,
  ].join(", ");
}

/**
 * The selection whose figures are the finding's: its parties, and the time of its worst occurrence.
 * @param {Finding} finding
 * @param {Span} span
 * @returns {import("./state.js").Changes}
 */
export function targetOf(finding, span) {
  const { id, victims, culprit, resource, table, worst_unix_ns } = finding;
  const worst =
    span.profile.episodes.find(
      (it) => it.id === id && it.culprit === culprit && it.worst_unix_ns === worst_unix_ns,
    ) ?? finding;
  const [from, end] = [worst.start_unix_ns, worst.end_unix_ns].map((ns) => Math.round(ns / 1e6));
  // A kill takes no time, and a range must.
  const to = Math.max(end, from + 1000);
  const [first, last] = extent(span);
  const isPart = from > first + 500 || to < last - 500;
  const time = isPart ? { range: `${from}-${to}` } : {};
  if (!resource && !table) return { tab: "stacks", workload: victims[0] ?? culprit, ...time };
  return { tab: "blame", victim: worst.victims.join("\n"), culprit, resource, table, ...time };
}

/**
 * @param {Finding} finding
 * @param {Span} span
 * @param {{isOpen: boolean, leadsOn?: boolean}} options
 */
export function findingCard(finding, span, { isOpen, leadsOn }) {
  const { id, severity, evidence, fix, basis, outcome } = finding;
  const key = storyOf(finding);
  const lines = [...finding.parties, ...evidence].map(printable);
  const body = h(
    "div",
    { class: "body" },
    causes(finding, span),
    lines.length > 0 && h("pre", {}, lines.join("\n")),
    h("p", {}, h("b", {}, "Fix: "), printable(fix)),
    pastable("the command", finding.command),
    pastable("the placement", finding.placement),
    outcome && h("p", { class: "outcome" }, printable(outcome)),
    finding.undo && h("p", { class: "undo" }, h("b", {}, "Undo:")),
    pastable("the undo", finding.undo),
  );
  /** @type {import("./dom.js").Handler} */
  const toggle = (event) => void opened.set(key, event.target.open);
  const target = leadsOn && targetOf(finding, span);
  return h(
    "article",
    { class: `card finding ${severity}`, "data-key": key },
    h(
      "div",
      { class: "tags" },
      h("span", { class: "severity" }, severity),
      basisTag(basis === "inferred"),
      h("span", { class: "hint" }, `${id} · ${timeOf(finding)}`),
      target && link(target, { class: "onward" }, "Show the code →"),
    ),
    h("h2", {}, target ? link(target, { tabindex: -1 }, sentence(finding)) : sentence(finding)),
    h(
      "details",
      { open: opened.get(key) ?? isOpen, toggle },
      h("summary", {}, "Evidence and fix"),
      body,
    ),
  );
}

/**
 * @param {string} what
 * @param {string | null} text
 */
function pastable(what, text) {
  if (!text) return null;
  const shown = h("pre", { class: "command" }, printable(text));
  return h(
    "div",
    { class: "pastable", "data-key": what },
    shown,
    copyButton(`Copy ${what}`, () => text),
  );
}

/**
 * From the root cause, through any daemon, to the victims. Each arrow opens the stacks at its two ends.
 * @param {Finding} finding
 * @param {Span} span
 */
function causes(finding, span) {
  const { chain, culprit, via, victims, resource, table, basis } = finding;
  const root = chain.length ? chain.at(-1)?.culprit : culprit;
  const last = chain[0]?.workload ?? culprit;
  if (!last || !victims.length || (!chain.length && victims.includes(last))) return null;
  const whole = targetOf(finding, span);
  /** @param {string} text */
  const node = (text) => h("li", { class: "node" }, text);
  /** @type {(text: string, title: string, basis: string, target: import("./state.js").Changes) => HTMLElement} */
  const arrow = (text, title, basis, target) =>
    h(
      "li",
      { class: `arrow ${basis}` },
      link(target, { title }, `${basis === "inferred" ? "~" : ""}${text}`),
    );
  const name = (/** @type {string} */ cgroup) => span.profile.nameAt(cgroup);
  const links = chain.toReversed().flatMap((it) => [
    arrow(it.resource, printable(it.summary), it.basis, {
      ...whole,
      victim: it.workload,
      culprit: it.culprit ?? UNKNOWN_CULPRIT,
      resource: it.resource,
      table: null,
    }),
    node(name(it.workload)),
  ]);
  const hasDaemon = via && via !== last;
  const others = victims.length > 1 ? ` and ${victims.length - 1} more` : "";
  return h(
    "ol",
    { class: "chain", "aria-label": "Chain of causes" },
    node(!root ? "unknown" : root === chain.at(-1)?.workload ? `${name(root)} itself` : name(root)),
    links,
    hasDaemon ? [arrow("keeps busy", "What both were doing", basis, whole), node(name(via))] : [],
    arrow(resource ?? table ?? finding.id, inWords(resource ?? ""), basis, whole),
    node(name(victims[0]) + others),
  );
}

/** @param {boolean} isInferred */
export function basisTag(isInferred) {
  const title = isInferred
    ? "Concluded from rates and shares"
    : "The kernel showed who held or ran";
  return h(
    "span",
    { class: isInferred ? "basis inferred" : "basis", title },
    isInferred ? "inferred" : "measured",
  );
}
