// What this browser keeps for all the console's tabs. Where it keeps nothing, a tab works until it closes.

class Kept {
  #key;

  constructor(name) {
    this.#key = `callgate.${name}`;
  }

  get() {
    try {
      return localStorage.getItem(this.#key);
    } catch {
      return null;
    }
  }

  /** Null removes it. */
  set(value) {
    try {
      if (value === null) localStorage.removeItem(this.#key);
      else localStorage.setItem(this.#key, value);
    } catch {
      // Storage is blocked.
    }
  }

  /** `listener` hears of changes by other tabs. */
  watch(listener) {
    addEventListener("storage", ({ key }) => (key === this.#key || key === null) && listener(this.get()));
  }
}

export const keptToken = new Kept("token");
export const keptNotify = new Kept("notify");
