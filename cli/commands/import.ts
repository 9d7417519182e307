import { Option, type Command } from 'commander';
import { findFiles, listTranscriptDirectories, type SourceFile } from '../../collector/import/files';
import { ImportState } from '../../collector/import/import-state';
import { importFiles, type ImportOptions } from '../../collector/import/importer';
import { getStateFilePath } from '../../collector/import/state-file';
import { SpanBatch } from '../../collector/otlp/span-batch';
import { EXPORT_FILE_PREFIX } from '../../collector/store/export-file';
import { restoreExport } from '../../collector/store/restore';
import type { StoreIdentity } from '../../collector/store/store';
import { getErrorMessage, UserError } from '../../common/errors';
import { readFileChunks } from '../../common/file-chunks';
import { formatCount, formatQuantity } from '../../common/format';
import { runPeriodically } from '../../common/schedule';
import { parseTime } from '../../common/time-range';
import { asIdentifier, resolveCommandTags } from '../../instrumentation/internal';
import { createShutdownSignal } from '../../server/lifecycle';
import type { Backend } from '../backend/backend';
import { withBackend } from '../backend/open';
import { getDataDirectory } from '../backend/store';
import type { BackendFlags } from '../flags';
import { addOptions, withExitCode } from '../options';
import { describeRejectedSpans, renderImportSummary } from '../output/import-summary';
import { ProgressReporter } from '../output/progress';
import { createBackendOptions, createTagOption } from '../shared-options';

const WATCH_INTERVAL_MS = 2000;
const WATCH_DUTY_CYCLE = 0.2;
const MS_PER_MINUTE = 60_000;
/** Some input was unreadable or rejected, or a first import found no data. */
const EXIT_CODE_INCOMPLETE = 1;

interface ImportFlags extends BackendFlags {
  service?: string;
  date?: string;
  watch?: boolean;
  force?: boolean;
  advisor?: string;
  tag?: string[];
  results?: string;
}

export function defineCommand(command: Command): void {
  addOptions(
    command
      .description('import Claude Code transcripts, saved responses, batch results, OTLP/JSON or an export file')
      .argument('[path...]', "files or directories (default: Claude Code's transcript directories)"),
    new Option('--service <name>', 'service name (default: claude-code/PROJECT for transcripts, else imported)'),
    new Option('--date <time>', "date for responses without a timestamp (default: the file's modification time)"),
    new Option(
      '--advisor <model>',
      'advisor model that the requests enabled, or "none"; used if the files do not show it',
    ),
    createTagOption(),
    new Option(
      '--results <file>',
      'import task results from a CSV or JSON Lines file with the columns conversation, and success or score',
    ),
    new Option('--watch', 'keep importing files as they change'),
    new Option(
      '--force',
      'also read unchanged files, and override what earlier imports stored; with --url, --token must allow corrections',
    ),
    ...createBackendOptions(),
  ).action(withExitCode(runImportCommand));
}

async function runImportCommand(pathArguments: string[], flags: ImportFlags): Promise<number> {
  if (process.env.ADVISORSCOPE_ENDPOINT && !flags.url && !flags.data && !flags.clickhouse) {
    console.error(
      'Importing into the local store. To send to the collector in ADVISORSCOPE_ENDPOINT, pass its URL as --url.',
    );
  }
  if (!flags.results) return importCalls(pathArguments, flags);
  const resultsExitCode = await importTaskResults(flags.results, flags);
  const callsExitCode = pathArguments.length > 0 ? await importCalls(pathArguments, flags) : 0;
  return resultsExitCode || callsExitCode;
}

/** @returns The exit code. */
async function importCalls(pathArguments: string[], flags: ImportFlags): Promise<number> {
  const usesDefaultPaths = pathArguments.length === 0;
  const settings = parseReadSettings(flags);
  const paths = usesDefaultPaths ? listTranscriptDirectories() : pathArguments;
  const progress = new ProgressReporter();
  const onError = (message: string): void => progress.reportError(message);
  const files = await findFiles(paths, usesDefaultPaths, onError);
  if (files.length === 0 && !flags.watch) {
    throw new UserError(
      `Found no .json, .jsonl, .ndjson or .sse file in ${paths.join(' or ')}. Name the files or directories to import.`,
    );
  }

  return withBackend(flags, 'write', async (backend) => {
    const exportFiles = await findExportFiles(files);
    for (const file of exportFiles) await restoreExportFile(file, backend);
    const otherFiles = files.filter((file) => !exportFiles.includes(file));
    if (otherFiles.length === 0 && !flags.watch) return 0;

    const identity = await backend.getIdentity();
    const statePath = identity && getStateFilePath(getDataDirectory(flags), identity.id);
    const importState = await ImportState.open(statePath, { advisor: settings.advisor, tags: settings.tags });
    const options: ImportOptions = {
      sink: backend,
      store: backend.store,
      importState,
      settings,
      onError,
      onProgress: (completedBytes, totalBytes) => progress.showReadProgress(completedBytes, totalBytes),
    };
    const revision = flags.force ? getNextRevision(identity) : undefined;
    const result = await importFiles(otherFiles, { ...options, settings: { ...settings, revision } });
    if (result.readFileCount > 0) await backend.refreshRollups();
    progress.finish();
    console.log(renderImportSummary(result, backend.name, flags));

    if (flags.watch) {
      await watchFiles(paths, backend, options, progress);
      return 0;
    }
    const isEmpty =
      result.calls + result.sessionTotals + result.foreignSpans + result.unchangedFileCount === 0 && importState.isNew;
    return result.unreadableFiles > 0 || result.rejectedSpans > 0 || isEmpty ? EXIT_CODE_INCOMPLETE : 0;
  });
}

