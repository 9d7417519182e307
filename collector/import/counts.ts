import { crc32 } from 'node:zlib';
import type { Call } from '../../instrumentation/internal';

/** The counts that the `import` command prints. */
export interface ImportTotals {
  calls: number;
  transcriptCalls: number;
  /** Calls without a timestamp, whose time is estimated. */
  undatedCalls: number;
  /** Calls for which the file does not show whether the advisor was enabled. */
  advisorEnabledUnknownCalls: number;
  /** Session totals: the running usage totals that Claude Code writes to a transcript. */
  sessionTotals: number;
  /** Spans of other instrumentations. */
  foreignSpans: number;
  /** Spans that this process or the collector at `--url` rejected, and that are therefore not stored. */
  rejectedSpans: number;
  /** Files that could not be read, or that were named on the command line and contain no calls. */
  unreadableFiles: number;
}

/** Bit flags for the totals that include a call, in addition to `calls`. */
const CALL_FLAG = { fromTranscript: 1, undated: 2, advisorEnabledUnknown: 4 };
const NO_FLAGS = 0;

/** Counts what an import has read. A call that is repeated, in a forked session or in another file, is counted once. */
export class ImportCounts {
  readonly totals: ImportTotals = {
    calls: 0,
    transcriptCalls: 0,
    undatedCalls: 0,
    advisorEnabledUnknownCalls: 0,
    sessionTotals: 0,
    foreignSpans: 0,
    rejectedSpans: 0,
    unreadableFiles: 0,
  };
  /** The flags of each distinct call. A hash as the key takes a fifth of the memory that the message ID would. */
  readonly flagsByIdHash = new Map<number, number>();

  addCall(call: Call): void {
    // Only a session total has the `lineage` field, which links it to the sessions that it was forked from.
    const isSessionTotal = call.lineage !== undefined;
    if (isSessionTotal) {
      this.totals.sessionTotals++;
      return;
    }
    let flags = NO_FLAGS;
    if (call.source === 'transcript') flags |= CALL_FLAG.fromTranscript;
    if (call.timeEstimated) flags |= CALL_FLAG.undated;
    if (call.advisorEnabledUnknown) flags |= CALL_FLAG.advisorEnabledUnknown;
    this.addCallById(call.response.id, flags);
  }

  addCallById(messageId: string | undefined, flags = NO_FLAGS): void {
    this.updateCallTotals(flags, 1);
    // Only IDs that the Anthropic API assigned are known to be unique.
    if (messageId?.startsWith('msg_')) this.deduplicateCall(hashMessageId(messageId), flags);
  }

  /** Adds the counts of another shard. */
  merge({ totals, flagsByIdHash }: Pick<ImportCounts, 'totals' | 'flagsByIdHash'>): void {
    for (const name of Object.keys(totals) as Array<keyof ImportTotals>) this.totals[name] += totals[name];
    for (const [idHash, flags] of flagsByIdHash) this.deduplicateCall(idHash, flags);
  }

  /** For a call that has already been added to `totals`: subtracts it again if `idHash` is a duplicate. */
  private deduplicateCall(idHash: number, flags: number): void {
    if (this.flagsByIdHash.has(idHash)) this.updateCallTotals(flags, -1);
    else this.flagsByIdHash.set(idHash, flags);
  }

  private updateCallTotals(flags: number, delta: number): void {
    this.totals.calls += delta;
    if (flags & CALL_FLAG.fromTranscript) this.totals.transcriptCalls += delta;
    if (flags & CALL_FLAG.undated) this.totals.undatedCalls += delta;
    if (flags & CALL_FLAG.advisorEnabledUnknown) this.totals.advisorEnabledUnknownCalls += delta;
  }
}

/** Returns a 52-bit hash, which is a safe integer: the CRC-32 of the ID, then 20 bits of the CRC-32 of its suffix. */
function hashMessageId(messageId: string): number {
  return crc32(messageId) * 2 ** 20 + (crc32(messageId.slice(-9)) >>> 12);
}
