// The page around the views: the header, signing in, the connection's troubles, and passing messages.

import { byId, h, setText } from "./dom.js";
import { inline } from "./text.js";

const VIEWS = ["sign-in", "waiting", "recent", "trial"];
const TOAST_MS = 4_000;
const TROUBLES = {
  lost: [
    "Disconnected.",
    "Check that callgate is running. This page keeps trying, and catches up by itself.",
  ],
  "store-down": [
    "The approval store can't be reached.",
    "Check the Valkey server. Until it is back nothing can be answered, and new holds expire at once.",
  ],
  paused: ["Paused.", "The console is open in several newer tabs."],
};

export class Shell {
  #chosen = "waiting";
  #connection;
  #onView;
  #help = byId("help");
  #signIn = byId("sign-in").querySelector("form");
  #drawn = {};
  #toastTimer = 0;

  /** `onView` is called when another view comes into sight. */
  constructor(connection, onView) {
    this.#connection = connection;
    this.#onView = onView;
    for (const tab of this.#tabs) tab.onclick = () => this.showView(tab.dataset.view);
    byId("show-help").onclick = () => this.showHelp();
    byId("sign-out").onclick = () => connection.signOut();
    this.#signIn.onsubmit = (event) => {
      event.preventDefault();
      connection.signIn(this.#signIn.elements.token.value.trim());
      this.#signIn.reset();
    };
  }

  get view() {
    return this.#connection.state === "signed-out" ? "sign-in" : this.#chosen;
  }

  get takesKeys() {
    return this.view !== "sign-in" && !this.#help.open;
  }

  get #tabs() {
    return document.querySelectorAll("[data-view]");
  }

  showView(view) {
    this.#chosen = view;
    this.#drawView();
    this.#onView();
  }

  showHelp() {
    this.#help.showModal();
  }

  toast(...content) {
    byId("toast").replaceChildren(h("p", {}, content));
    clearTimeout(this.#toastTimer);
    this.#toastTimer = setTimeout(() => byId("toast").replaceChildren(), TOAST_MS);
  }

  draw(count) {
    const { state, problem, approver } = this.#connection;
    byId("count").hidden = !count;
    setText(byId("count"), count.toLocaleString("en"));
    if (this.#changed("approver", approver)) byId("approver").replaceChildren(inline(approver, 40));
    if (this.#changed("trouble", `${state} ${problem}`)) this.#drawTrouble(state, problem);
    this.#drawView();
  }

  #drawView() {
    if (!this.#changed("view", this.view)) return;
    for (const view of VIEWS) byId(view).hidden = view !== this.view;
    for (const tab of this.#tabs) tab.setAttribute("aria-current", tab.dataset.view === this.view);
    if (this.view === "sign-in") this.#signIn.elements.token.focus();
    else if (document.activeElement.closest("main")) document.activeElement.blur();
  }

  #drawTrouble(state, problem) {
    const [what, advice] = TROUBLES[state] ?? [];
    const resume = h("button", { onclick: () => this.#connection.tabs.claim() }, "Use this tab");
    document.body.dataset.state = state;
    byId("trouble").hidden = !what;
    const words = [h("strong", {}, what), " ", problem ? inline(problem) : advice];
    byId("trouble").replaceChildren(h("p", {}, what && words, state === "paused" && resume));
    setText(this.#signIn.querySelector(".problem"), (state === "signed-out" && problem) || "");
  }

  #changed(name, value) {
    const before = this.#drawn[name];
    this.#drawn[name] = value;
    return before !== value;
  }
}
