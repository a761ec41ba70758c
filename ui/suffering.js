// Who suffered: for each badly hit workload, one bar of its time, split into running and each loss.

import { card, h, styled, swatch } from "./dom.js";
import { count, duration, percent } from "./format.js";
import { nameTag } from "./names.js";
import { NOBODY, ledger, shares } from "./profile.js";
import { inWords } from "./resources.js";
import { UNKNOWN_CULPRIT } from "./selection.js";
import { link } from "./state.js";

/** @typedef {import("./profile.js").Span} Span */

const MAX_WORKLOADS = 4;
const MAX_NAMED_PARTS = 3;
/** A smaller part of a workload's time is drawn, but not named. */
const LEAST_NAMED = 0.03;
/** In a range that no server has judged, a workload that lost this much of it is badly hit. */
const BADLY_HIT = 0.15;

/** Those that were denied or lost much, worst first. @param {Span} span */
export function sufferers(span) {
  const { profile, has, isWhole, durationNs } = span;
  const judged = new Set(
    profile.report.sufferers.flatMap((it) => (it.badly_hit ? [profile.ids.get(it.cgroup)] : [])),
  );
  const lost = new Map(
    ledger(span, (it) => !it.isExpected && it.victim).map((it) => [it.victim, it.lost]),
  );
  const denials = Map.groupBy(
    profile.denials.filter((it) => has[it.slice]),
    (it) => it.victim,
  );
  const all = [...new Set([...denials.keys(), ...lost.keys()])].map((id) => ({
    id,
    lost: lost.get(id) ?? 0,
    denials: denials.get(id) ?? [],
  }));
  return all.filter(
    (it) =>
      it.denials.length > 0 || (isWhole ? judged.has(it.id) : it.lost >= BADLY_HIT * durationNs),
  );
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

  const losses = ledger(
    span,
    (it) => it.victim === id && !it.isExpected && `${it.resource} ${it.culprit}`,
  );
  const parts = [
    ...losses.map((it) => ({
      kind: it.resource,
      ns: it.lost,
      text: `${inWords(it.resource)}: ${whose(it.culprit)}`,
      isUnowned: it.culprit === NOBODY,
      target: { tab: "blame", victim, culprit: pathOf(it.culprit), resource: it.resource },
    })),
    { kind: "marker", ns: ownIo, text: "on its own I/O", isUnowned: false, target: null },
    { kind: "workload", ns: running, text: "running", isUnowned: false, target: null },
  ];
  const segments = parts
    .filter((it) => it.ns > busy / 1000)
    .map(({ kind, ns, text, isUnowned }) =>
      styled(
        h("span", {
          "data-kind": kind,
          class: isUnowned && "unowned",
          title: `${size(ns)} ${text}`,
        }),
        { "flex-grow": ns / busy },
      ),
    );
  const named = parts.filter(
    (it, rank) => it.ns >= LEAST_NAMED * busy && (rank < MAX_NAMED_PARTS || !it.target),
  );
  const legend = named.map(({ kind, ns, text, target }) => {
    const content = [swatch(kind), `${size(ns)} ${text}`];
    return target ? link(target, {}, ...content) : h("span", {}, content);
  });
  const refusals = [...Map.groupBy(denials, (it) => `${it.table} ${it.culprit}`).values()].map(
    (rows) => {
      const [{ table, culprit }, events] = [rows[0], rows.reduce((sum, it) => sum + it.events, 0)];
      const what =
        table === "memory" ? `✕ ${count(events)} killed` : `▲ ${count(events)} refused by ${table}`;
      return link(
        { tab: "blame", victim, culprit: pathOf(culprit), table },
        {},
        `${what}: ${whose(culprit)}`,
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
