// Which tracks the timeline shows, and where.

import { matches } from "luge/names.js";
import { state } from "luge/state.js";

export const AXIS_HEIGHT = 26;
export const HEADING_HEIGHT = 20;
export const STATE_HEIGHT = 6;
export const ROW_HEIGHT = 17;
export const COUNTER_HEIGHT = 36;
const TRACK_GAP = 5;
/** Unless they are expanded, the threads share about so many rows. */
const SHARED_ROWS = 36;
const LEAST_ROWS = 3;
const MOST_ROWS = 24;
const FUTURE_ROWS = 4;

/**
 * @typedef {object} PlacedTrack
 * @property {number} index
 * @property {Track} track
 * @property {number} rows How many of its rows are shown.
 * @property {number} top From the top of the first track.
 * @property {number} height
 */

/**
 * The top of a row, from the top of its track. Row 0 has a thread's states.
 * @param {Track} track
 * @param {number} row
 */
export function rowTop(track, row) {
  const states = track.kind === "thread" ? STATE_HEIGHT : 0;
  return HEADING_HEIGHT + (row === 0 ? 0 : states + (row - 1) * ROW_HEIGHT);
}

/**
 * The row at `y` from the top of `track`, or -1 in its heading.
 * @param {Track} track
 * @param {number} y
 */
export function rowAt(track, y) {
  return y < HEADING_HEIGHT ? -1 : Math.max(Math.floor((y - rowTop(track, 1)) / ROW_HEIGHT) + 1, 0);
}

/**
 * @param {Track[]} tracks
 * @returns {PlacedTrack[]}
 */
export function placeTracks(tracks) {
  const pinned = state.pinned.filter((index) => index < tracks.length);
  const shown = [...new Set([...pinned, ...tracks.keys()])].filter((index) => {
    const { kind, label, process } = tracks[index];
    const isOtherThread = state.thread !== "" && kind !== "counter" && label !== state.thread;
    return !isOtherThread && matches(`${label} ${process}`, state.trackFilter);
  });
  const threads = shown.filter((index) => tracks[index].kind === "thread").length;
  const threadRows = Math.min(Math.max(Math.floor(SHARED_ROWS / threads), LEAST_ROWS), MOST_ROWS);
  let top = 0;
  return shown.map((index) => {
    const track = tracks[index];
    const usualRows = track.kind === "thread" ? threadRows : FUTURE_ROWS;
    const rows = state.expanded.includes(index) ? track.rows : Math.min(track.rows, usualRows);
    const height = (track.kind === "counter" ? HEADING_HEIGHT + COUNTER_HEIGHT : rowTop(track, rows + 1)) + TRACK_GAP;
    top += height;
    return { index, track, rows, top: top - height, height };
  });
}
