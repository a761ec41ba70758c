// Draws laid-out boxes on a canvas, in the colours of the style sheet.

export const ROW_HEIGHT = 21;
const PADDING = 5;
const MIN_LABEL_WIDTH = 28;

/**
 * @param {HTMLCanvasElement} canvas
 * @param {import("./tree.js").Box[][]} rows
 * @param {{isDiff: boolean, matches?: boolean[]}} style
 */
export function paint(canvas, rows, { isDiff, matches }) {
  const [width, height] = [rows[0][0].width, rows.length * ROW_HEIGHT];
  canvas.style.height = `${height}px`;
  canvas.width = Math.round(width * devicePixelRatio);
  canvas.height = Math.round(height * devicePixelRatio);
  const context = canvas.getContext("2d");
  if (!context) return;
  const colour = palette(canvas);
  context.scale(devicePixelRatio, devicePixelRatio);
  context.font = `12px ${getComputedStyle(canvas).fontFamily}`;
  context.textBaseline = "middle";
  // The font is monospaced, so labels are cut to fit without measuring each.
  const letterWidth = context.measureText("m").width;

  rows.forEach((boxes, row) => {
    const top = row * ROW_HEIGHT;
    for (const { node, left, width } of boxes) {
      const { name, kind } = node.func;
      const isMatch = matches?.[node.id];
      const fade = matches && !isMatch ? 0.4 : 1;
      /** @type {(name: string, opacity: number) => void} */
      const cover = (name, opacity) => {
        context.fillStyle = colour(name);
        context.globalAlpha = opacity;
        context.fillRect(left, top, width > 3 ? width - 1 : width, ROW_HEIGHT - 1);
      };
      if (isMatch) {
        cover("match", 1);
      } else if (isDiff) {
        const change = (node.after - node.before) / Math.max(node.after, node.before);
        cover("workload", fade);
        cover(change > 0 ? "grew" : "shrank", Math.abs(change) * fade);
      } else {
        cover(kind, fade);
      }
      if (width < MIN_LABEL_WIDTH) continue;
      const label = kind === "kernel" ? `${name} [k]` : name;
      const fits = Math.floor((width - 2 * PADDING) / letterWidth);
      const cut = label.length <= fits ? label : shorten(name, fits);
      context.globalAlpha = fade < 1 ? 0.7 : 1;
      context.fillStyle = colour(isMatch ? "on-match" : "text");
      context.fillText(cut, left + PADDING, top + ROW_HEIGHT / 2, width - PADDING);
    }
  });
}

/**
 * Gives up a name's namespace before its own end, which says more.
 * @param {string} name
 * @param {number} length
 */
function shorten(name, length) {
  if (name.length <= length) return name;
  const last = name.slice(name.split(/[<(]/, 1)[0].lastIndexOf("::") + 1).replace(/^:/, "…");
  if (last.length <= length) return last;
  return `${(length < 8 ? last.replace(/^…/, "") : last).slice(0, length - 1)}…`;
}

/**
 * Looks up custom properties. Passing them through `color` settles `light-dark()` for the canvas.
 * @param {HTMLElement} element
 */
function palette(element) {
  /** @type {Map<string, string>} */
  const known = new Map();
  return (/** @type {string} */ name) => {
    let colour = known.get(name);
    if (!colour) {
      element.style.color = `var(--${name})`;
      known.set(name, (colour = getComputedStyle(element).color));
    }
    return colour;
  };
}
