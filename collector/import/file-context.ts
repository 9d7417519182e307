import {
  hashText,
  isToolUseId,
  MessageReader,
  TranscriptReader,
  type Call,
  type JsonObject,
  type TranscriptCheckpoint,
} from '../../instrumentation/internal';
import type { SpanBatch } from '../otlp/span-batch';

const DEFAULT_SERVICE = 'imported';

/** Receives the calls and spans that are read from a file. */
export interface ImportTarget {
  /** @param defaultService The service name to use if the user has not set `--service`. */
  addCall(call: Call, defaultService: string): void;
  /** Calls `addToBatch` with the current batch. */
  addSpans(addToBatch: (batch: SpanBatch) => void): void;
}

/** The state that the record parsers share while one file is read, and the methods with which they emit calls. */
export class FileContext {
  /** Whether the file has had a transcript line, in this import or before the checkpoint. */
  isTranscript: boolean;
  readonly transcriptReader: TranscriptReader;
  /** The streamed response whose last event has not been read yet. */
  private openStream?: MessageReader;
  private fallbackIdCount = 0;

  /**
   * @param fallbackTimeMs The time of calls whose records have no timestamp.
   * @param checkpoint Where a previous import of this transcript stopped.
   */
  constructor(
    readonly path: string,
    readonly fallbackTimeMs: number,
    readonly target: ImportTarget,
    checkpoint?: TranscriptCheckpoint,
  ) {
    this.transcriptReader = new TranscriptReader(
      fallbackTimeMs,
      (call, service) => target.addCall(call, service),
      checkpoint,
    );
    this.isTranscript = checkpoint !== undefined;
  }

  get hasOpenStream(): boolean {
    return this.openStream !== undefined;
  }

  /** Emits the calls that are still open at the end of the file. */
  end(): void {
    this.transcriptReader.end();
    this.endStream();
  }

  /** Adds `event` to the open stream, and emits the call when the stream ends or the next one starts. */
  addStreamEvent(event: JsonObject): void {
    if (event.type === 'message_start') this.endStream();
    this.openStream ??= new MessageReader();
    this.openStream.readEvent(event);
    if (this.openStream.hasEnded) this.endStream();
  }

  /** @param interruption Applies only if the message is incomplete. */
  emitMessage(messageReader: MessageReader, timeMs: number | undefined, interruption?: object): void {
    const response = messageReader.toResponseSummary('', '', timeMs ?? this.fallbackTimeMs, interruption);
    const conversationId = messageReader.content.correlationKeys.find(isToolUseId) ?? response.id;
    this.emitCall({
      ...this.createCommonFields(timeMs),
      response,
      conversation: conversationId === undefined ? undefined : { id: conversationId, inferred: true },
    });
  }

  emitCall(call: Call): void {
    if (call.response.id === undefined && call.fallbackId === undefined) {
      // The ID is deterministic, so that a second import of the file is deduplicated.
      call.fallbackId = hashText(`${this.path}:${this.fallbackIdCount}`);
      this.fallbackIdCount++;
    }
    this.target.addCall(call, DEFAULT_SERVICE);
  }

  /** @param timeMs The time of the record, or undefined if it has no timestamp. */
  createCommonFields(
    timeMs: number | undefined,
  ): Pick<Call, 'source' | 'startTime' | 'endTime' | 'timeEstimated' | 'advisorEnabledUnknown'> {
    return {
      source: 'file',
      startTime: timeMs ?? this.fallbackTimeMs,
      endTime: timeMs ?? this.fallbackTimeMs,
      timeEstimated: timeMs === undefined,
      advisorEnabledUnknown: true,
    };
  }

  private endStream(): void {
    // The file does not show when or why a stream was interrupted, so the interruption has no details.
    if (this.openStream) this.emitMessage(this.openStream, undefined, {});
    this.openStream = undefined;
  }
}
