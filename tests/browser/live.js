// The agent's view: the token, live mode, a fixed range, a download, and an earlier baseline.

import assert from "node:assert/strict";
import { join } from "node:path";

import { card, openTab, saveExport, stateOf, withPage } from "./support.js";

const [url, token, directory] = process.argv.slice(2);

async function signIn(page, typed) {
  await page.getByLabel("Token").fill(typed);
  await page.keyboard.press("Enter");
}

await withPage(
  url,
  async (page) => {
    const requested = [];
    page.on("request", (request) => requested.push(request.url()));
    await signIn(page, "wrong");
    await page.getByText("That token was not accepted").waitFor();
    await signIn(page, ` ${token} `);
    await card(page, "Timeline").waitFor();

    const about = page.locator(".about");
    await about.filter({ hasNotText: await about.innerText() }).waitFor();
    await page.getByRole("button", { name: "● Live" }).click();
    const [from, to] = ["from", "to"].map((key) => Number(stateOf(page, key)));
    assert.equal(to - from, 300);
    await page.reload();
    await card(page, "Timeline").waitFor();
    await saveExport(page, "Profile file", join(directory, "range.kprof"));

    await page.goto(`${url}#from=${to - 1}&to=${to}&earlier=1`);
    await openTab(page, "Compare");
    await card(page, "Time lost that changed most").waitFor();
    await page.getByLabel("Baseline").selectOption("86400");
    await page.getByRole("button", { name: "Drop the baseline" }).click();
    await page.getByText("To compare,").waitFor();

    await page.getByLabel("From", { exact: true }).fill("2001-02-03T04:05:06");
    await page.getByLabel("To", { exact: true }).fill("2001-02-03T04:10:06");
    await page.getByRole("button", { name: "Show", exact: true }).click();
    assert.equal(Number(stateOf(page, "from")), Date.UTC(2001, 1, 3, 3, 5, 6) / 1000);
    await page.getByRole("alert").waitFor();
    await page.getByRole("button", { name: "Go live" }).click();
    await card(page, "Timeline").waitFor();

    assert(![...requested, page.url()].some((address) => address.includes(token)));
    assert.equal(await page.evaluate(() => localStorage.length + document.cookie.length), 0);
  },
  { expected: /status of 40[14]/, timezoneId: "Europe/Berlin" },
);
