// The top of the page: the views' tabs, and the choices that all of them follow.

import { isOffline } from "luge/api.js";
import { isDark } from "luge/colours.js";
import { button, element, fill, searchBox, setPressed } from "luge/dom.js";
import { counted, duration, timeRange } from "luge/format.js";
import { helpDialog } from "luge/help.js";
import { overview } from "luge/overview.js";
import { adjust, asRange, clock, go, link, state } from "luge/state.js";

const ALL_TABS = [
  { view: "flame", label: "Flame graph" },
  { view: "functions", label: "Functions" },
  { view: "slowest", label: "Slowest calls" },
  { view: "timeline", label: "Timeline" },
];

export const TABS = ALL_TABS.filter(({ view }) => !(isOffline && view === "timeline"));

function summary() {
  const { processes } = overview;
  const who = processes.length === 1 ? processes[0] : `${processes.length} processes`;
  return [duration(overview.duration_ns), who, overview.began].filter(Boolean).join(" · ");
}

export class Header {
  help = helpDialog();
  search = searchBox("Search functions  ( / )", (search) => {
    // A function's page has nothing to search.
    (state.view === "function" ? go : adjust)({ search, view: state.view === "function" ? "functions" : state.view });
  });
  #tabs = element("nav");
  #range = element("span", "chip");
  #threads = element("select", { ariaLabel: "Thread", hidden: true });
  #wall = button("Wall", "Elapsed time, waiting included", () => go({ clock: "wall" }));
  #cpu = button("CPU", "Time on a processor", () => go({ clock: "cpu" }));
  #clocks = element("span", "segments", this.#wall, this.#cpu);
  element = element(
    "header",
    {},
    element("h1", { title: `${overview.title} · ${summary()}` }, overview.title, element("small", {}, summary())),
    this.#tabs,
    overview.is_filtered && element("span", "chip filtered", "filtered by the command's options"),
    this.#range,
    this.#threads,
    this.#clocks,
    this.search,
    button("◐", "Light or dark", () => adjust({ theme: isDark() ? "light" : "dark" })),
    button("?", "Keys", () => this.help.showModal()),
    this.help,
  );

  constructor() {
    this.#threads.onchange = () => {
      this.#threads.blur();
      go({ thread: this.#threads.value });
    };
    if (!overview.has_cpu_time) {
      Object.assign(this.#cpu, { disabled: true, title: "This trace has no processor time" });
    }
    fill(this.#tabs, ...TABS.map(({ view, label }) => link({ view }, label)));
  }

  /** @param {Track[]} tracks */
  offerThreads(tracks) {
    const labels = new Set(tracks.filter((track) => track.kind === "thread").map((track) => track.label));
    const options = [...labels].map((label) => new Option(label, label));
    fill(this.#threads, new Option(`All ${counted(labels.size, "thread")}`, ""), ...options);
    this.#threads.hidden = labels.size < 2 && state.thread === "";
    this.#threads.value = state.thread;
  }

  update() {
    const current = state.view === "function" ? "functions" : state.view;
    for (const [place, { view }] of TABS.entries()) {
      this.#tabs.children[place].ariaCurrent = view === current ? "page" : null;
    }
    const range = asRange(state.range);
    this.#range.hidden = range === null;
    if (range) {
      const clear = button("×", "Clear the range", () => go({ range: [] }));
      fill(this.#range, `${timeRange(range)} (${duration(range[1] - range[0])})`, clear);
    }
    this.#threads.value = state.thread;
    // Single calls and the timeline are always by elapsed time.
    this.#clocks.hidden = state.view === "timeline" || state.view === "slowest";
    setPressed(this.#wall, clock() === "wall");
    setPressed(this.#cpu, clock() === "cpu");
    this.search.value = state.search;
  }
}
