// The colours of functions and of whatever else is drawn on a canvas.

import { element } from "luge/dom.js";
import { overview } from "luge/overview.js";
import { state } from "luge/state.js";

/** The crates with the most functions take these hues in order. The standard library is grey. */
const HUES = [70, 245, 150, 310, 20, 195, 100, 280, 345, 125, 220, 40];

const LIGHT = {
  background: "#ffffff",
  panel: "#f3f4f6",
  line: "#dfe2e7",
  text: "#1b1f27",
  faint: "#5f6877",
  accent: "#2160d4",
  range: "#2160d422",
  plain: "#d9dce2",
  dimmed: "#e9ebef",
  waiting: "#c3c9d4",
  ready: "#c98ff5",
  caution: "#dd8510",
  alarm: "#d1293d",
};

/** @type {typeof LIGHT} */
const DARK = {
  background: "#15181e",
  panel: "#1f232b",
  line: "#323844",
  text: "#e6e9ef",
  faint: "#99a3b3",
  accent: "#79a9ff",
  range: "#79a9ff2b",
  plain: "#454c5a",
  dimmed: "#282d37",
  waiting: "#4b5362",
  ready: "#9558c9",
  caution: "#e8a04a",
  alarm: "#ff7080",
};

export const prefersDark = matchMedia("(prefers-color-scheme: dark)");

export function isDark() {
  return state.theme === "" ? prefersDark.matches : state.theme === "dark";
}

export function palette() {
  return isDark() ? DARK : LIGHT;
}

/** Gives the style sheet the palette. */
export function applyTheme() {
  const { style } = document.documentElement;
  style.colorScheme = isDark() ? "dark" : "light";
  for (const [name, colour] of Object.entries(palette())) {
    style.setProperty(`--${name}`, colour);
  }
}

function huesOfCrates() {
  /** @type {Map<string, number>} */
  const sizes = new Map();
  for (const { crate } of overview.functions) {
    sizes.set(crate, (sizes.get(crate) ?? 0) + 1);
  }
  sizes.delete("std");
  // Functions in no crate or namespace, as those of C, are grey too unless they are most.
  if ((sizes.get("") ?? 0) * 2 < overview.functions.length) {
    sizes.delete("");
  }
  const largestFirst = [...sizes].sort((a, b) => b[1] - a[1]);
  return new Map(largestFirst.map(([crate], place) => [crate, HUES[place % HUES.length]]));
}

const hues = huesOfCrates();

/**
 * @param {string} crate
 * @param {number} variation From -1 to 1, to tell the functions of one crate apart.
 */
export function crateColour(crate, variation = 0, isOnDark = isDark()) {
  const hue = hues.get(crate);
  const lightness = (isOnDark ? 0.47 : 0.83) + variation * 0.045;
  // A crate that is alone has nobody to be mistaken for.
  const spread = hues.size === 1 ? 60 : 9;
  return hue === undefined ? `oklch(${lightness} 0.01 260)` : `oklch(${lightness} 0.095 ${hue + variation * spread})`;
}

/** @type {Record<string, string[]>} */
const knownColours = { true: [], false: [] };

/** @param {number} index */
export function functionColour(index, isOnDark = isDark()) {
  const known = knownColours[String(isOnDark)];
  // Steps of the golden ratio keep neighbours far apart.
  known[index] ??= crateColour(overview.functions[index].crate, ((index * 0.618034) % 1) * 2 - 1, isOnDark);
  return known[index];
}

/**
 * A function's colour for a style, where it follows the theme.
 * @param {number} index
 */
export function themedColour(index) {
  return `light-dark(${functionColour(index, false)}, ${functionColour(index, true)})`;
}

/** @param {number} index */
export function swatch(index) {
  const square = element("span", "swatch");
  square.style.background = themedColour(index);
  return square;
}

/**
 * Red for what takes longer than before, and blue for what takes less.
 * @param {number} before
 * @param {number} after
 */
export function changeColour(before, after) {
  const change = (after - before) / Math.max(before, after, 1);
  const strength = Math.min(Math.abs(change) * 2, 1);
  const lightness = isDark() ? 0.36 + strength * 0.14 : 0.91 - strength * 0.17;
  return `oklch(${lightness} ${strength * 0.15} ${change > 0 ? 25 : 250})`;
}
