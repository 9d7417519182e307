// A gateway may give every response the same message id, or none. These rules find where a new call starts regardless.
import { asArray, asCount, asObject, type JsonObject } from '../util/json';

/** Two text blocks that are further apart than this belong to different calls. */
const MAX_TEXT_BLOCK_GAP_MS = 5000;

/** What one assistant line of a transcript says about its content block. */
export interface BlockSummary {
  type: unknown;
  /** The block's position in its message. Only newer versions of Claude Code write it. */
  index?: number;
  /** Epoch milliseconds. */
  time?: number;
  promptTokens: number;
  /** The line has a `stop_reason`, so its usage is final. */
  isFinal: boolean;
  stopReason: unknown;
}

interface AssistantLine {
  line: JsonObject;
  block: BlockSummary;
}

export function summarizeBlock(line: JsonObject, message: JsonObject, time: number | undefined): BlockSummary {
  const usage = asObject(message.usage) ?? {};
  return {
    type: asObject(asArray(message.content)[0])?.type,
    index: asCount(line.apiBlockIndex),
    time,
    promptTokens:
      Number(usage.input_tokens) +
      Number(usage.cache_read_input_tokens ?? 0) +
      Number(usage.cache_creation_input_tokens ?? 0),
    isFinal: typeof message.stop_reason === 'string',
    stopReason: message.stop_reason,
  };
}

/** Whether `current` belongs to a different call than `previous`, although both have the id `messageId`. */
export function isStartOfNewCall(
  messageId: string | undefined,
  previous: AssistantLine,
  current: AssistantLine,
): boolean {
  const previousRequestId = getRequestId(previous.line);
  const requestId = getRequestId(current.line);
  const previousBlock = previous.block;
  const { block } = current;
  const hasDifferentPrompt =
    previousBlock.isFinal === block.isFinal && previousBlock.promptTokens !== block.promptTokens;

  // An id in the API's own format is trusted unless the prompt size contradicts it.
  if (messageId?.startsWith('msg_')) {
    return hasDifferentPrompt && (previousRequestId !== requestId || (block.isFinal && requestId === undefined));
  }
  if (previousRequestId !== undefined && requestId !== undefined && previousRequestId !== requestId) return true;
  if (block.index !== undefined && previousBlock.index !== undefined) return block.index <= previousBlock.index;
  if (hasDifferentPrompt || (previousBlock.isFinal && !block.isFinal)) return true;

  // With no other evidence, a block that usually opens a response starts a new call after one that usually ends it.
  const hasTurnEnded =
    previousBlock.type === 'text' &&
    previousBlock.stopReason === 'end_turn' &&
    block.time! - previousBlock.time! > MAX_TEXT_BLOCK_GAP_MS;
  const isOpeningBlock = block.type === 'text' || block.type === 'thinking';
  return requestId === undefined && (previousBlock.type === 'tool_use' || hasTurnEnded) && isOpeningBlock;
}

function getRequestId(line: JsonObject): unknown {
  return line.requestId ?? line.request_id;
}
