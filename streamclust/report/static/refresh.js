// Keeps the figures and the audiences up to date, for the period that the page's address names.

const REFRESH_SECONDS = 5;

const [askForFigures, askForAudiences] = [latestOnly(), latestOnly()];
let waitingForFigures = false;
let waitingForAudiences = false;

/** Other pages' renderings are shared for a few seconds, unless this one must be `fresh`. */
async function refreshFigures({ fresh = false } = {}) {
  const query = new URLSearchParams(location.search);
  query.set("fresh", fresh);
  query.set("model", byId("profiles")?.dataset.model ?? "");
  waitingForFigures = true;
  try {
    morph(await askForFigures(`page/figures?${query}`));
    noteRefresh();
  } catch (failure) {
    noteRefresh(failure);
  }
  waitingForFigures = false;
}

/** The audiences need every worker, so they can fail while the figures do not. */
async function refreshAudiences({ fresh = false } = {}) {
  waitingForAudiences = true;
  try {
    morph(await askForAudiences(`page/audiences?fresh=${fresh}`));
    say(byId("audiences-problem"), "");
  } catch ({ message }) {
    say(byId("audiences-problem"), `The audiences are not current. ${message}`);
  }
  waitingForAudiences = false;
}

function choosePeriod(query) {
  history.replaceState(null, "", `?${query}`);
  return refreshFigures();
}

byId("period").addEventListener("change", ({ target }) => choosePeriod(target.value));

whileInView(REFRESH_SECONDS, () => {
  if (!waitingForFigures) refreshFigures();
  if (!waitingForAudiences) refreshAudiences();
});
