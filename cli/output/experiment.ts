import type { Arm, ControlComparison, Estimate, Experiment } from '../../analysis/experiment/experiment';
import {
  formatCost,
  formatCount,
  formatDuration,
  formatPercent,
  formatQuantity,
  formatScore,
  sanitizeTerminalText,
  UNKNOWN_VALUE,
} from '../../common/format';
import { renderBulletList, renderSections, renderTable, type Section } from './text';

type NumberFormatter = (value: number) => string;

/** Renders the output of `experiment`: a table of the arms, and then each arm's difference from the control. */
export function renderExperiment({ arms, by, control, notes }: Experiment): string {
  const sections: Section[] = [{ title: `Arms by ${by}`, body: renderArmTable(arms, control) }];
  for (const { key, againstControl } of arms) {
    if (againstControl) {
      sections.push({ title: `${key} against ${control}`, body: renderControlComparison(againstControl) });
    }
  }
  sections.push({ title: 'Notes', body: renderBulletList(notes) });
  return renderSections(sections);
}

function renderArmTable(arms: Arm[], controlKey: string): string {
  const hasScores = arms.some((arm) => arm.meanScore !== null);
  const header = [
    '',
    'Conversations',
    'Results',
    'Success',
    '95% interval',
    ...(hasScores ? ['Score'] : []),
    'Mean cost',
    'Mean time',
    'Cost per success',
  ];
  const rows = arms.map((arm) => [
    arm.key === controlKey ? `${arm.key} (control)` : arm.key,
    formatCount(arm.conversations),
    formatCount(arm.results),
    formatPercent(arm.successRate),
    arm.successInterval ? arm.successInterval.map(formatPercent).join(' to ') : '',
    ...(hasScores ? [formatScore(arm.meanScore)] : []),
    formatCost(arm.costPerConversation, arm.costIsLowerBound),
    formatDuration(arm.wallMsPerConversation),
    formatCost(arm.costPerSuccess, arm.costIsLowerBound),
  ]);
  return renderTable([header, ...rows]);
}

function renderControlComparison(comparison: ControlComparison): string {
  const { score, saving, pairedTasks } = comparison;
  const formatPercentChange = withPlusSign(formatPercent);
  const rows = [
    buildEstimateRow('Success rate, in points', comparison.successRate, withPlusSign(formatPercentagePoints)),
  ];
  if (score) rows.push(buildEstimateRow('Score', score, withPlusSign(formatScore)));
  rows.push(
    buildEstimateRow('Cost per conversation', comparison.costPerConversation, formatPercentChange),
    buildEstimateRow('Cost per success', comparison.costPerSuccess, formatPercentChange),
    buildEstimateRow('Wall time', comparison.wallTime, formatPercentChange),
  );
  if (saving) {
    rows.push(buildEstimateRow('Measured savings against all-Opus', saving.measured, formatPercent));
    rows.push(['Estimated savings against all-Opus', formatPercent(saving.estimated), '']);
  }

  const lines = [`  ${sanitizeTerminalText(comparison.verdict)}`, renderTable(rows)];
  if (pairedTasks !== null)
    lines.push(`  Paired over the ${formatQuantity(pairedTasks, 'task')} that ran in both arms.`);
  return lines.join('\n');
}

/** Returns three cells: the label, the point estimate and its confidence interval. */
function buildEstimateRow(label: string, metric: Estimate, formatValue: NumberFormatter): string[] {
  if (!metric) return [label, UNKNOWN_VALUE, ''];
  return [label, formatValue(metric.estimate), `(${metric.interval.map(formatValue).join(' to ')})`];
}

/** Returns a formatter that prefixes positive values with `+`. */
function withPlusSign(formatValue: NumberFormatter): NumberFormatter {
  return (value) => (value > 0 ? `+${formatValue(value)}` : formatValue(value));
}

function formatPercentagePoints(ratio: number): string {
  return formatCount(ratio * 100);
}
