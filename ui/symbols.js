// Numbers functions across all loaded profiles, so that two profiles can be compared by number.

/**
 * A function, or a workload or process standing at the root of a stack.
 * @typedef {{name: string, kind: string, key: string}} Func
 */

/**
 * One place in a function.
 * @typedef {{func: number, module: string, file: string, line: number, inlined: boolean, isOwn: boolean}} Site
 */

export class Symbols {
  /** @type {Func[]} */
  funcs = [];
  /** @type {Site[]} */
  sites = [];
  /** The `func` of each site, kept flat for the inner loops. @type {number[]} */
  funcOf = [];
  /** @type {Map<string, number>} */
  byKey = new Map();
  /** @type {Map<string, number>} */
  #roots = new Map();

  /**
   * @param {string} name
   * @param {string} kind
   * @param {Omit<Site, "func">} place
   */
  addSite(name, kind, place) {
    const key = `${kind[0]}:${name}`;
    const func = this.byKey.get(key) ?? this.funcs.push({ name, kind, key }) - 1;
    this.byKey.set(key, func);
    this.funcOf.push(func);
    return this.sites.push({ func, ...place }) - 1;
  }

  /**
   * @param {string} name
   * @param {"workload" | "process"} kind
   */
  rootSite(name, kind) {
    const place = { module: "", file: "", line: 0, inlined: false, isOwn: false };
    const site = this.#roots.get(kind + name) ?? this.addSite(name, kind, place);
    this.#roots.set(kind + name, site);
    return site;
  }
}

/** @param {Func} func */
export function isCode(func) {
  return func.kind !== "workload" && func.kind !== "process";
}

/**
 * Such as `upload.c:41`, or nothing where the source is unknown.
 * @param {Site} site
 */
export function sourcePosition({ file, line }) {
  return file && line ? `${file}:${line}` : file;
}
