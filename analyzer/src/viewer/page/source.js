// The source of a function.

import { element } from "luge/dom.js";
import { withCode } from "luge/notices.js";

/**
 * @param {Excerpt} excerpt
 * @param {number | undefined} ownLine The line where the function starts.
 */
export function sourceListing(excerpt, ownLine) {
  if ("why" in excerpt) {
    return [element("p", "faint", ...withCode(excerpt.why))];
  }
  const lines = excerpt.lines.map((text, place) => {
    const number = excerpt.first_line + place;
    return element("div", number === ownLine ? "own" : "", element("span", "faint", String(number)), text);
  });
  return [element("p", "faint", excerpt.path), element("pre", "source", ...lines)];
}
