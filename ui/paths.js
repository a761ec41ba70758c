// Weighted stacks picked from profiles, and the ways of turning them. Nothing here draws.

import { SAMPLE } from "./profile.js";
import { isCode } from "./symbols.js";

/**
 * Row `n` is `sites[starts[n]..starts[n + 1]]`, root first. Outside a comparison, `before` is 0.
 * @typedef {object} Paths
 * @property {import("./symbols.js").Symbols} symbols
 * @property {number[]} starts
 * @property {Int32Array} sites
 * @property {number[]} before
 * @property {number[]} after
 */

/**
 * @typedef {object} Filter
 * @property {import("./profile.js").Span} span
 * @property {string} view
 * @property {(workload: number, peer: number, resource: string) => boolean} keep
 * @property {(workload: number) => string} [rootName] Without it, stacks start at the process.
 * @property {boolean} [withoutProcess]
 * @property {number} [baselineScale] Set for the earlier side of a comparison.
 */

/**
 * @param {Filter[]} filters
 * @returns {Paths}
 */
export function pick(...filters) {
  const { symbols } = filters[0].span.profile;
  const rows = filters.flatMap(distinctStacks);
  const starts = [0];
  for (const row of rows)
    starts.push(starts[starts.length - 1] + row.roots.length + row.end - row.start);
  const sites = new Int32Array(starts[rows.length]);
  let at = 0;
  for (const { roots, source, start, end } of rows) {
    for (const site of roots) sites[at++] = site;
    for (let from = start; from < end; from++) sites[at++] = source[from];
  }
  return {
    symbols,
    starts,
    sites,
    before: rows.map((row) => row.before),
    after: rows.map((row) => row.after),
  };
}

/** @param {Filter} filter */
function distinctStacks({
  span: { profile, has },
  view,
  keep,
  rootName,
  withoutProcess,
  baselineScale,
}) {
  const { samples, names, symbols, stacks } = profile;
  const viewName = names.indexOf(view);
  /** @typedef {{roots: number[], source: Int32Array, start: number, end: number, before: number, after: number}} Row */
  /** @type {Map<number, {roots: number[], rows: Map<number, Row>}>} */
  const processes = new Map();
  /** @type {Row[]} */
  const all = [];
  for (let at = 0; at < samples.length; at += SAMPLE.width) {
    if (samples[at + SAMPLE.view] !== viewName || !has[samples[at + SAMPLE.slice]]) continue;
    const workload = samples[at + SAMPLE.workload];
    if (!keep(workload, samples[at + SAMPLE.peer] - 1, names[samples[at + SAMPLE.resource]]))
      continue;
    const process = samples[at + SAMPLE.process];
    let group = processes.get(workload * names.length + process);
    if (!group) {
      const roots = rootName ? [symbols.rootSite(rootName(workload), "workload")] : [];
      if (!withoutProcess) roots.push(symbols.rootSite(names[process], "process"));
      processes.set(workload * names.length + process, (group = { roots, rows: new Map() }));
    }
    const stack = samples[at + SAMPLE.stack];
    let row = group.rows.get(stack);
    if (!row) {
      const [start, end] = [stacks.starts[stack], stacks.starts[stack + 1]];
      row = { roots: group.roots, source: stacks.sites, start, end, before: 0, after: 0 };
      group.rows.set(stack, row);
      all.push(row);
    }
    if (baselineScale === undefined) row.after += samples[at + SAMPLE.value];
    else row.before += samples[at + SAMPLE.value] * baselineScale;
  }
  return all;
}

/**
 * Walks each row from one index up to, but not including, another, in either direction.
 * @param {Paths} paths
 * @param {(start: number, end: number) => [from: number, to: number] | null} walk Null drops the row.
 * @returns {Paths}
 */
