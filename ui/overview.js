// The first screen: what is wrong, who slowed whom, and what the recording could not see.

import { card, h } from "./dom.js";
import { count, percent, printable } from "./format.js";
import { findingCard, wasOpened } from "./findings.js";
import { matrix } from "./matrix.js";
import { findingsIn, isUrgent } from "./profile.js";
import { link } from "./state.js";
import { suffering } from "./suffering.js";
import { timeline } from "./timeline.js";

/** @typedef {import("./profile.js").Profile} Profile */

/** The rest are folded away, to keep the matrix in sight. */
const OPEN_FINDINGS = 3;

/** @param {import("./main.js").Scene} scene */
export function overview(scene) {
  const { span } = scene;
  const { profile } = span;
  const all = findingsIn(span);
  const cards = all.map((it, rank) => findingCard(it, span, { isOpen: rank === 0, leadsOn: true }));
  const isInSight = all.map((it, rank) => rank < OPEN_FINDINGS || isUrgent(it) || wasOpened(it));
  const rest = cards.filter((_, rank) => !isInSight[rank]);
  const findings = h(
    "section",
    { class: "findings", "aria-label": "Findings" },
    cards.filter((_, rank) => isInSight[rank]),
    rest.length > 0 &&
      h(
        "details",
        {},
        h("summary", {}, `${rest.length} more`),
        h("div", { class: "findings" }, rest),
      ),
  );
  return [
    h("h1", { class: "unseen" }, "Overview"),
    h(
      "div",
      { class: "overview" },
      h(
        "div",
        { class: "column" },
        span.isWhole && profile.headline.length > 0 && outlook(profile),
        suffering(span),
        timeline(scene),
        cards.length > 0 && findings,
      ),
      h(
        "div",
        { class: "column" },
        matrix(scene),
        recording(scene.whole.profile, !scene.whole.isWhole),
      ),
    ),
  ];
}

/** @param {Profile} profile */
function outlook({ headline: [whole, ...limits], report }) {
  const isCalm = report.outlook === "calm";
  return h(
    "article",
    { class: `outlook card finding ${isCalm ? "clear" : "info"}` },
    h("h2", {}, whole),
    isCalm && h("p", {}, link({ tab: "stacks" }, {}, "See where CPU time went →")),
    limits.length > 0 && h("p", { class: "hint" }, limits.join(" ")),
  );
}

/**
 * Such as `2 probes off, data dropped`, or nothing where the recording is whole.
 * @param {Profile} profile
 */
export function gaps({ report: { probes, dropped } }) {
  const off = probes.filter((probe) => probe.mode === "off").length;
  const parts = [
    off > 0 && `${off} probe${off > 1 ? "s" : ""} off`,
    Object.values(dropped).some(Boolean) && "data dropped",
  ];
  return parts.filter(Boolean).join(", ");
}

/**
 * @param {Profile} profile
 * @param {boolean} hasRange None of this is kept by slice, so it is never a range's.
 */
export function recording(
  { report: { probes, rests, dropped, cost, host, duration_ns } },
  hasRange = false,
) {
  /** @type {(term: string, text: string, isGap?: boolean) => HTMLElement[]} */
  const entry = (term, text, isGap = false) => [
    h("dt", { class: isGap && "gap" }, printable(term)),
    h("dd", {}, printable(text)),
  ];
  const noted = probes.filter((probe) => probe.mode === "off" || probe.reason);
  const whole = probes.filter((probe) => !noted.includes(probe));
  const lost = Object.entries(dropped).flatMap(([cause, times]) =>
    times ? [`${count(times)} ${cause}`] : [],
  );
  const share = (/** @type {number} */ ns) => percent(ns / (duration_ns || 1));
  const bpf =
    cost.bpf_ns === null ? "BPF time not measured" : `${share(cost.bpf_ns)} in BPF programs`;
  const rested = probes.flatMap(({ name }) => {
    const own = rests.filter((it) => it.probe === name);
    const ns = own.reduce((sum, it) => sum + it.end_unix_ns - it.start_unix_ns, 0);
    return ns > 0 ? [`${name} ${share(ns)}`] : [];
  });
  const entries = [
    rested.length > 0 ? entry("At rest, with estimates", rested.join(", ")) : [],
    ...noted.map(({ name, mode, reason }) =>
      entry(
        `${name} is ${mode === "off" ? "off" : "limited"}`,
        reason ?? "no reason was recorded",
        mode === "off",
      ),
    ),
    entry("Dropped", lost.join(", ") || "nothing", lost.length > 0),
    entry(
      "Probes on",
      whole.map(({ name, mode }) => `${name} (${mode})`).join(", ") || "no others",
    ),
    entry("Host", `${host.name}, Linux ${host.kernel}, ${host.cpus} CPUs`),
    entry(
      "kprof's cost",
      `${share(cost.cpu_ns)} of a core, ${bpf}, ${count(cost.memory_bytes / 2 ** 20)} MiB`,
    ),
  ];
  return card(
    "What this recording could see",
    hasRange && "Of all this time, not of the range.",
    h("dl", {}, entries.flat()),
  );
}
