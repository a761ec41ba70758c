// The logger before and after its fix, from the server and from an HTML export.

import assert from "node:assert/strict";

import { card, openTab, saveExport, withPage } from "./support.js";

const [url, exported] = process.argv.slice(2);

await withPage(url, async (page) => {
  for (const address of [url, `file://${exported}`]) {
    await page.goto(address);
    await card(page, "Differential flamegraph").locator("canvas[width]").waitFor();
    await card(page, "Findings")
      .locator("li", { hasText: /gone.*fadvise/ })
      .waitFor();
    assert.equal(await page.getByLabel("View").inputValue(), "fadvise");
    await page.getByLabel("View").selectOption("cpu");
    await page.getByRole("searchbox").fill("fadvise");
    const first = card(page, "Functions that changed most").locator("tbody tr").first();
    assert.match(await first.innerText(), /^\s*−[^]*fadvise/);

    await openTab(page, "Overview");
    await card(page, "Who slowed whom").waitFor();
    const storm = page.locator(".finding", { hasText: "fadvise-storm" });
    assert.equal(await storm.count(), 0);
    await page.getByLabel("Showing").selectOption("0");
    await storm.first().getByRole("link", { name: "Show the code" }).click();
    assert.match(
      await card(page, "What logger did").locator(".hot-spot").innerText(),
      /write_line/,
    );
  }
  await page.goto(`${url}#tab=workloads`);
  await card(page, "Use and loss").waitFor();
  await saveExport(page, "one HTML file", `${exported}.html`);
  await page.goto(`file://${exported}.html`);
  await openTab(page, "Compare");
  await card(page, "Differential flamegraph").locator("canvas[width]").waitFor();
});
