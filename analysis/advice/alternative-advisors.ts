/** Finds cheaper advisor models, and estimates what past consultations would have cost with them. */
import { toSqlString, type StoreReader } from '../../collector/store/reader';
import { mapInChunks } from '../../common/event-loop';
import { buildFromClause, buildSelectClause, type QueryContext } from '../query/context';
import { queryRows } from '../query/execute';
import { buildRatio, IS_ADVISOR, IS_ADVISOR_ENABLED, TOKEN_COST } from '../query/metrics';
import { listStrongerAdvisors } from './advisor-pairs';
import { getModelPairKey, type ModelPair } from './configuration';
import type { ConfigurationStats } from './configuration-stats';

/** Another model that the API accepts as the advisor. */
export interface AlternativeAdvisor {
  model: string;
  /** The cost with `model`, divided by the cost with the current advisor. */
  costRatio: number;
}

interface Repricing extends ModelPair {
  /** The cost of the advisor's tokens at the prices of another model, divided by their actual cost. */
  costRatio: number | null;
}

/** Returns one `Repricing` per model pair, at the prices of the model in `context.baseline`. */
function buildRepricingQuery(context: QueryContext): string {
  const columns = {
    service: 'u.service',
    executor: 'u.executor',
    advisor: 'u.price_key',
    costRatio: buildRatio('sum(u.repriced_cost)', `sum(${TOKEN_COST})`),
  };
  return `${buildSelectClause(columns)}
    ${buildFromClause('usage', context, IS_ADVISOR, IS_ADVISOR_ENABLED)} GROUP BY u.service, u.executor, u.price_key`;
}

/**
 * Returns, for each of `configurations`, the suitable advisors that have a lower input price than its current advisor.
 * The cost of each is computed by making it the baseline model of the views, so that long-context tiers, dated prices
 * and tokenizer differences are handled as in every other query.
 */
export async function queryAlternativeAdvisors(
  store: StoreReader,
  context: QueryContext,
  configurations: ConfigurationStats[],
): Promise<Map<ConfigurationStats, AlternativeAdvisor[]>> {
  const priceTable = await store.getPriceTable();
  const getInputPrice = (model: string): number =>
    priceTable.models.findLast((price) => price.model === model)?.input ?? Infinity;
  const listCheaperAdvisors = ({ executor, advisor }: ModelPair): string[] =>
    listStrongerAdvisors(executor).filter((model) => getInputPrice(model) < getInputPrice(advisor));

  const cheaperAdvisors = await mapInChunks(configurations, listCheaperAdvisors);
  const costRatiosByModel = new Map<string, Map<string, number | null>>();
  await Promise.all(
    [...new Set(cheaperAdvisors.flat())].map(async (model) => {
      const rows = await queryRows<Repricing>(store, buildRepricingQuery({ ...context, baseline: toSqlString(model) }));
      costRatiosByModel.set(model, new Map(rows.map((row) => [getModelPairKey(row), row.costRatio])));
    }),
  );

  return new Map(
    configurations.map((stats, index) => {
      const pairKey = getModelPairKey(stats);
      const getCostRatio = (model: string): number => costRatiosByModel.get(model)!.get(pairKey) ?? 1;
      return [stats, cheaperAdvisors[index]!.map((model) => ({ model, costRatio: getCostRatio(model) }))];
    }),
  );
}
