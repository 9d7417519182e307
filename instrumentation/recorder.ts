import type { Call, CallSource, ResponseSummary } from './call';
import { getRequestAdvisor, loadBatchMetadata, saveBatchMetadata } from './conversation/batch-metadata';
import { ConversationInference, type ConversationPosition } from './conversation/inference';
import type { ConversationScope } from './conversation/scope';
import type { SpanData } from './export/span-builder';
import { createFailedResponse, parseBatchResult } from './parse/batch-results';
import type { BodyObserver } from './parse/body-observer';
import { EventStreamScanner } from './parse/event-stream';
import { createJsonBodyObserver } from './parse/json-body';
import { MessageReader } from './parse/message-reader';
import { getEnabledAdvisor, parseAttemptSpeeds } from './parse/request';
import { BoundedCache } from './util/bounded-cache';
import { generateRandomId, hashText } from './util/ids';
import { asIdentifier, parseObject, type JsonObject } from './util/json';
import { LineSplitter } from './util/line-splitter';
import { runWithErrorWarning } from './util/warnings';

/** A call whose response is abandoned before it is fully read never ends. At this limit, the oldest call is ended. */
const MAX_OPEN_CALLS = 10_000;
const BATCH_END_TIME_CACHE_SIZE = 1000;
const CALL_KEY_BYTES = 16;

/** The error type of a call that was still in progress when the process exited. */
const PROCESS_EXIT_ERROR = 'process_exit';

/** The destination of recorded calls. */
export interface CallSink {
  /** Receives a finished call, which replaces any checkpoint with the same `key`. */
  addCall(call: Call, key?: string): void;
  /** Receives a snapshot of a call in progress, to be exported if the process terminates before the call ends. */
  checkpointCall?(call: Call, key: string): void;
  addSpan(span: SpanData): void;
}

/** The properties of a call that do not come from its request or response body. */
export interface CallContext extends Pick<Call, 'platform' | 'client' | 'parent' | 'tags' | 'server'> {
  scope?: ConversationScope;
  sink: CallSink;
}

/** Converts requests and their responses to `Call` records, for the SDK patch, the fetch wrapper and the proxy. */
export class Recorder {
  readonly conversations = new ConversationInference();
  /** The calls in progress, oldest first. */
  readonly openCalls = new Set<OpenCall>();
  /** The `ended_at` time of each batch. A batch's results have no timestamps, and may be read weeks later. */
  private readonly endTimeByBatchId = new BoundedCache<number>(BATCH_END_TIME_CACHE_SIZE);

  /** @param getTime Returns the current time in epoch milliseconds. */
  constructor(
    readonly source: CallSource,
    readonly getTime: () => number = () => Date.now(),
  ) {}

  /**
   * Checks `request` against the budget of its conversation. A request that completes a pending consultation is always
   * allowed, because that consultation would otherwise never get its result.
   *
   * @throws BudgetExceededError if the budget is exceeded and has `reject: true`.
   */
  enforceBudget(request: JsonObject, { scope }: CallContext): void {
    const budgetError = scope?.budget?.checkRequest(request);
    if (budgetError && !this.conversations.hasPendingConsultation(request)) throw budgetError;
  }

  startCall(request: JsonObject, context: CallContext): OpenCall {
    if (this.openCalls.size >= MAX_OPEN_CALLS) {
      const oldestCall = this.openCalls.values().next().value;
      oldestCall?.end('abandoned');
    }
    const call = new OpenCall(this, request, context);
    this.openCalls.add(call);
    call.writeCheckpoint();
    return call;
  }

  /** Ends each call in progress with the data received so far. Call this when the process is about to exit. */
  endOpenCalls(): void {
    for (const call of this.openCalls) call.end(PROCESS_EXIT_ERROR);
  }

