// Time across a canvas.

import { palette } from "luge/colours.js";
import { moment } from "luge/format.js";

/** @import { Surface } from "luge/canvas.js" */

const LEAST_TICK_PIXELS = 120;

export class Scale {
  /**
   * @param {TimeRange} range
   * @param {number} width
   */
  constructor([from, to], width) {
    this.from = from;
    this.to = to;
    this.width = width;
    this.nsPerPixel = (to - from) / Math.max(width, 1);
  }

  /**
   * Where a moment is. One far outside is put just outside, since a canvas loses precision out there.
   * @param {number} ns
   */
  x(ns) {
    return Math.min(Math.max((ns - this.from) / this.nsPerPixel, -2), this.width + 2);
  }

  /** @param {number} x */
  time(x) {
    return this.from + Math.min(Math.max(x, 0), this.width) * this.nsPerPixel;
  }

  /**
   * The time between two places, whichever is left.
   * @param {number} x
   * @param {number} otherX
   * @returns {TimeRange}
   */
  between(x, otherX) {
    return [this.time(Math.min(x, otherX)), this.time(Math.max(x, otherX))];
  }

  /** Round moments, far enough apart for their labels. */
  ticks() {
    const least = Math.max(this.nsPerPixel * LEAST_TICK_PIXELS, 1);
    const power = 10 ** Math.floor(Math.log10(least));
    const step = power * ([1, 2, 5].find((factor) => factor * power >= least) ?? 10);
    const ticks = [];
    for (let number = Math.ceil(this.from / step); number * step < this.to; number++) {
      ticks.push({ x: Math.round(this.x(number * step)), label: moment(number * step, step, this.to) });
    }
    return ticks;
  }
}

/**
 * @param {Surface} surface
 * @param {Scale} scale
 * @param {number} height
 */
export function paintTicks(surface, scale, height) {
  for (const { x, label } of scale.ticks()) {
    surface.box(palette().line, x, 0, 1, height);
    if ((label.length + 1) * surface.characterWidth < scale.width - x) {
      surface.label([label], palette().faint, x + 1, 9, scale.width);
    }
  }
}

/**
 * Shades the chosen range.
 * @param {Surface} surface
 * @param {Scale} scale
 * @param {TimeRange} range
 */
export function paintRange(surface, scale, [from, to]) {
  const [left, right] = [scale.x(from), scale.x(to)];
  surface.box(palette().range, left, 0, right - left, surface.height);
  surface.box(palette().accent, left - 0.5, 0, 1, surface.height);
  surface.box(palette().accent, right - 0.5, 0, 1, surface.height);
}

/**
 * Marks triggers, panics and the like, with a pennant that ends at `bottom`.
 * @param {Surface} surface
 * @param {Scale} scale
 * @param {Tracks["flags"]} flags
 * @param {number} bottom
 */
export function paintFlags(surface, scale, flags, bottom) {
  for (const flag of flags.filter(({ time_ns }) => time_ns >= scale.from && time_ns <= scale.to)) {
    const x = Math.min(scale.x(flag.time_ns), scale.width - 2);
    surface.context.fillStyle = palette().alarm;
    surface.context.fill(new Path2D(`M${x} ${bottom} l-5 -9 h10 z`));
  }
}

/**
 * What the flags near `x` say.
 * @param {Scale} scale
 * @param {Tracks["flags"]} flags
 * @param {number} x
 */
export function flagsAt(scale, flags, x) {
  const near = flags.filter(({ time_ns }) => time_ns >= scale.from && Math.abs(scale.x(time_ns) - x) < 7);
  const texts = near.slice(0, 8).map((flag) => flag.text);
  return near.length > texts.length ? [...texts, `and ${near.length - texts.length} more`] : texts;
}
