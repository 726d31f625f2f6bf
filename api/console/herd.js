// The herd: a cell for each worker, coloured by state. Few workers get cards; many, a field of dots.

import { post } from "./api.js";
import { act } from "./dialogs.js";
import { byId, element, legendItem, update } from "./dom.js";
import { count, duration, plural } from "./format.js";

const STATES = ["serving", "spare", "full", "starting", "retiring"];
const MOST_CARDS = 16;
const FIELD_HEIGHT = 150;

const grid = byId("herd");
let workers = [];
let chosenPid = null;

// A spare worker that has clients can still take more, but should not look idle.
const look = (worker) => (worker.state === "spare" && worker.clients > 0 ? "serving" : worker.state);

const describe = (worker) =>
  `Worker ${worker.pid}: ${look(worker)}, ${plural(worker.clients, "client")}, ` +
  `${count(worker.clients_served)} served in ${duration(worker.age)}`;

function choose(worker) {
  chosenPid = worker?.pid ?? null;
  showHerd(workers);
}

export function showHerd(latest) {
  const acceptedBefore = new Map(workers.map((worker) => [worker.pid, worker.accepted]));
  const isNews = latest !== workers;
  workers = latest;
  const cards = workers.length <= MOST_CARDS;
  const pitch = Math.sqrt((grid.clientWidth * FIELD_HEIGHT) / Math.max(workers.length, 1));
  grid.className = cards ? "cards" : "dots";
  grid.style.setProperty("--pitch", `${Math.floor(Math.min(Math.max(pitch, 9), 36))}px`);

  while (grid.children.length > workers.length) grid.lastChild.remove();
  while (grid.children.length < workers.length) {
    grid.append(element("div", { role: "option", id: `worker-${grid.children.length}` }));
  }
  workers.forEach((worker, index) => {
    const cell = grid.children[index];
    const accepted = isNews ? worker.accepted > acceptedBefore.get(worker.pid) : cell.matches(".accepted");
    cell.className = `worker ${look(worker)}${accepted ? " accepted" : ""}`;
    cell.title = describe(worker);
    cell.setAttribute("aria-selected", worker.pid === chosenPid);
    if (!cards) return cell.replaceChildren();
    update(cell, element("b", {}, plural(worker.clients, "client")), `pid ${worker.pid} · ${look(worker)}`);
  });

  const tally = STATES.map((state) => [state, workers.filter((worker) => look(worker) === state).length]);
  update(
    byId("herd-legend"),
    tally.filter(([, total]) => total).map(([state, total]) => legendItem(state, state, element("b", {}, count(total)))),
    legendItem("accepted", "just accepted"),
  );
  const position = workers.findIndex((worker) => worker.pid === chosenPid);
  grid.setAttribute("aria-activedescendant", position < 0 ? "" : `worker-${position}`);
  byId("worker-detail").textContent = position < 0 ? "" : describe(workers[position]);
  byId("retire").hidden = position < 0;
}

grid.addEventListener("click", (event) => {
  choose(workers[[...grid.children].indexOf(event.target.closest(".worker"))]);
});

grid.addEventListener("keydown", (event) => {
  const perRow = [...grid.children].filter((cell) => cell.offsetTop === grid.firstChild.offsetTop).length;
  const step = { ArrowLeft: -1, ArrowRight: 1, ArrowUp: -perRow, ArrowDown: perRow }[event.key];
  if (event.key === "Escape") choose(null);
  if (!step) return;
  event.preventDefault();
  const position = workers.findIndex((worker) => worker.pid === chosenPid);
  choose(position < 0 ? workers[0] : (workers[position + step] ?? workers[position]));
});

byId("retire").addEventListener("click", () => {
  const pid = chosenPid;
  act(`retire ${pid}`, async () => {
    await post(`workers/${pid}/retire`);
    return `Worker ${pid} is retiring.`;
  });
});
