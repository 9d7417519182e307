/** The `alerts` section of the config file, and its translation to SQL. docs/alerts.md describes each key. */
import * as z from 'zod';
import { toSqlString } from '../../collector/store/reader';

/** The property names are keys of the config file. */
export const DEFAULT_THRESHOLDS = {
  maxConsultationsPerConversation: 10,
  maxAdvisorUsdPerConversation: 15,
  maxConsultationsPer100Calls: 25,
  /** The maximum ratio of the recent consultation rate to the earlier rate. */
  rateJumpFactor: 3,
  /** 0 disables the budget. */
  dailyBudgetUsd: 0,
  /** An alert fires if a service costs more than its baseline by over this amount. */
  minLossUsd: 1,
  /** The maximum fraction of consultations that fail. */
  maxFailureShare: 0.2,
  /** The maximum fraction of consultations that `max_uses` rejects or `max_tokens` truncates. */
  maxCappedShare: 0.1,
  /** The maximum size of one consultation's prompt. */
  maxPromptTokens: 250_000,
  /** A pause is the time for which a response stream waits for the advisor. */
  maxPauseP95Seconds: 120,
  /** The maximum lag of the Kafka consumer. */
  maxLagSeconds: 300,
  /** A conversation counts as uncached if it has at least this many answered consultations and no cache read. */
  uncachedConsultations: 3,
  /** The minimum sample size of the rules on a rate or total of calls. */
  minCalls: 50,
  /** The minimum sample size of the rules on a fraction or percentile of consultations. */
  minConsultations: 10,
  /** The minimum count for the rules on repeated events, such as interrupted consultations. */
  minOccurrences: 3,
};

export type ThresholdName = keyof typeof DEFAULT_THRESHOLDS;

/** The settings that can be set globally and overridden per service. */
type RuleSettings = Partial<Record<ThresholdName, number>> & {
  /** The IDs of disabled rules. */
  disabled?: string[];
};

export type AlertSettings = RuleSettings & {
  /** Overrides, by service name. */
  services?: Record<string, RuleSettings>;
  /** Budgets, by tag key and then by tag value. The value `*` applies to each value that has no entry of its own. */
  tags?: Record<string, Record<string, { dailyBudgetUsd: number }>>;
};

const ANY_TAG_VALUE = '*';

/** A threshold whose name ends in `Share` is a fraction from 0 to 1. */
const thresholdSchemas = Object.fromEntries(
  Object.keys(DEFAULT_THRESHOLDS).map((name) => {
    const numberSchema = name.endsWith('Share') ? z.number().max(1) : z.number();
    return [name, numberSchema.nonnegative().optional()];
  }),
) as Record<ThresholdName, z.ZodOptional<z.ZodNumber>>;

export function createAlertSettingsSchema(ruleIds: string[]): z.ZodType<AlertSettings> {
  const ruleSettingsSchema = z.strictObject({ ...thresholdSchemas, disabled: z.array(z.enum(ruleIds)).optional() });
  const tagBudgetsSchema = z.record(z.string(), z.strictObject({ dailyBudgetUsd: z.number().nonnegative() }));
  return ruleSettingsSchema.extend({
    services: z.record(z.string(), ruleSettingsSchema).optional(),
    tags: z.record(z.string(), tagBudgetsSchema).optional(),
  });
}

/** Builds an expression over the column `service` that evaluates to that service's value of the threshold `name`. */
export function buildThresholdExpression(settings: AlertSettings, name: ThresholdName): string {
  const branches = Object.entries(settings.services ?? {})
    .filter(([, overrides]) => overrides[name] !== undefined)
    .map(([service, overrides]) => `service = ${toSqlString(service)}, ${overrides[name]}`);
  return buildMultiIf(branches, settings[name] ?? DEFAULT_THRESHOLDS[name]);
}

/** Builds a condition on the column `service` that excludes the services for which the rule is disabled. */
export function buildRuleEnabledCondition(settings: AlertSettings, ruleId: string): string {
  const conditions = Object.entries(settings.services ?? {})
    .filter(([, overrides]) => overrides.disabled?.includes(ruleId))
    .map(([service]) => `service != ${toSqlString(service)}`);
  return conditions.join(' AND ') || '1';
}

/**
 * Builds an expression over the column `service`, which here holds a tag as KEY=VALUE. It evaluates to the tag's daily
 * budget in USD, or to 0 if the tag has none.
 */
export function buildTagBudgetExpression({ tags = {} }: AlertSettings): string {
  const exactBranches: string[] = [];
  const wildcardBranches: string[] = [];
  for (const [key, budgetsByValue] of Object.entries(tags)) {
    for (const [value, { dailyBudgetUsd }] of Object.entries(budgetsByValue)) {
      if (value === ANY_TAG_VALUE) {
        wildcardBranches.push(`startsWith(service, ${toSqlString(`${key}=`)}), ${dailyBudgetUsd}`);
      } else {
        exactBranches.push(`service = ${toSqlString(`${key}=${value}`)}, ${dailyBudgetUsd}`);
      }
    }
  }
  return buildMultiIf([...exactBranches, ...wildcardBranches], 0);
}

/** @param branches Each has the form `condition, value`. The first branch whose condition is true applies. */
function buildMultiIf(branches: string[], defaultValue: number): string {
  return branches.length > 0 ? `multiIf(${branches.join(', ')}, ${defaultValue})` : String(defaultValue);
}
