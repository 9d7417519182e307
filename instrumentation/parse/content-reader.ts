import type { Consultation } from '../call';
import { getCorrelationKey } from '../conversation/correlation-keys';
import { asIdentifier, asObject, type JsonObject } from '../util/json';

export interface ObservedConsultation extends Consultation {
  /** The number of executor rounds before the result. A round is a run of executor blocks between advisor results. */
  precedingRoundCount: number;
}

/** A model's refusal to respond. The API may then fall back to another model within the same call. */
export interface Refusal {
  /** The model that refused and was replaced by a fallback. Absent if the final response is the refusal. */
  model?: string;
  category?: string;
}

const OUTCOME_BY_STOP_REASON = new Map<unknown, string>([
  ['max_tokens', 'truncated'],
  ['refusal', 'refused'],
]);

export function isAdvisorCall(block: JsonObject | undefined): boolean {
  return block?.type === 'server_tool_use' && block.name === 'advisor';
}

/**
 * Extracts consultations, model fallbacks and correlation keys from the content blocks of one response, and retains
 * none of their text. A consultation is an advisor `server_tool_use` block and its `advisor_tool_result` block.
 *
 * Each `time` parameter is the arrival time in epoch milliseconds, or `undefined` if it is unknown.
 */
export class ContentReader {
  readonly fallbacks: Refusal[] = [];
  /** The keys of the blocks that the next request will repeat in its message history. See `getCorrelationKey`. */
  readonly correlationKeys: string[] = [];
  isInCompaction = false;
  private readonly finishedConsultations: ObservedConsultation[] = [];
  /** For each advisor call that has no result yet, by tool-use id: the time at which its block ended. */
  private readonly pendingCallTimes = new Map<string, number | undefined>();
  /** The tool-use id of the current block, if that block is an advisor call. */
  private openAdvisorCallId?: string;
  private executorRoundCount = 0;
  private isInExecutorOutput = false;

  /** @param requestStartTime The start of the pause of a consultation whose result precedes all executor output. */
  constructor(private readonly requestStartTime?: number) {}

  get hasPendingConsultation(): boolean {
    return this.pendingCallTimes.size > 0;
  }

  /** Increases whenever a consultation starts or finishes. */
  get stateChangeCount(): number {
    return 2 * this.finishedConsultations.length + this.pendingCallTimes.size;
  }

  startBlock(block: JsonObject | undefined, time?: number): void {
    if (!block) return;
    if (block.type === 'advisor_tool_result') this.readAdvisorResult(block, time);
    else if (block.type === 'fallback') this.readFallback(block);
    else this.readExecutorBlock(block);
  }

  /** Only the delta of a compaction block is used: its summary is a correlation key. */
  readDelta(delta: JsonObject | undefined): void {
    if (this.isInCompaction) this.recordCorrelationKey({ type: 'compaction', content: delta?.content });
  }

  stopBlock(time?: number): void {
    const toolUseId = this.openAdvisorCallId;
    if (toolUseId !== undefined && !this.pendingCallTimes.has(toolUseId) && !this.hasResult(toolUseId)) {
      this.pendingCallTimes.set(toolUseId, time);
    }
    this.openAdvisorCallId = undefined;
    this.isInCompaction = false;
  }

  /**
   * Returns the consultations of this response. An advisor call without a result is normally omitted, because the
   * next response contains the result and counts the consultation.
   *
   * @param interruption Set if the stream ended early. Calls without a result are then listed as `interrupted`.
   */
  listConsultations(interruption?: { time?: number }): ObservedConsultation[] {
    if (!interruption || this.pendingCallTimes.size === 0) return this.finishedConsultations;
    const interruptedConsultations = [...this.pendingCallTimes].map(([id, callTime]) => ({
      id,
      outcome: 'interrupted',
      failed: true,
      precedingRoundCount: this.executorRoundCount,
      pause: createPause(callTime, interruption.time),
    }));
    return [...this.finishedConsultations, ...interruptedConsultations];
  }

  private hasResult(toolUseId: string): boolean {
    return toolUseId !== '' && this.finishedConsultations.some((consultation) => consultation.id === toolUseId);
  }

  private recordCorrelationKey(block: JsonObject): void {
    const key = getCorrelationKey(block);
    if (key) this.correlationKeys.push(key);
  }

  private readFallback(block: JsonObject): void {
    const category = asIdentifier(asObject(block.trigger)?.category);
    const model = asIdentifier(asObject(block.from)?.model) ?? '';
    this.fallbacks.push({ category, model });
  }

  private readExecutorBlock(block: JsonObject): void {
    this.isInCompaction = block.type === 'compaction';
    this.recordCorrelationKey(block);
    if (!this.isInExecutorOutput && !this.isInCompaction) {
      this.executorRoundCount++;
      this.isInExecutorOutput = true;
    }
    if (isAdvisorCall(block)) this.openAdvisorCallId = asIdentifier(block.id) ?? '';
  }

  private readAdvisorResult(block: JsonObject, time?: number): void {
    const toolUseId = asIdentifier(block.tool_use_id) ?? '';
    if (this.hasResult(toolUseId)) return;

    const result = asObject(block.content) ?? {};
    const isError = result.type === 'advisor_tool_result_error';
    const outcome = isError
      ? (asIdentifier(result.error_code) ?? 'unknown_error')
      : (OUTCOME_BY_STOP_REASON.get(result.stop_reason) ?? 'answered');
    // A result before any executor output belongs to an advisor call that the previous response left pending.
    const pauseStartTime = this.executorRoundCount === 0 ? this.requestStartTime : this.pendingCallTimes.get(toolUseId);
    this.finishedConsultations.push({
      id: toolUseId || undefined,
      outcome,
      failed: isError,
      redacted: result.type === 'advisor_redacted_result',
      precedingRoundCount: this.executorRoundCount,
      pause: createPause(pauseStartTime, time),
    });
    this.pendingCallTimes.delete(toolUseId);
    this.isInExecutorOutput = false;
  }
}

function createPause(startTime: number | undefined, endTime: number | undefined): Consultation['pause'] {
  if (startTime === undefined || endTime === undefined || endTime < startTime) return undefined;
  return { start: startTime, end: endTime };
}
