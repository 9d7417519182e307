/** Validates and parses the parameters that restrict a query to a time range and a subset of calls. */
import * as z from 'zod';
import { mapFilterNames, type CallFilter } from '../../collector/store/reader';
import { InvalidInputError } from '../../common/errors';
import { parseTimeRange, resolveTimeZone } from '../../common/time-range';

const optionalString = z.string().optional();

/** The filter parameters as they arrive in command-line options or in a URL query string. */
export const filterParametersSchema = z.strictObject({
  from: optionalString,
  to: optionalString,
  timezone: optionalString,
  baseline: optionalString,
  ...mapFilterNames(() => optionalString),
  where: z.union([z.string(), z.array(z.string())]).optional(),
});
export type FilterParameters = z.infer<typeof filterParametersSchema>;

export interface QueryFilter extends CallFilter {
  baseline?: string;
  timezone?: string;
}

/**
 * @param nowMs The reference time for relative values such as `7d`.
 * @throws InvalidInputError if the time zone, a tag filter or the time range is invalid.
 */
export function parseQueryFilter(parameters: FilterParameters & Pick<CallFilter, 'run'>, nowMs: number): QueryFilter {
  const { baseline, run } = parameters;
  const timezone = parameters.timezone === undefined ? undefined : resolveTimeZone(parameters.timezone);
  const tags = parseTagFilters([parameters.where ?? []].flat());
  return {
    ...parseTimeRange(parameters, nowMs, timezone),
    timezone,
    baseline,
    ...mapFilterNames((name) => parameters[name]),
    run,
    tags,
  };
}

/** Returns the required value of each tag, or undefined if `whereValues` is empty. */
function parseTagFilters(whereValues: string[]): Record<string, string> | undefined {
  if (whereValues.length === 0) return undefined;
  const valuesByKey = new Map<string, string>();
  for (const { key, value } of whereValues.map(parseTagFilter)) {
    if (valuesByKey.has(key)) {
      throw new InvalidInputError(
        `--where has the tag "${key}" more than once, but a call has only one value per tag. Use --by tag:KEY to compare values.`,
      );
    }
    valuesByKey.set(key, value);
  }
  return Object.fromEntries(valuesByKey);
}

/** Parses `KEY=VALUE` or `tag:KEY=VALUE`. */
function parseTagFilter(whereValue: string): { key: string; value: string } {
  const match = /^(?:tag:)?([^=]+)=(.*)$/s.exec(whereValue);
  if (!match) throw new InvalidInputError(`Invalid --where "${whereValue}": expected a tag as KEY=VALUE.`);
  return { key: match[1]!, value: match[2]! };
}
