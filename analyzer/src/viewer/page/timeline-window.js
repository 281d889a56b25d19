// The stretch of time that the timeline shows.

import { wholeTrace } from "luge/overview.js";
import { asRange, state } from "luge/state.js";

const NARROWEST_NS = 20;

/**
 * A window of that `length` from `start`, moved or cut so that it lies in the trace.
 * @param {number} start
 * @param {number} length
 * @returns {TimeRange}
 */
export function windowFrom(start, length) {
  const kept = Math.min(Math.max(length, NARROWEST_NS), wholeTrace[1]);
  const from = Math.min(Math.max(start, 0), wholeTrace[1] - kept);
  return [from, from + kept];
}

export function currentWindow() {
  const [from, to] = asRange(state.window) ?? asRange(state.range) ?? wholeTrace;
  return windowFrom(from, to - from);
}

/**
 * The window after its length is multiplied by `factor`, while the moment `anchor` keeps its place.
 * @param {number} anchor
 * @param {number} factor
 */
export function windowAround(anchor, factor) {
  const [from, to] = currentWindow();
  const length = Math.max((to - from) * factor, NARROWEST_NS);
  return windowFrom(anchor - ((anchor - from) * length) / (to - from), length);
}

/**
 * The window after it has moved by a `share` of its length.
 * @param {number} share
 */
export function windowMoved(share) {
  const [from, to] = currentWindow();
  return windowFrom(from + (to - from) * share, to - from);
}

/**
 * A window that shows a call with a margin.
 * @param {{ start_ns: number, duration_ns: number }} call
 */
export function windowOver({ start_ns, duration_ns }) {
  return windowFrom(start_ns - duration_ns * 0.1, duration_ns * 1.2);
}
