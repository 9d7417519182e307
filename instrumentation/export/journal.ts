import {
  closeSync,
  fstatSync,
  ftruncateSync,
  futimesSync,
  openSync,
  readdirSync,
  readFileSync,
  readlinkSync,
  rmSync,
  statSync,
  writeSync,
} from 'node:fs';
import { hostname } from 'node:os';
import { basename, join } from 'node:path';
import { writeFileAtomically } from '../util/atomic-write';
import { generateRandomId, hashText } from '../util/ids';
import { ensurePrivateDirectory, isOwnedByCurrentUser, listStateRoots } from '../util/state-directory';
import { runIgnoringErrors } from '../util/warnings';
import { decodeEntries, encodeEntryLine, encodeRemovalLine, type JournalEntry } from './journal-format';

export type { JournalEntry };

/** With 256 entries in each segment, this is about half a million calls in 300 MB. */
const MAX_SEGMENT_COUNT = 2000;
/** The active segment is rewritten when it is larger than its live entries need by this much. */
const MAX_STALE_BYTES = 256 * 1024;
const ESTIMATED_BYTES_PER_ENTRY = 2000;
/** Segments smaller than this are merged when the directory has `MAX_SEGMENT_COUNT` files. */
const SMALL_SEGMENT_BYTES = 16_384;
const COMPACTED_SEGMENT_ENTRIES = 256;
const HEARTBEAT_INTERVAL_MS = 30_000;
/** An active segment whose modification time is older than this has no running writer. */
const HEARTBEAT_TIMEOUT_MS = 300_000;
const SEALED_SUFFIX = '.sealed';

/** Entries that are exported in one request. */
export interface PendingBatch {
  entries: JournalEntry[];
  /** Removes the entries from the journal. Call it once the collector has accepted them. */
  acknowledge(): void;
}

interface ActiveSegment {
  path: string;
  fileDescriptor: number;
  sizeBytes: number;
}

/**
 * A write-ahead log of the entries that the collector has not acknowledged, in a private directory for each destination.
 *
 * The directory holds files called segments, named `TIME-SEQUENCE.WRITER_ID`:
 * - Each `Journal` appends to its own active segment. Other processes export it only once its writer has exited.
 * - A sealed segment is complete and ends in `.sealed`. Any process may export it at any time, because the store
 *   deduplicates calls.
 *
 * No method throws on a file system error. `isDurable` reports whether the last write succeeded.
 */
export class Journal {
  /** `PID_NAMESPACE_ID.PID.RANDOM`. The random part distinguishes the threads of one process. */
  private readonly writerId = `${getPidNamespaceId()}.${process.pid}.${generateRandomId(4)}`;
  /** The encoded line of each live entry of the active segment. */
  private readonly linesByKey = new Map<string, string>();
  private directory?: string;
  private activeSegment?: ActiveSegment;
  private heartbeatTimer?: NodeJS.Timeout;
  private nextSequenceNumber = 0;
  /** The last write failed, so some lines exist only in memory. */
  private hasUnwrittenEntries = false;

  /** @param destinationKey Identifies the collector or store that the entries are for. It must hold no secret. */
  constructor(private readonly destinationKey: string) {}

  /** Whether every entry is on disk. */
  get isDurable(): boolean {
    return !this.hasUnwrittenEntries;
  }

  /** Adds `entry`, replacing any earlier entry with the same `key`. */
  writeEntry(key: string, entry: JournalEntry): void {
    const line = encodeEntryLine(key, entry);
    this.linesByKey.set(key, line);
    // After a failed write, the next removal or heartbeat retries by rewriting the segment.
    if (this.hasUnwrittenEntries) return;
    if (this.activeSegment) this.appendText(this.activeSegment, line);
    else this.rewriteActiveSegment();
  }

