// Follows the event stream, and connects again for as long as it takes.

const FIRST_PAUSE_MS = 250;
const LONGEST_PAUSE_MS = 2_000;
const LONGEST_SILENCE_MS = 25_000; // Heartbeats come every 10 s.

/** Runs until `signal` aborts. `onEvents` gets all that arrived together, so a burst is drawn once. */
export async function follow(api, signal, { onEvents, onLost }) {
  let pause = FIRST_PAUSE_MS;
  while (!signal.aborted) {
    let failure = null;
    try {
      for await (const events of batches(api, signal)) {
        pause = FIRST_PAUSE_MS;
        if (!signal.aborted) onEvents(events);
      }
    } catch (error) {
      failure = error;
    }
    if (!signal.aborted) onLost(failure);
    await new Promise((resolve) => setTimeout(resolve, pause));
    pause = Math.min(2 * pause, LONGEST_PAUSE_MS);
  }
}

async function* batches(api, signal) {
  const connection = new AbortController();
  const watchSilence = () => setTimeout(() => connection.abort(), LONGEST_SILENCE_MS);
  let watchdog = watchSilence();
  try {
    const response = await api.events(AbortSignal.any([signal, connection.signal]));
    const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
    let unfinished = "";
    for (let read; !(read = await reader.read()).done;) {
      clearTimeout(watchdog);
      watchdog = watchSilence();
      const lines = read.value.split("\n");
      lines[0] = unfinished + lines[0];
      unfinished = lines.pop();
      const data = lines.filter((line) => line.startsWith("data:"));
      if (data.length) yield data.map((line) => JSON.parse(line.slice("data:".length)));
    }
  } finally {
    clearTimeout(watchdog);
    connection.abort();
  }
}
