// What an operator can do from several pages. Each action that can hurt first names its target.

import { get, post } from "./api.js";
import { act, ask, facts, paragraph, toast } from "./dialogs.js";
import { element, sql } from "./dom.js";
import { duration, origin, words } from "./format.js";

const scopeOf = (database) => (database == null ? "all databases" : database);

export async function pause(database) {
  const content = paragraph("Open transactions finish, and new ones wait until you resume.");
  if (!(await ask({ title: `Pause ${scopeOf(database)}?`, verb: "Pause", content }))) return;
  await act(`pause ${database}`, async () => {
    toast("Waiting for open transactions to end…");
    try {
      await post("pause", { database });
    } catch (error) {
      if (error.message.includes("ended by a resume")) return null;
      throw error;
    }
    return `Paused ${scopeOf(database)}.`;
  });
}

export const resume = (database) => act(`resume ${database}`, async () => {
  await post("resume", { database });
  return `Resumed ${scopeOf(database)}.`;
});

export async function reconnect(database) {
  const content = paragraph("Each server connection is closed as soon as no client holds it. Clients notice nothing.");
  if (!(await ask({ title: `Reconnect ${database}?`, verb: "Reconnect", content }))) return;
  await act(`reconnect ${database}`, async () => {
    await post("reconnect", { database });
    return `The server connections of ${database} are being replaced.`;
  });
}

export async function disable(application) {
  const disconnect = element("input", { type: "checkbox" });
  const content = [
    paragraph("Its new clients are refused until you enable it.", application.includes("*") && " A * stands for any text."),
    element("label", { class: "inline" }, disconnect, "Also disconnect the clients that it has"),
  ];
  if (!(await ask({ title: `Disable ${application}?`, verb: "Disable", content }))) return;
  await act(`disable ${application}`, async () => {
    await post("disable", { application, disconnect: disconnect.checked });
    return `Disabled ${application}.`;
  });
}

export const enable = ({ kind, name }) => act(`enable ${kind} ${name}`, async () => {
  await post("enable", { [kind]: name });
  return `Enabled ${name}.`;
});

export const identify = (client) => [
  ["Application", client.application_name],
  ["Logged in", `${client.user}@${client.database}, from ${origin(client)}`],
  ["State", `${words(client.state)} for ${duration(client.state_for)}`],
  ["Statement", sql(client.query)],
];

// `step` is given the client as it is now.
const withClient = (id, step) => act(`client ${id}`, async () => {
  try {
    return await step(await get(`clients/${id}`));
  } catch (error) {
    if (error.status === 404) return "That client has left already.";
    throw error;
  }
});

export const isRunning = (client) => ["active", "waiting"].includes(client.state);

export const cancel = (id) => withClient(id, async (client) => {
  const ended = "That statement has ended, so nothing was cancelled.";
  if (!isRunning(client)) return ended;
  if (!(await ask({ title: "Cancel this statement?", verb: "Cancel it", content: facts(...identify(client)) }))) return null;
  const now = await get(`clients/${id}`);
  if (!isRunning(now) || now.query !== client.query || now.query_age < client.query_age) return ended;
  await post(`clients/${id}/cancel`);
  return "Asked to cancel the statement.";
});

export const disconnect = (id) => withClient(id, async (client) => {
  const content = [facts(...identify(client)), paragraph("An open transaction is rolled back.")];
  if (!(await ask({ title: "Disconnect this client?", verb: "Disconnect", content }))) return null;
  await post(`clients/${id}/disconnect`);
  return "Disconnected the client.";
});
