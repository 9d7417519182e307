/*
 * The dimensions that calls can be grouped by and filtered on. The `--by` values, the filter options, the API's filter
 * parameters and their SQL are all derived from this table. CONTRIBUTING.md explains how to add a dimension.
 */
import type { ColumnName } from './schema/columns';

/** A dimension whose value is a stored column. */
interface ColumnDimension {
  column: ColumnName;
  /** If present, the commands have the filter option `--<dimension> <argumentName>`. */
  filterOption?: { argumentName: string; envVar?: string };
}

/** A dimension that is computed by a query, and so can be used only in `--by`. */
interface ComputedDimension {
  /** Builds a String expression over the view's row `u`. `timeZoneLiteral` is a quoted SQL literal. */
  buildExpression(timeZoneLiteral: string): string;
  /** Groups are ordered by a time dimension before their cost. */
  isTime?: boolean;
}

/**
 * The model of the row `u`, with `FAST_MODE_SUFFIX` in fast mode. A row without billed tokens, such as an interrupted
 * consultation, has no `price_key` and is attributed to the model of its role.
 */
export const ROW_MODEL = "toString(if(u.price_key = '', if(u.role = 'advisor', u.advisor, u.executor), u.price_key))";

// ADVISORSCOPE_SERVICE and ADVISORSCOPE_CONVERSATION label an agent's calls. The filters use other variables, so that a
// report that is run in that agent's environment still includes the other agents.
export const COLUMN_DIMENSIONS = {
  service: { column: 'service', filterOption: { argumentName: 'name', envVar: 'ADVISORSCOPE_ONLY_SERVICE' } },
  environment: { column: 'environment', filterOption: { argumentName: 'name' } },
  version: { column: 'service_version' },
  conversation: {
    column: 'conversation',
    filterOption: { argumentName: 'id', envVar: 'ADVISORSCOPE_ONLY_CONVERSATION' },
  },
} satisfies Record<string, ColumnDimension>;

const COMPUTED_DIMENSIONS: Record<string, ComputedDimension> = {
  model: { buildExpression: () => ROW_MODEL },
  pair: { buildExpression: () => "concat(u.executor, if(u.advisor = '', '', '+'), u.advisor)" },
  day: { buildExpression: (timeZoneLiteral) => `toString(toDate(u.time, ${timeZoneLiteral}))`, isTime: true },
  month: { buildExpression: (timeZoneLiteral) => `formatDateTime(u.time, '%Y-%m', ${timeZoneLiteral})`, isTime: true },
};

export const DIMENSIONS: ReadonlyMap<string, ColumnDimension | ComputedDimension> = new Map(
  Object.entries({ ...COLUMN_DIMENSIONS, ...COMPUTED_DIMENSIONS }),
);

export type ColumnDimensionName = keyof typeof COLUMN_DIMENSIONS;

/** The name of a dimension that has a `filterOption`. */
export type FilterName = {
  [Name in ColumnDimensionName]: (typeof COLUMN_DIMENSIONS)[Name] extends { filterOption: object } ? Name : never;
}[ColumnDimensionName];

export const FILTER_OPTIONS = Object.entries<ColumnDimension>(COLUMN_DIMENSIONS).flatMap(([name, { filterOption }]) =>
  filterOption ? [{ name: name as FilterName, ...filterOption }] : [],
);

/** Returns an object with the property `getValue(name)` for each filter option. */
export function mapFilterNames<Value>(getValue: (name: FilterName) => Value): Record<FilterName, Value> {
  return Object.fromEntries(FILTER_OPTIONS.map(({ name }) => [name, getValue(name)])) as Record<FilterName, Value>;
}

export function isTimeDimension(name: string): boolean {
  return COMPUTED_DIMENSIONS[name]?.isTime === true;
}
