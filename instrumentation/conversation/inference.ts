import { isAdvisorCall, type ContentReader } from '../parse/content-reader';
import { parseAdvisorToolState, type AdvisorToolState } from '../parse/request';
import { BoundedCache } from '../util/bounded-cache';
import { asArray, asIdentifier, asObject, type JsonObject } from '../util/json';
import { getContentBlocks, getCorrelationKey, getPromptKey, isToolUseId } from './correlation-keys';

const KEY_CACHE_SIZE = 25_000;
const MAX_TURNS_PER_PROMPT_KEY = 1000;

/** A completed turn, to which the next request of its conversation is linked. */
interface RecordedTurn {
  conversationId: string;
  turn: number;
  // The remaining fields are set only in a thread, whose next request has no history to derive them from.
  userTurn?: number;
  advisorTool?: AdvisorToolState;
  hasPendingConsultation?: boolean;
}

/** A request's position in its conversation, inferred from its message history. */
export interface ConversationPosition {
  /** Absent if the request starts a conversation, or cannot be linked to one. */
  conversationId?: string;
  /** The number of this request in the conversation, from 1. */
  turn: number;
  /** The number of the user prompt that this request responds to, from 1. */
  userTurn: number;
  advisorTool: AdvisorToolState;
  /** See `getPromptKey`. Absent in a thread, where the next request refers to the response by its message id. */
  promptKey?: string;
}

/**
 * Links each request to the previous response, so that calls are grouped into conversations even if the application
 * provides no conversation id.
 *
 * An ordinary request repeats the earlier messages, and is linked by a correlation key in them. In a thread, the server
 * stores the history and the tools, and a request is linked by its `thread.previous_message_id`.
 */
export class ConversationInference {
  /** Keyed by correlation key, or by message id in a thread. */
  private readonly turnByKey = new BoundedCache<RecordedTurn>(KEY_CACHE_SIZE);
  /** Each value is a list, because several runs of a job send the same prompt, and each run is its own conversation. */
  private readonly turnsByPromptKey = new BoundedCache<RecordedTurn[]>(KEY_CACHE_SIZE);

  /** Call once per request: a turn that is matched by its prompt key is consumed. */
  locateRequest(request: JsonObject): ConversationPosition {
    const previousMessageId = getPreviousMessageId(request);
    if (previousMessageId !== undefined) return this.locateThreadRequest(request, previousMessageId);

    const messages = asArray(request.messages);
    const assistantIndexes = listAssistantMessageIndexes(messages);
    const previousTurn = this.findPreviousTurn(messages, assistantIndexes);
    return {
      conversationId: previousTurn?.conversationId ?? findFirstToolUseId(messages, assistantIndexes),
      turn: Math.max(assistantIndexes.length, previousTurn?.turn ?? 0) + 1,
      userTurn: Math.max(1, countUserPrompts(messages)),
      advisorTool: parseAdvisorToolState(request),
      promptKey: request.thread ? undefined : getPromptKey(messages, messages.length - 1),
    };
  }

  /**
   * Returns whether the previous response ended with an advisor call that has no result. The API runs that
   * consultation at the start of `request`.
   */
  hasPendingConsultation(request: JsonObject): boolean {
    const previousMessageId = getPreviousMessageId(request);
    if (previousMessageId !== undefined) return this.turnByKey.get(previousMessageId)?.hasPendingConsultation ?? false;

    const blocks = getContentBlocks(asArray(request.messages).findLast(isAssistantMessage));
    const hasResult = (call: JsonObject | undefined): boolean =>
      blocks.some((block) => block?.tool_use_id === call?.id);
    return blocks.some((block) => isAdvisorCall(block) && !hasResult(block));
  }

