// Shows the daemon's state in a line, and a notice whenever the figures are not current.

const STATUS_SECONDS = 2;
const PATIENCE_SECONDS = 4;
const OVERDUE_MS = 12_000; // Figures that could not be refreshed for so long are not current.

const openedAt = Date.now();
const known = { status: null, fetchedAt: openedAt, failure: null, currentAt: null };

/** Tells how the latest attempt to refresh the figures went. */
function noteRefresh(failure = null) {
  known.failure = failure;
  if (!failure) known.fetchedAt = Date.now();
  showStaleness();
}

function whyStale() {
  if (known.status && !known.status.is_current) return known.status.text;
  if (known.failure) return known.failure.message;
  return Date.now() - known.fetchedAt > OVERDUE_MS ? "Waiting for the daemon." : null;
}

function showStaleness() {
  const cause = whyStale();
  if (!cause && known.status) known.currentAt = known.fetchedAt;
  const time = new Date(known.currentAt ?? openedAt).toLocaleString("en-GB", {
    dateStyle: "medium",
    timeStyle: "medium",
  });
  const update = known.currentAt ? `Last updated ${time}.` : `Last updated before ${time}.`;
  byId("stale").hidden = !cause;
  say(byId("stale"), cause ? `These figures are not current. ${cause} ${update}` : "");
}

/** A screen reader would repeat a live region each time that its text was set. */
function say(element, text) {
  if (element.textContent !== text) element.textContent = text;
}

let statusesAsked = 0;
let statusShown = 0;

whileInView(STATUS_SECONDS, async () => {
  const turn = ++statusesAsked;
  const status = await ask("v1/status", { seconds: PATIENCE_SECONDS }).then(JSON.parse, () => ({
    ...known.status,
    state: "unreachable",
    text: NO_ANSWER,
    is_current: false,
  }));
  // The figures on show are from before it was current, so the notice stays until they are fetched.
  if (status.is_current && known.status?.is_current === false) await refreshFigures({ fresh: true });
  if (turn < statusShown) return;
  [statusShown, known.status] = [turn, status];
  byId("state").dataset.state = status.state;
  say(byId("state"), status.text);
  byId("read-only").hidden = status.may_change !== false;
  document.body.classList.toggle("may-change", Boolean(status.may_change));
  showStaleness();
});
