// Asks the command about the trace, or looks the answer up if the page was saved with its answers.

/** @type {[object, unknown][] | null} */
const savedAnswers = JSON.parse(document.getElementById("answers")?.textContent ?? "null");

export const isOffline = savedAnswers !== null;

/**
 * The same text for two questions that mean the same.
 * @param {object} question
 */
function keyOf(question) {
  const entries = Object.entries(question).filter(
    ([name, value]) => name !== "frames" && value !== undefined && value !== false && value?.length !== 0,
  );
  return JSON.stringify(entries.sort());
}

const saved = new Map(savedAnswers?.map(([question, answer]) => [keyOf(question), answer]));

/**
 * @template {keyof Questions} Name
 * @param {Name} name
 * @param {Questions[Name]["asks"]} details
 * @returns {Promise<Questions[Name]["answer"]>}
 */
export async function ask(name, details) {
  const question = { ask: name, ...details };
  if (isOffline) {
    const answer = /** @type {Questions[Name]["answer"] | undefined} */ (saved.get(keyOf(question)));
    if (answer === undefined) {
      throw new Error("this saved page does not hold that; open the trace itself with `luge view`");
    }
    return answer;
  }
  const response = await fetch("ask", { method: "POST", body: JSON.stringify(question) }).catch(() => null);
  if (!response?.ok) {
    throw new Error("`luge view` no longer answers; run it again, and open the URL that it prints");
  }
  const answer = await response.json();
  if (answer.error) {
    throw new Error(answer.error);
  }
  return answer;
}

/**
 * Asks one kind of question, one at a time. Questions that are outdated before their turn are never sent.
 * @template {keyof Questions} Name
 */
export class Asker {
  #wanted = "";
  #hasFailed = false;
  /** @type {Promise<Questions[Name]["answer"] | null>} */
  #latest = Promise.resolve(null);

  /** @param {Name} name */
  constructor(name) {
    this.name = name;
  }

  /**
   * The answer, or `null` if something else has been asked meanwhile. Asking the same again costs nothing.
   * @param {Questions[Name]["asks"]} details
   */
  async ask(details) {
    const key = keyOf(details);
    if (key !== this.#wanted || this.#hasFailed) {
      this.#wanted = key;
      this.#hasFailed = false;
      const turn = this.#latest.catch(() => null);
      this.#latest = turn.then(() => (this.#wanted === key ? ask(this.name, details) : null));
    }
    try {
      const answer = await this.#latest;
      return this.#wanted === key ? answer : null;
    } catch (error) {
      if (this.#wanted !== key) {
        return null;
      }
      this.#hasFailed = true;
      throw error;
    }
  }
}
