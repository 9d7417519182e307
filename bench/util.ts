import assert from 'node:assert';
import { setTimeout as sleep } from 'node:timers/promises';

const RELATIVE_TOLERANCE = 1e-9;
const WAIT_TIMEOUT_MS = 600_000;

export function assertClose(actual: number, expected: number): void {
  const isClose = Math.abs(actual - expected) <= RELATIVE_TOLERANCE * Math.abs(expected);
  assert(isClose, `Expected ${expected} within a relative tolerance of ${RELATIVE_TOLERANCE}, but got ${actual}`);
}

export async function fetchJson(url: string): Promise<any> {
  const response = await fetch(url);
  if (!response.ok) throw new Error(`GET ${url} returned status ${response.status}: ${await response.text()}`);
  return response.json();
}

/** Polls `condition` until it is true. `description` names the condition in the timeout error. */
export async function waitUntil(
  description: string,
  condition: () => Promise<boolean>,
  { pollIntervalMs = 500 } = {},
): Promise<void> {
  const deadline = Date.now() + WAIT_TIMEOUT_MS;
  while (!(await condition())) {
    assert(Date.now() < deadline, `Timed out after ${WAIT_TIMEOUT_MS} ms waiting until ${description}`);
    await sleep(pollIntervalMs);
  }
}

/** Maps `items` one at a time, so that the operations do not compete for the CPU. */
export async function mapSequentially<Item, Result>(
  items: Item[],
  operation: (item: Item) => Promise<Result>,
): Promise<Result[]> {
  const results = [];
  for (const item of items) results.push(await operation(item));
  return results;
}
