import { createWriteStream } from 'node:fs';
import { open } from 'node:fs/promises';
import { pipeline } from 'node:stream/promises';
import { createGzip } from 'node:zlib';
import { Option, type Command } from 'commander';
import { parseQueryFilter, type FilterParameters } from '../../analysis/query/filter';
import { repeatAfterRepair } from '../../collector/store/engine/repair-detection';
import { generateExport, type ExportCounts } from '../../collector/store/export-file';
import { buildFilterCondition, type CallFilter } from '../../collector/store/sql';
import type { Store } from '../../collector/store/store';
import { getErrorMessage, UserError } from '../../common/errors';
import { formatQuantity, sanitizeTerminalText } from '../../common/format';
import { createFileAtomically } from '../../instrumentation/internal';
import { withExistingStore } from '../backend/store';
import type { StoreFlags } from '../flags';
import { addOptions, withExitCode } from '../options';
import { createConnectionOptions, createFilterOptions } from '../shared-options';

interface ExportFlags extends StoreFlags, FilterParameters {
  out: string;
}

export function defineCommand(command: Command): void {
  addOptions(
    command.description('write the calls, results and settings to a file that "import" can restore'),
    new Option('--out <file>', 'output file; compressed if its name ends in .gz').makeOptionMandatory(),
    ...createFilterOptions('all time'),
    ...createConnectionOptions(),
  ).action(withExitCode(runExportCommand));
}

function runExportCommand(flags: ExportFlags): Promise<void> {
  const filter = parseQueryFilter(flags, Date.now());
  return withExistingStore(flags, async (store) => {
    // Repeated if reading finds a corrupt part, so that the file records the loss.
    const rowCounts = await repeatAfterRepair(store.engine, async () => {
      // An unfiltered export copies the rows unchanged, so it also works if the refresh fails, as on a read-only store.
      await (buildFilterCondition(filter) === '1' ? store.tryRefreshRollups() : store.refreshRollups());
      return writeExportFile(store, filter, flags.out);
    });
    const contents = `${formatQuantity(rowCounts.stepCount, 'step')}, ${formatQuantity(rowCounts.resultCount, 'result')}`;
    console.log(sanitizeTerminalText(`Wrote ${contents} and the settings to ${flags.out}.`));
    const { data: losses } = await store.query<{ detail: string }>(
      "SELECT DISTINCT detail FROM notices WHERE kind = 'damaged'",
    );
    for (const { detail } of losses)
      console.error(sanitizeTerminalText(`The store is damaged: ${detail}. Keep your earlier export files.`));
  });
}

async function writeExportFile(store: Store, filter: CallFilter, path: string): Promise<ExportCounts> {
  // `generateExport` increments these counts as it yields rows.
  const rowCounts = { stepCount: 0, resultCount: 0 };
  try {
    await createFileAtomically(path, async (tempPath) => {
      const chunks = generateExport(store, filter, rowCounts);
      const output = createWriteStream(tempPath, { mode: 0o600 });
      if (path.endsWith('.gz')) await pipeline(chunks, createGzip({ level: 1 }), output);
      else await pipeline(chunks, output);
      await syncFile(tempPath);
    });
  } catch (error) {
    throw new UserError(`Cannot export to ${path}: ${getErrorMessage(error)}`);
  }
  return rowCounts;
}

async function syncFile(path: string): Promise<void> {
  const file = await open(path);
  try {
    await file.sync();
  } finally {
    await file.close();
  }
}