/** Validates the flags that supply what the files do not record. */
function parseReadSettings(flags: ImportFlags): ImportOptions['settings'] {
  const { advisor, service } = flags;
  if (advisor !== undefined && !asIdentifier(advisor)) throw new UserError('--advisor takes a model id, or "none".');
  const tags = resolveCommandTags(flags.tag);
  return {
    tags: Object.keys(tags).length > 0 ? tags : undefined,
    advisor,
    service,
    date: flags.date === undefined ? undefined : parseTime(flags.date, 'from', Date.now()),
  };
}

/**
 * Returns a revision above those of earlier imports, so that the calls of a --force import supersede theirs.
 * A collector that only produces to Kafka cannot report the latest revision, so the Unix time in minutes is used.
 */
function getNextRevision(identity: StoreIdentity | undefined): number {
  return identity ? identity.revision + 1 : Math.floor(Date.now() / MS_PER_MINUTE);
}

/** Polls `paths` and imports the files that change, until SIGINT or SIGTERM. */
async function watchFiles(
  paths: string[],
  backend: Backend,
  options: ImportOptions,
  progress: ProgressReporter,
): Promise<void> {
  console.log('Watching for changes. Press Ctrl-C to stop.');
  const importChangedFiles = async (): Promise<void> => {
    const files = await findFiles(paths, true, options.onError);
    const result = await importFiles(files, options);
    progress.finish();
    if (result.calls + result.sessionTotals === 0) return;
    await backend.refreshRollups();
    console.log(
      `Read ${formatQuantity(result.calls, 'call')} from ${formatQuantity(result.readFileCount, 'changed file')}.`,
    );
  };
  await runPeriodically(importChangedFiles, {
    intervalMs: WATCH_INTERVAL_MS,
    dutyCycle: WATCH_DUTY_CYCLE,
    signal: createShutdownSignal(),
    onFailure: (error) => console.error(getErrorMessage(error)),
  });
}

/**
 * Imports the --results file, which records whether each conversation's task succeeded, or its score.
 * @returns The exit code.
 */
async function importTaskResults(path: string, flags: ImportFlags): Promise<number> {
  const { readResults } = await import('../../collector/import/results');
  const { results, blankRowCount } = await readResults(path, flags.service ?? 'imported');
  return withBackend(flags, 'write', async (backend) => {
    const batch = new SpanBatch();
    for (const result of results) batch.results.push(result);
    const rejectionMessage = describeRejectedSpans((await backend.write(batch)) ?? 0);

    const successCount = results.filter((result) => result.success).length;
    console.log(
      `Read ${formatQuantity(results.length, 'result')} into ${backend.name}: ${formatCount(successCount)} successful.`,
    );
    if (rejectionMessage) console.log(rejectionMessage);
    if (blankRowCount > 0) {
      console.log(`Skipped ${formatQuantity(blankRowCount, 'row')} with neither success nor score.`);
    }
    const report = await backend.runQuery('report', {}).catch(() => undefined);
    if (report?.unmatchedResults) {
      console.log(
        `The store has no calls yet for ${formatQuantity(report.unmatchedResults, 'result')}. ` +
          'Each result is stored, and is counted when its calls arrive.',
      );
    }
    return rejectionMessage ? EXIT_CODE_INCOMPLETE : 0;
  });
}

/**
 * Returns the files that `advisorscope export` wrote. Only files named on the command line qualify, and none that was
 * found in a directory, because restoring an export file also restores its settings.
 */
async function findExportFiles(files: SourceFile[]): Promise<SourceFile[]> {
  const exportFiles: SourceFile[] = [];
  for (const file of files) {
    if (file.isExplicit && (await hasExportFilePrefix(file.path))) exportFiles.push(file);
  }
  return exportFiles;
}

async function hasExportFilePrefix(path: string): Promise<boolean> {
  const chunks = readFileChunks(path);
  const firstChunk = await chunks.next().catch(() => undefined);
  const prefix = firstChunk?.done === false ? firstChunk.value.toString('latin1', 0, EXPORT_FILE_PREFIX.length) : '';
  await chunks.return(undefined);
  return prefix === EXPORT_FILE_PREFIX;
}

async function restoreExportFile({ path }: SourceFile, backend: Backend): Promise<void> {
  const { store } = backend;
  if (!store) {
    throw new UserError(
      'An export file can be restored only into a store. Use --data or --clickhouse instead of --url.',
    );
  }
  const { stepCount, resultCount } = await restoreExport(store, () => readFileChunks(path)).catch((error: unknown) => {
    throw new UserError(`Cannot restore ${path}: ${getErrorMessage(error)}.`);
  });
  const contents = `${formatQuantity(stepCount, 'step')}, ${formatQuantity(resultCount, 'result')}`;
  console.log(`Restored ${contents} and the settings into ${backend.name}.`);
}
