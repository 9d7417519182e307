// Static checks of the generated Grafana files, which need no running Grafana.

import { join } from 'node:path';
import { expect, test } from 'vitest';
import { parse } from 'yaml';
import { buildGrafanaUserStatements } from '../../../server/grafana-user';
import {
  ALERT_QUERIES,
  DASHBOARDS,
  GRAFANA_FILES,
  PANELS,
  readFilesRecursively,
  RULE_GROUP,
  QUERY_VARIABLES,
} from '../../support/grafana-files';
import { createTempDirectory, writeFileTree } from '../../support/paths';
import { runCli } from '../../support/processes';
import { useStore } from '../../support/store';

const PLUGIN_ID = 'grafana-clickhouse-datasource';
const UID_PATTERN = /^[\w-]{1,40}$/;
const QUERY_FORMATS = { timeseries: 0, table: 1, traces: 3 };
/** Grafana's code for a variable that is refreshed when the time range changes. */
const REFRESH_ON_TIME_RANGE_CHANGE = 2;
const fixture = useStore();
const ALL_QUERIES = [...PANELS, ...ALERT_QUERIES]
  .map(({ sql }) => sql)
  .concat(QUERY_VARIABLES.map(({ query }) => query));

test('deploy/grafana is up to date. To regenerate it: npx advisorscope dashboards --out deploy/grafana', async () => {
  const outputDirectory = createTempDirectory();
  expect((await runCli(['dashboards', '--out', outputDirectory], { env: { TZ: 'Asia/Tokyo' } })).code).toBe(0);
  expect(readFilesRecursively(outputDirectory)).toEqual(GRAFANA_FILES);
});

