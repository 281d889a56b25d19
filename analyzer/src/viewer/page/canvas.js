// A canvas that fills its place, and may scroll over content of any height.

import { element } from "luge/dom.js";
import { hideTooltip } from "luge/tooltip.js";

const FONT = '11px ui-monospace, "SF Mono", Menlo, Consolas, "DejaVu Sans Mono", monospace';
const LABEL_PADDING = 3;
/** The pointer must move so many pixels before a click becomes a drag. */
const DRAG_PIXELS = 4;

export class Surface {
  canvas = element("canvas");
  #content = element("div", {}, this.canvas);
  element = element("div", "surface", this.#content);
  context = /** @type {CanvasRenderingContext2D} */ (this.canvas.getContext("2d"));
  width = 0;
  height = 0;
  characterWidth = 1;
  #isDue = false;
  #paint;

  /**
   * @param {string} description For those who cannot see the canvas.
   * @param {() => void} paint
   */
  constructor(description, paint) {
    this.#paint = paint;
    Object.assign(this.canvas, { role: "img", ariaLabel: description });
    new ResizeObserver(() => this.paintNow()).observe(this.element);
    this.element.addEventListener("scroll", () => this.repaint());
    this.canvas.addEventListener("pointerleave", hideTooltip);
  }

  /** @param {number} pixels */
  setContentHeight(pixels) {
    this.#content.style.height = `${pixels}px`;
  }

  repaint() {
    if (!this.#isDue) {
      this.#isDue = true;
      requestAnimationFrame(() => this.#isDue && this.paintNow());
    }
  }

  paintNow() {
    this.#isDue = false;
    const { canvas, context } = this;
    this.width = this.element.clientWidth;
    this.height = this.element.clientHeight;
    if (this.width === 0) {
      return;
    }
    const [width, height] = [this.width, this.height].map((pixels) => Math.round(pixels * devicePixelRatio));
    // Setting a size allocates new pixels, even if it is the same.
    if (canvas.width !== width || canvas.height !== height) {
      Object.assign(canvas, { width, height });
      canvas.style.cssText = `width:${this.width}px;height:${this.height}px`;
    }
    context.reset();
    context.scale(devicePixelRatio, devicePixelRatio);
    context.font = FONT;
    context.textBaseline = "middle";
    this.characterWidth = context.measureText("m").width;
    this.#paint();
  }

  /**
   * @param {string} colour
   * @param {number} x
   * @param {number} y
   * @param {number} width
   * @param {number} height
   */
  box(colour, x, y, width, height) {
    this.context.fillStyle = colour;
    this.context.fillRect(x, y, width, height);
  }

  /**
   * Writes the first of `forms` that fits into `width`, or the start of the last.
   * @param {string[]} forms
   * @param {string} colour
   * @param {number} x
   * @param {number} middle
   * @param {number} width
   */
  label(forms, colour, x, middle, width) {
    const room = Math.floor((width - 2 * LABEL_PADDING) / this.characterWidth);
    if (room >= 3) {
      const text = forms.find((form) => form.length <= room) ?? `${forms[forms.length - 1].slice(0, room - 1)}…`;
      this.context.fillStyle = colour;
      this.context.fillText(text, x + LABEL_PADDING, middle + 0.5, width - LABEL_PADDING);
    }
  }
}

/**
 * What a press of the pointer does. Each function gets the pointer's latest event.
 * @typedef {object} Gesture
 * @property {(event: PointerEvent) => void} drag
 * @property {(event: PointerEvent) => void} [drop]
 * @property {(event: PointerEvent) => void} click
 */

/**
 * @param {HTMLElement} target
 * @param {(press: PointerEvent) => Gesture} begin
 * @param {(event: PointerEvent) => void} hover
 */
export function followPointer(target, begin, hover) {
  /** @type {{ press: PointerEvent, gesture: Gesture, isDrag: boolean } | null} */
  let held = null;
  target.onpointerdown = (press) => {
    if (press.button === 0) {
      target.setPointerCapture(press.pointerId);
      held = { press, gesture: begin(press), isDrag: false };
    }
  };
  target.onpointermove = (event) => {
    if (held === null) {
      hover(event);
      return;
    }
    held.isDrag ||= Math.hypot(event.clientX - held.press.clientX, event.clientY - held.press.clientY) > DRAG_PIXELS;
    if (held.isDrag) {
      hideTooltip();
      held.gesture.drag(event);
    }
  };
  target.onpointerup = (event) => {
    (held?.isDrag ? held.gesture.drop : held?.gesture.click)?.(event);
    held = null;
  };
  target.onpointercancel = () => {
    held = null;
  };
}
