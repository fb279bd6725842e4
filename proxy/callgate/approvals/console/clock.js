// The server's time, since this device's clock may be wrong.

export class Clock {
  #offset = 0;

  set(serverNow) {
    this.#offset = serverNow - performance.now() / 1000;
  }

  now() {
    return this.#offset + performance.now() / 1000;
  }

  secondsUntil(time) {
    return Math.max(0, Math.ceil(time - this.now()));
  }
}

/** `9:58`, or `1:00:00`. */
export function exactly(seconds) {
  const pad = (count) => String(Math.floor(count) % 60).padStart(2, "0");
  const minutes =
    seconds < 3600 ? Math.floor(seconds / 60) : `${Math.floor(seconds / 3600)}:${pad(seconds / 60)}`;
  return `${minutes}:${pad(seconds)}`;
}

/** `42 s`, `9 min`, `3 h` or `2 d`. */
export function roughly(seconds) {
  const [size, unit] = [
    [86400, "d"],
    [3600, "h"],
    [60, "min"],
  ].find(([size]) => seconds >= size) ?? [1, "s"];
  return `${Math.max(0, Math.floor(seconds / size))} ${unit}`;
}
