/** The notes below an experiment's table: how to interpret it, and which data it excludes. */
import { sumBy } from '../../common/collections';
import { formatQuantity } from '../../common/format';
import type { ArmSummary } from './comparison';

/** Counts of the data that belongs to no arm. */
interface ExcludedCounts {
  multiArmConversationCount: number;
  unmatchedResultCount: number;
}

export function listExperimentNotes(
  arms: ArmSummary[],
  { multiArmConversationCount, unmatchedResultCount }: ExcludedCounts,
): string[] {
  const notes = [
    'A difference can be attributed to the arm only if tasks were assigned to arms at random, or every task ran in every arm. The data cannot confirm this.',
    'Each interval is a 95% confidence interval. Verdicts use a stricter level, so that the chance of any false difference across all verdicts is at most 5%.',
  ];
  if (arms.length === 1) notes.push('The control is the only arm.');
  const missingResultCount = sumBy(arms, (arm) => arm.conversations - arm.results);
  if (missingResultCount > 0) {
    notes.push(
      `No result for ${formatQuantity(missingResultCount, 'conversation')}: included in the cost per conversation, but excluded from the success metrics.`,
    );
  }
  if (multiArmConversationCount > 0) {
    notes.push(
      `Excluded for belonging to more than one arm: ${formatQuantity(multiArmConversationCount, 'conversation')}.`,
    );
  }
  if (unmatchedResultCount > 0) {
    notes.push(
      `The store has no calls for ${formatQuantity(unmatchedResultCount, 'result')}. Check that the conversation ids match.`,
    );
  }
  if (arms.some((arm) => arm.costIsLowerBound)) {
    notes.push(
      'A cost marked ≥ is a lower bound: it excludes unpriced models, or calls that ended without final usage.',
    );
  }
  return notes;
}
