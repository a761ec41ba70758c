// The flamegraph of any view, for the host or one workload.

import { h } from "./dom.js";
import { currentView, explorer, shapeControls, viewPicker, workloadPicker } from "./explorer.js";
import { printable } from "./format.js";
import { pick } from "./paths.js";
import { get } from "./state.js";
import { timeline } from "./timeline.js";

/** @param {import("./main.js").Scene} scene */
export function stacks({ span }) {
  const { profile } = span;
  const isHost = !get("workload");
  const workload = profile.ids.get(get("workload"));
  const keep = (/** @type {number} */ id) => isHost || id === workload;
  const rootName = isHost ? (/** @type {number} */ id) => profile.nameOf(id) : undefined;
  const hints = workload === undefined ? [] : profile.workloads[workload].stack_quality.hints;
  return [
    h(
      "div",
      { class: "toolbar" },
      viewPicker(profile),
      workloadPicker("Workload", profile, "workload", "All workloads"),
      shapeControls(),
    ),
    timeline(span, { keep: (line) => keep(line.victim), isCompact: true }),
    ...hints.map((hint) => h("p", { class: "hint" }, `For better stacks: ${printable(hint)}`)),
    ...explorer(pick({ span, view: currentView(), keep, rootName }), false),
  ];
}
