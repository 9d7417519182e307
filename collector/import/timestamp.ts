import * as z from 'zod';
import { InvalidInputError } from '../../common/errors';
import { normalizeIsoTime, parseTimestamp } from '../../instrumentation/internal';

const ISO_TIME_WITH_OFFSET_PATTERN = z.regexes.datetime({ offset: true });

/**
 * Converts a record's `timestamp` to epoch milliseconds. Returns undefined if it is undefined or null.
 * @throws InvalidInputError unless it is a number or an ISO 8601 time with a UTC offset. The message omits the value.
 */
export function parseRecordTimestamp(timestamp: unknown): number | undefined {
  if (timestamp === undefined || timestamp === null) return undefined;
  if (typeof timestamp !== 'number' && !ISO_TIME_WITH_OFFSET_PATTERN.test(normalizeIsoTime(timestamp))) {
    throw new InvalidInputError(
      'the timestamp is not an ISO 8601 time with a UTC offset, such as 2026-12-31T14:30:00Z',
    );
  }
  return parseTimestamp(timestamp);
}
