// The generated provisioning files in deploy/grafana, parsed, so that tests run exactly the SQL that Grafana gets.

import { readdirSync, readFileSync } from 'node:fs';
import { join, relative } from 'node:path';
import { parse } from 'yaml';
import { getSourcePanelId } from '../../dashboards/viewer/shared-query';
import { ROOT } from './paths';

/** Returns the text of every file under `directory`, by relative path. */
export function readFilesRecursively(directory: string): Record<string, string> {
  const paths = readdirSync(directory, { recursive: true, withFileTypes: true })
    .filter((entry) => entry.isFile())
    .map((entry) => join(entry.parentPath, entry.name));
  return Object.fromEntries(paths.map((path) => [relative(directory, path), readFileSync(path, 'utf8')]));
}

export const GRAFANA_FILES = readFilesRecursively(join(ROOT, 'deploy/grafana'));

export const DASHBOARDS: any[] = Object.entries(GRAFANA_FILES)
  .filter(([path]) => path.endsWith('.json'))
  .map(([, text]) => JSON.parse(text));

/** Returns the SQL of the panel's query. If panels share the query, it selects and renames this panel's columns. */
function getPanelSql(panel: any, dashboardPanels: any[]) {
  const { rawSql } = dashboardPanels.find(({ id }) => id === getSourcePanelId(panel)).targets[0];
  const columnNames = panel.transformations?.find(({ id }: any) => id === 'organize')?.options.renameByName;
  if (!columnNames) return rawSql;
  const selectItems = Object.entries(columnNames).map(([sharedName, name]) => `"${sharedName}" AS "${name}"`);
  return `SELECT ${selectItems.join(', ')} FROM (${rawSql})`;
}

/** The panels of all dashboards, each with its `sql` and with the `name` "DASHBOARD TITLE: PANEL TITLE". */
export const PANELS: any[] = DASHBOARDS.flatMap(({ title, panels }) =>
  panels.map((panel: any) => ({ ...panel, name: `${title}: ${panel.title}`, sql: getPanelSql(panel, panels) })),
);

/** The query variables that all dashboards share. */
export const QUERY_VARIABLES: any[] = DASHBOARDS[0].templating.list.filter(({ type }: any) => type === 'query');

export const RULE_GROUP = parse(GRAFANA_FILES['alerting/advisorscope-rules.yaml']!).groups[0];

/** The SQL queries of all alert rules, with the rule ID. The last entry of a rule's `data` is its threshold. */
export const ALERT_QUERIES: any[] = RULE_GROUP.rules.flatMap((rule: any) =>
  rule.data.slice(0, -1).map((query: any) => ({ ...query, rule: rule.labels.rule, sql: query.model.rawSql })),
);
