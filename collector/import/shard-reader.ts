// Reads a shard, the subset of an import's files that one thread handles, and writes its calls to a sink in batches.
import { getErrorMessage } from '../../common/errors';
import { readFileChunks } from '../../common/file-chunks';
import { RESOURCE_ATTR, type Call, type Tags, type TranscriptCheckpoint } from '../../instrumentation/internal';
import { SLOT } from '../otlp/span';
import { SpanBatch, type SpanSink } from '../otlp/span-batch';
import { ImportCounts } from './counts';
import { FileContext, type ImportTarget } from './file-context';
import type { SourceFile } from './files';
import { describeSupportedFormats } from './parsers';
import { RecordScanner } from './record-scanner';
import { RecordReader } from './records';

/** A batch is written once it has at least this many steps. */
const STEPS_PER_BATCH = 20_000;
const MAX_BUFFERED_CALLS = 1000;

export interface ReadSettings {
  service?: string;
  tags?: Tags;
  /** The advisor model, or `none`, for calls whose file does not show whether the advisor was enabled. */
  advisor?: string;
  /** The time, in epoch milliseconds, of calls without a timestamp. The default is the file's modification time. */
  date?: number;
  /**
   * If set, the import is a correction: unchanged files are read too, and its calls supersede those of a
   * lower revision.
   */
  revision?: number;
}

export interface FilePosition {
  file: SourceFile;
  /** Where to resume reading. If undefined, the file is read from the start. */
  checkpoint?: TranscriptCheckpoint;
}

export interface ImportShard {
  files: FilePosition[];
  settings: ReadSettings;
}

export interface ShardResult {
  counts: Pick<ImportCounts, 'totals' | 'flagsByIdHash'>;
  /** The files that the next import can skip if they are unchanged, with their new checkpoints. */
  completedFiles: FilePosition[];
}

export interface ImportListener {
  onError(message: string): void;
  /** @param byteCount The number of bytes read since the previous call. */
  onBytesRead(byteCount: number): void;
}

/** Resolves once every call of the shard has been written to `sink`. */
export async function readShard(
  { files, settings }: ImportShard,
  sink: SpanSink,
  listener: ImportListener,
): Promise<ShardResult> {
  const shardReader = new ShardReader(settings, sink, listener);
  const completedFiles: FilePosition[] = [];
  for (const startPosition of files) {
    const endPosition = await shardReader.readFile(startPosition);
    if (endPosition) completedFiles.push(endPosition);
  }
  await shardReader.flush();
  // The sink does not say which spans it rejected, so the next import must read every file again.
  return { counts: shardReader.counts, completedFiles: shardReader.hasSinkRejectedSpans ? [] : completedFiles };
}

class ShardReader implements ImportTarget {
  readonly counts = new ImportCounts();
  hasSinkRejectedSpans = false;
  private currentBatch = new SpanBatch();
  private pendingWrite: Promise<void> = Promise.resolve();
  /** Consecutive calls of one service, which are added to the batch together so that they share a resource. */
  private readonly bufferedCalls: Call[] = [];
  private bufferedService = '';
  private currentPath = '';
  /** Increases with every call, step, result or foreign span. Used only to detect a file that contains none. */
  private itemCount = 0;

  constructor(
    private readonly settings: ReadSettings,
    private readonly sink: SpanSink,
    private readonly listener: ImportListener,
  ) {}

  /** Returns the position for the next import, or undefined if the file is unreadable or has no usable content. */
  async readFile({ file, checkpoint }: FilePosition): Promise<FilePosition | undefined> {
    this.currentPath = file.path;
    const previousItemCount = this.itemCount;
    const startOffset = checkpoint?.offset ?? 0;
    const fallbackTimeMs = this.settings.date ?? Math.floor(file.modifiedTime);
    const recordReader = new RecordReader(new FileContext(file.path, fallbackTimeMs, this, checkpoint));
    let hasInvalidRecord = false;
    const onRecordError = (lineNumber: number, message: string): void => {
      hasInvalidRecord = true;
      const location = startOffset > 0 ? ` line ${lineNumber} after byte ${startOffset}` : lineNumber;
      this.listener.onError(`${file.path}:${location}: ${message}`);
    };
    const scanner = new RecordScanner(recordReader, onRecordError, startOffset);

    const isFullyRead = await this.scanFile(file.path, startOffset, scanner);
    scanner.end();
    this.addBufferedCallsToBatch();

    const isEmptyExplicitFile = file.isExplicit && !checkpoint && this.itemCount === previousItemCount;
    const hasNoUsableContent = isEmptyExplicitFile || (hasInvalidRecord && !recordReader.hasRecognizedRecord);
    if (isFullyRead && hasNoUsableContent) {
      const reason = recordReader.hasRecognizedRecord
        ? 'the file contains no calls and no usage'
        : `no ${describeSupportedFormats()} was found in the file`;
      this.listener.onError(`${file.path}: ${reason}`);
    }
    if (!isFullyRead || hasNoUsableContent) {
      this.counts.totals.unreadableFiles++;
      return undefined;
    }
    // Without a checkpoint, a file that changes is read from the start, so a corrected record is imported.
    return { file, checkpoint: hasInvalidRecord ? undefined : scanner.checkpoint };
  }

