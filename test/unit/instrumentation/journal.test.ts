import { mkdtempSync, readdirSync, rmSync, statSync, truncateSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { dirname, join } from 'node:path';
import { afterEach, beforeEach, describe, expect, it, vi } from 'vitest';
import { Journal, type JournalEntry } from '../../../instrumentation/export/journal';

const DESTINATION = 'test-destination';
const ABANDONED_MS = 300_000;

let stateDirectory: string;
let journals: Journal[];

beforeEach(() => {
  stateDirectory = mkdtempSync(join(tmpdir(), 'journal-test-'));
  journals = [];
  vi.stubEnv('ADVISORSCOPE_STATE', stateDirectory);
  vi.useFakeTimers();
});

afterEach(() => {
  for (const journal of journals) journal.close();
  vi.useRealTimers();
  vi.restoreAllMocks();
  vi.unstubAllEnvs();
  rmSync(stateDirectory, { recursive: true, force: true });
});

function createJournal(destination = DESTINATION) {
  const journal = new Journal(destination);
  journals.push(journal);
  return journal;
}

/** Simulates a writer with another process ID. Its liveness check succeeds, or fails with `errorCode`. */
function createOtherProcessJournal(errorCode?: string) {
  const pidSpy = vi.spyOn(process, 'pid', 'get').mockReturnValue(process.pid + 1);
  const journal = createJournal();
  pidSpy.mockRestore();
  vi.spyOn(process, 'kill').mockImplementation(() => {
    if (errorCode) throw Object.assign(new Error(errorCode), { code: errorCode });
    return true;
  });
  return journal;
}

function createEntry(id: string): JournalEntry {
  return {
    resource: { 'service.name': 'test' },
    call: {
      response: { id, model: 'claude-sonnet-5', status: 'complete', steps: [] },
      source: 'sdk',
      startTime: 1,
      endTime: 2,
    },
  };
}

/** Each ID is both the key and the message ID. */
function writeEntries(journal: Journal, ...ids: string[]) {
  for (const id of ids) journal.writeEntry(id, createEntry(id));
}

const getIds = (entries: JournalEntry[]) => entries.map((entry) => entry.call?.response.id);

/** What a second journal in this process may send. `isExiting` includes the open logs of this process. */
function readPendingEntries(isExiting = false) {
  const reader = createJournal();
  return reader.readSegments(reader.listPendingSegments(isExiting), Infinity).entries;
}

const readPendingIds = () => getIds(readPendingEntries());
const readAllIds = () => getIds(readPendingEntries(true));

function listFiles() {
  return readdirSync(stateDirectory, { recursive: true, encoding: 'utf8' })
    .map((name) => join(stateDirectory, name))
    .filter((path) => statSync(path).isFile());
}

describe('log', () => {
  it('round-trips calls and spans with their resources', () => {
    const journal = createJournal();
    const spanEntry: JournalEntry = {
      resource: { 'service.name': 'other' },
      span: { name: 'line\nbreak', start: 1, end: 2, failed: false, attributes: ['key', 3] },
    };
    writeEntries(journal, 'a');
    journal.writeEntry('b', spanEntry);
    expect(readPendingEntries(true)).toEqual([createEntry('a'), spanEntry]);
    expect(journal.isDurable).toBe(true);
  });

  it('returns the last entry written for a key', () => {
    const journal = createJournal();
    journal.writeEntry('key', createEntry('partial'));
    journal.writeEntry('key', createEntry('final'));
    expect(readAllIds()).toEqual(['final']);
  });

  it('omits an acknowledged key until it is written again', () => {
    const journal = createJournal();
    writeEntries(journal, 'a', 'b', 'c');
    journal.removeEntries(['a', 'c']);
    expect(readAllIds()).toEqual(['b']);
    writeEntries(journal, 'c');
    expect(readAllIds()).toEqual(['b', 'c']);
  });

  it('is truncated when every key is acknowledged, and stays writable', () => {
    const journal = createJournal();
    writeEntries(journal, 'a', 'b');
    journal.removeEntries(['a', 'b']);
    expect(listFiles().map((path) => statSync(path).size)).toEqual([0]);
    writeEntries(journal, 'c');
    expect(readAllIds()).toEqual(['c']);
  });

  it('falls back to the previous entry of a key whose last line is truncated', () => {
    const journal = createJournal();
    writeEntries(journal, 'a', 'b');
    journal.writeEntry('b', createEntry('b-final'));
    const logPath = listFiles()[0]!;
    truncateSync(logPath, statSync(logPath).size - 10);
    expect(readAllIds()).toEqual(['a', 'b']);
  });

  it('is accessible only to its owner', () => {
    writeEntries(createJournal(), 'a');
    const logPath = listFiles()[0]!;
    expect(statSync(logPath).mode & 0o777).toBe(0o600);
    expect(statSync(dirname(logPath)).mode & 0o777).toBe(0o700);
  });

  it('is not durable while the state directory is unusable, and then recovers', () => {
    const blockingFile = join(stateDirectory, 'file');
    writeFileSync(blockingFile, '');
    vi.stubEnv('ADVISORSCOPE_STATE', blockingFile);
    const journal = createJournal();
    writeEntries(journal, 'a', 'b');
    expect(journal.isDurable).toBe(false);
    expect(journal.sealEntries(['a'])).toBe(false);

    rmSync(blockingFile);
    journal.removeEntries(['b']);
    expect(journal.isDurable).toBe(true);
    expect(readAllIds()).toEqual(['a']);
  });
});

describe('sealed segments', () => {
  it('make only the sealed entries available to other senders, and remove them from the log', () => {
    const journal = createJournal();
    writeEntries(journal, 'a', 'b', 'c');
    expect(journal.sealEntries(['a', 'c'])).toBe(true);
    expect(readPendingIds()).toEqual(['a', 'c']);
    expect(readAllIds().toSorted()).toEqual(['a', 'b', 'c']);
  });

  it('are read whole, oldest first, up to the limit, and deleted only when acknowledged', () => {
    const journal = createJournal();
    for (const ids of [['a', 'b'], ['c', 'd'], ['e']]) {
      writeEntries(journal, ...ids);
      journal.sealEntries(ids);
      vi.advanceTimersByTime(1);
    }
    const paths = journal.listPendingSegments();
    const backlog = journal.readSegments(paths, 3);
    expect(getIds(backlog.entries)).toEqual(['a', 'b', 'c', 'd']);
    expect(paths).toHaveLength(1);
    expect(readPendingIds()).toHaveLength(5);
    backlog.acknowledge();
    expect(readPendingIds()).toEqual(['e']);
  });

  it('are separate for each destination', () => {
    const journal = createJournal('other-destination');
    writeEntries(journal, 'a');
    journal.sealEntries(['a']);
    expect(journal.listPendingSegments()).toHaveLength(1);
    expect(readPendingIds()).toEqual([]);
  });

  it('can be filtered to those of this process', () => {
    const otherJournal = createOtherProcessJournal();
    writeEntries(otherJournal, 'other');
    otherJournal.sealEntries(['other']);
    const journal = createJournal();
    writeEntries(journal, 'own');
    journal.sealEntries(['own']);
    expect(journal.listPendingSegments()).toHaveLength(2);
    expect(getIds(journal.readSegments(journal.listOwnPendingSegments(), Infinity).entries)).toEqual(['own']);
  });
});

describe('abandoned logs', () => {
  it.each([
    { state: 'is running', errorCode: undefined, expected: [] },
    { state: 'belongs to another user', errorCode: 'EPERM', expected: [] },
    { state: 'has exited', errorCode: 'ESRCH', expected: ['a'] },
  ])('yield $expected if the writer $state', ({ errorCode, expected }) => {
    writeEntries(createOtherProcessJournal(errorCode), 'a');
    expect(readPendingIds()).toEqual(expected);
  });

  it("include a log with no heartbeat for five minutes, except the reader's own", () => {
    const journal = createOtherProcessJournal();
    writeEntries(journal, 'a');
    const modifiedMs = statSync(listFiles()[0]!).mtimeMs;
    vi.setSystemTime(modifiedMs + ABANDONED_MS - 1000);
    expect(readPendingIds()).toEqual([]);
    vi.setSystemTime(modifiedMs + ABANDONED_MS + 1000);
    expect(readPendingIds()).toEqual(['a']);
    expect(journal.listPendingSegments(true)).toEqual([]);
  });

  it('exclude an idle log whose writer sends heartbeats', () => {
    writeEntries(createOtherProcessJournal(), 'a');
    vi.advanceTimersByTime(3 * ABANDONED_MS);
    expect(listFiles()).toHaveLength(1);
    expect(readPendingIds()).toEqual([]);
  });

  it('are recreated at the next heartbeat if the writer was still running', () => {
    writeEntries(createJournal(), 'a');
    rmSync(listFiles()[0]!);
    vi.advanceTimersByTime(30_000);
    expect(readAllIds()).toEqual(['a']);
  });
});

describe('compaction', () => {
  it('rewrites a log above 256 KiB with only its unacknowledged entries', () => {
    const journal = createJournal();
    writeEntries(journal, 'a');
    const initialBytes = statSync(listFiles()[0]!).size;
    journal.writeEntry('large', createEntry('x'.repeat(300 * 1024)));
    journal.removeEntries(['large']);
    expect(listFiles().map((path) => statSync(path).size)).toEqual([initialBytes]);
    writeEntries(journal, 'b');
    expect(readAllIds()).toEqual(['a', 'b']);
  });

  it('merges small segments at the limit of 2,000 files, including entries with equal keys', () => {
    for (const id of ['a', 'b', 'c']) {
      const journal = createJournal();
      journal.writeEntry('key', createEntry(id));
      journal.close();
    }
    // Unsealed files with a recent modification time count towards the limit, and cannot be merged.
    const directory = dirname(listFiles()[0]!);
    for (let index = 0; index < 1997; index++) writeFileSync(join(directory, `padding-${index}`), '');
    const journal = createJournal();
    writeEntries(journal, 'd');
    expect(journal.isDurable).toBe(true);
    expect(journal.listPendingSegments()).toHaveLength(1);
    expect(readPendingIds().toSorted()).toEqual(['a', 'b', 'c']);
  });
});

describe('close', () => {
  it('leaves no file or timer when every entry is acknowledged', () => {
    const journal = createJournal();
    writeEntries(journal, 'a');
    journal.removeEntries(['a']);
    journal.close();
    expect(listFiles()).toEqual([]);
    expect(vi.getTimerCount()).toBe(0);
  });

  it('replaces the log with a sealed segment of the unacknowledged entries', () => {
    const journal = createJournal();
    writeEntries(journal, 'a', 'b');
    journal.removeEntries(['a']);
    journal.close();
    expect(listFiles()).toHaveLength(1);
    expect(readPendingIds()).toEqual(['b']);
  });
});
