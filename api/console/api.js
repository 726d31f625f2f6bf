// Requests to the pooler. The token is kept for this tab only, and sent in a header, never in a cookie.

const TOKEN_KEY = "pgherd-token";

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

export async function request(method, path, { query = {}, body, headers = {} } = {}) {
  const search = new URLSearchParams(Object.entries(query).filter(([, value]) => value !== ""));
  const response = await fetch(`v1/${path}?${search}`, {
    method,
    body: JSON.stringify(body),
    signal: method === "GET" ? AbortSignal.timeout(10000) : null,
    headers: {
      Authorization: `Bearer ${savedToken()}`,
      ...(body && { "Content-Type": "application/merge-patch+json" }),
      ...headers,
    },
  });
  const data = await response.json().catch(() => ({}));
  if (response.status === 401) session.dispatchEvent(new Event("refused"));
  if (!response.ok) throw new Refusal(response.status, data);
  return { data, etag: response.headers.get("ETag"), total: Number(response.headers.get("X-Total-Count")) };
}

export const get = async (path, query) => (await request("GET", path, { query })).data;
