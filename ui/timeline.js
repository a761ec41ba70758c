// Time lost on each resource over all of the source's time, with its episodes, denials and gaps.
// Dragging across it selects a range.

import { fill, h, styled, swatch } from "./dom.js";
import { responseLanes } from "./responses.js";
import { sentence, storyOf, targetOf } from "./findings.js";
import { clock, dateTime, denials, duration, period, zone } from "./format.js";
import { extent, ledger, whyNoLoss } from "./profile.js";
import { RESOURCES, inWords } from "./resources.js";
import { UNKNOWN_CULPRIT } from "./selection.js";
import { go, link, widget } from "./state.js";

/** @typedef {import("./main.js").Scene} Scene */
/** @typedef {import("./profile.js").Blame} Blame */
/** @typedef {(profile: import("./profile.js").Profile) => (line: Blame) => boolean} Keep */

const MAX_LANES = 4;
const MAX_MARKS = 60;
const DAY_MS = 86_400_000;

/**
 * @param {Scene} scene
 * @param {{keep?: Keep, isCompact?: boolean}} options
 */
export function timeline(scene, { keep = () => () => true, isCompact = false } = {}) {
  const { whole, span, selection } = scene;
  const { profile } = whole;
  const gaps = profile.report.gaps.map((it) => ({
    ...it,
    time: [it.start_unix_ns / 1e6, it.end_unix_ns / 1e6],
  }));
  const times = [extent(profile.span()), ...gaps.map((it) => it.time)].flat();
  const [start, end] = [Math.min(...times), Math.max(...times)];
  const fraction = (/** @type {number} */ ms) =>
    Math.max(0, Math.min(1, (ms - start) / (end - start || 1)));
  /** @type {Place} */
  const place = (element, [from, to]) =>
    styled(element, {
      left: `${100 * fraction(from)}%`,
      width: `${100 * (fraction(to) - fraction(from))}%`,
    });

  /** @param {import("./profile.js").Span} of */
  const linesOf = (of) => {
    const isKept = keep(of.profile);
    return ledger(
      of,
      (it) =>
        isKept(it) &&
        (!selection.resource || it.resource === selection.resource) &&
        `${it.slice} ${it.resource} ${it.inferred}`,
    );
  };
  const [lines, peak] = [linesOf(profile.span()), stacked(span.profile, linesOf(span)).peak];
  const usual = `${peak ? `Peak: ${duration(peak)} lost per second.` : whyNoLoss(span, selection.resource)} Drag to select a range.`;
  const shaded = gaps.map(({ time, probe }) =>
    place(
      h("div", {
        class: probe ? "gap shed" : "gap",
        title: `${probe ? `The ${probe} probe was shed` : "Nothing was recorded"}: ${period(time)}`,
      }),
      time,
    ),
  );
  const plot = widget(
    "plot",
    () => new Plot(),
    (it) =>
      it.show({
        whole,
        lines,
        usual,
        start,
        end,
        place,
        layers: [chart(whole, lines, place), ...shaded],
      }),
  );

  const ticks = [0, 0.25, 0.5, 0.75, 1].map((part) => start + part * (end - start));
  const labels = ticks.map((time, at) =>
    !at
      ? `${dateTime(time)} ${zone(time)}`
      : end - start > DAY_MS
        ? dateTime(time).slice(5, 16)
        : clock(time),
  );
  return h(
    "section",
    { class: `timeline card${isCompact ? " compact" : ""}`, "aria-label": "Timeline" },
    !isCompact && responseLanes(scene, place),
    plot,
    h(
      "div",
      { class: "axis" },
      labels.map((label) => h("span", {}, label)),
    ),
    !isCompact && [...episodeLanes(whole, place), denialMarks(whole, place)],
    h(
      "div",
      { class: "legend" },
      resourceChips(span, keep(span.profile)),
      lines.some((it) => it.inferred) &&
        h("span", {}, h("span", { class: "swatch cell own inferred" }), "inferred"),
      gaps.length > 0 && h("span", {}, h("span", { class: "swatch gap" }), "not watched"),
    ),
  );
}

/** @typedef {(element: HTMLElement, time: number[]) => HTMLElement} Place */

/**
 * Slices differ in length, so heights are rates: nanoseconds lost in each second.
 * @param {import("./profile.js").Profile} profile
 * @param {Blame[]} lines
 */
function stacked({ slices }, lines) {
  const order = [...RESOURCES.keys()];
  const heights = slices.map(() => 0);
  const bars = lines
    .toSorted((a, b) => a.slice - b.slice || order.indexOf(a.resource) - order.indexOf(b.resource))
    .map((line) => {
      const rate = (line.lost * 1000) / (slices[line.slice][1] || 1);
      return { line, rate, top: (heights[line.slice] += rate) };
    });
  return { bars, peak: Math.max(0, ...heights) };
}

/**
 * @param {import("./profile.js").Span} whole
 * @param {Blame[]} lines
 * @param {Place} place
 */
