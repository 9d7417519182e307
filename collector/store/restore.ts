/* Restores a file in the format of export-file.ts. */
import { createHash } from 'node:crypto';
import { getErrorMessage, InvalidInputError } from '../../common/errors';
import { LineSplitter, parseObject } from '../../instrumentation/internal';
import { priceOverridesSchema } from '../pricing/table';
import { queryRowCounts, recordRestoredData } from './data-loss';
import { repeatAfterRepair } from './engine/repair-detection';
import { COLUMNS_BY_TABLE, EXPORT_FORMAT_VERSION, incrementRowCount, type ExportCounts } from './export-file';
import { METADATA_KEY, SETTING_KEYS } from './metadata-keys';
import { INGEST_TARGET } from './schema/rows';
import { setPrices } from './settings';
import { toSqlString } from './sql';
import type { Store } from './store';

// Stored name: `notice_history` is the table of pipeline events.

const ROW_FORMAT = 'JSONCompactEachRow';
/** The rows are part of a query's text, which ClickHouse copies many times. */
const ROWS_PER_VALIDATION = 2000;
const MAX_ERROR_MESSAGE_LENGTH = 200;
const NEWLINE = Buffer.from('\n');
/** Replaces a line that exceeds the size limit of `LineSplitter`. It is invalid both as a header and as a row. */
const OVERSIZED_LINE_PLACEHOLDER = Buffer.from('?');

interface Block {
  table: string;
  columns: string[];
  rowCount: number;
  /** The line number of the block's header. */
  lineNumber: number;
  rows: Buffer[];
}

type Settings = Record<string, unknown>;
type Section = Block | { settings: Settings };

interface NumberedLine {
  lineNumber: number;
  bytes: Buffer;
}

/**
 * Inserts the contents of an export file into `store`, and refreshes the rollups. Calls that the store already has are
 * deduplicated as usual.
 *
 * @param readChunks Reads the file from its start. The whole file is validated first, and then read again.
 * @throws {InvalidInputError} If the file is invalid or truncated. Nothing is stored then.
 */
export async function restoreExport(store: Store, readChunks: () => AsyncIterable<Buffer>): Promise<ExportCounts> {
  await validateFile(store, readChunks).catch((error: unknown) => {
    throw new InvalidInputError(`${getErrorMessage(error)}. Nothing was stored`);
  });
  const previousCounts = await repeatAfterRepair(store.engine, async () => {
    await store.refreshRollups();
    return queryRowCounts(store.engine);
  });

  const counts = { stepCount: 0, resultCount: 0 };
  const exportedLossIds = new Set<string>();
  try {
    for await (const section of readSections(readChunks())) {
      if ('settings' in section) {
        await restoreSettings(store, section.settings);
        continue;
      }
      await insertBlock(store, section);
      incrementRowCount(counts, section.table, section.rowCount);
      for (const id of listLossIds(section)) exportedLossIds.add(id);
    }
  } finally {
    await repeatAfterRepair(store.engine, () => store.refreshRollups());
  }
  await recordRestoredData(store.engine, previousCounts, exportedLossIds);
  return counts;
}

async function validateFile(store: Store, readChunks: () => AsyncIterable<Buffer>): Promise<void> {
  let hasChecksum = true;
  for await (const section of readSections(readChunks(), () => (hasChecksum = false))) {
    if ('settings' in section) priceOverridesSchema.optional().parse(section.settings[METADATA_KEY.priceOverrides]);
  }
  // A matching checksum shows that `export` wrote the rows. Parsing them would double the time of a restore.
  if (hasChecksum) return;
  for await (const section of readSections(readChunks())) {
    if (!('settings' in section)) await validateBlock(store, section);
  }
}

/** Lets ClickHouse parse the rows with the table's column types, without storing them. */
async function validateBlock(store: Store, { table, columns, rows, lineNumber }: Block): Promise<void> {
  const { meta } = await store.engine.query(`SELECT ${columns.join(', ')} FROM ${table} LIMIT 0`);
  const structure = toSqlString(meta.map(({ name, type }) => `${name} ${type}`).join(', '));
  for (let start = 0; start < rows.length; start += ROWS_PER_VALIDATION) {
    const rowLines = `unhex('${joinLines(rows.slice(start, start + ROWS_PER_VALIDATION)).toString('hex')}')`;
    await store.engine
      .query(`SELECT count() FROM format(${ROW_FORMAT}, ${structure}, ${rowLines}) WHERE NOT ignore(*)`)
      .catch((error: unknown) => {
        throw new Error(`the block at line ${lineNumber} is invalid: ${getShortMessage(error)}`);
      });
  }
}

