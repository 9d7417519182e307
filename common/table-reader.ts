// Reads a table from a CSV file that a spreadsheet exported, from JSON Lines or from a JSON array.
import { parse } from 'csv-parse/sync';
import { asObject, runIgnoringErrors } from '../instrumentation/internal';
import {
  inferDecimalSeparators,
  isFiniteDecimal,
  normalizeNumberText,
  parseDecimal,
  type DecimalSeparator,
} from './decimal-numbers';
import { getErrorMessage, InvalidInputError } from './errors';
import { readFileChunks } from './file-chunks';
import { LIMITS, MIB } from './limits';

const DELIMITERS = [',', ';', '\t', '|'];
/** The header need not be the first line, because a spreadsheet may have a title and notes above it. */
const MAX_HEADER_LINE_NUMBER = 20;
const CSV_OPTIONS = {
  trim: true,
  relax_column_count: true,
  skip_records_with_empty_values: true,
  skip_empty_lines: true,
};
const MISSING_NUMBER_PATTERN = /^(|-+|n\/?a|null|none|nan)$/i;
/** An integer with either "," or "." as its thousands separator. */
const GROUPED_INTEGER_PATTERN = /^[1-9]\d{0,2}([.,])\d{3}(\1\d{3})*$/;

/** An error message quotes at most this many characters of a cell. */
export const MAX_QUOTED_CELL_LENGTH = 40;

export interface TableRow {
  /** The 1-based line number, or the 1-based position in a JSON array. */
  lineNumber: number;
  /** The values by column name, in snake case. The values of a CSV file are trimmed strings. */
  cells: Record<string, unknown>;
}

export interface ParsedTable {
  rows: TableRow[];
  /**
   * Parses a cell as a number. The decimal separator is inferred from the other values of the column.
   * @param isInteger Whether the column has only integers, so that "1,234" and "1.234" both mean 1234.
   * @returns Undefined for an empty cell or a placeholder such as "N/A".
   * @throws InvalidInputError if the cell is not a number or its decimal separator is ambiguous.
   */
  readNumber(row: TableRow, column: string, isInteger?: boolean): number | undefined;
}

type HeaderPredicate = (columns: string[]) => boolean;

interface CsvHeader {
  lineNumber: number;
  delimiter: string;
  columns: string[];
}

/** A record as csv-parse returns it with the `info` option. `info.lines` is the line on which the record ends. */
interface CsvRecord {
  record: string[];
  info: { lines: number };
}

/**
 * @param isHeader Whether a list of column names, in snake case, has the required columns.
 * @param expectedHeaderDescription Describes the required columns in error messages.
 * @throws InvalidInputError if the file is unreadable or malformed, or has no rows or no valid header.
 */
