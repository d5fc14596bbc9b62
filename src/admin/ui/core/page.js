// One visit to a page: what its address says, and the tasks that keep it current until it is left.

const INTERVAL_MS = 2000;
/** A slow answer is asked for less often, so that an open page takes at most a tenth of the API's thread. */
const REST_FACTOR = 9;

/** @param {string[]} parts */
export const href = (...parts) => `#/${parts.map(encodeURIComponent).join("/")}`;

/** @param {string[]} parts */
export function go(...parts) {
  location.hash = href(...parts);
}

export class Page {
  /** @type {(() => Promise<void>)[]} */
  #tasks = [];
  /** @type {Map<unknown, Error>} */
  #troubles = new Map();
  #report;
  #isLeft = false;
  title = "";
  /** What the address has after the section. @type {string[]} */
  names = [];

  /** @param {URLSearchParams} query @param {(trouble?: Error) => void} report */
  constructor(query, report) {
    this.query = query;
    this.#report = report;
  }

  /**
   * Has `load` run again and again, never twice at once, and not while the tab is hidden.
   * @param {() => Promise<void>} load @returns {() => Promise<void>} runs it now
   */
  live(load) {
    let [timer, isRunning, isWanted] = [0, false, false];
    const run = async () => {
      isWanted = isRunning;
      if (isRunning || this.#isLeft) return;
      clearTimeout(timer);
      isRunning = true;
      const started = performance.now();
      await load().then(
        () => this.#troubles.delete(load),
        (error) => this.#troubles.set(load, error),
      );
      isRunning = false;
      if (this.#isLeft) return;
      this.#report([...this.#troubles.values()][0]);
      const rest = Math.max(INTERVAL_MS, REST_FACTOR * (performance.now() - started));
      timer = setTimeout(() => document.hidden || run(), isWanted ? 0 : rest);
    };
    this.#tasks.push(run);
    return run;
  }

  refresh = () => Promise.all(this.#tasks.map((run) => run()));

  /**
   * Notes settings in the address, so that a reload or a link comes back to them.
   * @param {Record<string, string>} settings
   */
  remember(settings) {
    for (const [name, value] of Object.entries(settings)) {
      if (value) this.query.set(name, value);
      else this.query.delete(name);
    }
    const [place] = location.hash.split("?");
    if (!this.#isLeft) history.replaceState(null, "", `${place || "#/"}${this.query.size ? "?" : ""}${this.query}`);
  }

  leave() {
    this.#isLeft = true;
  }
}
