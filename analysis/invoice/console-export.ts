/**
 * Parses the cost and usage exports of the Anthropic Console. A file may have been opened and saved in a spreadsheet
 * application, which can reformat its dates and numbers and add a total row.
 */
import { statSync } from 'node:fs';
import * as z from 'zod';
import { normalizeModelId } from '../../collector/pricing/model-ids';
import type { TokenKind } from '../../collector/pricing/token-kinds';
import { getErrorMessage, InvalidInputError, UserError } from '../../common/errors';
import { readTable, type ParsedTable, type TableRow } from '../../common/table-reader';
import { DAY_MS, toIsoDate } from '../../common/time';
import { listCompleteDays, type InvoiceFilter } from './days';
import { toFeeName, WEB_SEARCH, type Invoice, type InvoiceRow } from './invoice';

const DATE_COLUMN = 'usage_date_utc';
/** Maps each token count column of the usage export to its token kind. */
const TOKEN_KIND_BY_COLUMN: Record<string, TokenKind> = {
  usage_input_tokens_no_cache: 'input',
  usage_input_tokens_cache_read: 'cache_read',
  usage_input_tokens_cache_write_5m: 'cache_write_5m',
  usage_input_tokens_cache_write_1h: 'cache_write_1h',
  usage_output_tokens: 'output',
};
/** Maps the cost export's `token_type` to a token kind. */
const TOKEN_KIND_BY_TYPE: Record<string, TokenKind> = {
  input_no_cache: 'input',
  input_cache_read: 'cache_read',
  input_cache_write_5m: 'cache_write_5m',
  input_cache_write_1h: 'cache_write_1h',
  output: 'output',
};
const REQUIRED_COST_COLUMNS = ['model', 'token_type', 'cost_usd'];
const REQUIRED_USAGE_COLUMNS = ['model_version', ...Object.keys(TOKEN_KIND_BY_COLUMN)];
const EXPECTED_HEADER_DESCRIPTION = `${DATE_COLUMN}, and either model, token_type and cost_usd, or model_version and the usage_… columns, as the Console exports them`;

/** Matches a `context_window` such as "> 200k" or "200k-1M", but not "0-200k". */
const LONG_CONTEXT_PATTERN = /^\s*(>|[1-9]\d*k\s*[-–])/i;

// Limits on the file content that an error message quotes.
const MAX_QUOTED_CELL_LENGTH = 40;
const MAX_LISTED_VALUES = 20;

/**
 * Reads and merges the exports at `paths`. A row that also occurs in an earlier file is skipped, but identical rows
 * within one file are all kept.
 *
 * @throws UserError if a file cannot be read or is invalid. The message names the file.
 */
export async function readConsoleExports(paths: string[], filter: InvoiceFilter, nowMs: number): Promise<Invoice> {
  const earlierRowKeys = new Set<string>();
  const invoices: Invoice[] = [];
  for (const path of paths) {
    try {
      invoices.push(await readConsoleExport(path, filter, nowMs, earlierRowKeys));
    } catch (error) {
      throw new UserError(`Cannot read ${path}: ${getErrorMessage(error)}.`);
    }
  }
  return {
    rows: invoices.flatMap((invoice) => invoice.rows),
    days: [...new Set(invoices.flatMap((invoice) => invoice.days))].toSorted(),
    notes: [...new Set(invoices.flatMap((invoice) => invoice.notes))],
  };
}

/** Skips the rows whose key is in `earlierRowKeys`, and then adds the keys of this file's rows to that set. */
async function readConsoleExport(
  path: string,
  filter: InvoiceFilter,
  nowMs: number,
  earlierRowKeys: Set<string>,
): Promise<Invoice> {
  const table = await readTable(path, isExportHeader, EXPECTED_HEADER_DESCRIPTION);
  const dataRows = table.rows.filter((row) => !isTotalRow(row));
  const parseDay = createDayParser(dataRows);

  // The file covers the days from its first row to its last row, except those that had not ended when it was saved.
  const sortedDays = dataRows.map(parseDay).toSorted();
  const savedAtMs = Math.min(nowMs, statSync(path).mtimeMs);
  const fromMs = Math.max(Date.parse(sortedDays[0]!), filter.from ?? 0);
  const toMs = Math.min(Date.parse(sortedDays.at(-1)!) + DAY_MS, filter.to ?? Infinity);
  const coveredDays = new Set(listCompleteDays(fromMs, Math.min(toMs, savedAtMs)));
  const notes: string[] = [];
  if (toMs > savedAtMs) {
    notes.push(`Excluded ${toIsoDate(savedAtMs)} and later: that day was not over when the file was saved.`);
  }

  const workspaceRows = filterByColumn(dataRows, 'workspace', filter.workspace);
  const apiKeyRows = filterByColumn(workspaceRows, 'api_key', filter.apiKeyName);
  const selectedRows = apiKeyRows.filter((row) => coveredDays.has(parseDay(row)));
  const rows = selectedRows
    .filter((row) => !earlierRowKeys.has(getRowKey(row)))
    .flatMap((row) => {
      const day = parseDay(row);
      return hasCostColumns(Object.keys(row.cells)) ? parseCostRow(table, row, day) : parseUsageRow(table, row, day);
    });
  for (const row of selectedRows) earlierRowKeys.add(getRowKey(row));
  return { rows, days: [...coveredDays], notes };
}

