// The choices above the flame graph, and its legend of crates.

import { isOffline } from "luge/api.js";
import { crateColour } from "luge/colours.js";
import { button, element, setPressed } from "luge/dom.js";
import { overview } from "luge/overview.js";
import { go, state } from "luge/state.js";

/** The other crates are in a menu. */
const CRATES_IN_LEGEND = 7;

export function foldedCrates() {
  return state.folded.split(",").filter(Boolean);
}

export function isCompared() {
  return state.compared !== "" && overview.comparison !== null;
}

/** @param {string} crate */
function toggleFolding(crate) {
  const zoom = state.zoom.filter((name) => overview.functions[name]?.crate !== crate);
  const others = foldedCrates().filter((folded) => folded !== crate);
  go({ folded: (foldedCrates().includes(crate) ? others : [...others, crate]).join(","), zoom });
}

/** @param {string} crate */
function crateChip(crate) {
  const isFolded = foldedCrates().includes(crate);
  const title = isFolded ? `Show ${crate} again` : `Fold ${crate} away: its time goes to its callers`;
  const chip = button(crate, isOffline ? "" : title, () => toggleFolding(crate));
  const square = element("span", "swatch");
  square.style.background = crateColour(crate);
  chip.prepend(isCompared() ? "" : square);
  return Object.assign(chip, { className: isFolded ? "crate folded" : "crate", disabled: isOffline });
}

/** @param {string[]} crates */
function crateMenu(crates) {
  const options = crates.map((crate) => new Option(crate));
  const menu = element("select", { ariaLabel: "Fold a crate away" }, new Option(`${crates.length} more`), ...options);
  menu.onchange = () => toggleFolding(menu.value);
  return menu;
}

/** @param {[string, string]} names */
function comparisonMenu([earlier, later]) {
  const menu = element(
    "select",
    { ariaLabel: "Compare" },
    new Option("No comparison", ""),
    new Option(`Difference, with the widths of ${later}`, "later"),
    new Option(`Difference, with the widths of ${earlier}`, "earlier"),
  );
  menu.value = state.compared;
  menu.onchange = () => go({ compared: menu.value, zoom: [] });
  return menu;
}

export function toggleInversion() {
  go({ inverted: !state.inverted, zoom: [] });
}

/** @param {string[]} crates Those in the graph, the most important first. */
export function flameToolbar(crates) {
  const invert = button("Invert", "Start from the functions that take the time themselves (I)", toggleInversion);
  const byThread = button("By thread", "One graph for each thread", () => go({ byThread: !state.byThread, zoom: [] }));
  const rest = crates.slice(CRATES_IN_LEGEND);
  const legend = new Set([...crates.slice(0, CRATES_IN_LEGEND), ...foldedCrates()]);
  return [
    setPressed(invert, state.inverted),
    !isOffline && !isCompared() && setPressed(byThread, state.byThread),
    overview.comparison && comparisonMenu(overview.comparison),
    legend.size > 0 && element("span", "faint gap", isOffline ? "Crates" : "Fold away"),
    ...[...legend].map(crateChip),
    !isOffline && rest.length > 0 && crateMenu(rest),
  ];
}
