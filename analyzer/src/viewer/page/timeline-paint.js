// Draws the timeline's tracks.

import { paintFlags, paintTicks } from "luge/axis.js";
import { functionColour, palette } from "luge/colours.js";
import { count } from "luge/format.js";
import { foundFunctions, readableName } from "luge/names.js";
import { overview } from "luge/overview.js";
import { state } from "luge/state.js";
import { AXIS_HEIGHT, COUNTER_HEIGHT, HEADING_HEIGHT, ROW_HEIGHT, rowTop, STATE_HEIGHT } from "luge/timeline-layout.js";

/** @import { PlacedTrack } from "luge/timeline-layout.js" */
/** @import { Scene } from "luge/timeline-scene.js" */

/** The state of a thread that could have run, among those of row 0. */
export const PREEMPTED = 2;
/** The levels of messages, from 1 on. */
export const LEVELS = ["error", "warning", "info", "debug", "trace"];

/**
 * @param {number} row
 * @param {number} name
 */
function barColour(row, name) {
  if (row === 0) {
    return name === PREEMPTED ? palette().ready : palette().waiting;
  }
  return foundFunctions()?.[name] === false ? palette().dimmed : functionColour(name);
}

/**
 * @param {Scene} scene
 * @param {PlacedTrack} placed
 * @param {Slices} slices
 */
function paintCalls(scene, placed, slices) {
  const { surface, scale } = scene;
  const top = scene.top(placed);
  const heightOf = (/** @type {number} */ row) => (row === 0 ? STATE_HEIGHT : ROW_HEIGHT) - 1;
  for (const [row, firstBin, bins, name, shade] of slices.runs) {
    const left = scene.binX(firstBin);
    // The taller a run, the more of its time the calls take.
    const height = row === 0 ? heightOf(row) : (heightOf(row) * (shade + 1)) / 5;
    surface.context.globalAlpha = row === 0 ? shade / 4 : 1;
    const y = top + rowTop(placed.track, row) + heightOf(row) - height;
    surface.box(barColour(row, name), left, y, scene.binX(firstBin + bins) - left, height);
  }
  for (const [row, start, end, name, isWhole] of slices.bars) {
    const [left, y] = [scale.x(start), top + rowTop(placed.track, row)];
    const width = scale.x(end) - left;
    surface.context.globalAlpha = isWhole ? 1 : 0.55;
    surface.box(barColour(row, name), left, y, width > 3 ? width - 1 : width, heightOf(row));
    surface.context.globalAlpha = 1;
    if (row > 0) {
      const colour = foundFunctions()?.[name] === false ? palette().faint : palette().text;
      surface.label(overview.functions[name].names, colour, Math.max(left, 0), y + heightOf(row) / 2, width);
    }
  }
  surface.context.globalAlpha = 1;
}

/**
 * @param {Scene} scene
 * @param {PlacedTrack} placed
 * @param {Slices} slices
 */
function paintCounter(scene, placed, { values }) {
  const [least, greatest] = placed.track.range ?? [0, 0];
  const base = Math.min(least, 0);
  const bottom = scene.top(placed) + HEADING_HEIGHT + COUNTER_HEIGHT;
  const y = (/** @type {number} */ value) =>
    bottom - 1 - ((value - base) / (greatest - base || 1)) * (COUNTER_HEIGHT - 3);
  for (const [place, [bin, low, high, last]] of values.entries()) {
    const left = scene.binX(bin);
    const next = values[place + 1];
    const width = scene.binX(next ? next[0] : (scene.drawing?.viewport.bins ?? 0)) - left;
    scene.surface.box(palette().range, left, y(last), width, bottom - y(last));
    scene.surface.box(palette().accent, left, y(last), width, 1);
    const earlier = values[place - 1]?.[3] ?? last;
    const [upper, lower] = [y(Math.max(high, earlier)), y(Math.min(low, earlier))];
    scene.surface.box(palette().accent, left, upper, 1, lower - upper + 1);
  }
}

/** @param {PlacedTrack} placed */
function headingText({ index, track, rows }) {
  const arrow = rows < track.rows ? "▸ " : state.expanded.includes(index) ? "▾ " : "";
  const name = track.function === null ? track.label : readableName(track.function);
  const remarks = [
    track.kind === "futures" && "futures",
    track.range?.map(count).join(" to "),
    overview.processes.length > 1 && track.process,
    rows < track.rows && `${rows} of ${track.rows} rows`,
  ];
  return { title: arrow + name, remark: remarks.filter(Boolean).join(" · ") };
}

/**
 * @param {Scene} scene
 * @param {PlacedTrack} placed
 */
function paintTrack(scene, placed) {
  const { surface, scale } = scene;
  const [colours, top] = [palette(), scene.top(placed)];
  surface.box(colours.panel, 0, top, surface.width, HEADING_HEIGHT - 1);
  const { title, remark } = headingText(placed);
  surface.label([title], colours.text, 4, top + 8, surface.width);
  surface.label([remark], colours.faint, 4 + (title.length + 2) * surface.characterWidth, top + 8, surface.width);
  for (const [from, to] of placed.track.gaps) {
    const [left, width] = [scale.x(from), scale.x(to) - scale.x(from)];
    surface.box(colours.dimmed, left, top + HEADING_HEIGHT, width, placed.height - HEADING_HEIGHT - 2);
    surface.label(["not in the trace", "lost"], colours.faint, Math.max(left, 0), top + HEADING_HEIGHT + 10, width);
  }
  const slices = scene.drawing?.byTrack.get(placed.index);
  if (slices === undefined) {
    return;
  }
  for (const [bin, level] of slices.messages) {
    const colour = [colours.alarm, colours.caution, colours.accent][level - 1] ?? colours.faint;
    surface.box(colour, scene.binX(bin) - 0.5, top + HEADING_HEIGHT - 6, 3, 5);
  }
  paintCalls(scene, placed, slices);
  paintCounter(scene, placed, slices);
}

/** @param {Scene} scene */
export function paintTracks(scene) {
  const { surface, scale } = scene;
  for (const { x } of scale.ticks()) {
    surface.box(palette().panel, x, 0, 1, surface.height);
  }
  for (const placed of scene.visible) {
    paintTrack(scene, placed);
  }
  surface.box(palette().background, 0, 0, surface.width, scene.fixedHeight);
  surface.box(palette().line, 0, scene.fixedHeight - 1, surface.width, 1);
  paintTicks(surface, scale, AXIS_HEIGHT);
  paintFlags(surface, scale, scene.tracks.flags, AXIS_HEIGHT);
}
