// The token, and the stream that it opens.

import { Api } from "./api.js";
import { follow } from "./feed.js";
import { keptToken } from "./storage.js";
import { Tabs } from "./tabs.js";

export class Connection {
  /** signed-out, connecting, live, store-down, lost or paused. */
  state = "signed-out";
  /** The server's own words for what is wrong, if it gave any. */
  problem = null;
  approver = "";
  api = null;
  tabs = new Tabs(() => this.#connect());
  #token = null;
  #following = null;
  #onEvents;
  #onChange;

  constructor({ onEvents, onChange }) {
    this.#onEvents = onEvents;
    this.#onChange = onChange;
    keptToken.watch((token) => token !== this.#token && this.signIn(token));
  }

  signIn(token = keptToken.get()) {
    this.#token = token;
    this.api = token ? new Api(token) : null;
    this.#connect();
  }

  signOut() {
    keptToken.set(null);
    this.signIn(null);
  }

  #connect() {
    this.#following?.abort();
    if (!this.api) return this.#become("signed-out");
    if (!this.tabs.mayConnect) return this.#become("paused");
    this.#following = new AbortController();
    this.#become("connecting");
    follow(this.api, this.#following.signal, {
      onEvents: (events) => this.#hear(events),
      onLost: (error) => this.#lose(error),
    });
  }

  #hear(events) {
    if (this.state === "connecting" || this.state === "lost") this.#welcome();
    const news = events.findLast(({ type }) => type === "snapshot" || type === "unavailable");
    this.#onEvents(events);
    if (news) this.#become(news.type === "snapshot" ? "live" : "store-down");
    else this.#onChange();
  }

  /** Only a token that works is kept, so a bad link signs nobody out. */
  async #welcome() {
    keptToken.set(this.#token);
    this.approver = (await this.api.me().catch(() => null))?.name ?? "";
    this.#onChange();
  }

  #lose(error) {
    if (error?.status !== 401) return this.#become("lost", error?.status ? error.message : null);
    if (keptToken.get() === this.#token) keptToken.set(null);
    this.signIn();
    if (!this.api)
      this.#become("signed-out", "callgate doesn't know that token. A restart may have made a new one.");
  }

  #become(state, problem = null) {
    Object.assign(this, { state, problem });
    this.#onChange();
  }
}