  removeEntries(keys: string[]): void {
    for (const key of keys) this.linesByKey.delete(key);
    const segment = this.activeSegment;
    const maxSizeBytes = MAX_STALE_BYTES + ESTIMATED_BYTES_PER_ENTRY * this.linesByKey.size;
    if (this.hasUnwrittenEntries || (segment && segment.sizeBytes > maxSizeBytes)) return this.rewriteActiveSegment();
    if (!segment) return;
    if (this.linesByKey.size === 0) {
      segment.sizeBytes = 0;
      runIgnoringErrors(() => ftruncateSync(segment.fileDescriptor, 0));
    } else if (keys.length > 0) {
      this.appendText(segment, keys.map(encodeRemovalLine).join(''));
    }
  }

  /** Moves the entries of `keys` out of memory into a sealed segment. Returns false if it could not be written. */
  sealEntries(keys: string[]): boolean {
    const path = this.createSegmentPath();
    const lines = keys.map((key) => this.linesByKey.get(key) ?? '');
    if (path === undefined || !writeSealedSegment(path, lines)) return false;
    this.removeEntries(keys);
    return true;
  }

  /**
   * Returns the paths of the segments that may be exported, oldest first.
   * @param isProcessExiting Also includes the active segments of this process's other threads.
   */
  listPendingSegments(isProcessExiting = false): string[] {
    return listStateRoots()
      .map((root) => join(root, 'journal', hashText(this.destinationKey)))
      .filter(isOwnedByCurrentUser)
      .flatMap((directory) =>
        listFileNames(directory)
          .toSorted()
          .map((name) => join(directory, name)),
      )
      .filter((path) => path.endsWith(SEALED_SUFFIX) || this.isAbandoned(path, isProcessExiting));
  }

  /** The result of `listPendingSegments`, restricted to the segments that this process wrote. */
  listOwnPendingSegments(isProcessExiting = false): string[] {
    const processPrefix = this.writerId.slice(0, this.writerId.lastIndexOf('.') + 1);
    return this.listPendingSegments(isProcessExiting).filter((path) => path.includes(processPrefix));
  }

  /** Removes segments from the front of `paths` and reads them, until it has at least `minEntryCount` entries. */
  readSegments(paths: string[], minEntryCount: number): PendingBatch {
    const entries: JournalEntry[] = [];
    const readPaths: string[] = [];
    while (paths.length > 0 && entries.length < minEntryCount) {
      const path = paths.shift()!;
      readPaths.push(path);
      entries.push(...decodeEntries(runIgnoringErrors(() => readFileSync(path, 'utf8')) ?? ''));
    }
    return { entries, acknowledge: () => readPaths.forEach((path) => runIgnoringErrors(() => rmSync(path))) };
  }

  /** Seals the remaining entries and deletes the active segment, so an empty journal leaves no file. */
  close(): void {
    clearInterval(this.heartbeatTimer);
    if (this.linesByKey.size === 0 || this.sealEntries([...this.linesByKey.keys()])) deleteSegment(this.activeSegment);
    this.activeSegment = undefined;
    this.heartbeatTimer = undefined;
  }

  private appendText(segment: ActiveSegment, text: string): void {
    const writtenBytes = runIgnoringErrors(() => writeSync(segment.fileDescriptor, text)) ?? 0;
    segment.sizeBytes += writtenBytes;
    this.hasUnwrittenEntries = writtenBytes < Buffer.byteLength(text);
  }

  /** Writes all live entries to a new active segment. The previous segment is deleted only if that succeeds. */
  private rewriteActiveSegment(): void {
    const newSegment = this.openSegment();
    if (!newSegment) {
      this.hasUnwrittenEntries = true;
      return;
    }
    this.appendText(newSegment, [...this.linesByKey.values()].join(''));
    if (this.hasUnwrittenEntries) {
      deleteSegment(newSegment);
    } else {
      deleteSegment(this.activeSegment);
      this.activeSegment = newSegment;
    }
    this.heartbeatTimer ??= setInterval(() => this.writeHeartbeat(), HEARTBEAT_INTERVAL_MS).unref();
  }

  private openSegment(): ActiveSegment | undefined {
    const path = this.createSegmentPath();
    if (path === undefined) return undefined;
    return runIgnoringErrors(() => ({ path, fileDescriptor: openSync(path, 'a', 0o600), sizeBytes: 0 }));
  }

