/*
 * A correlation key identifies a part of a conversation that the next request repeats in its message history, and so
 * links that request to the previous response. Only keys that are tool-use ids are exported. Keys that are derived from
 * text stay in memory.
 */
import { asArray, asIdentifier, asObject, type JsonObject } from '../util/json';

const SUMMARY_KEY_PREFIX = 'summary:';

const FNV_OFFSET_BASIS = 0x811c9dc5;
const FNV_PRIME = 16777619;
const MAX_HASHED_CHARACTERS = 256;

/** Returns the id of a tool-use block or the fingerprint of a compaction summary. Other blocks have no key. */
export function getCorrelationKey(block: JsonObject | undefined): string | undefined {
  if (typeof block?.type !== 'string') return undefined;
  if (block.type.endsWith('tool_use')) return asIdentifier(block.id);
  if (block.type === 'compaction' && typeof block.content === 'string' && block.content !== '') {
    return SUMMARY_KEY_PREFIX + computeFingerprint(block.content);
  }
  return undefined;
}

export function isToolUseId(correlationKey: string): boolean {
  return !correlationKey.startsWith(SUMMARY_KEY_PREFIX);
}

/** Returns no blocks for a message whose `content` is a string. */
export function getContentBlocks(message: unknown): Array<JsonObject | undefined> {
  return asArray(asObject(message)?.content).map(asObject);
}

/**
 * Returns a key for a conversation that has not used a tool yet. It consists of `promptIndex` and a fingerprint of the
 * text of `messages[promptIndex]`, or of that message's last block.
 */
export function getPromptKey(messages: unknown[], promptIndex: number): string {
  const content = asObject(messages[promptIndex])?.content;
  const text = typeof content === 'string' ? content : asObject(asArray(content).at(-1))?.text;
  return `${promptIndex}:${computeFingerprint(typeof text === 'string' ? text : '')}`;
}

/** Returns the length of `text` and an FNV-1a hash of its last `MAX_HASHED_CHARACTERS` characters, in constant time. */
function computeFingerprint(text: string): string {
  let hash = FNV_OFFSET_BASIS;
  for (let index = Math.max(0, text.length - MAX_HASHED_CHARACTERS); index < text.length; index++) {
    hash = Math.imul(hash ^ text.charCodeAt(index), FNV_PRIME);
  }
  return `${text.length}:${hash}`;
}
