// One victim and culprit: where the first waited, beside what the second was doing.

import { card, empty, h, swatch } from "./dom.js";
import { flamegraph } from "./flamegraph.js";
import { count, duration, percent, printable } from "./format.js";
import { UNKNOWN_CULPRIT } from "./matrix.js";
import { basisTag, findingCard } from "./overview.js";
import { pick } from "./paths.js";
import { NOBODY, ledger } from "./profile.js";
import { culpritView, inWords } from "./resources.js";
import { get, go, link, searchBox } from "./state.js";
import { isCode, sourcePosition } from "./symbols.js";
import { bar, table } from "./table.js";
import { resourceChips, timeline } from "./timeline.js";
import { CallNode } from "./tree.js";

/** @typedef {import("./profile.js").Span} Span */
/** @typedef {import("./profile.js").Blame} Blame */

/** A frame in one of these is the way into the kernel, not the line that anyone would change. */
const RUNTIME_MODULE = /(^|\/)(libc|libpthread|libstdc\+\+|ld-linux|ld-musl)[-.]|vdso/;
const UNNAMED = /(^|\+)0x[0-9a-f]+$/;
const RUNTIME_FUNCTION = /^(<?(std|core)::|(internal\/)?(runtime|syscall|os|poll)[./])/;

/** @param {import("./main.js").Scene} scene */
export function blame({ span }) {
  const { profile } = span;
  const [victimPath, culpritPath, resource] = [get("victim"), get("culprit"), get("resource")];
  const victim = profile.ids.get(victimPath);
  const culprit = culpritPath === UNKNOWN_CULPRIT ? NOBODY : profile.ids.get(culpritPath);
  const missing = (victim === undefined && victimPath) || (culprit === undefined && culpritPath);
  if (missing)
    return [
      empty(
        `${printable(missing)} is not in this recording. `,
        link({ tab: "overview" }, {}, "Back to the overview"),
      ),
    ];

  /** @type {(one: number, other: number) => boolean} */
  const isPair = (one, other) => (victim ?? one) === one && (culprit ?? other) === other;
  const isResource = (/** @type {string} */ name) => !resource || name === resource;
  const keep = (/** @type {Blame} */ line) => isPair(line.victim, line.culprit);
  const lines = ledger(
    span,
    (it) =>
      keep(it) &&
      isResource(it.resource) &&
      [it.victim, it.culprit, it.resource, it.inferred, it.detail].join(),
  );
  const lost = lines.reduce((sum, line) => sum + line.lost, 0);

  const victimName = victim === undefined ? "Workloads" : profile.nameOf(victim);
  const culpritName =
    culprit === undefined
      ? ""
      : culprit === NOBODY
        ? "an unknown culprit"
        : profile.nameOf(culprit);
  const to = culprit === undefined ? "" : ` to ${culprit === victim ? "itself" : culpritName}`;
  const headline = `${victimName} lost ${lost ? duration(lost) : "no measured time"}${to} in ${duration(span.durationNs)}`;
  const findings = profile.report.findings.filter(
    (it) =>
      resource &&
      it.resource === resource &&
      (it.culprit ?? "") === culpritPath &&
      (!victimPath || it.victims.includes(victimPath)),
  );

  const waiting = side(span, {
    title: `Where ${victim === undefined ? "the victims" : victimName} waited`,
    zoomKey: "zoom",
    workload: victim,
    view: "wait",
    keep: (one, peer, name) => isPair(one, peer) && isResource(name),
    fallback: "cpu",
  });
  const title = `What ${culpritName || "the culprits"} did meanwhile`;
  const causing =
    culprit === NOBODY
      ? card(
          "The culprit is not known",
          null,
          empty("The kernel did not show who caused these waits, and kprof does not guess."),
        )
      : side(span, {
          title,
          zoomKey: "zoom2",
          workload: culprit,
          view: "cause",
          keep: (one, peer, name) => isPair(peer, one) && isResource(name),
          fallback: culpritView(resource) === "cause" ? "cpu" : culpritView(resource),
        });
  return [
    h(
      "div",
      { class: "toolbar" },
      h(
        "div",
        { class: "title" },
        h("h1", {}, headline),
        resource && h("p", { class: "hint" }, `${resource}: ${inWords(resource)}`),
      ),
      searchBox("Search functions (regex)"),
    ),
    resourceChips(span, keep, true),
    h("div", { class: "pair" }, waiting, causing),
    ...findings
      .slice(0, 2)
      .map((finding) => findingCard(finding, { isLinked: false, isOpen: true })),
    card("Ledger", null, ledgerTable(span, lines)),
    timeline(span, { keep }),
  ];
}