  /**
   * Updates the active segment's modification time, which shows other processes that its writer is running.
   * If one of them has exported and deleted the segment regardless (`nlink` is 0), this starts a new one.
   */
  private writeHeartbeat(): void {
    const segment = this.activeSegment;
    runIgnoringErrors(() => {
      if (!segment || this.hasUnwrittenEntries || fstatSync(segment.fileDescriptor).nlink === 0) {
        this.rewriteActiveSegment();
      } else {
        futimesSync(segment.fileDescriptor, new Date(), new Date());
      }
    });
  }

  /** Returns undefined if no directory is writable, or if the journal is full. */
  private createSegmentPath(): string | undefined {
    const directoryExists = this.directory && runIgnoringErrors(() => statSync(this.directory!));
    if (!directoryExists) this.directory = ensurePrivateDirectory('journal', hashText(this.destinationKey));
    if (!this.directory) return undefined;
    const isFull = listFileNames(this.directory).length >= MAX_SEGMENT_COUNT;
    if (isFull && !this.compactSegments(this.directory)) return undefined;
    return join(this.directory, `${Date.now()}-${this.nextSequenceNumber++}.${this.writerId}`);
  }

  /** Merges the small segments that many short-lived processes have left. Returns whether it merged any. */
  private compactSegments(directory: string): boolean {
    const smallPaths = this.listPendingSegments().filter(
      (path) => (runIgnoringErrors(() => statSync(path).size) ?? 0) < SMALL_SEGMENT_BYTES,
    );
    if (smallPaths.length < 2) return false;
    const { entries, acknowledge } = this.readSegments(smallPaths, COMPACTED_SEGMENT_ENTRIES);
    const lines = entries.map((entry, index) => encodeEntryLine(String(index), entry));
    // Time 0 sorts the merged segment first, since it holds the oldest entries.
    const isWritten = writeSealedSegment(join(directory, `0-${this.nextSequenceNumber++}.${this.writerId}`), lines);
    if (isWritten) acknowledge();
    return isWritten;
  }

  /** Whether the writer of the active segment at `path` has exited. */
  private isAbandoned(path: string, isProcessExiting: boolean): boolean {
    if (path.endsWith(this.writerId)) return false;
    const [, pidNamespaceId, pid] = basename(path).split('.');
    if (this.writerId.startsWith(`${pidNamespaceId}.`)) {
      const hasWriterExited = Number(pid) === process.pid ? isProcessExiting : !isProcessRunning(Number(pid));
      if (hasWriterExited) return true;
    }
    const lastHeartbeatTime = runIgnoringErrors(() => statSync(path).mtimeMs) ?? Infinity;
    return lastHeartbeatTime < Date.now() - HEARTBEAT_TIMEOUT_MS;
  }
}

/** Identifies the host and its PID namespace. Process ids are comparable only where this value is equal. */
function getPidNamespaceId(): string {
  return hashText(`${hostname()} ${runIgnoringErrors(() => readlinkSync('/proc/self/ns/pid'))}`).slice(0, 12);
}

function listFileNames(directory: string): string[] {
  return runIgnoringErrors(() => readdirSync(directory)) ?? [];
}

/** The file has an active segment's name until it is complete, so that no other process reads a part of it. */
function writeSealedSegment(path: string, lines: string[]): boolean {
  try {
    writeFileAtomically(path + SEALED_SUFFIX, lines.join(''), { tempPath: path });
    return true;
  } catch {
    return false;
  }
}

function deleteSegment(segment: ActiveSegment | undefined): void {
  if (!segment) return;
  runIgnoringErrors(() => {
    closeSync(segment.fileDescriptor);
    rmSync(segment.path);
  });
}

function isProcessRunning(pid: number): boolean {
  try {
    // Signal 0 only checks that the process exists. EPERM means that it belongs to another user.
    return process.kill(pid, 0);
  } catch (error) {
    return (error as NodeJS.ErrnoException).code === 'EPERM';
  }
}