function chart({ profile, has }, lines, place) {
  const { bars, peak } = stacked(profile, lines);
  // A calm host must look calm.
  const scale = 100 / Math.max(peak, 2e8);
  const boxes = bars
    .filter(({ rate }) => rate * scale >= 0.2)
    .map(({ line, rate, top }) => {
      const [from, length] = profile.slices[line.slice];
      const box = h("i", {
        class: line.inferred && "inferred",
        "data-kind": line.resource,
        "data-outside": !has[line.slice],
      });
      styled(box, { bottom: `${(top - rate) * scale}%`, height: `${rate * scale}%` });
      return place(box, [from, from + length]);
    });
  return h("div", { class: "bars", "aria-hidden": true }, boxes);
}

/**
 * A row for each of the worst stories and one for all others, with a mark for each time that it happened.
 * @param {import("./profile.js").Span} whole
 * @param {Place} place
 */
function episodeLanes({ profile }, place) {
  const warnings = profile.episodes.filter((it) => it.severity !== "info");
  const stories = [...Map.groupBy(warnings, storyOf)];
  const all = profile.span();
  /** @type {(key: string, label: import("./dom.js").Child, episodes: typeof warnings) => HTMLElement} */
  const lane = (key, label, episodes) => {
    const marks = episodes
      .slice(0, MAX_MARKS)
      .reverse()
      .map((it) => {
        const time = [it.start_unix_ns / 1e6, it.end_unix_ns / 1e6];
        const text = `${it.severity}: ${sentence(it)}; ${period(time)}`;
        const attributes = { class: `episode ${it.severity}`, title: text, "aria-label": text };
        return place(link({ range: null, ...targetOf(it, all) }, attributes), time);
      });
    const unmarked =
      episodes.length > MAX_MARKS && ` (the worst ${MAX_MARKS} of ${episodes.length})`;
    return h(
      "div",
      { class: "lane", "data-key": key },
      h("span", { class: "hint" }, label, unmarked),
      h("div", {}, marks),
    );
  };
  const lanes = stories.slice(0, MAX_LANES).map(([key, episodes]) => {
    const [{ id, culprit, victims }] = episodes;
    const names = [culprit, victims[0]].flatMap((path) => (path ? profile.nameAt(path) : []));
    return lane(key, `${id}: ${[...new Set(names)].join(" → ")}`, episodes);
  });
  const told = new Set(stories.slice(0, MAX_LANES).map(([key]) => key));
  const rest = warnings.filter((it) => !told.has(storyOf(it)));
  const more = link(
    { tab: "episodes" },
    {},
    `${rest.length} more: list all ${warnings.length} episodes`,
  );
  return rest.length ? [...lanes, lane("rest", more, rest)] : lanes;
}

/**
 * @param {import("./profile.js").Span} whole
 * @param {Place} place
 */
function denialMarks({ profile }, place) {
  const kills = profile.denials.toSorted(
    (a, b) => Number(b.table === "memory") - Number(a.table === "memory") || b.events - a.events,
  );
  const marks = [...Map.groupBy(kills, (it) => it.slice).values()]
    .slice(0, MAX_MARKS)
    .map(([{ slice, victim, culprit, table, events }]) => {
      const [from, length] = profile.slices[slice];
      const text = `${clock(from)}: ${profile.nameOf(victim)}, ${denials(table, events)}`;
      const target = {
        tab: "blame",
        victim: profile.workloads[victim].cgroup,
        culprit: profile.workloads[culprit]?.cgroup ?? UNKNOWN_CULPRIT,
        table,
        range: null,
      };
      return place(
        link(
          target,
          { class: "denial", title: text, "aria-label": text },
          table === "memory" ? "✕" : "▲",
        ),
        [from, from + length],
      );
    });
  return (
    marks.length > 0 &&
    h(
      "div",
      { class: "lane", "data-key": "denials" },
      h("span", { class: "hint" }, "✕ killed, ▲ refused"),
      h("div", {}, marks),
    )
  );
}

/**
 * @typedef {object} Drawing
 * @property {import("./profile.js").Span} whole
 * @property {Blame[]} lines
 * @property {string} usual What it says while nothing is pointed at.
 * @property {number} start
 * @property {number} end
 * @property {Place} place
 * @property {Element[]} layers
 */

