// Who suffered: for each badly hit workload, one bar of its time, split into running and each loss.

import { card, h, styled, swatch } from "./dom.js";
import { denials as inDenials, duration, percent } from "./format.js";
import { nameTag } from "./names.js";
import { NOBODY, findingsIn, ledger, shares } from "./profile.js";
import { inWords } from "./resources.js";
import { UNKNOWN_CULPRIT } from "./selection.js";
import { link } from "./state.js";

/** @typedef {import("./profile.js").Span} Span */

const MAX_WORKLOADS = 4;
const MAX_NAMED_PARTS = 3;
/** A smaller part of a workload's time is drawn, but not named. */
const LEAST_NAMED = 0.03;

/** Those that were denied or lost much, worst first. @param {Span} span */
function sufferers(span) {
  const { profile, has, isWhole } = span;
  // In a range that no server has judged, they are the victims of its warnings.
  const paths = isWhole
    ? profile.report.sufferers.flatMap((it) => (it.badly_hit ? it.cgroup : []))
    : findingsIn(span).flatMap((it) => (it.severity === "info" ? [] : it.victims));
  const judged = new Set(paths.map((it) => profile.ids.get(it)));
  const lost = new Map(ledger(span, (it) => it.victim).map((it) => [it.victim, it.lost]));
  const denials = Map.groupBy(
    profile.denials.filter((it) => has[it.slice]),
    (it) => it.victim,
  );
  const all = [...new Set([...denials.keys(), ...lost.keys()])].map((id) => ({
    id,
    lost: lost.get(id) ?? 0,
    denials: denials.get(id) ?? [],
  }));
  const refusals = [...denials.values()].flat();
  const holders = new Set(refusals.flatMap((it) => (it.culprit === it.victim ? [] : it.culprit)));
  // Whoever filled a table is refused too, and is no victim of it.
  return all
    .filter((it) => it.denials.length > 0 || judged.has(it.id))
    .sort((a, b) => Number(holders.has(a.id)) - Number(holders.has(b.id)));
}

/** @param {Span} span */
export function suffering(span) {
  const hit = sufferers(span);
  const more = hit.length - MAX_WORKLOADS;
  const inSpan = hit.length ? shares(span, "cpu") : [];
  return (
    hit.length > 0 &&
    card(
      "Who suffered",
      more > 0
        ? link({ tab: "workloads" }, {}, `${more} more →`)
        : "A bar is the time that a workload had work to do.",
      h(
        "ul",
        { class: "suffering" },
        hit.slice(0, MAX_WORKLOADS).map((it) => sufferer(span, it, inSpan[it.id])),
      ),
    )
  );
}

/**
 * @param {Span} span
 * @param {ReturnType<typeof sufferers>[0]} workload
 * @param {number} inSpan How much of its work lies in the span.
 */
function sufferer(span, { id, lost, denials }, inSpan) {
  const { profile } = span;
  const victim = profile.workloads[id].cgroup;
  const [running, ownIo] = profile.work[id].map((ns) => (ns ?? 0) * inSpan);
  const [isKnown, busy] = [profile.work[id][0] !== null, lost + running + ownIo];
  /** @param {number} ns */
  const size = (ns) => (isKnown ? percent(ns / busy) : duration(ns));
  /** @param {number} culprit */
  const whose = (culprit) =>
    culprit === NOBODY
      ? "no known culprit"
      : culprit === id
        ? "its own doing"
        : profile.nameOf(culprit);
  /** @param {number} culprit */
  const pathOf = (culprit) => profile.workloads[culprit]?.cgroup ?? UNKNOWN_CULPRIT;

  const losses = ledger(span, (it) => it.victim === id && `${it.resource} ${it.culprit}`);
  const parts = [
    ...losses.map((it) => ({
      kind: it.resource,
      ns: it.lost,
      text: `${inWords(it.resource)}: ${whose(it.culprit)}`,
      isInferred: it.inferred,
      target: { tab: "blame", victim, culprit: pathOf(it.culprit), resource: it.resource },
    })),
    { kind: "marker", ns: ownIo, text: "on its own I/O", isInferred: false, target: null },
    { kind: "workload", ns: running, text: "running", isInferred: false, target: null },
  ];
  const segments = parts
    .filter((it) => it.ns > busy / 1000)
    .map(({ kind, ns, text, isInferred }) =>
      styled(
        h("span", {
          "data-kind": kind,
          class: isInferred && "inferred",
          title: `${size(ns)} ${text}`,
        }),
        { "flex-grow": ns / busy },
      ),
    );
  const named = parts.filter(
    (it, rank) => it.ns >= LEAST_NAMED * busy && (rank < MAX_NAMED_PARTS || !it.target),
  );
  const legend = named.map(({ kind, ns, text, isInferred, target }) => {
    const content = [swatch(kind), `${isInferred ? "~" : ""}${size(ns)} ${text}`];
    return target ? link(target, {}, ...content) : h("span", {}, content);
  });
  const refusals = [...Map.groupBy(denials, (it) => `${it.table} ${it.culprit}`).values()].map(
    (rows) => {
      const [{ table, culprit }, events] = [rows[0], rows.reduce((sum, it) => sum + it.events, 0)];
      const why =
        culprit === NOBODY || culprit === id
          ? `: ${whose(culprit)}`
          : `, because of ${whose(culprit)}`;
      return link(
        { tab: "blame", victim, culprit: pathOf(culprit), table },
        {},
        `${table === "memory" ? "✕" : "▲"} ${inDenials(table, events)}${why}`,
      );
    },
  );
  const isHit = lost > 0 && (!denials.length || lost >= LEAST_NAMED * span.durationNs);
  return h(
    "li",
    { "data-key": victim },
    h(
      "div",
      { class: "who" },
      h("b", {}, nameTag(profile, id)),
      isHit && `lost ${duration(lost)}${isKnown ? `, ${size(lost)} of its time` : ""}`,
    ),
    isHit && h("div", { class: "split", "aria-hidden": true }, segments),
    h("div", { class: "parts" }, refusals, isHit && legend),
  );
}
