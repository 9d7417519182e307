// Parses the times, time ranges and time zones of command-line flags and query parameters.
import { TZDate, tzOffset } from '@date-fns/tz';
import * as z from 'zod';
import { InvalidInputError } from './errors';
import { DAY_MS, HOUR_MS, MINUTE_MS, toIsoTimeOrNull } from './time';

const MS_PER_UNIT: Record<string, number> = { m: MINUTE_MS, h: HOUR_MS, d: DAY_MS, w: 7 * DAY_MS };
const RELATIVE_TIME_PATTERN = /^(?:now-)?(\d{1,6})([mhdw])$/;
const EPOCH_MS_PATTERN = /^\d{13}$/;
const YEAR_MONTH_PATTERN = /^(\d{4})-(0[1-9]|1[0-2])$/;
const IANA_TIME_ZONE_PATTERN = /^[a-z][\w/+-]*$/i;
/** January and July: in either hemisphere, one of them is in daylight saving time and the other is not. */
const SAMPLED_MONTH_INDEXES = [0, 6];

/**
 * Returns the canonical spelling of an IANA time zone name, which ClickHouse requires.
 * @throws InvalidInputError if `name` is unknown or is a UTC offset.
 */
export function resolveTimeZone(name: string): string {
  try {
    const { timeZone } = new Intl.DateTimeFormat('en', { timeZone: name }).resolvedOptions();
    if (!IANA_TIME_ZONE_PATTERN.test(timeZone)) throw new RangeError('a UTC offset has no daylight saving time rules');
    return timeZone;
  } catch {
    throw new InvalidInputError(`"${name}" is not a time zone. Use a name such as Europe/Berlin or America/New_York.`);
  }
}

/** Whether the UTC offset of `timeZone` is a multiple of one hour, in both standard and daylight saving time. */
export function hasWholeHourOffset(timeZone: string | undefined): boolean {
  if (!timeZone) return true;
  return SAMPLED_MONTH_INDEXES.every((monthIndex) => {
    const date = new Date();
    date.setMonth(monthIndex);
    const offsetMinutes = tzOffset(timeZone, date);
    return offsetMinutes % 60 === 0;
  });
}

/**
 * Converts `text` to epoch milliseconds. Accepts `now`, a duration before now (`7d`), epoch milliseconds, a date,
 * a month or an ISO 8601 time.
 * @param boundary For `to`, a date or a month resolves to the start of the next one, so that the range includes it.
 * @param timeZone Applies if `text` has no UTC offset. The default is UTC.
 * @throws InvalidInputError if `text` has none of these formats.
 */
export function parseTime(text: string, boundary: 'from' | 'to', nowMs: number, timeZone?: string): number {
  if (text === 'now') return nowMs;

  const relativeMatch = RELATIVE_TIME_PATTERN.exec(text);
  if (relativeMatch) {
    const [, amount, unit] = relativeMatch;
    return nowMs - Number(amount) * MS_PER_UNIT[unit!]!;
  }

  if (EPOCH_MS_PATTERN.test(text)) return Number(text);

  const periodsToAdd = boundary === 'to' ? 1 : 0;
  if (z.iso.date().safeParse(text).success) return convertLocalTime(Date.parse(text) + periodsToAdd * DAY_MS, timeZone);

  const monthMatch = YEAR_MONTH_PATTERN.exec(text);
  if (monthMatch) {
    const [, year, month] = monthMatch;
    return convertLocalTime(Date.UTC(Number(year), Number(month) - 1 + periodsToAdd), timeZone);
  }

  // Also accepts a space instead of "T", and a time without seconds.
  const isoTime = text.replace(' ', 'T').replace(/(T\d\d:\d\d)(?=Z|[+-]|$)/, '$1:00');
  if (isIsoTimeWithOffset(isoTime)) return Date.parse(isoTime);
  if (isIsoTimeWithOffset(`${isoTime}Z`)) return convertLocalTime(Date.parse(`${isoTime}Z`), timeZone);

  throw new InvalidInputError(
    `"${text}" is not a time. Use a date (2026-12-31), a month (2026-12), a time (2026-12-31T14:30Z) or a duration (90m, 12h, 7d, 2w).`,
  );
}

function isIsoTimeWithOffset(text: string): boolean {
  return z.iso.datetime({ offset: true }).safeParse(text).success;
}

/** Converts a wall-clock time of `timeZone`, which was parsed as if it were UTC, to epoch milliseconds. */
function convertLocalTime(wallClockMs: number, timeZone: string | undefined): number {
  if (timeZone === undefined) return wallClockMs;
  const wallClock = new Date(wallClockMs);
  const startOfMinute = new TZDate(
    wallClock.getUTCFullYear(),
    wallClock.getUTCMonth(),
    wallClock.getUTCDate(),
    wallClock.getUTCHours(),
    wallClock.getUTCMinutes(),
    timeZone,
  );
  return startOfMinute.getTime() + (wallClockMs % MINUTE_MS);
}

/**
 * Parses both boundaries of the half-open range [from, to) with `parseTime`. An omitted boundary stays undefined.
 * @throws InvalidInputError if a boundary is invalid or the range is empty.
 */
export function parseTimeRange(
  range: { from?: string; to?: string },
  nowMs: number,
  timeZone?: string,
): Record<'from' | 'to', number | undefined> {
  const from = range.from === undefined ? undefined : parseTime(range.from, 'from', nowMs, timeZone);
  const to = range.to === undefined ? undefined : parseTime(range.to, 'to', nowMs, timeZone);
  if (from !== undefined && to !== undefined && from >= to) {
    throw new InvalidInputError(
      `The range is empty: it starts at ${formatBoundary(range.from!)}, which is not before ${formatBoundary(range.to!)}.`,
    );
  }
  return { from, to };
}

/** Shows epoch milliseconds as an ISO 8601 time, and any other boundary as the user wrote it. */
function formatBoundary(text: string): string | null {
  return EPOCH_MS_PATTERN.test(text) ? toIsoTimeOrNull(Number(text)) : text;
}
