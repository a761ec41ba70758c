// What `kubectl kprof view` opens: a pod, or its only container, by name and with its code.

import assert from "node:assert/strict";

import { card, withPage } from "./support.js";

const [url, pod] = process.argv.slice(2);

await withPage(url, async (page) => {
  await card(page, "Functions").getByText("[k]").first().waitFor();
  const chosen = (label) =>
    page.getByLabel(label, { exact: true }).locator(":checked").textContent();
  assert.equal(await chosen("Workload"), pod);
  assert.equal(await chosen("Last"), "20 min");
});
