import { readFile } from 'node:fs/promises';
import * as z from 'zod';
import { ALERT_RULES } from '../analysis/alerts/evaluate';
import { createAlertSettingsSchema, type AlertSettings } from '../analysis/alerts/thresholds';
import { priceOverridesSchema, type PriceOverrides } from '../collector/pricing/table';
import { getErrorMessage, UserError } from '../common/errors';

const MAX_RESOURCE_TAGS = 16;
const MAX_RESOURCE_TAG_NAME_LENGTH = 64;

/** The contents of the --config file. */
export interface Config {
  prices?: PriceOverrides;
  alerts: AlertSettings;
  /** `resourceAttributes` names the OpenTelemetry resource attributes that are stored as tags. */
  tags?: { resourceAttributes: string[] };
}

const resourceTagsSchema = z.array(z.string().min(1).max(MAX_RESOURCE_TAG_NAME_LENGTH)).max(MAX_RESOURCE_TAGS);

const configSchema = z.strictObject({
  prices: priceOverridesSchema.optional(),
  tags: z.strictObject({ resourceAttributes: resourceTagsSchema.default([]) }).optional(),
  alerts: createAlertSettingsSchema(ALERT_RULES.map((rule) => rule.id)).default({}),
});

/**
 * The keys that may have a null value, which is how YAML parses a section whose entries are all commented out.
 * A null value for any other key, such as a price or a threshold, is an error.
 */
const SECTION_KEYS = new Set<unknown>([
  'prices',
  'models',
  'alerts',
  'services',
  'disabled',
  'tags',
  'resourceAttributes',
]);

/**
 * Reads and validates a config file. The file is parsed as YAML, which includes JSON.
 *
 * @throws UserError if the file cannot be read, or is not valid.
 */
export async function loadConfig(path: string): Promise<Config> {
  const { parse: parseYaml } = await import('yaml');
  let content: unknown;
  try {
    const text = new TextDecoder().decode(await readFile(path));
    // NUL characters usually mean that the file is UTF-16.
    if (text.includes('\0')) throw new Error('it is not UTF-8; save it as UTF-8');
    content = parseYaml(text.replace(/\r\n?/g, '\n'), dropEmptySection, { merge: true });
  } catch (error) {
    throw new UserError(`Cannot read the config file ${path}: ${getErrorMessage(error)}`);
  }
  const result = configSchema.safeParse(content ?? {});
  if (!result.success) throw new UserError(`The config file ${path} is not valid:\n${z.prettifyError(result.error)}`);
  return result.data;
}

/** Loads the file that --config names, if the flag is set. */
export async function loadOptionalConfig(flags: { config?: string }): Promise<Config | undefined> {
  return flags.config === undefined ? undefined : loadConfig(flags.config);
}

/** A reviver for the YAML parser that removes the `SECTION_KEYS` whose value is null. */
function dropEmptySection(key: unknown, value: unknown): unknown {
  return value === null && SECTION_KEYS.has(key) ? undefined : value;
}
