/** Prices token counts that are not in the store, such as the rows of Anthropic's usage report. */
import { findPrice, type PriceTable } from './table';
import { PRICE_FIELD_BY_KIND, type TokenKind } from './token-kinds';

const TOKENS_PER_PRICE_UNIT = 1e6;

/** A quantity of one kind, all of which has the same rate. */
export interface Usage {
  /** The UTC date, as YYYY-MM-DD. */
  day: string;
  /** The normalized model ID. For a fee, the name of the fee in parentheses. */
  model: string;
  kind: TokenKind | 'fee';
  /** The number of tokens or web searches. */
  quantity?: number;
  isBatch?: boolean;
  isFast?: boolean;
  isUsOnly?: boolean;
  isLongContext?: boolean;
}

/**
 * Returns the cost of `usage` in USD, or null if `prices` has no price for it. A property test checks that this agrees
 * with the SQL in collector/store/views/pricing.ts, which prices the recorded calls.
 */
export function computeUsageCost(usage: Usage, prices: PriceTable): number | null {
  const discountedQuantity = (usage.quantity ?? 0) * (1 - (prices.discount ?? 0) / 100);
  if (usage.kind === 'fee') return discountedQuantity * prices.webSearch;
  const price = findPrice(prices.models, usage.model, usage.day);
  if (!price || (usage.isFast && !price.fastFactor)) return discountedQuantity === 0 ? 0 : null;

  let costUsd = (discountedQuantity * price[PRICE_FIELD_BY_KIND[usage.kind]]) / TOKENS_PER_PRICE_UNIT;
  if (usage.isLongContext)
    costUsd *= price.longContext?.[usage.kind === 'output' ? 'outputFactor' : 'inputFactor'] || 1;
  if (usage.isBatch) costUsd *= prices.batchFactor || 1;
  if (usage.isFast) costUsd *= price.fastFactor || 1;
  if (usage.isUsOnly) costUsd *= price.usOnlyFactor || 1;
  return costUsd;
}
