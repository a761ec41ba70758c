// One victim and culprit: where the first waited, beside what the second was doing.

import { button, card, empty, h, swatch } from "./dom.js";
import { basisTag, findingCard } from "./findings.js";
import { flamegraph } from "./flamegraph.js";
import { count, denials as inDenials, duration, percent, printable } from "./format.js";
import { nameTag } from "./names.js";
import { ofTable, pick } from "./paths.js";
import { findingsIn, ledger, whyNoLoss } from "./profile.js";
import { culpritView, inWords } from "./resources.js";
import { UNKNOWN_CULPRIT, isSelected, lineFilter, members } from "./selection.js";
import { go, link, searchBox } from "./state.js";
import { isCode, sourcePosition } from "./symbols.js";
import { bar, table } from "./table.js";
import { resourceChips, timeline } from "./timeline.js";
import { CallNode } from "./tree.js";

/** @typedef {import("./main.js").Scene} Scene */
/** @typedef {import("./profile.js").Span} Span */
/** @typedef {import("./profile.js").Blame} Blame */

/** A frame in one of these is the way into the kernel, not the line that anyone would change. */
const UNNAMED = /(^|\+)0x[0-9a-f]+$/;

/** @param {Scene} scene */
export function blame(scene) {
  const { span, whole, selection } = scene;
  const [{ profile }, { victims, culprit, resource, table }] = [span, selection];
  /** @param {string} path */
  const nameOf = (path) => [profile, whole.profile].find((it) => it.ids.has(path))?.nameAt(path);
  const missing = [...victims, culprit].find(
    (path) => path && path !== UNKNOWN_CULPRIT && !nameOf(path),
  );
  if (missing)
    return [
      h("h1", {}, "Not recorded"),
      empty(
        `${printable(missing)} is not in this recording. `,
        link({ tab: "overview" }, {}, "Back to the overview"),
      ),
    ];

  const isLine = lineFilter(profile, selection);
  const lines = ledger(
    span,
    (it) =>
      !table &&
      isLine(it.victim, it.culprit, it.resource) &&
      [it.victim, it.culprit, it.resource, it.inferred, it.detail].join(),
    true,
  );
  const expected = lines.reduce((sum, it) => sum + (it.isExpected ? it.lost : 0), 0);
  const denials = profile.denials.filter(
    (it) => span.has[it.slice] && it.table === table && isLine(it.victim, it.culprit),
  );
  const total = table
    ? denials.reduce((sum, it) => sum + it.events, 0)
    : lines.reduce((sum, it) => sum + it.lost, 0);

  const victimNames =
    victims.length > 2 ? `${victims.length} workloads` : victims.map(nameOf).join(" and ");
  const culpritName = culprit === UNKNOWN_CULPRIT ? "an unknown culprit" : nameOf(culprit);
  const other = victims.length === 1 && victims[0] === culprit ? "itself" : culpritName;
  const harm = table
    ? `had ${inDenials(table, total)}${other ? ` because of ${other}` : ""}`
    : `lost ${total > expected ? duration(total - expected) : "no measured time"}${other ? ` to ${other}` : ""}`;
  const headline = `${victimNames || (culprit ? "Others" : "Workloads")} ${harm} in ${duration(span.durationNs)}`;
  const isOutside =
    victims.length > 0 &&
    victims.every((path) => profile.workloads[profile.ids.get(path) ?? -1]?.selected === false);
  const none = table
    ? "Nothing was denied in this range."
    : isOutside
      ? "It is outside the recording's targets, so its losses were not measured."
      : whyNoLoss(span, resource);

  /** @type {import("./timeline.js").Keep} */
  const keep = (profile) => {
    const isPair = lineFilter(profile, selection);
    return (line) => isPair(line.victim, line.culprit);
  };
  const findings = findingsIn(span).filter(
    (it) => (victims.length || culprit) && isSelected(it, selection),
  );
  const names = { victim: victimNames || "the victims", culprit: culpritName || "the culprits" };
  return [
    h(
      "div",
      { class: "toolbar" },
      h(
        "div",
        { class: "title" },
        h("h1", { "data-total": total }, headline),
        resource && h("p", { class: "hint" }, `${resource}: ${inWords(resource)}`),
        expected > 0 &&
          h(
            "p",
            { class: "hint" },
            `The stacks also hold ${duration(expected)} of waits that any host would have.`,
          ),
      ),
      searchBox("Search functions (regex)"),
    ),
    !table && resourceChips(span, keep(profile), resource),
    ...findings
      .slice(0, 2)
      .map((finding, rank) => findingCard(finding, span, { isOpen: rank === 0 })),
    // A storm is a finding even before anyone loses time to it.
    total || findings.length ? h("div", { class: "pair" }, sides(scene, names)) : empty(none),
    lines.length > 0 && card("Ledger", null, ledgerTable(span, lines)),
    timeline(scene, { keep }),
  ];
}

/**
 * @param {Scene} scene
 * @param {{victim: string, culprit: string}} names
 */