function hasCostColumns(columns: string[]): boolean {
  return REQUIRED_COST_COLUMNS.every((column) => columns.includes(column));
}

function hasUsageColumns(columns: string[]): boolean {
  return REQUIRED_USAGE_COLUMNS.every((column) => columns.includes(column));
}

function isExportHeader(columns: string[]): boolean {
  return columns.includes(DATE_COLUMN) && (hasCostColumns(columns) || hasUsageColumns(columns));
}

/** A total row that was added in a spreadsheet has no model, and a date cell that is empty, "Total" or "Sum". */
function isTotalRow(row: TableRow): boolean {
  const hasModel = getCellText(row, 'model') !== '' || getCellText(row, 'model_version') !== '';
  return !hasModel && /^(total|sum)?$/i.test(getCellText(row, DATE_COLUMN));
}

function getRowKey(row: TableRow): string {
  return JSON.stringify(row.cells);
}

/** Returns '' for a missing cell, and for the dashes with which the Console marks an empty cell. */
function getCellText(row: TableRow, column: string): string {
  return String(row.cells[column] ?? '')
    .normalize()
    .replaceAll('\0', '')
    .trim()
    .replace(/^-+$/, '');
}

/**
 * Returns all of `rows` if `requiredValue` is undefined.
 *
 * @throws InvalidInputError if no row has `requiredValue` in `column`.
 */
function filterByColumn(rows: TableRow[], column: string, requiredValue: string | undefined): TableRow[] {
  if (requiredValue === undefined) return rows;
  const matchingRows = rows.filter((row) => getCellText(row, column) === requiredValue);
  if (matchingRows.length > 0) return matchingRows;
  const availableValues = [...new Set(rows.map((row) => getCellText(row, column)))].slice(0, MAX_LISTED_VALUES);
  throw new InvalidInputError(
    `no row has ${column} "${requiredValue}". Available values: ${availableValues.join(', ')}`,
  );
}

const DATE_ORDERS = ['dayFirst', 'monthFirst'] as const;
/** A date cell as YYYY-MM-DD under each date order. The value is undefined if that order gives no valid date. */
type DateCandidates = Record<(typeof DATE_ORDERS)[number], string | undefined>;
/** Three numbers with the same separator between them, optionally followed by a time. */
const DATE_PATTERN = /^(\d{1,4})([-/.])(\d\d?)\2(\d{4}|\d\d?)(?:$|[T ,])/;

/**
 * Returns a function that parses a row's date as YYYY-MM-DD. Whether the day or the month comes first is determined
 * from all of `rows`, and is never guessed: the function throws InvalidInputError for an ambiguous or invalid date.
 */
function createDayParser(rows: TableRow[]): (row: TableRow) => string {
  const validCandidates = rows.map(parseDateCandidates).filter(hasValidDate);
  const possibleOrders = DATE_ORDERS.filter((order) => validCandidates.every((candidates) => candidates[order]));
  return (row) => {
    const candidates = parseDateCandidates(row);
    const possibleDays = new Set(possibleOrders.map((order) => candidates[order]));
    const [day] = possibleDays;
    if (possibleDays.size === 1 && day) return day;
    const cellText = getCellText(row, DATE_COLUMN).slice(0, MAX_QUOTED_CELL_LENGTH);
    const reason = hasValidDate(candidates) ? 'has an ambiguous order of day and month' : 'is not a date';
    throw new InvalidInputError(
      `line ${row.lineNumber}: ${DATE_COLUMN} "${cellText}" ${reason}; use the format YYYY-MM-DD`,
    );
  };
}

