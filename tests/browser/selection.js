// For seeded random selections, the screen, each export and `kprof report` have the same total.

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { gunzipSync } from "node:zlib";

import { ROW_HEIGHT, saveExport, settled, withPage } from "./support.js";

const [url, kprof, file, directory, rounds] = process.argv.slice(2);
const run = (...args) => String(execFileSync(kprof, args, { maxBuffer: 1 << 28 }));
const { slices } = await (await fetch(`${url}api/v1/profile?format=ui`)).json();
const { blame, workloads } = JSON.parse(run("report", file, "--format", "json"));

let seed = 7;
const below = (limit) => (seed = (seed * 48271) % 2147483647) % limit;
const oneOf = (items) => items[below(items.length)];
const perhaps = (value) => (below(2) ? value : "");
const sum = (values) => values.reduce((total, value) => total + value, 0);
const foldedTotal = (text, column = -1) =>
  sum(
    text
      .split("\n")
      .filter(Boolean)
      .map((line) => Number(line.split(" ").at(column))),
  );

function* fields(bytes) {
  let at = 0;
  const number = () => {
    let [value, shift] = [0n, 0n];
    do value |= BigInt(bytes[at] & 127) << (7n * shift++);
    while (bytes[at++] > 127);
    return Number(BigInt.asIntN(64, value));
  };
  while (at < bytes.length) {
    const [key, value] = [number(), number()];
    yield [key >> 3, key & 2 ? bytes.subarray(at, (at += value)) : value];
  }
}

/** The first value of each sample. It is read as a field of its own, since values are packed. */
function pprofValues(bytes) {
  const of = (message, wanted) =>
    [...fields(message)].filter(([id]) => id === wanted).map(([, it]) => it);
  return of(gunzipSync(bytes), 2).map(
    (sample) => fields(Buffer.concat([Buffer.of(8), of(sample, 2)[0]])).next().value[1],
  );
}

function randomSelection() {
  const [first, last] = [0, 1]
    .map(() => below(slices.length))
    .sort((a, b) => a - b)
    .map((it) => slices[it]);
  const [from, to] = [first[0], last[0] + last[1]].map(Math.round);
  const [range, line] = [perhaps(`${from}-${to}`), oneOf(blame.slice(0, 6))];
  const time = range ? ["--since", `${(from + 5) / 1000}`, "--until", `${(to - 5) / 1000}`] : [];
  const tab = oneOf(["blame", "stacks", "compare"]);
  if (tab === "blame") {
    const sides = {
      victim: perhaps(line.victim),
      culprit: perhaps(line.culprit ?? "?"),
      resource: perhaps(line.resource),
    };
    const flags = Object.entries(sides).flatMap(([name, value]) =>
      value ? [`--${name}`, value] : [],
    );
    return [{ tab, range, ...sides }, ["--view", "wait", ...time, ...flags]];
  }
  const [view, descendants] = [oneOf(["cpu", "wait", "cause"]), perhaps("1")];
  const workload = perhaps(oneOf([line.victim, line.culprit ?? "", oneOf(workloads).cgroup]));
  const flags = workload ? ["--cgroup", workload, ...(descendants ? [] : ["--own"])] : [];
  const versus =
    tab === "compare" && workload
      ? perhaps(oneOf(workloads.filter((it) => it.cgroup !== workload)).cgroup)
      : "";
  const isComparable = versus || (range && (first !== slices[0] || last !== slices.at(-1)));
  if (tab === "compare" && !isComparable) return randomSelection();
  return [
    { tab, range, view, workload, versus, below: descendants, invert: perhaps("1") },
    ["--view", view, ...time, ...flags],
  ];
}

async function onScreen(page) {
  await settled(page);
  return page.evaluate(() => {
    const [heading, graph] = ["h1[data-total]", "[data-after]"].map((it) =>
      globalThis.document.querySelector(it),
    );
    return { ledger: heading && Number(heading.dataset.total), ...graph?.dataset };
  });
}

