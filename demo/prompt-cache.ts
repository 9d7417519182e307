const TTL_MS: Record<string, number> = { '5m': 300_000, '1h': 3_600_000 };

/** The prompt's part of the API's `usage` object. */
export interface PromptUsage {
  input_tokens: number;
  cache_read_input_tokens: number;
  cache_creation_input_tokens: number;
  cache_creation?: { ephemeral_5m_input_tokens: number; ephemeral_1h_input_tokens: number };
}

/**
 * Simulates the API's documented prompt caching for one conversation. The conversation's prompt only grows, so a
 * cached prefix is identified by its length in tokens.
 */
export class PromptCache {
  private entries: Array<{ prefixTokens: number; expiryTime: number }> = [];

  /**
   * Reads the longest cached prefix of the prompt, renews that entry, and writes the remaining tokens to the cache.
   *
   * @param ttl `5m` or `1h`, or undefined if caching is off.
   */
  processPrompt(promptTokens: number, ttl: string | undefined, now: number): PromptUsage {
    if (ttl === undefined) {
      return { input_tokens: promptTokens, cache_read_input_tokens: 0, cache_creation_input_tokens: 0 };
    }
    const liveEntries = this.entries.filter(({ expiryTime }) => expiryTime >= now);
    const prefixLengths = liveEntries.map(({ prefixTokens }) => prefixTokens);
    const readTokens = Math.max(0, ...prefixLengths.filter((length) => length <= promptTokens));
    const writtenTokens = promptTokens - readTokens;

    const expiryTime = now + TTL_MS[ttl]!;
    this.entries = [
      ...liveEntries.filter(({ prefixTokens }) => prefixTokens !== readTokens),
      { prefixTokens: readTokens, expiryTime },
      { prefixTokens: promptTokens, expiryTime },
    ];
    return {
      input_tokens: 0,
      cache_read_input_tokens: readTokens,
      cache_creation_input_tokens: writtenTokens,
      cache_creation: {
        ephemeral_5m_input_tokens: ttl === '5m' ? writtenTokens : 0,
        ephemeral_1h_input_tokens: ttl === '1h' ? writtenTokens : 0,
      },
    };
  }
}
