/*
 * The total of a forked session starts from the total of its parent. That inherited usage is already counted under the
 * parent, so it must be subtracted from the fork's total.
 */
import { findMaxBy, groupBy } from '../../../common/collections';
import type { SessionTotal } from './session-total';
import { computeUsageSize, isUsageWithin, type SessionUsage } from './usage';

/** Session totals by the lineage values that link related sessions. */
export interface LineageIndex {
  totalsByUsageHash: Map<string, SessionTotal[]>;
  totalsByStartTime: Map<string | undefined, SessionTotal[]>;
}

export function buildLineageIndex(totals: SessionTotal[]): LineageIndex {
  const totalsByUsageHash = new Map<string, SessionTotal[]>();
  for (const total of totals) {
    for (const hash of total.usageHashes) {
      const totalsWithHash = totalsByUsageHash.get(hash);
      if (totalsWithHash) totalsWithHash.push(total);
      else totalsByUsageHash.set(hash, [total]);
    }
  }
  return { totalsByUsageHash, totalsByStartTime: groupBy(totals, (total) => total.startTime) };
}

/**
 * Returns the usage that each of a session's totals started from. It omits a total for which that cannot be determined.
 *
 * A total that has a start time depends only on totals with that start time or with its counts, unless it is a fork's.
 * So a sender that knows only the session's ID cannot reduce it, by claiming that the session is a fork or has expired.
 *
 * @param sessionTotals In ascending order of size.
 * @param retentionStartMs Calls before this time may have been deleted, and must not reappear as unitemised usage.
 */
export function findInheritedUsageByTotal(
  sessionTotals: SessionTotal[],
  index: LineageIndex,
  retentionStartMs: number,
): Map<SessionTotal, SessionUsage> {
  const usageByTotal = new Map<SessionTotal, SessionUsage>();
  for (const [startTime, totals] of groupBy(sessionTotals, (total) => total.startTime)) {
    const isFork = totals.some((total) => total.parentId !== undefined);
    const firstSize = computeUsageSize(totals[0]!);
    const relatedTotals = sessionTotals.filter(
      (total) =>
        startTime === undefined ||
        total.startTime === startTime ||
        (total.startTime === undefined && (isFork || computeUsageSize(total) === firstSize)),
    );
    const mayHaveExpiredCalls = relatedTotals.some((total) => Number(total.startTime) < retentionStartMs);
    const usage = mayHaveExpiredCalls ? undefined : findInheritedUsage(relatedTotals, index);
    if (usage) for (const total of totals) usageByTotal.set(total, usage);
  }
  return usageByTotal;
}

/**
 * @param sessionTotals Totals of one session, in ascending order of size.
 * @returns The usage that the session started with, which is zero if it continues no other session. Undefined if the
 * session is a fork and no total of its parent is found.
 */
function findInheritedUsage(sessionTotals: SessionTotal[], index: LineageIndex): SessionUsage | undefined {
  const firstTotal = sessionTotals[0]!;
  const firstSize = computeUsageSize(firstTotal);
  const parentId = sessionTotals.find((total) => total.parentId !== undefined)?.parentId;
  const startTime = sessionTotals.find((total) => total.startTime !== undefined)?.startTime;
  const isFork = parentId !== undefined;
  // The transcript and the output of a run may both report the first total, with different details.
  const firstTotalCopies = sessionTotals.filter((total) => computeUsageSize(total) === firstSize);

  // Only a transcript has a start time. Unless it is a fork's, it contains all the calls of the session, so the usage
  // before one of its runs is the session's own.
  const hasCompleteTranscript = startTime !== undefined && !isFork;
  const reportedUsage = firstTotalCopies.find((total) => total.previousUsage)?.previousUsage;
  if (reportedUsage && !hasCompleteTranscript) return reportedUsage;

  const hashMatches = firstTotalCopies
    .flatMap((total) => total.previousUsageHashes)
    .flatMap((hash) => index.totalsByUsageHash.get(hash) ?? []);
  const startTimeMatches =
    startTime === undefined
      ? []
      : (index.totalsByStartTime.get(startTime) ?? []).filter((total) => total.timeMs <= firstTotal.timeMs);
  const parentTotals = startTimeMatches.filter((total) => total.sessionId === parentId);
  // From the most reliable evidence to the least. If the parent is named, no other related session can replace it.
  const candidateLists = [hashMatches, parentTotals, parentId ? [] : startTimeMatches];

  const isPossibleOrigin = (total: SessionTotal): boolean =>
    total.sessionId !== firstTotal.sessionId &&
    isUsageWithin(total, firstTotal) &&
    (isFork || computeUsageSize(total) < firstSize);
  for (const candidates of candidateLists) {
    const originTotal = findMaxBy(candidates.filter(isPossibleOrigin), (total) => [computeUsageSize(total)]);
    if (originTotal) return originTotal;
  }
  return isFork ? undefined : { usageByModel: new Map(), webSearchCount: 0 };
}
