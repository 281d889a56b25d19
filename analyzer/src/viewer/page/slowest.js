// The slowest calls of the trace, beside all that is known of the chosen one.

import { Asker, isOffline } from "luge/api.js";
import { callDetail } from "luge/call-detail.js";
import { timelineChange } from "luge/call-list.js";
import { swatch } from "luge/colours.js";
import { element, fill } from "luge/dom.js";
import { duration } from "luge/format.js";
import { foundFunctions, NARROW_NAME, readableName, wholeName } from "luge/names.js";
import { emptyState, Notices } from "luge/notices.js";
import { adjust, callNumbers, link, selection, state } from "luge/state.js";

/**
 * @param {Call} call
 * @param {boolean} isChosen
 */
function entry(call, isChosen) {
  const name = element("span", "name", readableName(call.function, NARROW_NAME), element("span", "faint", call.values));
  const took = element("strong", "number", duration(call.duration_ns));
  const anchor = link({ call: callNumbers(call) }, took, swatch(call.function), name);
  anchor.title = wholeName(call.function) + call.values;
  anchor.ariaCurrent = isChosen ? "true" : null;
  return anchor;
}

/** @implements {View} */
export class SlowestView {
  #asker = new Asker("slowest");
  #notices = new Notices();
  #list = element("div", "scroller entries");
  #detail = element("div", "scroller call");
  element = element("section", "view", this.#notices.element, element("div", "split", this.#list, this.#detail));
  /** @type {Call[]} */
  #calls = [];
  #chosen = 0;

  async update() {
    const slowest = await this.#asker.ask(selection());
    if (slowest === null) {
      return;
    }
    this.#notices.show(slowest);
    const isFound = foundFunctions();
    this.#calls = slowest.calls.filter((call) => isFound?.[call.function] ?? true);
    const named = this.#calls.findIndex((call) => String(callNumbers(call)) === String(state.call));
    this.#chosen = Math.max(named, 0);
    fill(this.#list, ...this.#calls.map((call, place) => entry(call, place === this.#chosen)));
    this.#list.children[this.#chosen]?.scrollIntoView({ block: "nearest" });
    const call = this.#calls[this.#chosen];
    if (call) {
      fill(this.#detail, ...callDetail(call, !isOffline && link(timelineChange(call), "Show on the timeline")));
    } else if (slowest.calls.length > 0) {
      fill(this.#detail, emptyState("None of the slowest calls matches", "each function's page lists its own slowest"));
    } else {
      fill(
        this.#detail,
        emptyState("No stored call ends here", "a call is listed if the trace holds both its start and its end"),
      );
    }
  }

  /** @param {string} key */
  pressKey(key) {
    const step = key === "arrowdown" ? 1 : key === "arrowup" ? -1 : 0;
    const next = this.#calls[this.#chosen + step];
    if (step !== 0 && next) {
      adjust({ call: callNumbers(next) });
    }
    return step !== 0;
  }
}
