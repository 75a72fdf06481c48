// Every request of every tab goes through a Job. It runs one piece of work at a time, and says how that is going.
// Whoever changes the work's inputs cancels it, and from then on none of its replies is delivered.

const SILENCE = 20_000; // ms; the server sends something twice a second
const LOST = "The connection to the server was lost. Your text is safe. Try again once the server is back.";
const LOGGED_OUT = "You are no longer logged in. Reload the page to log in again: your text is kept.";

// A message for the visitor, as opposed to a fault of this page's.
export class Problem extends Error {}

export class Job {
  #controller = null;

  // `onChange` is called whenever `busy` or `status` has changed.
  // Work that is `unasked` follows the typing. The server lets it wait, and drops it when this Job sends the next.
  constructor(onChange, { unasked = false } = {}) {
    this.onChange = onChange;
    this.sender = unasked ? { sender: Math.random().toString(36).slice(2) } : {};
    this.failure = undefined; // the message of the last work that ran to its end, if that failed
    this.status = {}; // its `text`, and whether that is an `error`
  }

  get busy() {
    return this.#controller !== null;
  }

  // `work` is given `ask(action, inputs, onUpdate)`, which makes a request. It may return a last word for the status.
  async run(work) {
    this.#controller?.abort();
    const { signal } = (this.#controller = new AbortController());
    this.#report({ text: "Waiting for the server…" });

    // The stream is read to its end. Hanging up at `done` would cost every keystroke a new connection.
    const ask = async (action, inputs, onUpdate = () => {}) => {
      let done = false;
      for await (const update of updates(action, { ...inputs, ...this.sender }, signal)) {
        signal.throwIfAborted();
        if (update.error) throw new Problem(update.error);
        done ||= update.done;
        if (update.status) this.#report({ text: update.status });
        onUpdate(update);
      }
      signal.throwIfAborted();
      if (!done) throw new Problem(LOST);
    };

    try {
      const text = await work(ask);
      if (signal.aborted) return;
      this.failure = undefined;
      this.end(text);
    } catch (error) {
      if (signal.aborted) return;
      this.failure = error.message;
      this.end(error.message, true);
      if (!(error instanceof Problem)) throw error;
    }
  }

  // Closing the connection is what stops the server's work.
  end(text, error = false) {
    this.#controller?.abort();
    this.#controller = null;
    this.#report({ text, error });
  }

  stop() {
    if (this.busy) this.end("Stopped.");
  }

  #report(status) {
    this.status = status;
    this.onChange();
  }
}

export function showStatus(element, { text = "", error }, busy) {
  if (element.textContent !== text) element.textContent = text;
  element.className = `hy-status ${error ? "hy-error" : busy ? "hy-note hy-working" : "hy-note"}`;
}

// The server-sent events of one request. They simply end if the connection breaks or falls silent.
async function* updates(action, inputs, signal) {
  const silence = new AbortController();
  let timer = setTimeout(() => silence.abort(), SILENCE);
  try {
    const response = await fetch(new URL(`../${action}`, import.meta.url), {
      method: "POST",
      headers: { "Content-Type": "application/json" },
      body: JSON.stringify(inputs),
      signal: AbortSignal.any([signal, silence.signal]),
    });
    if (response.status === 401) throw new Problem(LOGGED_OUT);
    if (!response.ok) throw new Problem(`The server refused the request (${response.status}). ${await reason(response)}`);
    const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
    let unread = "";
    for (let chunk = await reader.read(); !chunk.done; chunk = await reader.read()) {
      clearTimeout(timer);
      timer = setTimeout(() => silence.abort(), SILENCE);
      const events = (unread + chunk.value).split("\n\n");
      unread = events.pop();
      for (const event of events) if (event.startsWith("data: ")) yield JSON.parse(event.slice("data: ".length));
    }
  } catch (error) {
    if (error instanceof Problem) throw error;
  } finally {
    clearTimeout(timer);
  }
}

async function reason(response) {
  const body = await response.json().catch(() => null);
  return body?.error?.message ?? "Try again in a moment.";
}