  /**
   * Creates the observer for a response of the Message Batches API: a batch's creation, its status or its results.
   *
   * @param onBatch Receives the batch object of a creation or status response, or `undefined` if it is unreadable.
   */
  createBatchObserver(
    url: string,
    request: JsonObject,
    context: CallContext,
    onBatch?: (batch: JsonObject | undefined) => void,
  ): BodyObserver {
    const resultsBatchId = /batches\/([^/]+)\/results/.exec(url)?.[1];
    if (resultsBatchId !== undefined) return this.createBatchResultsObserver(resultsBatchId, context);

    const { tags, scope } = context;
    const conversation = scope?.id === undefined ? undefined : { id: scope.id, inferred: false };
    return createJsonBodyObserver((batch) => {
      if (batch) {
        const endTime = typeof batch.ended_at === 'string' ? Date.parse(batch.ended_at) : undefined;
        if (endTime) this.endTimeByBatchId.set(String(batch.id), endTime);
        runWithErrorWarning(() => saveBatchMetadata(String(batch.id), request, { tags, conversation }));
      }
      onBatch?.(batch);
    });
  }

  /** Records a call for each line of a batch's results. */
  private createBatchResultsObserver(batchId: string, { sink, platform, server, tags }: CallContext): BodyObserver {
    const time = this.endTimeByBatchId.get(batchId) ?? this.getTime();
    const metadata = loadBatchMetadata(batchId);
    const commonFields = {
      platform,
      server,
      // Prefers the tags from the batch's creation, because a call has the tags that were active when it started.
      tags: metadata?.tags ?? tags,
      conversation: metadata?.conversation,
      advisorEnabledUnknown: !metadata,
    };

    const onLine = (bytes: Buffer, start: number, end: number): void => {
      const line = parseObject(bytes.toString('utf8', start, end));
      if (!line) return;
      const call = parseBatchResult(line, this.source, time, batchId);
      if (!call) return;
      const advisor = metadata && getRequestAdvisor(metadata, line.custom_id);
      sink.addCall({ ...call, ...commonFields, advisor });
    };
    const ignoreOversizedLine = (): void => {};
    const lineSplitter = new LineSplitter(onLine, ignoreOversizedLine);
    return {
      push: (chunk) => runWithErrorWarning(() => lineSplitter.push(chunk)),
      end: () => runWithErrorWarning(() => lineSplitter.end()),
    };
  }
}

/**
 * A call in progress, from its first request to the end of its response. It is also the body observer of a streamed
 * response. No method throws.
 */
export class OpenCall implements BodyObserver {
  /** The number of HTTP requests so far. Do not rename: other versions of this package increment it. */
  attempts = 1;
  private readonly startTime: number;
  /** Identifies the call's checkpoints in the sink. */
  private readonly key = generateRandomId(CALL_KEY_BYTES);
  private readonly requestModel?: string;
  private readonly attemptSpeeds?: string[];
  private readonly position: ConversationPosition;
  private readonly messageReader: MessageReader;
  private eventScanner?: EventStreamScanner;
  /** True once a response with a successful HTTP status has arrived. */
  private isAccepted = false;
  /** The `request-id` response header of the latest attempt. */
  private requestId?: string;
  private lastFailure?: { errorType: string; time: number };
  private lastStateChangeCount = 0;

  constructor(
    private readonly recorder: Recorder,
    request: JsonObject,
    private readonly context: CallContext,
  ) {
    this.startTime = recorder.getTime();
    this.requestModel = asIdentifier(request.model);
    this.attemptSpeeds = parseAttemptSpeeds(request);
    this.position = recorder.conversations.locateRequest(request);
    this.messageReader = new MessageReader(this.startTime);
  }

  /**
   * Records a response with a successful HTTP status. From now on the call may be billed, even if its body fails.
   *
   * @returns The observer for the response body.
   */
  recordAcceptedResponse(isStreaming: boolean, requestId?: unknown): BodyObserver {
    this.isAccepted = true;
    this.requestId = asIdentifier(requestId);
    if (isStreaming) return this;
    return createJsonBodyObserver((body, errorType) => {
      if (body) runWithErrorWarning(() => this.messageReader.readMessage(body));
      this.end(body ? undefined : errorType);
    });
  }

  /** Records a failed attempt. The call fails with `errorType` unless a later attempt is accepted. */
  recordFailedAttempt(errorType: string, requestId?: unknown): void {
    this.lastFailure = { errorType, time: this.recorder.getTime() };
    this.requestId = asIdentifier(requestId);
    this.writeCheckpoint();
  }

