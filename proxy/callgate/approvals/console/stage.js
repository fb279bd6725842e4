// Which call is on the screen. Only that one can be answered, and it is never swapped unasked:
//
//   a call arrives            it is shown only if the stage is empty
//   you answer it             the next one is shown
//   it ends some other way    a notice takes its place, and the calls behind it wait until you move on

import { CallView } from "./call-view.js";
import { emptyView, endedView } from "./idle-view.js";
import { Guard, LOCK_MS } from "./guard.js";

// For a call that arrives just as another has vanished, with a hand perhaps on its way to the key.
const AFTER_SURPRISE_MS = 1_500;

export class Stage {
  /** The CallView on the screen, or null. */
  call = null;
  guard;
  #root;
  #app;
  #wanted = null;
  /** The id of the last call that the user picked, or followed a link to. */
  #picked = null;
  /** The call that went away: `{id, approval?, at, blocks}`. */
  #gone = null;
  #idleKey = null;

  /** `app` has `queue`, `clock`, `connection`, `toast` and `draw`. */
  constructor(root, app) {
    this.#root = root;
    this.#app = app;
    this.guard = new Guard({
      isInView: () => root.offsetParent !== null,
      onChange: (milliseconds) => this.call?.actions.showLock(milliseconds),
    });
  }

  open(id) {
    this.#wanted = this.#picked = id;
    this.#app.draw();
  }

  next() {
    const { queue } = this.#app;
    this.#moveTo(this.call ? queue.after(this.call.approval) : this.#successorOf(this.#gone?.approval));
  }

  previous() {
    this.#moveTo(this.call ? this.#app.queue.before(this.call.approval) : this.#app.queue.waiting[0]);
  }

  draw() {
    const { queue, connection } = this.#app;
    if (connection.state === "signed-out") this.call = this.#gone = null;
    if (this.#wanted && (connection.state === "live" || queue.get(this.#wanted))) this.#openWanted();
    if (this.call && !this.call.actions.isSending && !queue.get(this.call.approval.id)) this.#lose();
    if (this.#gone && !queue.waiting.length) this.#gone.blocks = false;
    if (!this.call && !this.#gone?.blocks && queue.waiting.length) this.#showArrival();
    if (this.call) this.call.update();
    else this.#showIdle();
  }

  #moveTo(approval) {
    if (approval) this.open(approval.id);
  }

  #successorOf(approval) {
    const { queue } = this.#app;
    return (approval && queue.after(approval)) ?? queue.waiting[0];
  }

  #openWanted() {
    const id = this.#wanted;
    const approval = this.#app.queue.get(id);
    this.#wanted = null;
    if (!approval) this.#leave({ id });
    else if (id !== this.call?.approval.id) this.#show(approval);
  }

  #lose() {
    const { approval, actions } = this.call;
    // One that came by itself and was locked all along can't be what the next press is meant for.
    const wasNoticed = this.guard.hasOpened || approval.id === this.#picked;
    if (actions.isAnswered || !wasNoticed) this.#show(this.#successorOf(approval));
    else this.#leave({ id: approval.id, approval });
  }

  #leave(gone) {
    this.call = null;
    this.#gone = { ...gone, at: performance.now(), blocks: true };
  }

  #showArrival() {
    const isSudden = this.#gone && performance.now() - this.#gone.at < AFTER_SURPRISE_MS;
    this.#show(this.#app.queue.waiting[0], isSudden ? AFTER_SURPRISE_MS : LOCK_MS);
  }

  #show(approval, lock = LOCK_MS) {
    this.#gone = this.#idleKey = null;
    this.call = approval ? new CallView(approval, this.#app, this.guard) : null;
    if (!this.call) return;
    this.#replace(this.call.element, this.call.scroller);
    this.guard.lockForNewCall(lock);
  }

  #showIdle() {
    const { queue, connection } = this.#app;
    const ending = this.#gone && queue.endingOf(this.#gone.id);
    const key = [this.#gone?.id, ending?.ending, queue.waiting.length > 0, connection.state].join();
    if (key === this.#idleKey) return;
    this.#idleKey = key;
    const onNext = queue.waiting.length ? () => this.next() : null;
    const view = this.#gone ? endedView(this.#gone.approval, ending, onNext) : emptyView(connection.state);
    this.#replace(view, view);
  }

  /** Focus that was on the old view goes to the new one, but never to a button that Enter would press. */
  #replace(view, focusTarget) {
    this.#root.replaceChildren(view);
    if (document.activeElement !== document.body) return;
    focusTarget.focus({ preventScroll: true, focusVisible: false });
  }
}
