// What lies under the pointer on the timeline.

import { flagsAt } from "luge/axis.js";
import { count, counted, duration, moment } from "luge/format.js";
import { wholeName } from "luge/names.js";
import { go, state } from "luge/state.js";
import { AXIS_HEIGHT, rowAt } from "luge/timeline-layout.js";
import { LEVELS } from "luge/timeline-paint.js";
import { windowAround } from "luge/timeline-window.js";

/** @import { PlacedTrack } from "luge/timeline-layout.js" */
/** @import { Scene } from "luge/timeline-scene.js" */
/** @import { Tip } from "luge/tooltip.js" */

/** @typedef {{ tip: Tip, click?: () => void }} Target */

const STATES = ["Off its processor, for about this long", "Waiting", "Preempted: ready, but given no processor"];
/** A click on calls that are too narrow to tell apart zooms in so many times. */
const RUN_ZOOM = 16;

/**
 * @param {Scene} scene
 * @param {PlacedTrack} placed
 * @param {number} x
 * @param {boolean} isAtMarks
 * @returns {Target}
 */
function inHeading(scene, { index, track, rows }, x, isAtMarks) {
  const marks = scene.drawing?.byTrack.get(index)?.messages.filter(([bin]) => Math.abs(scene.binX(bin) + 1 - x) <= 4);
  if (isAtMarks && marks?.length) {
    const messages = marks.reduce((sum, [, , number]) => sum + number, 0);
    const worst = LEVELS[Math.min(...marks.map(([, level]) => level)) - 1];
    const [from, to] = [scene.binTime(marks[0][0]), scene.binTime(marks[marks.length - 1][0] + 1)];
    return {
      tip: { title: counted(messages, "message"), lines: [`Most severe: ${worst}`], hint: "Click to read." },
      click: () => go({ messages: [Math.floor(from), Math.ceil(to), index], call: [] }),
    };
  }
  const others = state.expanded.filter((expanded) => expanded !== index);
  const isExpanded = others.length < state.expanded.length;
  if (rows === track.rows && !isExpanded) {
    return { tip: { title: track.label, lines: [track.process] } };
  }
  return {
    tip: { title: track.label, lines: [track.process], hint: `Click for ${isExpanded ? "fewer" : "all"} rows.` },
    click: () => go({ expanded: isExpanded ? others : [...others, index] }),
  };
}

/**
 * @param {Scene} scene
 * @param {Slices} slices
 * @param {number} row
 * @param {number} time
 * @returns {Target | null}
 */
function inRow(scene, slices, row, time) {
  const bar = slices.bars.find(([own, start, end]) => own === row && start <= time && time <= end);
  if (bar) {
    const [, start, end, name, isWhole] = bar;
    const lines = [
      `${duration(end - start, !isWhole)} at ${moment(start, Math.min(end - start, 1e6) / 100)}`,
      !isWhole && "The trace holds only a part of this call.",
    ];
    if (row === 0) {
      return { tip: { title: STATES[name], lines } };
    }
    return { tip: { title: wholeName(name), lines }, click: () => go({ call: [name, start, end], messages: [] }) };
  }
  const slack = 2 * scene.scale.nsPerPixel;
  const run = slices.runs.find(
    ([own, bin, bins]) =>
      own === row && scene.binTime(bin) - slack <= time && time <= scene.binTime(bin + bins) + slack,
  );
  if (run === undefined) {
    return null;
  }
  const title = row === 0 ? "Short stretches off the processor" : `Narrow calls, such as ${wholeName(run[3])}`;
  return { tip: { title, hint: "Click to zoom in." }, click: () => go({ window: windowAround(time, 1 / RUN_ZOOM) }) };
}

/**
 * @param {Scene} scene
 * @param {number} x
 * @param {number} y
 * @returns {Target | null}
 */
export function targetAt(scene, x, y) {
  const time = scene.scale.time(x);
  if (y < AXIS_HEIGHT) {
    const lines = flagsAt(scene.scale, scene.tracks.flags, x);
    return {
      tip: { title: moment(time, scene.scale.nsPerPixel), lines, hint: "Drag to choose a range for every view." },
    };
  }
  if (y < scene.fixedHeight) {
    const wait = scene.call?.waits.find((it) => it.start_ns <= time && time <= it.start_ns + it.duration_ns);
    return wait ? { tip: { title: duration(wait.duration_ns), lines: wait.lines.map(([, text]) => text) } } : null;
  }
  const placed = scene.visible.findLast((it) => scene.top(it) <= y);
  if (placed === undefined) {
    return null;
  }
  const row = rowAt(placed.track, y - scene.top(placed));
  if (row < 0) {
    return inHeading(scene, placed, x, y - scene.top(placed) > 9);
  }
  const slices = scene.drawing?.byTrack.get(placed.index);
  const value = slices?.values.findLast(([bin]) => scene.binTime(bin) <= time);
  if (value) {
    const [bin, least, greatest, last] = value;
    const isSeveral = least < greatest && time < scene.binTime(bin + 1);
    return {
      tip: { title: placed.track.label, lines: [isSeveral ? `${count(least)} to ${count(greatest)}` : count(last)] },
    };
  }
  return slices ? inRow(scene, slices, row, time) : null;
}
