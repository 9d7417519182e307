import type { Call } from '../call';
import { MessageReader } from '../parse/message-reader';
import { hashText } from '../util/ids';
import { asCount, asIdentifier, asObject, type JsonObject } from '../util/json';
import type { StoredFormat } from '../util/stored-format';
import { isStartOfNewCall, summarizeBlock, type BlockSummary } from './call-boundaries';
import { parseSessionTotalLine } from './session-total';

/**
 * How many messages are assembled at once. The lines of one message are close together. If a message id recurs after
 * it was emitted, it is emitted again, and the store merges the two observations.
 */
const MAX_OPEN_MESSAGES = 32;
/** `message_start` has a provisional `output_tokens`, which is never larger than this. */
const MAX_PROVISIONAL_OUTPUT_TOKENS = 64;

const USAGE_KEY = Buffer.from('"usage"');
const SESSION_TOTAL_KEY = Buffer.from('"modelUsage"');
/** A session total line holds no content. The exception, a headless `result` line, also has `USAGE_KEY`. */
const MAX_SESSION_TOTAL_LINE_BYTES = 8192;
const REQUEST_LINE_TYPE = Buffer.from('"api-request"');
/** A line's `type` is within this many bytes of its start. */
const LINE_HEADER_BYTES = 100;
const OPENING_BRACE = '{'.charCodeAt(0);
const CLOSING_BRACE = '}'.charCodeAt(0);

/** The state from which a reader can resume a transcript file that has grown. */
export interface TranscriptCheckpoint {
  /** The byte offset of the last message, which may have been incomplete and is therefore read again. */
  offset: number;
  /** The number of messages before `offset`. */
  turnCount: number;
  service?: string;
  /** Set in a forked session: the id of the session that its first lines were copied from, or empty if unknown. */
  parentSessionId?: string;
  /** The latest message timestamp before `offset`, in epoch milliseconds. It dates a session total that has none. */
  time?: number;
}

/** Part of the import state and of the hook's progress files. */
export const CHECKPOINT_FORMAT: StoredFormat<TranscriptCheckpoint> = {
  offset: 'offset',
  turnCount: 'turns',
  service: 'service',
  parentSessionId: 'forkOf',
  time: 'time',
};

/** A message whose lines are still being collected. */
interface OpenMessage {
  reader: MessageReader;
  /** The line that supplies the call's metadata: the last one with `advisorModel`, or else the first. */
  metadataLine: JsonObject;
  /** The reader's state before this message. */
  checkpoint: TranscriptCheckpoint;
  subagent?: string;
  startTime?: number;
  endTime?: number;
  lastBlock?: BlockSummary;
  /** The `output_tokens` of each line. */
  outputTokenCounts: number[];
  /** A later line of the same agent shows that the response has ended. */
  hasEnded: boolean;
  /** A forked session copied this message from its parent. */
  isForkCopy: boolean;
}

/** Assembles calls from a Claude Code or Agent SDK transcript, in which each line holds one content block of a message. */
export class TranscriptReader {
  private readonly openMessages = new Map<string, OpenMessage>();
  /** The latest message of each subagent. The main agent's key is undefined. */
  private readonly latestMessageByAgent = new Map<string | undefined, OpenMessage>();
  /** The byte offsets of recent `api-request` lines, by their id, which a message names in `requestRef`. */
  private readonly requestOffsets = new Map<unknown, number>();
  private readonly state: TranscriptCheckpoint;
  private latestMessage?: OpenMessage;

  /** @param defaultTime The time, in epoch milliseconds, of calls whose lines have no timestamp. */
  constructor(
    private readonly defaultTime: number,
    private readonly onCall: (call: Call, service: string) => void,
    checkpoint: TranscriptCheckpoint = { offset: 0, turnCount: 0 },
  ) {
    this.state = { ...checkpoint };
  }

  static isTranscriptLine(line: JsonObject): boolean {
    return line.type === 'assistant' || 'sessionId' in line || 'session_id' in line || 'leafUuid' in line;
  }

  /** @param endOffset The byte offset after the last complete line. It is used if no message has been read. */
  getCheckpoint(endOffset: number): TranscriptCheckpoint {
    return this.latestMessage?.checkpoint ?? { ...this.state, offset: endOffset };
  }

  /** Whether `line` cannot affect any call. Most of a transcript is tool output, which then need not be parsed. */
  canSkip(line: Buffer): boolean {
    if (line[0] !== OPENING_BRACE || line[line.length - 1] !== CLOSING_BRACE) return false;
    // While a consultation is pending, a user line shows that it was interrupted.
    if (this.latestMessage?.reader.content.hasPendingConsultation) return false;
    if (line.includes(USAGE_KEY)) return false;
    if (line.length < MAX_SESSION_TOTAL_LINE_BYTES && line.includes(SESSION_TOTAL_KEY)) return false;
    return !line.subarray(0, LINE_HEADER_BYTES).includes(REQUEST_LINE_TYPE);
  }