export async function readTable(
  path: string,
  isHeader: HeaderPredicate,
  expectedHeaderDescription: string,
): Promise<ParsedTable> {
  const text = (await readTextFile(path)).replace(/\r\n?/g, '\n');
  const isJson = /^\s*[[{]/.test(text);
  const rows = isJson ? parseJsonRows(text) : parseCsvRows(text, isHeader, expectedHeaderDescription);
  if (rows.length === 0) throw new InvalidInputError('the file has no rows');
  if (!rows.some(({ cells }) => isHeader(Object.keys(cells)))) {
    throw new InvalidInputError(`the rows must have ${expectedHeaderDescription}`);
  }
  return { rows, readNumber: createNumberReader(rows) };
}

async function readTextFile(path: string): Promise<string> {
  const decoder = new TextDecoder('utf-8', { fatal: true });
  let text = '';
  try {
    for await (const chunk of readFileChunks(path)) {
      text += decoder.decode(chunk, { stream: true });
      if (text.length > LIMITS.tableBytes) {
        throw new InvalidInputError(`the file is larger than ${LIMITS.tableBytes / MIB} MiB; split it`);
      }
    }
  } catch (error) {
    // TextDecoder throws a TypeError for invalid UTF-8.
    throw new InvalidInputError(
      error instanceof TypeError ? 'the file is not UTF-8; save it as "CSV UTF-8"' : getErrorMessage(error),
    );
  }
  return text;
}

/** Converts "Cost USD", "cost-usd" and "costUsd" to "cost_usd". */
function normalizeColumnName(name: string): string {
  return name
    .normalize('NFKC')
    .trim()
    .replace(/([a-z])([A-Z])/g, '$1_$2')
    .toLowerCase()
    .replace(/[\s-]+/g, '_');
}

/** Parses `text` as one JSON value or, if that fails, as JSON Lines. */
function parseJsonRows(text: string): TableRow[] {
  const document = tryParseJson(text);
  // A blank line becomes '' and is skipped below, so that the indexes still match the line numbers.
  const values =
    document === undefined
      ? text.split('\n').map((line) => (line.trim() === '' ? '' : tryParseJson(line)))
      : [document].flat();
  return values.flatMap((value, index) => {
    if (value === '') return [];
    const lineNumber = index + 1;
    const record = asObject(value);
    if (!record) throw new InvalidInputError(`line ${lineNumber} is not a JSON object`);
    const cellEntries = Object.entries(record).map(([name, cell]) => [normalizeColumnName(name), cell]);
    return { lineNumber, cells: Object.fromEntries(cellEntries) };
  });
}

function tryParseJson(text: string): unknown {
  return runIgnoringErrors(() => JSON.parse(text) as unknown);
}

function parseCsvRows(text: string, isHeader: HeaderPredicate, expectedHeaderDescription: string): TableRow[] {
  const header = findCsvHeader(text, isHeader);
  if (!header) throw new InvalidInputError(`no header was found. The file must have ${expectedHeaderDescription}`);
  const { columns } = header;
  const duplicateColumn = columns.find((name, index) => name && columns.indexOf(name) < index);
  if (duplicateColumn) throw new InvalidInputError(`line ${header.lineNumber}: duplicate column ${duplicateColumn}`);

  // Trailing columns without a name are optional.
  const minCellCount = columns.findLastIndex(Boolean) + 1;
  return parseCsvBody(text, header).flatMap(({ record, info }) => {
    // The header is repeated where two exports were concatenated.
    if (record.map(normalizeColumnName).join() === columns.join()) return [];
    const lineNumber = header.lineNumber + info.lines;
    const hasExtraValues = record.slice(columns.length).some(Boolean);
    if (hasExtraValues || record.length < minCellCount) {
      throw new InvalidInputError(
        `line ${lineNumber} has ${record.length} cells, and the header has ${columns.length}`,
      );
    }
    return { lineNumber, cells: Object.fromEntries(columns.map((name, index) => [name, record[index]?.trim()])) };
  });
}

/** Returns the first combination of a line and a delimiter that `isHeader` accepts. */
function findCsvHeader(text: string, isHeader: HeaderPredicate): CsvHeader | undefined {
  for (const [lineIndex, line] of text.split('\n', MAX_HEADER_LINE_NUMBER).entries()) {
    for (const delimiter of DELIMITERS) {
      const columns = runIgnoringErrors(() => parse(line, { ...CSV_OPTIONS, delimiter })[0]?.map(normalizeColumnName));
      if (columns && isHeader(columns)) return { lineNumber: lineIndex + 1, delimiter, columns };
    }
  }
  return undefined;
}

/** Parses the lines of `text` that follow `header`. */
function parseCsvBody(text: string, header: CsvHeader): CsvRecord[] {
  const body = text.split('\n').slice(header.lineNumber).join('\n');
  try {
    return parse(body, { ...CSV_OPTIONS, delimiter: header.delimiter, info: true }) as unknown as CsvRecord[];
  } catch (error) {
    const lineNumber = header.lineNumber + (error as { lines: number }).lines;
    throw new InvalidInputError(`line ${lineNumber}: unexpected or unclosed quotation mark`);
  }
}

function createNumberReader(rows: TableRow[]): ParsedTable['readNumber'] {
  const separatorsByColumn = new Map<string, DecimalSeparator[]>();
  const getColumnSeparators = (column: string): DecimalSeparator[] => {
    let separators = separatorsByColumn.get(column);
    if (!separators) {
      separators = inferDecimalSeparators(rows.map(({ cells }) => normalizeNumberText(cells[column])));
      separatorsByColumn.set(column, separators);
    }
    return separators;
  };

  return (row, column, isInteger) => {
    const cell = row.cells[column];
    if (typeof cell === 'number') return cell;
    const text = normalizeNumberText(cell);
    if (MISSING_NUMBER_PATTERN.test(text)) return undefined;
    if (isInteger && GROUPED_INTEGER_PATTERN.test(text)) return Number(text.replace(/\D/g, ''));

    const candidates = new Set(getColumnSeparators(column).map((separator) => parseDecimal(text, separator)));
    const [value] = candidates;
    if (candidates.size === 1 && Number.isFinite(value)) return value;
    const reason = isFiniteDecimal(text) ? 'has an ambiguous decimal separator; write it as 1234.5' : 'is not a number';
    throw new InvalidInputError(
      `line ${row.lineNumber}: ${column} "${String(cell).slice(0, MAX_QUOTED_CELL_LENGTH)}" ${reason}`,
    );
  };
}
