// The dialogs: other days, a new name, and an audience to save or remove.

const CHANGE_SECONDS = 35; // A little longer than the daemon waits for a change to be confirmed.
const TYPING_PAUSE_MS = 300;

const change = (method, path, body) => ask(path, { method, body, seconds: CHANGE_SECONDS });
const audiencePath = (name) => `v1/audiences/${encodeURIComponent(name)}`;

// For each dialog: how it is filled from the data of the button that opens it, and what it does.
const DIALOGS = {
  dates: {
    async submit({ from, to }) {
      if (from.value > to.value) throw new Error("The period ends before it begins.");
      choosePeriod(new URLSearchParams({ from: from.value, to: to.value }));
    },
  },

  rename: {
    fill({ name }, given) {
      name.value = given.name;
      name.select();
    },
    async submit({ name }, { path }) {
      await change("PUT", path, { name: name.value.trim() });
      await refreshFigures({ fresh: true });
    },
  },

  audience: {
    fill({ name, when, control }, given) {
      const edited = JSON.parse(given.audience ?? "null");
      name.readOnly = Boolean(edited);
      name.value = edited?.name ?? "";
      when.value = edited?.when ?? given.when ?? "";
      if (edited) control.value = Number((100 * edited.control).toPrecision(12));
      showSize();
    },
    async submit({ name, when, control }, given) {
      const edited = JSON.parse(given.audience ?? "null");
      if (!edited && (await audienceNames()).includes(name.value)) {
        throw new Error("Another audience has this name.");
      }
      const definition = { when: when.value, control: shareIn(control), public: edited?.public };
      await change("PUT", audiencePath(name.value), definition);
      await refreshAudiences({ fresh: true });
      return byId(`audience:${name.value}`);
    },
  },

  remove: {
    fill: ({ name }, given) => (name.value = given.name),
    async submit(_, { name }) {
      await change("DELETE", audiencePath(name));
      await refreshAudiences({ fresh: true });
      return byId("new-audience");
    },
  },
};

const shareIn = (field) => Number((field.value / 100).toPrecision(12));
const audienceNames = async () =>
  JSON.parse(await ask("v1/audiences")).audiences.map(({ name }) => name);

document.addEventListener("click", ({ target }) => {
  const given = { ...target.closest("[data-opens]")?.dataset };
  if (!given.opens) return;
  const [dialog, { fill, submit }] = [byId(given.opens), DIALOGS[given.opens]];
  const [form, problem] = [dialog.querySelector("form"), dialog.querySelector(".problem")];
  let isSending = false;
  form.onsubmit = async (event) => {
    event.preventDefault();
    if (isSending) return;
    [isSending, form.ariaBusy, problem.textContent] = [true, "true", ""];
    try {
      const next = await submit(form.elements, given);
      dialog.close();
      next?.focus();
    } catch ({ message }) {
      problem.textContent = message;
    }
    [isSending, form.ariaBusy] = [false, "false"];
  };
  form.reset();
  problem.textContent = "";
  dialog.showModal();
  fill?.(form.elements, given);
});

const audienceForm = byId("audience").querySelector("form");
const askForSize = latestOnly();
let typingTimer;

async function showSize() {
  const { when, control } = audienceForm.elements;
  const query = new URLSearchParams({ where: when.value, control: shareIn(control) });
  try {
    say(byId("size"), "Counting…");
    byId("size").innerHTML = await askForSize(`page/size?${query}`);
  } catch ({ message }) {
    say(byId("size"), message);
  }
}

audienceForm.addEventListener("input", ({ target }) => {
  if (target.name === "name") return;
  clearTimeout(typingTimer);
  typingTimer = setTimeout(showSize, TYPING_PAUSE_MS);
});

audienceForm.addEventListener("click", ({ target }) => {
  if (!target.dataset.rule) return;
  audienceForm.elements.when.value = target.dataset.rule;
  showSize();
});