/** Into a box of the first graph, at times among a function's callers, and at times past what there is. */
async function zoomSomewhere(page, state) {
  if (state.tab !== "blame" && below(3) === 0)
    await page
      .locator("td a.function")
      .first()
      .click({ timeout: 2000 })
      .catch(() => {});
  await settled(page);
  const canvas = page.locator("canvas[width]").first();
  const rows = (await canvas.boundingBox()).height / ROW_HEIGHT;
  await canvas.click({
    position: { x: 3, y: (Math.min(1 + below(4), rows - 1) + 0.5) * ROW_HEIGHT },
  });
  if (below(2)) await page.goto(page.url().replace(/zoom=[^&]*/, "$&%0Au:absent"));
  return true;
}

await withPage(url, async (page) => {
  const saved = async (item, name) => {
    await saveExport(page, item, join(directory, name));
    return readFileSync(join(directory, name));
  };
  let weighty = 0;
  for (let round = 0; round < Number(rounds); round++) {
    const [state, flags] = randomSelection();
    await page.goto(
      `${url}#${new URLSearchParams(Object.entries(state).filter(([, value]) => value))}`,
    );
    const unzoomed = Number((await onScreen(page)).after ?? 0);
    const isZoomed = round % 2 === 1 && unzoomed > 0 && (await zoomSomewhere(page, state));
    const shown = await onScreen(page);
    const total = Number(shown.after ?? 0);
    const agree = (what, value, wanted = total) =>
      assert.equal(value, wanted, `${what} of ${page.url()}: ${value}, not ${wanted}`);
    weighty += total > 0;

    const folded = String(await saved("Folded stacks", "it.folded"));
    agree("folded", foldedTotal(folded));
    agree(
      "kprof report",
      foldedTotal(run("report", file, "--format", "folded", ...flags)),
      unzoomed,
    );
    agree("pprof", sum(pprofValues(await saved("pprof", "it.pb.gz")).filter((it) => it > 0)));
    if (state.tab === "compare") {
      // Each line of the scaled side is rounded.
      const error = Math.abs(foldedTotal(folded, -2) - Number(shown.before ?? 0));
      assert(
        error <= folded.split("\n").length,
        `the baseline of ${JSON.stringify(state)} is off by ${error}`,
      );
      const drawn = /total_samples="(\d+)"/.exec(await saved("SVG flamegraph", "it.svg"));
      agree("SVG", Number(drawn?.[1] ?? 0), total + foldedTotal(folded, -2));
    } else {
      await saved("Profile file", "it.kprof");
      const inside = state.workload ? flags.slice(flags.indexOf("--cgroup")) : [];
      if (total)
        agree(
          "the file",
          foldedTotal(
            run(
              "report",
              join(directory, "it.kprof"),
              "--format",
              "folded",
              ...flags.slice(0, 2),
              ...inside,
            ),
          ),
        );
      if (total)
        agree(
          "SVG",
          Number(/total_samples="(\d+)"/.exec(await saved("SVG flamegraph", "it.svg"))[1]),
        );
    }
    if (state.tab === "blame" && !isZoomed) {
      const lost = (text) => sum(JSON.parse(text).blame.map((it) => it.lost_ns));
      agree("JSON", lost(await saved("JSON report", "it.json")), shown.ledger);
      agree(
        "kprof report's ledger",
        lost(run("report", file, "--format", "json", ...flags)),
        shown.ledger,
      );
      agree("the stacks", total, shown.ledger);
    }
    await saved("one HTML file", `${round}.html`);
    await page.goto(`file://${join(directory, `${round}.html`)}`);
    assert.deepEqual(await onScreen(page), shown, `HTML of ${JSON.stringify(state)}`);
  }
  assert(weighty > rounds / 2, `only ${weighty} selections had any stacks`);
});
