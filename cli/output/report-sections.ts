import type { UsageReport } from '../../analysis/report/report';
import type { UsageSummary } from '../../analysis/report/summary';
import {
  formatCost,
  formatCount,
  formatDuration,
  formatPercent,
  formatQuantity,
  formatScore,
  formatSignedUsd,
  formatUsd,
  UNKNOWN_VALUE,
} from '../../common/format';
import { renderTable } from './text';

/** Formats the executor, advisor and total cost, and marks each that is only a lower bound. */
export function formatCostsByRole({ cost, lowerBound }: UsageSummary): {
  executor: string;
  advisor: string;
  total: string;
} {
  return {
    executor: formatCost(cost.executor, lowerBound.executor),
    advisor: formatCost(cost.advisor, lowerBound.advisor),
    total: formatCost(cost.total, lowerBound.total),
  };
}

/** The labels of the --baseline keywords. A model id is its own label. */
const BASELINE_LABELS: Record<string, string> = {
  opus: 'all-Opus',
  advisor: 'the advisor alone',
  executor: 'the executor alone',
};

/** Renders the spend by role, and the estimated savings against the baseline model. */
export function renderCostSection(report: UsageReport): string {
  const { cost, lowerBound, unitemised, baseline, savings } = report;
  const formatShareOfTotal = (amountUsd: number | null, isLowerBound = false): string => {
    if (!cost.total) return '';
    if (amountUsd === null || isLowerBound || lowerBound.total) return UNKNOWN_VALUE;
    return formatPercent(amountUsd / cost.total);
  };
  const buildAmountRow = (label: string, amountUsd: number | null): string[] => [
    label,
    formatUsd(amountUsd),
    formatShareOfTotal(amountUsd),
  ];

  const { executor, advisor, total } = formatCostsByRole(report);
  const rows = [
    ['Spend', total, ''],
    ['  executor', executor, formatShareOfTotal(cost.executor, lowerBound.executor)],
    ['  advisor', advisor, formatShareOfTotal(cost.advisor, lowerBound.advisor)],
  ];
  // Unitemised usage is what Claude Code's session totals contain beyond the individually recorded calls.
  if (unitemised.withoutRole > 0) rows.push(buildAmountRow('  role unknown', unitemised.withoutRole));
  if (cost.tools > 0) rows.push(buildAmountRow('  tool fees', cost.tools));
  if (unitemised.cost !== 0) rows.push(buildAmountRow('Unitemised (included in spend)', unitemised.cost));

  const baselineLabel = BASELINE_LABELS[baseline.model] ?? baseline.model;
  const savingsPercent = savings === null || !baseline.cost ? '' : formatPercent(savings / baseline.cost);
  rows.push([`Savings against ${baselineLabel}`, formatSignedUsd(savings), savingsPercent]);
  return `${renderTable(rows)}\n  ${explainSavings(report)}`;
}

function explainSavings({ savings, comparedCost, baseline, answeredConsultations }: UsageReport): string {
  if (savings === null) {
    return 'No complete, priced call is known to have had the advisor enabled, so there is nothing to compare.';
  }
  return (
    `Estimate: calls with the advisor enabled cost ${formatUsd(comparedCost)} against a baseline of ${formatUsd(baseline.cost)}, ` +
    `with ${formatQuantity(answeredConsultations, 'consultation')} answered.`
  );
}

/** Renders the consultation counts, the pauses that consultations caused, and the cache hit rates. */
export function renderAdvisorSection(report: UsageReport): string {
  const rows = [['Consultations', describeConsultationCount(report)]];
  if (report.consultations > 0) {
    rows.push(['Outcomes', describeOutcomes(report)]);
    if (report.consultationsPerConversation.median !== null) {
      rows.push(['Per conversation', describeConsultationsPerConversation(report)]);
    }
    rows.push(['Pause', describePauses(report.pauseMs)]);
  }
  if (report.unansweredPauseMs.measured > 0) rows.push(['  unanswered', describePauses(report.unansweredPauseMs)]);
  if (report.transcriptPauseMs.measured > 0)
    rows.push(['  from transcripts', describePauses(report.transcriptPauseMs)]);
  rows.push(['Cache hit rate', describeCacheHitRates(report)]);
  return renderTable(rows, 2);
}

function describeConsultationCount(report: UsageReport): string {
  const { consultations, consultationsPer100Calls, breakEvenPer100Calls } = report;
  const hasConsultations = consultations > 0;
  // A Claude Code session total includes the advisor's cost, but not the number of consultations.
  const hasAdvisorCost = report.cost.advisor !== 0 || report.lowerBound.advisor;
  if (!hasConsultations && hasAdvisorCost) return UNKNOWN_VALUE;
  if (!hasConsultations || consultationsPer100Calls === null) return formatCount(consultations);
  const breakEven = breakEvenPer100Calls === null ? '' : `; break-even is ${formatCount(breakEvenPer100Calls)}`;
  return `${formatCount(consultations)}, or ${formatCount(consultationsPer100Calls)} per 100 calls${breakEven}`;
}

/** Lists the consultation outcomes, most frequent first. */
function describeOutcomes({ outcomes }: UsageReport): string {
  return Object.entries(outcomes)
    .toSorted(([, leftCount], [, rightCount]) => rightCount - leftCount)
    .map(([outcome, count]) => `${formatCount(count)} ${outcome}`)
    .join(', ');
}

function describeConsultationsPerConversation(report: UsageReport): string {
  const { median, p95, max } = report.consultationsPerConversation;
  const firstTurn = report.medianFirstConsultationTurn;
  const firstTurnNote = firstTurn === null ? '' : `; first consultation on turn ${formatCount(firstTurn)} (median)`;
  return `median ${formatCount(median)}, p95 ${formatCount(p95)}, max ${formatCount(max)}${firstTurnNote}`;
}

function describePauses({ measured: sampleCount, p50, p95 }: UsageReport['pauseMs']): string {
  if (sampleCount === 0) return 'not measured (only streamed calls show it)';
  return `p50 ${formatDuration(p50)}, p95 ${formatDuration(p95)} (${formatCount(sampleCount)} measured)`;
}

function describeCacheHitRates({ cacheHitRate }: UsageReport): string {
  const { executor, advisor, advisorAfterFirst } = cacheHitRate;
  const afterFirstNote =
    advisorAfterFirst === null
      ? ''
      : ` (${formatPercent(advisorAfterFirst)} excluding each conversation's first consultation)`;
  return `executor ${formatPercent(executor)}, advisor ${formatPercent(advisor)}${afterFirstNote}`;
}

/** Renders the task results: the success rate and the scores that users recorded for their conversations. */
export function renderResultsSection(report: UsageReport): string {
  const rows = [['Conversations with a result', formatCount(report.results)]];
  if (report.successRate !== null) {
    rows.push(['Success rate', formatPercent(report.successRate)]);
    rows.push(['Cost per success', formatCost(report.costPerSuccess, report.costPerSuccessIsLowerBound)]);
  }
  if (report.meanScore !== null) rows.push(['Mean score', formatScore(report.meanScore)]);
  return renderTable(rows);
}
