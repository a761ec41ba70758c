// Times the first paint and a zoom. `bench_browser` in agent/export/bench.rs serves the profile.

import { ROW_HEIGHT, withPage } from "./support.js";

const RUNS = 5;
const url = process.argv[2];

function print(what, times) {
  const sorted = times.toSorted((a, b) => a - b).map(Math.round);
  console.log(
    `| ${what} | median ${sorted[sorted.length >> 1]} ms | ${sorted[0]} to ${sorted.at(-1)} ms |`,
  );
}

/** Milliseconds from the start of navigation until the frame that shows `selector` is drawn. */
async function firstPaint(page, fragment, selector) {
  await page.goto("about:blank");
  await page.goto(url + fragment, { waitUntil: "commit" });
  return page.evaluate(async (selector) => {
    while (!document.querySelector(selector)) await new Promise(requestAnimationFrame);
    await new Promise((resolve) => setTimeout(resolve));
    return performance.now();
  }, selector);
}

/** Milliseconds from a click until the next frame is drawn. `x` is a share of the width. */
function zoom(page, x, y) {
  return page.evaluate(
    async ([x, y]) => {
      const canvas = document.querySelector("canvas");
      const { left, top, width } = canvas.getBoundingClientRect();
      const [start, before] = [performance.now(), location.hash];
      const at = { clientX: left + x * width, clientY: top + y };
      canvas.dispatchEvent(new MouseEvent("click", at));
      await new Promise(requestAnimationFrame);
      await new Promise((resolve) => setTimeout(resolve));
      if (location.hash === before) throw new Error("the click did not zoom");
      return performance.now() - start;
    },
    [x, y],
  );
}

await withPage(url, async (page) => {
  const [overview, flamegraph, zoomIn, zoomOut] = [[], [], [], []];
  for (let run = 0; run < RUNS; run++) {
    overview.push(await firstPaint(page, "", ".matrix"));
    flamegraph.push(await firstPaint(page, "#tab=stacks", "canvas[width]"));
    for (const x of [0.01, 0.2, 0.4, 0.7]) {
      await page.waitForTimeout(200);
      zoomIn.push(await zoom(page, x, 1.5 * ROW_HEIGHT));
      zoomOut.push(await zoom(page, x, 0.5 * ROW_HEIGHT));
    }
  }
  print("First paint, overview", overview);
  print("First paint, flamegraph of the host", flamegraph);
  print("Zoom in to a workload", zoomIn);
  print("Zoom out to the host", zoomOut);
});
