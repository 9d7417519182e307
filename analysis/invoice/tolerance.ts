/** Defines when a recorded cost and a billed cost count as equal. */
import type { InvoiceRow } from './invoice';

const MAX_ROUNDING_ERROR_USD = 0.005;
const EPSILON_USD = 1e-8;

/** Returns the largest difference from `amountUsd` that counts as a match, allowing for each row rounded to cents. */
export function computeToleranceUsd(toleranceShare: number, amountUsd: number, billedRows: InvoiceRow[]): number {
  const roundedRowCount = billedRows.filter((row) => row.isRounded).length;
  return toleranceShare * Math.abs(amountUsd) + MAX_ROUNDING_ERROR_USD * roundedRowCount + EPSILON_USD;
}
