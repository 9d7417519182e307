// Imports files: selects those that have changed, splits them into one shard per thread, and saves the import state.
import { availableParallelism } from 'node:os';
import { groupBy, sumBy } from '../../common/collections';
import type { SpanSink } from '../otlp/span-batch';
import type { Store } from '../store/store';
import { ImportCounts, type ImportTotals } from './counts';
import type { SourceFile } from './files';
import type { ImportState } from './import-state';
import { readShard, type FilePosition, type ImportListener, type ReadSettings } from './shard-reader';
import { readShardInWorker } from './thread';

/** The main thread reads less than this in the time that a worker thread needs to start and warm up. */
const MIN_BYTES_PER_THREAD = 50_000_000;
/** Each thread uses about 100 MB of memory, and with more threads the store is the bottleneck. */
const MAX_THREADS = 4;

export interface ImportOptions {
  sink: SpanSink;
  /** The store that `sink` writes to, if any. Worker threads are used only with a store. */
  store?: Store;
  importState: ImportState;
  settings: ReadSettings;
  /** Called for an invalid record or an unreadable file. The import continues. */
  onError(message: string): void;
  onProgress(readBytes: number, totalBytes: number): void;
}

export interface ImportResult extends ImportTotals {
  /** The number of files that were read. */
  readFileCount: number;
  /** The number of files that were skipped because they have not changed since the last import. */
  unchangedFileCount: number;
}

export async function importFiles(files: SourceFile[], options: ImportOptions): Promise<ImportResult> {
  const { sink, store, importState, settings, onError, onProgress } = options;
  const isCorrection = settings.revision !== undefined;
  const filesToRead: FilePosition[] = files
    .filter((file) => isCorrection || !importState.isUnchanged(file))
    .map((file) => ({ file, checkpoint: isCorrection ? undefined : importState.getCheckpoint(file) }));

  const totalBytes = sumBy(filesToRead, getUnreadBytes);
  let readBytes = 0;
  const listener: ImportListener = {
    onError,
    onBytesRead(byteCount) {
      readBytes += byteCount;
      // For a compressed file, `byteCount` is the decompressed size, so the sum can exceed `totalBytes`.
      onProgress(Math.min(readBytes, totalBytes), totalBytes);
    },
  };

  const threadCount = store ? chooseThreadCount(totalBytes) : 1;
  const shardPromises = splitIntoShards(filesToRead, threadCount).map((shardFiles, shardIndex) => {
    const shard = { files: shardFiles, settings };
    return shardIndex === 0 ? readShard(shard, sink, listener) : readShardInWorker(shard, store!, listener);
  });
  // Waits for every shard before throwing, so that none is still writing when the caller closes the store.
  await Promise.allSettled(shardPromises);
  const shardResults = await Promise.all(shardPromises);

  // The state is saved only now that all calls are durable. After an interruption the files are read again, and the
  // store deduplicates their calls.
  const completedFiles = shardResults.flatMap((result) => result.completedFiles);
  await importState.saveEntries(
    new Map(completedFiles.map(({ file, checkpoint }) => [file.path, importState.createEntry(file, checkpoint)])),
  );

  const counts = new ImportCounts();
  for (const result of shardResults) counts.merge(result.counts);
  return { ...counts.totals, readFileCount: filesToRead.length, unchangedFileCount: files.length - filesToRead.length };
}

function getUnreadBytes({ file, checkpoint }: FilePosition): number {
  return file.size - (checkpoint?.offset ?? 0);
}

function chooseThreadCount(totalBytes: number): number {
  const threadCount = Math.min(availableParallelism(), MAX_THREADS, Math.floor(totalBytes / MIN_BYTES_PER_THREAD));
  return Math.max(1, threadCount);
}

/** Splits `files` into at most `shardCount` groups of consecutive files, with similar numbers of unread bytes. */
function splitIntoShards(files: FilePosition[], shardCount: number): FilePosition[][] {
  // The additional byte keeps every shard index below `shardCount`, and prevents a division by zero.
  const bytesPerShard = (sumBy(files, getUnreadBytes) + 1) / shardCount;
  let precedingBytes = 0;
  const filesByShardIndex = groupBy(files, (file) => {
    // A file is assigned to the shard that contains its midpoint.
    const midpoint = precedingBytes + getUnreadBytes(file) / 2;
    precedingBytes += getUnreadBytes(file);
    return Math.floor(midpoint / bytesPerShard);
  });
  return [...filesByShardIndex.values()];
}
