import { createHash } from 'node:crypto';
import { buildClusterClause, QUERY_SETTINGS } from '../collector/store/engine/engine';

export const GRAFANA_USER = 'advisorscope_grafana';

const USER_SETTINGS = [
  ...Object.entries(QUERY_SETTINGS).map(([name, value]) => `${name} = '${value}'`),
  'readonly = 1',
  // Grafana's ClickHouse plugin sets this on every query.
  'max_execution_time CHANGEABLE_IN_READONLY',
];

/**
 * Returns the statements that create or update a ClickHouse user whose only privilege is SELECT on `database`.
 * They contain the hash of `password`, so that the password itself appears in no query log.
 */
export function buildGrafanaUserStatements(database: string, password: string, cluster?: string): string[] {
  const passwordHash = createHash('sha256').update(password).digest('hex');
  const definition = `IDENTIFIED WITH sha256_hash BY '${passwordHash}' SETTINGS ${USER_SETTINGS.join(', ')}`;
  const clusterClause = buildClusterClause(cluster);
  return [
    `CREATE USER IF NOT EXISTS ${GRAFANA_USER}${clusterClause} ${definition}`,
    `ALTER USER ${GRAFANA_USER}${clusterClause} ${definition}`,
    `GRANT${clusterClause} SELECT ON ${database}.* TO ${GRAFANA_USER}`,
  ];
}
