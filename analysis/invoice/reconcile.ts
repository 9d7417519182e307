/** Compares the spend that the store recorded with what Anthropic billed, by day, model and token kind. */
import { mapTokenKinds } from '../../collector/pricing/token-kinds';
import { computeUsageCost } from '../../collector/pricing/usage-cost';
import { groupBy, sumBy } from '../../common/collections';
import { formatQuantity } from '../../common/format';
import { describeCause } from './causes';
import { WEB_SEARCH, type Invoice, type InvoiceRow } from './invoice';
import {
  SPEND_KIND_ORDER,
  toRecordedUsage,
  type RecordedRow,
  type RecordedSpend,
  type RecordedUsage,
} from './recorded-spend';
import { computeToleranceUsd } from './tolerance';

/** Costs are rounded to multiples of the inverse of this factor, which removes floating-point error. */
const USD_ROUNDING_FACTOR = 1e8;

/** Amounts in USD. An amount is null if it depends on a missing price. */
interface CostComparison {
  /** The recorded cost. */
  ours: number | null;
  /** The billed cost. */
  theirs: number | null;
  /** The billed cost minus the recorded cost. */
  gap: number | null;
}

interface ReconciliationRow extends CostComparison {
  day: string;
  model: string;
  /** The likely cause of `gap`, or null if it is within the tolerance. */
  cause: string | null;
}

/** The output of `reconcile --json`. The property names, including the nested ones, are public. */
export interface Reconciliation extends CostComparison {
  /** The recorded cost divided by the billed cost. */
  seenShare: number | null;
  /** Null if a price is missing. */
  withinTolerance: boolean | null;
  rows: ReconciliationRow[];
  byKind: Array<CostComparison & { kind: string }>;
  notes: string[];
}

/** Returns the billed cost of an invoice row in USD, or null if that requires a missing price. */
type BilledCostLookup = (row: InvoiceRow) => number | null;

const NO_RECORDED_USAGE: RecordedUsage = {
  day: '',
  model: '',
  costUsd: 0,
  costUsdByKind: mapTokenKinds(() => 0),
  tokenCountByKind: mapTokenKinds(() => 0),
  hasIncompleteCalls: false,
};

/**
 * Compares only the days that `invoice` covers. For `withinTolerance`, differences on different days offset each other,
 * but differences for different models do not.
 *
 * @param toleranceShare The allowed difference as a share of the billed cost, such as 0.01 for 1%.
 */
export function reconcileInvoice(recorded: RecordedSpend, invoice: Invoice, toleranceShare: number): Reconciliation {
  const invoiceDays = new Set(invoice.days);
  const recordedRows = recorded.rows.filter((row) => invoiceDays.has(row.day));
  const billedRows = invoice.rows.filter((row) => invoiceDays.has(row.day));
  const daysWithCosts = new Set(billedRows.filter((row) => row.costUsd !== undefined).map((row) => row.day));
  const getBilledCost: BilledCostLookup = (row) => {
    if (row.costUsd !== undefined) return row.costUsd;
    // A usage row is priced with the store's price table, unless cost rows already cover its day.
    return daysWithCosts.has(row.day) ? 0 : computeUsageCost(row, recorded.prices);
  };

  const rows = compareByDayAndModel(recordedRows, billedRows, getBilledCost, toleranceShare);
  const total = compareCosts(sumOrNull(rows.map((row) => row.ours)), sumOrNull(rows.map((row) => row.theirs)));
  const toleranceUsd = computeToleranceUsd(toleranceShare, total.theirs ?? 0, billedRows);
  const hasUsageOnlyDay = billedRows.some((row) => !daysWithCosts.has(row.day));
  return {
    ...total,
    seenShare: total.ours !== null && total.theirs ? total.ours / total.theirs : null,
    withinTolerance: total.gap === null ? null : sumAbsoluteModelGaps(rows) <= toleranceUsd,
    rows,
    byKind: compareByKind(recordedRows, billedRows, getBilledCost),
    notes: [...invoice.notes, ...listReconciliationNotes(recorded, hasUsageOnlyDay)],
  };
}

