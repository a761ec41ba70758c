// Names made to break out of markup, on every screen and in the exports.

import assert from "node:assert/strict";
import { readFileSync } from "node:fs";

import { ROW_HEIGHT, card, openTab, withPage } from "./support.js";

const [url, html, svg] = process.argv.slice(2);
const FUNCTION = "</script><img src=x onerror=alert(1)>a;b";

await withPage(url, async (page) => {
  for (const address of [url, `file://${html}`]) {
    await page.goto(address);
    await openTab(page, "Workloads");
    await page
      .locator(".workload a", { hasText: '<img src=x onerror=alert(2)>;"\\u{1b}[31m' })
      .click();
    await card(page, "Flamegraph")
      .locator("canvas[width]")
      .hover({ position: { x: 5, y: 1.5 * ROW_HEIGHT } });
    assert.equal(await page.locator(".tooltip code").innerText(), "a;b\\n\\u{1b}[2J\ufffd<b>");
    await card(page, "Functions").getByRole("link", { name: FUNCTION }).click();
    await card(page, "Callers").locator("canvas[width]").waitFor();
    assert.equal(await page.locator("h1.title").innerText(), FUNCTION);
    assert.equal(await page.locator("img").count(), 0);
  }
  // The policy of the last page would object to the image's own script.
  await page.goto("about:blank");
  const parsed = await page.evaluate(
    (text) => {
      const image = new DOMParser().parseFromString(text, "image/svg+xml");
      const titles = [...image.querySelectorAll("title")].map((title) => title.textContent);
      return { strays: image.querySelectorAll("parsererror, img").length, titles };
    },
    readFileSync(svg, "utf8"),
  );
  assert.equal(parsed.strays, 0);
  assert(parsed.titles.some((title) => title.startsWith(FUNCTION.replace(";", ":"))));
});
