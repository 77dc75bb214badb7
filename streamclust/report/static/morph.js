// Puts newly rendered parts into the page without disturbing its reader.

const byId = (id) => document.getElementById(id);

// What the reader has opened stays open, and an element marked `data-kept` stays as it is.
const LEAVE_ALONE = {
  beforeAttributeUpdated: (name) => name !== "open",
  beforeNodeMorphed: (_, given) => !given.matches?.("[data-kept]"),
};

/** Makes each element of the page like the one in `html` that has its id. */
function morph(html) {
  const parts = new DOMParser().parseFromString(html, "text/html").body.children;
  const restore = readersPlace();
  for (const part of [...parts]) Idiomorph.morph(byId(part.id), part, { callbacks: LEAVE_ALONE });
  drawCharts();
  restore();
}

/** Idiomorph keeps the nodes, but a text that changes or a row that moves still loses these. */
function readersPlace() {
  const focused = document.activeElement;
  const { anchorNode, anchorOffset, focusNode, focusOffset, isCollapsed } = getSelection();
  const shown = [...document.querySelectorAll("details[open]")].filter((it) => it.checkVisibility());
  const within = (node, offset) => [node, Math.min(offset, node.length ?? node.childNodes.length)];
  return () => {
    for (const part of [focused, ...shown]) {
      // A row that the reader is using may have moved into a closed list.
      const list = part.closest(".group")?.parentElement?.closest("details");
      if (list) list.open = true;
    }
    if (document.activeElement !== focused) focused.focus({ preventScroll: true });
    if (isCollapsed || !anchorNode.isConnected || !focusNode.isConnected) return;
    const ends = [...within(anchorNode, anchorOffset), ...within(focusNode, focusOffset)];
    getSelection().setBaseAndExtent(...ends);
  };
}
