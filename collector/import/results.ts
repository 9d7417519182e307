// Reads task results (the success or score of each conversation) from a CSV or JSON file, for `import --results`.
import { statSync } from 'node:fs';
import { getErrorMessage, InvalidInputError, UserError } from '../../common/errors';
import { LIMITS } from '../../common/limits';
import { MAX_QUOTED_CELL_LENGTH, readTable, type ParsedTable, type TableRow } from '../../common/table-reader';
import type { TaskResult } from '../otlp/span-batch';
import { MAX_TIME_MS, MIN_TIME_MS } from '../otlp/validate';
import { parseRecordTimestamp } from './timestamp';

// The column names that evaluation harnesses use. The first name that a row has is read.
const CONVERSATION_COLUMNS = ['conversation', 'conversation_id', 'session_id', 'session'];
const SUCCESS_COLUMNS = ['success', 'passed', 'pass', 'resolved', 'correct'];
const SCORE_COLUMN = 'score';
const EXPECTED_HEADER_DESCRIPTION = 'the columns conversation, and success or score';

const TRUE_PATTERN = /^(true|yes|y|1|1\.0|pass|passed|success|resolved)$/i;
const FALSE_PATTERN = /^(false|no|n|0|0\.0|fail|failed|failure|unresolved)$/i;
const MISSING_VALUE_PATTERN = /^(|-+|n\/?a|null|none)$/i;
const SUMMARY_ROW_LABEL_PATTERN = /^(grand )?(total|average)$/i;

export interface ResultsFile {
  results: TaskResult[];
  /** The number of rows that have neither a success value nor a score. */
  blankRowCount: number;
}

/**
 * Returns the latest result of each conversation in the file.
 * A row without a timestamp gets the file's modification time.
 * @throws UserError if any row is invalid. No results are returned then, because a subset would bias an experiment.
 */
export async function readResults(path: string, service: string): Promise<ResultsFile> {
  try {
    const table = await readTable(path, isResultsHeader, EXPECTED_HEADER_DESCRIPTION);
    const modifiedTimeMs = Math.floor(statSync(path).mtimeMs);
    const resultByConversation = new Map<string, TaskResult>();
    let blankRowCount = 0;
    for (const row of removeSummaryRow(table.rows)) {
      const result = { service, ...parseResultRow(table, row, modifiedTimeMs) };
      if (result.success === null && result.score === null) {
        blankRowCount++;
        continue;
      }
      const previousTimeMs = resultByConversation.get(result.conversation)?.time ?? 0;
      if (result.time >= previousTimeMs) resultByConversation.set(result.conversation, result);
    }
    return { results: [...resultByConversation.values()], blankRowCount };
  } catch (error) {
    throw new UserError(`Cannot read the results in ${path}: ${getErrorMessage(error)}.`);
  }
}

function isResultsHeader(columns: string[]): boolean {
  const hasAnyColumn = (names: string[]): boolean => names.some((name) => columns.includes(name));
  return hasAnyColumn(CONVERSATION_COLUMNS) && hasAnyColumn([...SUCCESS_COLUMNS, SCORE_COLUMN]);
}

/** Removes the "Total" or "Average" row that a spreadsheet may end with. */
function removeSummaryRow(rows: TableRow[]): TableRow[] {
  const lastRowLabel = String(Object.values(rows.at(-1)!.cells)[0]);
  return SUMMARY_ROW_LABEL_PATTERN.test(lastRowLabel) ? rows.slice(0, -1) : rows;
}

function parseResultRow(table: ParsedTable, row: TableRow, fallbackTimeMs: number): Omit<TaskResult, 'service'> {
  const conversation = readCellText(row, CONVERSATION_COLUMNS);
  if (conversation === '' || conversation.length > LIMITS.attributeLength) {
    throw createRowError(row, `the conversation must have 1 to ${LIMITS.attributeLength} characters`);
  }
  const success = parseSuccess(row);
  const time = parseRowTime(row) ?? fallbackTimeMs;
  return { conversation, time, success, score: table.readNumber(row, SCORE_COLUMN) ?? null };
}

function parseSuccess(row: TableRow): TaskResult['success'] {
  const text = readCellText(row, SUCCESS_COLUMNS);
  if (MISSING_VALUE_PATTERN.test(text)) return null;
  if (TRUE_PATTERN.test(text)) return 1;
  if (FALSE_PATTERN.test(text)) return 0;
  throw createRowError(row, `success "${text.slice(0, MAX_QUOTED_CELL_LENGTH)}" is neither true nor false`);
}

function parseRowTime(row: TableRow): number | undefined {
  let timeMs: number | undefined;
  try {
    timeMs = parseRecordTimestamp(row.cells.timestamp || undefined);
  } catch (error) {
    throw createRowError(row, getErrorMessage(error));
  }
  if (timeMs === undefined || (timeMs >= MIN_TIME_MS && timeMs < MAX_TIME_MS)) return timeMs;
  throw createRowError(row, 'the timestamp must lie between 2020 and 2100');
}

/** Returns the trimmed text of the first of `columnNames` that `row` has, or '' if it has none. */
function readCellText(row: TableRow, columnNames: string[]): string {
  const columnName = columnNames.find((name) => Object.hasOwn(row.cells, name)) ?? '';
  return String(row.cells[columnName] ?? '').trim();
}

function createRowError(row: TableRow, message: string): InvalidInputError {
  return new InvalidInputError(`line ${row.lineNumber}: ${message}`);
}
