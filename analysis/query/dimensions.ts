/** Parses `--by`, as in `--by service,day` or `--by tag:tenant`, and builds the SQL that calls are grouped by. */
import { DIMENSIONS, getColumnGranularity, toSqlString } from '../../collector/store/reader';
import { InvalidInputError } from '../../common/errors';

const MAX_DIMENSIONS = 6;

/** Returns KEY for a `dimension` of the form `tag:KEY`, and undefined for any other dimension. */
export function parseTagDimension(dimension: string): string | undefined {
  return /^tag:(.+)$/s.exec(dimension)?.[1];
}

/**
 * @param timeZone A name that `resolveTimeZone` has validated. It is not escaped here.
 * @throws InvalidInputError if `dimension` is unknown.
 */
export function buildDimensionExpression(dimension: string, timeZone = 'UTC'): string {
  const tagKey = parseTagDimension(dimension);
  if (tagKey !== undefined) return `u.tags[${toSqlString(tagKey)}]`;
  const definition = DIMENSIONS.get(dimension);
  if (!definition) {
    throw new InvalidInputError(
      `Unknown dimension "${dimension}" in --by. Use ${[...DIMENSIONS.keys()].join(', ')} or tag:KEY.`,
    );
  }
  return 'column' in definition ? `toString(u.${definition.column})` : definition.buildExpression(`'${timeZone}'`);
}

/** Whether `dimension` is in the view `conversation_usage`, but not in `usage`. */
export function isHighCardinalityDimension(dimension: string): boolean {
  const definition = DIMENSIONS.get(dimension);
  if (!definition) return parseTagDimension(dimension) !== undefined;
  return 'column' in definition && getColumnGranularity(definition.column) === 'conversation';
}

/** Parses one or more comma-separated lists of dimension names, and removes duplicates. */
export function parseDimensions(commaSeparatedLists: string | string[]): string[] {
  const names = [commaSeparatedLists].flat().flatMap((list) => list.split(','));
  const dimensions = [...new Set(names.map((name) => name.trim()))];
  if (dimensions.length > MAX_DIMENSIONS) {
    throw new InvalidInputError(`--by takes at most ${MAX_DIMENSIONS} dimensions, but got ${dimensions.length}.`);
  }
  return dimensions;
}
