import { mkdtempSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { afterEach, beforeEach, describe, expect, it, vi } from 'vitest';
import type { Call } from '../../../instrumentation/call';
import { Journal, type JournalEntry } from '../../../instrumentation/export/journal';
import { ExportQueue, type ExportResult, type ExportTransport } from '../../../instrumentation/export/queue';

// Warnings are written directly to file descriptor 2. Suppress them in the test output.
vi.mock('node:fs', async (importOriginal) => {
  const fs = await importOriginal<typeof import('node:fs')>();
  return { ...fs, writeSync: (fd: number, text: string) => (fd === 2 ? text.length : fs.writeSync(fd, text)) };
});

const DESTINATION = 'test-destination';
const RESOURCE = { 'service.name': 'test' };
const ACCEPTED: ExportResult = { outcome: 'accepted' };
const ACCEPTED_BY_DEMO: ExportResult = { outcome: 'accepted', isDemo: true };
const UNAVAILABLE: ExportResult = { outcome: 'failed', reason: 'unavailable' };
const TOO_LARGE: ExportResult = { outcome: 'too-large', reason: 'payload too large' };
const INVALID: ExportResult = { outcome: 'invalid', reason: 'malformed OTLP request' };

let stateDirectory: string;
let journals: Journal[];

beforeEach(() => {
  stateDirectory = mkdtempSync(join(tmpdir(), 'export-queue-test-'));
  journals = [];
  vi.stubEnv('ADVISORSCOPE_STATE', stateDirectory);
  vi.useFakeTimers({ now: Date.UTC(2020, 0, 1, 12) });
});

afterEach(() => {
  for (const journal of journals) journal.close();
  vi.useRealTimers();
  vi.unstubAllEnvs();
  rmSync(stateDirectory, { recursive: true, force: true });
});

function createJournal() {
  const journal = new Journal(DESTINATION);
  journals.push(journal);
  return journal;
}

function createCall(id: string): Call {
  return {
    response: { id, model: 'claude-sonnet-5', status: 'complete', steps: [] },
    source: 'sdk',
    startTime: 1,
    endTime: 2,
  };
}

const createIds = (count: number) => Array.from({ length: count }, (_, index) => `call-${index}`);
const getCallIds = (entries: JournalEntry[]) => entries.flatMap((entry) => entry.call?.response.id ?? []);

/** The IDs of all calls on disk, including those in open logs. */
function readJournalIds() {
  const reader = createJournal();
  return getCallIds(reader.readSegments(reader.listPendingSegments(true), Infinity).entries);
}

/** Leaves a sealed segment, as a process with another ID does when it exits. */
function writeOtherProcessBacklog(id: string) {
  const pidSpy = vi.spyOn(process, 'pid', 'get').mockReturnValue(process.pid + 1);
  const journal = createJournal();
  pidSpy.mockRestore();
  journal.writeEntry(id, { resource: RESOURCE, call: createCall(id) });
  journal.close();
}

/** The fake transport returns `respond(callIds, requestIndex)`, which a test may replace. */
function createQueue(respond: (ids: string[], index: number) => ExportResult | Promise<ExportResult> = () => ACCEPTED) {
  const startMs = Date.now();
  const requests: Array<{ timeMs: number; entries: JournalEntry[] }> = [];
  const acceptedEntries: JournalEntry[] = [];
  const server = { respond };
  const transport: ExportTransport = {
    name: 'the test collector',
    getShutdownTimeoutMs: () => 2000,
    async send(entries) {
      requests.push({ timeMs: Date.now() - startMs, entries });
      const result = await server.respond(getCallIds(entries), requests.length - 1);
      if (result.outcome === ACCEPTED.outcome) acceptedEntries.push(...entries);
      return result;
    },
  };
  const queue = new ExportQueue(transport, createJournal());
  const sink = queue.createSink(RESOURCE);
  return {
    queue,
    sink,
    server,
    addCalls: (...ids: string[]) => ids.forEach((id) => sink.addCall(createCall(id))),
    getBatches: () => requests.map(({ entries }) => getCallIds(entries)),
    getBatchSizes: () => requests.map(({ entries }) => entries.length),
    getRequestTimes: () => requests.map(({ timeMs }) => timeMs),
    getAcceptedIds: () => getCallIds(acceptedEntries),
    /** The `advisorscope.notice.count` of each accepted drop report. */
    getDropCounts: () =>
      acceptedEntries.flatMap(({ span }) =>
        span ? [span.attributes[span.attributes.indexOf('advisorscope.notice.count') + 1]] : [],
      ),
  };
}

const acceptAfter = (delayMs: number) => () =>
  new Promise<ExportResult>((resolve) => setTimeout(() => resolve(ACCEPTED), delayMs));

describe('batching', () => {
  it('sends the first calls at once, and later calls 250 ms after the previous export', async () => {
    const { addCalls, getBatches, getRequestTimes } = createQueue();
    addCalls('a', 'b');
    await vi.advanceTimersByTimeAsync(100);
    addCalls('c');
    await vi.advanceTimersByTimeAsync(100);
    addCalls('d');
    await vi.advanceTimersByTimeAsync(800);
    addCalls('e');
    await vi.advanceTimersByTimeAsync(60_000);
    expect(getBatches()).toEqual([['a', 'b'], ['c', 'd'], ['e']]);
    expect(getRequestTimes()).toEqual([0, 250, 1000]);
  });

  it('sends full batches of 256 without delay, and delays the remainder', async () => {
    const { addCalls, getBatchSizes, getRequestTimes, getAcceptedIds } = createQueue();
    addCalls('first');
    await vi.advanceTimersByTimeAsync(10);
    addCalls(...createIds(515));
    await vi.advanceTimersByTimeAsync(1000);
    expect(getBatchSizes()).toEqual([1, 256, 256, 3]);
    expect(getRequestTimes()).toEqual([0, 10, 10, 260]);
    expect(getAcceptedIds()).toEqual(['first', ...createIds(515)]);
  });

  it('has one request in flight, and keeps each call in the journal until it is acknowledged', async () => {
    const { queue, addCalls, getBatches } = createQueue(acceptAfter(1000));
    addCalls('a');
    await vi.advanceTimersByTimeAsync(500);
    addCalls('b');
    await vi.advanceTimersByTimeAsync(499);
    expect(getBatches()).toEqual([['a']]);
    expect(readJournalIds()).toEqual(['a', 'b']);
    await vi.advanceTimersByTimeAsync(1);
    expect(readJournalIds()).toEqual(['b']);
    expect(queue.pendingCount).toBe(1);
  });

  it('journals an in-progress call without sending it, and replaces it on completion', async () => {
    const { sink, getBatches } = createQueue();
    sink.checkpointCall!(createCall('partial'), 'key');
    await vi.advanceTimersByTimeAsync(1000);
    expect(readJournalIds()).toEqual(['partial']);
    sink.addCall(createCall('final'), 'key');
    await vi.advanceTimersByTimeAsync(1000);
    expect(getBatches()).toEqual([['final']]);
    expect(readJournalIds()).toEqual([]);
  });

  it("marks a request as overdue from the transport's timeout until its response", async () => {
    const { queue, addCalls } = createQueue(acceptAfter(3000));
    addCalls('a');
    await vi.advanceTimersByTimeAsync(1999);
    expect(queue.hasTimedOut).toBe(false);
    await vi.advanceTimersByTimeAsync(1);
    expect(queue.hasTimedOut).toBe(true);
    await vi.advanceTimersByTimeAsync(1000);
    expect(queue.hasTimedOut).toBe(false);
  });
});

describe('retries', () => {
  it('doubles the backoff from 250 ms up to 5 s, even when full batches are added', async () => {
    const { queue, addCalls, getRequestTimes } = createQueue(() => UNAVAILABLE);
    addCalls('a');
    await vi.advanceTimersByTimeAsync(1000);
    addCalls(...createIds(256));
    await vi.advanceTimersByTimeAsync(17_000);
    expect(getRequestTimes()).toEqual([0, 250, 750, 1750, 3750, 7750, 12_750, 17_750]);
    expect(queue.lastError).toBe('unavailable');
    expect(queue.pendingCount).toBe(257);
  });

  it('resets the backoff and the error after a success', async () => {
    const { queue, addCalls, getRequestTimes } = createQueue((_, index) => (index % 3 === 2 ? ACCEPTED : UNAVAILABLE));
    addCalls('a');
    await vi.advanceTimersByTimeAsync(2000);
    expect(queue.lastError).toBeUndefined();
    addCalls('b');
    await vi.advanceTimersByTimeAsync(10_000);
    expect(getRequestTimes()).toEqual([0, 250, 750, 2000, 2250, 2750]);
  });

  it.each([
    { delayMs: 10, expectedMs: 250 },
    { delayMs: 20_000, expectedMs: 20_000 },
    { delayMs: 3_600_000, expectedMs: 600_000 },
  ])('retries after $expectedMs ms for a Retry-After of $delayMs ms', async ({ delayMs, expectedMs }) => {
    const throttled: ExportResult = { outcome: 'failed', reason: 'throttled', retryAfterMs: delayMs };
    const { addCalls, getRequestTimes } = createQueue((_, index) => (index === 0 ? throttled : ACCEPTED));
    addCalls('a');
    await vi.advanceTimersByTimeAsync(700_000);
    expect(getRequestTimes()).toEqual([0, expectedMs]);
  });

  it('retries after 5 s when the transport throws', async () => {
    const { addCalls, getRequestTimes, getAcceptedIds } = createQueue((_, index) =>
      index === 0 ? Promise.reject(new Error('transport error')) : ACCEPTED,
    );
    addCalls('a');
    await vi.advanceTimersByTimeAsync(20_000);
    expect(getRequestTimes()).toEqual([0, 5000]);
    expect(getAcceptedIds()).toEqual(['a']);
  });
});

describe('rejected batches', () => {
  it('halves a batch that is too large (413) until each part is accepted', async () => {
    const { addCalls, getBatches, getDropCounts } = createQueue((ids) => (ids.length > 2 ? TOO_LARGE : ACCEPTED));
    addCalls(...'abcde');
    await vi.advanceTimersByTimeAsync(1000);
    expect(getBatches().map((ids) => ids.join(''))).toEqual(['abcde', 'abc', 'ab', 'c', 'de']);
    expect(getDropCounts()).toEqual([]);
  });

  it('drops and reports only the call that is too large by itself', async () => {
    const { addCalls, getAcceptedIds, getDropCounts } = createQueue((ids) =>
      ids.includes('b') ? TOO_LARGE : ACCEPTED,
    );
    addCalls(...'abcd');
    await vi.advanceTimersByTimeAsync(1000);
    expect(getAcceptedIds()).toEqual(['a', 'c', 'd']);
    expect(getDropCounts()).toEqual([1]);
    expect(readJournalIds()).toEqual([]);
  });

  it.each([1, 2])('loses no call when half %i of a split batch fails', async (failedIndex) => {
    const { addCalls, getAcceptedIds } = createQueue((ids, index) => {
      if (index === failedIndex) return UNAVAILABLE;
      return ids.length > 2 ? TOO_LARGE : ACCEPTED;
    });
    addCalls(...'abcd');
    await vi.advanceTimersByTimeAsync(1000);
    expect(new Set(getAcceptedIds())).toEqual(new Set('abcd'));
  });

  it('drops calls that the collector rejects as invalid (400), and reports a cumulative count', async () => {
    const { queue, addCalls, getDropCounts } = createQueue((ids) => (ids.length > 0 ? INVALID : ACCEPTED));
    addCalls('a', 'b');
    await vi.advanceTimersByTimeAsync(1000);
    addCalls('c');
    await vi.advanceTimersByTimeAsync(1000);
    expect(getDropCounts()).toEqual([2, 3]);
    expect(queue.pendingCount).toBe(0);
    expect(readJournalIds()).toEqual([]);
  });

  it('replaces an unsent drop report with the next one of the same day', async () => {
    const { addCalls, getDropCounts } = createQueue((ids) => (ids.length > 0 ? TOO_LARGE : ACCEPTED));
    addCalls(...'abc');
    await vi.advanceTimersByTimeAsync(1000);
    expect(getDropCounts()).toEqual([3]);
  });

  it('creates no further report when a drop report is rejected', async () => {
    const { addCalls, getBatches } = createQueue(() => INVALID);
    addCalls('a');
    await vi.advanceTimersByTimeAsync(60_000);
    expect(getBatches()).toEqual([['a'], []]);
  });
});

describe('spill to disk', () => {
  it('seals the third batch during an outage, and sends every call once afterwards', async () => {
    const { queue, server, addCalls, getAcceptedIds } = createQueue(() => UNAVAILABLE);
    const ids = createIds(769);
    const reader = createJournal();
    addCalls(...ids.slice(0, 767));
    await vi.advanceTimersByTimeAsync(100);
    expect(reader.listPendingSegments()).toEqual([]);
    addCalls(...ids.slice(767));
    expect(getCallIds(reader.readSegments(reader.listPendingSegments(), Infinity).entries)).toEqual(
      ids.slice(512, 768),
    );
    expect(queue.pendingCount).toBe(769);
    const pendingIds = [...queue.listPendingBatches()].flatMap((backlog) => getCallIds(backlog.entries));
    expect(pendingIds.toSorted()).toEqual(ids.toSorted());

    server.respond = () => ACCEPTED;
    await vi.advanceTimersByTimeAsync(1000);
    expect(getAcceptedIds().toSorted()).toEqual(ids.toSorted());
    expect(queue.pendingCount).toBe(0);
    expect(readJournalIds()).toEqual([]);
  });

  it('keeps calls in memory when the journal is not writable', async () => {
    const blockingFile = join(stateDirectory, 'file');
    writeFileSync(blockingFile, '');
    vi.stubEnv('ADVISORSCOPE_STATE', blockingFile);
    const { queue, addCalls, getAcceptedIds } = createQueue();
    addCalls(...createIds(800));
    await queue.flush();
    expect(getAcceptedIds()).toEqual(createIds(800));
  });
});

describe('backlog of other processes', () => {
  it('is sent after an empty probe request, and then deleted', async () => {
    writeOtherProcessBacklog('other');
    const { queue, getBatches } = createQueue();
    queue.sendBacklog();
    await vi.advanceTimersByTimeAsync(0);
    expect(getBatches()).toEqual([[], ['other']]);
    expect(readJournalIds()).toEqual([]);
  });

  it('stays on disk while its export fails, and is retried', async () => {
    writeOtherProcessBacklog('other');
    const { queue, server, getAcceptedIds } = createQueue((ids) => (ids.length > 0 ? UNAVAILABLE : ACCEPTED));
    queue.sendBacklog();
    await vi.advanceTimersByTimeAsync(100);
    expect(readJournalIds()).toEqual(['other']);
    server.respond = () => ACCEPTED;
    await vi.advanceTimersByTimeAsync(1000);
    expect(getAcceptedIds()).toEqual(['other']);
  });

  it('is checked at most once in 30 s', async () => {
    const { addCalls, getAcceptedIds } = createQueue();
    addCalls('a');
    await vi.advanceTimersByTimeAsync(29_000);
    writeOtherProcessBacklog('other');
    addCalls('b');
    await vi.advanceTimersByTimeAsync(1000);
    addCalls('c');
    await vi.advanceTimersByTimeAsync(0);
    expect(getAcceptedIds()).toEqual(['a', 'b', 'c', 'other']);
  });

  it('is not sent to the demo, which still receives the spilled calls of this process', async () => {
    writeOtherProcessBacklog('other');
    const { queue, addCalls, getAcceptedIds } = createQueue(() => ACCEPTED_BY_DEMO);
    addCalls(...createIds(768));
    await queue.flush();
    expect(getAcceptedIds()).toEqual(createIds(768));
    expect(readJournalIds()).toEqual(['other']);
  });
});

describe('flush and close', () => {
  it('flush sends partial batches without the batching delay', async () => {
    const { queue, addCalls, getBatchSizes, getRequestTimes } = createQueue();
    addCalls(...createIds(260));
    await queue.flush();
    expect(getBatchSizes()).toEqual([256, 4]);
    expect(getRequestTimes()).toEqual([0, 0]);
  });

  it('flush sends no request and leaves no timer when nothing is pending', async () => {
    const { queue, getBatches } = createQueue();
    await queue.flush();
    expect(getBatches()).toEqual([]);
    expect(vi.getTimerCount()).toBe(0);
  });

  it('flush checks for a backlog if the last check is more than 1 s old', async () => {
    const { queue, addCalls, getAcceptedIds } = createQueue();
    addCalls('a');
    await vi.advanceTimersByTimeAsync(1000);
    writeOtherProcessBacklog('other');
    await queue.flush();
    expect(getAcceptedIds()).toEqual(['a']);
    await vi.advanceTimersByTimeAsync(1);
    await queue.flush();
    expect(getAcceptedIds()).toEqual(['a', 'other']);
  });

  it('flush makes one attempt during a backoff, and resolves when it fails', async () => {
    const { queue, addCalls, getRequestTimes } = createQueue(() => UNAVAILABLE);
    addCalls('a');
    await vi.advanceTimersByTimeAsync(100);
    await queue.flush();
    expect(getRequestTimes()).toEqual([0, 100]);
    expect(queue.pendingCount).toBe(1);
  });

  it('close stops retrying, and leaves unsent calls for the next export queue', async () => {
    const first = createQueue(() => UNAVAILABLE);
    first.addCalls('a');
    await vi.advanceTimersByTimeAsync(100);
    first.queue.close();
    await vi.advanceTimersByTimeAsync(10_000);
    expect(first.getRequestTimes()).toEqual([0]);

    const second = createQueue();
    await second.queue.flush();
    expect(second.getAcceptedIds()).toEqual(['a']);
  });
});
