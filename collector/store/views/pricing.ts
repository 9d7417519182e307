/*
 * Builds the SQL that computes costs from token counts. Costs are never stored, so a price change needs no rebuild.
 * Each row is joined with the rates (see pricing/rates.ts) of its own model, and with those of its baseline model.
 */
import { MODIFIER_WEIGHT, RATE_FIELDS, type RateConstants } from '../../pricing/rates';
import { buildPromptTokensSql, PROMPT_TOKEN_KINDS, TOKEN_KINDS } from '../../pricing/token-kinds';
import { METADATA_KEY } from '../metadata-keys';
import { buildSelectList, type ColumnExpressions } from '../sql';

// Stored names:
// - `price_keys` lists the price keys of all of a call's steps.
// - `offer_known` is true if it is known whether the advisor was enabled.
// - `offered` is true if the call had the advisor enabled.

/** A priced view names each of these in its WITH clause. */
const CONSTANT_TYPES: Record<keyof RateConstants, string> = {
  default_opus: 'String',
  first_bands: 'Array(UInt32)',
  web_search: 'Float64',
  all_known: 'String',
};

const FROM_STORED_RATES = `FROM documents FINAL WHERE name = '${METADATA_KEY.rateTable}'`;
/** The `RateTable` as JSON, in a query with FROM_STORED_RATES. */
export const STORED_RATES_JSON = 'body';

/** A condition on one LowCardinality column has the type LowCardinality(UInt8), which a view's column must not have. */
const toFlag = (condition: string): string => `CAST(${condition} AS UInt8)`;

/** The computed columns that need no prices. */
export const DERIVED_COLUMNS: ColumnExpressions = {
  prompt_tokens: buildPromptTokensSql(''),
  offered: "advisor != '' AND offer_known",
  answered: toFlag("outcome IN ('answered', 'truncated')"),
  failed: toFlag("outcome NOT IN ('', 'answered', 'truncated', 'refused', 'interrupted')"),
};

/** Builds a query with one row for each `Rate` in `ratesJsonSql`. */
export function buildRatesQuery(ratesJsonSql: string): string {
  const selectList = Object.keys(RATE_FIELDS).map((name) => `rate.${name} AS ${name}`);
  const tupleFields = Object.entries(RATE_FIELDS).map(([name, type]) => `${name} ${type}`);
  const rateArray = `JSONExtract(${ratesJsonSql}, 'rates', 'Array(Tuple(${tupleFields.join(', ')}))')`;
  return `SELECT ${selectList.join(', ')} FROM (SELECT arrayJoin(${rateArray}) AS rate ${FROM_STORED_RATES})`;
}

/** Builds the cost of a row's prompt at the rates of the joined table `alias`, in millionths of a dollar. */
function buildPromptCost(alias: string): string {
  const terms = PROMPT_TOKEN_KINDS.map((kind) => `${kind}_tokens * ${alias}.${kind}`);
  return `(${terms.join(' + ')})`;
}

/** The `modifiers` of the rates that apply to a row. */
const ROW_MODIFIERS = `batched * ${MODIFIER_WEIGHT.batched} + us_only * ${MODIFIER_WEIGHT.usOnly}
  + roundDown(toUInt32(prompt_band), first_bands) * ${MODIFIER_WEIGHT.promptBand}`;

/** Models with different tokenizers need different numbers of tokens for the same text. */
const BASELINE_SCALE = 'baseline.tokens_per_text / if(own.tokens_per_text = 0, 1, own.tokens_per_text)';

/**
 * The columns that depend on rates. A model without rates matches no row in a join, which leaves its rates and its
 * `tokens_per_text` zero. A cost is set to zero by multiplying by a condition, which is faster than `if`.
 */
const RATE_COLUMNS: ColumnExpressions = {
  ...Object.fromEntries(TOKEN_KINDS.map((kind) => [`${kind}_rate`, `own.${kind} / 1e6`])),
  unpriced: "price_key != '' AND own.tokens_per_text = 0",
  call_unpriced: toFlag('NOT match(price_keys, all_known)'),
  price_confirmed: 'own.confirmed OR own.tokens_per_text = 0',
  prompt_cost: `${buildPromptCost('own')} / 1e6`,
  output_cost: 'output_tokens * own.output / 1e6',
  tool_cost: 'web_searches * web_search',
  baseline_model: 'baseline.rate_key',
  baseline_confirmed: 'baseline.confirmed OR baseline.tokens_per_text = 0',
  repriced_cost: `((resumes = 0) * ${buildPromptCost('baseline')} + output_tokens * baseline.output) * (${BASELINE_SCALE}) / 1e6`,
  compared: "offered AND status = 'complete' AND NOT call_unpriced AND baseline.tokens_per_text != 0",
};

/** These are in an outer query, where ClickHouse does not analyse the expressions of their operands again. */
const TOTAL_COST_COLUMNS: ColumnExpressions = {
  cost: 'prompt_cost + output_cost + tool_cost',
  baseline_cost: "(role != 'advisor') * repriced_cost + tool_cost",
};

/**
 * Adds `DERIVED_COLUMNS` and the cost columns to `rowsQuery`.
 *
 * @param baselineSql The SQL expression for the baseline: "advisor", "executor", "opus" or a model ID.
 * @param ratesJsonSql The SQL expression for a `RateTable` as JSON. It may refer to STORED_RATES_JSON.
 */
export function buildPricedQuery(rowsQuery: string, baselineSql: string, ratesJsonSql: string): string {
  /** A condition and its result for `multiIf`, for the case that the baseline is the model in `modelColumn`. */
  const buildBaselineBranch = (modelColumn: 'advisor' | 'executor'): string =>
    `${baselineSql} = '${modelColumn}' OR (${baselineSql} = 'opus' AND ${modelColumn} LIKE '%opus%'), cityHash64(${modelColumn})`;
  const baselineModelHash = `multiIf(${buildBaselineBranch('advisor')}, ${buildBaselineBranch('executor')},
    cityHash64(if(${baselineSql} = 'opus', default_opus, ${baselineSql})))`;
  // A join on a number is faster than one on a string.
  const buildRatesJoin = (alias: string, modelHashSql: string): string => `
    ASOF LEFT JOIN (${buildRatesQuery(ratesJsonSql)}) AS ${alias}
    ON ${modelHashSql} + row_modifiers = cityHash64(${alias}.rate_key) + ${alias}.modifiers AND row_day >= ${alias}.first_day`;
  // Each constant is extracted from text. ClickHouse would not treat the field of a tuple as a constant.
  const namedExpressions = {
    constants_json: `assumeNotNull((SELECT JSONExtractRaw(${ratesJsonSql}, 'constants') ${FROM_STORED_RATES}))`,
    ...Object.fromEntries(
      Object.entries(CONSTANT_TYPES).map(([name, type]) => [name, `JSONExtract(constants_json, '${name}', '${type}')`]),
    ),
    row_modifiers: ROW_MODIFIERS,
    row_day: 'toUInt32(toDate(r.time))',
  };
  return `
    SELECT *, ${buildSelectList(TOTAL_COST_COLUMNS)} FROM (
      WITH ${buildSelectList(namedExpressions)}
      SELECT r.*, ${buildSelectList({ ...DERIVED_COLUMNS, ...RATE_COLUMNS })} FROM (${rowsQuery}) AS r
      ${buildRatesJoin('own', 'cityHash64(price_key)')} ${buildRatesJoin('baseline', baselineModelHash)})`;
}
