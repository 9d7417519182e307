import type { ResponseSummary } from '../call';
import { asArray, asCount, asIdentifier, asObject, type JsonObject } from '../util/json';
import { ContentReader } from './content-reader';
import { buildSteps } from './steps';

const PROMPT_TOKEN_FIELDS = ['input_tokens', 'cache_read_input_tokens', 'cache_creation_input_tokens'];
const PROMPT_USAGE_FIELDS = [...PROMPT_TOKEN_FIELDS, 'cache_creation'];

/** Describes the end of a response's input, after which no more events or lines will be read. */
interface EndOfInput {
  /** Epoch milliseconds. Absent unless the response was observed live. */
  time?: number;
  /** The error type to report if the final usage is missing. */
  error?: string;
}

/**
 * Accumulates the id, model, usage and stop reason of one Messages API response, from stream events, a complete JSON
 * body or Claude Code transcript lines.
 *
 * The `time` parameter of the read methods is the arrival time in epoch milliseconds, or `undefined` if it is unknown.
 */
export class MessageReader {
  readonly content: ContentReader;
  id?: string;
  /** When the first output arrived, in epoch milliseconds. */
  firstChunkTime?: number;
  /** True after a `message_stop` or `error` event. */
  hasEnded = false;
  private model?: string;
  private usage: JsonObject = {};
  private stopReason?: string;
  private refusalCategory?: string;
  private errorType?: string;
  /** False while `usage` holds only the preliminary counts of `message_start`. */
  private hasFinalUsage = false;
  private hasSkippedData = false;

  /** @param requestStartTime The start of the pause of a consultation whose result is the response's first block. */
  constructor(requestStartTime?: number) {
    this.content = new ContentReader(requestStartTime);
  }

  /** Only the first `content_block_delta` event, for its time, and those with a compaction summary are needed. */
  get needsDeltaEvents(): boolean {
    return this.firstChunkTime === undefined || this.content.isInCompaction;
  }

  /** Treats the usage as final, for a source that reports final counts without a stop reason or iterations. */
  markUsageFinal(): void {
    this.hasFinalUsage = true;
  }

  /** Records that part of the response, such as an oversized line, was not parsed. The call is then `incomplete`. */
  markDataSkipped(): void {
    this.hasSkippedData = true;
  }

  /** Reads a complete message, or the part of a message that one transcript line contains. */
  readMessage(message: JsonObject, time?: number): void {
    this.id ??= asIdentifier(message.id);
    this.model = asIdentifier(message.model) ?? this.model;
    this.readMessageUsage(message);
    this.readStopReason(message);
    for (const block of asArray(message.content)) {
      this.content.startBlock(asObject(block), time);
      this.content.stopBlock(time);
    }
  }

  /** Reads one event of a streamed response. Unknown event types are ignored. */
  readEvent(event: JsonObject, time?: number): void {
    switch (event.type) {
      case 'message_start':
        this.readMessage(asObject(event.message) ?? {}, time);
        this.hasFinalUsage = false;
        break;
      case 'content_block_start': {
        const block = asObject(event.content_block);
        // Text and thinking blocks start empty, so their first output is a delta.
        if (block?.type !== 'text' && block?.type !== 'thinking') this.firstChunkTime ??= time;
        this.content.startBlock(block, time);
        break;
      }
      case 'content_block_delta':
        this.firstChunkTime ??= time;
        this.content.readDelta(asObject(event.delta));
        break;
      case 'content_block_stop':
        this.content.stopBlock(time);
        break;
      case 'message_delta':
        this.readMessageDelta(event);
        break;
      case 'message_stop':
        this.hasEnded = true;
        break;
      case 'error':
        this.errorType = asIdentifier(asObject(event.error)?.type) ?? 'error';
        this.hasEnded = true;
        break;
    }
  }

