import { CHANGE_FACTORS, type Comparison, type ComparisonSide } from '../../analysis/report/compare';
import { formatCost, formatCount, formatDuration, formatPercent, formatSignedUsd } from '../../common/format';
import { renderBulletList, renderSections, renderTable } from './text';

/** The rows of the side-by-side table, by label. */
const METRIC_FORMATTERS: Record<string, (side: ComparisonSide) => string> = {
  Calls: (side) => formatCount(side.calls),
  'Consultations per 100 calls': (side) => formatCount(side.consultationsPer100Calls),
  Answered: (side) => formatCount(side.answeredConsultations),
  'Pause p50': (side) => `${formatDuration(side.pauseMs.p50)} (${formatCount(side.pauseMs.measured)})`,
  'Executor cache hit rate': (side) => formatPercent(side.cacheHitRate.executor),
  'Advisor cache hit rate': (side) => formatPercent(side.cacheHitRate.advisor),
  'Executor spend': (side) => formatCost(side.cost.executor, side.lowerBound.executor),
  'Advisor spend': (side) => formatCost(side.cost.advisor, side.lowerBound.advisor),
  Spend: (side) => formatCost(side.cost.total, side.lowerBound.total),
  'Savings (estimate)': (side) => formatSignedUsd(side.savings),
};

const FACTOR_LABELS: Record<(typeof CHANGE_FACTORS)[number], string> = {
  volume: 'Volume of calls',
  consultationRate: 'Consultation rate',
  promptSize: 'Prompt and output size',
  caching: 'Caching',
  price: 'Price and choice of model',
};

/** Renders the output of `report --compare`: the metrics of both sides, and the change in spend by factor. */
export function renderComparison({ before, after, change }: Comparison): string {
  const metricRows = Object.entries(METRIC_FORMATTERS).map(([label, formatMetric]) => [
    label,
    formatMetric(before),
    formatMetric(after),
  ]);
  const warnings = new Set([...before.caveats, ...after.caveats]);
  return renderSections([
    { title: 'Side by side', body: renderTable([['', before.label, after.label], ...metricRows]) },
    { title: 'What changed the spend', body: change ? renderChangeFactors(change) : '' },
    { title: 'Notes', body: renderBulletList([...warnings]) },
  ]);
}

function renderChangeFactors(change: NonNullable<Comparison['change']>): string {
  const rows = CHANGE_FACTORS.map((factor) => [FACTOR_LABELS[factor], formatSignedUsd(roundUsd(change[factor]))]);
  return renderTable([...rows, ['Total', formatSignedUsd(change.total)]]);
}

/** Rounds to six decimal places and turns -0 into 0, so that floating-point error is not shown as a change. */
function roundUsd(amountUsd: number): number {
  return Math.round(amountUsd * 1e6) / 1e6 || 0;
}
