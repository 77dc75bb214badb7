"use strict";

const REFRESH_MS = 5000;
const REASONS = {
  no_model: "There are no segments yet.",
  bounce: "The visit had at most one page and no action, and lasted under 10 seconds.",
  nearest_leaf: "The visit is most like the others in this segment.",
  fits_nothing: "The visit is unlike every segment.",
  forecast: "Most visits that begin like this one end in this segment.",
};

const byId = (id) => document.getElementById(id);
const percent = (fraction) => `${Math.round(100 * fraction)}%`;
const mix = (shares) => shares.map(({ name, share }) => `${name} (${percent(share)})`).join("; ");
// Built on `origin`, because a browser refuses to fetch from an address that holds a password.
const get = (path) => fetch(location.origin + location.pathname.replace(/[^/]*$/, path));

function element(tag, ...children) {
  const made = document.createElement(tag);
  made.append(...children); // Strings become text, never markup.
  return made;
}

function describe(visitor) {
  const named = (id, name, chance) =>
    id === null ? "None" : `${id}: ${name} (${percent(chance)} sure)`;
  const time = new Date(visitor.last_event).toUTCString().replace("GMT", "UTC");
  const rows = {
    Visitor: visitor.visitor_id,
    Visit: `${visitor.provisional ? "Still going on" : "Ended"}. Last seen ${time}.`,
    Segment: named(visitor.segment, visitor.segment_name, visitor.confidence),
    Why: REASONS[visitor.reason] ?? visitor.reason,
    Interest: named(visitor.interest, visitor.interest_name, visitor.interest_probability),
    "Finished visits": String(visitor.mix.sessions),
    "Their segments": mix(visitor.mix.segments),
    "Their interests": mix(visitor.mix.interests),
  };
  const filled = Object.entries(rows).filter(([, text]) => text);
  return element("dl", ...filled.flatMap(([term, text]) => [element("dt", term), element("dd", text)]));
}

async function lookUp(id) {
  try {
    const response = await get(`v1/visitors/${encodeURIComponent(id)}`);
    if (response.status === 404) return `No recent visit by “${id}” is known.`;
    const body = await response.json();
    return response.ok ? describe(body) : `The look-up failed: ${body.detail}`;
  } catch {
    return "The server does not answer.";
  }
}

async function refresh() {
  const shown = document.querySelector("main");
  const inUse = () =>
    shown.querySelector("details[open]") || shown.contains(document.activeElement) ||
    !getSelection().isCollapsed;
  if (document.hidden) return;
  try {
    const page = new DOMParser().parseFromString(await (await get("")).text(), "text/html");
    const fresh = page.querySelector("main");
    const changed = !fresh.isEqualNode(shown);
    if (changed && !inUse()) shown.replaceWith(fresh);
    show(changed && shown.isConnected ? "paused while you read" : "live");
  } catch {
    show("not connected");
  }
}

function show(state) {
  if (byId("state").textContent !== state) byId("state").textContent = state;
}

byId("look-up").addEventListener("submit", async (event) => {
  event.preventDefault();
  byId("answer").replaceChildren(await lookUp(byId("visitor").value.trim()));
});

(async () => {
  for (;;) {
    await new Promise((resolve) => setTimeout(resolve, REFRESH_MS));
    await refresh();
  }
})();
