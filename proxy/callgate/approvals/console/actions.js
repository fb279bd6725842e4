// The controls that answer one call. They are made anew for each, so none can outlive the call it was for.

import { h, keyedButton, setText } from "./dom.js";
import { Editor } from "./editor.js";
import { bodyWith } from "./json.js";
import { inline } from "./text.js";

const DURATIONS = { "10m": "10 minutes", "1h": "1 hour", "8h": "8 hours" };
const USUAL_DURATION = "10m";
const MAX_REASON = 4_000;
const CANNOT_REMEMBER =
  "This call can't be remembered: its request has neither a named caller nor a session_id.";

export class Actions {
  isSending = false;
  isAnswered = false;
  #approval;
  #tree;
  #app;
  #guard;
  #editor = null;
  #lockBar = h("div.lock-bar");
  #warning = h("p.unseen-part");
  #problem = h("p.problem", { role: "alert" });
  #allow = keyedButton(
    "button.primary",
    "Allow",
    "a",
    single(() => this.allow()),
  );
  #deny = keyedButton(
    "button.danger",
    "Deny",
    "d",
    single(() => this.deny()),
  );
  #edit = keyedButton("button", "Edit", "e", () => (this.#editor ? this.#stopEditing() : this.edit()));
  #reason = this.#reasonBox();
  #remember;

  constructor(approval, tree, app, guard) {
    this.#approval = approval;
    this.#tree = tree;
    this.#app = app;
    this.#guard = guard;
    this.#remember = rememberBox(approval);
    const controls = h(
      "div.controls",
      { onpointerdown: ({ target }) => target === controls && guard.admits() }, // A press on a locked button.
      [this.#allow, h("span.choice", {}, this.#remember), this.#edit, this.#reason, this.#deny],
    );
    this.element = h("footer.actions", {}, this.#lockBar, this.#warning, this.#problem, controls);
  }

  get #canSend() {
    return !this.isSending && !this.isAnswered && this.#app.connection.state === "live";
  }

  update() {
    this.#allow.disabled = this.#deny.disabled = this.#guard.locked || !this.#canSend;
  }

  showLock(milliseconds) {
    this.update();
    for (const running of this.#lockBar.getAnimations()) running.cancel();
    if (milliseconds) this.#lockBar.animate({ scale: ["1 1", "0 1"] }, milliseconds);
  }

  warn(text) {
    setText(this.#warning, text);
  }

  allow(remember = this.#remember.value || undefined) {
    const verb = this.#editor ? "Edited and allowed" : "Allowed";
    const done = remember ? `${verb} for ${DURATIONS[remember]}` : verb;
    this.#send(done, () => bodyWith({ decision: "allow", remember }, this.#editor?.text()));
  }

  allowAndRemember() {
    if (this.#approval.can_remember) this.allow(this.#remember.value || USUAL_DURATION);
    else this.#complain(CANNOT_REMEMBER);
  }

  deny() {
    this.#send("Denied", () =>
      bodyWith({ decision: "deny", reason: this.#reason.value.trim() || undefined }),
    );
  }

  askReason() {
    this.#reason.focus();
  }

  edit() {
    if (!this.#editor) {
      this.#editor = new Editor(this.#tree, () => this.allow());
      this.#problem.before(this.#editor.element);
      this.#edit.firstChild.textContent = "Cancel edit";
    }
    this.#editor.focus();
  }

  #stopEditing() {
    this.#editor.element.remove();
    this.#editor = null;
    this.#edit.firstChild.textContent = "Edit";
    this.#problem.replaceChildren();
  }

  async #send(done, makeBody) {
    if (!this.#guard.admits() || !this.#canSend) return;
    const { connection, queue, toast, draw } = this.#app;
    const { id, tool_name: name } = this.#approval;
    this.isSending = true;
    this.#problem.replaceChildren();
    this.update();
    try {
      await connection.api.answer(id, makeBody());
      this.isAnswered = true;
      queue.drop(id);
      toast(`${done}: `, inline(name, 60));
    } catch (error) {
      if (error.status === 404) queue.drop(id);
      if (queue.get(id) && this.element.isConnected) this.#complain(error.message);
      else toast("Your answer wasn't confirmed. ", inline(error.message));
    }
    this.isSending = false;
    draw();
  }

  #complain(message) {
    this.#problem.replaceChildren(inline(message, 1000));
    this.#editor?.focus();
  }

  #reasonBox() {
    const onkeydown = (event) => event.key === "Enter" && !event.repeat && !event.isComposing && this.deny();
    const label = "Reason for denying";
    return h("input.reason", {
      "aria-label": label,
      "aria-keyshortcuts": "w",
      placeholder: label,
      title: "The model is told this",
      maxlength: MAX_REASON,
      autocomplete: "off",
      onkeydown,
    });
  }
}

function rememberBox({ can_remember: canRemember }) {
  const options = Object.entries(DURATIONS).map(([value, words]) =>
    h("option", { value }, `Remember ${words}`),
  );
  const title = canRemember ? "Allow this exact call again without asking" : CANNOT_REMEMBER;
  const once = h("option", { value: "" }, "Just this once");
  return h("select", { "aria-label": "Remember", title, disabled: !canRemember }, once, options);
}

/** The second click of a double click answers nothing, however slowly it comes. */
function single(action) {
  return (event) => event.detail <= 1 && action();
}