/**
 * @param {Span} span
 * @param {object} options
 * @param {string} options.title
 * @param {"zoom" | "zoom2"} options.zoomKey
 * @param {number | undefined} options.workload
 * @param {string} options.view
 * @param {import("./paths.js").Filter["keep"]} options.keep
 * @param {string} options.fallback The view to show when the first has no stacks.
 */
function side(span, { title, zoomKey, workload, view, keep, fallback }) {
  const { profile } = span;
  const rootName =
    workload === undefined ? (/** @type {number} */ id) => profile.nameOf(id) : undefined;
  let root = CallNode.root(pick({ span, view, keep, rootName }));
  let hint = "Each box is a function, called by the one above. Wider means more time lost.";
  if (!root.weight && workload !== undefined) {
    hint = `No ${view} stacks were recorded for this, so these are all of its ${fallback} stacks.`;
    view = fallback;
    root = CallNode.root(pick({ span, view, keep: (id) => id === workload }));
  }
  if (!root.weight) return card(title, null, empty("No stacks were recorded for this."));
  const cgroup = workload === undefined ? null : profile.workloads[workload].cgroup;
  const inspect = (/** @type {string} */ key) =>
    go({ tab: "stacks", view, workload: cgroup, function: key });
  return card(title, hint, hotSpot(root, inspect), flamegraph(root, { view, zoomKey, inspect }));
}

/**
 * The heaviest path in one line, for those who do not read flamegraphs.
 * @param {CallNode} root
 * @param {(key: string) => void} inspect
 */
function hotSpot(root, inspect) {
  const path = root.hotPath.filter((node) => isCode(node.func) && node.func.kind !== "marker");
  const user = path.filter(({ func }) => func.kind !== "kernel" && !UNNAMED.test(func.name));
  const isOwn = (/** @type {CallNode} */ { func, site }) =>
    !RUNTIME_MODULE.test(site?.module ?? "") && !RUNTIME_FUNCTION.test(func.name);
  const spot =
    user.findLast((node) => node.func.kind === "interpreted") ??
    user.findLast(isOwn) ??
    user.at(-1) ??
    path.at(-1);
  if (!spot) return null;
  const name = h(
    "button",
    { type: "button", class: "function", title: "Show its callers and callees" },
    spot.func.name,
  );
  name.addEventListener("click", () => inspect(spot.func.key));
  const { site } = spot;
  const place = site && (sourcePosition(site) || site.module);
  return h(
    "p",
    { class: "hot-spot" },
    `${percent(spot.weight / root.weight)} in `,
    name,
    place && h("span", { class: "hint", title: place }, place.split("/").at(-1)),
  );
}

/**
 * @param {Span} span
 * @param {Blame[]} lines
 */
function ledgerTable({ profile }, lines) {
  const pathOf = (/** @type {number} */ id) => profile.workloads[id]?.cgroup ?? UNKNOWN_CULPRIT;
  /** @type {(line: Blame, text: string) => HTMLElement} */
  const narrow = ({ victim, culprit, resource }, text) =>
    link({ tab: "blame", victim: pathOf(victim), culprit: pathOf(culprit), resource }, {}, text);
  const culpritName = (/** @type {Blame} */ line) =>
    line.culprit === line.victim ? "itself" : profile.nameOf(line.culprit);
  return table(
    [
      {
        title: "Lost",
        cell: (it) => bar(duration(it.lost), it.lost / lines[0].lost, it.resource),
        order: (it) => it.lost,
      },
      {
        title: "Victim",
        isText: true,
        cell: (it) => narrow(it, profile.nameOf(it.victim)),
        order: (it) => profile.nameOf(it.victim),
      },
      {
        title: "Culprit",
        isText: true,
        cell: (it) => narrow(it, culpritName(it)),
        order: culpritName,
      },
      {
        title: "Resource",
        isText: true,
        cell: (it) => h("span", {}, swatch(it.resource), it.resource),
        order: (it) => it.resource,
      },
      { title: "Detail", isText: true, cell: (it) => it.detail },
      { title: "Events", cell: (it) => count(it.events), order: (it) => it.events },
      { title: "Basis", isText: true, cell: (it) => basisTag(it.inferred) },
    ],
    () => lines,
    { page: 12, none: "No time was booked here in this range." },
  );
}
