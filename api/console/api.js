// Requests to the pooler. The token is kept for this tab only, and sent in a header, never in a cookie.

const TOKEN_KEY = "pgherd-token";
const READ_TIMEOUT_MS = 5000;

export const session = new EventTarget();
export const setToken = (token) => sessionStorage.setItem(TOKEN_KEY, token);
export const savedToken = () => sessionStorage.getItem(TOKEN_KEY);

export class Refusal extends Error {
  constructor(status, body) {
    super(body.detail ?? `The pooler answered ${status}.`);
    this.status = status;
    this.problems = body.errors ?? [];
  }
}

export class NoAnswer extends Error {
  constructor(method) {
    const doubt = method === "GET" ? "" : " This may not have been carried out: look before you try again.";
    super(`pgherd did not answer. It may have stopped, or the network may be down.${doubt}`);
  }
}

export async function request(method, path, { query = {}, body, headers = {} } = {}) {
  const search = new URLSearchParams(Object.entries(query).filter(([, value]) => value !== "" && value != null));
  let response, data;
  try {
    response = await fetch(`${path.startsWith("/") ? "." : "v1/"}${path}?${search}`, {
      method,
      body: JSON.stringify(body),
      signal: method === "GET" ? AbortSignal.timeout(READ_TIMEOUT_MS) : null,
      headers: {
        Authorization: `Bearer ${savedToken()}`,
        ...(body && { "Content-Type": "application/merge-patch+json" }),
        ...headers,
      },
    });
    data = await response.json(); // whatever is not JSON has come from a proxy
  } catch {
    throw new NoAnswer(method);
  }
  if (response.status === 401) session.dispatchEvent(new Event("refused"));
  if (!response.ok) throw new Refusal(response.status, data);
  return { data, etag: response.headers.get("ETag"), total: Number(response.headers.get("X-Total-Count")) };
}

export const get = async (path, query) => (await request("GET", path, { query })).data;
export const post = async (path, query) => (await request("POST", path, { query })).data;
export const getPage = (path) => (query) => request("GET", path, { query });
