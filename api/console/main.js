// Signing in, choosing a page, and the refresh once a second.

import { get, request, savedToken, session, setToken } from "./api.js";
import * as clients from "./clients.js";
import { act, byId } from "./dom.js";
import { duration } from "./format.js";
import * as overview from "./overview.js";
import * as settings from "./settings.js";

const REFRESH_MS = 1000;
const PAGES = { overview, clients, settings };

let about = null;
let page = "overview";
let isPaused = false;
let timer;

function showHealth(text, tone) {
  const health = byId("health");
  if (health.textContent !== text) Object.assign(health, { textContent: text, className: `pill ${tone}` });
}

async function refresh() {
  clearTimeout(timer);
  if (!about) return;
  try {
    const stats = await get("stats");
    overview.record(stats);
    isPaused = stats.paused.length + stats.resumed.length > 0;
    byId("pause").textContent = isPaused ? "Resume" : "Pause";
    byId("about").textContent =
      `${about.version} · up ${duration(Math.ceil(stats.uptime))}${about.may_write ? "" : " · read-only"}`;
    if (!document.hidden) await PAGES[page].refresh(stats);
    if (stats.resumed.length > 0) showHealth(`Paused, but for ${stats.resumed.join(", ")}`, "warn");
    else if (isPaused) showHealth(stats.paused.includes("*") ? "Paused" : `Paused: ${stats.paused.join(", ")}`, "warn");
    else showHealth("Live", "good");
  } catch (error) {
    showHealth("No answer", "bad");
    console.warn(error);
  }
  clearTimeout(timer);
  timer = setTimeout(refresh, REFRESH_MS);
}

async function navigate() {
  const [name, subject] = location.hash.slice(1).split("/");
  page = Object.hasOwn(PAGES, name) ? name : "overview";
  for (const other of Object.keys(PAGES)) {
    byId(`${other}-page`).hidden = other !== page;
    document.querySelector(`nav a[href="#${other}"]`).ariaCurrent = other === page ? "page" : null;
  }
  await refresh();
  if (page === "settings" && subject) settings.reveal(decodeURIComponent(subject));
}

function signOut(reason) {
  about = null;
  setToken("");
  byId("console").hidden = true;
  byId("sign-in").hidden = false;
  byId("sign-in-error").textContent = reason;
  byId("token").focus();
}

async function signIn() {
  try {
    about = await get("about");
    const schema = await get("config/schema");
    settings.start(schema, about);
    overview.offerStrategies(settings.choicesOf("accept", "strategy"));
  } catch (error) {
    return signOut(error.status === 401 ? "That is not this pooler's token." : error.message);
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
session.addEventListener("refused", () => about && signOut("The token is no longer valid."));

byId("pause").addEventListener("click", () => {
  if (isPaused) return act(() => request("POST", "resume"), "Resumed.");
  if (!confirm("Hold all new transactions until you resume?")) return;
  act(() => request("POST", "pause"), "Paused. No server connection is open.");
});

const root = document.documentElement;
root.dataset.theme = localStorage.getItem("pgherd-theme") ?? "";
byId("theme").addEventListener("click", () => {
  const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  root.dataset.theme = (root.dataset.theme || system) === "dark" ? "light" : "dark";
  localStorage.setItem("pgherd-theme", root.dataset.theme === system ? "" : root.dataset.theme);
});

addEventListener("hashchange", followAddress);
followAddress();
