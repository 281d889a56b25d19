// One function's page: its figures, latencies, slowest calls, callers, callees and source.

import { Asker, isOffline } from "luge/api.js";
import { callList } from "luge/call-list.js";
import { swatch, themedColour } from "luge/colours.js";
import { element, fill, meter, tableHead } from "luge/dom.js";
import { count, counted, percent } from "luge/format.js";
import { MEANINGS } from "luge/functions.js";
import { bucketName, histogram } from "luge/histogram.js";
import { functionLink, NARROW_NAME, wholeName } from "luge/names.js";
import { emptyState, Notices } from "luge/notices.js";
import { overview } from "luge/overview.js";
import { sourceListing } from "luge/source.js";
import { asRange, link, scope, selection, state } from "luge/state.js";

/** @import { Child } from "luge/dom.js" */

/**
 * @param {string} title
 * @param {Child[]} children
 */
function card(title, ...children) {
  return element("section", { className: "card", ariaLabel: title }, element("h3", {}, title), ...children);
}

/** @param {Table} table */
function figures({ columns, rows: [row] }) {
  const tiles = columns.map((column, place) => {
    const name = element("dt", {}, column.replace("_", " "));
    return element("div", { title: MEANINGS[column] ?? "" }, name, element("dd", {}, row.cells[place][0] || "-"));
  });
  return element("dl", "figures", ...tiles);
}

/**
 * @param {Neighbour[]} neighbours
 * @param {string} ifNone
 * @param {(neighbour: number) => boolean} isPolled Whether the calls to or from a neighbour are polls.
 */
function neighbourTable(neighbours, ifNone, isPolled) {
  if (neighbours.length === 0) {
    return element("p", "faint", ifNone);
  }
  const rows = neighbours.map(({ function: index, calls, total, share }) =>
    element(
      "tr",
      {},
      element("td", "wide", functionLink(index, NARROW_NAME)),
      element("td", "share", meter(share, themedColour(index)), element("span", {}, percent(share))),
      element("td", "number", isPolled(index) ? counted(calls, "poll") : count(calls)),
      element("td", "number", total),
    ),
  );
  const head = tableHead("function", "share of total", "calls#", "total#");
  return element("div", "limited", element("table", {}, head, element("tbody", {}, ...rows)));
}

/** @implements {View} */
export class FunctionView {
  #pageAsker = new Asker("function");
  #callsAsker = new Asker("calls");
  #sourceAsker = new Asker("source");
  #notices = new Notices();
  #page = element("div", "scroller function");
  element = element("section", "view", this.#notices.element, this.#page);

  async update() {
    const [index = 0] = state.function;
    const page = await this.#pageAsker.ask({ ...scope(), function: index });
    if (page === null) {
      return;
    }
    this.#notices.show(page.table);
    const title = element(
      "h2",
      "name",
      swatch(index),
      wholeName(index),
      element("small", {}, page.table.rows[0]?.marks),
    );
    const inFlame = link({ view: "flame", search: wholeName(index), zoom: [] }, "Find in the flame graph");
    const top = element("div", "title", title, inFlame);
    if (page.table.rows.length === 0) {
      fill(this.#page, top, emptyState("No calls here", "this function has none in the chosen range and threads"));
      return;
    }
    const bucket = asRange(state.bucket) ?? undefined;
    const calls = element("div", "limited", element("p", "faint", "Looking for them…"));
    const source = element("div");
    const left = [
      card("Latency", ...histogram(page)),
      !isOffline && card(bucket ? `Slowest calls that took ${bucketName(bucket)}` : "Slowest calls", calls),
    ];
    const isPolled = (/** @type {number} */ callee) => overview.functions[callee].is_polled;
    const right = [
      card(
        "Callers",
        neighbourTable(page.callers, "No traced function calls this one.", () => isPolled(index)),
      ),
      card("Callees", neighbourTable(page.callees, "This function calls no traced one.", isPolled)),
      !isOffline && card("Source", source),
    ];
    const columns = element("div", "columns", element("div", {}, ...left), element("div", {}, ...right));
    fill(this.#page, top, figures(page.table), columns);
    if (!isOffline) {
      await Promise.all([this.#showSource(index, source), this.#showCalls(index, bucket, calls)]);
    }
  }

  /**
   * @param {number} index
   * @param {HTMLElement} place
   */
  async #showSource(index, place) {
    const excerpt = await this.#sourceAsker.ask({ function: index });
    fill(place, ...(excerpt ? sourceListing(excerpt, overview.functions[index].line) : []));
  }

  /**
   * @param {number} index
   * @param {TimeRange | undefined} bucket
   * @param {HTMLElement} place
   */
  async #showCalls(index, bucket, place) {
    const found = await this.#callsAsker.ask({ ...selection(), function: index, lasting_ns: bucket });
    fill(place, found?.calls.length ? callList(found.calls) : element("p", "faint", "The trace stores none of them."));
  }
}
