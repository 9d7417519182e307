/** The common representation of Anthropic's billing data, which both the Console and the API readers produce. */
import type { Usage } from '../../collector/pricing/usage-cost';

/** The `InvoiceRow.model` of web search fees. */
export const WEB_SEARCH = '(web search)';

/** One line of Anthropic's billing data. A row of the usage report has a `quantity`, and one of the cost report a cost. */
export interface InvoiceRow extends Usage {
  costUsd?: number;
  /** The cost before discounts. */
  listCostUsd?: number;
  /** True if `costUsd` was rounded to whole cents. */
  isRounded?: boolean;
}

/** Anthropic's billing data, from Console exports or from the Analytics API. */
export interface Invoice {
  rows: InvoiceRow[];
  /** The complete UTC days that the data covers, including days without rows. */
  days: string[];
  /** Messages for the user about excluded days. */
  notes: string[];
}

/** Converts a `cost_type` such as `web_search` to the `InvoiceRow.model` of that fee. */
export function toFeeName(costType: string): string {
  return `(${costType.replaceAll('_', ' ')})`;
}

export function isFeeName(model: string): boolean {
  return model.startsWith('(');
}