async function insertBlock(store: Store, { table, columns, rows, lineNumber }: Block): Promise<void> {
  await store.engine
    .insert({ ...INGEST_TARGET, table, columns, format: ROW_FORMAT }, joinLines(rows))
    .catch((error: unknown) => {
      throw new Error(`the block at line ${lineNumber} was not stored: ${getShortMessage(error)}`);
    });
}

async function restoreSettings(store: Store, settings: Settings): Promise<void> {
  for (const key of SETTING_KEYS) {
    if (settings[key] === undefined) continue;
    if (key === METADATA_KEY.priceOverrides) await setPrices(store.engine, priceOverridesSchema.parse(settings[key]));
    else await store.setMetadata(key, settings[key]);
  }
}

function listLossIds({ table, columns, rows }: Block): string[] {
  if (table !== 'notice_history') return [];
  return rows
    .map((row) => JSON.parse(row.toString()) as string[])
    .filter((values) => values[columns.indexOf('kind')] === 'damaged')
    .map((values) => values[columns.indexOf('id')]!);
}

function joinLines(lines: Buffer[]): Buffer {
  return Buffer.concat(lines.flatMap((line) => [line, NEWLINE]));
}

function getShortMessage(error: unknown): string {
  return getErrorMessage(error).slice(0, MAX_ERROR_MESSAGE_LENGTH);
}

/** @throws If the file's structure or checksum is invalid, possibly after it has yielded sections. */
async function* readSections(chunks: AsyncIterable<Buffer>, onMissingChecksum?: () => void): AsyncGenerator<Section> {
  let hash = createHash('sha256');
  let block: Block | undefined;
  let isAtEnd = false;
  for await (const { lineNumber, bytes } of readNonEmptyLines(chunks)) {
    const header = block ? {} : (parseObject(bytes.toString()) ?? {});
    isAtEnd = Boolean(header.end);
    if (isAtEnd) {
      if (header.sha256 === undefined) {
        onMissingChecksum?.();
      } else if (header.sha256 !== hash.digest('hex')) {
        throw new Error(`the file is corrupt: its contents do not match the checksum on line ${lineNumber}`);
      }
      // Another export file may follow.
      hash = createHash('sha256');
      continue;
    }
    hash.update(bytes).update(NEWLINE);
    if (block) {
      block.rows.push(bytes);
      if (block.rows.length < block.rowCount) continue;
      yield block;
      block = undefined;
    } else if (typeof header.format === 'number' && header.format > EXPORT_FORMAT_VERSION) {
      throw new Error(
        `the file has export format ${header.format}, and this version reads up to format ${EXPORT_FORMAT_VERSION}; upgrade advisorscope to read it`,
      );
    } else if (header.settings) {
      yield { settings: header.settings as Settings };
    } else {
      block = parseBlockHeader(header, lineNumber);
    }
  }
  if (!isAtEnd) throw new Error('the file is truncated');
}

function parseBlockHeader({ table, columns, rows }: Record<string, unknown>, lineNumber: number): Block {
  const allowedColumns = COLUMNS_BY_TABLE[String(table)];
  const isValid =
    allowedColumns &&
    Array.isArray(columns) &&
    columns.every((column) => allowedColumns.includes(column)) &&
    Number(rows) > 0;
  if (!isValid) throw new Error(`line ${lineNumber} is not a valid header line of an export file`);
  return { table: String(table), columns, rowCount: Number(rows), lineNumber, rows: [] };
}

async function* readNonEmptyLines(chunks: AsyncIterable<Buffer>): AsyncGenerator<NumberedLine> {
  const lines: NumberedLine[] = [];
  let lineNumber = 0;
  const onLine = (bytes: Buffer, start: number, end: number): void => {
    lineNumber++;
    if (end > start) lines.push({ lineNumber, bytes: Buffer.from(bytes.subarray(start, end)) });
  };
  const onOversizedLine = (): void => {
    lineNumber++;
    lines.push({ lineNumber, bytes: OVERSIZED_LINE_PLACEHOLDER });
  };
  const splitter = new LineSplitter(onLine, onOversizedLine);
  for await (const chunk of chunks) {
    splitter.push(chunk);
    yield* lines.splice(0);
  }
  splitter.end();
  yield* lines;
}
