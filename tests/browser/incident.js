// The lock demo, from the first screen to the culprit's code and through every control.

import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { join } from "node:path";

import {
  ROW_HEIGHT,
  card,
  dragRange,
  openTab,
  pixels,
  saveExport,
  stateOf,
  withPage,
} from "./support.js";

const [url, directory] = process.argv.slice(2);
const fetchText = async (query) =>
  (await fetch(`${url}api/v1/profile?${new URLSearchParams(query)}`)).text();
const report = JSON.parse(await fetchText({ format: "json" }));
const finding = report.findings.find(({ id }) => id === "lock-holder");
const [victim, culprit] = [finding.victims[0], finding.culprit].map((path) =>
  report.workloads.find(({ cgroup }) => cgroup === path),
);
const folded = (await fetchText({ format: "folded", view: "cause", cgroup: culprit.cgroup }))
  .trim()
  .split("\n");
const weight = (lines) => lines.reduce((sum, line) => sum + Number(line.split(" ").at(-1)), 0);

async function oneClickToTheCulprit(page) {
  await page
    .locator(".finding", { hasText: "lock-holder" })
    .first()
    .getByRole("link", { name: "Show the code" })
    .click();
  const spot = await card(page, `What ${culprit.name} did`).locator(".hot-spot button").innerText();
  const listing = folded.filter((line) => line.includes(`;${spot};`) && line.includes("getdents"));
  assert(weight(listing) > weight(folded) / 2, `${spot} is not where the culprit lists`);
  await card(page, `Where ${victim.name} waited`).locator("canvas[width]").waitFor();
}

async function alongTheChain(page) {
  await openTab(page, "Overview");
  const chain = page.locator(".finding", { hasText: "lock-holder" }).first().getByRole("list");
  assert.deepEqual(await chain.locator(".node").allInnerTexts(), [culprit.name, victim.name]);
  await chain.getByRole("link").press("Enter");
  await card(page, `What ${culprit.name} did`).locator("canvas[width]").waitFor();
  await card(page, `Where ${victim.name} waited`).locator("canvas[width]").waitFor();
}

async function zoomBackAndReload(page) {
  const panel = card(page, `What ${culprit.name} did`);
  const canvas = panel.locator("canvas");
  const whole = await pixels(canvas);
  await canvas.hover({ position: { x: 5, y: 3.5 * ROW_HEIGHT } });
  const name = await panel.locator(".tooltip code").innerText();
  await canvas.click({ position: { x: 5, y: 3.5 * ROW_HEIGHT } });
  const isZoomed = () =>
    panel.locator("[aria-current=true]").getByText(name, { exact: true }).waitFor();
  await isZoomed();
  const zoomed = await pixels(canvas);
  assert.notEqual(zoomed, whole);
  await page.reload();
  await isZoomed();
  assert.equal(await pixels(canvas), zoomed);
  await page.goBack();
  await panel.locator("[aria-current=true]").getByText("all", { exact: true }).waitFor();
  assert.equal(await pixels(canvas), whole);
}

async function searchInvertAndCallers(page) {
  await page.goto(
    `${url}#${new URLSearchParams({ tab: "stacks", view: "cause", workload: culprit.cgroup })}`,
  );
  await card(page, "Flamegraph").waitFor();
  await page.keyboard.press("/");
  await page.keyboard.type("getd[e]nts");
  const share = (100 * weight(folded.filter((line) => line.includes("getdents")))) / weight(folded);
  assert(Math.abs(parseFloat(await page.locator(".matched").innerText()) - share) <= 0.5);
  const names = await card(page, "Functions").locator(".function").allInnerTexts();
  assert(names.length > 0 && names.every((name) => name.includes("getdents")));
  await page.getByRole("searchbox").fill("no such function (");
  await page.getByText("Nothing matched").waitFor();
  await page.getByRole("searchbox").fill("iterate_dir");

  const upright = await pixels(page.locator("canvas"));
  await page.getByRole("button", { name: "Invert" }).click();
  assert.notEqual(await pixels(page.locator("canvas")), upright);
  await card(page, "Functions").getByRole("link", { name: "iterate_dir [k]" }).click();
  await card(page, "Callers")
    .locator("canvas[width]")
    .hover({ position: { x: 5, y: 2.5 * ROW_HEIGHT } });
  assert.match(await card(page, "Callers").locator(".tooltip").innerText(), /getdents[^]*kernel/);
}