  /**
   * @param time The line's timestamp in epoch milliseconds.
   * @param offset The byte offset of the line in its file.
   */
  readLine(line: JsonObject, time: number | undefined, offset = 0): void {
    if (line.type === 'assistant') this.readAssistantLine(line, time, offset);
    else if (line.type === 'progress') this.readProgressLine(line, time, offset);
    else if (line.type === 'stream_event') this.readStreamEventLine(line, offset);
    else if (line.type === 'api-request') this.recordRequestOffset(line.id, offset);
    else if (line.type === 'user') this.markResponseEnded(getSubagent(line));
    else if (line.type === 'cost-state' || line.type === 'result') this.readSessionTotalLine(line, time);
  }

  /** Emits the messages that are still open. */
  end(): void {
    for (const key of this.openMessages.keys()) this.emitMessage(key);
  }

  private recordRequestOffset(requestId: unknown, offset: number): void {
    if (this.requestOffsets.size >= MAX_OPEN_MESSAGES) {
      this.requestOffsets.delete(this.requestOffsets.keys().next().value);
    }
    this.requestOffsets.set(requestId, offset);
  }

  private markResponseEnded(subagent: string | undefined): void {
    const openMessage = this.latestMessageByAgent.get(subagent);
    if (openMessage) openMessage.hasEnded = true;
  }

  /** A `progress` line may wrap a subagent's assistant line in its parent's transcript. */
  private readProgressLine(line: JsonObject, time: number | undefined, offset: number): void {
    const data = asObject(line.data);
    const wrappedLine = asObject(data?.message);
    if (wrappedLine?.type !== 'assistant') return;
    const subagentLine = { ...line, ...wrappedLine, isSidechain: true, agentId: data?.agentId ?? line.parentToolUseID };
    this.readAssistantLine(subagentLine, Date.parse(String(wrappedLine.timestamp)) || time, offset);
  }

  private readAssistantLine(line: JsonObject, time: number | undefined, offset: number): void {
    const message = asObject(line.message);
    // Claude Code writes its own error messages with the model "<synthetic>". They are not API calls.
    if (!message || message.model === '<synthetic>') return;
    const block = summarizeBlock(line, message, time);
    const openMessage = this.findContinuedMessage(line, message, block) ?? this.openMessage(line, message, offset);
    openMessage.reader.readMessage(message, time);
    openMessage.outputTokenCounts.push(asCount(asObject(message.usage)?.output_tokens) ?? 0);
    openMessage.lastBlock = block;
    openMessage.hasEnded = false;
    if (line.advisorModel) openMessage.metadataLine = line;
    if (time === undefined) return;
    openMessage.startTime = Math.min(openMessage.startTime ?? time, time);
    openMessage.endTime = Math.max(openMessage.endTime ?? time, time);
    this.state.time = openMessage.endTime;
  }

  /** With `--include-partial-messages`, only these lines have the final usage. The blocks are in assistant lines too. */
  private readStreamEventLine(line: JsonObject, offset: number): void {
    const event = asObject(line.event);
    if (event?.type === 'message_start') {
      this.openMessage(line, asObject(event.message) ?? {}, offset).reader.readEvent(event);
    } else if (event?.type === 'message_delta') {
      this.latestMessageByAgent.get(getSubagent(line))?.reader.readEvent(event);
    }
  }

  private readSessionTotalLine(line: JsonObject, time = this.state.time): void {
    for (const subagent of this.latestMessageByAgent.keys()) this.markResponseEnded(subagent);
    const sessionTotal = parseSessionTotalLine(line, this.state.parentSessionId);
    if (!sessionTotal) return;
    const startTime = time ?? this.defaultTime;
    const timeEstimated = time === undefined;
    this.state.service ??= getServiceName(line);
    this.onCall({ ...sessionTotal, startTime, endTime: startTime, timeEstimated }, this.state.service);
  }

  /** Returns the open message that `line` adds a block to, if any. */
  private findContinuedMessage(line: JsonObject, message: JsonObject, block: BlockSummary): OpenMessage | undefined {
    const openMessage = this.openMessages.get(getMessageKey(line, message));
    if (!openMessage?.lastBlock) return openMessage;
    const previous = { line: openMessage.metadataLine, block: openMessage.lastBlock };
    return isStartOfNewCall(asIdentifier(message.id), previous, { line, block }) ? undefined : openMessage;
  }

