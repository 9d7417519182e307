import { RESULT_COLUMNS } from '../../analysis/query/results';
import type { UsageReport } from '../../analysis/report/report';
import { SUMMARY_COLUMNS } from '../../analysis/report/summary';
import { formatCsv } from '../../common/csv';

/** Renders the output of `report --csv`: a row for each group, and a column for each dimension and metric. */
export function renderReportCsv(report: UsageReport): string {
  const dimensions = report.by.split(',');
  const metricPaths = [
    'conversations',
    ...Object.keys(SUMMARY_COLUMNS),
    ...(report.results ? Object.keys(RESULT_COLUMNS) : []),
  ];
  const rows = report.groups.map((group) => [
    ...dimensions.map((dimension) => group.keys[dimension]),
    ...metricPaths.map((path) => getNestedValue(group, path)),
  ]);
  return formatCsv([[...dimensions, ...metricPaths], ...rows]);
}

/** Returns the value at a dotted `path`, such as `cost.total`. */
function getNestedValue(root: object, path: string): unknown {
  return path.split('.').reduce<unknown>((value, key) => (value as Record<string, unknown>)[key], root);
}
