// Draws the selected call over the timeline: its outline, its waits, and arrows from whatever woke it.

import { functionColour, palette } from "luge/colours.js";
import { duration } from "luge/format.js";
import { AXIS_HEIGHT, HEADING_HEIGHT, ROW_HEIGHT, rowTop } from "luge/timeline-layout.js";

/** @import { Scene } from "luge/timeline-scene.js" */

const LANE_TOP = AXIS_HEIGHT + 4;
const LANE_BAR_HEIGHT = 20;
/** A wait that is narrower than this has no arrow, or those of a busy future would hide everything. */
const LEAST_WAIT_PIXELS = 3;

/**
 * The threads that ran `call` or woke it.
 * @param {Call} call
 * @param {Track[]} tracks
 */
export function tracksOfCall(call, tracks) {
  const polls = call.rows.filter((row) => row.depth === 0);
  const longestFirst = [...call.waits].sort((a, b) => b.duration_ns - a.duration_ns);
  const labels = new Set([...polls, ...longestFirst.flatMap((wait) => wait.wakes)].map((it) => it.thread));
  const indexes = [...labels].map((label) => tracks.findIndex((it) => it.pid === call.pid && it.label === label));
  return indexes.filter((index) => index >= 0);
}

/**
 * @param {Scene} scene
 * @param {Call} call
 */
function paintOutlines(scene, call) {
  const { surface, scale } = scene;
  const starts = new Set([call, ...call.rows.filter((row) => row.depth === 0)].map((it) => it.start_ns));
  Object.assign(surface.context, { strokeStyle: palette().text, lineWidth: 1.5 });
  for (const placed of scene.visible) {
    for (const [row, start, end, name] of scene.drawing?.byTrack.get(placed.index)?.bars ?? []) {
      const y = scene.top(placed) + rowTop(placed.track, row);
      if (row > 0 && name === call.function && starts.has(start) && y >= scene.fixedHeight) {
        surface.context.strokeRect(scale.x(start), y, scale.x(end) - scale.x(start), ROW_HEIGHT - 1);
      }
    }
  }
}

/**
 * @param {Scene} scene
 * @param {Call} call
 */
function paintLane({ surface, scale }, call) {
  /** @type {(colour: string, from: number, to: number, labels: string[]) => void} */
  const stretch = (colour, from, to, labels) => {
    const [left, width] = [scale.x(from), scale.x(to) - scale.x(from)];
    surface.box(colour, left, LANE_TOP, Math.max(width, 1), LANE_BAR_HEIGHT);
    surface.label(labels, palette().text, Math.max(left, 0), LANE_TOP + LANE_BAR_HEIGHT / 2, width);
  };
  stretch(palette().dimmed, call.start_ns, call.start_ns + call.duration_ns, [""]);
  for (const { start_ns, duration_ns, not_ready_ns, place } of call.waits) {
    const waited = duration(not_ready_ns ?? duration_ns);
    const readyAt = start_ns + (not_ready_ns ?? duration_ns);
    stretch(palette().waiting, start_ns, readyAt, [
      `waiting ${waited}${place && " on "}${place}`,
      `waiting ${waited}`,
      waited,
    ]);
    if (not_ready_ns !== null) {
      const ready = duration(duration_ns - not_ready_ns);
      stretch(palette().ready, readyAt, start_ns + duration_ns, [`ready but not run for ${ready}`, ready]);
    }
  }
  for (const { start_ns, duration_ns } of call.rows.filter((row) => row.depth === 0)) {
    const took = duration(duration_ns);
    stretch(functionColour(call.function), start_ns, start_ns + duration_ns, [`running ${took}`, took]);
  }
}

/**
 * @param {CanvasRenderingContext2D} context
 * @param {{ x: number, y: number }} from
 * @param {{ x: number, y: number }} to
 */
function paintArrow(context, from, to) {
  Object.assign(context, { strokeStyle: palette().accent, fillStyle: palette().accent, lineWidth: 1.5 });
  context.stroke(new Path2D(`M${from.x} ${from.y} L${to.x} ${to.y}`));
  context.fill(new Path2D(`M${from.x - 3} ${from.y} a3 3 0 1 0 6 0 a3 3 0 1 0 -6 0`));
  context.save();
  context.translate(to.x, to.y);
  context.rotate(Math.atan2(to.y - from.y, to.x - from.x));
  context.fill(new Path2D("M0 0 l-9 -4 v8 z"));
  context.restore();
}

/**
 * Draws an arrow from the thread that ended `wait`, and further ones from the wakes that led to that.
 * @param {Scene} scene
 * @param {Call} call
 * @param {Wait} wait
 */
function paintWakes(scene, call, wait) {
  const { surface, scale } = scene;
  let target = { x: scale.x(wait.wakes[0]?.time_ns ?? 0), y: LANE_TOP + LANE_BAR_HEIGHT };
  for (const { time_ns, thread, who } of wait.wakes) {
    const placed = scene.placed.find(({ track }) => track.pid === call.pid && track.label === thread);
    if (placed === undefined || time_ns < scale.from || time_ns > scale.to) {
      return;
    }
    const top = scene.top(placed);
    const origin = { x: scale.x(time_ns), y: Math.max(top + HEADING_HEIGHT + 2, scene.fixedHeight) };
    paintArrow(surface.context, origin, target);
    const width = (who.length + 2) * surface.characterWidth;
    const room = origin.x - scale.x(wait.start_ns);
    // Wakes that follow each other at once would be labelled in one place.
    const isApart = Math.abs(origin.y - target.y) > ROW_HEIGHT || target.x - origin.x > width;
    if (top >= scene.fixedHeight && isApart && width < room) {
      surface.box(palette().accent, origin.x - width - 5, top + 1, width, HEADING_HEIGHT - 4);
      surface.label([who], palette().background, origin.x - width - 2, top + 9, width);
    }
    target = origin;
  }
}

/** @param {Scene} scene */
export function paintSelection(scene) {
  const { call, scale } = scene;
  if (call === null) {
    return;
  }
  paintOutlines(scene, call);
  if (call.is_future) {
    paintLane(scene, call);
  }
  for (const wait of call.waits.filter((wait) => wait.duration_ns >= LEAST_WAIT_PIXELS * scale.nsPerPixel)) {
    paintWakes(scene, call, wait);
  }
}
