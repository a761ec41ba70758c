// Saves what is on screen, or copies its story for a ticket.

import { copyButton } from "./clipboard.js";
import { button, fill, h } from "./dom.js";
import { dateTime } from "./format.js";
import { extent } from "./profile.js";
import { exportQuery, subject } from "./selection.js";
import { download, loadMarkdown } from "./source.js";
import { widget } from "./state.js";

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
export function exportItems(scene) {
  const { selection, span, info } = scene;
  /** @type {HTMLElement} */
  let status;
  const create = () => ({ element: h("p", { class: "hint", role: "status" }) });
  const statusLine = widget("saved", create, ({ element }) => (status = element));
  const time = span.durationNs
    ? `${dateTime(extent(span)[0]).replaceAll(/[-:]/g, "")} ${Math.round(span.durationNs / 1e9)}s`
    : "empty";
  // A zoom changes it, with no new screen.
  const stem = () =>
    ["kprof", span.profile.report.host.name, subject(scene).slice(0, 120), time]
      .join(" ")
      .replace(/[^\w.]+/g, "-");
  const formats = EXPORTS.filter(
    ([format]) => info.mode !== "export" && !(selection.tab === "compare" && format === "kprof"),
  );
  const items = formats.map(([format, extension, text]) =>
    button(text, async () => {
      const name = `${stem()}.${extension}`;
      fill(status, "Preparing…");
      await download(exportQuery(selection, info, format), name).then(
        () => fill(status, `Saved ${name}`),
        (error) =>
          fill(status, error.message || "The token is no longer accepted. Reload the page."),
      );
    }),
  );
  const copy = copyButton(
    info.mode === "export" ? "Copy as Markdown, as it was exported" : "Copy as Markdown",
    () => loadMarkdown(exportQuery(selection, info, "markdown")),
  );
  const scope = `${selection.range ? "The selected range" : "All of this time"}, as it is on screen`;
  return [h("p", { class: "hint" }, scope), copy, ...items, statusLine];
}
