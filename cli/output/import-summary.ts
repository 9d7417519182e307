import type { ImportResult } from '../../collector/import/importer';
import { formatQuantity } from '../../common/format';

/** Returns undefined if `spanCount` is zero. */
export function describeRejectedSpans(spanCount: number): string | undefined {
  return spanCount > 0 ? `Rejected and not stored: ${formatQuantity(spanCount, 'span')}.` : undefined;
}

/** Renders what `import` prints when it has read its files. */
export function renderImportSummary(
  result: ImportResult,
  backendName: string,
  flags: { date?: string; url?: string },
): string {
  // A session total is Claude Code's own running usage total for a session.
  const hasSessionTotals = result.sessionTotals > 0;
  const hasData = result.calls > 0 || hasSessionTotals;
  const lines = [
    `Read ${formatQuantity(result.calls, 'call')} from ${formatQuantity(result.readFileCount, 'file')} into ${backendName}.`,
    describeRejectedSpans(result.rejectedSpans),
    result.unchangedFileCount > 0 &&
      `Skipped ${formatQuantity(result.unchangedFileCount, 'unchanged file')}; --force reads them again.`,
    result.undatedCalls > 0 &&
      `${formatQuantity(result.undatedCalls, 'call')} had no timestamp, so ${flags.date ?? "the file's modification time"} was used and marked as estimated.`,
    hasSessionTotals &&
      "Usage in Claude Code's session totals that these calls do not account for is counted as unitemised spend.",
    result.advisorEnabledUnknownCalls > 0 &&
      `For ${formatQuantity(result.advisorEnabledUnknownCalls, 'call')} the files do not show whether the advisor was enabled, so savings cannot be estimated. If it was enabled, import again with --advisor MODEL.`,
    result.foreignSpans > 0 &&
      `Ignored ${formatQuantity(result.foreignSpans, 'span')} of other instrumentations, which carry no advisor data.`,
    result.transcriptCalls > 0 && 'On a subscription, the costs are API equivalents, not billed amounts.',
    hasData && !flags.url && 'Next: "advisorscope serve" for dashboards, or "advisorscope report".',
  ];
  return lines.filter(Boolean).join('\n');
}
