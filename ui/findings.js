// A finding as a card, and the way from it to its two stacks.

import { h } from "./dom.js";
import { clock, duration, percent, period, printable } from "./format.js";
import { extent } from "./profile.js";
import { link } from "./state.js";

/** @typedef {import("./profile.js").Finding} Finding */
/** @typedef {import("./profile.js").Span} Span */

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
  const [from, to] = [worst.start_unix_ns, worst.end_unix_ns].map((ns) => Math.round(ns / 1e6));
  const [first, last] = extent(span);
  const isPart = from > first + 500 || to < last - 500;
  const time = isPart ? { range: `${from}-${to}` } : {};
  if (!resource && !table) return { tab: "stacks", workload: victims[0] ?? culprit, ...time };
  return { tab: "blame", victim: worst.victims.join("\n"), culprit, resource, table, ...time };
}

/**
 * @param {Finding} finding
 * @param {{from?: Span, isOpen: boolean}} options With a span to go from, it leads to its stacks.
 */
export function findingCard(finding, { from, isOpen }) {
  const { id, severity, evidence, fix, basis, culprit, victims, chain, table } = finding;
  const key = [id, table, culprit, victims[0]].join();
  const lines = [...parties(finding), ...evidence.map(printable)];
  const body = h(
    "div",
    { class: "body" },
    chain.length > 0 && causes(finding),
    lines.length > 0 && h("pre", {}, lines.join("\n")),
    h("p", {}, h("b", {}, "Fix: "), printable(fix)),
    finding.command && h("pre", { class: "command" }, printable(finding.command)),
    finding.undo && h("p", {}, h("b", {}, "Undo:")),
    finding.undo && h("pre", { class: "command" }, printable(finding.undo)),
  );
  const target = from && targetOf(finding, from);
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
    isOpen ? body : h("details", {}, h("summary", {}, "Evidence and fix"), body),
  );
}

/** From the first cause down to the harm. @param {Finding} finding */
function causes(finding) {
  const steps = finding.chain.map((it) => printable(it.summary)).reverse();
  const harm = steps.reduce(
    (rest, step) => rest.replace(`${step}, and so `, ""),
    sentence(finding),
  );
  return h(
    "ol",
    { class: "chain", "aria-label": "Chain of causes" },
    [...steps, harm].map((step) => h("li", {}, step)),
  );
}

/** As the text report has them. @param {Finding} finding */
export function parties({ processes, object, slowdown, longest_stall_ns }) {
  const felt = [
    slowdown && `${slowdown.toFixed(1)} times slower`,
    longest_stall_ns && longest_stall_ns >= 1e6 && `stalls of up to ${duration(longest_stall_ns)}`,
  ];
  /** @param {import("./profile.js").Process} it */
  const describe = (it) => {
    const pid =
      it.pid && `PID ${it.pid}${it.container_pid ? `, ${it.container_pid} in its container` : ""}`;
    const origin = pid || (it.parent && `started by ${it.parent}, PID ${it.parent_pid}`);
    return `${it.arguments ?? it.name} (${[origin, percent(it.share)].filter(Boolean).join("; ")})`;
  };
  const sides = ["culprit", "victim"].map((role) => [
    role,
    processes
      .filter((it) => it.role === role)
      .map(describe)
      .join(", "),
  ]);
  return [["harm", felt.filter(Boolean).join(", ")], ...sides, ["object", object]].flatMap(
    ([title, text]) => (text ? [printable(`${title}: ${text}`)] : []),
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