  /**
   * Summarizes what has been read so far.
   *
   * @param requestModel The executor model to use if the response names none.
   * @param advisorModel The advisor model to use if the response names none.
   * @param callTime Epoch milliseconds. Selects the billing rules for refusals.
   * @param endOfInput Set if the response is known to have ended. If it ended before its final usage, an advisor call
   * without a result counts as an interrupted consultation.
   * @param attemptSpeeds The result of `parseAttemptSpeeds` for the request.
   */
  toResponseSummary(
    requestModel: string,
    advisorModel: string,
    callTime: number,
    endOfInput?: EndOfInput,
    attemptSpeeds?: string[],
  ): ResponseSummary {
    const { usage } = this;
    const model = this.model ?? requestModel;
    const interruption = this.hasFinalUsage ? undefined : endOfInput;
    const consultations = this.content.listConsultations(interruption);
    const refusals = [...this.content.fallbacks];
    if (this.stopReason === 'refusal') refusals.push({ category: this.refusalCategory });

    const stepInput = { usage, model, advisorModel, consultations, refusals, callTime, attemptSpeeds };
    const { steps, isUsageMissing } = buildSteps(stepInput);
    return {
      id: this.id,
      model,
      status: this.getStatus(isUsageMissing),
      error: this.errorType ?? interruption?.error,
      stopReason: this.stopReason,
      serviceTier: asIdentifier(usage.service_tier),
      speed: asIdentifier(usage.speed),
      geography: asIdentifier(usage.inference_geo),
      webSearchCount: asCount(asObject(usage.server_tool_use)?.web_search_requests),
      steps,
    };
  }

  private getStatus(isUsageMissing: boolean): ResponseSummary['status'] {
    if (this.hasFinalUsage && !isUsageMissing && !this.hasSkippedData) return 'complete';
    const hasFailedBeforeStart = this.errorType !== undefined && this.id === undefined;
    return hasFailedBeforeStart ? 'failed' : 'incomplete';
  }

  private readMessageUsage(message: JsonObject): void {
    const usage = asObject(message.usage);
    if (!usage) return;
    const isFinal = hasIterations(usage) || typeof message.stop_reason === 'string';
    // A transcript repeats a message on several lines, and a later line may have less complete usage than an earlier
    // line. Usage with iterations takes precedence over other final usage, and final usage over preliminary usage.
    const shouldReplace = hasIterations(usage) || (!hasIterations(this.usage) && (isFinal || !this.hasFinalUsage));
    if (shouldReplace) this.usage = usage;
    if (isFinal) this.hasFinalUsage = true;
  }

  private readMessageDelta(event: JsonObject): void {
    const usage = asObject(event.usage);
    if (usage) this.mergeDeltaUsage(usage);
    this.readStopReason(asObject(event.delta) ?? {});
    if (usage && this.stopReason !== undefined) this.hasFinalUsage = true;
  }

  /** The counts of a `message_delta` are cumulative and may decrease, so they overwrite the earlier counts. */
  private mergeDeltaUsage(deltaUsage: JsonObject): void {
    // A prompt is never empty. If all prompt counts are zero, a gateway has filled them in as placeholders.
    const hasPlaceholderPromptCounts = PROMPT_TOKEN_FIELDS.every((field) => !deltaUsage[field]);
    for (const field in deltaUsage) {
      if (deltaUsage[field] === null) continue;
      if (hasPlaceholderPromptCounts && field in this.usage && PROMPT_USAGE_FIELDS.includes(field)) continue;
      this.usage[field] = deltaUsage[field];
    }
  }

  private readStopReason(messageOrDelta: JsonObject): void {
    this.stopReason = asIdentifier(messageOrDelta.stop_reason) ?? this.stopReason;
    this.refusalCategory = asIdentifier(asObject(messageOrDelta.stop_details)?.category) ?? this.refusalCategory;
  }
}

function hasIterations(usage: JsonObject): boolean {
  return asArray(usage.iterations).length > 0;
}