function parseDateCandidates(row: TableRow): DateCandidates {
  const match = DATE_PATTERN.exec(getCellText(row, DATE_COLUMN));
  if (!match) return { dayFirst: undefined, monthFirst: undefined };
  const [, firstPart = '', separator, secondPart = '', thirdPart = ''] = match;
  if (firstPart.length === 4) {
    const yearFirst = toValidDate(firstPart, secondPart, thirdPart);
    return { dayFirst: yearFirst, monthFirst: yearFirst };
  }
  const dayFirst = toValidDate(thirdPart, secondPart, firstPart);
  // A date with dots always has the day first.
  const monthFirst = separator === '.' ? dayFirst : toValidDate(thirdPart, firstPart, secondPart);
  return { dayFirst, monthFirst };
}

function hasValidDate(candidates: DateCandidates): boolean {
  return candidates.dayFirst !== undefined || candidates.monthFirst !== undefined;
}

/** Returns YYYY-MM-DD, or undefined if the date does not exist or `year` has fewer than four digits. */
function toValidDate(year: string, month: string, day: string): string | undefined {
  return z.iso.date().safeParse(`${year}-${month.padStart(2, '0')}-${day.padStart(2, '0')}`).data;
}

function parseCostRow(table: ParsedTable, row: TableRow, day: string): InvoiceRow {
  const costUsd = table.readNumber(row, 'cost_usd');
  if (costUsd === undefined) throw new InvalidInputError(`line ${row.lineNumber}: cost_usd is empty`);
  const commonFields = { day, costUsd, listCostUsd: table.readNumber(row, 'list_price_usd'), isRounded: true };

  // Older exports have no `cost_type` column.
  const costType = getCellText(row, 'cost_type').toLowerCase();
  if (costType && !costType.startsWith('token')) return { ...commonFields, kind: 'fee', model: toFeeName(costType) };

  const tokenType = getCellText(row, 'token_type').toLowerCase();
  if (!Object.hasOwn(TOKEN_KIND_BY_TYPE, tokenType)) {
    const expectedTypes = Object.keys(TOKEN_KIND_BY_TYPE).join(', ');
    throw new InvalidInputError(
      `line ${row.lineNumber}: unknown token_type "${tokenType.slice(0, MAX_QUOTED_CELL_LENGTH)}"; expected one of ${expectedTypes}`,
    );
  }
  return { ...commonFields, kind: TOKEN_KIND_BY_TYPE[tokenType]!, model: parseModel(row, 'model') };
}

/** Returns one row per token kind, and one row for web searches. */
function parseUsageRow(table: ParsedTable, row: TableRow, day: string): InvoiceRow[] {
  const model = parseModel(row, 'model_version');
  const priceModifiers = {
    isBatch: /batch/i.test(getCellText(row, 'usage_type')),
    isFast: /fast/i.test(getCellText(row, 'speed')),
    isUsOnly: /^us$/i.test(getCellText(row, 'inference_geo')),
    isLongContext: LONG_CONTEXT_PATTERN.test(getCellText(row, 'context_window')),
  };
  const tokenRows = Object.entries(TOKEN_KIND_BY_COLUMN).map(([column, kind]) => ({
    day,
    model,
    kind,
    quantity: parseQuantity(table, row, column),
    ...priceModifiers,
  }));
  const webSearchCount = parseQuantity(table, row, 'web_search_count', 0);
  return [...tokenRows, { day, model: WEB_SEARCH, kind: 'fee', quantity: webSearchCount }];
}

/** @param defaultValue The value of an empty cell. Without it, an empty cell is an error. */
function parseQuantity(table: ParsedTable, row: TableRow, column: string, defaultValue?: number): number {
  const quantity = table.readNumber(row, column, true) ?? defaultValue;
  if (quantity === undefined || !Number.isSafeInteger(quantity) || quantity < 0) {
    const cellText = getCellText(row, column).slice(0, MAX_QUOTED_CELL_LENGTH);
    throw new InvalidInputError(`line ${row.lineNumber}: ${column} "${cellText}" is not a non-negative integer`);
  }
  return quantity;
}

function parseModel(row: TableRow, column: string): string {
  const modelName = getCellText(row, column);
  if (!modelName) throw new InvalidInputError(`line ${row.lineNumber}: ${column} is empty`);
  return normalizeModelId(modelName.replace(/\s+/g, ' '));
}
