// The call tree behind a flamegraph, and its layout. A node finds its children only when it is
// wide enough to be seen, so the cost follows the screen and not the profile.

/** Narrower boxes, in CSS pixels, are not laid out. */
const MIN_WIDTH = 0.75;

export class CallNode {
  /** The rows of the paths that pass through here. @type {number[]} */
  rows = [];
  before = 0;
  after = 0;
  /** @type {CallNode[] | undefined} */
  #children;

  /**
   * @param {import("./paths.js").Paths} paths
   * @param {CallNode | null} parent
   * @param {number} id The function's; the root has none.
   */
  constructor(paths, parent, id) {
    this.paths = paths;
    this.parent = parent;
    this.id = id;
    /** @type {number} */
    this.depth = parent ? parent.depth + 1 : 0;
  }

  /** @param {import("./paths.js").Paths} paths */
  static root(paths) {
    const root = new CallNode(paths, null, -1);
    paths.after.forEach((_, row) => root.#add(row));
    return root;
  }

  /** @param {number} row */
  #add(row) {
    this.rows.push(row);
    this.before += this.paths.before[row];
    this.after += this.paths.after[row];
  }

  /** @returns {import("./symbols.js").Func} */
  get func() {
    return this.paths.symbols.funcs[this.id] ?? { name: "all", kind: "workload", key: "" };
  }

  /** Both sides count in a comparison, so what vanished is as visible as what appeared. */
  get weight() {
    return this.before + this.after;
  }

  /** Heaviest first. */
  get children() {
    if (this.#children) return this.#children;
    const { starts, sites, symbols } = this.paths;
    /** @type {Map<number, CallNode>} */
    const children = new Map();
    /** @type {CallNode | undefined} */
    let child;
    for (const row of this.rows) {
      const at = starts[row] + this.depth;
      if (at >= starts[row + 1]) continue;
      const id = symbols.funcOf[sites[at]];
      if (child?.id !== id) child = children.get(id);
      if (!child) children.set(id, (child = new CallNode(this.paths, this, id)));
      child.#add(row);
    }
    return (this.#children = [...children.values()].sort(
      (a, b) => b.weight - a.weight || a.id - b.id,
    ));
  }

  /** The place in this function that has the most weight. */
  get site() {
    const { starts, sites, symbols, before, after } = this.paths;
    /** @type {Map<number, number>} */
    const weights = new Map();
    for (const row of this.parent ? this.rows : []) {
      const site = sites[starts[row] + this.depth - 1];
      weights.set(site, (weights.get(site) ?? 0) + before[row] + after[row]);
    }
    const [heaviest] = [...weights].sort((a, b) => b[1] - a[1]);
    return heaviest ? symbols.sites[heaviest[0]] : undefined;
  }

  /** From the root down to this node. */
  get lineage() {
    /** @type {CallNode[]} */
    const nodes = [this];
    for (let node = this.parent; node; node = node.parent) nodes.push(node);
    return nodes.reverse();
  }

  /** A name for this node that still finds it after a reload. */
  get address() {
    return this.lineage
      .slice(1)
      .map((node) => node.func.key)
      .join("\n");
  }

  /**
   * The node at an address, or as near to it as these paths go.
   * @param {string} address
   */
  find(address) {
    /** @type {CallNode} */
    let node = this;
    for (const key of address.split("\n")) {
      const child = node.children.find((child) => child.func.key === key);
      if (!child) break;
      node = child;
    }
    return node;
  }
}

/** @typedef {{node: CallNode, left: number, width: number}} Box In CSS pixels. */

/**
 * The visible boxes, row by row and left to right, with `top` filling the first row.
 * @param {CallNode} top
 * @param {number} fullWidth
 * @param {number} maxRows
 */
export function layOut(top, fullWidth, maxRows) {
  const scale = fullWidth / top.weight;
  /** @type {Box[][]} */
  const rows = [];
  for (let row = [{ node: top, left: 0, width: fullWidth }]; row.length && rows.length < maxRows;) {
    rows.push(row);
    /** @type {Box[]} */
    const next = [];
    for (let { node: parent, left } of row) {
      for (const node of parent.children) {
        const width = node.weight * scale;
        if (!(width >= MIN_WIDTH)) break;
        next.push({ node, left, width });
        left += width;
      }
    }
    row = next;
  }
  return rows;
}