function reshape(paths, walk) {
  /** @type {Paths} */
  const next = {
    symbols: paths.symbols,
    starts: [0],
    sites: new Int32Array(paths.sites.length),
    before: [],
    after: [],
  };
  let end = 0;
  paths.after.forEach((after, row) => {
    const bounds = walk(paths.starts[row], paths.starts[row + 1]);
    if (!bounds) return;
    const [from, to] = bounds;
    for (let at = from; at !== to; at += from < to ? 1 : -1) next.sites[end++] = paths.sites[at];
    next.starts.push(end);
    next.before.push(paths.before[row]);
    next.after.push(after);
  });
  return next;
}

/**
 * The stacks of one table in the denied and growth views, which end in its name.
 * @param {Paths} paths
 * @param {string} table
 */
export function ofTable(paths, table) {
  const { funcs, funcOf } = paths.symbols;
  return reshape(paths, (start, end) =>
    funcs[funcOf[paths.sites[end - 1]]].name === `[${table}]` ? [start, end] : null,
  );
}

/** @param {Paths} paths */
export function inverted(paths) {
  return reshape(paths, (start, end) => [end - 1, start - 1]);
}

/**
 * The stacks through a function, walked from its outermost call to the root or to the leaf.
 * @param {Paths} paths
 * @param {number} func
 * @param {"callers" | "callees"} direction
 */
export function around(paths, func, direction) {
  return reshape(paths, (start, end) => {
    for (let at = start; at < end; at++) {
      if (paths.symbols.funcOf[paths.sites[at]] === func)
        return [at, direction === "callers" ? start - 1 : end];
    }
    return null;
  });
}

/** @typedef {import("./symbols.js").Func & {id: number, own: number, before: number, after: number}} Weight */

/**
 * Each function's weight anywhere in a stack, and as `own` its weight at the leaf, less the baseline's.
 * @param {Paths} paths
 * @returns {Weight[]}
 */
export function weigh({ symbols: { funcs, funcOf }, starts, sites, before, after }) {
  const [own, early, late] = [0, 1, 2].map(() => new Float64Array(funcs.length));
  // Recursion must count once for each row.
  const lastRow = new Int32Array(funcs.length).fill(-1);
  for (let row = 0; row < after.length; row++) {
    for (let at = starts[row]; at < starts[row + 1]; at++) {
      const func = funcOf[sites[at]];
      if (at + 1 === starts[row + 1]) own[func] += after[row] - before[row];
      if (lastRow[func] === row) continue;
      lastRow[func] = row;
      early[func] += before[row];
      late[func] += after[row];
    }
  }
  return funcs.flatMap((func, id) => {
    const { name, kind, key } = func;
    return lastRow[id] >= 0 && isCode(func)
      ? [{ name, kind, key, id, own: own[id], before: early[id], after: late[id] }]
      : [];
  });
}

/**
 * Text that is no regular expression, like `operator(`, is taken as it is. So is a kernel function as
 * it is shown or exported, `name [k]` or `name_[k]`.
 * @param {string} search
 * @returns {(func: import("./symbols.js").Func) => boolean}
 */
export function matcher(search) {
  const bare = search.trim().replace(/[ _]\[k\]$/, "");
  const [isKernel, literal] = [bare !== search.trim(), bare.toLowerCase()];
  let expression = /(?!)/;
  try {
    expression = new RegExp(bare, "i");
  } catch {
    // The literal reading is left.
  }
  return ({ name, kind }) =>
    (!isKernel || kind === "kernel") &&
    (expression.test(name) || name.toLowerCase().includes(literal));
}

/**
 * Which functions match, and the share of the weight that passes through any of them.
 * @param {Paths} paths
 * @param {string} search
 */
export function match({ symbols: { funcs, funcOf }, starts, sites, before, after }, search) {
  const matches = funcs.map(matcher(search));
  let [matched, all] = [0, 0];
  for (let row = 0; row < after.length; row++) {
    let at = starts[row];
    while (at < starts[row + 1] && !matches[funcOf[sites[at]]]) at++;
    all += before[row] + after[row];
    if (at < starts[row + 1]) matched += before[row] + after[row];
  }
  return { matches, share: all ? matched / all : 0 };
}