  addCall(call: Call, defaultService: string): void {
    const { service = defaultService, tags, advisor } = this.settings;
    if (service !== this.bufferedService || this.bufferedCalls.length >= MAX_BUFFERED_CALLS) {
      this.addBufferedCallsToBatch();
    }
    this.bufferedService = service;
    this.bufferedCalls.push(call);
    this.itemCount++;
    call.tags = tags;
    if (advisor && call.advisorEnabledUnknown) applyAdvisorSetting(call, advisor);
    this.counts.addCall(call);
  }

  addSpans(addToBatch: (batch: SpanBatch) => void): void {
    const batch = this.currentBatch;
    const previousStepCount = batch.steps.length;
    const previousResultCount = batch.results.length;
    try {
      addToBatch(batch);
    } finally {
      // The valid spans of a request are kept even if `addToBatch` throws because of other spans.
      const newSteps = batch.steps.slice(previousStepCount);
      const newResultCount = batch.results.length - previousResultCount;
      this.itemCount += newSteps.length + newResultCount + Number(batch.ignoredCount > 0);
      for (const { attributes } of newSteps) {
        if (attributes[SLOT.stepIndex] === 0) this.counts.addCallById(attributes[SLOT.messageId] as string | undefined);
      }
    }
  }

  async flush(): Promise<void> {
    await this.startBatchWrite();
    await this.pendingWrite;
  }

  /** Passes the file's chunks to `scanner`. Reports a read error and returns false, but rejects if a write fails. */
  private async scanFile(path: string, startOffset: number, scanner: RecordScanner): Promise<boolean> {
    const chunks = readFileChunks(path, startOffset);
    while (true) {
      let nextChunk: IteratorResult<Buffer>;
      try {
        nextChunk = await chunks.next();
      } catch (error) {
        this.listener.onError(`${path}: ${getErrorMessage(error)}`);
        return false;
      }
      if (nextChunk.done) return true;
      scanner.push(nextChunk.value);
      this.listener.onBytesRead(nextChunk.value.length);
      if (this.currentBatch.steps.length >= STEPS_PER_BATCH) await this.startBatchWrite();
    }
  }

  private addBufferedCallsToBatch(): void {
    const batch = this.currentBatch;
    const previousRejectedCount = batch.rejectedCount;
    const resource = {
      [RESOURCE_ATTR.service]: this.bufferedService,
      [RESOURCE_ATTR.revision]: this.settings.revision ?? 0,
    };
    batch.addCalls(resource, this.bufferedCalls.splice(0));
    if (batch.rejectedCount > previousRejectedCount) {
      this.listener.onError(`${this.currentPath}: calls were rejected: ${batch.firstValidationError}`);
    }
  }

  /** Waits for the previous write and starts the next, so that reading continues while one batch is being written. */
  private async startBatchWrite(): Promise<void> {
    const batch = this.currentBatch;
    this.currentBatch = new SpanBatch();
    this.counts.totals.foreignSpans += batch.ignoredCount;
    this.counts.totals.rejectedSpans += batch.rejectedCount;
    await this.pendingWrite;
    this.pendingWrite = this.sink.write(batch).then((rejectedSpanCount) => {
      if (!rejectedSpanCount) return;
      this.counts.totals.rejectedSpans += rejectedSpanCount;
      this.hasSinkRejectedSpans = true;
    });
    // Prevents an unhandled rejection. The error is thrown when the next startBatchWrite() or flush() awaits the write.
    this.pendingWrite.catch(() => {});
  }
}

/** Applies `--advisor`. The model of a consultation in the response takes precedence over `advisor`. */
function applyAdvisorSetting(call: Call, advisor: string): void {
  call.advisorEnabledUnknown = false;
  if (advisor === 'none') return;
  const consultedModel = call.response.steps.find((step) => step.consultation)?.model;
  call.advisor = { model: consultedModel || advisor };
}