/** The chart's pointer and keyboard handling. */
class Plot {
  /** @type {Drawing | undefined} */
  #drawing;
  /** The slices at the two ends of the brush. */
  #ends = [-1, -1];
  /** Whether the brush is the user's, and not yet the selection. */
  #isMoving = false;
  #pointed = -1;
  #layers = h("div", {});
  #brush = h("div", { class: "brush", hidden: true });
  #readout = h("span", { class: "hint readout" });
  #plot = h(
    "div",
    {
      class: "plot",
      tabindex: 0,
      role: "application",
      "aria-label":
        "Timeline. Arrow keys move, Shift and an arrow extend, Enter selects, Escape clears.",
    },
    this.#layers,
    this.#brush,
  );
  element = h(
    "div",
    {},
    h("div", { class: "heading" }, h("h2", {}, "Time lost"), this.#readout),
    this.#plot,
  );

  constructor() {
    const plot = this.#plot;
    plot.addEventListener("pointerdown", (event) => {
      if (event.button !== 0) return;
      plot.setPointerCapture(event.pointerId);
      this.#mark(this.#sliceAt(event), this.#sliceAt(event));
    });
    plot.addEventListener("pointermove", (event) => {
      if (plot.hasPointerCapture(event.pointerId)) this.#mark(this.#ends[0], this.#sliceAt(event));
      this.#describe(this.#sliceAt(event));
    });
    plot.addEventListener(
      "pointerup",
      (event) => plot.hasPointerCapture(event.pointerId) && this.#commit(),
    );
    plot.addEventListener("pointerleave", () => this.#describe(-1));
    plot.addEventListener("blur", () => this.#markSelection());
    plot.addEventListener("keydown", (event) => this.#press(event));
  }

  get #slices() {
    return this.#drawing?.whole.profile.slices ?? [];
  }

  /** @param {Drawing} drawing */
  show(drawing) {
    this.#drawing = drawing;
    fill(this.#layers, drawing.layers);
    if (!this.#isMoving) this.#markSelection();
    this.#describe(this.#pointed);
  }

  #markSelection() {
    const { has = [], isWhole = true } = this.#drawing?.whole ?? {};
    this.#mark(isWhole ? -1 : has.indexOf(true), has.lastIndexOf(true));
    this.#isMoving = false;
  }

  #bounds() {
    const [first, last] = [Math.min, Math.max].map((pick) => this.#slices[pick(...this.#ends)]);
    return first && last && [first[0], last[0] + last[1]];
  }

  /**
   * @param {number} anchor
   * @param {number} head
   */
  #mark(anchor, head) {
    [this.#ends, this.#isMoving] = [[anchor, anchor < 0 ? -1 : head], true];
    const bounds = this.#bounds();
    this.#brush.hidden = !bounds;
    if (bounds) this.#drawing?.place(this.#brush, bounds);
  }

  #commit() {
    const bounds = this.#bounds();
    this.#isMoving = false;
    if (bounds) go({ range: bounds.map(Math.round).join("-") });
  }

  /** @param {number} slice */
  #describe(slice) {
    const { lines = [], usual } = this.#drawing ?? {};
    const parts = lines
      .filter((line) => line.slice === slice)
      .map((line) => `${line.resource} ${duration(line.lost)}`);
    const start = this.#slices[(this.#pointed = slice)]?.[0];
    fill(
      this.#readout,
      start === undefined ? usual : `${clock(start)}: ${parts.join(", ") || "no loss was booked"}`,
    );
  }

  /** @param {PointerEvent} event */
  #sliceAt(event) {
    const { left, width } = this.#plot.getBoundingClientRect();
    const { start = 0, end = 0 } = this.#drawing ?? {};
    const time = start + ((event.clientX - left) / width) * (end - start);
    return Math.max(
      0,
      this.#slices.findLastIndex(([from]) => from <= time),
    );
  }

  /** @param {KeyboardEvent} event */
  #press(event) {
    const [anchor, head] = this.#ends;
    const step = event.key === "ArrowLeft" ? -1 : event.key === "ArrowRight" ? 1 : 0;
    if (step && !event.altKey) {
      const next = Math.max(0, Math.min(this.#slices.length - 1, head + step));
      this.#mark(event.shiftKey && anchor >= 0 ? anchor : next, next);
      this.#describe(next);
    }
    if (event.key === "Enter") this.#commit();
    if (event.key === "Escape") {
      event.preventDefault();
      this.#markSelection();
      go({ range: null });
    }
  }
}

/**
 * The time lost on each resource: a legend, or a filter.
 * @param {import("./profile.js").Span} span
 * @param {(line: import("./profile.js").Blame) => boolean} keep
 * @param {string} [only] The chosen resource, where they are a filter.
 */
export function resourceChips(span, keep, only) {
  const canFilter = only !== undefined;
  const chips = ledger(span, (line) => keep(line) && line.resource).map(
    ({ resource, lost, inferred }) => {
      const content = [
        swatch(resource),
        resource,
        h("b", {}, `${inferred ? "~" : ""}${duration(lost)}`),
      ];
      const attributes = {
        class: "chip",
        title: inWords(resource),
        "data-key": resource,
        "aria-current": canFilter ? resource === only : null,
      };
      return canFilter
        ? link({ resource: resource === only ? null : resource }, attributes, ...content)
        : h("span", attributes, content);
    },
  );
  const all =
    canFilter &&
    (chips.length > 0 || only) &&
    link({ resource: null }, { class: "chip", "aria-current": !only }, "All resources");
  return h("div", { class: "chips" }, all, chips);
}
