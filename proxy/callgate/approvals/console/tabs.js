// A browser opens six connections to a host, and each tab's stream keeps one. Links from a chat open a
// tab each, which would soon leave none for an answer. So only the tabs used last stay connected.

const MOST_CONNECTED = 3;

export class Tabs {
  #id = Math.random();
  #channel = new BroadcastChannel("callgate.tabs");
  #usedSince = new Set();
  #onChange;
  mayConnect = true;

  constructor(onChange) {
    this.#onChange = onChange;
    this.#channel.onmessage = ({ data }) => {
      if (data.closed) this.#usedSince.delete(data.id);
      else this.#usedSince.add(data.id);
      this.#update();
    };
    addEventListener("pagehide", () => this.#channel.postMessage({ id: this.#id, closed: true }));
    for (const use of ["pageshow", "focus"]) addEventListener(use, () => this.claim());
  }

  claim() {
    this.#usedSince.clear();
    this.#channel.postMessage({ id: this.#id });
    this.#update();
  }

  #update() {
    const before = this.mayConnect;
    this.mayConnect = this.#usedSince.size < MOST_CONNECTED;
    if (this.mayConnect !== before) this.#onChange();
  }
}
