// The table of all functions.

import { Asker } from "luge/api.js";
import { themedColour } from "luge/colours.js";
import { button, element, fill, meter } from "luge/dom.js";
import { count, counted, percent } from "luge/format.js";
import { foundFunctions, functionLink, functionPageChange, wholeName } from "luge/names.js";
import { emptyState, Notices } from "luge/notices.js";
import { adjust, go, scope, state } from "luge/state.js";

/** Rows are added so many at a time, as the table is scrolled. */
const BATCH = 150;

/** @type {Record<string, string>} */
export const MEANINGS = {
  calls: "How often the function was called",
  total: "Time in the function and in what it calls",
  self: "Time in the function, without the traced functions that it calls",
  self_cpu: "The part of the self time that was spent on a processor",
  p50: "Half of the calls took at most this long",
  p90: "90% of the calls took at most this long",
  p99: "99% of the calls took at most this long",
  max: "The longest call",
  unfinished: "Calls whose end the trace does not hold",
  polls: "How often the function's futures were polled",
  wall: "Time from the first poll of each future to its end",
  cancelled: "Futures that were dropped before they finished",
};

/** What to show if the chosen part of the trace has no calls. */
export function noCalls() {
  const isNarrowed = state.range.length > 0 || state.thread !== "";
  const advice = isNarrowed
    ? "choose a wider range or another thread. A call that outlasts the range is only in the flame graph"
    : "no traced function ran. A live process records calls after `luge start -p PID`. Messages are on the timeline";
  return emptyState("No calls here", advice);
}

/**
 * The rows that match the search, in the chosen order.
 * @param {Table} table
 */
function shownRows(table) {
  const isFound = foundFunctions();
  const rows = table.rows.filter((row) => isFound?.[row.function] ?? true);
  const name = state.sort.replace("+", "");
  const column = table.columns.indexOf(name);
  if (name === "function") {
    rows.sort((a, b) => (wholeName(a.function) < wholeName(b.function) ? 1 : -1));
  } else if (column >= 0) {
    rows.sort((a, b) => (b.cells[column][1] ?? -1) - (a.cells[column][1] ?? -1));
  }
  return state.sort.startsWith("+") ? rows.reverse() : rows;
}

/** @param {string} column */
function heading(column) {
  const [usual, reversed] = column === "function" ? [`+${column}`, column] : [column, `+${column}`];
  const sort = button(column.replace("_", " "), MEANINGS[column] ?? "", () => {
    adjust({ sort: state.sort === usual ? reversed : usual });
  });
  const cell = element("th", column === "function" ? "" : "number", sort);
  cell.ariaSort = state.sort === column ? "descending" : state.sort === `+${column}` ? "ascending" : null;
  return cell;
}

/** @param {TableRow} row */
function tableRow(row) {
  return element(
    "tr",
    { onclick: () => go(functionPageChange(row.function)) },
    element("td", "wide", functionLink(row.function), element("span", "faint", row.marks)),
    element("td", "share", meter(row.share, themedColour(row.function)), element("span", {}, percent(row.share))),
    ...row.cells.map(([text]) => element("td", "number", text)),
  );
}

/** @implements {View} */
export class FunctionsView {
  #asker = new Asker("functions");
  #notices = new Notices();
  #scroller = element("div", "scroller");
  #footer = element("footer");
  element = element("section", "view", this.#notices.element, this.#scroller, this.#footer);

  async update() {
    const table = await this.#asker.ask(scope());
    if (table === null) {
      return;
    }
    this.#notices.show(table);
    const rows = shownRows(table);
    const all = counted(table.rows.length, "function");
    fill(this.#footer, rows.length === table.rows.length ? all : `${count(rows.length)} of ${all}`);
    if (rows.length === 0) {
      const noMatch = emptyState("No function matches", "a name must have every word of the search");
      fill(this.#scroller, table.rows.length > 0 ? noMatch : noCalls());
      return;
    }
    const share = element("th", { title: "The function's self time, as a share of the whole" }, "share");
    const head = element("tr", {}, heading("function"), share, ...table.columns.map(heading));
    const body = element("tbody");
    const addRows = () => body.append(...rows.splice(0, BATCH).map(tableRow));
    addRows();
    fill(this.#scroller, element("table", "clickable", element("thead", {}, head), body));
    this.#scroller.onscroll = () => {
      const { scrollTop, scrollHeight, clientHeight } = this.#scroller;
      if (scrollTop + 2 * clientHeight > scrollHeight) {
        addRows();
      }
    };
  }
}