async function keyboardOnly(page) {
  await page.mouse.move(0, 0);
  await page.keyboard.press("4");
  await card(page, "Flamegraph").locator("canvas[width]").focus();
  for (const key of ["ArrowDown", "ArrowDown", "Enter"]) await page.keyboard.press(key);
  assert.equal(stateOf(page, "zoom").split("\n").length, 2);
  await page.keyboard.press("Escape");
  assert.equal(stateOf(page, "zoom"), null);
  await page.locator(".plot").focus();
  for (const key of ["ArrowRight", "Shift+ArrowRight", "Enter"]) await page.keyboard.press(key);
  assert.match(stateOf(page, "range"), /^\d+-\d+$/);
  await page.keyboard.press("Escape");
  assert.equal(stateOf(page, "range"), null);
}

async function workloadTable(page) {
  await openTab(page, "Workloads");
  const names = () => page.locator(".workload a").allInnerTexts();
  await page.getByRole("button", { name: "Workload", exact: true }).click();
  assert.deepEqual(
    await names(),
    report.workloads
      .map(({ name }) => name)
      .sort()
      .slice(0, 50),
  );
  await page.getByRole("searchbox").fill(victim.cgroup.toUpperCase());
  assert.deepEqual(await names(), [victim.name]);
  const titles = await page.locator("main thead th").allInnerTexts();
  const ipc = await page.locator("main tbody td").nth(titles.indexOf("IPC")).innerText();
  assert.equal(ipc === "n/a", victim.ipc === null);
}

async function rangeAndMatrix(page) {
  await openTab(page, "Overview");
  await card(page, "Who slowed whom").locator(".chip", { hasText: "lock" }).click();
  await page.locator("a.chip[aria-current=true]", { hasText: "lock" }).waitFor();
  await dragRange(page, 0.3, 0.55);
  const path = join(directory, "range.json");
  await saveExport(page, "JSON report", path);
  const part = JSON.parse(readFileSync(path));
  assert(part.duration_ns > 0 && part.duration_ns < report.duration_ns);
  const lines = part.blame.filter(
    (it) => it.resource === "lock" && it.victim === victim.cgroup && it.culprit === culprit.cgroup,
  );
  const lost = lines.reduce((sum, line) => sum + line.lost_ns, 0);
  const cell = page
    .getByRole("link", { name: `${victim.name} lost` })
    .and(page.getByTitle(`to ${culprit.name} (measured)`));
  const [value, unit] = (await cell.innerText()).split(" ");
  assert(
    Math.abs((value * { ms: 1e6, s: 1e9 }[unit]) / lost - 1) < 0.06,
    `${value} ${unit} against ${lost}`,
  );
  await cell.click();
  await card(page, `What ${culprit.name} did`).locator("canvas[width]").waitFor();
  await openTab(page, "Compare");
  await card(page, "Differential flamegraph").locator("canvas[width]").waitFor();
}

await withPage(url, async (page) => {
  await page.locator(".finding").first().waitFor();
  await saveExport(page, "one HTML file", join(directory, "export.html"));
  for (const step of [
    oneClickToTheCulprit,
    alongTheChain,
    zoomBackAndReload,
    searchInvertAndCallers,
    keyboardOnly,
    workloadTable,
    rangeAndMatrix,
  ]) {
    await step(page);
  }
  await page.context().setOffline(true);
  await page.goto(`file://${join(directory, "export.html")}`);
  await oneClickToTheCulprit(page);
  await zoomBackAndReload(page);
});
