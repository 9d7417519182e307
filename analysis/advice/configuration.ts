/** An advisor configuration: the unit that advice is computed for. */
import { formatCount } from '../../common/format';
import type { SqlColumns } from '../query/dotted-keys';

/** An executor model and its advisor model, within one service. */
export interface ModelPair {
  service: string;
  executor: string;
  advisor: string;
}

/** A model pair with the settings of the advisor tool. A service may use several configurations. */
export interface AdvisorConfiguration extends ModelPair {
  /** The tool's cache TTL (`5m` or `1h`), `off`, or '' if the request was not observed. */
  caching: string;
  /** The tool's `max_tokens`, or 0 if it is not set. */
  maxTokens: number;
  /** The tool's `max_uses`, or 0 if it is not set. */
  maxUses: number;
}

/** The columns of an `AdvisorConfiguration`, over the row `u`. */
export const CONFIGURATION_COLUMNS = {
  service: 'u.service',
  executor: 'u.executor',
  advisor: 'u.advisor',
  caching: 'u.caching',
  maxTokens: 'u.max_tokens',
  maxUses: 'u.max_uses',
} satisfies SqlColumns<AdvisorConfiguration>;

export function getModelPairKey({ service, executor, advisor }: ModelPair): string {
  return JSON.stringify([service, executor, advisor]);
}

export function getConfigurationKey(configuration: AdvisorConfiguration): string {
  const { caching, maxTokens, maxUses } = configuration;
  return JSON.stringify([getModelPairKey(configuration), caching, maxTokens, maxUses]);
}

export function describeSettings({ executor, advisor, caching, maxTokens, maxUses }: AdvisorConfiguration): string {
  const parts = [`${executor} with ${advisor}`];
  if (caching) parts.push(`caching ${caching}`);
  if (maxTokens) parts.push(`max_tokens ${formatCount(maxTokens)}`);
  if (maxUses) parts.push(`max_uses ${maxUses}`);
  return parts.join(', ');
}