  /**
   * Records a response, so that the next request can be linked to it.
   *
   * @param position The result of `locateRequest` for the request.
   * @returns The conversation id. A new conversation takes the response's first tool-use id, or else `messageId`.
   */
  recordResponse(
    position: ConversationPosition,
    { correlationKeys, hasPendingConsultation }: ContentReader,
    messageId: string | undefined,
  ): string | undefined {
    const conversationId = position.conversationId ?? correlationKeys.find(isToolUseId) ?? messageId;
    if (conversationId === undefined || messageId === undefined) return conversationId;

    const { turn, userTurn, advisorTool, promptKey } = position;
    const recordedTurn = { conversationId, turn };
    for (const key of correlationKeys) this.turnByKey.set(key, recordedTurn);

    const isThread = promptKey === undefined;
    if (isThread) {
      this.turnByKey.set(messageId, { ...recordedTurn, userTurn, advisorTool, hasPendingConsultation });
    } else if (correlationKeys.length === 0) {
      this.recordTurnByPromptKey(promptKey, recordedTurn);
    }
    return conversationId;
  }

  private locateThreadRequest(request: JsonObject, previousMessageId: string): ConversationPosition {
    // If this process did not record the previous response, that response counts as the first turn.
    const previousTurn = this.turnByKey.get(previousMessageId);
    return {
      conversationId: previousTurn?.conversationId ?? previousMessageId,
      turn: (previousTurn?.turn ?? 1) + 1,
      userTurn: (previousTurn?.userTurn ?? 1) + countUserPrompts(asArray(request.messages)),
      advisorTool: parseAdvisorToolState(request, previousTurn?.advisorTool),
    };
  }

  private recordTurnByPromptKey(promptKey: string, recordedTurn: RecordedTurn): void {
    const turns = this.turnsByPromptKey.get(promptKey) ?? [];
    turns.push(recordedTurn);
    if (turns.length > MAX_TURNS_PER_PROMPT_KEY) turns.shift();
    this.turnsByPromptKey.set(promptKey, turns);
  }

  /**
   * Returns the turn of the last assistant message. It searches the history from newest to oldest for a recorded
   * correlation key, and falls back to the key of the prompt before that message.
   */
  private findPreviousTurn(messages: unknown[], assistantIndexes: number[]): RecordedTurn | undefined {
    for (let laterTurnCount = 0; laterTurnCount < assistantIndexes.length; laterTurnCount++) {
      const messageIndex = assistantIndexes[assistantIndexes.length - 1 - laterTurnCount]!;
      for (const block of getContentBlocks(messages[messageIndex]).toReversed()) {
        const key = getCorrelationKey(block);
        const recordedTurn = key ? this.turnByKey.get(key) : undefined;
        if (recordedTurn) {
          return { conversationId: recordedTurn.conversationId, turn: recordedTurn.turn + laterTurnCount };
        }
      }
    }

    const lastAssistantIndex = assistantIndexes.at(-1);
    if (lastAssistantIndex === undefined) return undefined;
    return this.turnsByPromptKey.get(getPromptKey(messages, lastAssistantIndex - 1))?.pop();
  }
}

function isAssistantMessage(message: unknown): boolean {
  return asObject(message)?.role === 'assistant';
}

function listAssistantMessageIndexes(messages: unknown[]): number[] {
  const indexes: number[] = [];
  for (let index = 0; index < messages.length; index++) {
    if (isAssistantMessage(messages[index])) indexes.push(index);
  }
  return indexes;
}

/** Counts the user messages that start a user turn. A message that ends with a `tool_result` block does not. */
function countUserPrompts(messages: unknown[]): number {
  let promptCount = 0;
  for (const message of messages) {
    const { role, content } = asObject(message) ?? {};
    if (role === 'user' && asObject(asArray(content).at(-1))?.type !== 'tool_result') promptCount++;
  }
  return promptCount;
}

/** Returns the id of the response that a request continues, if the request is part of a thread. */
function getPreviousMessageId({ thread }: JsonObject): string | undefined {
  return asIdentifier(asObject(thread)?.previous_message_id);
}

function findFirstToolUseId(messages: unknown[], assistantIndexes: number[]): string | undefined {
  for (const index of assistantIndexes) {
    for (const block of getContentBlocks(messages[index])) {
      const key = getCorrelationKey(block);
      if (key && isToolUseId(key)) return key;
    }
  }
  return undefined;
}
