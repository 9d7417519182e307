import { afterEach, beforeEach, describe, expect, it, vi } from 'vitest';
import { GroupCommit } from '../../../collector/store/engine/group-commit';

const WRITE_MS = 100;
const LINGER_MS = 1000;

beforeEach(() => {
  vi.useFakeTimers({ now: 0 });
});
afterEach(() => {
  vi.useRealTimers();
});

/** Each write takes WRITE_MS, and fails if its batch contains the item `invalid`. */
function createGroupCommit(getLingerMs?: (items: string[]) => number) {
  const writes: Array<{ startMs: number; items: string[] }> = [];
  const groupCommit = new GroupCommit<string>(async (items) => {
    writes.push({ startMs: Date.now(), items: [...items] });
    await new Promise((resolve) => setTimeout(resolve, WRITE_MS));
    if (items.includes('invalid')) throw new Error('write failed');
  }, getLingerMs);
  /** Resolves to the time at which the item was committed. */
  const submitItem = (item: string) => groupCommit.submit(item).then(() => Date.now());
  const submitItems = (count: number) => Array.from({ length: count }, (_, index) => submitItem(`item-${index}`));
  const getStartTimes = () => writes.map(({ startMs }) => startMs);
  return { groupCommit, writes, submitItem, submitItems, getStartTimes };
}

describe('batching', () => {
  it('commits items submitted in the same tick with one write, in order', async () => {
    const { writes, submitItem } = createGroupCommit();
    const commitTimes = Promise.all(['a', 'b', 'c'].map(submitItem));
    await vi.runAllTimersAsync();
    expect(writes).toEqual([{ startMs: 0, items: ['a', 'b', 'c'] }]);
    expect(await commitTimes).toEqual([100, 100, 100]);
  });

  it('commits items submitted during a write with the next write', async () => {
    const { writes, submitItem } = createGroupCommit();
    const commitTimes = [];
    for (const item of ['a', 'b', 'c']) {
      commitTimes.push(submitItem(item));
      await vi.advanceTimersByTimeAsync(30);
    }
    await vi.runAllTimersAsync();
    expect(writes).toEqual([
      { startMs: 0, items: ['a'] },
      { startMs: 100, items: ['b', 'c'] },
    ]);
    expect(await Promise.all(commitTimes)).toEqual([100, 200, 200]);
  });

  it('rejects every item of a failed write, and still runs the next write', async () => {
    const { submitItem } = createGroupCommit(() => LINGER_MS);
    const failedResults = Promise.allSettled([submitItem('a'), submitItem('invalid')]);
    await vi.advanceTimersByTimeAsync(50);
    const nextCommitTime = submitItem('b');
    await vi.runAllTimersAsync();
    const rejection = { status: 'rejected', reason: new Error('write failed') };
    expect(await failedResults).toEqual([rejection, rejection]);
    expect(await nextCommitTime).toBe(1200);
  });
});

describe('linger', () => {
  it.each([
    { itemCount: 1, expectedStartMs: 100 },
    { itemCount: 2, expectedStartMs: 700 },
    { itemCount: 3, expectedStartMs: 1000 },
  ])('starts at $expectedStartMs ms after a batch of size $itemCount', async ({ itemCount, expectedStartMs }) => {
    const { submitItems, getStartTimes } = createGroupCommit((items) => 300 * items.length);
    submitItems(itemCount);
    await vi.advanceTimersByTimeAsync(50);
    submitItems(1);
    await vi.runAllTimersAsync();
    expect(getStartTimes()).toEqual([0, expectedStartMs]);
  });

  it('ends when the 128th item is submitted', async () => {
    const { writes, submitItems, getStartTimes } = createGroupCommit(() => LINGER_MS);
    submitItems(2);
    await vi.advanceTimersByTimeAsync(200);
    submitItems(127);
    await vi.advanceTimersByTimeAsync(200);
    submitItems(1);
    await vi.runAllTimersAsync();
    expect(getStartTimes()).toEqual([0, 400]);
    expect(writes[1]!.items).toHaveLength(128);
  });

  it.each([
    { pendingCount: 127, expectedStartMs: 1100 },
    { pendingCount: 128, expectedStartMs: 100 },
  ])('starts at $expectedStartMs ms with $pendingCount items pending', async ({ pendingCount, expectedStartMs }) => {
    const { submitItems, getStartTimes } = createGroupCommit(() => LINGER_MS);
    submitItems(2);
    await vi.advanceTimersByTimeAsync(50);
    submitItems(pendingCount);
    await vi.runAllTimersAsync();
    expect(getStartTimes()).toEqual([0, expectedStartMs]);
  });
});

describe('close', () => {
  it.each([
    { phase: 'a write', closeMs: 50, expectedEndMs: 200 },
    { phase: 'the linger', closeMs: 300, expectedEndMs: 400 },
  ])('during $phase commits pending items without lingering', async ({ closeMs, expectedEndMs }) => {
    const { groupCommit, submitItems } = createGroupCommit(() => LINGER_MS);
    submitItems(2);
    await vi.advanceTimersByTimeAsync(closeMs);
    const commitTimes = Promise.all(submitItems(2));
    const closeTime = groupCommit.close().then(() => Date.now());
    await vi.advanceTimersByTimeAsync(200);
    expect(vi.getTimerCount()).toBe(0);
    expect(await commitTimes).toEqual([expectedEndMs, expectedEndMs]);
    expect(await closeTime).toBe(expectedEndMs);
  });
});
