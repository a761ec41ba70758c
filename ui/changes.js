// What differs between two sides. The one-file page must work this out with no server, so
// `agent/export/diff` has the same rules, and its tests hold the two against each other.

import { printable } from "./format.js";
import { ledger } from "./profile.js";

/** @typedef {import("./profile.js").Profile} Profile */
/** @typedef {{victim: string, culprit: string, resource: string, lost: (number | null)[]}} Line */

/**
 * @typedef {object} Side
 * @property {import("./profile.js").Span} span
 * @property {(workload: number) => boolean} keep
 * @property {string[]} names Shared with the other side by workloads that are the same.
 * @property {number} scale Makes its totals comparable with the later side's.
 */

/**
 * A name for each workload of two profiles; those that are the same workload share one.
 * @param {Profile} before
 * @param {Profile} after
 */
export function pairedNames(before, after) {
  const keys = [before.matches, after.matches];
  const names = keys.map((side) => side.map(([name]) => name));
  const [early, late] = keys.map((side, index) => {
    const others = new Set(names[1 - index]);
    /** @type {Map<string, number[]>} */
    const byProcess = new Map();
    side.forEach(([name, process], id) => {
      if (process && !others.has(name))
        byProcess.set(process, [...(byProcess.get(process) ?? []), id]);
    });
    return byProcess;
  });
  for (const [process, ids] of early) {
    const candidates = late.get(process);
    if (ids.length === 1 && candidates?.length === 1) names[0][ids[0]] = names[1][candidates[0]];
  }
  return names.map((side) => side.map(printable));
}

/**
 * What makes the first side's stacks comparable with the second's.
 * @param {Side[]} sides
 * @param {string} view
 */
export function stackScale(sides, view) {
  const [before, after] = sides.map(({ span }) => span.profile.nsPerSample);
  const rates = view === "cpu" && before && after ? before / after : 1;
  // A small difference between sampling rates is only noise in their estimates.
  return sides[0].scale * (rates >= 0.8 && rates < 1.25 ? 1 : rates);
}

/** @param {Side[]} sides */
export function changedFindings(sides) {
  const [early, late] = sides.map(({ span: { profile }, names, keep }) => {
    const id = (/** @type {string | null} */ cgroup) => profile.ids.get(cgroup ?? "") ?? -1;
    const involved = profile.report.findings.filter((it) =>
      [it.culprit, ...it.victims].some((cgroup) => keep(id(cgroup))),
    );
    return involved.map((finding) => ({
      ...finding,
      key: `${finding.id} ${finding.table} ${names[id(finding.culprit ?? finding.victims[0])]}`,
    }));
  });
  /** @type {(findings: {key: string}[], finding: {key: string}) => boolean} */
  const holds = (findings, { key }) => findings.some((it) => it.key === key);
  const changes = [
    ...late.filter((it) => !holds(early, it)).map((it) => ({ ...it, change: "new" })),
    ...early.filter((it) => !holds(late, it)).map((it) => ({ ...it, change: "gone" })),
    ...late.filter((it) => holds(early, it)).map((it) => ({ ...it, change: "still" })),
  ];
  const rank = (/** @type {(typeof changes)[0]} */ it) =>
    ["critical", "warning", "info"].indexOf(it.severity) + (it.change === "still" ? 3 : 0);
  return changes.sort((a, b) => rank(a) - rank(b));
}

/** @param {Line} line */
export function change({ lost: [before, after] }) {
  return before === null || after === null ? null : after - before;
}

/**
 * The ledger's lines that changed, largest change first.
 * @param {Side[]} sides
 */
export function changedLines(sides) {
  /** @type {Map<string, Line>} */
  const lines = new Map();
  sides.forEach(({ span, names, keep, scale }, index) => {
    for (const line of ledger(
      span,
      (it) => (keep(it.victim) || keep(it.culprit)) && [it.victim, it.culprit, it.resource].join(),
      true,
    )) {
      const [victim, resource] = [names[line.victim], line.resource];
      const culprit = line.culprit === line.victim ? "itself" : (names[line.culprit] ?? "unknown");
      const key = [victim, culprit, resource].join("\n");
      const sum = lines.get(key) ?? {
        victim,
        culprit,
        resource,
        lost: sides.map((it) => (it.span.profile.measures(resource) ? 0 : null)),
      };
      sum.lost[index] = (sum.lost[index] ?? 0) + line.lost * scale;
      lines.set(key, sum);
    }
  });
  const size = (/** @type {Line} */ line) => Math.abs(change(line) ?? 0);
  return [...lines.values()].filter((line) => change(line) !== 0).sort((a, b) => size(b) - size(a));
}

/**
 * Largest change first. They are not scaled, as a kill is no rate.
 * @param {Side[]} sides
 */
export function changedDenials(sides) {
  /** @type {Map<string, {victim: string, culprit: string | null, table: string, before: number, after: number}>} */
  const lines = new Map();
  sides.forEach(({ span: { profile, has }, names, keep }, index) => {
    for (const it of profile.denials.filter(
      (it) => has[it.slice] && (keep(it.victim) || keep(it.culprit)),
    )) {
      const who = { victim: names[it.victim], culprit: names[it.culprit] ?? null, table: it.table };
      const sum = lines.get(JSON.stringify(who)) ?? { ...who, before: 0, after: 0 };
      sum[index ? "after" : "before"] += it.events;
      lines.set(JSON.stringify(who), sum);
    }
  });
  const size = (/** @type {{before: number, after: number}} */ it) =>
    Math.abs(it.after - it.before);
  return [...lines.values()].filter(size).sort((a, b) => size(b) - size(a));
}
