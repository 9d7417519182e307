/** A numeric timestamp below this is in seconds. As milliseconds it would be before 1974. */
const MAX_EPOCH_SECONDS = 1e11;

/** Converts epoch seconds, epoch milliseconds or an ISO 8601 time to epoch milliseconds. Other values give undefined. */
export function parseTimestamp(timestamp: unknown): number | undefined {
  if (typeof timestamp === 'number') return Math.round(timestamp < MAX_EPOCH_SECONDS ? timestamp * 1000 : timestamp);
  if (timestamp === undefined) return undefined;
  const epochMs = Date.parse(normalizeIsoTime(timestamp));
  return Number.isNaN(epochMs) ? undefined : epochMs;
}

/** Accepts a space instead of "T", and a UTC offset without a colon. */
export function normalizeIsoTime(timestamp: unknown): string {
  return String(timestamp)
    .trim()
    .replace(' ', 'T')
    .replace(/([+-]\d\d)(\d\d)$/, '$1:$2');
}
