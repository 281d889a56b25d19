// What the timeline has on its screen at one moment, for those who paint it and those who point at it.

import { Scale } from "luge/axis.js";
import { AXIS_HEIGHT } from "luge/timeline-layout.js";

/** @import { Surface } from "luge/canvas.js" */
/** @import { PlacedTrack } from "luge/timeline-layout.js" */

/** The height of the lane under the axis, which has the selected future's polls and waits. */
export const LANE_HEIGHT = 30;

/** @typedef {{ viewport: Viewport, byTrack: Map<number, Slices> }} Drawing */

export class Scene {
  /**
   * @param {Surface} surface
   * @param {{ tracks: Tracks, placed: PlacedTrack[], window: TimeRange, drawing: Drawing | null, call: Call | null }} parts
   */
  constructor(surface, { tracks, placed, window, drawing, call }) {
    this.surface = surface;
    this.scale = new Scale(window, surface.width);
    this.tracks = tracks;
    this.placed = placed;
    /** The latest answer, which may be for an earlier window. */
    this.drawing = drawing;
    this.call = call;
    /** The height of what does not scroll. */
    this.fixedHeight = AXIS_HEIGHT + (call?.is_future ? LANE_HEIGHT : 0);
    this.visible = placed.filter((it) => this.top(it) + it.height > this.fixedHeight && this.top(it) < surface.height);
  }

  /**
   * Where a track starts on the canvas.
   * @param {PlacedTrack} placed
   */
  top(placed) {
    return this.fixedHeight + placed.top - this.surface.element.scrollTop;
  }

  /**
   * When a bin of the drawing starts.
   * @param {number} bin
   */
  binTime(bin) {
    const { from_ns, to_ns, bins } = this.drawing?.viewport ?? { from_ns: 0, to_ns: 0, bins: 1 };
    return from_ns + ((to_ns - from_ns) * bin) / bins;
  }

  /** @param {number} bin */
  binX(bin) {
    return this.scale.x(this.binTime(bin));
  }
}