function sides({ span, selection }, names) {
  const [{ profile }, { victims, culprit, resource, table }] = [span, selection];
  const [isLine, isCulprit] = [lineFilter(profile, selection), members(profile, culprit, false)];
  /** @type {(view: string, workload: string | undefined, keep: import("./paths.js").Filter["keep"]) => Side} */
  const stacks = (view, workload, keep) => {
    const paths = pick({
      span,
      view,
      keep,
      rootName: workload ? undefined : (id) => profile.workloads[id].name,
    });
    return { view, table, workload, root: CallNode.root(table ? ofTable(paths, table) : paths) };
  };
  const waiting = stacks(selection.view, victims.length === 1 ? victims[0] : undefined, isLine);
  const first = side(`Where ${names.victim} ${table ? "was denied" : "waited"}`, waiting, "zoom");
  if (culprit === UNKNOWN_CULPRIT)
    return [
      first,
      card(
        "The culprit is not known",
        null,
        empty("The kernel did not show who caused this, and kprof does not guess."),
      ),
    ];
  let causing = table
    ? stacks("growth", culprit, isCulprit)
    : stacks("cause", culprit, (one, peer, name) => isLine(peer, one, name));
  if (!causing.root.weight && culprit && !table)
    causing = stacks(culpritView(resource), culprit, (id, _, name) => isCulprit(id) && !name);
  const isVictim = (/** @type {number} */ id) =>
    !victims.length || victims.includes(profile.workloads[id]?.cgroup);
  const via = stacks(
    "via",
    undefined,
    (_, peer, name) => isVictim(peer) && (!resource || name === resource),
  );
  return [
    first,
    side(`What ${names.culprit} did meanwhile`, causing, "zoom2"),
    via.root.weight > 0 && !table && side("What the daemon in between did", via, "zoom3"),
  ];
}

/** @typedef {{view: string, table: string, workload: string | undefined, root: CallNode}} Side */

/**
 * @param {string} title
 * @param {Side} side
 * @param {"zoom" | "zoom2" | "zoom3"} zoomKey
 */
function side(title, { view, table, workload, root }, zoomKey) {
  if (!root.weight) return card(title, null, empty("No stacks were recorded for this."));
  const inspect = (/** @type {string} */ key) =>
    go({ tab: "stacks", view, workload, function: key });
  const hint = "Each box is a function, called by the one above. Wider means more.";
  return card(
    title,
    hint,
    hotSpot(root, inspect),
    flamegraph(root, { view, table, zoomKey, inspect }),
  );
}

/**
 * The application's function with the most weight, by whatever path, for those who do not read
 * flamegraphs.
 * @param {CallNode} root
 * @param {(key: string) => void} inspect
 */
function hotSpot({ paths: { symbols, starts, sites, after }, weight }, inspect) {
  /** Higher is nearer to what someone would change. @param {number} site */
  const rank = (site) => {
    const [func, { isOwn }] = [symbols.funcs[symbols.funcOf[site]], symbols.sites[site]];
    if (!isCode(func) || func.kind === "marker") return 0;
    if (func.kind === "kernel" || UNNAMED.test(func.name)) return 1;
    return !isOwn ? 2 : func.kind === "interpreted" ? 4 : 3;
  };
  /** @type {number[]} */
  const ranks = [];
  /** @type {Map<number, number>[]} */
  const [bySite, byFunction] = [new Map(), new Map()];
  after.forEach((value, row) => {
    let best = -1;
    for (const site of sites.subarray(starts[row], starts[row + 1]))
      if ((ranks[site] ??= rank(site)) >= (ranks[best] ?? 1)) best = site;
    if (best < 0) return;
    bySite.set(best, (bySite.get(best) ?? 0) + value);
    byFunction.set(symbols.funcOf[best], (byFunction.get(symbols.funcOf[best]) ?? 0) + value);
  });
  /** @param {[number, number][]} weights */
  const heaviest = (weights) => weights.sort((a, b) => b[1] - a[1])[0];
  if (!byFunction.size) return null;
  const [id, own] = heaviest([...byFunction]);
  const [func, site] = [
    symbols.funcs[id],
    symbols.sites[heaviest([...bySite].filter(([site]) => symbols.funcOf[site] === id))[0]],
  ];
  const place = sourcePosition(site) || site.module;
  return h(
    "p",
    { class: "hot-spot" },
    `${percent(own / weight)} in `,
    button(func.name, () => inspect(func.key), {
      class: "function",
      title: "Show its callers and callees",
    }),
    place && h("span", { class: "hint", title: place }, place.split("/").at(-1)),
  );
}

/**
 * @param {Span} span
 * @param {Blame[]} lines
 */
function ledgerTable({ profile }, lines) {
  const pathOf = (/** @type {number} */ id) => profile.workloads[id]?.cgroup ?? UNKNOWN_CULPRIT;
  /** @type {(line: Blame, text: import("./dom.js").Child) => HTMLElement} */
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
        cell: (it) => narrow(it, nameTag(profile, it.victim)),
        order: (it) => profile.nameOf(it.victim),
      },
      {
        title: "Culprit",
        isText: true,
        cell: (it) =>
          narrow(it, it.culprit === it.victim ? "itself" : nameTag(profile, it.culprit)),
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
    { name: "Ledger", page: 12, none: "No time was booked here in this range." },
  );
}
