/* Narrows values of untrusted JSON. No function throws: a value of the wrong type gives `undefined` or `[]`. */

export type JsonObject = Record<string, unknown>;

export function asObject(value: unknown): JsonObject | undefined {
  return typeof value === 'object' && value !== null && !Array.isArray(value) ? (value as JsonObject) : undefined;
}

export function asArray(value: unknown): unknown[] {
  return Array.isArray(value) ? value : [];
}

/** Accepts a non-negative safe integer. */
export function asCount(value: unknown): number | undefined {
  return Number.isSafeInteger(value) && (value as number) >= 0 ? (value as number) : undefined;
}

const IDENTIFIER_PATTERN = /^[\w.:@/[\]-]{1,256}$/;

/**
 * Accepts an id, a model name or an error code. Rejects free text, so that message content in an unexpected field is
 * never exported.
 */
export function asIdentifier(value: unknown): string | undefined {
  return typeof value === 'string' && IDENTIFIER_PATTERN.test(value) ? value : undefined;
}

/** Returns `undefined` if `text` is not valid JSON, or is JSON for anything but an object. */
export function parseObject(text: string): JsonObject | undefined {
  try {
    return asObject(JSON.parse(text));
  } catch {
    return undefined;
  }
}
