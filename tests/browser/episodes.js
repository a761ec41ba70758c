// An agent's live view while quotas start to throttle: cards, the list, the fix, the baseline and limits.

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";

import { card, openTab, settled, stateOf, withPage } from "./support.js";

const [url, token, throttle] = process.argv.slice(2);
const fetchText = async (query) =>
  (
    await fetch(`${url}api/v1/profile?${new URLSearchParams(query)}`, {
      headers: { Authorization: `Bearer ${token}` },
    })
  ).text();

await withPage(
  url,
  async (page) => {
    await page.getByLabel("Token").fill(token);
    await page.keyboard.press("Enter");
    const cards = page.locator(".finding", { hasText: "throttled ·" });
    const old = cards.filter({ hasNotText: "goes on" }).last();
    const key = await old.getAttribute("data-key");
    const reading = page.locator(`.finding[data-key="${key}"]`);
    if (!(await reading.isVisible()))
      await page.locator("summary", { hasText: /\d+ more/ }).click();
    await reading.locator("details").evaluate((it) => (it.open = false));
    await reading.locator("summary").focus();
    await page.keyboard.press("Enter");
    const { y } = await reading.boundingBox();

    execFileSync("sh", ["-c", throttle]);
    await page.locator(".findings > .finding:first-child", { hasText: "goes on" }).waitFor();
    const moved = (await reading.boundingBox()).y - y;
    assert(Math.abs(moved) < 2, `the card moved by ${moved}`);
    assert.match(await reading.locator(".command").first().innerText(), /^echo /);
    assert.match(await reading.locator(".outcome").innerText(), /give back about/);
    await reading.getByRole("button", { name: "Copy the undo" }).click();
    await reading.getByText(/Copied|Copy it from here/).waitFor();

    await openTab(page, "Episodes");
    const rows = card(page, "Episodes").locator("tbody tr");
    await page.getByLabel("Resource").selectOption("throttle");
    await settled(page);
    assert.match(await rows.first().innerText(), /goes on/);
    const names = await rows.locator("td:nth-child(5)").allInnerTexts();
    assert(names.length >= 6 && new Set(names).size >= 6, `namesakes are not told apart: ${names}`);
    await page.getByRole("searchbox").fill(key.split(",").at(-1));
    await page.getByText("1 found").waitFor();
    await rows.getByRole("link").click();
    await page.locator("h1[data-total]").waitFor();
    const [range, heading] = [stateOf(page, "range"), await page.locator("h1").innerText()];
    await page.getByRole("button", { name: "● Live" }).click();
    await settled(page);
    assert.deepEqual(
      [stateOf(page, "range"), await page.locator("h1").innerText()],
      [range, heading],
    );

    await page.evaluate(
      () => (navigator.clipboard.writeText = async (text) => (globalThis.copied = text)),
    );
    await page.getByRole("button", { name: "Export" }).click();
    await page.getByRole("button", { name: "Copy as Markdown" }).click();
    await page.locator("#export").getByText("Copied.").waitFor();
    const query = Object.fromEntries(
      ["from", "to", "range", "victim", "culprit", "resource"].map((it) => [it, stateOf(page, it)]),
    );
    assert.equal(
      await page.evaluate(() => globalThis.copied),
      await fetchText({ ...query, format: "markdown" }),
    );

    const [after, before] = await Promise.all(
      [{}, { earlier: 3, compare: 1 }].map(async (more) => {
        const time = { from: query.to - 3.5, to: query.to - 0.5 };
        return JSON.parse(await fetchText({ format: "ui", ...time, ...more })).slices;
      }),
    );
    assert(before.at(-1)[0] < after[0][0] && before.at(-1)[0] + 1100 > after[0][0]);

    await page.keyboard.press("Escape");
    await page.goto(`${url}#tab=limits`);
    await card(page, "Limits").locator("tbody tr", { hasText: "too-low" }).first().waitFor();
  },
  { expected: /status of 401/ },
);
