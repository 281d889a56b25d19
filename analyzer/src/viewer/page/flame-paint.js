// Draws a flame graph, with callers above their callees.

import { changeColour, functionColour, palette } from "luge/colours.js";
import { ROOT } from "luge/flame-layout.js";

/** @import { Surface } from "luge/canvas.js" */
/** @import { FlameLayout } from "luge/flame-layout.js" */

export const ROW_HEIGHT = 19;
const LEAST_PIXELS = 0.4;

/** @typedef {{ frame: number, row: number, x: number, width: number }} PlacedFrame */

/**
 * The frames that are wide enough to draw while `focus` fills the width.
 * @param {FlameLayout} layout
 * @param {number} focus
 * @param {number} width
 * @returns {PlacedFrame[]}
 */
export function placeFrames(layout, focus, width) {
  const placed = [ROOT, ...layout.ancestry(focus)].map((frame, row) => ({ frame, row, x: 0, width }));
  const span = layout.span(focus);
  const scale = width / span.width;
  for (let frame = focus + 1; frame < layout.end(focus); ) {
    const pixels = layout.widths[frame] * scale;
    if (pixels >= LEAST_PIXELS) {
      const x = (layout.starts[frame] - span.start) * scale;
      placed.push({ frame, row: layout.flame.depth[frame] + 1, x, width: pixels });
    }
    frame = pixels >= LEAST_PIXELS ? frame + 1 : layout.ends[frame];
  }
  return placed;
}

/**
 * @param {FlameLayout} layout
 * @param {number} frame
 */
function frameColour(layout, frame) {
  const before = layout.flame.before_ns[frame];
  if (before) {
    return changeColour(before[0], layout.flame.total_ns[frame]);
  }
  const index = layout.functionOf(frame);
  return index === null ? palette().plain : functionColour(index);
}

/**
 * @param {Surface} surface
 * @param {FlameLayout} layout
 * @param {PlacedFrame[]} placed
 * @param {{ focus: number, rootLabel: string }} options
 */
export function paintFlame(surface, layout, placed, { focus, rootLabel }) {
  const colours = palette();
  const isFound = layout.found();
  for (const { frame, row, x, width } of placed) {
    const y = row * ROW_HEIGHT - surface.element.scrollTop;
    if (y < -ROW_HEIGHT || y > surface.height) {
      continue;
    }
    const isDimmed = isFound !== null && !isFound[layout.flame.name[frame]];
    surface.context.globalAlpha = frame < focus ? 0.55 : 1;
    const colour = isDimmed ? colours.dimmed : frameColour(layout, frame);
    surface.box(colour, x, y, width > 2 ? width - 1 : width, ROW_HEIGHT - 1);
    surface.context.globalAlpha = 1;
    const names = frame === ROOT ? [rootLabel] : layout.names(frame);
    surface.label(names, isDimmed ? colours.faint : colours.text, x, y + (ROW_HEIGHT - 1) / 2, width);
  }
}
