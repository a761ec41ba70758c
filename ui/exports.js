// Saves what is on screen, or copies its story for a ticket.

import { button, fill, h } from "./dom.js";
import { dateTime, duration, period, printable } from "./format.js";
import { parties, sentence, timeOf } from "./findings.js";
import { extent, findingsIn } from "./profile.js";
import { UNKNOWN_CULPRIT, exportQuery, isSelected } from "./selection.js";
import { download } from "./source.js";
import { widget } from "./state.js";
import { sufferers } from "./suffering.js";

/** @typedef {import("./main.js").Scene} Scene */

const EXPORTS = [
  ["html", "html", "This whole view, as one HTML file"],
  ["kprof", "kprof", "Profile file"],
  ["json", "json", "JSON report"],
  ["svg", "svg", "SVG flamegraph"],
  ["pprof", "pb.gz", "pprof"],
  ["folded", "folded", "Folded stacks"],
];

/** @param {Scene} scene */
function subject({ selection, span: { profile } }) {
  const { tab, view, workload, below, versus, victims, culprit, resource, table } = selection;
  /** @param {string} path */
  const name = (path) => profile.workloads[profile.ids.get(path) ?? -1]?.name ?? printable(path);
  const words = [
    tab === "compare" && "diff",
    view,
    workload && name(workload) + (below ? " and below" : ""),
    versus && `against ${name(versus)}`,
    ...victims.map(name),
    culprit && `to ${culprit === UNKNOWN_CULPRIT ? "unknown" : name(culprit)}`,
    resource,
    table,
  ];
  return words.filter(Boolean).join(", ");
}

/** @param {Scene} scene */
export function exportItems(scene) {
  const { selection, span, info } = scene;
  /** @type {HTMLElement} */
  let status;
  const create = () => ({ element: h("p", { class: "hint", role: "status" }) });
  const statusLine = widget("saved", create, ({ element }) => (status = element));
  const time = span.durationNs
    ? `${dateTime(extent(span)[0]).replaceAll(/[-:]/g, "")} ${Math.round(span.durationNs / 1e9)}s`
    : "empty";
  const stem = ["kprof", span.profile.report.host.name, subject(scene).slice(0, 120), time]
    .join(" ")
    .replace(/[^\w.]+/g, "-");
  const formats = EXPORTS.filter(
    ([format]) => info.mode !== "export" && !(selection.tab === "compare" && format === "kprof"),
  );
  const items = formats.map(([format, extension, text]) =>
    button(text, async () => {
      fill(status, "Preparing…");
      await download(exportQuery(selection, info, format), `${stem}.${extension}`).then(
        () => fill(status, `Saved ${stem}.${extension}`),
        (error) =>
          fill(status, error.message || "The token is no longer accepted. Reload the page."),
      );
    }),
  );
  const copy = async () => {
    const text = markdown(scene);
    try {
      await navigator.clipboard.writeText(text);
      fill(status, "Copied.");
    } catch {
      // Browsers keep the clipboard from a page on plain HTTP.
      fill(
        status,
        "Copy it from here:",
        h("textarea", { readonly: true, rows: 8, "aria-label": "Markdown" }, text),
      );
    }
  };
  const scope = `${selection.range ? "The selected range" : "All of this time"}: ${subject(scene)}`;
  return [h("p", { class: "hint" }, scope), button("Copy as Markdown", copy), ...items, statusLine];
}

/** @param {Scene} scene */
function markdown({ span, selection, info }) {
  /** @param {string} text */
  const plain = (text) => printable(text).replace(/[\\`*_[\]<>|~&#@!]/g, "\\$&");
  const { report, headline } = span.profile;
  const findings = findingsIn(span).filter((it) => isSelected(it, selection));
  const lines = [
    `## kprof: ${plain(report.host.name)}${span.durationNs ? `, ${period(extent(span))}` : ""}`,
    span.isWhole ? plain(headline.join(" ")) : "",
    sufferers(span)
      .map(({ id, lost }) => `- **${plain(span.profile.nameOf(id))}** lost ${duration(lost)}`)
      .join("\n"),
    ...findings.flatMap((it) => [
      `### ${it.severity}: ${plain(sentence(it))}`,
      `${timeOf(it)} (${it.basis})`,
      [...parties(it), ...it.evidence].map((line) => `    ${printable(line)}`).join("\n"),
      `**Fix:** ${plain(it.fix)}`,
      it.command && `    ${printable(it.command)}`,
      it.undo && `**Undo:**\n\n    ${printable(it.undo)}`,
    ]),
    info.mode === "export" ? "" : `<${lastingLink(selection, info)}>`,
  ];
  return `${lines.filter(Boolean).join("\n\n")}\n`;
}

/**
 * One that shows this time tomorrow too.
 * @param {Scene["selection"]} selection
 * @param {Scene["info"]} info
 */
function lastingLink({ from, to }, info) {
  const [url, state] = [new URL(location.href), new URLSearchParams(location.hash.slice(1))];
  if (info.mode === "agent")
    Object.entries({ from, to }).forEach(([key, time]) => state.set(key, String(time)));
  url.hash = String(state);
  return url.href;
}
