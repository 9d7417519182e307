/**
 * Returns the name of the marker column that precedes the cost column `columnName` in a panel's result.
 * The marker contains `≥` in each row in which the cost is only a lower bound.
 */
export const getLowerBoundColumnName = (columnName: string): string => `${columnName} ≥`;

/** The Grafana UID of each dashboard. The values appear in users' URLs, so they must not change. */
export const DASHBOARD_UID = {
  overview: 'advisorscope-overview',
  consultations: 'advisorscope-consultations',
  latency: 'advisorscope-latency',
  cost: 'advisorscope-cost',
  experiment: 'advisorscope-experiment',
  conversation: 'advisorscope-conversation',
  dataQuality: 'advisorscope-trust',
};
