// The workers page: the herd, and how it accepts connections.

import { get, request } from "./api.js";
import { act } from "./dialogs.js";
import { byId, element, update } from "./dom.js";
import { rate } from "./format.js";
import { showHerd } from "./herd.js";
import { Past } from "./past.js";

const past = new Past(byId("accepting"), [
  { title: "Connections per second", least: 4, series: [{ key: "connections_per_second", label: "accepted", tone: "first" }] },
  { title: "Wake-ups per accept", least: 2, series: [{ key: "wakeups_per_connection", label: "wake-ups", tone: "third" }] },
  { title: "Listen queue", least: 4, series: [{ key: "queued", label: "to be accepted", tone: "second" }] },
].map((chart) => ({ ...chart, format: rate })));

const choice = byId("strategy");
let inForce = null;

export function offerStrategies(names) {
  choice.replaceChildren(...names.map((name) => element("option", {}, name)));
  inForce = null;
}

function showStrategy({ strategy, effective }) {
  if (![...choice.options].some((option) => option.value === strategy)) choice.append(element("option", {}, strategy));
  if (inForce == null || choice.value === inForce) choice.value = strategy;
  inForce = strategy;
  update(byId("strategy-in-use"), `Accepting by ${strategy}`, effective !== strategy && ` (${effective})`);
  offerSwitch();
}

// Choosing applies nothing, since the arrow keys choose each in turn.
const offerSwitch = () => (byId("switch-strategy").disabled = choice.value === inForce);
choice.onchange = offerSwitch;

byId("strategy-form").onsubmit = (event) => {
  event.preventDefault();
  const strategy = choice.value;
  act("strategy", async () => {
    await request("PATCH", "config", { body: { accept: { strategy } } });
    return `Accepting by ${strategy}.`;
  });
};

export async function refresh({ stats }) {
  showStrategy(stats.accept);
  const [workers] = await Promise.all([get("workers", { limit: 5000 }), past.refresh()]);
  showHerd(workers);
}