test('dashboards have the classic JSON model, are read-only, and use a data source variable', () => {
  expect(DASHBOARDS).toHaveLength(7);
  for (const dashboard of DASHBOARDS) {
    expect(dashboard).toMatchObject({
      uid: expect.stringMatching(UID_PATTERN),
      editable: false,
      schemaVersion: expect.any(Number),
    });
    expect(JSON.stringify(dashboard)).not.toMatch(/__inputs|\$\{DS_|allValue|"skipUrlSync":true/);
    expect(dashboard.links[0]).not.toHaveProperty('placement');
    const [datasource, ...variables] = dashboard.templating.list;
    expect(datasource).toMatchObject({
      type: 'datasource',
      name: 'datasource',
      label: 'Data source',
      query: PLUGIN_ID,
      refresh: 1,
    });
    const queryVariables = variables.filter(({ type }: any) => type === 'query');
    expect(queryVariables.slice(0, 5).map(({ name, refresh }: any) => [name, refresh])).toEqual(
      ['service', 'environment', 'executor', 'advisor', 'baseline'].map((name) => [name, REFRESH_ON_TIME_RANGE_CHANGE]),
    );
    expect(new Set(dashboard.panels.map(({ id }: any) => id)).size).toBe(dashboard.panels.length);
    const definedNames = dashboard.templating.list.map(({ name }: any) => name);
    for (const [, referencedName] of JSON.stringify(dashboard.panels).matchAll(/\$\{?([a-z]\w*)/g)) {
      expect(definedNames).toContain(referencedName);
    }
  }
});

test.each(PANELS)('$name has a description, a unit, valid links, and the query format of its type', (panel) => {
  const queryType = panel.type in QUERY_FORMATS ? (panel.type as keyof typeof QUERY_FORMATS) : 'table';
  const hasOwnQuery = !panel.targets[0].panelId;
  const datasource = hasOwnQuery
    ? { type: PLUGIN_ID, uid: '${datasource}' }
    : { type: 'datasource', uid: '-- Dashboard --' };
  expect(panel).toMatchObject({
    datasource,
    description: expect.stringMatching(/\w/),
    fieldConfig: { defaults: { unit: expect.any(String) } },
  });
  const queryFields = {
    editorType: 'sql',
    pluginVersion: '4.20.0',
    format: QUERY_FORMATS[queryType],
    queryType,
    rawSql: expect.stringContaining('SELECT'),
  };
  expect(panel.targets).toEqual([{ refId: 'A', datasource, ...(hasOwnQuery ? queryFields : { panelId: 1 }) }]);
  expect(panel.gridPos.x + panel.gridPos.w).toBeLessThanOrEqual(24);
  for (const { matcher } of panel.fieldConfig.overrides) {
    if (matcher.id === 'byName') expect(panel.sql).toContain(`"${matcher.options}"`);
  }
  if (panel.type === 'table' && panel.options.showHeader) {
    expect(panel.fieldConfig.overrides[0]).toEqual({
      matcher: { id: 'byType', options: 'string' },
      properties: [{ id: 'unit', value: 'string' }],
    });
  }
  for (const [, linkedUid] of JSON.stringify(panel).matchAll(/"\/d\/([\w-]+)/g)) {
    expect(DASHBOARDS.map((dashboard) => dashboard.uid)).toContain(linkedUid);
  }
});

test('a query that uses no cost reads a view without prices, which is planned in a third of the time', () => {
  const costColumnPattern = /u\.(\w*cost|\w+_rate|\w*unpriced|compared|\w+_confirmed)\b/;
  expect(ALL_QUERIES.filter((sql) => sql.includes('prices = ') && !costColumnPattern.test(sql))).toEqual([]);
});

test('SQL has no comments or settings, and uses only safe macros and quoting', () => {
  for (const sql of ALL_QUERIES) {
    expect(sql).not.toMatch(/--|\/\*|\bSETTINGS\b|\$'|\$&/);
    const sqlWithoutSafeMacros = sql.replace(
      /\$__(fromTime_ms|toTime_ms|interval_s|timeInterval|conditionalAll)\b|'\$\{\w+:(queryparam|percentencode)\}'|, \$\w+\)/g,
      '',
    );
    expect(sqlWithoutSafeMacros).not.toContain('$');
  }
  for (const { sql } of ALERT_QUERIES) expect(sql).not.toMatch(/\$(?!__(from|to)Time_ms)/);
});

test('alert rules have the fields that provisioning requires, and no templates in their titles or labels', () => {
  expect(RULE_GROUP).toMatchObject({ orgId: 1, folder: 'advisorscope', interval: '1m' });
  for (const rule of RULE_GROUP.rules) {
    expect(rule).toMatchObject({
      uid: expect.stringMatching(UID_PATTERN),
      condition: 'C',
      for: expect.any(String),
      noDataState: 'OK',
      execErrState: 'Error',
    });
    expect(JSON.stringify([rule.title, rule.labels])).not.toMatch(/[${]\{|\$/);
    expect(rule.annotations.summary).toMatch(/\$labels\.service.*\$values\.B\.Value/);
    expect(rule.data.at(-1)).toMatchObject({
      datasourceUid: '__expr__',
      model: { type: 'threshold', expression: 'A', conditions: [{ evaluator: { type: 'gt' } }] },
    });
  }
  const { uid } = parse(GRAFANA_FILES['datasources/advisorscope.yaml']!).datasources[0];
  for (const query of ALERT_QUERIES) {
    expect(query).toMatchObject({
      datasourceUid: uid,
      relativeTimeRange: { from: expect.toSatisfy((from) => Number.isInteger(from) && from > 0), to: 0 },
      model: { format: 1, queryType: 'table' },
    });
  }
});

test('the data source reflects the flags and has no password, and a contact point does not replace the notification policies', async () => {
  const outputDirectory = createTempDirectory();
  const configYaml = 'alerts: { disabled: [gone-quiet], maxPromptTokens: 123456 }';
  const configPath = join(writeFileTree({ 'config.yaml': configYaml }), 'config.yaml');
  await runCli([
    'dashboards',
    '--out',
    outputDirectory,
    '--clickhouse',
    'https://me:s3cret@db:8443/costs',
    '--config',
    configPath,
    '--clickhouse-ca',
    join(writeFileTree({ 'ca.pem': 'PEM' }), 'ca.pem'),
    '--notify',
    'slack',
  ]);
  const files = readFilesRecursively(outputDirectory);
  expect(parse(files['datasources/advisorscope.yaml']!).datasources[0]).toMatchObject({
    type: PLUGIN_ID,
    secureJsonData: { tlsCACert: 'PEM' },
    jsonData: {
      host: 'db',
      port: 8443,
      protocol: 'http',
      secure: true,
      tlsAuthWithCACert: true,
      defaultDatabase: 'costs',
      username: 'advisorscope_grafana',
    },
  });
  expect(JSON.stringify(files)).not.toMatch(/s3cret|policies/);
  const { groups, deleteRules } = parse(files['alerting/advisorscope-rules.yaml']!);
  expect(deleteRules).toContainEqual({ orgId: 1, uid: 'advisorscope-gone-quiet' });
  expect(groups[0].rules[0].notification_settings.receiver).toBe(
    parse(files['alerting/advisorscope-contact.yaml']!).contactPoints[0].name,
  );
  expect(JSON.stringify(groups)).toContain('123456');
  await runCli(['dashboards', '--out', outputDirectory]);
  expect(readFilesRecursively(outputDirectory)).toEqual(GRAFANA_FILES);
});

test("Grafana's user is read-only, may set max_execution_time, and has access to every table that the queries read", async () => {
  const statements = buildGrafanaUserStatements('advisorscope', 's3cret');
  // The embedded engine has no access control, so the statements can only be parsed, not executed.
  const formatStatement = async (sql: string) => {
    const hexSql = Buffer.from(sql).toString('hex');
    const { data } = await fixture.store.query(`SELECT formatQuerySingleLine(unhex('${hexSql}')) AS text`);
    return data[0]!.text;
  };
  const formattedStatements = await Promise.all(statements.map(formatStatement));
  expect(formattedStatements[0]).toMatch(/readonly = 1, max_execution_time CHANGEABLE_IN_READONLY$/);
  expect(formattedStatements.at(-1)).toBe('GRANT SELECT ON advisorscope.* TO advisorscope_grafana');
  expect(formattedStatements.join()).not.toContain('s3cret');
  const tableNames = (await fixture.store.query('SHOW TABLES')).data.map(({ name }) => name);
  // `found` is the common table expression of `withPlaceholderRow`.
  const readableNames = [...tableNames, 'found'];
  for (const [, tableName] of ALL_QUERIES.join(' ').matchAll(/\bFROM ([\w.]+)/g)) {
    expect(readableNames).toContain(tableName);
  }
});
