// Talks to the daemon that served the page.

const NO_ANSWER = "The daemon does not answer.";

/** The text of the answer. Any failure is an error whose message can be shown to the reader. */
async function ask(path, { method, body, seconds = 10 } = {}) {
  let response, text;
  try {
    // Built on `origin`, because a browser refuses to fetch from an address that holds a password.
    response = await fetch(new URL(path, location.origin + location.pathname), {
      method,
      body: JSON.stringify(body),
      headers: body ? { "content-type": "application/json" } : {},
      signal: AbortSignal.timeout(1000 * seconds),
    });
    text = await response.text();
  } catch {
    throw new Error(NO_ANSWER);
  }
  if (response.ok) return text;
  const isOurs = response.headers.get("content-type") === "application/json";
  throw new Error(isOurs ? `The daemon says: ${JSON.parse(text).detail}` : NO_ANSWER);
}

/** Like `ask`, but once another question is put, the answer to this one never comes. */
function latestOnly() {
  let asked = 0;
  return async (...question) => {
    const turn = ++asked;
    const answer = ask(...question);
    await Promise.allSettled([answer]);
    return turn === asked ? answer : new Promise(() => {});
  };
}

/** Runs `job` now, when the tab comes back into view, and every so often while it is in view. */
function whileInView(seconds, job) {
  const run = () => document.hidden || job();
  document.addEventListener("visibilitychange", run);
  setInterval(run, 1000 * seconds);
  run();
}
