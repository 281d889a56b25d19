// What is known of the trace before any view is shown.

import { ask } from "luge/api.js";
import { failure } from "luge/notices.js";

export const overview = await ask("overview", {}).catch((error) => {
  document.body.append(failure(error));
  throw error;
});

/** @type {TimeRange} */
export const wholeTrace = [0, Math.max(overview.duration_ns, 1)];

/** @type {Promise<Tracks> | undefined} */
let tracks;

/** The timeline's tracks. The first asking reads the whole trace. */
export function askForTracks() {
  tracks ??= ask("tracks", {});
  return tracks;
}
