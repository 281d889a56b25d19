// The names of functions.

import { swatch } from "luge/colours.js";
import { element } from "luge/dom.js";
import { overview } from "luge/overview.js";
import { link, state } from "luge/state.js";

/** Elsewhere than on its own page, a longer name is shortened. */
const LONGEST_NAME = 90;
export const NARROW_NAME = 42;

/** @param {number} index */
export function wholeName(index) {
  return overview.functions[index].names[0];
}

/** @param {number} index */
export function readableName(index, longest = LONGEST_NAME) {
  const { names } = overview.functions[index];
  return names.find((name) => name.length <= longest) ?? names[names.length - 1];
}

/**
 * The change that opens a function's page.
 * @param {number} index
 */
export function functionPageChange(index) {
  return { view: "function", function: [index], bucket: [] };
}

/** @param {number} index */
export function functionLink(index, longest = LONGEST_NAME) {
  const anchor = link(functionPageChange(index), swatch(index), element("span", "name", readableName(index, longest)));
  anchor.title = wholeName(index);
  return anchor;
}

/**
 * Whether `name` has every word of `search`, in either case.
 * @param {string} name
 * @param {string} search
 */
export function matches(name, search) {
  const lower = name.toLowerCase();
  return search
    .toLowerCase()
    .split(" ")
    .every((word) => lower.includes(word));
}

let searched = { search: "", isFound: /** @type {boolean[]} */ ([]) };

/** Whether each function matches the search, or `null` if nothing is searched for. */
export function foundFunctions() {
  const search = state.search.trim();
  if (search !== "" && search !== searched.search) {
    searched = { search, isFound: overview.functions.map(({ names }) => matches(names[0], search)) };
  }
  return search === "" ? null : searched.isFound;
}
