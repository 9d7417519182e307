import { DAY_MS, toIsoDate } from '../../common/time';

/** Lists UTC dates as YYYY-MM-DD, from the day that contains `fromMs` to the last day that has ended by `toMs`. */
export function listCompleteDays(fromMs: number, toMs: number): string[] {
  const firstEpochDay = Math.floor(fromMs / DAY_MS);
  const dayCount = Math.max(0, Math.floor(toMs / DAY_MS) - firstEpochDay);
  return Array.from({ length: dayCount }, (_, index) => toIsoDate((firstEpochDay + index) * DAY_MS));
}

/** Selects a part of Anthropic's billing data. It does not apply to the recorded spend. */
export interface InvoiceFilter {
  workspace?: string;
  apiKeyName?: string;
  /** The start of the time range, in epoch milliseconds. */
  from?: number;
  /** The exclusive end of the time range, in epoch milliseconds. */
  to?: number;
}
