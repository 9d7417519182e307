import type { Reconciliation } from '../../analysis/invoice/reconcile';
import { formatPercent, formatSignedUsd, formatUsd, sanitizeTerminalText } from '../../common/format';
import { formatBold, renderBulletList, renderSections, renderTable } from './text';

const COST_KIND_LABELS: Record<string, string> = {
  input: 'Input',
  cache_read: 'Cache read',
  cache_write_5m: 'Cache write, 5 minutes',
  cache_write_1h: 'Cache write, 1 hour',
  output: 'Output',
  fee: 'Fees',
};

/** In the public JSON, `ours` is the recorded cost, `theirs` is the billed cost, and `gap` is their difference. */
type Amounts = Pick<Reconciliation, 'ours' | 'theirs' | 'gap'>;

const AMOUNT_HEADERS = ['Recorded', 'Billed', 'Difference'];

/**
 * Renders the output of `reconcile`.
 *
 * @param days The UTC dates that were compared, in ascending order.
 */
export function renderReconciliation(reconciliation: Reconciliation, days: string[], tolerancePercent: number): string {
  const heading = formatBold(`${days[0]} to ${days.at(-1)} (UTC)`);
  const body = renderSections([
    { title: 'By day and model', body: renderDailyTable(reconciliation) },
    { title: 'By token type', body: renderCostKindTable(reconciliation) },
    { title: 'Notes', body: renderBulletList(reconciliation.notes) },
  ]);
  return `${heading}\n${renderVerdict(reconciliation, tolerancePercent)}\n\n${body}`;
}

function renderVerdict(reconciliation: Reconciliation, tolerancePercent: number): string {
  const { ours: recordedUsd, theirs: billedUsd, seenShare: recordedRatio, withinTolerance } = reconciliation;
  if (withinTolerance === null) return 'The totals cannot be compared, because a model has no price.';
  const ratioNote = recordedRatio === null ? '' : ` (${formatPercent(recordedRatio)})`;
  return (
    `Anthropic billed ${formatUsd(billedUsd)}, and advisorscope recorded ${formatUsd(recordedUsd)}${ratioNote}: ` +
    `${withinTolerance ? 'within' : 'beyond'} the tolerance of ${tolerancePercent}%.`
  );
}

function renderDailyTable(reconciliation: Reconciliation): string {
  const { rows } = reconciliation;
  const cells = [
    ['', '', ...AMOUNT_HEADERS],
    ...rows.map((row) => [row.day, row.model, ...formatAmounts(row)]),
    ['Total', '', ...formatAmounts(reconciliation)],
  ];
  const table = renderTable(cells, 2);
  if (!rows.some((row) => row.cause)) return table;

  // The causes are appended to the rendered lines, because `renderTable` would right-align a last column.
  const causes = ['Likely cause', ...rows.map((row) => row.cause ?? '')];
  return table
    .split('\n')
    .map((line, index) => `${line}  ${sanitizeTerminalText(causes[index] ?? '')}`.trimEnd())
    .join('\n');
}

function renderCostKindTable({ byKind }: Reconciliation): string {
  const rows = byKind
    .filter((row) => row.ours !== 0 || row.theirs !== 0)
    .map((row) => [COST_KIND_LABELS[row.kind]!, ...formatAmounts(row)]);
  return rows.length > 0 ? renderTable([['', ...AMOUNT_HEADERS], ...rows]) : '';
}

function formatAmounts(amounts: Amounts): string[] {
  return [formatUsd(amounts.ours), formatUsd(amounts.theirs), formatSignedUsd(amounts.gap)];
}
