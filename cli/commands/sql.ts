import type { Readable } from 'node:stream';
import { pipeline } from 'node:stream/promises';
import { Option, type Command } from 'commander';
import { repeatAfterRepair } from '../../collector/store/engine/repair-detection';
import { UserError } from '../../common/errors';
import { sanitizeTerminalText } from '../../common/format';
import { withExistingStore } from '../backend/store';
import type { StoreFlags } from '../flags';
import { addOptions, withExitCode } from '../options';
import { renderSqlResult, SQL_RESULT_FORMAT, type TextFormat } from '../output/sql-result';
import { createConnectionOptions } from '../shared-options';

interface SqlFlags extends StoreFlags {
  format: TextFormat | 'parquet';
}

export function defineCommand(command: Command): void {
  addOptions(
    command.description("run a read-only query on the store's views").argument('<query>'),
    new Option('--format <format>', 'output format').choices(['table', 'json', 'csv', 'parquet']).default('table'),
    ...createConnectionOptions(),
  ).action(withExitCode(runSqlCommand));
}

function runSqlCommand(query: string, flags: SqlFlags): Promise<void> {
  const { format } = flags;
  if (format === 'parquet' && process.stdout.isTTY) throw new UserError('Parquet is binary. Redirect it to a file.');
  return withExistingStore(flags, async (store) => {
    const runQuery = async (): Promise<Readable> => {
      const stalenessWarning = await store.tryRefreshRollups();
      if (stalenessWarning) console.error(sanitizeTerminalText(stalenessWarning));
      return store.engine.streamUserQuery(query, format === 'parquet' ? 'Parquet' : SQL_RESULT_FORMAT);
    };
    const result = await repeatAfterRepair(store.engine, runQuery, (stream) => stream.destroy());
    await printStream(format === 'parquet' ? result : renderSqlResult(result, format));
  });
}

async function printStream(chunks: AsyncIterable<Buffer | string>): Promise<void> {
  try {
    await pipeline(chunks, process.stdout, { end: false });
  } catch (error) {
    const { code } = error as NodeJS.ErrnoException;
    if (code === 'ECONNRESET') throw new UserError('The result is incomplete: the connection to the store was closed.');
    // A reader such as `head` may close the pipe early.
    if (code !== 'EPIPE') throw error;
  }
}
