// Talking to the portal's server.

import { address } from "./dom.js";

export class Refusal extends Error {
  /**
   * @param {number} status 0 if there was no answer.
   * @param {string} message
   */
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

export const UNREACHABLE = "The portal does not answer.";

/** Half of the session's secret. Unlike a cookie, no other port of this host gets it. */
export const key = {
  get: () => localStorage.getItem("key") ?? "",
  /** @param {string} value */
  set: (value) => localStorage.setItem("key", value),
};

/**
 * @param {string} path
 * @param {RequestInit} init
 */
export async function request(path, init = {}) {
  const response = await fetch(`/api/${path}`, { ...init, headers: { "x-portal-key": key.get() } }).catch(() => {
    dispatchEvent(new CustomEvent("portal-stale", { detail: null }));
    throw new Refusal(0, UNREACHABLE);
  });
  const stale = new URLSearchParams(`stale=${response.headers.get("x-stale") ?? ""}`).get("stale");
  if (stale) dispatchEvent(new CustomEvent("portal-stale", { detail: JSON.parse(stale) }));
  if (response.ok) return response;
  if (response.status === 401) dispatchEvent(new CustomEvent("portal-stranger"));
  const said = await response.json().catch(() => ({ error: `The server answered ${response.status}.` }));
  throw new Refusal(response.status, said.error);
}

/** @param {string} path */
export const get = async (path) => (await request(path)).json();

/**
 * @param {string} path
 * @param {unknown} body
 */
export const post = async (path, body = null) =>
  (await request(path, { method: "POST", body: JSON.stringify(body) })).json();

/**
 * An address that works once, for where the browser can't send the key.
 * @param {string} path
 * @param {Record<string, string>} values
 */
export const ticketed = async (path, values = {}) => address(path, { ...values, ticket: await post("ticket") });

/** @param {number} seconds */
export const pause = (seconds) => new Promise((resolve) => setTimeout(resolve, seconds * 1000));

/**
 * Runs `work` now, and then again while the page is open and in view, until it gives `true`.
 * @param {Page} page
 * @param {number} seconds
 * @param {() => Promise<unknown>} work
 * @param {(error: Refusal) => void} failed
 * @returns {() => Promise<unknown>} Runs it once more, at once.
 */
export function keep(page, seconds, work, failed = () => {}) {
  const once = () => work().catch(failed);
  (async () => {
    while (!page.signal.aborted && (await once()) !== true) {
      await pause(seconds);
      while (document.hidden && !page.signal.aborted) await pause(0.5);
    }
  })();
  return once;
}

/** How long a submission waits for Slurm's word, and how often in a row the portal itself may fail. */
const [PATIENCE_MS, MOST_FAILURES] = [600_000, 10];

/**
 * Submits a job, and keeps asking until Slurm has said whether it took it. Asking again never makes a second job.
 * @param {Page} page
 * @param {object} submission
 * @param {(why: string) => void} waiting
 * @returns {Promise<number | undefined>} Its id, unless the user has left.
 */
export async function submit(page, submission, waiting) {
  const [once, deadline] = [crypto.randomUUID(), Date.now() + PATIENCE_MS];
  let failures = 0;
  while (!page.signal.aborted) {
    const outcome = await post("jobs", { ...submission, once }).catch((error) => {
      if (error.status === 0 || error.status >= 500) return { unknown: error.message, failed: true };
      throw error;
    });
    if (outcome.job) return outcome.job;
    failures = outcome.failed ? failures + 1 : 0;
    if (failures >= MOST_FAILURES || Date.now() > deadline) {
      throw new Error(`Slurm may or may not have the job (${outcome.unknown}). Check Jobs before you try again.`);
    }
    waiting(
      `Slurm has not yet said whether it took the job (${outcome.unknown}). Don't submit it again: this page keeps asking.`,
    );
    await pause(3);
  }
}
