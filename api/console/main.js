// Signing in, choosing a page, and the refresh once a second.

import { NoAnswer, get, savedToken, session, setToken } from "./api.js";
import * as applications from "./applications.js";
import * as clients from "./clients.js";
import * as databases from "./databases.js";
import { toast } from "./dialogs.js";
import { byId, update } from "./dom.js";
import * as events from "./events.js";
import { clock, duration } from "./format.js";
import { describeProblem, inAWord, readHealth } from "./health.js";
import * as overview from "./overview.js";
import * as settings from "./settings.js";
import * as statements from "./statements.js";
import * as workers from "./workers.js";

const REFRESH_MS = 1000;
const LONGEST_REFRESH_MS = 5000;
const REST_FACTOR = 3; // a pooler that is slow to answer is asked less often
const PAGES = { overview, clients, statements, applications, databases, events, workers, settings };

let about = null;
let page = "overview";
let heardAt = null;
let newest = 0;
let timer;

function showHealth(text, tone) {
  update(byId("health"), text);
  byId("health").className = `pill ${tone}`;
  document.title = tone === "good" ? "pgherd" : `${text} · pgherd`;
}

// Figures that are not current are not shown at all, since they would pass for health.
function showSilence(error) {
  const isSilent = error instanceof NoAnswer;
  document.body.classList.toggle("silent", Boolean(error));
  byId("silence").hidden = !error;
  if (!error) return;
  showHealth("No answer", "critical");
  update(byId("silence"), describeProblem({
    severity: "critical",
    headline: isSilent ? "pgherd does not answer" : "pgherd gives no readings",
    summary: [isSilent ? "It may have stopped, or the network may be down." : error.message,
      heardAt && ` It was last heard at ${clock(heardAt)}.`],
    remedy: "On its host, run pgherd status and read its log. This page keeps trying.",
  }));
}

async function refreshPage(health) {
  try {
    await PAGES[page].refresh(health);
  } catch (error) {
    if (error instanceof NoAnswer) throw error;
    if (!error.status) reportError(error);
    toast(`This page could not be refreshed: ${error.message}`, "bad");
  }
}

async function refresh() {
  clearTimeout(timer);
  if (!about) return;
  const [serial, began] = [++newest, performance.now()];
  try {
    const health = await readHealth();
    if (serial !== newest) return;
    heardAt = Date.now();
    if (!document.hidden) await refreshPage(health);
    if (serial !== newest) return;
    showSilence(null);
    showHealth(...inAWord(health.problems));
    update(byId("about"), `pgherd ${about.version} · up ${duration(Math.ceil(health.stats.uptime))}`);
  } catch (error) {
    if (serial !== newest) return;
    showSilence(error);
  }
  const rest = Math.min(Math.max(REFRESH_MS, REST_FACTOR * (performance.now() - began)), LONGEST_REFRESH_MS);
  timer = setTimeout(refresh, document.body.matches(".silent") ? REFRESH_MS : rest);
}

// The address is #page, #page?filters or #settings/key.
async function navigate() {
  const [, name, mark, rest] = location.hash.match(/^#?(\w*)([/?]?)(.*)/);
  page = Object.hasOwn(PAGES, name) ? name : "overview";
  for (const other of Object.keys(PAGES)) {
    byId(`${other}-page`).hidden = other !== page;
    document.querySelector(`nav a[href="#${other}"]`).ariaCurrent = other === page ? "page" : null;
  }
  PAGES[page].enter?.(new URLSearchParams(mark === "/" ? `key=${rest}` : rest));
  scrollTo(0, 0);
  await refresh();
}

function signOut(reason) {
  about = null;
  setToken("");
  document.querySelector("dialog")?.close();
  document.title = "pgherd";
  byId("console").hidden = true;
  byId("sign-in").hidden = false;
  byId("sign-in-error").textContent = reason;
  byId("token").focus();
}

async function signIn() {
  const wrong = "That is not this pooler's token.";
  if (/[^ -~]/.test(savedToken())) return signOut(wrong);
  try {
    about = await get("about");
    settings.start(await get("config/schema"), about);
    workers.offerStrategies(settings.choicesOf("accept", "strategy"));
  } catch (error) {
    return signOut(error.status === 401 ? wrong : error.message);
  }
  document.body.classList.toggle("read-only", !about.may_write);
  byId("token").value = "";
  byId("sign-in").hidden = true;
  byId("console").hidden = false;
  await navigate();
}

// A token in the fragment never reaches a server, and is taken out of the address at once.
function followAddress() {
  const token = new URLSearchParams(location.hash.slice(1)).get("token");
  if (token) {
    setToken(token);
    history.replaceState(null, "", location.pathname);
  }
  if (about && !token) navigate();
  else if (savedToken()) signIn();
  else signOut("");
}

byId("sign-in").addEventListener("submit", (event) => {
  event.preventDefault();
  setToken(byId("token").value.trim());
  signIn();
});
byId("sign-out").addEventListener("click", () => signOut(""));
session.addEventListener("refused", () => about && signOut("The token is no longer valid. pgherd may have restarted."));

const root = document.documentElement;
root.dataset.theme = localStorage.getItem("pgherd-theme") ?? "";
byId("theme").addEventListener("click", () => {
  const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  root.dataset.theme = (root.dataset.theme || system) === "dark" ? "light" : "dark";
  localStorage.setItem("pgherd-theme", root.dataset.theme === system ? "" : root.dataset.theme);
});

addEventListener("outdated", refresh);
document.addEventListener("visibilitychange", refresh);
addEventListener("hashchange", followAddress);
followAddress();