  /** Starts a new message. First emits the open message with the same key, or the oldest if too many are open. */
  private openMessage(line: JsonObject, message: JsonObject, offset: number): OpenMessage {
    const key = getMessageKey(line, message);
    if (this.openMessages.has(key)) this.emitMessage(key);
    else if (this.openMessages.size >= MAX_OPEN_MESSAGES) this.emitMessage(this.openMessages.keys().next().value!);
    const subagent = getSubagent(line);
    this.markResponseEnded(subagent);
    this.state.service ??= getServiceName(line);

    // A fork copies its parent's messages without their `api-request` lines.
    const originSessionId = getOriginSessionId(line);
    const isForkCopy = originSessionId
      ? originSessionId !== getSessionId(line)
      : line.requestRef !== undefined && !this.requestOffsets.has(line.requestRef);
    const checkpoint = { ...this.state, offset: this.requestOffsets.get(line.requestRef) ?? offset };
    if (isForkCopy && originSessionId) this.state.parentSessionId = originSessionId;
    else if (isForkCopy && this.requestOffsets.size === 0 && !subagent) this.state.parentSessionId ??= '';
    this.state.turnCount++;

    const openMessage: OpenMessage = {
      reader: new MessageReader(),
      metadataLine: line,
      checkpoint,
      subagent,
      outputTokenCounts: [],
      hasEnded: false,
      isForkCopy,
    };
    this.openMessages.set(key, openMessage);
    this.latestMessageByAgent.set(subagent, openMessage);
    this.latestMessage = openMessage;
    return openMessage;
  }

  private emitMessage(key: string): void {
    const openMessage = this.openMessages.get(key)!;
    this.openMessages.delete(key);
    this.onCall(buildCall(openMessage, this.defaultTime), this.state.service!);
  }
}

function buildCall(openMessage: OpenMessage, defaultTime: number): Call {
  const { reader, metadataLine: line, startTime = defaultTime, endTime, subagent, checkpoint } = openMessage;
  const { hasPendingConsultation } = reader.content;
  if (!hasPendingConsultation && hasFinalOutputCount(openMessage.outputTokenCounts)) reader.markUsageFinal();
  const advisorModel = asIdentifier(line.advisorModel);
  const interruption = openMessage.hasEnded && hasPendingConsultation ? {} : undefined;
  const response = reader.toResponseSummary('', advisorModel ?? '', startTime, interruption);
  for (const { consultation } of response.steps) {
    // Equal timestamps mean that the blocks were written together, so the pause is unknown.
    if (consultation?.pause && consultation.pause.end === consultation.pause.start) consultation.pause = undefined;
  }
  const sessionId = getOriginSessionId(line) ?? getSessionId(line);
  const requestKey =
    asIdentifier(line.requestId ?? line.request_id ?? line.uuid) ??
    `${sessionId} ${subagent} ${startTime} ${checkpoint.turnCount}`;
  // Headless output (`session_id`) never names the advisor. Some versions also consult without naming it.
  const mayOmitAdvisor = 'session_id' in line || response.steps.some((step) => step.consultation);
  return {
    response,
    source: 'transcript',
    client: 'claude-code',
    startTime,
    endTime: endTime ?? startTime,
    timeEstimated: endTime === undefined,
    fallbackId: response.id === undefined ? hashText(requestKey) : undefined,
    requestModel: asIdentifier(line.requestedModel),
    advisor: advisorModel === undefined ? undefined : { model: advisorModel },
    advisorEnabledUnknown: advisorModel === undefined && mayOmitAdvisor,
    conversation: sessionId === undefined ? undefined : { id: sessionId, inferred: false },
    isForkCopy: openMessage.isForkCopy,
    subagent,
    turn: checkpoint.turnCount + 1,
  };
}

/** Older versions of Claude Code write no `stop_reason`, so only the counts show that the usage is final. */
function hasFinalOutputCount(outputTokenCounts: number[]): boolean {
  const lastCount = outputTokenCounts.at(-1) ?? 0;
  return lastCount > MAX_PROVISIONAL_OUTPUT_TOKENS || lastCount > (outputTokenCounts[0] ?? 0);
}

/** A message without an id is keyed by its agent. The trailing space keeps that key distinct from every id. */
function getMessageKey(line: JsonObject, message: JsonObject): string {
  return asIdentifier(message.id) ?? `${getSubagent(line)} `;
}

/** The service is named after the session's working directory. */
function getServiceName({ cwd }: JsonObject): string {
  const projectName = typeof cwd === 'string' ? cwd.split(/[\\/]/).findLast(Boolean) : undefined;
  return projectName ? `claude-code/${projectName}` : 'claude-code';
}

function getSessionId(line: JsonObject): string | undefined {
  return asIdentifier(line.sessionId ?? line.session_id);
}

/** Returns the session that made the call, if the line names it. For a copied line that is the fork's parent. */
function getOriginSessionId(line: JsonObject): string | undefined {
  return asIdentifier(line.requestSessionId ?? asObject(line.forkedFrom)?.sessionId);
}

/** Returns undefined for a line of the main agent. */
function getSubagent(line: JsonObject): string | undefined {
  return line.isSidechain === true ? (asIdentifier(line.agentId) ?? 'subagent') : asIdentifier(line.parent_tool_use_id);
}
