// Time lost on each resource over time. Dragging across it narrows the screen to a range.

import { button, fill, h, svg, swatch } from "./dom.js";
import { clock, dateTime, duration } from "./format.js";
import { ledger } from "./profile.js";
import { RESOURCES, inWords } from "./resources.js";
import { get, go, link } from "./state.js";

/** The chart's own coordinates run from 0 to this in both directions. */
const EXTENT = 1000;

/**
 * @param {import("./profile.js").Span} span
 * @param {{keep?: (line: import("./profile.js").Blame) => boolean, isCompact?: boolean}} options
 */
export function timeline(span, { keep = () => true, isCompact = false } = {}) {
  const { profile, has } = span;
  const { slices } = profile;
  const start = Math.min(...slices.map(([start]) => start));
  const end = Math.max(...slices.map(([start, length]) => start + length));
  const fraction = (/** @type {number} */ ms) => (ms - start) / (end - start || 1);

  const only = get("resource");
  const order = [...RESOURCES.keys()];
  const lines = ledger(
    profile.span(),
    (line) => keep(line) && (!only || line.resource === only) && `${line.slice} ${line.resource}`,
  );
  lines.sort((a, b) => order.indexOf(a.resource) - order.indexOf(b.resource));
  // Slices differ in length, so heights are rates: nanoseconds lost in each second.
  const rate = (/** @type {import("./profile.js").Blame} */ line) =>
    (line.lost * 1000) / (slices[line.slice][1] || 1);
  const heights = slices.map(() => 0);
  const bars = lines.map((line) => ({ line, top: (heights[line.slice] += rate(line)) }));
  const peak = Math.max(...heights);

  const chart = svg("svg", {
    viewBox: `0 0 ${EXTENT} ${EXTENT}`,
    preserveAspectRatio: "none",
    "aria-hidden": true,
  });
  for (const { line, top } of bars) {
    const [from, length] = slices[line.slice];
    const width = (fraction(from + length) - fraction(from)) * EXTENT;
    const across = { x: fraction(from) * EXTENT, width: width - Math.min(width / 8, 1.5) };
    const up = { y: EXTENT * (1 - top / peak), height: (EXTENT * rate(line)) / peak };
    chart.append(
      svg("rect", {
        ...across,
        ...up,
        "data-kind": line.resource,
        class: !has[line.slice] && "outside",
      }),
    );
  }

  const brush = h("div", { class: "brush", hidden: true });
  const usual = peak
    ? `Peak: ${duration(peak)} lost per second. Drag to select a range.`
    : "No time was lost. Drag to select a range.";
  const readout = h("span", { class: "hint", "aria-live": "polite" }, usual);
  const label =
    "Timeline. Arrow keys move, Shift and an arrow extend, Enter selects, Escape clears.";
  const plot = h(
    "div",
    {
      class: "plot",
      tabindex: 0,
      role: "application",
      "aria-label": label,
      "data-key": "timeline",
    },
    chart,
    brush,
  );

  const chosen = span.isWhole ? [-1, -1] : [has.indexOf(true), has.lastIndexOf(true)];
  let [anchor, head] = chosen;
  const bounds = () => {
    const [first, last] = [slices[Math.min(anchor, head)], slices[Math.max(anchor, head)]];
    return [first[0], last[0] + last[1]];
  };
  const mark = (/** @type {number} */ from, /** @type {number} */ to) => {
    [anchor, head] = [from, to];
    brush.hidden = anchor < 0;
    if (anchor < 0) return;
    const [left, right] = bounds().map(fraction);
    Object.assign(brush.style, { left: `${left * 100}%`, width: `${(right - left) * 100}%` });
  };
  const describe = (/** @type {number} */ slice) => {
    const parts = lines
      .filter((line) => line.slice === slice)
      .map((line) => `${line.resource} ${duration(line.lost)}`);
    fill(readout, `${clock(slices[slice][0])}: ${parts.join(", ") || "nothing lost"}`);
  };
  const commit = () => anchor >= 0 && go({ range: bounds().map(Math.round).join("-") });
  mark(anchor, head);

  /** @param {PointerEvent} event */
  const sliceAt = (event) => {
    const { left, width } = plot.getBoundingClientRect();
    const time = start + ((event.clientX - left) / width) * (end - start);
    return Math.max(
      0,
      slices.findLastIndex(([from]) => from <= time),
    );
  };
  plot.addEventListener("pointerdown", (event) => {
    if (event.button !== 0) return;
    plot.setPointerCapture(event.pointerId);
    mark(sliceAt(event), sliceAt(event));
  });
  plot.addEventListener("pointermove", (event) => {
    if (plot.hasPointerCapture(event.pointerId)) mark(anchor, sliceAt(event));
    describe(sliceAt(event));
  });
  plot.addEventListener(
    "pointerup",
    (event) => plot.hasPointerCapture(event.pointerId) && commit(),
  );
  plot.addEventListener("pointerleave", () => fill(readout, usual));
  plot.addEventListener("blur", () => mark(chosen[0], chosen[1]));
  plot.addEventListener("keydown", (event) => {
    const step = event.key === "ArrowLeft" ? -1 : event.key === "ArrowRight" ? 1 : 0;
    if (step && !event.altKey) {
      const next = Math.max(0, Math.min(slices.length - 1, head + step));
      mark(event.shiftKey && anchor >= 0 ? anchor : next, next);
      describe(next);
    }
    if (event.key === "Enter") commit();
    if (event.key === "Escape") go({ range: null });
  });

  const clear =
    get("range") &&
    button(`${duration(span.durationNs)} selected ✕`, () => go({ range: null }), {
      class: "small chosen",
      "data-key": "clear",
      title: "Clear the range",
    });
  const ticks = [0, 0.25, 0.5, 0.75, 1].map((part) =>
    (part ? clock : dateTime)(start + part * (end - start)),
  );
  const legend = resourceChips(span, keep, false);
  return h(
    "section",
    { class: `card timeline${isCompact ? " compact" : ""}`, "aria-label": "Timeline" },
    h("div", { class: "heading" }, h("h2", {}, "Time lost"), clear, readout, isCompact && legend),
    plot,
    h(
      "div",
      { class: "axis" },
      ticks.map((tick) => h("span", {}, tick)),
    ),
    !isCompact && legend,
  );
}

/**
 * The time lost on each resource: a legend, or a filter.
 * @param {import("./profile.js").Span} span
 * @param {(line: import("./profile.js").Blame) => boolean} keep
 * @param {boolean} canFilter
 */
export function resourceChips(span, keep, canFilter) {
  const only = get("resource");
  const chips = ledger(span, (line) => keep(line) && line.resource).map(({ resource, lost }) => {
    const content = [swatch(resource), resource, h("b", {}, duration(lost))];
    const attributes = {
      class: "chip",
      title: inWords(resource),
      "data-key": resource,
      "aria-current": canFilter && resource === only,
    };
    return canFilter
      ? link({ resource: resource === only ? null : resource }, attributes, ...content)
      : h("span", attributes, content);
  });
  const all =
    canFilter &&
    (chips.length > 0 || only) &&
    link({ resource: null }, { class: "chip", "aria-current": !only }, "All resources");
  return h("div", { class: "chips" }, all, chips);
}
