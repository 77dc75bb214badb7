// Looks up a visitor. An answer is never left standing under another id than its own.

const askForVisitor = latestOnly();

byId("look-up-form").addEventListener("submit", async (event) => {
  event.preventDefault();
  const [id, answer] = [byId("visitor").value.trim(), byId("answer")];
  answer.textContent = id ? `Looking up “${id}”…` : "Type a visitor or user id.";
  if (!id) return;
  try {
    answer.innerHTML = await askForVisitor(`page/visitor?${new URLSearchParams({ id })}`);
  } catch ({ message }) {
    answer.textContent = `“${id}” could not be looked up. ${message}`;
  }
});
