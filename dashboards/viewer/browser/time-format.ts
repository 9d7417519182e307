// Formats epoch milliseconds in the browser's locale. The time zone is UTC, to match the day boundaries of the
// report and of the charts.

import { UNKNOWN_VALUE } from '../../../common/format';
import { DAY_MS } from '../../../common/time';

const MINUTE_MS = 60_000;

function createUtcFormat(options: Intl.DateTimeFormatOptions): Intl.DateTimeFormat {
  return new Intl.DateTimeFormat(undefined, { ...options, timeZone: 'UTC', hourCycle: 'h23' });
}

const DATE_FORMAT = createUtcFormat({ dateStyle: 'medium' });
const MINUTE_FORMAT = createUtcFormat({ dateStyle: 'medium', timeStyle: 'short' });
const SECOND_FORMAT = createUtcFormat({ dateStyle: 'medium', timeStyle: 'medium' });

export const formatDate = (time: number): string => DATE_FORMAT.format(time);
export const formatTimeRange = (from: number, to: number): string => `${MINUTE_FORMAT.formatRange(from, to)} UTC`;

export function formatTime(time: number | null, { includeSeconds = false } = {}): string {
  if (time === null) return UNKNOWN_VALUE;
  const timeFormat = includeSeconds ? SECOND_FORMAT : MINUTE_FORMAT;
  return `${timeFormat.format(time)} UTC`;
}

/** Formats a tick of a time axis: as a date at midnight or if ticks are days apart, and otherwise as a time of day. */
export function formatTimeTick(time: number, tickIntervalMs: number): string {
  if (tickIntervalMs >= DAY_MS || time % DAY_MS === 0) {
    return createUtcFormat({ month: 'short', day: 'numeric' }).format(time);
  }
  return createUtcFormat({ timeStyle: tickIntervalMs < MINUTE_MS ? 'medium' : 'short' }).format(time);
}
