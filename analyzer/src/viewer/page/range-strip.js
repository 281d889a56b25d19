// The strip above every view: the whole trace's activity, where a drag chooses a range.

import { flagsAt, paintFlags, paintRange, paintTicks, Scale } from "luge/axis.js";
import { followPointer, Surface } from "luge/canvas.js";
import { palette } from "luge/colours.js";
import { moment } from "luge/format.js";
import { wholeTrace } from "luge/overview.js";
import { asRange, go, rangeChange, state } from "luge/state.js";
import { showTooltip } from "luge/tooltip.js";

const LABEL_HEIGHT = 16;

export class RangeStrip {
  surface = new Surface("Activity over the whole trace", () => this.#paint());
  /** @type {Tracks | null} */
  tracks = null;
  /** @type {TimeRange | null} */
  #dragged = null;

  constructor() {
    this.surface.element.classList.add("strip");
    followPointer(
      this.surface.canvas,
      ({ offsetX: startX }) => ({
        drag: (event) => {
          this.#dragged = this.#scale().between(startX, event.offsetX);
          this.surface.repaint();
        },
        drop: (event) => {
          this.#dragged = null;
          go({ ...rangeChange(this.#scale().between(startX, event.offsetX)), window: [] });
        },
        click: () => go({ range: [], window: [] }),
      }),
      (event) => showTooltip(event, this.#tip(event.offsetX)),
    );
  }

  #scale() {
    return new Scale(wholeTrace, this.surface.width);
  }

  /** @param {number} x */
  #tip(x) {
    const scale = this.#scale();
    const activity = this.tracks?.activity[Math.floor((x / scale.width) * this.tracks.activity.length)];
    const running = activity !== undefined && `Threads running a stored call: about ${activity.toFixed(1)}`;
    return {
      title: moment(scale.time(x), scale.nsPerPixel),
      lines: [running, ...flagsAt(scale, this.tracks?.flags ?? [], x)],
      hint: "Drag to choose a range for every view. Click to clear it.",
    };
  }

  #paint() {
    const { surface } = this;
    const scale = this.#scale();
    paintTicks(surface, scale, surface.height);
    const activity = this.tracks?.activity ?? [];
    const highest = Math.max(...activity, 1e-6);
    const binWidth = surface.width / activity.length;
    surface.context.globalAlpha = 0.6;
    for (const [bin, threads] of activity.entries()) {
      const height = Math.ceil((threads / highest) * (surface.height - LABEL_HEIGHT));
      const [left, right] = [Math.round(bin * binWidth), Math.round((bin + 1) * binWidth)];
      surface.box(palette().accent, left, surface.height - height, right - left, height);
    }
    surface.context.globalAlpha = 1;
    const range = this.#dragged ?? asRange(state.range);
    if (range) {
      paintRange(surface, scale, range);
    }
    const shown = state.view === "timeline" && asRange(state.window);
    if (shown) {
      const left = scale.x(shown[0]);
      surface.box(palette().text, left - 1, surface.height - 3, scale.x(shown[1]) - left + 2, 3);
    }
    paintFlags(surface, scale, this.tracks?.flags ?? [], LABEL_HEIGHT + 9);
  }
}
