// Which limits are too low or too high. The rows come worded and in order.

import { card, h } from "./dom.js";
import { printable } from "./format.js";
import { get, link, searchBox } from "./state.js";
import { table } from "./table.js";

/** @typedef {[cgroup: string, cells: string[]]} Row */

/** @param {import("./main.js").Scene} scene */
export function limits({ span: { profile } }) {
  const { limits: rows, limitHeadings: headings } = profile;
  /** @type {import("./table.js").Column<Row>[]} */
  const columns = headings.map((heading, position) => ({
    title: heading.replace(">", "").replace(/\B\w+/, (rest) => rest.toLowerCase()),
    isText: !heading.startsWith(">"),
    cell: ([cgroup, cells]) => {
      const text = printable(cells[position]);
      if (position === 0)
        return link({ tab: "stacks", workload: cgroup }, { title: printable(cgroup) }, text);
      return text.startsWith("too-") ? h("b", {}, text) : text;
    },
  }));
  const found = () =>
    rows.filter((row) => row.flat().join(" ").toLowerCase().includes(get("search").toLowerCase()));
  const options = {
    name: "limits",
    page: 50,
    none: "No workload here has a limit or a request.",
    isSearched: true,
  };
  return [
    h("h1", { class: "unseen" }, "Limits"),
    h("div", { class: "toolbar" }, searchBox("Search workloads and verdicts")),
    card(
      "Limits",
      "Lost is to its own limit, and Caused is what others lost to it.",
      table(columns, found, options),
    ),
  ];
}
