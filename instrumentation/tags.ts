/* Parses, validates and merges tags: the user-defined key-value pairs that calls can be filtered and grouped by. */
import { warnOnce } from './util/warnings';

export type Tags = Record<string, string>;

type KeyValuePair = [key: string, value: string];

const MAX_TAG_COUNT = 16;
const MAX_TAG_KEY_LENGTH = 64;
const MAX_TAG_VALUE_LENGTH = 256;
const TAG_VALUE_TYPES = ['string', 'number', 'boolean', 'bigint'];

export const NO_TAGS: Tags = Object.freeze({});

/**
 * Returns `baseTags` with `overrides` applied. A value of `''`, `null` or `undefined` removes a tag. An invalid tag is
 * dropped without throwing, so that its call is still recorded.
 *
 * @param onDropped Receives the reason for each dropped tag. The reason omits the key and value, which are user data.
 */
export function mergeTags(
  baseTags: Tags,
  overrides: Iterable<readonly [key: string, value: unknown]>,
  onDropped: (reason: string) => void = warnTagDropped,
): Tags {
  const tags = new Map(Object.entries(baseTags));
  for (const [key, value] of overrides) {
    if (value === '' || value === undefined || value === null) {
      tags.delete(key);
      continue;
    }
    const validationError = validateTag(key, value, tags);
    if (validationError) onDropped(validationError);
    else tags.set(key, String(value));
  }
  return Object.fromEntries(tags);
}

/** Returns the reason why the tag cannot be added to `tags`, or `undefined` if it can. */
function validateTag(key: string, value: unknown, tags: Map<string, string>): string | undefined {
  if (!TAG_VALUE_TYPES.includes(typeof value)) return 'a value must be a string, a number or a boolean';
  if (key === '' || key.length > MAX_TAG_KEY_LENGTH) return `a key must have 1 to ${MAX_TAG_KEY_LENGTH} characters`;
  if (String(value).length > MAX_TAG_VALUE_LENGTH) {
    return `a value must have at most ${MAX_TAG_VALUE_LENGTH} characters`;
  }
  if (tags.size >= MAX_TAG_COUNT && !tags.has(key)) return `a call can have at most ${MAX_TAG_COUNT} tags`;
  return undefined;
}

function warnTagDropped(reason: string): void {
  warnOnce(reason, `a tag was dropped: ${reason}.`);
}

/**
 * Parses OpenTelemetry's `key=value,key=value` format, in which values are percent-encoded. Pairs with an empty key or
 * value are omitted.
 */
export function parseKeyValueList(list = ''): KeyValuePair[] {
  // Converts the list to a query string. `&` and `+` are escaped first, because they are literal in this format.
  const queryString = list.replaceAll('&', '%26').replaceAll('+', '%2B').replaceAll(',', '&');
  const pairs = [...new URLSearchParams(queryString)].map(([key, value]): KeyValuePair => [key.trim(), value.trim()]);
  return pairs.filter(([key, value]) => key !== '' && value !== '');
}

/**
 * Parses the values of the repeatable option `--tag KEY=VALUE`.
 *
 * @throws Error if a value has no key or no `=`.
 */
export function parseTagOptions(optionValues: string[] = []): KeyValuePair[] {
  return optionValues.map((optionValue) => {
    const [, key, value] = /^([^=]+)=(.*)$/s.exec(optionValue) ?? [];
    if (key === undefined) throw new Error(`Invalid --tag "${optionValue}": expected KEY=VALUE.`);
    return [key, value!];
  });
}

/** Returns the tags of a CLI command: those of ADVISORSCOPE_TAGS, overridden by those of its `--tag` options. */
export function resolveCommandTags(optionValues?: string[]): Tags {
  return mergeTags(NO_TAGS, [...parseKeyValueList(process.env.ADVISORSCOPE_TAGS), ...parseTagOptions(optionValues)]);
}
