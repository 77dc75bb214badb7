// Lets the reader of a saved report choose among the periods that were rendered into it.

const wholePeriod = ["figures", "relevance"].map((id) => byId(id)?.outerHTML).join("");

function unpackPeriods() {
  const packed = new Blob([Uint8Array.from(atob(byId("periods").textContent), (it) => it.charCodeAt(0))]);
  return new Response(packed.stream().pipeThrough(new DecompressionStream("deflate"))).json();
}

byId("period").addEventListener("change", async ({ target }) => {
  const periods = await unpackPeriods();
  morph(periods[target.value] ?? wholePeriod);
});

// In a notebook's frame, following a link to a part would load the notebook's own address.
for (const link of document.querySelectorAll(".links a")) {
  link.addEventListener("click", (event) => {
    if (self === top) return;
    event.preventDefault();
    document.querySelector(link.getAttribute("href")).scrollIntoView();
  });
}
