// Tells someone who isn't looking: the tab's title, a screen reader, and a desktop notification.

import { byId, setText } from "./dom.js";
import { gistOf } from "./queue.js";
import { keptNotify } from "./storage.js";
import { counted, plain } from "./text.js";

const QUIET_MS = 1_000; // A burst of calls makes one notification.

export class Alerts {
  #button = byId("notify");
  #isWanted = keptNotify.get() === "on";
  #shown = null;
  #onOpen;

  constructor({ onOpen, toast }) {
    this.#onOpen = onOpen;
    this.#button.onclick = async () => {
      this.#isWanted = !this.#isOn && (await window.Notification?.requestPermission()) === "granted";
      if (window.Notification?.permission !== "granted") {
        toast("The browser blocks notifications. Allow them for this site, on HTTPS or localhost.");
      }
      keptNotify.set(this.#isWanted ? "on" : null);
      this.#button.setAttribute("aria-pressed", this.#isOn);
    };
    this.#button.setAttribute("aria-pressed", this.#isOn);
  }

  get #isOn() {
    return this.#isWanted && window.Notification?.permission === "granted";
  }

  draw(queue, state) {
    const count = queue.waiting.length;
    const isCutOff = ["lost", "store-down", "paused"].includes(state);
    document.title = isCutOff ? "(offline) callgate" : count ? `(${count}) callgate` : "callgate";
    if (this.#shown && !queue.get(this.#shown.id)) {
      this.#shown.notification.close();
      this.#shown = null;
    }
  }

  announce(arrivals) {
    if (!arrivals.length) return;
    const [first] = arrivals;
    const more = arrivals.length > 1 ? `, and ${counted(arrivals.length - 1, "more call")}` : "";
    const title = `Held: ${plain(first.tool_name, 60)}${more}`;
    setText(byId("announcer"), title);
    const isTooSoon = this.#shown && performance.now() - this.#shown.at < QUIET_MS;
    if (this.#isOn && !document.hasFocus() && !isTooSoon) this.#notify(title, first);
  }

  #notify(title, approval) {
    const { id } = approval;
    this.#shown?.notification.close();
    try {
      // With the same tag, several tabs make one notification.
      const notification = new Notification(title, {
        body: plain(gistOf(approval), 120),
        tag: id,
        dir: "ltr",
      });
      notification.onclick = () => {
        window.focus();
        this.#onOpen(id);
      };
      this.#shown = { id, notification, at: performance.now() };
    } catch {
      // Phones take notifications only from a service worker.
    }
  }
}
