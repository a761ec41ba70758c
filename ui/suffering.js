// Who suffered: for each badly hit workload, how much of its time it lost, and mostly to what.

import { card, h, swatch } from "./dom.js";
import { duration, percent, printable } from "./format.js";
import { UNKNOWN_CULPRIT } from "./matrix.js";
import { inWords } from "./resources.js";
import { link } from "./state.js";

const MAX_WORKLOADS = 3;
const MAX_PARTS = 2;
/** A smaller part of a workload's loss is left to the other screens. */
const LEAST_PART = 0.1;

/** @param {import("./profile.js").Profile} profile */
export function suffering(profile) {
  const hit = profile.report.sufferers.filter((it) => it.badly_hit);
  const more = hit.length - MAX_WORKLOADS;
  return (
    hit.length > 0 &&
    card(
      "Who suffered",
      more > 0 ? link({ tab: "workloads" }, {}, `${more} more →`) : null,
      h("ul", { class: "suffering" }, hit.slice(0, MAX_WORKLOADS).map(sufferer)),
    )
  );
}

/** @param {import("./profile.js").Sufferer} workload */
function sufferer({ cgroup, name, lost_ns, lost_share, parts }) {
  const main = parts.filter((it, rank) => !rank || it.lost_ns >= LEAST_PART * lost_ns);
  const lines = main
    .slice(0, MAX_PARTS)
    .map(({ resource, culprit, culprit_name, ...part }) =>
      link(
        { tab: "blame", victim: cgroup, culprit: culprit ?? UNKNOWN_CULPRIT, resource },
        {},
        swatch(resource),
        `${part.share === null ? duration(part.lost_ns) : percent(part.share)} ${inWords(resource)}`,
        ` (culprit: ${printable(culprit_name)})`,
      ),
    );
  const lost = lost_share === null ? duration(lost_ns) : `${percent(lost_share)} of its time`;
  return h("li", {}, h("span", {}, h("b", {}, printable(name)), ` lost ${lost}`), lines);
}
