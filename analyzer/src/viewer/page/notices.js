// Warnings, notes, errors and empty states.

import { button, element, fill } from "luge/dom.js";

/**
 * A message of the analyzer's, with what is between backticks as code.
 * @param {string} text
 */
export function withCode(text) {
  const parts = text.split("`");
  const isPaired = parts.length % 2 === 1;
  return isPaired ? parts.map((part, place) => (place % 2 === 1 ? element("code", {}, part) : part)) : [text];
}

/** @param {string} text */
export function sentence(text) {
  return withCode(text.charAt(0).toUpperCase() + text.slice(1) + (/[.?]$/.test(text) ? "" : "."));
}

/**
 * @param {string} headline
 * @param {string} advice
 */
export function emptyState(headline, advice) {
  return element("div", "empty", element("h2", {}, headline), element("p", {}, ...sentence(advice)));
}

/** @param {unknown} error */
export function failure(error) {
  const shown = emptyState("This cannot be shown", error instanceof Error ? error.message : String(error));
  shown.role = "alert";
  return shown;
}

/** What the trace lost and what is estimated, at the top of a view. */
export class Notices {
  element = element("div", "notices");
  #shown = "";

  /** @param {Caveats} caveats */
  show({ warnings, notes = [] }) {
    if (this.#shown === String([warnings, notes])) {
      return;
    }
    this.#shown = String([warnings, notes]);
    const lines = warnings.map((text) => element("p", "warning", ...sentence(text)));
    if (notes.length > 0) {
      lines.push(element("p", "note", ...notes.flatMap((text) => [...sentence(text), " "])));
    }
    const fold = button("", "Fold these lines into one, or unfold them", () => document.body.classList.toggle("terse"));
    fold.className = "fold";
    fill(this.element, lines.length > 0 && fold, ...lines);
  }
}
