// The timeline's view. It asks only for what is on the screen, and stretches the last answer until the next comes.

import { ask } from "luge/api.js";
import { paintRange } from "luge/axis.js";
import { Surface } from "luge/canvas.js";
import { button, element, fill, searchBox } from "luge/dom.js";
import { duration } from "luge/format.js";
import { emptyState, failure, Notices } from "luge/notices.js";
import { askForTracks, wholeTrace } from "luge/overview.js";
import { adjust, asRange, go, rangeChange, state } from "luge/state.js";
import { TimelineInput } from "luge/timeline-input.js";
import { placeTracks } from "luge/timeline-layout.js";
import { paintTracks } from "luge/timeline-paint.js";
import { TimelinePanel } from "luge/timeline-panel.js";
import { Scene } from "luge/timeline-scene.js";
import { paintSelection, tracksOfCall } from "luge/timeline-selection.js";
import { currentWindow, windowOver } from "luge/timeline-window.js";

/** @import { PlacedTrack } from "luge/timeline-layout.js" */
/** @import { Drawing } from "luge/timeline-scene.js" */

const BIN_PIXELS = 2;

function legend() {
  const entries = Object.entries({ waiting: "off processor", ready: "ready but not run", accent: "message" });
  return entries.map(([colour, meaning]) => {
    const square = element("span", "swatch");
    square.style.background = `var(--${colour})`;
    return element("span", "faint", square, meaning);
  });
}

/** @implements {View} */
export class TimelineView {
  #notices = new Notices();
  #surface = new Surface("Timeline", () => this.#paint());
  #input = new TimelineInput(this.#surface);
  #panel = new TimelinePanel();
  #filter = searchBox("Filter tracks", (trackFilter) => adjust({ trackFilter, scroll: [] }));
  #length = element("strong", "length");
  #problem = element("div", "problem");
  #toolbar = element(
    "div",
    "toolbar",
    this.#filter,
    button("+", "Zoom in (W)", () => this.#input.zoom(1 / 3)),
    button("−", "Zoom out (S)", () => this.#input.zoom(3)),
    button("All", "Show the whole trace (0)", () => go({ window: wholeTrace })),
    this.#length,
    button("Use as range", "Make every view follow the time that is shown", () => go(rangeChange(currentWindow()))),
    button("Messages", "List the messages of the time that is shown", () => {
      go({ messages: rangeChange(currentWindow()).range, call: [] });
    }),
    element("span", "faint last", "W S zoom · A D pan"),
    ...legend(),
  );
  #stage = element("div", "stage", this.#surface.element, this.#problem);
  element = element("section", "view timeline", this.#notices.element, this.#toolbar, this.#stage, this.#panel.element);
  /** @type {Tracks | null} */
  #tracks = null;
  /** @type {PlacedTrack[]} */
  #placed = [];
  /** @type {Drawing | null} */
  #drawing = null;
  #asked = "";
  /** @type {Promise<void> | null} */
  #asking = null;

  constructor() {
    const scroller = this.#surface.element;
    scroller.addEventListener("scroll", () => {
      if (Math.abs(scroller.scrollTop - (state.scroll[0] ?? 0)) >= 1) {
        adjust({ scroll: [scroller.scrollTop] });
      }
    });
  }

  async update() {
    this.#tracks ??= await askForTracks();
    const { tracks } = this.#tracks;
    this.#notices.show(this.#tracks);
    this.#filter.value = state.trackFilter;
    const [from, to] = currentWindow();
    fill(this.#length, duration(to - from));
    this.#placed = placeTracks(tracks);
    const advice = tracks.length > 0 ? "clear the filter" : "record with a lower `--min-duration` to store more calls";
    fill(this.#problem, this.#placed.length === 0 && emptyState("No track to show", advice));
    const loading = this.#panel.update(tracks);
    this.#surface.paintNow();
    this.#surface.element.scrollTop = state.scroll[0] ?? 0;
    await loading;
    const { call } = this.#panel;
    if (state.reveal && state.call.length === 3) {
      const [, start_ns, end_ns] = state.call;
      const pinned = call ? tracksOfCall(call, tracks) : [];
      const window = windowOver(call ?? { start_ns, duration_ns: end_ns - start_ns });
      // The call may lie deeper than the rows that a thread usually shows.
      adjust({ reveal: false, window, pinned, scroll: [], expanded: pinned.slice(0, 1) });
    }
    if (this.#input.scene?.call !== call) {
      this.#surface.paintNow();
    }
    while (this.#asking) {
      await this.#asking;
    }
  }

  #paint() {
    if (this.#tracks === null) {
      return;
    }
    const parts = { tracks: this.#tracks, placed: this.#placed, drawing: this.#drawing, call: this.#panel.call };
    const scene = new Scene(this.#surface, { ...parts, window: currentWindow() });
    this.#input.scene = scene;
    const last = this.#placed.at(-1);
    this.#surface.setContentHeight(scene.fixedHeight + (last ? last.top + last.height : 0));
    paintTracks(scene);
    paintSelection(scene);
    const range = this.#input.dragged ?? asRange(state.range);
    if (range && (range[0] > scene.scale.from || range[1] < scene.scale.to)) {
      paintRange(this.#surface, scene.scale, range);
    }
    this.#askFor(scene);
  }

  /**
   * Asks for the slices of `scene`, unless an answer is awaited. Each answer is painted, which asks again if need be.
   * @param {Scene} scene
   */
  #askFor({ scale, visible }) {
    const tracks = visible.map(({ index, rows }) => ({ track: index, rows }));
    const viewport = { from_ns: scale.from, to_ns: scale.to, bins: Math.ceil(scale.width / BIN_PIXELS), tracks };
    if (this.#asking || JSON.stringify(viewport) === this.#asked) {
      return;
    }
    this.#asked = JSON.stringify(viewport);
    this.#asking = ask("slices", viewport)
      .then((answer) => {
        this.#drawing = { viewport, byTrack: new Map(answer.map((slices) => [slices.track, slices])) };
      })
      .catch((error) => fill(this.#problem, failure(error)))
      .then(() => {
        this.#asking = null;
        this.#surface.paintNow();
      });
  }

  /** @param {string} key */
  pressKey(key) {
    return this.#input.pressKey(key);
  }
}
