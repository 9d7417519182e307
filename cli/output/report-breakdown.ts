import type { ReportGroup, UsageReport } from '../../analysis/report/report';
import { isTimeDimension } from '../../collector/store/dimensions';
import {
  formatCompactCount,
  formatCost,
  formatCount,
  formatPercent,
  formatSignedUsd,
  formatUsd,
  UNKNOWN_VALUE,
} from '../../common/format';
import { formatCostsByRole } from './report-sections';
import { renderTable, truncateName } from './text';

const MAX_DISPLAYED_GROUPS = 40;

/** The metric columns of the group table. */
interface GroupColumns {
  headers: string[];
  formatCells(group: ReportGroup): string[];
}

/** Renders the breakdown by the --by dimensions, with a row for each group. */
export function renderGroupTable(report: UsageReport): string {
  const { groups } = report;
  const dimensions = report.by.split(',');
  // Groups by time are in chronological order, so the most recent are at the end.
  const isByTime = dimensions.some(isTimeDimension);
  const displayedGroups = isByTime ? groups.slice(-MAX_DISPLAYED_GROUPS) : groups.slice(0, MAX_DISPLAYED_GROUPS);
  const columns = dimensions.includes('model') ? createTokenColumns() : createCallColumns(Boolean(report.results));

  const header = [...dimensions.map(() => ''), ...columns.headers];
  const rows = displayedGroups.map((group) => [
    ...dimensions.map((dimension) => formatGroupKey(group.keys[dimension])),
    ...columns.formatCells(group),
  ]);
  const table = renderTable([header, ...rows], dimensions.length);
  const omittedCount = groups.length - displayedGroups.length;
  return omittedCount > 0
    ? `${table}\n  …and ${formatCount(omittedCount)} more. Use --csv or --json to see all rows.`
    : table;
}

/** @param key Null for the group of calls that lack the tag. */
function formatGroupKey(key: string | null | undefined): string {
  return key === null ? '(untagged)' : truncateName(key || '(none)');
}

/** The columns of a breakdown by model: token counts and costs. */
function createTokenColumns(): GroupColumns {
  return {
    headers: ['Input', 'Cache read', 'Cache write', 'Output', 'As executor', 'As advisor', 'Fees', 'Spend'],
    formatCells(group) {
      const { tokens, cost } = group;
      const tokenCounts = [tokens.input, tokens.cacheRead, tokens.cacheWrite5m + tokens.cacheWrite1h, tokens.output];
      const tokenCells = tokenCounts.map((count) =>
        count === 0 && group.lowerBound.total ? UNKNOWN_VALUE : formatCompactCount(count),
      );
      const { executor, advisor, total } = formatCostsByRole(group);
      const costCells = [executor, advisor, formatUsd(cost.tools), total];
      const isUnpriced = group.unpricedModels.length > 0 && cost.total === null;
      return [...tokenCells, ...(isUnpriced ? costCells.map(() => 'no price') : costCells)];
    },
  };
}

/** The columns of any other breakdown: call counts, costs and, if `hasResults`, task results. */
function createCallColumns(hasResults: boolean): GroupColumns {
  const headers = ['Calls', 'Consulted', 'Answered', 'Executor', 'Advisor', 'Spend', 'Savings (est.)'];
  if (hasResults) headers.push('Success', 'Per success');
  return {
    headers,
    formatCells(group) {
      const { executor, advisor, total } = formatCostsByRole(group);
      const countCells = [group.calls, group.consultations, group.answeredConsultations].map(formatCount);
      const cells = [...countCells, executor, advisor, total, formatSignedUsd(group.savings)];
      if (hasResults) {
        cells.push(
          formatPercent(group.successRate),
          formatCost(group.costPerSuccess, group.costPerSuccessIsLowerBound),
        );
      }
      return cells;
    },
  };
}

export function renderCostliestConversations({ costliestConversations }: UsageReport): string {
  if (costliestConversations.length === 0) return '';
  const header = ['', 'Service', 'Calls', 'Consulted', 'Advisor', 'Spend', 'Savings (est.)'];
  const rows = costliestConversations.map((row) => [
    truncateName(row.conversation),
    truncateName(row.service),
    formatCount(row.calls),
    formatCount(row.consultations),
    formatCost(row.advisorCost, row.advisorCostIsLowerBound),
    formatCost(row.cost, row.costIsLowerBound),
    formatSignedUsd(row.savings),
  ]);
  return renderTable([header, ...rows], 2);
}
