/* Renders the result of the `sql` command page by page, so that memory does not grow with the result. */
import { createIntegerDecoder } from '../../collector/store/engine/quoted-integers';
import { formatCsv } from '../../common/csv';
import { MIB } from '../../common/limits';
import { renderJson, renderTable } from './text';

/** The ClickHouse format that `renderSqlResult` reads: JSON arrays of the names, of the types, and of each row. */
export const SQL_RESULT_FORMAT = 'JSONCompactEachRowWithNamesAndTypes';

const PAGE_BYTES = MIB;
const NUMERIC_TYPE_PATTERN = /^(Nullable\()?(U?Int|Float|Decimal)/;
/** Matches an integer of 16 or more digits. Also matches a JSON string, so that digits inside one are skipped. */
const STRING_OR_LONG_INTEGER_PATTERN = /"[^"\\]*(?:\\.[^"\\]*)*"|(?<![\d.])-?\d{16,}(?![\d.e])/g;

export type TextFormat = 'table' | 'json' | 'csv';

/** Only the first page of a result can have no rows. */
interface Page {
  names: string[];
  types: string[];
  rows: unknown[][];
  isFirst: boolean;
}

export async function* renderSqlResult(chunks: AsyncIterable<Buffer>, format: TextFormat): AsyncGenerator<string> {
  const renderPage = { table: renderTablePage, json: renderJsonPage, csv: renderCsvPage }[format];
  let hasRows = false;
  for await (const page of readPages(chunks)) {
    hasRows ||= page.rows.length > 0;
    yield renderPage(page);
  }
  if (format === 'json') yield hasRows ? '\n]\n' : '[]\n';
}

function renderCsvPage({ names, rows, isFirst }: Page): string {
  return formatCsv(isFirst ? [names, ...rows] : rows);
}

function renderTablePage({ names, types, rows, isFirst }: Page): string {
  const firstNumericIndex = types.findIndex((type) => NUMERIC_TYPE_PATTERN.test(type));
  const leftAlignedColumnCount = firstNumericIndex === -1 ? types.length : firstNumericIndex;
  const table = renderTable([names, ...rows.map((row) => row.map(formatCell))], leftAlignedColumnCount);
  return `${isFirst ? '' : '\n'}${table}\n`;
}

/** Leaves the array open for the next page. */
function renderJsonPage({ names, rows, isFirst }: Page): string {
  if (rows.length === 0) return '';
  const records = rows.map((row) => Object.fromEntries(names.map((name, index) => [name, row[index]])));
  return (isFirst ? '[' : ',') + renderJson(records).slice('['.length, -'\n]'.length);
}

function formatCell(value: unknown): string {
  return typeof value === 'string' ? value : JSON.stringify(value);
}

async function* readPages(chunks: AsyncIterable<Buffer>): AsyncGenerator<Page> {
  let header: string[][] | undefined;
  for await (const lines of readLineGroups(chunks)) {
    const rows = lines.map((line) => JSON.parse(quoteUnsafeIntegers(line)) as unknown[]);
    const isFirst = !header;
    header ??= rows.splice(0, 2) as string[][];
    const [names = [], types = []] = header;
    const decoders = types.map(createIntegerDecoder);
    yield { names, types, isFirst, rows: rows.map((row) => row.map((value, index) => decoders[index]!(value))) };
  }
}

/** Yields about PAGE_BYTES of lines at a time. The first group has the header, and a row if there is one. */
async function* readLineGroups(chunks: AsyncIterable<Buffer>): AsyncGenerator<string[]> {
  let lines: string[] = [];
  let length = 0;
  for await (const line of readLines(chunks)) {
    // A server puts the row of WITH TOTALS after an empty line.
    if (line === '') break;
    lines.push(line);
    length += line.length;
    if (length < PAGE_BYTES || lines.length <= 2) continue;
    yield lines;
    lines = [];
    length = 0;
  }
  if (lines.length > 0) yield lines;
}

/** Unlike node:readline, reads no further than its consumer. */
async function* readLines(chunks: AsyncIterable<Buffer>): AsyncGenerator<string> {
  const decoder = new TextDecoder();
  let partialLine = '';
  for await (const chunk of chunks) {
    const lines = decoder.decode(chunk, { stream: true }).split('\n');
    lines[0] = partialLine + lines[0];
    partialLine = lines.pop()!;
    yield* lines;
  }
}

/** Turns integers that `JSON.parse` would round, such as 64-bit hashes, into JSON strings. */
function quoteUnsafeIntegers(json: string): string {
  return json.replace(STRING_OR_LONG_INTEGER_PATTERN, (token) =>
    token.startsWith('"') || Number.isSafeInteger(Number(token)) ? token : `"${token}"`,
  );
}
