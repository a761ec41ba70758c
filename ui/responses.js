// Each service's p99 over time, above the time that was lost.

import { h, styled } from "./dom.js";
import { clock, duration } from "./format.js";

const MAX_SERVICES = 2;

/**
 * The services in the selection or in a warning come first, and then those that vary most.
 * @param {import("./main.js").Scene} scene
 * @param {import("./timeline.js").Place} place
 */
export function responseLanes({ whole: { profile }, selection }, place) {
  const warnings = profile.episodes.filter((it) => it.severity !== "info");
  const named = new Set([
    ...selection.victims,
    ...warnings.flatMap((it) => [it.via, ...it.victims]),
  ]);
  const services = [...Map.groupBy(profile.responses, ([, id]) => id)].map(([id, rows]) => {
    const times = rows.map(([, , ns]) => ns);
    const [least, most] = [Math.min(...times), Math.max(...times)];
    return { id, rows, least, most, isNamed: Number(named.has(profile.workloads[id].cgroup)) };
  });
  return services
    .sort((a, b) => b.isNamed - a.isNamed || b.most / b.least - a.most / a.least)
    .slice(0, MAX_SERVICES)
    .map(({ id, rows, least, most }) => {
      const bars = rows.map(([slice, , ns]) => {
        const [from, length] = profile.slices[slice];
        const bar = h("i", { title: `${clock(from)}: ${duration(ns)}` });
        return place(styled(bar, { height: `${(100 * ns) / most}%` }), [from, from + length]);
      });
      const range = least === most ? duration(most) : `${duration(least)} to ${duration(most)}`;
      return h(
        "div",
        { class: "lane responses", "data-key": `p99 ${profile.workloads[id].cgroup}` },
        h("span", { class: "hint" }, `p99 of ${profile.nameOf(id)}: ${range}`),
        h("div", {}, bars),
      );
    });
}