/** Returns a row for each day and model that has a cost on either side, ordered by day and then by model. */
function compareByDayAndModel(
  recordedRows: RecordedRow[],
  billedRows: InvoiceRow[],
  getBilledCost: BilledCostLookup,
  toleranceShare: number,
): ReconciliationRow[] {
  const getRowKey = ({ day, model }: { day: string; model: string }): string => `${day} ${model}`;
  const recordedUsageByKey = new Map(
    [...recordedRows.map(toRecordedUsage), ...listWebSearchUsage(recordedRows)].map((usage) => [
      getRowKey(usage),
      usage,
    ]),
  );
  const billedRowsByKey = groupBy(billedRows, getRowKey);
  const keys = [...new Set([...billedRowsByKey.keys(), ...recordedUsageByKey.keys()])].toSorted();

  const rows: ReconciliationRow[] = [];
  for (const key of keys) {
    const recordedUsage = recordedUsageByKey.get(key) ?? NO_RECORDED_USAGE;
    const matchingBilledRows = billedRowsByKey.get(key) ?? [];
    const { day, model } = matchingBilledRows[0] ?? recordedUsage;
    const costs = compareCosts(recordedUsage.costUsd, sumOrNull(matchingBilledRows.map(getBilledCost)));
    if (costs.ours === 0 && costs.theirs === 0) continue;
    const toleranceUsd = computeToleranceUsd(toleranceShare, costs.theirs ?? 0, matchingBilledRows);
    const isWithinTolerance = costs.gap !== null && Math.abs(costs.gap) <= toleranceUsd;
    const cause = isWithinTolerance
      ? null
      : describeCause({
          model,
          recordedUsage,
          billedRows: matchingBilledRows,
          recordedUsd: costs.ours,
          billedUsd: costs.theirs,
          toleranceShare,
        });
    rows.push({ day, model, ...costs, cause });
  }
  return rows;
}

/** The store records web search fees with each model, whereas the invoice has one separate row per day. */
function listWebSearchUsage(recordedRows: RecordedRow[]): RecordedUsage[] {
  return [...groupBy(recordedRows, (row) => row.day)].map(([day, dayRows]) => ({
    ...NO_RECORDED_USAGE,
    day,
    model: WEB_SEARCH,
    costUsd: sumBy(dayRows, (row) => row.toolCost),
  }));
}

function compareByKind(
  recordedRows: RecordedRow[],
  billedRows: InvoiceRow[],
  getBilledCost: BilledCostLookup,
): Reconciliation['byKind'] {
  const sumBilledCost = (kind: InvoiceRow['kind']): number | null =>
    sumOrNull(billedRows.filter((row) => row.kind === kind).map(getBilledCost));
  const recordedUsages = recordedRows.map(toRecordedUsage);
  const tokenComparisons = SPEND_KIND_ORDER.map((kind) => {
    const recordedCosts = recordedUsages.map(({ costUsd, costUsdByKind, tokenCountByKind }) =>
      costUsd === null && tokenCountByKind[kind] > 0 ? null : costUsdByKind[kind],
    );
    return { kind, ...compareCosts(sumOrNull(recordedCosts), sumBilledCost(kind)) };
  });
  const recordedFeesUsd = sumBy(recordedRows, (row) => row.toolCost);
  return [...tokenComparisons, { kind: 'fee', ...compareCosts(recordedFeesUsd, sumBilledCost('fee')) }];
}

function sumAbsoluteModelGaps(rows: ReconciliationRow[]): number {
  const rowsByModel = [...groupBy(rows, (row) => row.model).values()];
  return sumBy(rowsByModel, (modelRows) => Math.abs(sumBy(modelRows, (row) => row.gap ?? 0)));
}

function listReconciliationNotes(recorded: RecordedSpend, hasUsageOnlyDay: boolean): string[] {
  const notes: string[] = [];
  if (hasUsageOnlyDay) {
    notes.push(
      'The usage export has no costs, so the billed tokens were priced like the recorded tokens. This checks token counts only; use the cost export to check prices too.',
    );
  }
  if (recorded.cloudCalls > 0) {
    notes.push(
      `Excluded from the recorded cost: ${formatQuantity(recorded.cloudCalls, 'call')} on cloud platforms, which issue their own invoices.`,
    );
  }
  if (recorded.transcriptCalls > 0) {
    notes.push(
      'The recorded cost includes Claude Code transcripts. Sessions that ran on a subscription are not on any API invoice.',
    );
  }
  return notes;
}

function compareCosts(recordedUsd: number | null, billedUsd: number | null): CostComparison {
  const gapUsd = recordedUsd === null || billedUsd === null ? null : billedUsd - recordedUsd;
  return { ours: roundUsd(recordedUsd), theirs: roundUsd(billedUsd), gap: roundUsd(gapUsd) };
}

function roundUsd(amountUsd: number | null): number | null {
  if (amountUsd === null) return null;
  // Adding 0 converts -0 to 0.
  return Math.round(amountUsd * USD_ROUNDING_FACTOR) / USD_ROUNDING_FACTOR + 0;
}

/** Returns null if any element of `amounts` is null. */
function sumOrNull(amounts: Array<number | null>): number | null {
  return amounts.includes(null) ? null : sumBy(amounts, (amount) => amount!);
}
