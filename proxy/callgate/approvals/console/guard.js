// A short lock on answering, so that a key or a click that was meant for something else decides nothing.

// Longer than a double click, and than the time it takes to notice that the screen has changed.
export const LOCK_MS = 600;

export class Guard {
  locked = true;
  /** Whether the call on the screen was ever there to be answered. */
  hasOpened = false;
  #timer = 0;
  #opensAt = 0;
  #isPainted = false;
  #isInView;
  #onChange;

  constructor({ isInView, onChange }) {
    this.#isInView = isInView;
    this.#onChange = onChange;
    document.addEventListener("visibilitychange", () => this.lock());
  }

  /** The time counts from when the call has been painted, which for a large one is a while later. */
  lockForNewCall(milliseconds) {
    this.hasOpened = this.#isPainted = false;
    this.#opensAt = 0;
    this.lock(milliseconds);
    afterPaint(() => {
      this.#isPainted = true;
      this.lock(milliseconds);
    });
  }

  /** Never shortens a lock. */
  lock(milliseconds = LOCK_MS) {
    const left = Math.max(milliseconds, this.#opensAt - performance.now());
    this.#opensAt = performance.now() + left;
    this.locked = true;
    clearTimeout(this.#timer);
    this.#timer = setTimeout(() => this.#open(), left);
    this.#onChange(left);
  }

  /** A press that comes too early starts the lock again, so that no run of presses outlasts it. */
  admits() {
    if (this.locked) this.lock();
    return !this.locked;
  }

  #open() {
    if (!this.#isPainted || document.hidden || !this.#isInView()) return; // Coming into view locks again.
    this.locked = false;
    this.hasOpened = true;
    this.#onChange(0);
  }
}

const afterPaint = (callback) => requestAnimationFrame(() => setTimeout(callback));
