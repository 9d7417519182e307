/* The dimensions and metrics of the rollups, as SQL expressions over a row of `step_log` with the table alias `f`. */
import { PROMPT_BAND_TOKENS } from '../../pricing/table';
import { buildPromptTokensSql } from '../../pricing/token-kinds';
import { COLUMN_NAMES, COLUMNS, STEP_CATEGORY, TOKEN_COLUMNS, type Column } from '../schema/columns';
import type { ColumnExpressions } from '../sql';

// Stored names:
// - `lane` is the step category (`STEP_CATEGORY`).
// - `opens_call` marks a call's first step.
// - `price_keys` lists the price keys of all of a call's steps.

export function selectStepColumns(names: readonly string[]): ColumnExpressions {
  return Object.fromEntries(names.map((name) => [name, `f.${name}`]));
}

function selectDimensionColumns(dimension: Column['dimension']): ColumnExpressions {
  return selectStepColumns(COLUMN_NAMES.filter((name) => COLUMNS[name].dimension === dimension));
}

const PROMPT_TOKENS = buildPromptTokensSql('f.');
const IS_CALL = `f.opens_call AND f.lane != ${STEP_CATEGORY.unitemised}`;

/** The columns that every rollup is grouped by: everything that a filter or a price can depend on. */
export const DIMENSIONS: ColumnExpressions = {
  ...selectDimensionColumns('all'),
  price_keys: 'f.price_keys',
  agent: "toLowCardinality(if(f.subagent = '', 'main', 'subagent'))",
  role: `toLowCardinality(multiIf(f.lane = ${STEP_CATEGORY.consultation}, 'advisor', f.lane = ${STEP_CATEGORY.unitemised}, toString(f.kind), 'executor'))`,
  unitemised: `f.lane = ${STEP_CATEGORY.unitemised}`,
  // The prompt size, for long-context prices. A sum over several prompts does not show that any of them was long.
  prompt_band: `toUInt16(if(f.summed, 0, intDiv(${PROMPT_TOKENS} + ${PROMPT_BAND_TOKENS - 1}, ${PROMPT_BAND_TOKENS})))`,
};

/** The columns with many distinct values, which only the rows at `ROLLUP_LEVEL.conversation` are grouped by. */
export const CONVERSATION_DIMENSIONS = selectDimensionColumns('conversation');

interface Metric {
  /** The value of one step. */
  stepValue: string;
  /** The aggregate function that combines the values of steps, and those of rollup rows. */
  aggregate: string;
  /** The value is NULL in the rows at `ROLLUP_LEVEL.totals`. */
  isPerConversation?: boolean;
}

const defineSum = (expression: string): Metric => ({ stepValue: `toUInt64(${expression})`, aggregate: 'sum' });

/** A metric of the whole call is taken from its first step only. */
export const METRICS: Record<string, Metric> = {
  ...Object.fromEntries(TOKEN_COLUMNS.map((name) => [name, defineSum(`f.${name}`)])),
  calls: defineSum(IS_CALL),
  consultations: defineSum(`f.lane = ${STEP_CATEGORY.consultation}`),
  web_searches: defineSum('f.web_searches * f.opens_call'),
  duration_ms: defineSum('f.duration_ms * f.opens_call'),
  pauses: { stepValue: "if(f.pause_source = '', [], [f.pause_ms])", aggregate: 'groupArrayArray' },
  start_time: { stepValue: `if(${IS_CALL}, f.time, NULL)`, aggregate: 'min', isPerConversation: true },
  end_time: {
    stepValue: `if(${IS_CALL}, addMilliseconds(f.time, f.duration_ms), NULL)`,
    aggregate: 'max',
    isPerConversation: true,
  },
};

/** Converts one row of `step_log` to the dimensions and metrics of a rollup row. */
export const STEP_AS_ROLLUP_ROW: ColumnExpressions = {
  ...DIMENSIONS,
  ...CONVERSATION_DIMENSIONS,
  ...Object.fromEntries(Object.entries(METRICS).map(([name, { stepValue }]) => [name, stepValue])),
};

export const ROLLUP_COLUMN_NAMES = Object.keys(STEP_AS_ROLLUP_ROW);
