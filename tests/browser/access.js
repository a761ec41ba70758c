// Every screen passes axe-core and fits its window: light and dark, wide and on a phone.

import assert from "node:assert/strict";

import { settled, violations, withPage } from "./support.js";

const [url] = process.argv.slice(2);

await withPage(url, async (page) => {
  const finding = await page
    .getByRole("link", { name: "Show the code" })
    .first()
    .getAttribute("href");
  const { blame } = await (await fetch(`${url}api/v1/profile?format=json`)).json();
  const rivals = new URLSearchParams({ workload: blame[0].victim, versus: blame[0].culprit });
  for (const [theme, width] of [
    ["light", 1280],
    ["dark", 390],
  ]) {
    await page.setViewportSize({ width, height: 900 });
    for (const screen of [
      "#tab=overview",
      finding,
      "#tab=workloads",
      "#tab=stacks",
      "#tab=episodes&severity=info",
      "#tab=limits",
      `#tab=compare&${rivals}`,
    ]) {
      await page.goto(`${url}${screen}&theme=${theme}`);
      await settled(page);
      assert.deepEqual(await violations(page), [], `${screen}, ${theme}`);
      const needed = await page.evaluate(() => globalThis.document.documentElement.scrollWidth);
      assert(needed <= width, `${screen} is ${needed} pixels wide`);
    }
  }
});
