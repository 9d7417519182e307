/* Builds SQL literals, and the SQL conditions of a call filter. */
import { COLUMN_DIMENSIONS, type ColumnDimensionName } from './dimensions';

/**
 * Returns a SQL expression for `text`. Text with special characters is hex-encoded, so that neither ClickHouse nor
 * Grafana's macro and variable expansion can interpret part of it as syntax.
 */
export function toSqlString(text: string): string {
  const isSafe = /^[\w .:/@-]*$/.test(text) && !text.includes('--');
  return isSafe ? `'${text}'` : `unhex('${Buffer.from(text).toString('hex')}')`;
}

export function toSqlTime(epochMs: number): string {
  return `fromUnixTimestamp64Milli(toInt64(${Math.floor(epochMs)}), 'UTC')`;
}

/** SQL expressions by column name. */
export type ColumnExpressions = Record<string, string>;

export function buildSelectList(columns: ColumnExpressions): string {
  return Object.entries(columns)
    .map(([name, expression]) => `${expression} AS ${name}`)
    .join(', ');
}

/** Selects the calls that a command applies to. A dimension's property is the value that the calls must have. */
export interface CallFilter extends Partial<Record<ColumnDimensionName, string>> {
  /** Epoch milliseconds, inclusive. */
  from?: number;
  /** Epoch milliseconds, exclusive. */
  to?: number;
  /** The ID of one `advisorscope run`. */
  run?: string;
  /** An empty value selects the calls that do not have the tag. */
  tags?: Record<string, string>;
}

/**
 * Returns the SQL conditions of `filter`, except for its time range, by the name of the column that each one tests.
 *
 * @param columnPrefix A table alias with its dot, such as "u.", or an empty string.
 */
export function buildColumnConditions(filter: CallFilter, columnPrefix: string): Record<string, string> {
  const conditions: Record<string, string> = {};
  const addCondition = (column: string, value: string | undefined): void => {
    if (value !== undefined) conditions[column] = `${columnPrefix}${column} = ${toSqlString(value)}`;
  };
  for (const [name, { column }] of Object.entries(COLUMN_DIMENSIONS)) {
    addCondition(column, filter[name as ColumnDimensionName]);
  }
  addCondition('run', filter.run);
  const tagConditions = Object.entries(filter.tags ?? {}).map(
    ([key, value]) => `${columnPrefix}tags[${toSqlString(key)}] = ${toSqlString(value)}`,
  );
  if (tagConditions.length > 0) conditions.tags = tagConditions.join(' AND ');
  return conditions;
}

/** Whether `filter` can be applied to a table that has only `time` and `columns`. */
export function isFilterLimitedToColumns(filter: CallFilter, columns: string[]): boolean {
  return Object.keys(buildColumnConditions(filter, '')).every((column) => columns.includes(column));
}

/** Returns all of `filter` as one SQL condition on unqualified columns. An empty filter gives "1". */
export function buildFilterCondition(filter: CallFilter): string {
  const conditions: string[] = [];
  if (filter.from !== undefined) conditions.push(`time >= ${toSqlTime(filter.from)}`);
  if (filter.to !== undefined) conditions.push(`time < ${toSqlTime(filter.to)}`);
  conditions.push(...Object.values(buildColumnConditions(filter, '')));
  return conditions.join(' AND ') || '1';
}