  /** Reads a chunk of a server-sent event stream. */
  push(chunk: Uint8Array): void {
    const { messageReader } = this;
    this.eventScanner ??= new EventStreamScanner(messageReader, this.recorder.getTime);
    runWithErrorWarning(() => this.eventScanner?.push(chunk));

    // Ends the call before the application receives the last event, so that the call is recorded and the budget is
    // updated before the application can start its next call.
    if (messageReader.hasEnded) {
      this.end();
      return;
    }

    // Writes a checkpoint when the message starts, and when a consultation starts or finishes.
    const stateChangeCount = Number(messageReader.id !== undefined) + messageReader.content.stateChangeCount;
    if (stateChangeCount !== this.lastStateChangeCount) this.writeCheckpoint();
    this.lastStateChangeCount = stateChangeCount;
  }

  /** Passes the sink the record that should be exported if the process terminated now. */
  writeCheckpoint(): void {
    const { sink } = this.context;
    if (!sink.checkpointCall || !this.recorder.openCalls.has(this)) return;
    runWithErrorWarning(() => {
      const response = this.summarizeResponse(PROCESS_EXIT_ERROR);
      sink.checkpointCall!(this.toCall(response, this.position.conversationId ?? response.id), this.key);
    });
  }

  /** Passes the finished call to the sink. Only the first invocation has an effect. */
  end(errorType?: string): void {
    const wasOpen = this.recorder.openCalls.delete(this);
    if (!wasOpen) return;
    runWithErrorWarning(() => {
      this.eventScanner?.end();
      const endTime = Math.max(this.startTime, this.recorder.getTime());
      const response = this.summarizeResponse(errorType, endTime);
      const inferredConversationId = this.recorder.conversations.recordResponse(
        this.position,
        this.messageReader.content,
        response.id,
      );
      const call = this.toCall(response, inferredConversationId);
      call.overBudget = this.context.scope?.budget?.recordSteps(response.steps);
      this.context.sink.addCall(call, this.key);
    });
  }

  private toCall(response: ResponseSummary, inferredConversationId: string | undefined): Call {
    const { scope, platform, client, parent, tags, server } = this.context;
    const conversationId = scope?.id ?? inferredConversationId;
    // A failed call ends at its last failure, not when the wait for a retry times out.
    const failureTime = this.isAccepted ? undefined : this.lastFailure?.time;
    return {
      response,
      source: this.recorder.source,
      startTime: this.startTime,
      endTime: Math.max(this.startTime, failureTime ?? this.recorder.getTime()),
      firstChunkTime: this.messageReader.firstChunkTime,
      fallbackId: response.id === undefined ? this.getFallbackId() : undefined,
      requestModel: this.requestModel,
      platform,
      server,
      client,
      tags,
      attemptCount: this.attempts,
      advisor: getEnabledAdvisor(this.position.advisorTool),
      conversation:
        conversationId === undefined ? undefined : { id: conversationId, inferred: scope?.id === undefined },
      subagent: scope?.subagent,
      turn: this.position.turn,
      userTurn: this.position.userTurn,
      parent,
    };
  }

  /** Prefers the hash of the request id, which is the same for every source that observes the call. */
  private getFallbackId(): string {
    return this.requestId ? hashText(this.requestId) : this.key;
  }

  /** @param endTime Absent for a checkpoint, because the call has not ended. */
  private summarizeResponse(errorType: string | undefined, endTime?: number): ResponseSummary {
    const requestModel = this.requestModel ?? '';
    if (this.isAccepted) {
      const advisorModel = this.position.advisorTool.settings?.model ?? '';
      const endOfInput = { time: endTime, error: errorType ?? 'stream_cut' };
      return this.messageReader.toResponseSummary(
        requestModel,
        advisorModel,
        this.startTime,
        endOfInput,
        this.attemptSpeeds,
      );
    }

    const response = createFailedResponse(requestModel, this.lastFailure?.errorType ?? errorType ?? 'error');
    // If the process exits while it waits for the response, the API may still have processed and billed the request.
    const isOutcomeUnknown = errorType === PROCESS_EXIT_ERROR && !this.lastFailure;
    return isOutcomeUnknown ? { ...response, status: 'incomplete' } : response;
  }
}
