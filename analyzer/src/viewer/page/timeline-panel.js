// The panel under the timeline, which has the selected call or a list of messages.

import { Asker } from "luge/api.js";
import { callDetail, messageText } from "luge/call-detail.js";
import { button, element, fill, tableHead } from "luge/dom.js";
import { moment, timeRange } from "luge/format.js";
import { sentence } from "luge/notices.js";
import { asRange, go, state } from "luge/state.js";

function closeButton() {
  return button("×", "Close (Esc)", () => go({ call: [], messages: [] }));
}

/**
 * @param {Questions["messages"]["answer"]} listed
 * @param {TimeRange} range
 */
function messageList({ messages, has_more }, range) {
  const rows = messages.map((message) =>
    element(
      "tr",
      {},
      element("td", "number", moment(message.time_ns, 1000, range[1])),
      element("td", "faint", message.thread),
      element("td", "faint", message.channel),
      element("td", "text name", ...messageText(message)),
    ),
  );
  const table = element(
    "table",
    "detail",
    tableHead("at#", "thread", "channel", "message"),
    element("tbody", {}, ...rows),
  );
  return [
    element("div", "title", element("h2", {}, `Messages from ${timeRange(range)}`), closeButton()),
    rows.length > 0 ? table : element("p", "faint", "There are none."),
    has_more && element("p", "faint", "There are more. Zoom in to list them."),
  ];
}

export class TimelinePanel {
  element = element("aside", { className: "scroller call", hidden: true });
  /**
   * The selected call, once its details have come.
   * @type {Call | null}
   */
  call = null;
  #callAsker = new Asker("call");
  #messagesAsker = new Asker("messages");
  #shown = "";
  #loading = Promise.resolve();

  /** @param {Track[]} tracks */
  update(tracks) {
    const wanted = `${state.call};${state.messages};${state.thread}`;
    if (wanted !== this.#shown) {
      this.#shown = wanted;
      this.call = null;
      this.element.hidden = state.call.length < 3 && asRange(state.messages) === null;
      fill(this.element, element("p", "faint", "Reading…"));
      const explain = (/** @type {Error} */ error) => ({
        call: null,
        content: [element("div", "title", element("p", { role: "alert" }, ...sentence(error.message)), closeButton())],
      });
      this.#loading = this.#load(tracks)
        .catch(explain)
        .then(({ call, content }) => {
          if (this.#shown === wanted) {
            this.call = call;
            fill(this.element, ...content);
          }
        });
    }
    return this.#loading;
  }

  /** @param {Track[]} tracks */
  async #load(tracks) {
    const range = asRange(state.messages);
    if (range) {
      const thread = tracks[state.messages[2]]?.label ?? (state.thread || undefined);
      const listed = await this.#messagesAsker.ask({ since_ns: range[0], until_ns: range[1], thread });
      return { call: null, content: listed ? messageList(listed, range) : [] };
    }
    const [index, start_ns, end_ns] = state.call;
    const call = end_ns === undefined ? null : await this.#callAsker.ask({ function: index, start_ns, end_ns });
    const fit = button("Fit", "Zoom to the call, and bring its threads to the top (F)", () => go({ reveal: true }));
    return { call, content: call ? callDetail(call, fit, closeButton()) : [] };
  }
}
