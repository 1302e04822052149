// Requests to the server, with this run's key.

/** The server's refusal. Its message names the cause. */
export class Refusal extends Error {
  /** @param {number} status @param {string} message */
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

/** Moves a key from the address into the tab's storage, where it survives a reload and stays out of sight. */
export function takeKey() {
  const key = /^#key=(\w+)/.exec(location.hash)?.[1];
  if (key) {
    sessionStorage.setItem("key", key);
    history.replaceState(null, "", "#/calls");
  }
}

/** @param {string} path @param {RequestInit} [init] @returns {Promise<unknown>} */
export async function request(path, init) {
  const headers = { "Glovebox-Console-Key": sessionStorage.getItem("key") ?? "" };
  const response = await fetch(`api/${path}`, { ...init, headers }).catch(() => {
    throw new Error("The console isn't answering. If it was stopped, run `glovebox console` and open the new address.");
  });
  if (!response.ok) throw new Refusal(response.status, (await response.text()).trim());
  return response.json();
}

/** @param {string} act @param {string} [target] */
export async function post(act, target) {
  try {
    await request(act, { method: "POST", body: JSON.stringify({ target }) });
  } finally {
    refresh();
  }
}

/** Asks for a pulse now, ahead of the next one. */
export function refresh() {
  dispatchEvent(new Event("refresh"));
}

/** @param {unknown} error */
export function messageOf(error) {
  const text = error instanceof Error ? error.message : String(error);
  return text.charAt(0).toUpperCase() + text.slice(1);
}
