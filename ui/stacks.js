// The flamegraph of any view, for the host or one workload.

import { empty, h } from "./dom.js";
import { belowToggle, explorer, shapeControls, viewPicker, workloadPicker } from "./explorer.js";
import { printable } from "./format.js";
import { pick } from "./paths.js";
import { members } from "./selection.js";
import { timeline } from "./timeline.js";

/** @param {import("./main.js").Scene} scene */
export function stacks(scene) {
  const { span, whole, selection } = scene;
  const [{ profile }, { view, workload, below }] = [span, selection];
  const keep = members(profile, workload, below);
  const rootName =
    !workload || below ? (/** @type {number} */ id) => profile.workloads[id].name : undefined;
  const hints = profile.workloads[profile.ids.get(workload) ?? -1]?.stack_quality.hints ?? [];
  /** @type {import("./timeline.js").Keep} */
  const ownLosses = (profile) => {
    const isInside = members(profile, workload, below);
    return (line) => isInside(line.victim);
  };
  const isAbsent = workload && !profile.workloads.some((_, id) => keep(id));
  return [
    h("h1", { class: "unseen" }, "Flamegraph"),
    h(
      "div",
      { class: "toolbar" },
      viewPicker(view, profile),
      workloadPicker("Workload", [whole.profile], "workload", "All workloads"),
      belowToggle([whole.profile], selection),
      shapeControls(),
    ),
    timeline(scene, { keep: ownLosses, isCompact: true }),
    ...hints.map((hint) => h("p", { class: "hint" }, `For better stacks: ${printable(hint)}`)),
    ...(isAbsent
      ? [empty(`${printable(workload)} was not recorded in this time.`)]
      : explorer(pick({ span, view, keep, rootName }), selection)),
  ];
}
