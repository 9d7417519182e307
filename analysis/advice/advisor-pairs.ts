/**
 * Model tiers in descending order of capability. The API accepts an advisor from the executor's own tier or a higher
 * one. The 5.6 models are missing because their valid pairings are not published.
 */
const MODEL_TIERS = [
  ['fable-5-2', 'mythos-5-2'],
  ['fable-5-1', 'mythos-5-1'],
  ['fable-5', 'mythos-5', 'opus-5', 'opus-5-5'],
  ['sonnet-5-5'],
  ['opus-4-7', 'opus-4-8'],
  ['sonnet-5', 'haiku-5-5'],
  ['opus-4-6'],
  ['sonnet-4-6', 'haiku-4-5'],
].map((tier) => tier.map((model) => `claude-${model}`));

/**
 * Lists the advisors that the API accepts for `executor` and that are worth recommending: the models of higher tiers,
 * and those of other families in the same tier. The list is empty for an unknown `executor`.
 */
export function listStrongerAdvisors(executor: string): string[] {
  const tierIndex = MODEL_TIERS.findIndex((tier) => tier.includes(executor));
  if (tierIndex === -1) return [];
  const executorFamily = executor.split('-')[1]!;
  const higherTierModels = MODEL_TIERS.slice(0, tierIndex).flat();
  const sameTierModels = MODEL_TIERS[tierIndex]!.filter((model) => !model.includes(executorFamily));
  // Haiku is never the stronger model of a pair, and Mythos is the restricted-access variant of Fable.
  return [...higherTierModels, ...sameTierModels].filter((model) => !/haiku|mythos/.test(model));
}
