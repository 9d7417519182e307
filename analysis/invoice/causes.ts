/** Infers why the recorded cost of a day and model differs from its billed cost. */
import { TOKEN_KINDS } from '../../collector/pricing/token-kinds';
import { sumBy } from '../../common/collections';
import { formatPercent } from '../../common/format';
import { isFeeName, WEB_SEARCH, type InvoiceRow } from './invoice';
import type { RecordedUsage } from './recorded-spend';
import { computeToleranceUsd } from './tolerance';

/** Token counts match if those of each kind differ by at most this share of all recorded tokens. */
const TOKEN_COUNT_TOLERANCE_SHARE = 0.001;

/** One day and model whose recorded cost does not match its billed cost. */
interface Discrepancy<Cost = number> {
  model: string;
  recordedUsage: RecordedUsage;
  billedRows: InvoiceRow[];
  recordedUsd: Cost;
  billedUsd: Cost;
  toleranceShare: number;
}

/** Returns the most likely cause of `discrepancy`. A cost is null if it depends on a missing price. */
export function describeCause(discrepancy: Discrepancy<number | null>): string {
  const { model, recordedUsage, billedRows, recordedUsd, billedUsd } = discrepancy;
  if (recordedUsd === null || billedUsd === null) return 'no price: add the model to the config file';
  if (isFeeName(model) && model !== WEB_SEARCH) return 'a fee that API responses do not report';

  const billedTokenCount = sumQuantity(billedRows);
  const hasBilledTokenCounts = billedTokenCount > 0 && model !== WEB_SEARCH;
  // If the usage is the same on both sides, only the price can explain the difference in cost.
  const isSameUsage = hasBilledTokenCounts
    ? hasMatchingTokenCounts(recordedUsage, billedRows)
    : hasMatchingCostBeforeDiscount({ ...discrepancy, recordedUsd, billedUsd });
  if (isSameUsage && recordedUsd > 0 && billedUsd > 0) return describePriceDifference(recordedUsd, billedUsd);

  const hasUnbilledUsage = hasBilledTokenCounts
    ? billedTokenCount < sumRecordedTokens(recordedUsage)
    : billedUsd < recordedUsd;
  if (hasUnbilledUsage) return 'calls that are not on this invoice: another key, workspace or subscription';
  return recordedUsage.hasIncompleteCalls ? 'incomplete calls, or untraced traffic' : 'untraced traffic';
}

function hasMatchingTokenCounts(recordedUsage: RecordedUsage, billedRows: InvoiceRow[]): boolean {
  const maxDifference = TOKEN_COUNT_TOLERANCE_SHARE * sumRecordedTokens(recordedUsage);
  return TOKEN_KINDS.every((kind) => {
    const billedTokenCount = sumQuantity(billedRows.filter((row) => row.kind === kind));
    return Math.abs(billedTokenCount - recordedUsage.tokenCountByKind[kind]) <= maxDifference;
  });
}

/**
 * For billing data without token counts. Returns true if the list cost matches the recorded cost, or if every token
 * kind is billed at the same discount from its recorded cost.
 */
function hasMatchingCostBeforeDiscount(discrepancy: Discrepancy): boolean {
  const { recordedUsage, billedRows, recordedUsd, billedUsd, toleranceShare } = discrepancy;
  const isWithinTolerance = (actualUsd: number, expectedUsd: number): boolean =>
    Math.abs(actualUsd - expectedUsd) <= computeToleranceUsd(toleranceShare, expectedUsd, billedRows);

  const listCostUsd = sumBy(billedRows, (row) => row.listCostUsd ?? 0);
  if (isWithinTolerance(listCostUsd, recordedUsd)) return true;
  // Web search fees have no token kinds whose discounts could be compared.
  if (billedUsd >= recordedUsd || discrepancy.model === WEB_SEARCH) return false;
  return TOKEN_KINDS.every((kind) => {
    const kindRows = billedRows.filter((row) => row.kind === kind);
    const actualUsd = sumBy(kindRows, (row) => row.costUsd ?? 0);
    const expectedUsd = (recordedUsage.costUsdByKind[kind] * billedUsd) / recordedUsd;
    return isWithinTolerance(actualUsd, expectedUsd);
  });
}

function describePriceDifference(recordedUsd: number, billedUsd: number): string {
  const percentage = formatPercent(Math.abs(1 - billedUsd / recordedUsd));
  const direction = billedUsd < recordedUsd ? 'lower; see prices.discount' : 'higher';
  return `price difference: the billed price is ${percentage} ${direction}`;
}

function sumQuantity(billedRows: InvoiceRow[]): number {
  return sumBy(billedRows, (row) => row.quantity ?? 0);
}

function sumRecordedTokens(recordedUsage: RecordedUsage): number {
  return sumBy(TOKEN_KINDS, (kind) => recordedUsage.tokenCountByKind[kind]);
}
